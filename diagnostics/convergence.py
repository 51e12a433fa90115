"""Rank-normalised R-hat, bulk effective sample size, and the quality of importance weights.

R-hat and ESS follow Vehtari et al. (2021) and are tested against ArviZ. They are written here
for whole arrays, because ArviZ loops in Python, which takes over a minute for 38,000 scores.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import logsumexp, ndtri

VALUES_AT_ONCE = 2_000_000
PARETO_K_ALLOWED = 0.7
EFFICIENCY_NEEDED = 0.5  # below this, resampling wastes more than a closer approximation costs


def convergence(draws: xr.DataArray) -> xr.Dataset:
    """`ess_bulk` and `r_hat` over the dimensions chain and draw. A constant has ESS 0."""
    draws = draws.transpose("chain", "draw", ...)
    values = draws.to_numpy().reshape(*draws.shape[:2], -1)
    width = max(1, VALUES_AT_ONCE // (values.shape[0] * values.shape[1]))
    results = [_diagnose(values[..., at : at + width]) for at in range(0, values.shape[2], width)]
    template = draws.isel(chain=0, draw=0, drop=True)
    ess, r_hat = (template.copy(data=v.reshape(template.shape)) for v in np.hstack(results))
    return xr.Dataset({"ess_bulk": ess, "r_hat": r_hat})


def _diagnose(values: np.ndarray) -> np.ndarray:
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, -half:]]).transpose(2, 0, 1).copy()
    bulk = _normal_scores(halves)
    tails = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    moves = np.ptp(halves, axis=(1, 2)) > 0  # false for NaN too
    with np.errstate(invalid="ignore", divide="ignore"):  # of constants
        r_hat = np.fmax(_r_hat(bulk), _r_hat(tails))
        return np.array([np.where(moves, _ess(bulk), 0), np.where(moves, r_hat, np.inf)])


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    flat = chains.reshape(len(chains), -1)
    scores, size = np.empty(flat.shape), flat.shape[1]
    quantiles = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))  # by half ranks
    np.put_along_axis(scores, flat.argsort(1), quantiles[None, ::2], axis=1)
    # Ties share their mean rank. That is slower, and matters only where they are many.
    sample = np.sort(flat[:, :: max(1, size // 40)], axis=1)
    for row in np.flatnonzero((np.diff(sample) == 0).mean(1) > 0.1):
        _, which, counts = np.unique(flat[row], return_inverse=True, return_counts=True)
        scores[row] = quantiles[2 * counts.cumsum() - counts - 1][which]
    return scores.reshape(chains.shape)


def _variances(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the posterior's."""
    length = chains.shape[2]
    within = chains.var(2, ddof=1).mean(1)
    return within, within * (length - 1) / length + chains.mean(2).var(1, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within, overall = _variances(chains)
    return np.sqrt(overall / within)


def _ess(chains: np.ndarray) -> np.ndarray:
    _, count, length = chains.shape
    padded = fft.next_fast_len(2 * length, real=True)
    power = np.abs(fft.rfft(chains - chains.mean(2, keepdims=True), padded)) ** 2
    autocovariance = fft.irfft(power.mean(1), padded)[:, :length] / length
    within, overall = _variances(chains)
    rho = 1 - (within[:, None] - autocovariance) / overall[:, None]
    rho[:, 0] = 1

    # Geyer: sum neighbouring lags while the sums stay positive, and make them decrease.
    lags = rho[:, : (length - 1) // 2 * 2].reshape(len(rho), -1, 2)
    pairs = lags.sum(2)
    pairs[:, -1] = 0
    kept = np.minimum.accumulate(pairs.clip(0), axis=1)
    next_lag = lags[np.arange(len(rho)), (kept > 0).sum(1), 0]
    time = 2 * kept.sum(1) - 1 + next_lag.clip(0)
    return count * length / time.clip(1 / np.log10(count * length))


class Weights(NamedTuple):
    """Pareto-smoothed importance weights, which sum to 1."""

    weights: np.ndarray
    pareto_k: float | None  # None where the weights are all but equal, and so have no tail
    efficiency: float  # effective draws for each draw

    @property
    def usable(self) -> bool:
        return self.efficiency > EFFICIENCY_NEEDED and (self.pareto_k or 0) < PARETO_K_ALLOWED


def resampled(weights: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An index of (chain, draw). It is systematic and in order, so R-hat and ESS stay honest."""
    chains, draws = weights.shape
    ladder = weights.cumsum(1) / weights.sum(1, keepdims=True)
    rungs = (np.arange(draws) + rng.random((chains, 1))) / draws
    index = np.array(list(map(np.searchsorted, ladder, rungs))).clip(max=draws - 1)
    return np.arange(chains)[:, None], index


def importance_weights(log_weights: np.ndarray) -> Weights:
    flat, pareto_k = log_weights.ravel() - log_weights.max(), None
    if not np.isfinite(flat).all():
        return Weights(np.full(log_weights.shape, 1 / flat.size), np.inf, 0.0)
    if np.ptp(flat) > 1e-3:
        from arviz_stats.base import array_stats  # slow to import

        try:
            flat, k = array_stats.psislw(-flat)  # it takes log-likelihoods, and negates them
            pareto_k = float(k)
        except ValueError:  # too few distinct draws to fit a tail to
            pareto_k = np.inf
    weights = np.exp(flat - logsumexp(flat))
    return Weights(
        weights.reshape(log_weights.shape), pareto_k, float(1 / (flat.size * weights @ weights))
    )
