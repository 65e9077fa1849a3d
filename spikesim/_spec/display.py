"""How parts look in a notebook: a small table of the settings that are not at their defaults."""

import html
import textwrap
from typing import Any

import attrs

_LONGEST = 90  # characters in a cell


class Displayed:
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        # IPython prefers the `__repr__` that attrs gives a class to an inherited method.
        cls._repr_pretty_ = cls._repr_pretty_  # type: ignore[method-assign]

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left; vertical-align: top">{}</td>'.format
        rows = "".join(
            f"<tr>{cell(html.escape(name))}{cell(_as_html(value))}</tr>"
            for name, value in _settings(self).items()
        )
        title = f'<th colspan="2" style="text-align: left">{html.escape(type(self).__name__)}</th>'
        return f"<table><tr>{title}</tr>{rows}</table>"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(_as_table(self))


def _settings(part: object) -> dict[str, object]:
    fields = attrs.fields(cls) if attrs.has(cls := type(part)) else ()
    defaults = {field.name: repr(field.default) for field in fields}
    values = {field.name: getattr(part, field.name, None) for field in fields}
    values = values or getattr(part, "__dict__", {})
    return {k: v for k, v in values.items() if k[0] != "_" and repr(v) != defaults.get(k)}


def _holds_parts(value: object) -> bool:
    """Whether it has parts among its settings, and so gets a table inside the table."""
    values = _settings(value).values() if isinstance(value, Displayed) else ()
    return any(isinstance(setting, Displayed) for setting in values)


def brief(value: object) -> str:
    if isinstance(value, Displayed):
        listed = ", ".join(f"{name}={brief(setting)}" for name, setting in _settings(value).items())
        return f"{type(value).__name__}({listed})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(brief, value[:6]))}{', ...' if len(value) > 6 else ''}]"
    if isinstance(value, float):
        return f"{value:.6g}"
    if type(value) is int:
        return f"{value:_}" if value >= 10**5 else str(value)
    text = str(value)
    return text if len(text) <= _LONGEST and "\n" not in text else f"<{type(value).__name__}>"


def _as_html(value: Any) -> str:
    return value._repr_html_() if _holds_parts(value) else html.escape(brief(value))


def _as_table(part: object) -> str:
    settings, lines = _settings(part), [type(part).__name__]
    indent = max(map(len, settings), default=0) + 4
    for name, value in settings.items():
        text = _as_table(value) if _holds_parts(value) else textwrap.fill(brief(value), _LONGEST)
        lines.append(f"  {name}".ljust(indent) + text.replace("\n", "\n" + " " * indent))
    return "\n".join(lines)
