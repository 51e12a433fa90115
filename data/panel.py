"""Checked data for the factor model: arrays by measure, period and unit.

Sizes: K measures, T periods, I units, P casemix terms. A *cell* is one unit in one period.
A *block* is k measures whose errors are dependent within a patient.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from casemix.data.suppression import Suppression

ROWS_PER_CHUNK = 128
CHUNKS_PER_BATCH = 8


@dataclass(frozen=True)
class DiscreteRows:
    """Weighted rows of discrete outcomes, padded into C chunks of n rows.

    All rows of a chunk share a *stratum* (a block in a period), and so their coefficients.
    C is a multiple of `CHUNKS_PER_BATCH`.
    """

    family: Literal["probit", "negative_binomial", "poisson", "binomial"]
    measures: np.ndarray  # (k, blocks)
    stratum: np.ndarray  # (C,) index into (blocks, T)
    cell: np.ndarray  # (C, n) index into (blocks, T, I)
    weight: np.ndarray  # (C, n) 0 on padding
    y: np.ndarray  # (k, C, n) probit: 1, -1, or 0 where unknown
    size: np.ndarray  # (C, n) the exposure, expected count or total
    x: np.ndarray  # (P, C, n)
    correlation: float = 0.0  # probit: a generous bound, which sets the quadrature
    offset: np.ndarray | None = None  # (C, n) of the linear predictor
    suppression: Suppression | None = None  # under it, a censored count is -1
    exposure_power: float = 0.0  # negative binomial: p and ē, as in `data.dispersion`
    mean_exposure: float = 1.0

    @classmethod
    def chunked(
        cls,
        family: Literal["probit", "negative_binomial", "poisson", "binomial"],
        measures: np.ndarray,
        *,
        cell: np.ndarray,
        n_units: int,
        weight: np.ndarray,
        y: np.ndarray,
        size: np.ndarray,
        x: np.ndarray,
        correlation: float = 0.0,
        offset: np.ndarray | None = None,
        suppression: Suppression | None = None,
    ) -> "DiscreteRows":
        """Arrange arrays whose last axis is the row."""
        order = np.argsort(cell, kind="stable")
        strata, starts, counts = np.unique(
            cell[order] // n_units, return_index=True, return_counts=True
        )
        chunks = -(-counts // ROWS_PER_CHUNK)
        chunks[-1] += -chunks.sum() % CHUNKS_PER_BATCH
        owner = np.repeat(np.arange(len(strata)), chunks)
        first = (np.arange(len(owner)) - (chunks.cumsum() - chunks)[owner]) * ROWS_PER_CHUNK
        place = first[:, None] + np.arange(ROWS_PER_CHUNK)
        real = place < counts[owner, None]
        row = order[starts[owner, None] + np.where(real, place, 0)]
        return cls(
            family,
            measures,
            stratum=strata[owner],
            cell=cell[row],
            weight=np.where(real, weight[row], 0.0),
            y=y[:, row],
            size=size[row],
            x=x[:, row],
            correlation=correlation,
            offset=None if offset is None else offset[row],
            suppression=suppression,
        )


@dataclass(frozen=True)
class NormalBlock:
    """Sufficient statistics of k continuous outcomes, for each of M patterns of missingness."""

    measures: np.ndarray  # (k, 1)
    seen: np.ndarray  # (M, k) which outcomes a pattern has
    n: np.ndarray  # (M, T, I)
    mean: np.ndarray  # (M, T, I, k + P) of the centred outcomes, then the covariates
    scatter: np.ndarray  # (M, T, k + P, k + P) cross-products about those means


@dataclass(frozen=True)
class NormalEstimates:
    """Estimates η̂ with known errors V (eq. 3.2): published ones, or a fit's summary of its data."""

    measures: np.ndarray  # (k, blocks)
    value: np.ndarray  # (k, blocks, T, I)
    precision: np.ndarray  # (k, k, blocks, T, I) V⁻¹, with 0 where there is no estimate

    @property
    def diagonal(self) -> np.ndarray:
        return np.einsum("aa...->a...", self.precision)

    @property
    def seen(self) -> np.ndarray:
        return self.diagonal > 0

    def deviance(self, values: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Terms that add up to (values - η)' V⁻¹ (values - η), for draws along a first axis."""
        return (error := values - eta) * np.einsum("ac...,nc...->na...", self.precision, error)

    def completed_precision(self) -> np.ndarray:
        """(blocks, T, I, k, k), with 1 on the diagonal where there is no estimate."""
        absent = np.moveaxis(~self.seen, 0, -1)[..., None] * np.eye(len(self.measures))
        return np.moveaxis(self.precision, (0, 1), (-2, -1)) + absent

    def log_constant(self) -> np.ndarray:
        """Each unit's log density at η = η̂."""
        log_det = np.linalg.slogdet(self.completed_precision())[1].sum((0, 1))
        return (log_det - np.log(2 * np.pi) * self.seen.sum((0, 1, 2))) / 2


type Part = DiscreteRows | NormalBlock | NormalEstimates


@dataclass(frozen=True)
class Design:
    """Centred covariates, and the change in each that counts as large."""

    terms: list[str]
    x: np.ndarray  # (rows, terms)
    scale: np.ndarray  # (terms,)
    coding: dict = field(default_factory=dict)  # as JSON: how to make the same terms of new rows
    categories: dict = field(default_factory=dict)  # the categorical columns behind the terms


@dataclass(frozen=True)
class Measure:
    """A measure's name and rough size on its link scale. The priors follow these."""

    name: str
    link: Literal["probit", "logit", "log", "identity"]
    centre: float  # the overall level
    scale: float  # what counts as 1: a patient's standard deviation, or 1 on a link scale
    spread: float  # of the cells' crude results, noise included
    level_sd: float  # how far a period's level may be from the centre
    exposure_power: float = 0.0  # of a patient's count: p and ē, as in `data.dispersion`
    mean_exposure: float = 1.0


@dataclass(frozen=True)
class Misfit:
    """A way in which the rows depart from the model. A gross one withholds trust."""

    message: str
    gross: bool


@dataclass(frozen=True)
class Observations:
    """What patient rows and published tables are both reduced to."""

    measures: list[Measure]
    parts: list[Part]
    seen: np.ndarray  # (K, T, I) whether a cell has data on a measure
    crude: np.ndarray  # (K, T, I) a cell's mean, rate or ratio, before any adjustment
    terms: list[str] = field(default_factory=list)
    term_scale: np.ndarray = field(default_factory=lambda: np.ones(0))
    misfits: list[Misfit] = field(default_factory=list)
    coding: dict = field(default_factory=dict)  # of the casemix terms, or of a published table
    expected: np.ndarray | None = None  # (K, T, I) events, in a published table of counts

    def misfit_messages(self, *, gross: bool) -> list[str]:
        return [misfit.message for misfit in self.misfits if misfit.gross == gross]

    def rated(self, signs: np.ndarray, least: float) -> np.ndarray:
        """(I, T, L): whether a unit has data on a factor, and `least` events expected there."""
        listed = signs != 0
        return (self.seen.T @ listed) & (self.expected is None or self.expected.T @ listed >= least)


@dataclass(frozen=True)
class Panel:
    """Observations with their labels, and the account of every row."""

    observations: Observations
    units: pd.Index
    periods: pd.Index
    time: np.ndarray  # (T,) in steps of the shortest gap
    unit_design: Design
    unit_traits: pd.DataFrame  # a row a unit: `name` and `peer_group`, where given
    rows: np.ndarray  # (T, I) how many rows of the table each cell has
    account: dict

    @property
    def measure_names(self) -> list[str]:
        return [measure.name for measure in self.observations.measures]


def cell_ratio(total: np.ndarray, size: np.ndarray) -> np.ndarray:
    """NaN for a cell without data."""
    return total / np.where(size > 0, size, np.nan)


def crude_spread(deviation: np.ndarray, variance: np.ndarray) -> float:
    """Root mean square of cells' deviations from their period, less weight to noisy cells.

    The noise stays in, so a measure on which units do not differ cannot shrink its prior to 0.
    """
    weight = 1 / (variance + np.median(variance))
    observed, noise = (np.average(v, weights=weight) for v in (deviation**2, variance))
    return float(np.sqrt(max(observed, noise)))
