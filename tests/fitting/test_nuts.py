import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from studies import assert_same_posterior

from casemix.fitting import compiling
from casemix.fitting.chains import run_chains
from casemix.fitting.coordinates import Stretched, fisher_coordinates
from casemix.fitting.nuts import Request, numpyro_chains, orbit
from casemix.fitting.progress import Progress
from casemix.fitting.samplers import nutpie_chains

# Scales a thousand times apart, and a correlation of 0.99.
ROOT = np.array([[0.02, 0, 0], [0, 1, 0], [0, 20, 2.85]])
PRECISION = np.linalg.inv(ROOT @ ROOT.T)


@jax.jit
def gradient(precision, x):
    return -x @ precision @ x / 2, -precision @ x


@pytest.fixture(autouse=True)
def _traces_follow_this_file(monkeypatch):
    """The cache knows a function by its name and casemix's source."""
    monkeypatch.setattr(
        compiling, "SOFTWARE", compiling.SOFTWARE + Path(__file__).read_text("utf-8")
    )


@pytest.fixture(params=["in threads", "as on a GPU"])
def device(request):
    if request.param == "as on a GPU":
        request.getfixturevalue("as_on_a_gpu")


def assert_samples_a_normal_and_repeats(sampler, tune):
    request = Request(np.ones((3, 3)), np.arange(3), tune, 1203, 0.8)
    first, again = (sampler(gradient, PRECISION, request, Progress(show=False)) for _ in range(2))
    assert first.points.dtype == np.float64
    assert first.diverging.shape == (3, 1203)
    np.testing.assert_array_equal(first.points, again.points)
    assert_same_posterior(first.points, np.random.default_rng(0).normal(size=(4, 5000, 3)) @ ROOT.T)
    return first


def test_nutpie():
    assert_samples_a_normal_and_repeats(nutpie_chains, 150)


def test_numpyro(device):
    chains = assert_samples_a_normal_and_repeats(numpyro_chains, 150)
    assert not chains.diverging.any()


@pytest.fixture
def depths(monkeypatch):
    """Of the deepest tree in each run of the chains."""
    found = []

    def counted(*arguments):
        state, drawn = run_chains(*arguments)
        found.append(drawn["depth"].max())
        return state, drawn

    monkeypatch.setattr("casemix.fitting.nuts.run_chains", counted)
    return found


def test_a_step_that_hides_the_u_turns_costs_little(depths):
    """15 steps of 0.204 fall just short of half an orbit, and 31 just pass a whole one."""
    starts, progress = np.random.default_rng(0).normal(size=(2, 400)), Progress(show=False)
    request, precision = Request(starts, np.arange(2), 100, 30, 0.8), np.eye(400)
    tuning = numpyro_chains(gradient, precision, request, progress).tuning
    assert depths[-1] <= 3  # a plain leapfrog needs 15 steps in so many dimensions

    depths.clear()
    resonant = tuning._replace(axes=Stretched.identity(400), log_step=np.log([0.204, 0.204]))
    for own in (resonant, resonant._replace(deepest=10)):
        numpyro_chains(gradient, precision, request._replace(tuning=own), progress)
    assert depths[1] <= 6
    assert depths[3] >= 8


def test_a_leapfrog_step_can_be_reversed_and_keeps_volume():
    """Which is all that Metropolis's rule needs of it."""
    skewed = jax.value_and_grad(lambda z: (3 * z - jax.numpy.exp(z) - z * z[::-1] / 4).sum())

    def step(phase):
        z, momentum, *_ = orbit(skewed, 0.7, phase[:2], phase[2:], skewed(phase[:2])[1])
        return jax.numpy.append(z, -momentum)

    phase = np.array([0.3, -1.2, 0.8, 1.5])
    np.testing.assert_allclose(step(step(phase)), phase)
    assert np.linalg.det(jax.jacfwd(step)(phase)) == pytest.approx(1)


def test_a_leapfrog_step_of_any_size_is_exact_in_a_standard_normal():
    z, momentum = np.array([0.3, -1.2]), np.array([0.8, 1.5])
    moved = orbit(lambda z: gradient(np.eye(2), z), np.pi / 2, z, momentum, -z)
    np.testing.assert_allclose(moved[:2], [momentum, -z])


def test_chains_that_cannot_leave_their_start_diverge():
    request = Request(np.ones((2, 3)), np.arange(2), 60, 10, 0.8)
    assert numpyro_chains(
        gradient, np.nan * PRECISION, request, Progress(show=False)
    ).diverging.all()


def running_total(factor, total, value):
    return total + value, {"scaled": factor * (total + value)}


@pytest.mark.parametrize("length", [1, 10, 23])
def test_a_chain_takes_each_step_once(length, device):
    values, starts = np.random.default_rng(0).random((3, length)), np.arange(3.0)
    last, records = run_chains(running_total, np.float64(2), starts, values, Progress(show=False))
    np.testing.assert_allclose(last, starts + values.sum(1))
    np.testing.assert_allclose(records["scaled"], 2 * (starts[:, None] + values.cumsum(1)))


def test_coordinates_make_a_normal_standard_whatever_the_chains_modes():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2, 2000, 3)) @ ROOT.T
    axes = fisher_coordinates(points + np.array([[[0]], [[500]]]), -points @ PRECISION)
    z = axes.standardised(points[0])
    np.testing.assert_allclose(np.cov(z.T), np.eye(3), atol=0.15)
    np.testing.assert_allclose(axes.point(z), points[0])
    np.testing.assert_allclose(axes.slope_in_point(axes.slope_in_z(z)), z)


@pytest.mark.parametrize(("show", "notebook"), [(True, True), (False, True), (True, False)])
def test_a_bar_shows_in_a_notebook_but_not_in_a_log(show, notebook, monkeypatch, capsys):
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", object())
    progress = Progress(show=show)
    with progress.stage("Sampling", 2):
        progress.each_chain(lambda _: progress.advance(), 2)
    assert ("100%" in capsys.readouterr().err) == (show and notebook)
