"""What all plots share."""

import xarray as xr
from matplotlib.axes import Axes


def axes(ax: Axes | None) -> Axes:
    """The caller's axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # chooses a backend, so not before it is needed

    return plt.subplots(figsize=(6.4, 4.2), layout="constrained")[1]


def literal(text: object) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def mark_approximate(ax: Axes, ds: xr.Dataset) -> None:
    """Say so on the axes, once, if any of the result came from an approximate engine."""
    note = "approximate (diffusion engine)"
    if ds.attrs.get("approximation") and all(text.get_text() != note for text in ax.texts):
        ax.text(0.99, 0.01, note, transform=ax.transAxes, ha="right", va="bottom", size="small")
