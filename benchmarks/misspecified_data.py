"""Simulated hospitals whose true effects are known, in ways that the models do not assume."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

SIZES = np.geomspace(25, 400, 40).round().astype(int)
UNIT = np.arange(len(SIZES)).repeat(SIZES)
SD = 0.3  # of the units' effects, on the log-odds or log scale
SCENARIOS = [
    "right",
    "alike",
    "heavy-tailed",
    "outlier",
    "confounded",
    "skewed",
    "skewed-alike",
]


def simulate(scenario, rng):
    """Patients' rows, and each unit's effect against the median unit. More is worse.

    Last come the effects as the latent class model defines them: for all patients, and against
    the average unit.
    """
    sicker, effect = rng.normal(size=(2, len(SIZES))) * [[0.5], [SD]]
    if scenario.endswith("alike"):
        effect *= 0
    elif scenario == "heavy-tailed":
        effect = 0.5 * SD * rng.standard_t(2, len(SIZES)).clip(-20, 20)
    elif scenario == "outlier":  # the largest unit has four times the odds of all the others
        effect = np.log(4) * (SIZES.max() == SIZES)
    elif scenario == "confounded":  # the best units take the sickest patients
        effect, sicker = 0.6 * effect - 0.8 * SD * sicker / 0.5, 2 * sicker
    severity = rng.normal(sicker[UNIT]).round().clip(-2, 2)
    link = 0.6 * severity + effect[UNIT]
    if scenario.startswith("skewed"):  # days in hospital, with a skewness of about 8
        y = rng.poisson(np.exp(1 + link + rng.normal(size=len(UNIT))))
        marginal = effect - np.log(np.average(np.exp(effect), weights=SIZES))
    else:
        y = 1 * (rng.random(len(UNIT)) < expit(link - 1.7))
        rate = expit(0.6 * severity + effect[:, None] - 1.7).mean(1)
        marginal = logit(rate) - logit(np.average(rate, weights=SIZES))
    patients = pd.DataFrame({"unit": UNIT, "severity": severity, "y": y})
    return patients, effect - np.median(effect), marginal
