"""Folds and splits that are stratified by outcome, and keep a group's rows together."""

import numpy as np
from scipy.special import chdtrc

from casemix.data.errors import InputError
from casemix.data.risk_spec import MOST_FOLDS

FEW_GROUPS = 2000  # up to here, groups may differ so much in size that each is placed in turn


def _shuffled_groups(
    y: np.ndarray, group: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's group, with groups numbered by falling events; and their events and rows."""
    group = np.arange(len(y)) if group is None else group
    events, rows = np.bincount(group, y), np.bincount(group)
    order = rng.permutation(np.flatnonzero(rows))
    order = order[np.argsort(-events[order], kind="stable")]
    number = np.zeros(len(rows), dtype=int)
    number[order] = np.arange(len(order))
    return number[group], events[order], rows[order]


def stratified_folds(
    y: np.ndarray, group: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    number, events, rows = _shuffled_groups(y, group, rng)
    if len(rows) < count:
        raise InputError(f"{len(rows)} rows or groups cannot fill {count} folds. Use fewer folds.")
    fold = np.arange(len(rows)) % count
    if len(rows) <= FEW_GROUPS:
        held = np.zeros((count, 2))
        for g, size in enumerate(np.column_stack([events / y.sum(), rows / len(y)])):
            fold[g] = (held @ size).argmin()
            held[fold[g]] += size
    return fold[number]


def stratified_split(
    y: np.ndarray, group: np.ndarray | None, share: float, rng: np.random.Generator
) -> np.ndarray:
    """True for the rows of an evenly spaced `share` of the groups."""
    number, _, rows = _shuffled_groups(y, group, rng)
    return (np.diff(np.floor(rng.random() + share * np.arange(len(rows) + 1))) > 0)[number]


def event_rates_differ(y: np.ndarray, fold: np.ndarray) -> bool:
    """By more than those of random folds would, as where the folds are sites."""
    expected = np.bincount(fold) * (rate := y.mean())
    chi_squared = ((np.bincount(fold, y) - expected) ** 2 / expected).sum() / (1 - rate)
    return bool(chdtrc(len(expected) - 1, chi_squared) < 0.001)


def check_folds(y: np.ndarray, fold: np.ndarray) -> None:
    if not 3 <= (count := fold.max() + 1) <= MOST_FOLDS:
        raise InputError(
            f"`folds` has {count:,} values, and needs 3 to {MOST_FOLDS}. To keep many sites or "
            "patients whole, name their column in `group` and give a number of folds."
        )
    for kind, what in (y, "events"), (1 - y, "rows without the event"):
        if (left := int(kind.sum() - np.bincount(fold, kind).max())) < 2:
            raise InputError(
                f"Without one of the folds, only {left} of the {kind.sum():.0f} {what} are left to "
                "learn from. A risk model needs more of them, spread over the folds."
            )


def check_lasso(y: np.ndarray, fold: np.ndarray, factor: np.ndarray, measure: str) -> None:
    """`factor` is each term's share of the penalty."""
    if not factor.any():
        raise InputError("Every term is unpenalised, so the LASSO has nothing to choose from.")
    if measure == "auc" and not all(np.bincount(fold, kind).all() for kind in (y, 1 - y)):
        raise InputError(
            "A fold has no events, or only events, so it has no AUC. Use fewer or other folds, "
            'or measure = "deviance".'
        )
