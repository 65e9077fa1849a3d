"""The loss on very many clusters takes a few points from each, and can be stopped."""

import numpy as np
import pytest
from scipy.special import log_softmax

from spikesim import Clusters, Network
from spikesim._model.objective import Classification
from spikesim._model.problem import problem_of
from spikesim.theory._network import means
from spikesim.theory._network.scores import scores
from spikesim.theory._state import State

CLASSES, RANK, D, WIDTH = 260, 5, 9, 6
RNG = np.random.default_rng(0)
MEANS, SCALES = 2 * RNG.standard_normal((CLASSES, RANK)), RNG.uniform(0.5, 1.5, CLASSES)
WEIGHTS = np.eye(WIDTH, D) + 0.2 * RNG.standard_normal((WIDTH, D))
READOUT, BIAS = np.tanh(MEANS @ WEIGHTS[:, :RANK].T).T, np.full(WIDTH, 0.1)


def measured(chances):
    clusters = Clusters(MEANS, range(CLASSES), chances, SCALES)
    problem = problem_of(Network("tanh", D, WIDTH, clusters=clusters, loss="cross_entropy"))
    inside, rest = np.split(WEIGHTS, [RANK], axis=1)
    state = State(*(array[None] for array in (inside, rest @ rest.T, READOUT, BIAS)))
    return {name: value.item() for name, value in scores(problem, state, True).items()}


@pytest.mark.parametrize("first_chance", [1 / CLASSES, 0.7])
def test_the_loss_and_accuracy_are_those_of_real_samples(first_chance):
    chances = np.append(first_chance, np.full(CLASSES - 1, (1 - first_chance) / (CLASSES - 1)))
    rng, count = np.random.default_rng(1), 60_000
    labels = rng.choice(CLASSES, count, p=chances)
    features = SCALES[labels, None] * rng.standard_normal((count, D))
    features[:, :RANK] += MEANS[labels]

    def sampled(weights):
        outputs = np.tanh(features @ weights.T + BIAS) @ READOUT
        losses = -log_softmax(outputs, axis=1)[np.arange(count), labels]
        return {"loss": losses, "accuracy": outputs.argmax(1) == labels}

    ours, without_rest = measured(chances), sampled(WEIGHTS * (np.arange(D) < RANK))
    for name, values in sampled(WEIGHTS).items():
        error = values.std() / count**0.5
        assert abs(ours[name] - values.mean()) < 4 * error + ours[f"{name}_error"]
        assert ours[f"{name}_error"] < 5 * error
    assert (
        abs(ours["loss"] - without_rest["loss"].mean())
        > 8 * without_rest["loss"].std() / count**0.5
    )


def test_the_points_are_few_and_a_stop_is_possible_between_small_pieces(monkeypatch):
    events, losses = [], Classification.losses

    def counted(self, outputs, *more):
        events.append(outputs.size)
        return losses(self, outputs, *more)

    monkeypatch.setattr(Classification, "losses", counted)
    monkeypatch.setattr(means, "may_stop_here", lambda: events.append(0))
    measured(None)
    assert sum(events) <= 1.5 * 2**16 * CLASSES
    assert max(np.add(events[1:], events[:-1])) <= 2**16
