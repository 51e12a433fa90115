"""Simulated patients for the risk model. Run this file to store what R gives for them."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

PEERS = Path(__file__).with_name("risks.csv")
# For each case of risks.R: the rows used, and the arguments of cv_lasso beyond measure="mse".
CASES = {
    "mse": (6000, {}),
    "deviance": (6000, {"measure": "deviance", "se_rule": 1}),
    "auc": (6000, {"measure": "auc"}),
    "net": (6000, {"alpha": 0.4, "weights": "w", "penalty_factor": [0, 0, 2] + [1] * 21}),
    "raw": (6000, {"standardize": False}),
    "short": (80, {"measure": "deviance", "lambda_min_ratio": 0.02}),
}


def matrix():
    """24 columns: correlated numbers, flags, and one that varies in fold 1 alone."""
    rng, n = np.random.default_rng(11), 6000
    x = np.hstack(
        [
            rng.normal(size=(n, 10)) + rng.normal(size=(n, 1)),
            rng.random((n, 12)) < np.geomspace(0.02, 0.5, 12),
            2000 + rng.integers(20, size=(n, 1)),
        ]
    ).round(4)
    fold = np.arange(n) % 10 + 1
    x = np.column_stack([x, (fold == 1) * (rng.random(n) < 0.3)])
    eta = x[:, :4] @ [0.5, -0.4, 0.3, 0.1] + x[:, [10, 14, 21, 23]] @ [1.5, -1, 0.4, 1] - 2.5
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(y=1 * (rng.random(n) < expit(eta)), fold=fold, w=rng.integers(1, 4, n))


def patients(n=4000, seed=0):
    """With what real tables have: codes, words, gaps, rare levels and repeat patients."""
    rng = np.random.default_rng(seed)
    wards = rng.choice(["a", "b", "c", "y", "z"], n, p=[0.3, 0.5, 0.19, 0.005, 0.005])
    table = pd.DataFrame(
        {
            "patient": rng.integers(n // 2, size=n) + 10_000 * seed,
            "site": rng.choice(["north", "south", "west"], n),
            "age": rng.integers(40, 95, n),
            "bmi": rng.normal(27, 4, n).round(1),
            "visits": rng.poisson(1.5, n),
            "smoker": rng.choice(["No", "Yes"], n, p=[0.7, 0.3]),
            "sex": rng.choice(["F", "M", "X"], n, p=[0.5, 0.4, 0.1]),
            "ward": wards,
            "noise": rng.normal(size=n).round(3),
        }
    )
    gap = rng.random(n) < 0.1
    eta = 0.04 * (table.age - 67) + 0.08 * (table.bmi - 27) + 0.3 * table.visits + 0.9 * gap - 2.8
    eta += 0.8 * (table.smoker == "Yes") + 0.9 * (table.sex == "M")
    eta += 1.0 * (wards == "c") + 2.5 * (wards > "c")
    return table.assign(bmi=table.bmi.mask(gap), admitted=1 * (rng.random(n) < expit(eta)))


def peer(case, quantity):
    rows = pd.read_csv(PEERS)
    return rows[(rows.case == case) & (rows.quantity == quantity)].value.to_numpy()


if __name__ == "__main__":
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        matrix().to_csv(file.name, index=False)
        subprocess.run(["Rscript", PEERS.with_suffix(".R"), file.name, PEERS], check=True)
