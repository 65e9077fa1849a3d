"""The reduced engine for the paper's own setting: a Markov chain of three numbers."""

from ..._model.problem import changed_law
from ..._model.source import Trait
from ..._spec.update_rule import UpdateRule
from ..._training.experiment import Experiment
from ..engine import Declaration, Engine


def refusal(experiment: Experiment) -> str | None:
    """Why the parts are not those of the paper."""
    rule, loss = experiment.rule, experiment.problem.objective.loss
    if reason := changed_law(experiment.model) or experiment.source.lacks(*Trait) or rule.own_code:
        return reason
    if not experiment.layout.single_neuron:
        kind = type(experiment.model).__name__
        return f"it follows a Model's single neuron, and this is a {kind}"
    if experiment.problem.distribution.blocks or experiment.space.frame_axes > 2:
        return "it follows three numbers, and a spectrum or another task's directions take more"
    if "block_gram" in experiment.layout.offsets():
        return "it records three numbers, and the loss under another law takes more"
    if not loss.affine_slope:
        return f"it knows the square and correlation losses, and not {str(loss)!r}"
    if not rule.spherical:
        return f"it knows SphericalSGD, and not {type(experiment.optimizer).__name__}"
    plain = UpdateRule(rule.sizes, rule.batch, spherical=True)
    extras = [name for name in rule._fields if getattr(rule, name) != getattr(plain, name)]
    return f"it knows SphericalSGD without {extras[0]}" if extras else experiment.why_vectors()


def _build(experiment: Experiment, setting: object) -> Engine:
    from .engine import SingleNeuronEngine

    return SingleNeuronEngine(experiment)


ENGINE = Declaration("reduced", refusal, _build)
