"""Eqs. 2.1-2.6 as the paper writes them, sampled by plain NUTS.

The models share no code with casemix. `python tests/literal.py` stores their posteriors' moments
in literal.json, which takes a few minutes.
"""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr, ndtri
from numpyro import deterministic, sample
from studies import COUNTS, SPARSE, moments, published, sparse_patients

from casemix.data.factor_spec import FactorSpec
from casemix.data.prepare import prepare_panel

jax.config.update("jax_enable_x64", True)


def normals(name, *shape):
    return sample(name, dist.Normal().expand(shape).to_event())


def standard_deviation(name, scale, shape, paper):
    if paper:
        return sample(name, dist.Gamma(0.001, 0.001).expand(shape).to_event()) ** -0.5
    return sample(name, dist.HalfNormal(scale).expand(shape).to_event())


def unit_effects(years, n_units, signs, spread, paper):
    """η (units, years, measures) for one Markov factor."""
    n_years, n_measures = len(years), len(signs)
    if paper:
        loading = spread * (0.25 * signs + 0.1 * normals("loading_z", n_measures))
    else:
        contrast = 0.5 * normals("loading_z", n_measures)
        loading = (
            spread * signs * (sample("strength", dist.HalfNormal()) + contrast - contrast.mean())
        )
    deterministic("loading", loading)

    rho = sample("rho", dist.Uniform(-1, 1))
    correlation = rho ** np.abs(np.subtract.outer(years, years)).astype(float)
    theta = normals("theta_z", n_units, n_years) @ jnp.linalg.cholesky(correlation).T  # eq. 2.6
    deterministic("score", theta)

    psi = spread * standard_deviation("psi_z", 1, (n_years, n_measures), paper)
    deterministic("psi", psi.T)
    eta = theta[..., None] * loading + psi * normals("eta_z", n_units, n_years, n_measures)  # 2.5
    if not paper:
        lasting_sd = deterministic(
            "lasting_sd", spread * standard_deviation("omega", 1, (n_measures,), False)
        )
        eta += lasting_sd * normals("lasting_z", n_units, 1, n_measures)
    return eta


def patient_model(table, spread, paper):
    """The model of `studies.SPARSE`."""
    (i, units), (t, years) = (pd.factorize(table[c], sort=True) for c in ("unit", "year"))
    x = pd.concat([table.age, pd.get_dummies(table.ward, drop_first=True, dtype=float)], axis=1)
    x = (x - x.groupby(table.year).transform("mean")).to_numpy()
    binary, amounts = table[["readmit", "visit"]].to_numpy(), table[["days", "cost"]].to_numpy()
    sd = np.r_[1, 1, np.nanstd(amounts, 0)]
    amounts = (amounts - np.nanmean(amounts, 0)) / sd[2:]
    shape = len(years), 4, x.shape[1]

    eta = (
        unit_effects(years, len(units), np.array([-1, 1, -1, -1]), sd if paper else spread, paper)
        / sd
    )
    if paper:
        beta_0 = sample("beta_0", dist.Normal(0, 100).expand(shape[:2]).to_event())
        beta = sample("beta_z", dist.Normal(0, 100).expand(shape).to_event())
    else:
        beta_0 = jnp.r_[ndtri(np.nanmean(binary, 0)), 0, 0] + 2.5 * normals("beta_0", *shape[:2])
        common = 2.5 * normals("beta_common", *shape[1:])
        beta = (common + 0.25 * normals("beta_z", *shape)) / np.r_[2 * x[:, 0].std(), 1, 1]
    deterministic("beta", (beta * sd[:, None]).transpose(1, 0, 2))
    xi = beta_0[t] + (beta[t] * x[:, None]).sum(-1) + eta[i, t]  # eqs. 2.1 and 2.4

    tau = deterministic("tau", standard_deviation("tau_z", 1, (len(years),), paper))
    phi = tau[t] * normals("phi_z", len(table))  # eq. 2.2
    probit = log_ndtr(np.nan_to_num(2 * binary - 1) * (xi[:, :2] + phi[:, None]))
    numpyro.factor("binary", probit[~np.isnan(binary)].sum())

    wishart = dist.Wishart(2 if paper else 3, jnp.eye(2))
    sigma = jnp.linalg.inv(sample("precision", wishart.expand([len(years)]).to_event()))
    deterministic("sigma", (jnp.sqrt(sigma[:, [0, 1], [0, 1]]) * sd[2:]).T)
    both, days_only = ~np.isnan(amounts[:, 1]), ~np.isnan(amounts[:, 0]) & np.isnan(amounts[:, 1])
    block = dist.MultivariateNormal(xi[both, 2:], scale_tril=jnp.linalg.cholesky(sigma)[t[both]])
    sample("both", block, obs=amounts[both])  # eq. 2.3
    alone = dist.Normal(xi[days_only, 2], jnp.sqrt(sigma[t[days_only], 0, 0]))
    sample("days_only", alone, obs=amounts[days_only, 0])


def count_model(table, spread):
    """The model of `studies.COUNTS`."""
    (i, units), (t, years), (k, _) = (
        pd.factorize(table[c], sort=True) for c in ("hospital", "year", "measure")
    )
    totals = table.groupby("measure")[["seen", "due"]].sum()
    intercept = np.log(totals.seen / totals.due).to_numpy() + 2.5 * normals("beta_0", len(years), 3)
    deterministic("intercept", intercept.T)
    eta = intercept + unit_effects(years, len(units), np.array([-1, -1, 1]), spread, paper=False)
    sample(
        "seen",
        dist.Poisson(table.due.to_numpy() * jnp.exp(eta[i, t, k])),
        obs=table.seen.to_numpy(),
    )


def posterior(model, *arguments, draws):
    kernel = numpyro.infer.NUTS(
        model, target_accept_prob=0.9, init_strategy=numpyro.infer.init_to_uniform(radius=0.3)
    )
    mcmc = numpyro.infer.MCMC(
        kernel,
        num_warmup=300,
        num_samples=draws,
        num_chains=2,
        chain_method="sequential",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0), *arguments)
    return mcmc.get_samples(group_by_chain=True)


if __name__ == "__main__":
    patients = ["score", "loading", "rho", "psi", "beta", "tau", "sigma"]
    counts = ["score", "loading", "rho", "psi", "lasting_sd", "intercept"]
    references = {}
    for study, (model, spec, table, options, draws, names) in {
        "patients": (patient_model, SPARSE, sparse_patients(), [False], 1200, patients),
        "paper": (patient_model, SPARSE, sparse_patients(), [True], 1200, patients),
        "counts": (count_model, COUNTS, published(), [], 1500, counts),
    }.items():
        measures = prepare_panel(FactorSpec(**spec), table).observations.measures
        spread = np.array([measure.spread for measure in measures])
        found = posterior(model, table, spread, *options, draws=draws)
        references[study] = {"spread": spread, "moments": {n: moments(found[n]) for n in names}}
    text = json.dumps(references, default=lambda array: [float(f"{v:.9g}") for v in array])
    Path(__file__).with_suffix(".json").write_text(text + "\n")
