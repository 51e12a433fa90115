"""Counts as a table that suppresses small ones would report them."""

import numpy as np

from casemix.data.suppression import Suppression
from casemix.diagnostics.any_spread import choice

TAIL = 40  # counts from the threshold up; a hidden draw shows that the mean is not far above it


def _ratios(size: np.ndarray, rate: np.ndarray, count: int, binomial: bool) -> np.ndarray:
    """P(count + 1) / P(count)."""
    odds = (size - count).clip(0) * rate / (1 - rate) if binomial else size * rate
    return odds / (count + 1)


def _tail(
    rule: Suppression, size: np.ndarray, rate: np.ndarray, binomial: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The counts that can be shown, and their chances (counts, rows) given that they are."""
    counts = np.arange(rule.below + TAIL)
    steps = np.log([_ratios(size, rate, count, binomial).clip(1e-300) for count in counts[:-1]])
    shown = ~rule.hides(counts)
    log_law = np.vstack([0 * rate, steps.cumsum(0)])[shown]
    law = np.exp(log_law - log_law.max(0))
    return counts[shown], law / law.sum(0)


def reported_mean(
    rule: Suppression, size: np.ndarray, rate: np.ndarray, binomial: bool
) -> np.ndarray:
    """Given that it is shown or, if hidden counts are censored, with their stand-in for them."""
    size, mean = np.broadcast_to(size, rate.shape), size * rate
    near = mean < 4 * rule.below + 10
    size, rate = size[near], rate[near]
    term = (1 - rate) ** size if binomial else np.exp(-size * rate)
    hidden, total = 0 * rate, 0 * rate
    for count in range(rule.below):
        if count >= rule.first:
            hidden, total = hidden + term, total + count * term
        term = term * _ratios(size, rate, count, binomial)
    if rule.censored:
        mean[near] += rule.stand_in(size, binomial) * hidden - total
    else:  # where nearly all are hidden, a count that is shown is at the threshold
        shown = 1 - hidden
        mean[near] = np.where(shown > 1e-9, (mean[near] - total) / shown.clip(1e-9), rule.below)
    return mean.clip(1e-15)


def reported(
    rule: Suppression,
    counts: np.ndarray,
    size: np.ndarray,
    rate: np.ndarray,
    binomial: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Replicated `counts`, with each hidden one censored,
    or drawn again from those that are shown."""
    hidden, counts = rule.hides(counts), counts.astype(float)
    if rule.censored:
        return np.where(hidden, rule.stand_in(size, binomial), counts)
    shown, law = _tail(rule, np.broadcast_to(size, rate.shape)[hidden], rate[hidden], binomial)
    counts[hidden] = shown[choice(law.T, rng)]
    return counts
