"""The random generators, through the very code that fills the reduced kernel's blocks."""

import numba
import numpy as np
import pytest
from scipy import stats
from support import small

from spikesim import Model, SphericalSGD, StudentNoise
from spikesim._compile import draws, streams
from spikesim._compile.simd import address, aligned_zeros, wide
from spikesim._engines.neuron import workspace as at
from spikesim._engines.neuron.engine import SingleNeuronEngine
from spikesim._engines.neuron.samples import draw_words, fill_samples
from spikesim._training.experiment import Experiment

ROWS = at.BLOCK // at.LANES
CHANCE = 1e-4


@numba.njit
def fill(law, scratch, out):
    for block in range(out.shape[1]):
        draw_words(wide(0.0), law, address(scratch), at.LANES, ROWS)
        fill_samples(law, address(scratch), at.LANES, at.BLOCK)
        for kind, row in enumerate((at.A1, at.A2, at.G, at.CHI, at.LABEL)):
            for i in range(at.BLOCK):
                out[kind, block, i] = scratch[row + i]


def sample(count, d=1000, noise=1.0, seed=0):
    """Three normals, the chi-square and the noise, each over (step, replica)."""
    law = SingleNeuronEngine(
        Experiment(Model("linear", d, noise=noise), None, SphericalSGD(1.0))
    ).law
    scratch = aligned_zeros(at.SIZE)
    words = streams.replica_words([seed], streams.Purpose.TRAINING, range(at.LANES), 8)
    scratch.view(np.uint64)[at.STREAM : at.STREAM + words.size] = words.T.ravel()
    out = np.empty((5, count // at.BLOCK, at.BLOCK))
    fill(law, scratch, out)
    out[4] -= out[0]
    return out.reshape(5, -1, at.LANES)


def tails_fit(values, law, chances):
    """Binomial tests of the mass beyond far quantiles, on both sides."""
    counts = [((values < law.ppf(p)).sum(), (values > law.isf(p)).sum()) for p in chances]
    tests = (
        stats.binomtest(int(k), values.size, p)
        for p, two in zip(chances, counts, strict=True)
        for k in two
    )
    return all(test.pvalue > CHANCE for test in tests)


def fits(values, law):
    body = stats.kstest(values.ravel()[:400_000], law.cdf).pvalue > CHANCE
    return body and tails_fit(values, law, [1e-2, 1e-3, 1e-4, 1e-5])


@numba.njit
def words_of(state, count):
    stream, out = (state[0], state[1], state[2], state[3]), np.empty(count, np.uint64)
    for i in range(count):
        out[i], stream = draws.next_word(stream)
    return out


def test_words_are_those_of_numpys_sfc64():
    reference = np.random.SFC64(7)
    state = reference.state["state"]["state"]
    np.testing.assert_array_equal(words_of(state, 1000), reference.random_raw(1000))


def test_normals_have_the_right_law_and_tails():
    z1, z2, g, _, noise = sample(2_000_000)
    assert all(fits(normal, stats.norm) for normal in (z1, z2, g, noise))
    assert not fits(np.clip(z1, -4, 4), stats.norm)


@numba.njit
def pair(first, second):
    return draws.normal_pair(first, second)


def test_the_farthest_tails_follow_the_formula():
    for cell in [0, 1, 2**10, 2**30, 2**52 - 1]:
        radius = np.hypot(*pair(np.uint64(cell << 12), np.uint64(2**63 + 12345)))
        assert radius == pytest.approx(np.sqrt(-2 * np.log((cell + 0.5) / 2**52)), rel=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("dof", [1, 2, 3, 7, 37, 997, 10**9, 10**14])
def test_chi_square(dof):
    values = sample(1_000_000, d=dof + 3)[3]
    if dof < 10**9:
        assert fits(values, stats.chi2(dof))
        assert not fits(values, stats.norm(dof, np.sqrt(2 * dof)))
    else:  # SciPy's own quantiles fail here, where the law is normal to 1e-4 and better
        assert fits((values - dof) / np.sqrt(2 * dof), stats.norm)


def test_no_chi_square_at_d_3():
    assert not sample(1000, d=3)[3].any()


@pytest.mark.parametrize("dof", [2.2, 5, 30])
def test_student_noise(dof):
    noise = sample(1_000_000, noise=StudentNoise(2.0, dof))[4]
    assert fits(noise, stats.t(dof, scale=2 * np.sqrt(1 - 2 / dof)))
    assert not fits(noise, stats.norm(scale=2))


def uncorrelated(columns):
    """No pair of columns is correlated, nor are their squares; Bonferroni over the pairs."""
    scores = stats.norm.ppf(stats.rankdata(columns, axis=0) / (len(columns) + 1))
    pairs = np.triu_indices(columns.shape[1], 1)
    worst = max(np.abs(np.corrcoef(s.T)[pairs]).max() for s in (scores, scores**2))
    return worst * np.sqrt(len(columns)) < stats.norm.isf(CHANCE / 4 / len(pairs[0]))


def test_replicas_variates_and_steps_are_independent():
    values = sample(640_000, d=5)
    columns = np.concatenate([*values[:, 1:], values[0, :-1]], axis=1)
    assert uncorrelated(columns)
    shared_size = np.abs(columns[:, 0]) * np.sign(columns[:, 1])
    assert not uncorrelated(np.column_stack([columns[:, 0], shared_size]))


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["reduced", "dense"])
def test_whole_replicas_and_neighbouring_seeds_are_independent(engine):
    sim = small(engine=engine, steps=5, record=[])
    finals = [sim.run(2000, seed).m1_final.values for seed in (0, 1, 2**64)]
    assert uncorrelated(np.column_stack([*(f[1:] for f in finals), finals[0][:-1]]))


@pytest.mark.validation
def test_normal_tails_out_to_one_in_a_hundred_million():
    chances = [1e-5, 1e-6, 1e-7, 1e-8]
    bounds, counts, total = stats.norm.isf(np.array(chances) / 2), 0, 0
    for seed in range(200):
        sizes = np.abs(sample(2_000_000, seed=seed)[[0, 1, 2, 4]]).ravel()
        counts += (sizes[sizes > bounds[0], None] > bounds).sum(axis=0)
        total += sizes.size
    for count, chance in zip(counts, chances, strict=True):
        assert stats.binomtest(int(count), total, chance).pvalue > CHANCE
