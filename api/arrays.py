"""The cross-validated LASSO on a matrix, for those who come from glmnet."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from casemix.data.errors import InputError, UntrustedFitWarning
from casemix.data.folds import check_folds, check_lasso, stratified_folds
from casemix.data.risk_spec import MOST_CANDIDATES, LassoSettings
from casemix.fitting.lasso import NOT_CONVERGED, LassoPath, cross_validated_path
from casemix.fitting.progress import Progress


def cv_lasso(
    x: Any,
    y: Any,
    *,
    folds: Any = 10,
    weights: Any = None,
    penalty_factor: Any = None,
    **settings: Any,
) -> LassoPath:
    """As `cv.glmnet(x, y, family = "binomial")`, for a NumPy or SciPy sparse matrix.

    `folds` is a number, or each row's fold. `settings` are those of a LASSO's `[fit]` table. No
    column is screened or filled in: `RiskModel` does that.
    """
    checked = LassoSettings(**settings, **({} if np.ndim(folds) else {"folds": folds}))
    x = x if sparse.issparse(x) else np.asarray(x, dtype=float)
    if x.ndim != 2 or not 0 < x.shape[1] <= MOST_CANDIDATES:
        raise InputError(f"`x` must be a matrix of 1 to {MOST_CANDIDATES:,} columns.")
    if not np.isfinite(x.sum()):
        raise InputError("`x` has missing or infinite values. Fill them in, or use RiskModel.")
    n, p = x.shape
    y = _amounts(y, n, "y")
    if not np.isin(y, [0, 1]).all():
        raise InputError("`y` must be 0 or 1.")
    if weights is not None and not (weights := _amounts(weights, n, "weights")).all():
        raise InputError("`weights` must be above 0. Leave out the rows that have none.")
    factor = np.ones(p) if penalty_factor is None else _amounts(penalty_factor, p, "penalty_factor")
    if np.ndim(folds):
        fold = np.unique(_amounts(folds, n, "folds"), return_inverse=True)[1]
    else:
        fold = stratified_folds(y, None, int(folds), np.random.default_rng(checked.seed))
    check_folds(y, fold)
    check_lasso(y, fold, factor, checked.measure)
    path = cross_validated_path(x, y, fold, weights, factor, checked, Progress(show=False))
    if not path.converged:
        warnings.warn(NOT_CONVERGED, UntrustedFitWarning, stacklevel=2)
    return path


def _amounts(values: Any, length: int, name: str) -> np.ndarray:
    array = np.asarray(values, dtype=float)
    if array.shape != (length,) or not np.isfinite(array).all() or (array < 0).any():
        raise InputError(f"`{name}` must be {length:,} numbers, none negative or missing.")
    return array
