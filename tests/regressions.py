"""Simulated patients with one outcome of each kind, from two classes of patients and of units.

`python tests/regressions.py` fits them in R, by regressions.R, and stores regressions.csv.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

REFERENCE = Path(__file__).with_suffix(".csv")
FAMILIES = {
    "binary": {"formula": "died ~ age + sex"},
    "continuous": {"formula": "cost ~ age + sex", "family": "continuous"},
    "count": {"formula": "falls ~ age + sex", "exposure": "years"},
    "survival": {"formula": "relapse ~ age + sex", "time": "days"},
}
# The intercept, a year of age and the second sex, for each patient class.
COEFFICIENTS = np.array([[1.5, 0.08, -0.6], [-2.0, 0.03, 0.8]])
FIRST_CLASS = np.array([0.2, 0.75])  # in each unit class


def patients(seed=0, units=30, size=120):
    """Some units have one patient, and some no deaths. `worse` is the true unit class."""
    rng = np.random.default_rng(seed)
    unit = np.repeat(
        range(units), np.append([1, 1, 3], rng.integers(size // 3, 2 * size, units - 3))
    )
    worse, age, sex = (
        unit % 2,
        rng.normal(0, 10, len(unit)).round(),
        rng.integers(2, size=len(unit)),
    )
    own = COEFFICIENTS[1 * (rng.random(len(unit)) > FIRST_CLASS[worse])]
    eta, years = own[:, 0] + own[:, 1] * age + own[:, 2] * sex, rng.uniform(0.5, 2, len(unit))
    days, end = (
        100 * rng.weibull(1.5, len(unit)) * np.exp(-eta / 1.5),
        rng.uniform(50, 600, len(unit)),
    )
    columns = {"unit": unit, "worse": worse, "age": age, "sex": np.array(["f", "m"])[sex]}
    return pd.DataFrame(columns).assign(
        died=1 * (rng.random(len(unit)) < expit(eta)),
        cost=rng.normal(eta, 0.7),
        years=years,
        falls=rng.poisson(years * np.exp(eta)),
        plain=rng.poisson(years * np.exp(0.03 * age + 0.5 * worse)),
        relapse=1 * (days < end),
        days=np.ceil(np.minimum(days, end) * 100) / 100,
    )


def from_r(name):
    return pd.read_csv(REFERENCE).query("name == @name").value.to_numpy()


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        patients().to_csv(file.name, index=False)
        subprocess.run(["Rscript", REFERENCE.with_suffix(".R"), file.name, REFERENCE], check=True)
