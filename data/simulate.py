"""A simulated look-alike of the study in Daniels and Normand (2006), with its truth.

The numbers of patients and the outcomes' means follow their Table 1, and the loadings their
Table 2. Everything else is our own choice, stated here. No real patient is in these data.
"""

from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

YEARS = [1993, 1994, 1995, 1996, 1997, 1998]
PATIENTS = [38_088, 39_574, 40_201, 38_955, 38_627, 37_498]
MEANS = {
    "readmit": [0.369, 0.353, 0.352, 0.351, 0.344, 0.335],
    "n_readmit": [1.7, 1.7, 1.7, 1.7, 1.7, 1.7],
    "bed_days": [33.9, 33.3, 31.4, 29.2, 24.4, 22.3],
    "days_to_readmit": [62.8, 64.1, 64.0, 64.5, 63.6, 63.4],
    "visit": [0.742, 0.737, 0.753, 0.774, 0.776, 0.795],
    "n_visits": [12.2, 13.3, 13.4, 14.9, 17.6, 18.8],
    "days_to_visit": [35.5, 35.4, 34.8, 33.8, 31.8, 30.6],
    "continuity": [1.6, 1.7, 1.6, 1.7, 1.8, 2.5],
}
# In patients' standard deviations. The outpatient column has Table 2's signs reversed, so that
# a higher score is better care, as the paper's section 1 describes it.
LOADINGS = np.array(
    [
        [-0.06, -0.03, -0.08, 0.04, -0.01, 0.02, 0.00, -0.01],
        [0.00, 0.01, 0.00, 0.02, 0.07, 0.12, -0.06, 0.10],
    ]
).T

# Our choices.
PATIENT_SD = np.array([1, 0.5, 8, 18, 1, 4, 10, 0.5])
RHO = np.array([0.71, 0.75])  # both factors are Markov; the paper reports the first
PSI, LASTING_SD, TAU, BETA_SD = 0.04, 0.03, 0.5, 0.15
BLOCK_CORRELATION = np.array([[1, 0.4, -0.3], [0.4, 1, -0.2], [-0.3, -0.2, 1]])
CASEMIX = {
    "age": {"39 or under": 0.22, "40 to 59": 0.60, "60 or over": 0.18},
    "race": {"black": 0.25, "other": 0.08, "white": 0.67},
    "dx": {"alcohol": 0.2, "other": 0.23, "psychosis": 0.18, "ptsd": 0.12, "schizophrenia": 0.27},
}
INPATIENT, OUTPATIENT = list(MEANS)[:4], list(MEANS)[4:]
STUDY: dict[str, Any] = {
    "unit": "network",
    "period": "year",
    "casemix": "age + race + dx",
    "outcomes": [
        {"binary": ["readmit", "visit"]},
        {"continuous": INPATIENT[1:], "given": "readmit"},
        {"continuous": OUTPATIENT[1:], "given": "visit"},
    ],
    "factors": {
        "inpatient": {
            "serial": "markov",
            "signs": dict(zip(INPATIENT, [-1, -1, -1, 1], strict=True)),
        },
        "outpatient": {
            "serial": "markov",
            "signs": dict(zip(OUTPATIENT, [1, 1, -1, 1], strict=True)),
        },
    },
}


@dataclass(frozen=True)
class Simulation:
    """Simulated patients, the true scores and loadings, and the arguments that fit them."""

    patients: pd.DataFrame
    scores: pd.DataFrame  # unit, period, factor, score
    loadings: pd.DataFrame  # measure, factor, loading (in the measure's units)
    study: dict[str, Any]


def unit_effects(
    rng: np.random.Generator, units: int, *, lasting_effects: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Scores (year, unit, factor), and effects (year, unit, measure)."""
    score = rng.normal(size=(len(YEARS), units, 2))
    for t in range(1, len(YEARS)):
        score[t] = RHO * score[t - 1] + np.sqrt(1 - RHO**2) * score[t]
    lasting = LASTING_SD * lasting_effects * rng.normal(size=(units, len(MEANS)))
    passing = PSI * rng.normal(size=(len(YEARS), units, len(MEANS)))
    return score, score @ LOADINGS.T + lasting + passing


def simulate_factor(
    *,
    patients: int = sum(PATIENTS),
    units: int = 22,
    lasting_effects: bool = True,
    effect_size: float = 1,
    seed: int = 1,
) -> Simulation:
    """Simulate the paper's study: 6 years, 8 outcomes, 2 factors and 3 casemix variables.

    `effect_size` multiplies all differences between units.
    """
    rng = np.random.default_rng(seed)
    n_years, n_measures = len(YEARS), len(MEANS)
    names = [ascii_uppercase[i] if units <= 26 else f"N{i + 1:04}" for i in range(units)]

    score, eta = unit_effects(rng, units, lasting_effects=lasting_effects)
    eta *= effect_size
    beta = BETA_SD * rng.normal(size=(sum(map(len, CASEMIX.values())), n_measures))
    beta = beta + 0.02 * rng.normal(size=(n_years, *beta.shape))

    per_year = np.diff((np.cumsum([0, *PATIENTS]) * patients / sum(PATIENTS)).round()).astype(int)
    volume = rng.lognormal(0, 0.3, units)
    year = np.repeat(np.arange(n_years), per_year)
    unit = rng.choice(units, size=patients, p=volume / volume.sum())
    table: dict[str, Any] = {
        "network": pd.Categorical.from_codes(unit, names),
        "year": np.array(YEARS)[year],
    }

    xi, offset = eta[year, unit], 0
    for name, shares in CASEMIX.items():
        mix = rng.dirichlet(60 * np.array(list(shares.values())), units)  # units' patients differ
        level = (rng.random((patients, 1)) > mix.cumsum(1)[unit, :-1]).sum(1)
        table[name] = pd.Categorical.from_codes(level, list(shares))
        effects = beta[:, offset : offset + len(shares)]
        xi += (effects - (volume @ mix / volume.sum() @ effects)[:, None])[year, level]
        offset += len(shares)

    means = np.array(list(MEANS.values())).T
    patient_effect = TAU * rng.normal(size=patients)
    for gate, members in [(0, INPATIENT), (4, OUTPATIENT)]:
        latent = xi[:, gate] + patient_effect + rng.normal(size=patients)
        happened = latent + ndtri(means[year, gate]) * latent.std() > 0
        table[members[0]] = happened.astype(np.int8)
        noise = rng.multivariate_normal(np.zeros(3), BLOCK_CORRELATION, patients, method="cholesky")
        for j, name in enumerate(members[1:], start=gate + 1):
            value = means[year, j] + PATIENT_SD[j] * (xi[:, j] + noise[:, j - gate - 1])
            table[name] = np.where(happened, value.round(3), np.nan)

    factors = list(STUDY["factors"])
    cells = pd.MultiIndex.from_product([names, YEARS, factors], names=["unit", "period", "factor"])
    pairs = pd.MultiIndex.from_product([MEANS, factors], names=["measure", "factor"])
    return Simulation(
        pd.DataFrame(table),
        pd.DataFrame({"score": score.transpose(1, 0, 2).ravel()}, cells).reset_index(),
        pd.DataFrame(
            {"loading": (effect_size * PATIENT_SD[:, None] * LOADINGS).ravel()}, pairs
        ).reset_index(),
        STUDY,
    )
