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


@jax.custom_vjp
def matmul(first: Array, second: Array) -> Array:
    """Its derivative is written out, for batches of one shape: JAX's own is a slow kind of sum."""
    product = sum_of(first[:, j, None] * second[j] for j in range(len(second)))
    return lax.optimization_barrier(product)  # or each use would compute it anew


matmul.defvjp(
    lambda *factors: (matmul(*factors), factors),
    lambda factors, pull: (matmul(pull, _t(factors[1])), matmul(_t(factors[0]), pull)),
)


def _t(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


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


@jax.custom_vjp
def invert(matrix: Array) -> tuple[Array, Array]:
    """Inverses and log-determinants of matrices whose leading minors are positive."""
    state = matrix, jnp.zeros(matrix.shape[2:])
    for j in range(len(matrix)):
        state = _pivot(j, state)
    return lax.optimization_barrier(state)


invert.defvjp(
    lambda matrix: (found := invert(matrix), _t(found[0])),
    lambda inverse, pull: (inverse * pull[1] - matmul(matmul(inverse, pull[0]), inverse),),
)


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
