"""Each training row's log-odds by the fit that left out its fold."""

import numpy as np
from scipy import sparse


class HeldOut:
    """`own` is by each fold's fit as it stands, and `pooled` can be compared across folds.

    A fold with many events has a fit that saw few, so its `own` log-odds would rank below the other
    folds'. In `pooled` a row keeps its rank among all rows by its fold's fit, and takes the final
    model's log-odds of that rank. No held-out outcome moves a rank, and the model's ties stay ties.
    """

    def __init__(
        self, x: sparse.csc_array, fold: np.ndarray, by_fold: np.ndarray, final: np.ndarray
    ) -> None:
        """The coefficients `by_fold` (folds, 1 + P) and `final` start with the intercept."""
        self.fold, (self.own, self.pooled) = fold, np.empty((2, len(fold)))
        scale = np.sort(final[0] + x @ final[1:])
        for k, coefficients in enumerate(by_fold):
            eta, rows = coefficients[0] + x @ coefficients[1:], np.flatnonzero(fold == k)
            self.own[rows] = eta[rows]
            rows = rows[np.argsort(eta[rows])]  # searches in order stay in the processor's cache
            eta.sort()
            first, after = (eta.searchsorted(self.own[rows], side) for side in ("left", "right"))
            self.pooled[rows] = scale[(first + after - 1) // 2]

    def of_subgroup(self, rows: np.ndarray) -> np.ndarray:
        """A site that was left out whole is judged by the fit that never saw its level."""
        return (self.pooled if np.ptp(self.fold[rows]) else self.own)[rows]
