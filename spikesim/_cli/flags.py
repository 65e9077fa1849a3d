"""The flags that describe an experiment, and the parts that are built from them."""

import argparse
import contextlib
import re
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .._spec.errors import SettingError

if TYPE_CHECKING:
    from .._run.simulator import Simulator
    from .._training.initializers import Initializer
    from .._training.optimizers import Optimizer


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later version adds a flag.
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # so that -1e-3 is a value

    def error(self, message: str) -> NoReturn:
        raise SettingError(f"{message}. See {self.prog} --help.")


def number(text: str) -> int | float:
    """An int where the text is one, so that no digit is lost."""
    for read in int, float:
        with contextlib.suppress(ValueError):
            return read(text)
    if type(value := _literal(text)) not in (int, float):
        raise argparse.ArgumentTypeError(
            f"invalid number value: {text!r}. Write a number as 1500, 1.5e3, 0.25 or 1/4"
        )
    return value


def _numbers(text: str) -> object:
    """A number, or a list in brackets. Without brackets, 1,5 might be meant as 1.5."""
    return _literal(text) if text.lstrip().startswith("[") else number(text)


def _literal(text: str) -> Any:
    from .._spec.notation import parse_value

    try:
        return parse_value(text)
    except SettingError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    values = {name: getattr(arguments, name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


def _value_from(flag: str, text: str | None, *classes: type) -> Any:
    """A literal, or one of the classes written as `name:key=value`."""
    from .._spec.notation import parse_value, value_from

    value = text and parse_value(text)
    return value_from(flag, value, *classes) if isinstance(value, str) else value


def _joined(values: dict[str, object], flags: dict[str, object]) -> dict[str, Any]:
    """A part's settings, from its own `key=value` and from flags."""
    for name in values.keys() & flags.keys():
        if values[name] != flags[name]:
            flag = f"--{name.replace('_', '-')}"
            raise SettingError(f"{name} is given twice, as {flag} and as {name}=...: keep one")
    return values | flags


def add_model_flags(parser: argparse.ArgumentParser, required: bool = True) -> None:
    add = parser.add_argument_group("model").add_argument
    examples = "such as hermite3, leaky_relu:slope=0.2 or hermite:2=1,3=0.5"
    add("--activation", required=required, metavar="NAME", help=examples)
    add("-d", "--d", type=number, help="dimension; a table has its own")
    add("--lam", type=_numbers, help="spike strength (default 0), or several as [3,2]")
    add("--eta", type=_numbers, help="overlap of the spike with the target, or [[0.7,0],[0,0.7]]")
    add("--entries", metavar="LAW", help="gaussian (default), rademacher, uniform, student:dof=5")
    add("--basis", metavar="NAME", help="random (default), or axes: the directions are sparse")
    add(
        "--spectrum",
        metavar="PART",
        help="power_law:alpha=1.2,beta=0.7, spectrum:variances=... or "
        "random_features:spectrum=power_law:alpha=1.2,inputs=4000",
    )
    add("--clusters", metavar="PART", help="such as clusters:means=[[1],[-1]],labels=[1,-1]")
    add("--outputs", type=number, help="the number of a network's outputs, for as many classes")
    add("--noise", metavar="STD", help="label noise: a number, or student_noise:std=1,dof=5")
    add("--teacher", metavar="NAME", help="the labels' activation (default: the student's)")
    add("--loss", metavar="NAME", help="square (default), or such as huber:threshold=1")
    add("--width", type=number, help="the number of neurons of a network")
    add("--rank", type=number, help="the number of directions of a network's teacher")
    add(
        "--data",
        metavar="SET",
        help="a training set, of a network unless --model says otherwise: finite:samples=400, or "
        "table:features=penguins.csv,labels=species,test=0.2,standardise=true",
    )
    add(
        "--model",
        metavar="PART",
        help="model (the single neuron), network:readout=1,bias_std=0.1, autoencoder or a "
        "plugin's. By default a network if a flag is one that only a network has",
    )


def model_from(arguments: argparse.Namespace) -> Any:
    from .._model.network import Network
    from .._model.teacher import StudentNoise, Teacher
    from .._plugins.registry import build_part
    from .._spec.notation import parse

    flags = given(arguments, "activation", "d", "lam", "eta", "basis", "teacher", "loss")
    flags |= given(arguments, "width", "data", "spectrum", "entries", "clusters", "outputs")
    if arguments.noise is not None:
        flags["noise"] = _value_from("--noise", arguments.noise, StudentNoise)
    name, values = parse(arguments.model or "model")
    if arguments.rank is not None:
        flags["teacher"] = Teacher(arguments.teacher or arguments.activation, arguments.rank)
    values = _joined(values, flags)
    if not values.keys() & {"d", "data"}:
        raise SettingError("give -d, the dimension of the features")
    if not arguments.model and given(arguments, "width", "rank", "data", "clusters", "outputs"):
        return Network(**values)
    return build_part("model", name, values)


def add_optimizer_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("optimizer").add_argument
    add(
        "--step-size",
        metavar="SIZE",
        help="a number, piecewise:0=1e-3,5000=1e-4 or power_decay:initial=1e-3,after=100,power=0.5",
    )
    add("--delta", metavar="SIZE", help="d times the step size, in place of --step-size")
    add("--batch", type=number, help="samples in a step (default 1)")
    add("--readout-step-size", metavar="SIZE", help="of a network's readout; 0 fixes it")
    add("--bias-step-size", metavar="SIZE", help="of a network's bias; 0 fixes it")
    add(
        "--optimizer",
        metavar="PART",
        help="spherical_sgd (default), sgd:momentum=0.9,weight_decay=0.01, adam, "
        "lbfgs:weight_decay=0.1 or a plugin's",
    )


def optimizer_from(arguments: argparse.Namespace, required: bool = False) -> "Optimizer | None":
    from .._plugins.registry import build_part
    from .._spec.notation import parse, parse_value

    sizes = given(arguments, "step_size", "delta", "readout_step_size", "bias_step_size")
    if not (sizes or arguments.optimizer or required):
        return None
    name, values = parse(arguments.optimizer or "spherical_sgd")
    flags = {key: parse_value(text) for key, text in sizes.items()} | given(arguments, "batch")
    return build_part("optimizer", name, _joined(values, flags))


def add_experiment_flags(parser: argparse.ArgumentParser, inherits: bool = False) -> None:
    add_model_flags(parser, required=not inherits)
    add_optimizer_flags(parser)
    add = parser.add_argument_group("experiment").add_argument
    add("--steps", required=True, type=number, help="such as 1.5e6")
    add(
        "--init",
        "--initializer",
        default="uniform",
        metavar="PART",
        help="uniform (default), pca:samples=10000, fixed:m1=0.25,m2=-0.75, "
        "fixed:x=X.npy,target=V.npy, fixed_overlaps:overlap=[[0.5],[0.1]], "
        "transfer:overlap=0.5,zeta=0.25, pretrained:sign=labels or from_run:result=FILE",
    )
    add(
        "--source",
        metavar="FLAGS",
        help='the earlier stage of --init transfer or pretrained, as in "--delta 0.1 --steps 1e5". '
        "It takes from this stage what both must share, and the activation",
    )
    add(
        "--observer",
        action="append",
        default=[],
        metavar="PART",
        help="such as first_passage:level=0.9,stop=true or population_loss; may be repeated",
    )
    add("--record", metavar="WHEN", help="every:n=1000, log_spaced:count=50 or a list, [10,100]")
    add(
        "--engine",
        metavar="NAME",
        help="auto (default), reduced, lazy, dense, diffusion[:tolerance=X]",
    )


def _earlier_stage(arguments: argparse.Namespace, model: Any, start: str) -> "Simulator":
    import attrs

    from .._spec.notation import parse

    parser = Parser(prog="spikesim run")
    add_experiment_flags(parser, inherits=True)
    source = parser.parse_args(shlex.split(arguments.source))
    kind, settings = parse(source.model or "")
    shared = {"d": model.d, "activation": arguments.activation}
    shared |= {name: getattr(model, name, None) for name in ("basis", "spectrum")}
    if "width" in attrs.fields_dict(type(model)):
        shared["width"] = model.width
        if kind != "autoencoder" and not (source.teacher or "").startswith("teacher:"):
            shared["rank"] = getattr(getattr(model, "teacher", None), "rank", None)
    if start == "pretrained":
        shared |= {name: getattr(model, name, None) for name in ("lam", "eta", "clusters")}
        shared["entries"] = model.entries
    for name, value in shared.items():
        if getattr(source, name) is None and name not in settings:
            setattr(source, name, value)
    return simulator_from(source)


def _initializer_from(arguments: argparse.Namespace, model: object) -> "Initializer":
    from .._plugins.registry import build_part
    from .._spec.notation import bind, parse
    from .._storage.reader import read_vector
    from .._training.initializers import Fixed

    name, values = parse(arguments.init)
    if arguments.source is not None:
        if name not in ("transfer", "pretrained"):
            raise SettingError("--source needs --init transfer:overlap=... or --init pretrained")
        stage = _earlier_stage(arguments, model, name)
        values["source" if name == "transfer" else "simulator"] = stage
    if name == "fixed" and "x" in values:
        bind(name, Fixed.from_vector, values)
        return Fixed.from_vector(**{key: read_vector(str(file)) for key, file in values.items()})
    try:
        return build_part("initializer", name, values)
    except SettingError as error:
        if name == "pretrained" and arguments.source is None:
            error.add_note("Here, give the earlier stage's flags as --source.")
        raise


def simulator_from(arguments: argparse.Namespace) -> "Simulator":
    from .._engines.choice import Diffusion
    from .._run.simulator import Simulator
    from .._training.schedules import Every, LogSpaced

    model = model_from(arguments)
    optimizer = optimizer_from(arguments, required=True)
    assert optimizer
    record = _value_from("--record", arguments.record, Every, LogSpaced)
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", arguments.record or ""):
        raise SettingError(
            f"--record {arguments.record} may be one step or several: write "
            f"{arguments.record.replace(',', '')} or [{arguments.record}]"
        )
    if isinstance(record, int | float):
        record = [record]
    engine = arguments.engine or "auto"
    return Simulator(
        model,
        _initializer_from(arguments, model),
        optimizer,
        steps=arguments.steps,
        observers=arguments.observer,
        record=record,
        engine=_value_from("--engine", engine, Diffusion) if ":" in engine else engine,
    )


RUNNING = ("threads", "max_seconds", "progress")


def add_running_flags(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Add the RUNNING flags, and return the means to add more to their group."""
    add = parser.add_argument_group("running").add_argument
    add("--threads", type=number, help="default: all cores")
    add("--max-seconds", type=number, metavar="SECONDS", help="save and return after this long")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: for long runs")
    return add
