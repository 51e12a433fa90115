"""Serial dependence of the factors (section 2.4): Cholesky factors of R₁ … R_L."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from casemix.data.factor_spec import Serial
from casemix.models.terms import Tensor, report


def serial_cholesky(serial: dict[str, Serial], periods: pd.Index, time: np.ndarray) -> Tensor:
    """Declare each factor's structure. Returns shape (factors, periods, periods)."""
    size = len(time)
    cholesky = {factor: pt.as_tensor(np.eye(size)) for factor in serial}

    def having(*kinds: Serial) -> list[str]:
        return [factor for factor, kind in serial.items() if kind in kinds and size > 1]

    if markov := having("markov", "nonstationary"):
        gaps = np.diff(time)
        # A negative correlation has no power for a fraction of a step.
        lowest = -1 if np.array_equal(gaps, gaps.round()) else 0
        rho = pm.Uniform("rho_raw", lowest, 1, shape=len(markov))
        report("rho", rho, markov_factor=markov)
        per_step = {factor: rho[index] for index, factor in enumerate(markov)}

        if drifting := having("nonstationary"):
            # Eq. 2.7, with g linear in a time that runs from -1 to 1.
            when = (time[1:] + time[:-1] - time[0] - time[-1]) / (time[-1] - time[0])
            trend = pm.Normal("rho_trend_raw", 0, 0.5, shape=len(drifting))
            report("rho_trend", trend, nonstationary_factor=drifting)
            for index, factor in enumerate(drifting):
                drifted = pt.tanh(pt.arctanh(per_step[factor]) + trend[index] * when)
                per_step[factor] = drifted if lowest else pt.maximum(drifted, 1e-6)

        cholesky |= {factor: _markov_cholesky(per_step[factor] ** gaps, size) for factor in markov}

    if free := having("unstructured"):
        for index, factor in enumerate(free):
            cholesky[factor] = pm.LKJCorr(f"correlation_raw_{index}", n=size, eta=1)
        first, second = np.triu_indices(size, 1)
        report(
            "correlation",
            pt.stack([(cholesky[f] @ cholesky[f].T)[first, second] for f in free]),
            unstructured_factor=free,
            period_pair=[
                f"{periods[s]} & {periods[t]}" for s, t in zip(first, second, strict=True)
            ],
        )
    return pt.stack(list(cholesky.values()))


def _markov_cholesky(rho: Tensor, size: int) -> Tensor:
    """θ_t = ρ_t θ_(t-1) + √(1 - ρ_t²) z_t, as the matrix that takes z to θ."""
    identity = np.eye(size)
    rows = [pt.as_tensor(identity[0])]
    innovation = pt.sqrt(1 - rho**2)
    for t in range(1, size):
        rows.append(rho[t - 1] * rows[-1] + innovation[t - 1] * identity[t])
    return pt.stack(rows)
