"""The paper's patient-level model (eqs. 2.1-2.6, its priors, two Markov factors) in two peers.

Both centre the unit effects on the intercept, which suits cells this informative, and JAGS has
its glm module, with which it ran faster.
`effect_size` scales the between-unit priors along with a simulation's effects.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from casemix.data.simulate import INPATIENT, LOADINGS, OUTPATIENT, STUDY

CHAINS = 2  # one a core
MEASURES = INPATIENT + OUTPATIENT
SIGNS = np.array([[f["signs"].get(m, 0) for f in STUDY["factors"].values()] for m in MEASURES])

JAGS_MODEL = """
model {
  for (g in 1:G) {  # patients alike in unit, year and covariates share their linear predictor
    for (k in 1:8) { xi[g, k] <- eta[unit[g], year[g], k] + inprod(x[g, ], beta[year[g], k, ]) }
  }
  for (j in 1:N) {
    phi[j] ~ dnorm(0, tau[year[group[j]]])
    probit(p1[j]) <- xi[group[j], 1] + phi[j]
    probit(p5[j]) <- xi[group[j], 5] + phi[j]
    y1[j] ~ dbern(p1[j])
    y5[j] ~ dbern(p5[j])
  }
  for (j in 1:Nin) { yin[j, ] ~ dmnorm(xi[gin[j], 2:4], Oin[year[gin[j]], , ]) }
  for (j in 1:Nout) { yout[j, ] ~ dmnorm(xi[gout[j], 6:8], Oout[year[gout[j]], , ]) }
  for (t in 1:6) {
    tau[t] ~ dgamma(0.001, 0.001)
    Oin[t, 1:3, 1:3] ~ dwish(identity, 3)
    Oout[t, 1:3, 1:3] ~ dwish(identity, 3)
    for (k in 1:8) {
      beta0[t, k] ~ dnorm(0, 0.0001)
      psi[t, k] ~ dgamma(0.001, 0.001 * size^2)
      for (p in 1:8) { beta[t, k, p] ~ dnorm(0, 0.0001) }
      for (i in 1:22) {
        eta[i, t, k] ~ dnorm(beta0[t, k] + inprod(loading[k, ], score[i, t, ]), psi[t, k])
      }
    }
  }
  for (l in 1:2) {
    rho[l] ~ dunif(-1, 1)
    for (k in 1:8) { loading[k, l] ~ dnorm(0.25 * size * signs[k, l], 100 / size^2) }
    for (i in 1:22) {
      score[i, 1, l] ~ dnorm(0, 1)
      for (t in 2:6) { score[i, t, l] ~ dnorm(rho[l] * score[i, t - 1, l], 1 / (1 - rho[l]^2)) }
    }
  }
}
"""


def arrays(patients):
    patients = patients.sort_values("year", kind="stable")
    x = pd.get_dummies(patients[["age", "race", "dx"]], drop_first=True, dtype=float)
    x = (x - x.groupby(patients.year).transform("mean")).to_numpy()
    y = patients[MEASURES].astype(float)
    amounts = INPATIENT[1:] + OUTPATIENT[1:]
    y[amounts] = (y[amounts] - y[amounts].mean()) / y[amounts].std()
    unit, year = patients.network.cat.codes.to_numpy(int), patients.year.to_numpy() - 1993
    return unit, year, x, y.to_numpy()


def _r_dump(values):
    def literal(value):
        value = np.asarray(value)
        flat = ",".join(map(repr, value.ravel("F").tolist()))
        shape = ",".join(map(str, value.shape))
        return f"structure(c({flat}), .Dim=c({shape}))" if value.ndim > 1 else f"c({flat})"

    return "".join(f'"{name}" <- {literal(value)}\n' for name, value in values.items())


def jags(patients, true_scores, effect_size, burn_in, draws):
    """Draws (chain, draw, quantity) of loadings, correlations and scores; seconds an iteration."""
    unit, year, x, y = arrays(patients)
    keys, group = np.unique(np.column_stack([unit, year, x]), axis=0, return_inverse=True)
    inside, outside = y[:, 0] == 1, y[:, 4] == 1
    data = {
        "G": len(keys), "unit": keys[:, 0] + 1, "year": keys[:, 1] + 1, "x": keys[:, 2:],
        "N": len(y), "group": group + 1, "y1": y[:, 0], "y5": y[:, 4],
        "Nin": inside.sum(), "gin": group[inside] + 1, "yin": y[inside, 1:4],
        "Nout": outside.sum(), "gout": group[outside] + 1, "yout": y[outside, 5:],
        "identity": np.eye(3), "signs": SIGNS, "size": effect_size,
    }  # fmt: skip
    # From the truth, so that the chains share a mode and need little burn-in.
    score, loading = true_scores.score.to_numpy().reshape(22, 6, 2), effect_size * LOADINGS
    start = {"score": score, "loading": loading, "eta": score @ loading.T, "tau": np.full(6, 4.0)}
    start["psi"] = np.full((6, 8), (0.05 * effect_size) ** -2)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "model.bug").write_text(JAGS_MODEL)
        (folder / "data.R").write_text(_r_dump(data))
        processes = []
        for chain in range(CHAINS):
            generator = f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {chain + 1}\n'
            (folder / f"start{chain}.R").write_text(_r_dump(start) + generator)
            # JAGS has no clock, so the times of two files bracket the sampling.
            (folder / f"script{chain}").write_text(
                "load glm\nmodel in model.bug\ndata in data.R\ncompile\n"
                f"parameters in start{chain}.R\ninitialize\nupdate {burn_in}\n"
                f"monitor loading\nmonitor rho\nmonitor score\nsamplers to began{chain}\n"
                f"update {draws}\ncoda *, stem(out{chain})\nexit\n"
            )
            command = ["jags", f"script{chain}"]
            processes.append(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL))
        if any(process.wait() for process in processes):
            raise RuntimeError("JAGS failed")
        ends = [folder / f"out{chain}chain1.txt" for chain in range(CHAINS)]
        seconds = ends[0].stat().st_mtime - (folder / "began0").stat().st_mtime
        chains = [np.loadtxt(path)[:, 1].reshape(-1, draws).T for path in ends]
    return np.array(chains), seconds / draws


def plain_pymc(patients, effect_size):
    import pymc as pm
    import pytensor.tensor as pt

    unit, year, x, y = arrays(patients)
    with pm.Model() as model:
        loading = pm.Normal("loading", 0.25 * effect_size * SIGNS, 0.1 * effect_size)
        rho, z = pm.Uniform("rho", -1, 1, shape=2), pm.Normal("z", shape=(6, 22, 2))
        scores = [z[0]]
        for t in range(1, 6):
            scores.append(rho * scores[-1] + pt.sqrt(1 - rho**2) * z[t])
        score = pm.Deterministic("score", pt.stack(scores))
        psi = effect_size * pm.Gamma("psi", 0.001, 0.001, shape=(6, 1, 8)) ** -0.5
        beta0 = pm.Normal("beta0", 0, 100, shape=(6, 1, 8))
        eta = pm.Normal("eta", beta0 + score @ loading.T, psi)
        beta = pm.Normal("beta", 0, 100, shape=(6, 8, 8))
        xi = eta[year, unit] + pt.concatenate([x[year == t] @ beta[t] for t in range(6)])

        tau = pm.Gamma("tau", 0.001, 0.001, shape=6) ** -0.5
        phi = tau[year] * pm.Normal("phi", shape=len(y))
        for gate in (0, 4):
            latent = (2 * y[:, gate] - 1) * (xi[:, gate] + phi)
            pm.Potential(f"gate{gate}", pm.logcdf(pm.Normal.dist(), latent).sum())
            # Wishart precisions by Bartlett's decomposition, which also spares any solve.
            diagonal = pt.sqrt(pm.ChiSquared(f"diagonal{gate}", np.r_[3, 2, 1], shape=(6, 3)))
            below = pm.Normal(f"below{gate}", shape=(6, 3)) @ np.eye(9)[[3, 6, 7]]
            root = diagonal[:, None] * np.eye(3) + below.reshape((6, 3, 3))
            seen, block = y[:, gate] == 1, slice(gate + 1, gate + 4)
            residual, own = y[seen, block] - xi[np.flatnonzero(seen), block], year[seen]
            edges = np.searchsorted(own, np.arange(7))
            squares = sum(
                ((residual[edges[t] : edges[t + 1]] @ root[t]) ** 2).sum() for t in range(6)
            )
            pm.Potential(f"block{gate}", np.diff(edges) @ pt.log(diagonal).sum(1) - squares / 2)
    return model


def nutpie_run(patients, effect_size, tune, draws, **options):
    """Draws (chain, draw, quantity), gradients a draw, and seconds a gradient."""
    import nutpie

    names = ["loading", "rho", "score"]
    compiled = nutpie.compile_pymc_model(plain_pymc(patients, effect_size), var_names=names)
    started = time.perf_counter()
    trace = nutpie.sample(
        compiled, chains=CHAINS, tune=tune, draws=draws, seed=1, progress_bar=False, **options
    )
    seconds = time.perf_counter() - started
    steps, warm_up = trace.sample_stats.n_steps, trace.warmup_sample_stats.n_steps
    chains = np.concatenate(
        [trace.posterior[n].values.reshape(CHAINS, draws, -1) for n in names], 2
    )
    return chains, float(steps.mean()), seconds * CHAINS / float(steps.sum() + warm_up.sum())
