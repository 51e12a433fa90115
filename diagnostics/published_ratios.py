"""Standardised ratios and funnel limits from observed and expected counts alone."""

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, stats
from scipy.optimize import brentq
from scipy.special import expit, logit

from casemix.data.suppression import Suppression
from casemix.diagnostics import smr
from casemix.diagnostics.count_laws import exact_tests
from casemix.diagnostics.hidden_counts import reported_mean


class Counts(NamedTuple):
    """A row's events are Binomial(size, rate) or Poisson(size × rate),
    given that they are shown."""

    events: np.ndarray
    size: np.ndarray
    rate: np.ndarray
    binomial: bool
    rule: Suppression | None

    def means(self, rows: np.ndarray, rate: np.ndarray) -> np.ndarray:
        size = self.size[rows]
        return reported_mean(self.rule, size, rate, self.binomial) if self.rule else size * rate

    def shifted(self, rows: np.ndarray, shift: float) -> np.ndarray:
        rate = self.rate[rows]
        return (
            expit(logit(rate) + shift).clip(0, 1 - 1e-12) if self.binomial else rate * np.exp(shift)
        )

    def levelled(self, stratum: np.ndarray) -> "Counts":
        """With each stratum's expected events adding up to its observed ones."""
        rate = self.rate.copy()
        for rows in pd.Series(stratum).groupby(stratum).indices.values():

            def excess(shift: float, rows: np.ndarray = rows) -> float:
                return float(
                    (self.means(rows, self.shifted(rows, shift)) - self.events[rows]).sum()
                )

            shift = -20 if excess(-20) >= 0 else 20 if excess(20) <= 0 else brentq(excess, -20, 20)
            rate[rows] = self.shifted(rows, shift)
        return self._replace(rate=rate)

    def laws(self, unit: np.ndarray) -> Iterator[np.ndarray]:
        """Of each unit's total."""
        for _, rows in sorted(pd.Series(unit).groupby(unit).indices.items()):
            mean = (self.size[rows] * self.rate[rows]).max()
            counts = np.arange(mean + 12 * np.sqrt(mean) + 50)
            size = self.size[rows, None]
            rate = self.rate[rows, None]
            laws = (
                stats.binom.pmf(counts, size, rate)
                if self.binomial
                else stats.poisson.pmf(counts, size * rate)
            )
            if self.rule:
                laws = (laws + 1e-300 * (counts == self.rule.below)) * ~self.rule.hides(counts)
            yield reduce(signal.convolve, laws / laws.sum(1, keepdims=True)).clip(0)


def published_ratios(
    counts: Counts, unit: np.ndarray, least: float, *, higher_is_better: bool
) -> tuple[pd.DataFrame, dict[str, float]]:
    """A row for each unit. One with under `least` events expected is not rated."""
    laws, observed = list(counts.laws(unit)), np.bincount(unit, counts.events)
    expected = np.array([law @ np.arange(len(law)) for law in laws]).clip(1e-12)
    pairs = zip(laws, expected, strict=True)
    variance = np.array([law @ (np.arange(len(law)) - mean) ** 2 for law, mean in pairs]).clip(
        1e-12
    )
    exact = exact_tests(iter(laws), observed)
    rated = np.bincount(unit, counts.size * counts.rate) >= least

    def flagged(high: np.ndarray, low: np.ndarray) -> np.ndarray:
        return np.where(rated, smr.flag(high, low, higher_is_better=higher_is_better), "not rated")

    ratios, limits, spread = smr.ratio_table(
        observed, expected, variance, np.ones(len(laws)), exact, flagged
    )
    n = np.bincount(unit, counts.size if counts.binomial else None).astype(int)
    table = pd.DataFrame({"n": n, "observed": observed, "expected": expected}).join(ratios)
    table["p_value"] = smr.two_sided(smr.z_score(exact))
    return table.join(limits.assign(precision=expected)), spread
