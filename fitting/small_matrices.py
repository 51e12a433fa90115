"""Linear algebra on many small matrices, held with the batch on the *last* axes.

Each step is then one long vector operation, in place of thousands of LAPACK calls. Where two
spellings of a product stand below, XLA's speed on a CPU differs several times between them.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add

import jax
import jax.numpy as jnp
from jax import Array, lax

LAPACK_FROM = 17  # the size from which each matrix is better factorised alone


def sum_of(terms: Iterable[Array]) -> Array:
    return reduce(add, terms)


def matvec(matrix: Array, vector: Array) -> Array:
    return matrix[:, 0] * vector[0] if len(vector) == 1 else (matrix * vector).sum(1)


def matmul(first: Array, second: Array) -> Array:
    return first * second if len(first) == 1 else (first[:, :, None] * second).sum(1)


def long_matvec(matrix: Array, vector: Array) -> Array:
    """`matvec` for larger matrices, where no derivative is needed."""
    return sum_of(matrix[:, j] * vector[j] for j in range(len(vector)))


def _pivot(j: int | Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
    """One step of Gauss-Jordan inversion in place."""
    matrix, log_det = state
    here = (jnp.arange(len(matrix)) == j).reshape(-1, *[1] * (matrix.ndim - 2))
    pivot = matrix[j, j]
    row = jnp.where(here, 1, matrix[j]) / pivot
    rest = jnp.where(here, 0, matrix) - matrix[:, j][:, None] * row
    return jnp.where(here[:, None], row, rest), log_det + jnp.log(pivot)


@jax.custom_jvp
def invert(matrix: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of matrices whose leading minors are positive."""
    state = matrix, jnp.zeros(matrix.shape[2:])
    for j in range(len(matrix)):
        state = _pivot(j, state)
    return state


@invert.defjvp
def _invert_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple, tuple]:
    (inverse, log_det), (change,) = invert(*primals), tangents
    trace = (inverse.swapaxes(0, 1) * change).sum((0, 1))
    return (inverse, log_det), (-matmul(matmul(inverse, change), inverse), trace)


def invert_large(matrix: Array) -> tuple[Array, Array]:
    """`invert` for larger positive definite matrices, where no derivative is needed."""
    if len(matrix) < LAPACK_FROM:
        return lax.fori_loop(0, len(matrix), _pivot, (matrix, jnp.zeros(matrix.shape[2:])))
    root = jnp.linalg.cholesky(matrix.transpose(2, 0, 1))
    identity = jnp.broadcast_to(jnp.eye(len(matrix)), root.shape)
    inverse = jax.scipy.linalg.cho_solve((root, True), identity)
    return inverse.transpose(1, 2, 0), 2 * jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum(1)


def square_root(matrix: Array) -> Array:
    """Cholesky factors of matrices that are singular where a cell has no data."""
    columns, rest = [], matrix
    for j in range(len(matrix)):
        informed = rest[j, j] > 1e-12 * matrix[j, j]
        column = jnp.where(informed, rest[:, j] * lax.rsqrt(jnp.where(informed, rest[j, j], 1)), 0)
        rest -= column[:, None] * column
        columns.append(column)
    return jnp.stack(columns, axis=1)
