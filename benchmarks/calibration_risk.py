"""The Bayesian risk model, on enough rows that it samples a summary of them and then resamples.

The prior's τ₀ follows the share of events. Only data with 4.9% to 5.1% are kept, which leaves it
within 1% of the one that they were drawn with. A choice by the data alone cannot bias the ranks.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from calibration_ranks import Replicate, seed
from scipy.special import expit

import casemix as cm
from casemix.data.risk_rows import prepare_risk
from casemix.data.risk_spec import RiskSettings
from casemix.fitting.progress import Progress
from casemix.fitting.risk_posterior import sample_risk_model

ROWS, RATE = 4200, 0.05
design = np.random.default_rng(0)
age = design.normal(size=ROWS)
X = pd.DataFrame(
    {
        "age": age,
        "frailty": 0.8 * age + 0.6 * design.normal(size=ROWS),
        "visits": design.poisson(0.7, ROWS).astype(float),
        "rare": 1.0 * (design.random(ROWS) < 0.015),  # about three events
    }
)
STANDARD = ((X - X.median()) / X.std(ddof=0)).to_numpy()


def simulate(rng):
    tau_0 = 1 / (X.shape[1] - 1) / np.sqrt(ROWS * RATE * (1 - RATE))
    while True:
        tau, slab = tau_0 * abs(rng.standard_cauchy()), 2 / rng.gamma(2)
        sd = ((tau * rng.standard_cauchy(X.shape[1])) ** -2 + 1 / slab) ** -0.5
        log_odds = rng.normal(0, 10) + STANDARD @ (beta := rng.normal(0, sd))
        y = rng.random(ROWS) < expit(log_odds)
        if abs(y.mean() - RATE) <= 0.001:
            slopes = beta / X.std(ddof=0).to_numpy()
            return y, np.append(log_odds[0] - X.iloc[0] @ slopes, slopes), tau


def quantities(y, coefficient, tau):
    log_odds = coefficient[0] + X.to_numpy() @ coefficient[1:]
    return dict(zip(["intercept", *X], coefficient, strict=True)) | {
        "tau": tau,
        "one patient's risk": log_odds[0],
        "mean risk": expit(log_odds).mean(),
        "log-likelihood": y @ log_odds - np.logaddexp(0, log_odds).sum(),
    }


def fit(rng, sampler):
    y, coefficient, tau = simulate(rng)
    model = cm.RiskModel(f"event ~ {' + '.join(X)}")
    # Folds have no part in the posterior, so there are as few and as short as may be.
    settings = RiskSettings(method="bayes", folds=3, sampler=sampler, seed=seed(rng))
    rows = prepare_risk(model, settings, X.assign(event=1 * y), None)
    with patch("casemix.fitting.risk_posterior.FOLD_DRAWS", 4):
        found = sample_risk_model(rows, settings, Progress(show=False))
    return Replicate(
        truth={"coefficient": coefficient, "tau": np.array([tau])},
        posterior=found.posterior,
        quantities=lambda coefficient, tau: quantities(y, coefficient, tau[0]),
        covered="coefficient",
        problems=found.mixing.verdict.problems,
        route=found.record["correction"],
    )
