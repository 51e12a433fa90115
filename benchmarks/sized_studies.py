"""A simulated study of each feature at each size: `sized_studies.py FEATURE SIZE FOLDER`.

It has a process of its own, or the timed ones would start with its peak memory.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

import casemix as cm

# Multiples of the paper's rows, units and covariates. A classroom has 3,000 patients.
SIZES = {
    "classroom": (None, 1, 1),
    "paper": (1, 1, 1),
    "10x rows": (10, 1, 1),
    "10x units": (1, 10, 1),
    "10x covariates": (1, 1, 10),
}
SEED = 11  # not the one that the simulators were written with


def more_covariates(patients, count):
    """Flags that a tenth of patients have, and that change nothing."""
    rng = np.random.default_rng(SEED)
    flags = {f"flag_{n}": (rng.random(len(patients)) < 0.1).astype(np.int8) for n in range(count)}
    return patients.join(pd.DataFrame(flags, patients.index)), "".join(
        f" + {name}" for name in flags
    )


def factor(rows, units, covariates):
    size = {"patients": 232_943 * rows if rows else 3000, "effect_size": 1 if rows else 5}
    simulated = cm.simulate_factor(**size, units=22 * units, seed=SEED)
    patients, terms = more_covariates(simulated.patients, 8 * (covariates - 1))
    study = simulated.study | {"model": "factor", "casemix": simulated.study["casemix"] + terms}
    if not rows:  # three years, and one factor of three outcomes
        outcomes = [
            {"binary": ["readmit", "visit"]},
            {"continuous": ["bed_days"], "given": "readmit"},
        ]
        factors = {"inpatient": {"signs": {"readmit": -1, "bed_days": -1}}}
        patients = patients.assign(year=patients["year"] % 3)
        study |= {"outcomes": outcomes, "factors": factors, "casemix": "age + race"}
    return patients, study


def latent_class(rows, units, covariates):
    size = {"patients": 24_640 * rows if rows else 3000, "effect_size": 1 if rows else 2}
    simulated = cm.simulate_latent_class(**size, units=19 * units, seed=SEED)
    patients, terms = more_covariates(simulated.patients, 8 * (covariates - 1))
    formula = simulated.study["formula"] + terms
    return patients, simulated.study | {"model": "latent_class", "formula": formula}


def smr(*size):
    patients, study = latent_class(*size)
    return patients, {"model": "smr", "formula": study["formula"], "unit": study["unit"]}


def risk(rows, units, covariates):
    """Its units are the sites that it is validated in."""
    size = {"development": 940_416 * rows} if rows else {"development": 3000, "event_rate": 0.1}
    simulated = cm.simulate_risk(**size, validation=0, seed=SEED)
    patients, _ = more_covariates(simulated.development, 48 * (covariates - 1))
    patients["site"] = patients["site"].astype(int) * units + patients["patient_id"] % units
    return patients, simulated.study | {"model": "risk"}


def bayes(feature):
    def study(*size):
        patients, keys = feature(*size)
        return patients, keys | {"fit": {"method": "bayes"}}

    return study


FEATURES = {
    "smr": smr,
    "lasso": risk,
    "classes": latent_class,
    "factor": factor,
    "classes, Bayes": bayes(latent_class),
    "risk, Bayes": bayes(risk),
}

if __name__ == "__main__":
    patients, study = FEATURES[sys.argv[1]](*SIZES[sys.argv[2]])
    patients.to_parquet(Path(sys.argv[3], "patients.parquet"))
    Path(sys.argv[3], "study.toml").write_text(tomli_w.dumps(study | {"data": "patients.parquet"}))
