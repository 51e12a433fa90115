"""Simulated look-alikes of the risk paper's two tables: 61 candidates, of which 13 are rare."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtri

# A flag's prevalence or a count's mean, and how it follows a patient's unseen severity.
FLAGS = {
    "female": (0.03, 0), "non_white": (0.2, 0), "rural": (0.35, 0), "married": (0.55, -0.2),
    "homeless": (0.02, 0.4), "lives_with_kin": (0.45, -0.1), "service_connected": (0.4, 0.1),
    "private_insurance": (0.3, -0.1), "pays_copay": (0.2, -0.1), "nursing_home": (0.02, 0.3),
    "previous_admission": (0.012, 0.8), "alcohol_disorder": (0.08, 0.4), "psychosis": (0.04, 0.6),
    "bipolar": (0.035, 0.6), "delirium": (0.02, 0.5), "self_harm": (0.012, 0.6),
    "dementia": (0.12, 0.3), "depression": (0.35, 0.3), "anxiety": (0.2, 0.3), "ptsd": (0.15, 0.2),
    "valproate_test": (0.015, 0.5), "rpr_test": (0.04, 0.3), "b12_test": (0.25, 0.2),
    "alcohol_screen": (0.03, 0.4), "opioid_screen": (0.05, 0.3), "cocaine_screen": (0.04, 0.4),
    "benzodiazepine_screen": (0.04, 0.4), "brain_scan": (0.08, 0.3), "can_90_days": (0.1, 0.5),
    "can_1_year": (0.12, 0.5), "can_death": (0.1, 0.2), "antipsychotic": (0.09, 0.5),
    "antidepressant": (0.45, 0.2), "benzodiazepine": (0.18, 0.2),
    "hiv": (0.003, 0.1), "brain_injury": (0.006, 0.3), "barbiturate_screen": (0.005, 0.4),
    "lead_screen": (0.001, 0), "amphetamine_screen": (0.007, 0.4), "cannabis_screen": (0.007, 0.4),
    "lithium": (0.006, 0.5), "personality_disorder": (0.007, 0.5), "hospice": (0.004, 0),
    "eating_disorder": (0.001, 0.2), "clozapine": (0.001, 0.6), "guardian": (0.003, 0.4),
    "shock_therapy": (0.0005, 0.6),
}  # fmt: skip
COUNTS = {
    "ed_visits_1_month": (0.04, 0.6), "ed_visits_3_months": (0.08, 0.6),
    "ed_visits_1_year": (0.35, 0.6), "urgent_visits_1_year": (0.06, 0.3),
    "primary_care_visits": (3, 0.15), "home_care_visits": (0.15, 0.5),
    "home_health_visits": (0.1, 0.4), "mental_social_work": (0.2, 0.9),
    "other_social_work": (0.3, 0.5), "mental_diagnoses": (1.6, 0.55), "beers_fills": (3, 0.5),
}  # fmt: skip
# The paper's nine predictors. The effects are our own choice, and give a C-statistic of about 0.84.
EFFECTS = {
    "ed_visits_3_months": 0.25, "mental_diagnoses": 0.2, "can_90_days": 0.5,
    "previous_admission": 1.9, "psychosis": 1.0, "bipolar": 1.2, "beers_fills": 0.03,
    "dementia": 0.9, "self_harm": 0.4,
}  # fmt: skip
SITES = 20


@dataclass(frozen=True)
class SimulatedRisk:
    development: pd.DataFrame
    validation: pd.DataFrame
    coefficients: pd.DataFrame  # the true `term` and `estimate`, in the development rows
    study: dict[str, Any]


def simulate_risk(
    development: int = 940_416,
    validation: int = 1_427_473,
    *,
    event_rate: float = 1936 / 940_416,
    validation_rate: float | None = None,
    seed: int = 1,
) -> SimulatedRisk:
    """As in the paper, the validation rows have 61% of the event rate, unless it is given."""
    rng = np.random.default_rng(seed)
    first, intercept = _patients(development, event_rate, rng)
    second, _ = _patients(validation, validation_rate or 0.61 * event_rate, rng)
    second["patient_id"] += development
    truth = pd.DataFrame(({"Intercept": intercept} | EFFECTS).items(), columns=["term", "estimate"])
    study = {"formula": "admitted ~ .", "group": "patient_id", "site": "site"}
    return SimulatedRisk(first, second, truth, study | {"subgroups": ["female", "non_white"]})


def _patients(n: int, rate: float, rng: np.random.Generator) -> tuple[pd.DataFrame, float]:
    severity = rng.standard_normal(n, dtype=np.float32).clip(-3.5, 3.5)
    columns = {
        "patient_id": np.arange(1, n + 1),
        "site": rng.integers(1, SITES + 1, n, dtype=np.int8),
        "age": np.minimum(65 + rng.gamma(1.6, 6, n), 104).astype(np.int8),
    }
    for name, (prevalence, loading) in FLAGS.items():
        noise = np.sqrt(1 - loading**2) * rng.standard_normal(n, dtype=np.float32)
        columns[name] = (loading * severity + noise > -ndtri(prevalence)).astype(np.int8)
    for name, (mean, loading) in COUNTS.items():
        columns[name] = rng.poisson(mean * np.exp(loading * (severity - loading / 2))).astype("i2")
    columns["ed_visits_3_months"] += columns["ed_visits_1_month"]
    columns["ed_visits_1_year"] += columns["ed_visits_3_months"]
    columns["no_beers_fill"] = (columns["beers_fills"] == 0).astype(np.int8)
    treated = columns["antipsychotic"] | columns["antidepressant"] | columns["benzodiazepine"]
    columns["days_covered"] = (treated * rng.beta(3, 1.5, n)).round(3)

    eta = sum((effect * columns[name] for name, effect in EFFECTS.items()), np.zeros(n))
    intercept = brentq(lambda a: expit(a + eta).mean() - rate, -30, 10, xtol=1e-6) if n else 0.0
    columns["admitted"] = (rng.random(n) < expit(intercept + eta)).astype(np.int8)
    return pd.DataFrame(columns), intercept
