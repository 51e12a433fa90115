"""Labelled draws of scores, which every statement about units starts from.

Draws have the dimensions `chain`, `draw` and `unit`, and may have `period` and `factor`. Higher
is better. Three coordinates are optional:

- `observed`: false where a unit has no data, and so takes no rank. By default, where it is NaN.
- `peer_group`: units are ranked within these.
- `time`: of each period. By default the labels if they are numbers, and otherwise equal steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from casemix.data.cells import label
from casemix.data.errors import InputError, listing, suggestion
from casemix.data.reading import positions

DIMS = ("chain", "draw", "unit", "period", "factor")


def labelled(score: xr.DataArray) -> xr.DataArray:
    """The draws with all five dimensions, in order, and all three coordinates."""
    if not set(DIMS[:3]) <= set(score.dims) <= set(DIMS):
        raise InputError(
            f"Scores need the dimensions chain, draw and unit, and may have period and factor. "
            f"These have {listing(score.dims)}; use `rename`."
        )
    for dim, default in [("period", 1), ("factor", "score")]:
        if dim not in score.dims:
            score = score.expand_dims(dim if dim in score.coords else {dim: [default]})
    score = score.transpose(*DIMS).assign_coords({dim: score.get_index(dim) for dim in DIMS[2:]})
    first, periods = score.isel(chain=0, draw=0), score.get_index("period")
    observed = first.notnull() & score.coords.get("observed", True)
    steps = periods if pd.api.types.is_numeric_dtype(periods) else np.arange(len(periods))
    if (time := np.asarray(score.coords.get("time", steps)).reshape(-1)).dtype.kind not in "iuf":
        raise InputError(
            "The coordinate `time` holds numbers, such as years, and not dates or text."
        )
    score = score.assign_coords(
        observed=(DIMS[2:], observed.to_numpy().astype(bool)),
        peer_group=("unit", np.asarray(score.coords.get("peer_group", np.zeros(len(first))))),
        time=("period", time.astype(float)),
    )
    return score.sortby("time") if (np.diff(time) < 0).any() else score


def position(score: xr.DataArray | xr.Dataset, dim: str, name: Any) -> int:
    """Where a label is, whether it comes as text or as a number."""
    labels = score.get_index(dim)
    if (found := positions([name], labels)[0]) < 0:
        hint = suggestion(label(name), map(label, labels))
        raise InputError(f"There is no {dim} {label(name)!r}. {hint}")
    return int(found)


def chosen(score: xr.DataArray, **labels: Any) -> xr.DataArray:
    """Only these labels, one or a list for each dimension. None keeps them all."""
    return score.isel(
        {
            dim: [
                position(score, dim, n)
                for n in (names if pd.api.types.is_list_like(names) else [names])
            ]
            for dim, names in labels.items()
            if names is not None
        }
    )


def check_fraction(name: str, value: Any) -> None:
    if not (isinstance(value, int | float | np.floating) and 0 < value < 1):
        raise InputError(f"`{name}` is a fraction between 0 and 1, such as 0.2. Found {value!r}.")


def _best_first(scores: np.ndarray) -> np.ndarray:
    """Draws of a discrete score have ties, which fall in a random order."""
    if scores.ndim > 1 and all(len(np.unique(draw)) < len(draw) for draw in scores[:8]):
        return np.lexsort([np.random.default_rng(0).random(scores.shape), -scores])
    return (-scores).argsort(-1)


@dataclass(frozen=True)
class League:
    """All units in one period, on one factor."""

    labels: dict[str, Any]  # the unit, period and factor columns of its rows
    draws: np.ndarray  # (draws, units)
    present: np.ndarray
    peers: np.ndarray

    @cached_property
    def _groups(self) -> list[np.ndarray]:
        return [self.present & (self.peers == g) for g in np.unique(self.peers[self.present])]

    @cached_property
    def size(self) -> np.ndarray:
        """How many units each unit is ranked among; 0 if it is not ranked."""
        return sum((members * members.sum() for members in self._groups), 0 * self.present)

    @cached_property
    def ranks(self) -> np.ndarray:
        return self.rank(self.draws)

    def rank(self, scores: np.ndarray) -> np.ndarray:
        """Ranks along the last axis, where 1 is best and 0 is not ranked."""
        ranks = np.zeros(scores.shape, dtype=np.int32)
        for members in self._groups:
            order = np.flatnonzero(members)[_best_first(scores.compress(members, axis=-1))]
            places = np.broadcast_to(np.arange(1, members.sum() + 1, dtype=np.int32), order.shape)
            np.put_along_axis(ranks, order, places, axis=-1)
        return ranks

    def extremes(self, q: float) -> tuple[np.ndarray, np.ndarray]:
        """In each draw, which units lie above the 1 - q quantile, and which below the q one."""
        places = q * (self.size - 1) - 1e-9  # quantiles interpolate between neighbouring ranks
        top, bottom = self.ranks - 1 < places, self.size - self.ranks < places
        return top & self.present, bottom & self.present

    def table(self, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(self.labels | columns)

    def where_present(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.present, values, np.nan)


def leagues(score: xr.DataArray) -> Iterator[League]:
    """One at a time, since the ranks of all together would double the memory."""
    score = labelled(score)
    values, observed, units = score.to_numpy(), score["observed"].values, score.get_index("unit")
    for t, period in enumerate(score.get_index("period")):
        for f, factor in enumerate(score.get_index("factor")):
            draws = np.ascontiguousarray(values[..., t, f]).reshape(-1, len(units))
            labels = {"unit": units, "period": period, "factor": factor}
            yield League(labels, draws, observed[:, t, f], score["peer_group"].values)


def by_unit(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Tables with a row for each unit, joined so that a unit's rows stand together."""
    return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
