"""The minimum of a quadratic with an absolute-value penalty, by an active set of terms."""

import numpy as np

DIRECT_UP_TO = 120  # active terms; beyond this, conjugate gradients cost less than a factorisation
MOST_GRADIENTS = 30
DAMPING = 2e-6  # keeps collinear terms solvable. It shortens a step, and moves no optimum


def penalised_step(
    curvature: np.ndarray,
    gradient: np.ndarray,
    start: np.ndarray,
    l1: np.ndarray,
    l2: np.ndarray,
    enough: float,
) -> tuple[np.ndarray, float]:
    """The b that minimises g'd + d'Hd / 2 + l1'|b| + l2'b² / 2, with d = b − `start`; and d'Hd.

    An infinite `l1` keeps a term at 0. A gain of less than `enough` ends the search.
    """
    ridge = l2 + DAMPING * curvature.diagonal() + 1e-12
    diagonal, free = curvature.diagonal() + ridge, l1 == 0
    barred = np.isinf(l1)
    l1 = np.where(barred, 0, l1)
    b, first_slope = start, gradient + l2 * start
    slope = first_slope

    def times(vector: np.ndarray) -> np.ndarray:
        return curvature @ vector.astype(curvature.dtype, copy=False) + ridge * vector

    def solve(active: np.ndarray, residual: np.ndarray) -> np.ndarray:
        step, terms = np.zeros(len(b)), np.flatnonzero(active)
        if len(terms) <= DIRECT_UP_TO:
            matrix = curvature[terms[:, None], terms] + np.diag(ridge[terms])
            step[terms] = np.linalg.solve(matrix, residual[terms])
            return step
        inverse = active / diagonal
        direction = inverse * residual
        size = first = residual @ direction
        for _ in range(MOST_GRADIENTS):
            length = size / (direction @ (bent := times(direction)))
            step, residual = step + length * direction, residual - length * bent
            before, size = size, residual**2 @ inverse
            if size < 1e-3 * first:
                break
            direction = inverse * residual + size / before * direction
        return step

    gained = 0.0
    for _ in range(20 + 3 * len(b)):
        sign = np.where(b != 0, np.sign(b), -np.sign(slope) * (np.abs(slope) > l1))
        active = ((sign != 0) | free) & ~barred
        residual = -(slope + l1 * sign) * active
        if residual**2 @ (1 / diagonal) < enough * (1e-6 if b is start else 1):
            break
        while True:
            step = solve(active, residual)
            # With many terms, a shorter step that still drops several beats dropping one at a time.
            for length in (1, 0.5, 0.2, 0.05)[: 1 if len(b) <= DIRECT_UP_TO else None]:
                crosses = ((b + length * step) * sign < 0) & ~free
                move = np.where(crosses, -b, length * step)
                bent = times(move)
                if gains := not crosses.any() or move @ (bent / 2 - residual) < 0:
                    break
            if gains:
                break
            if (backwards := crosses & (b == 0)).any():
                active &= ~backwards
                continue
            reach = np.where(crosses, -b / np.where(crosses, step, 1), np.inf)
            move = np.where(reach == reach.min(), -b, reach.min() * step)  # up to the first zero
            bent = times(move)
            break
        b, slope = b + move, slope + bent
        gained += (gain := move @ (residual - bent / 2))
        if (
            len(b) > DIRECT_UP_TO and gain < 1e-3 * gained
        ):  # the next gradient will correct the rest
            break
    return b, float((b - start) @ (slope - first_slope))
