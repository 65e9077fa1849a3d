"""Which engine an experiment runs on, and why."""

from .._model.space import has_blocks
from .._spec.arrays import Arrays
from .._spec.checks import one_of
from .._spec.errors import SettingError
from .._spec.limits import MAX_DENSE_BYTES, check_memory
from .._training.experiment import Experiment
from . import diffusion, jax, lazy, network, neuron, numpy
from .diffusion import Diffusion
from .engine import Declaration

# Engines that share a name are listed from the most special to the most general.
ENGINES = [
    neuron.ENGINE,
    network.REDUCED,
    numpy.FROZEN,
    numpy.REDUCED,
    numpy.FROZEN_WHOLE,
    lazy.ENGINE,
    network.DENSE,
    numpy.DENSE,
    diffusion.ENGINE,
]


def _candidates(experiment: Experiment) -> list[Declaration]:
    return jax.ENGINES if jax.is_traced(experiment) else ENGINES


def as_engine(name: str, value: object) -> str | Diffusion:
    if isinstance(value, Diffusion):
        return value
    value = one_of(name, value, "auto", *dict.fromkeys(engine.name for engine in ENGINES))
    return Diffusion() if value == diffusion.ENGINE.name else value


def name_of(setting: str | Diffusion) -> str:
    return diffusion.ENGINE.name if isinstance(setting, Diffusion) else setting


def choose(experiment: Experiment, name: str) -> tuple[Declaration, str]:
    """The quickest engine of this name that accepts, and why "auto" passed over the first name."""
    candidates, reasons, able = _candidates(experiment), dict[str, str](), []
    for engine in candidates:
        if engine.name != name and not (name == "auto" and engine.exact):
            continue
        refusal = engine.refusal(experiment)
        if reason := refusal or (name == "auto" and engine.why_slower(experiment)):
            reasons[engine.name] = reason
            continue
        able.append(engine)
        if not engine.nanoseconds(experiment):  # none after it can be quicker
            break
    if able:
        chosen, first = _quickest(experiment, able), candidates[0].name
        if chosen.name != first and able[0].name == first:
            return chosen, "with so many neurons for this d, whole vectors are quicker"
        return chosen, "" if chosen.name == first else reasons.get(first, "")
    if name == "auto":
        raise SettingError(f"no engine can run this, because {reasons.popitem()[1]}")
    other = choose(experiment, "auto")[0].name
    reason = reasons.get(name, "only JAX can take its steps")
    raise SettingError(
        f"engine={name!r} cannot run this, because {reason}. Use engine={other!r} or 'auto'."
    )


def _quickest(experiment: Experiment, able: list[Declaration]) -> Declaration:
    """Of those that have room for one replica, if any has."""

    def rank(engine: Declaration) -> tuple[bool, float]:
        needs = (8 * allocation.values for allocation in engine.memory(experiment, 1))
        return max(needs, default=0) > MAX_DENSE_BYTES, engine.nanoseconds(experiment)

    return min(able, key=rank) if able[1:] else able[0]


def engine_that_began(experiment: Experiment, name: str, state: Arrays) -> Declaration | None:
    """The one of this name that can go on from this state, if any accepts the experiment."""
    able = [e for e in _candidates(experiment) if e.name == name and not e.refusal(experiment)]
    if able and "streams" not in state:  # no replica has begun
        return choose(experiment, name)[0]
    return next((engine for engine in able if engine.wrote(state)), next(iter(able), None))


def quicker_approximation(experiment: Experiment, chosen: Declaration) -> str | None:
    """The name of an approximate engine that could stand in for this one."""
    able = (e.name for e in _candidates(experiment) if not e.exact and not e.refusal(experiment))
    return next(able, None) if chosen.exact and not chosen.uses_vectors else None


def check_engine_memory(experiment: Experiment, chosen: Declaration, replicas: int) -> None:
    if experiment.coordinates == "random" and has_blocks(experiment.space):
        d = experiment.problem.d
        check_memory(
            f"{replicas:,} random basis matrices at d = {d:,}",
            (replicas + 4) * d * d,  # the others are needed while one is drawn or applied
            MAX_DENSE_BYTES,
            "On a spectrum, this optimizer needs one for each replica. Lower `d` or `replicas`. "
            "Or give the model basis='axes', if the optimizer is meant to work in the "
            "covariance's eigenbasis, where Adam does far better.",
        )
    for what, values, settings in chosen.memory(experiment, replicas):
        if 8 * values > MAX_DENSE_BYTES:
            short = (e for e in _candidates(experiment) if e.exact and not e.uses_vectors)
            others = [engine for engine in short if engine.name != chosen.name]
            able = [engine.name for engine in others if not engine.refusal(experiment)]
            other = f", or use engine={able[0]!r}, which needs no vectors" if able else ""
            if others and not able:
                other = (
                    f". The {others[-1].name} engine needs no vectors, but cannot run this, "
                    f"because {others[-1].refusal(experiment)}"
                )
            check_memory(what, values, MAX_DENSE_BYTES, f"Lower {settings}{other}.")
