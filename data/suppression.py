"""Published tables that hide their small counts.

The small units that remain are the unlucky ones. So a count that is shown has its likelihood given
that it was shown; or, where the hidden rows keep their denominators, those count as censored.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import pdtr

from casemix.data.errors import MissingKeyError
from casemix.data.estimates_spec import MOST_HIDDEN

CLIFF = 6  # rows at the least count, where a smooth law would have some just below it
SURELY_NOT_HIDDEN = 1e-4


class Suppression(NamedTuple):
    """The counts from `first` to `below` − 1 are hidden. Some tables do show a 0."""

    first: int
    below: int
    censored: bool

    def stand_in(self, size: np.ndarray, binomial: bool) -> np.ndarray:
        """For a hidden count, wherever a single number is needed: the middle of its range."""
        return (self.first + np.minimum(self.below - 1, np.where(binomial, size, np.inf))) / 2

    def hides(self, counts: np.ndarray) -> np.ndarray:
        return (counts >= self.first) & (counts < self.below)

    def chance(self, mean: np.ndarray) -> np.ndarray:
        """Roughly, that a count is hidden."""
        return pdtr(self.below - 1, mean) - (np.exp(-mean) if self.first else 0)


def refuse_undeclared(events: np.ndarray, column: str) -> None:
    """Counts that pile up at their least value, with none below it, have been cut off."""
    shown = events[events > 0]
    if len(shown) == 0 or not 3 <= (least := shown.min()) <= MOST_HIDDEN or shown.max() < 2 * least:
        return
    at, just_above = (shown == least).sum(), ((shown > least) & (shown <= least + 2)).sum()
    # At the edge of a natural law the first count is rarer than the next ones.
    if at >= CLIFF and at >= just_above / 3 and at + just_above >= 3 * CLIFF:
        raise MissingKeyError(
            f"Column {column!r} has no count from 1 to {least - 1:.0f}, yet {at:,} of exactly "
            f"{least:.0f}. Smaller ones seem to be suppressed, which would make small units look "
            "worse than they are.",
            f"Add suppressed_below = {least:.0f} under [estimates] or, if none are, "
            "suppressed_below = 0.",
            *("suppressed_below", int(least), "estimates"),
        )


def learn_suppression(events: np.ndarray, expected: np.ndarray, below: int) -> Suppression:
    """From all rows with a denominator. `events` is NaN where it is blank."""
    rule = Suppression(int((events == 0).any()), below, censored=False)
    blank = np.isnan(events) & could_be_hidden(rule, expected)
    # If most of the rows that should be blank are not even there, the table is truncated.
    return rule._replace(
        censored=bool(blank.any() and blank.sum() > 0.6 * rule.chance(expected).sum())
    )


def could_be_hidden(rule: Suppression, expected: np.ndarray) -> np.ndarray:
    """A blank where even 60% of the expected count is far too many is simply not reported."""
    return pdtr(rule.below - 1, 0.6 * expected) > SURELY_NOT_HIDDEN
