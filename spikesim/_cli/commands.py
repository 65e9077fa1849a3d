"""Each command's own flags, and what it does."""

import argparse
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._spec.errors import SettingError, SpikesimWarning, StorageError, printable
from . import flags

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

    from .._run.simulator import Simulator


def _add_seed_and_file(add: Callable[..., argparse.Action]) -> None:
    add("--seed", type=flags.number, help="default: a fresh one, which the result holds")
    add("-o", "--out", metavar="FILE", help="the NetCDF file to save")
    add("--if-exists", metavar="ACTION", help="error (default), overwrite or resume")


def _add_run_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_experiment_flags(parser)
    add = flags.add_running_flags(parser)
    add("--replicas", type=flags.number, help="independent runs (default 1)")
    _add_seed_and_file(add)


def _run(arguments: argparse.Namespace) -> None:
    options = flags.given(arguments, "replicas", "seed", "out", "if_exists", *flags.RUNNING)
    _print_result(flags.simulator_from(arguments).run(**options), arguments.out)


def _add_search_flags(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    flags.add_experiment_flags(parser, inherits=True)  # the grid may give the activation
    add = parser.add_argument_group(
        "search",
        "A NAME is a flag, such as d or step-size, or stands as {NAME} inside one, as in "
        "--init pca:samples={n}.",
    ).add_argument
    purpose = "a setting to tune, and a first guess at its range; at most twice"
    add(
        "--tune",
        action="append",
        nargs=3,
        required=True,
        metavar=("NAME", "LOW", "HIGH"),
        help=purpose,
    )
    purpose = "a name and its values; may be repeated"
    add("--grid", action="append", nargs="+", default=[], metavar=("NAME", "VALUE"), help=purpose)
    add("--replicas", type=flags.number, help="for each estimate (default 64)")
    _add_seed_and_file(add)
    add("--progress", action=argparse.BooleanOptionalAction, help="default: for long searches")
    return add


def _add_complexity_flags(parser: argparse.ArgumentParser) -> None:
    add = _add_search_flags(parser)
    add("--quantile", type=flags.number, help="the fraction that must pass (default 0.5)")


def _add_tune_flags(parser: argparse.ArgumentParser) -> None:
    add = _add_search_flags(parser)
    add(
        "--of",
        metavar="NAME",
        help="what is to end best, such as test_loss (default: the headline)",
    )


_NUMBER_FLAGS = "d", "lam", "eta", "width", "rank", "batch"
_SIZE_FLAGS = "step_size", "delta", "readout_step_size", "bias_step_size", "noise"
_TEXT_FLAGS = "activation", "teacher", "loss", "basis", "data", "model", "optimizer", "init"
_TEXT_FLAGS_AND_SIZES = (*_TEXT_FLAGS, *_SIZE_FLAGS, "source", "observer", "engine")


def _complexity(arguments: argparse.Namespace) -> None:
    from .._complexity import sample_complexity

    _search(sample_complexity, arguments, "quantile")


def _tune(arguments: argparse.Namespace) -> None:
    from .._complexity import tuned_sweep

    _search(tuned_sweep, arguments, "of")


def _search(search: "Callable[..., xr.Dataset]", arguments: argparse.Namespace, goal: str) -> None:
    from .._spec.notation import parse_value

    grid, tune = (
        {name.replace("-", "_"): list(map(parse_value, values)) for name, *values in listed}
        for listed in (arguments.grid, arguments.tune)
    )
    if len(grid) + len(tune) < len(arguments.grid + arguments.tune):
        raise SettingError("a name is given twice to --grid or --tune: keep one")
    for name in tune.keys() & set(_SIZE_FLAGS):  # real, even if the range is typed "1 100"
        tune[name] = [float(end) if isinstance(end, int) else end for end in tune[name]]
    texts = str([*(getattr(arguments, flag) for flag in _TEXT_FLAGS_AND_SIZES), *grid.values()])
    for name in grid | tune:
        if name not in (*_NUMBER_FLAGS, *_TEXT_FLAGS_AND_SIZES) and f"{{{name}}}" not in texts:
            raise SettingError(
                f"{name!r} would change nothing: name a flag of the model or the optimizer, or "
                f"write {{{name}}} inside one"
            )
    if arguments.activation is None and "activation" not in grid:
        raise SettingError("give --activation, or list some after --grid activation")

    def build(**values: object) -> "Simulator":
        return flags.simulator_from(_with_values(arguments, values))

    options = flags.given(arguments, goal, "replicas", "seed", "out", "if_exists", "progress")
    _print_result(search(build, grid, tune=tune, **options), arguments.out)


def _with_values(arguments: argparse.Namespace, values: dict[str, Any]) -> argparse.Namespace:
    """The flags of one cell at one setting."""

    def filled(text: Any) -> Any:
        if isinstance(text, list):
            return list(map(filled, text))
        for name, value in values.items() if text else ():
            text = text.replace(f"{{{name}}}", str(value))
        return text

    cell = vars(arguments) | {name: values[name] for name in values.keys() & set(_NUMBER_FLAGS)}
    for flag in _TEXT_FLAGS_AND_SIZES:
        if flag in values:
            text = str(values[flag])
            cell[flag] = [*cell[flag], text] if flag == "observer" else text
        cell[flag] = filled(cell[flag])
    return argparse.Namespace(**cell)


def _add_resume_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE")
    add = flags.add_running_flags(parser)
    add("--steps", type=flags.number, help="extend the run to this many steps in all")
    add("--replicas", type=flags.number, help="add replicas, up to this many in all")


def _resume(arguments: argparse.Namespace) -> None:
    from .._run.simulator import resume

    options = flags.given(arguments, "steps", "replicas", *flags.RUNNING)
    _print_result(resume(arguments.path, **options), arguments.path)


def _add_merge_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILE", help="the shards of a sweep, or runs")
    add("-o", "--out", required=True, metavar="FILE", help="where to save the merged result")
    add("--if-exists", default="error", choices=["error", "overwrite"], help="for that file")


def _merge(arguments: argparse.Namespace) -> None:
    from .._sweep import merge

    merged = merge(arguments.paths, arguments.out, if_exists=arguments.if_exists)
    _print_result(merged, arguments.out)


def _add_show_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="FILE")


def _show(arguments: argparse.Namespace) -> None:
    for index, path in enumerate(arguments.paths):
        if index:
            print()
        _print_result(None, path)


def _print_result(ds: "xr.Dataset | None", path: str | None) -> None:
    """Summarise the Dataset, or its file if that says more, as it does of earlier stages."""
    from .._report.summary import earlier_stages, summary

    from_file = ds is None or (path and ("step" not in ds.dims or earlier_stages(ds)))
    text = summary(path if from_file else ds)  # type: ignore[arg-type]
    print(printable(path or "not saved (-o FILE saves it)"), text, sep="\n")


def _add_plot_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILE", help="runs to draw together, or one sweep")
    add("-o", "--out", metavar="IMAGE", help="such as a .png or .pdf (default: FILE as .png)")
    add("--variable", metavar="NAME", help="such as test_loss (default: the headline)")
    add(
        "--x",
        metavar="AXIS",
        help="step, time, samples or epoch; or a sweep's dimension, for final values",
    )
    add("--matrix", action="store_true", help="draw a network's final overlaps as a picture")
    add("--replica", type=int, help="whose neurons to draw (default: the first)")
    add("--log-x", action="store_true", help="a logarithmic x axis")
    add("--flow", action="store_true", help="add the population flow")
    add("--portrait", action="store_true", help="draw the paths on the model's phase portrait")
    add("--if-exists", default="error", choices=["error", "overwrite"], help="for the image")


def _plot(arguments: argparse.Namespace) -> None:
    from matplotlib.figure import Figure

    from .._storage import read
    from .._storage.disk import resolve
    from ..analysis._cells import kind_of_whole

    image = resolve(arguments.out or Path(arguments.paths[0]).with_suffix(".png"))
    if image.exists() and arguments.if_exists == "error":
        raise StorageError(f"{image} exists. Choose another -o, or add --if-exists overwrite.")
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    results = {}
    for label, path in _labelled(arguments.paths).items():
        results[label] = read(resolve(path)).dataset
        kind_of_whole(results[label], path)
    _draw(results, figure.subplots(), arguments)
    try:
        figure.savefig(image, dpi=200, format=image.suffix[1:] or "png")
    except OSError as error:
        raise StorageError(f"cannot write {image}: {error.strerror}") from error
    print(image)


def _labelled(paths: list[str]) -> dict[str, str]:
    """The paths by their labels: the files' stems, or the whole paths if two share a stem."""
    from ..plot._axes import literal

    by_stem = {literal(Path(path).stem): path for path in paths}
    return by_stem if len(by_stem) == len(set(paths)) else {literal(path): path for path in paths}


def _refuse_flags(arguments: argparse.Namespace, picture: str, *names: str) -> None:
    """Refuse the flags that this picture would ignore."""
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False:
            raise SettingError(
                f"{picture} is drawn without --{name.replace('_', '-')}: leave it out"
            )


def _draw(results: "dict[str, xr.Dataset]", ax: "Axes", arguments: argparse.Namespace) -> None:
    from .. import plot
    from .._run.simulator import Simulator
    from ..analysis._cells import grid_dimensions, is_search

    first, x = next(iter(results.values())), arguments.x or "step"
    if any("record" in ds.dims or is_search(ds) for ds in results.values()):
        from .._spec.checks import one_of
        from ..plot._runs import CLOCKS
        from ..plot._sweeps import overview

        _refuse_flags(arguments, "a sweep", "flow", "portrait", "matrix", "replica")
        if len(results) > 1:
            raise SettingError("a sweep is drawn alone: give one file")
        if is_search(first):
            _refuse_flags(arguments, "a search", "x")
        if arguments.x is None:
            overview(first, ax, arguments.variable)
        elif one_of("--x", x, *(dims := grid_dimensions(first)), *CLOCKS) in dims:
            plot.final(first, arguments.variable, x, ax=ax)
        else:
            plot.trajectories(first, arguments.variable, x=x, ax=ax)
    elif arguments.matrix or "neuron" in getattr(first.get(arguments.variable or ""), "dims", ()):
        _refuse_flags(arguments, "a variable over neurons", "portrait")
        if len(results) > 1:
            raise SettingError("neurons are drawn for one run: give one file")
        chosen = {"variable": arguments.variable or "overlap", "replica": arguments.replica}
        if arguments.matrix:
            _refuse_flags(arguments, "a matrix", "flow", "x", "log_x")
            plot.overlap_matrix(first, ax=ax, **chosen)
        else:
            plot.neurons(first, x=x, ax=ax, **chosen)
            if arguments.flow:
                plot.flow(first, x=x, ax=ax, **chosen)
    elif arguments.portrait:
        _refuse_flags(arguments, "a portrait", "variable", "replica", "x", "log_x")
        models = {Simulator.from_json(ds.attrs["experiment"]).model for ds in results.values()}
        if len(models) > 1:
            raise SettingError("--portrait shows one model, but these files hold several")
        model: Any = models.pop()
        plot.phase_portrait(model, results, ax=ax)
    else:
        _refuse_flags(arguments, "the median over replicas", "replica")
        for label, ds in results.items():
            plot.trajectories(ds, arguments.variable, x=x, label=label, ax=ax)
        for ds in results.values() if arguments.flow else ():
            plot.flow(ds, ax=ax, x=x, variable=arguments.variable)
        ax.legend()
    if arguments.log_x:
        ax.set_xscale("log")


def _add_analyze_flags(parser: argparse.ArgumentParser) -> None:
    flags.add_model_flags(parser)
    flags.add_optimizer_flags(parser)
    add = parser.add_argument_group("report").add_argument
    add(
        "--init",
        action="append",
        metavar="PART",
        help="a start, such as fixed:m1=0.2; may be repeated "
        "(default: uniform and, with a spike, pca on 10d samples)",
    )
    add("--steps", type=flags.number, help="judge recovery within this many steps")
    add("--level", type=flags.number, help="the m1 or alignment to reach (default 0.9)")
    add("--json", action="store_true", help="print JSON, for scripts")


def _analyze(arguments: argparse.Namespace) -> None:
    from ..theory import analyze

    model, optimizer = flags.model_from(arguments), flags.optimizer_from(arguments)
    asked = flags.given(arguments, "steps", "level", "batch")
    report = analyze(model, arguments.init, optimizer, **asked)
    print(json.dumps(dict(report), indent=2, allow_nan=False) if arguments.json else report)


def _plugins(arguments: argparse.Namespace) -> None:
    from .._plugins.registry import HOOKS_BY_KIND, KINDS, registry

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SpikesimWarning)  # the list below says the same
        known = registry()
    rows = [("KIND", "NAME", "PROVIDER", "VERSION")]
    for entry in sorted(known.entries, key=lambda entry: KINDS.index(entry.kind)):
        rows.append((entry.kind, entry.name, *entry.provider))
    for key, provider in known.providers.items():
        for hook in known.manager.get_hookcallers(known.manager.get_plugin(key)) or ():
            if hook.name not in HOOKS_BY_KIND.values():
                rows.append(("listener", hook.name, *provider))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for provider, reason in known.failures:
        print(f"failed to load: {provider.name} {provider.version}: {reason}")
    for clash in known.clashes:
        print(f"clash: {clash}")


COMMANDS = {
    "run": ("run an experiment", _add_run_flags, _run),
    "complexity": (
        "find the labels needed at the best setting",
        _add_complexity_flags,
        _complexity,
    ),
    "tune": ("run a grid at the settings that end best", _add_tune_flags, _tune),
    "show": ("describe a saved result", _add_show_flags, _show),
    "plot": ("draw saved results", _add_plot_flags, _plot),
    "resume": ("finish or extend a saved run", _add_resume_flags, _resume),
    "merge": ("join the results of several jobs", _add_merge_flags, _merge),
    "analyze": ("say what theory predicts for a model", _add_analyze_flags, _analyze),
    "plugins": ("list the activations and parts that are known", None, _plugins),
}
