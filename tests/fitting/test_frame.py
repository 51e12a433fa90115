import jax
import numpy as np
import pytest

from casemix.fitting.frame import Frame

BLOCKS = [np.array([[1, 7], [8, 3]]), np.array([[9, 2, 5]])]
CORE = [0, 4, 6]


def normal(blocks, seed):
    """Its blocks are independent given the core, and its scales are far apart."""
    rng, root = np.random.default_rng(seed), np.zeros((10, 10))
    root[:, CORE] = rng.normal(size=(10, 3))
    for members in (members for own in blocks for members in own):
        root[np.ix_(members, members)] = rng.normal(size=(len(members),) * 2)
    root = (root + 3 * np.eye(10)) * np.geomspace(1e-3, 0.1, 10)[:, None]
    return np.linalg.inv(root @ root.T)


def fitted(precision, blocks):
    def gradient(x):
        return -x @ precision @ x / 2, -precision @ x

    frame = Frame.identity(10, blocks).with_blocks_fitted(gradient).with_core_fitted(gradient)
    return frame, frame.of_points(gradient)


@pytest.mark.parametrize("blocks", [BLOCKS, []])
@pytest.mark.parametrize("seed", range(3))
def test_a_normal_becomes_standard(blocks, seed):
    frame, gradient = fitted(normal(BLOCKS, seed), blocks)
    np.testing.assert_allclose([-gradient(axis)[1] for axis in np.eye(10)], np.eye(10), atol=1e-6)
    points = np.random.default_rng(seed).normal(size=(2, 5, 10))
    np.testing.assert_allclose(frame.points(frame.variables(points)), points, atol=1e-9)


def test_compiled_code_finds_the_same_variables_and_slopes():
    frame, point = fitted(normal(BLOCKS, 0), BLOCKS)[0], np.linspace(-1, 2, 10)
    variables, pull_back = jax.vjp(jax.device_put(frame).variables, jax.device_put(point))
    np.testing.assert_allclose(variables, frame.variables(point), rtol=1e-5)
    slope = jax.jit(Frame.slope_in_point)(frame, point)
    np.testing.assert_allclose(slope, pull_back(jax.device_put(point))[0], rtol=1e-4)
