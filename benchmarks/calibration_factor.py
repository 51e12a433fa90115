"""The factor model on an unbalanced panel: of patients' rows, and of published counts.

Its priors follow each measure's level and spread in the data. Those are pinned here, to the ones
that the data are drawn with. Data are kept if every period has a plausible rate of events, and a
choice by the data alone cannot bias the ranks.
"""

from unittest.mock import patch

import numpy as np
import pandas as pd
from calibration_ranks import Replicate, seed
from scipy import stats
from scipy.special import ndtr

import casemix as cm
from casemix.data.panel import Measure
from casemix.data.prepare import prepare_panel
from casemix.data.spec import SamplerSpec
from casemix.fitting.factor import BLOCKS_FROM, sample_factor_model
from casemix.fitting.progress import Progress

UNITS, PERIODS, LEVEL_SD = 12, 2, 2.5
PRESENT = np.ones((PERIODS, UNITS), dtype=bool)
PRESENT[0, [1, 5]] = PRESENT[1, [2, 8]] = False  # two units open late, and two close
PERIOD, UNIT = np.nonzero(PRESENT)


def between_units(rng, measures):
    """From the default priors of docs/factor-model.md. More of each measure is worse."""
    centre, spread = np.array([[m.centre, m.spread] for m in measures]).T
    size, contrast, rho = len(measures), rng.normal(0, 0.5, len(measures)), rng.uniform(-1, 1)
    loading = -spread * (abs(rng.normal()) + contrast - contrast.mean())
    intercept = rng.normal(centre[:, None], LEVEL_SD, (size, PERIODS))
    psi = abs(rng.normal(0, spread[:, None], (size, PERIODS)))
    lasting_sd = abs(rng.normal(0, spread))
    first, new = rng.normal(size=(2, UNITS))
    score = np.array([first, rho * first + np.sqrt(1 - rho**2) * new])
    eta = intercept[..., None] + loading[:, None, None] * score
    eta += rng.normal(0, lasting_sd[:, None, None], (size, 1, UNITS))
    eta += rng.normal(0, psi[..., None], (size, PERIODS, UNITS))
    truth = {"loading": loading[:, None], "intercept": intercept, "psi": psi}
    truth |= {"lasting_sd": lasting_sd, "rho": np.array([rho]), "score": score.T[..., None]}
    return truth, eta


def of_units(crude, loading, intercept, psi, lasting_sd, rho, score):
    """`crude` holds the cells' results, roughly on their link scales."""
    score = score[..., 0].T
    fitted = (intercept[..., None] + loading[..., None] * score)[:, PRESENT]
    sd = np.sqrt(0.1 + psi**2 + lasting_sd[:, None] ** 2)[:, PERIOD]
    return {
        "smallest unit's score": score[1, 0],
        "largest unit's score": score[1, -1],
        "score without data": score[1, 8],
        "change in a score": score[1, 9] - score[0, 9],
        "gap between two scores": score[0, 10] - score[0, 3],
        "spread of the scores": score.std(),
        "first loading": loading[0, 0],
        "last loading": loading[-1, 0],
        "intercept": intercept[0, 0],
        "psi": psi[0, 1],
        "lasting_sd": lasting_sd[0],
        "rho": rho[0],
        "fit to the cells' results": stats.norm.logpdf(crude, fitted, sd).sum(),
    }


def fitted(rng, sampler, model, table, measures, module, truth, quantities):
    pinned = {measure.name: measure for measure in measures}
    with patch(f"casemix.data.{module}.Measure", lambda name, *from_the_data: pinned[name]):
        panel = prepare_panel(model, table)
    settings = SamplerSpec(sampler=sampler, seed=seed(rng))
    found = sample_factor_model(model, panel, settings, Progress(show=False))
    problems, route = found.mixing.verdict.problems, found.record["correction"]
    return Replicate(truth, found.posterior, quantities, "score", problems, route)


def quality(measures):
    return {"quality": {"signs": {measure.name: -1 for measure in measures}}}


# Published counts

INFECTIONS = [Measure(name, "log", 0, 1, 0.5, LEVEL_SD) for name in ("a", "b", "c")]
EXPECTED = np.outer([0.4, 1, 2], np.geomspace(0.15, 4, UNITS))[:, UNIT]


def counts(rng, sampler):
    while True:
        truth, eta = between_units(rng, INFECTIONS)
        events = rng.poisson(EXPECTED * np.exp(eta[:, PRESENT]))
        ratio = np.array(
            [events[:, t == PERIOD].sum(1) / EXPECTED[:, t == PERIOD].sum(1) for t in (0, 1)]
        )
        if ((ratio > 0.2) & (ratio < 3)).all():
            break
    table = pd.concat(
        pd.DataFrame({"unit": UNIT, "year": PERIOD, "measure": m.name, "events": y, "expected": e})
        for m, y, e in zip(INFECTIONS, events, EXPECTED, strict=True)
    )
    columns = {key: key for key in ("measure", "events", "expected")}
    model = cm.FactorModel(
        unit="unit", period="year", estimates=columns, factors=quality(INFECTIONS)
    )
    crude = np.log((events + 0.5) / (EXPECTED + 0.5))

    def quantities(**drawn):
        return of_units(crude, **drawn) | {"log-likelihood": given_scores(events, **drawn)}

    return fitted(rng, sampler, model, table, INFECTIONS, "estimates", truth, quantities)


def given_scores(events, loading, intercept, psi, lasting_sd, rho, score):
    """The counts' log-likelihood, with the lasting and passing effects summed out by quadrature."""
    z, weight = np.polynomial.hermite_e.hermegauss(9)
    eta = (intercept[..., None] + loading[..., None] * score[..., 0].T)[:, PRESENT]
    eta = eta + z[:, None, None, None] * lasting_sd[:, None] + z[:, None, None] * psi[:, PERIOD]
    cells = np.ones((len(z), len(events), *PRESENT.shape))
    density = stats.poisson.pmf(events, EXPECTED * np.exp(eta))
    cells[..., PRESENT] = np.tensordot(weight, density, (0, 1))
    return np.log(np.tensordot(weight, cells.prod(2), 1)).sum()


# Patients' rows

OUTCOMES = [
    Measure("died", "probit", -1, 1, 0.25, LEVEL_SD),
    Measure("fell", "probit", -0.5, 1, 0.25, LEVEL_SD),
    Measure("pain", "identity", 0, 1, 0.3, LEVEL_SD),
]
CELL = np.arange(len(UNIT)).repeat(np.geomspace(2, 120, UNITS).round().astype(int)[UNIT])
FRAIL = 1 * (np.random.default_rng(0).random(len(CELL)) < 0.2 + 0.1 * (UNIT[CELL] % 4))
YEAR = PERIOD[CELL]
CENTRED = FRAIL - (np.bincount(YEAR, FRAIL) / np.bincount(YEAR))[YEAR]


def patients(rng, sampler):
    while True:
        truth, eta = between_units(rng, OUTCOMES)
        beta = rng.normal(0, 2.5, (3, 1)) + rng.normal(0, 0.25, (3, PERIODS))
        tau, sigma = abs(rng.normal(size=PERIODS)), rng.chisquare(2, PERIODS) ** -0.5
        y = eta[:, YEAR, UNIT[CELL]] + beta[:, YEAR] * CENTRED
        y[:2] = y[:2] + rng.normal(0, tau[YEAR]) + rng.normal(size=(2, len(CELL))) > 0
        y[2] += rng.normal(0, sigma[YEAR])
        kind = 2 * YEAR + FRAIL
        rate = np.array([np.bincount(kind, own) for own in y[:2]]) / np.bincount(kind)
        if ((rate > 0.02) & (rate < 0.6)).all():
            break
    truth |= {"beta": beta[..., None], "tau": tau[None], "sigma": sigma[None]}
    table = pd.DataFrame({"unit": UNIT[CELL], "year": YEAR, "frail": FRAIL})
    table[[measure.name for measure in OUTCOMES]] = y.T
    groups = [{"binary": ["died", "fell"]}, {"continuous": ["pain"]}]
    model = cm.FactorModel(
        unit="unit", period="year", casemix="frail", outcomes=groups, factors=quality(OUTCOMES)
    )
    n, total = np.bincount(CELL), np.array([np.bincount(CELL, own) for own in y])
    crude = np.vstack([stats.norm.ppf((total[:2] + 0.5) / (n + 1)), total[2] / n])

    def quantities(beta, tau, sigma, **drawn):
        eta = drawn["intercept"][..., None] + drawn["loading"][..., None] * drawn["score"].T
        xi = eta[:, YEAR, UNIT[CELL]] + beta[:, YEAR, 0] * CENTRED
        within = {"beta": beta[0, 0, 0], "tau": tau[0, 0], "sigma": sigma[0, 1]}
        found = of_patients(y, xi, tau[0, YEAR], sigma[0, YEAR])
        return of_units(crude, **drawn) | within | {"log-likelihood": found}

    # Half are fitted as if they had hundreds of coefficients.
    with patch("casemix.fitting.factor.BLOCKS_FROM", rng.choice([1, BLOCKS_FROM])):
        return fitted(rng, sampler, model, table, OUTCOMES, "patients", truth, quantities)


def of_patients(y, xi, tau, sigma):
    """The log-likelihood, were there no lasting or passing effects."""
    z, weight = np.polynomial.hermite_e.hermegauss(20)
    both = ndtr((2 * y[:2] - 1) * (xi[:2] + z[:, None, None] * tau)).prod(1)
    return np.log(weight @ both).sum() + stats.norm.logpdf(y[2], xi[2], sigma).sum()
