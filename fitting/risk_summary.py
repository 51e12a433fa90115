"""A million rows' likelihood as a few weighted rows and a quadratic, and the weights that mend it.

Around a centre, the summary has the exact gradient and Hessian. The rows carry most of what a
quadratic would miss. They are drawn by their leverage, and any that is sure to be drawn is exact.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.special import expit

from casemix.fitting.blocks import Block, Blocks
from casemix.models.risk import Summary

DRAWS_AT_ONCE = 64


class Expansion:
    """The likelihood around a `centre`, for a posterior with about this `covariance`."""

    def __init__(self, rows: Blocks, centre: np.ndarray, covariance: np.ndarray) -> None:
        self.rows, self.centre = rows, centre
        fits = np.arange(1 + rows.n_folds)
        self.slope = -rows.loss(np.tile(centre, (len(fits), 1)), fits, value=False)[1]
        self.information = rows.curvature(centre)
        spread = covariance.astype(np.float32)

        def leverage(block: Block) -> np.ndarray:
            odds = block.odds(centre.astype(np.float32)).astype(float)
            variance = np.abs((block.x * (block.x @ spread)).sum(1))
            return odds / (1 + odds) ** 2 * variance * (1 + np.sqrt(variance)) + 1e-30

        self.leverage = np.empty(len(rows.y))
        for block, own in rows.each(leverage):
            self.leverage[block.rows] = own

    def summary(self, size: int, rng: np.random.Generator, fit: int = 0) -> Summary:
        """With `size` rows: of all the rows for fit 0, and for fit k, of all but fold k − 1."""
        chance = _chances(self.leverage * (self.rows.fold != fit - 1), size)
        order = rng.permutation(len(chance))
        drawn = np.diff(np.floor(rng.random() + chance[order].cumsum()), prepend=0) > 0
        chosen = np.sort(order[drawn | (chance[order] == 1)])[:size]
        x, y, chance = unsigned_rows(self.rows, chosen), self.rows.y[chosen], chance[chosen]
        risk, sure = expit(x @ self.centre), chance == 1

        def information(weight: np.ndarray) -> np.ndarray:
            return (x.T * (weight * risk * (1 - risk))) @ x

        # The other rows are scaled down until the quadratic that is left over is concave.
        whole = self.information[fit]
        floor = 1e-4 * np.diag(whole.diagonal() + 1)
        sampled, rest = information(~sure / chance), whole - information(sure) + floor
        weight = np.where(sure, 1, 1 / chance / max(1, linalg.eigvalsh(sampled, rest)[-1]))
        exact = sure.all()
        quadratic = (whole - information(weight)) * (not exact)
        linear = (self.slope[fit] - weight * (y - risk) @ x + quadratic @ self.centre) * (not exact)
        padding = (0, size - len(chosen))  # one compiled shape serves every fold
        return Summary(
            np.pad(x, (padding, (0, 0))),
            np.pad(y, padding),
            np.pad(weight, padding),
            linear,
            quadratic,
            self.slope[fit] + whole @ self.centre,
            whole + floor / 10,
        )


def _chances(leverage: np.ndarray, size: int) -> np.ndarray:
    """In proportion to `leverage`, but at most 1, and adding up to `size`."""
    if size >= np.count_nonzero(leverage):
        return (leverage > 0).astype(float)
    parted = np.partition(leverage, -size)
    largest = np.sort(parted[-size:])
    tails, left = parted[:-size].sum() + largest.cumsum(), np.arange(1, size + 1)
    last = np.flatnonzero(largest * left <= tails)[-1]  # the largest that is not sure
    return np.minimum(leverage * (left[last] / tails[last]), 1)


def unsigned_rows(rows: Blocks, chosen: np.ndarray) -> np.ndarray:
    """(rows, 1 + P) for these positions in the table."""
    place = np.full(len(rows.y), -1)
    place[chosen] = np.arange(len(chosen))
    x = np.empty((len(chosen), rows.size))
    for block in rows.blocks:
        own = block.x[wanted := np.flatnonzero(place[block.rows] >= 0)]
        x[place[block.rows[wanted]]] = own.toarray() if sparse.issparse(own) else own
    return x * (1 - 2 * rows.y[chosen, None])


def exact_log_likelihood(rows: Blocks, draws: np.ndarray) -> np.ndarray:
    """Of every row, at each of the draws (S, 1 + P)."""
    starts = range(0, len(draws), DRAWS_AT_ONCE)
    parts = [np.ascontiguousarray(draws[at : at + DRAWS_AT_ONCE].T, np.float32) for at in starts]

    def of_block(block: Block) -> np.ndarray:
        sums = []
        for part in parts:
            total = block.odds(part)
            total += 1
            sums.append(block.weight @ np.log(total, out=total))
        return np.concatenate(sums).astype(float)

    return -np.sum([own for _, own in rows.each(of_block)], axis=0)
