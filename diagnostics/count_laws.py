"""The exact law of each unit's number of events, for tests and for the limits that match them."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

TAILS = {"95": 0.025, "998": 0.001}
NEGLIGIBLE = 1e-40


class Exact(NamedTuple):
    """For each unit. A count is beyond a limit exactly when its tail is under that level's."""

    below: np.ndarray  # P(X < observed)
    equal: np.ndarray
    above: np.ndarray
    lower: np.ndarray  # (levels, I)
    upper: np.ndarray


def _poisson_binomial(risks: np.ndarray) -> np.ndarray:
    """Add one patient at a time, and follow only the counts that are not negligible."""
    law, spare = np.zeros(len(risks) + 2), np.zeros(len(risks) + 2)  # law[1 + k] = P(X = k)
    law[1], low, high = 1.0, 1, 1
    for risk in risks:
        high += 1
        law[low - 1] = law[high] = 0.0
        before, same, after = law[low - 1 : high], law[low : high + 1], spare[low : high + 1]
        for k in range(len(after)):
            after[k] = risk * before[k] + (1 - risk) * same[k]
        law, spare = spare, law
        while law[low] < NEGLIGIBLE:
            low += 1
        while law[high] < NEGLIGIBLE:
            high -= 1
    law[:low] = 0.0
    law[high + 1 :] = 0.0
    return law[1:]


@cache
def _compiled() -> Any:
    import numba

    return numba.njit(_poisson_binomial)


def poisson_binomial_laws(risks: np.ndarray, n: np.ndarray) -> Iterator[np.ndarray]:
    """Of patients sorted by unit. Compiling takes a second, which small data do not repay."""
    law = _compiled() if (n * np.minimum(n, 300.0)).sum() > 1e6 else _poisson_binomial
    return map(law, np.split(risks, n.cumsum()[:-1]))


def count_laws(expected: np.ndarray, dispersions: np.ndarray) -> Iterator[np.ndarray]:
    """Poisson, or negative binomial where the variance is a multiple of the mean."""
    for mean, dispersion in zip(expected, dispersions, strict=True):
        counts = np.arange(mean + 15 * np.sqrt(dispersion * mean) + 40 * dispersion)
        if dispersion < 1 + 1e-6:
            yield stats.poisson.pmf(counts, mean)
        else:
            yield stats.nbinom.pmf(counts, mean / (dispersion - 1), 1 / dispersion)


def exact_tests(laws: Iterator[np.ndarray], observed: np.ndarray) -> Exact:
    """Limits interpolate between the last count that is not flagged and the first that is."""
    tails, rows, limits = list(TAILS.values()), [], []
    for law, count in zip(laws, observed.astype(int), strict=True):
        rows.append([law[:count].sum(), law[count : count + 1].sum(), law[count + 1 :].sum()])
        steps = np.arange(-1.0, len(law))
        lower = np.interp(tails, np.append(0, law.cumsum()), steps)
        upper = len(law) - 1 - np.interp(tails, np.append(0, law[::-1].cumsum()), steps)
        limits.append([lower.clip(0), upper])
    return Exact._make([*np.transpose(rows), *np.transpose(limits, (1, 2, 0))])
