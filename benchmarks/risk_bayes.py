"""Effective draws a second at the paper's size: `casemix fit` against the plain PyMC model.

The plain model would run for days, so its rate is extrapolated from two measurements: the time of
a gradient on all the rows, and the gradients that an effective draw costs. The second comes from a
table with the same events and 2% of the other rows, whose posterior has nearly the same shape.
"""

import tempfile
import time

import arviz as az
import jax
import numpy as np
import nutpie
from manual_tables import write_ratio
from measure import timed_fit

import casemix as cm
from casemix.fitting.graphs import FlatModel
from casemix.fitting.progress import CORES

patients = cm.simulate_risk(validation=0, seed=7).development.drop(columns="site")
study = {"formula": "admitted ~ .", "group": "patient_id"}
with tempfile.TemporaryDirectory() as folder:
    patients.to_parquet(f"{folder}/rows.parquet")
    for sampler in ("nutpie", "numpyro"):  # the default last, for the ratio
        keys = {
            "model": "risk",
            "data": "rows.parquet",
            "fit": {"method": "bayes", "sampler": sampler},
        }
        ours = timed_fit(study | keys, folder)
        rate = ours["min_ess_bulk"] / ours["seconds"]
        print(
            f"casemix, {sampler}: {ours['seconds']:.1f} s, {ours['gigabytes']:.2f} GB, "
            f"smallest ESS {ours['min_ess_bulk']:.0f}, {rate:.1f} a second, "
            f"trusted: {ours['trusted']}",
            flush=True,
        )

model = cm.RiskModel(**study)
full = model.build(patients)
flat = FlatModel(full)
on_jax = jax.jit(lambda density, point: jax.value_and_grad(density)(point))
density, on_numba = flat.function(full.logp()), full.logp_dlogp_function(ravel_inputs=True)
on_numba.set_extra_values({})
point, seconds = np.full(flat.size, 0.1), {}
for name, gradient in {
    "jax": lambda: on_jax(density, point),
    "numba": lambda: on_numba(point),
}.items():
    gradient()
    started = time.process_time()  # of all threads, so that the chains may share the cores freely
    for _ in range(30):
        jax.block_until_ready(gradient())
    seconds[name] = (time.process_time() - started) / 30 / CORES
    print(f"plain PyMC, {name}: {1000 * seconds[name]:.1f} ms a gradient", flush=True)

kept = list(full.coords["term"][1:])
thinned = patients[(patients["admitted"] == 1) | (patients["patient_id"] % 50 == 0)]
small = model.build(thinned[["admitted", "patient_id", *kept]], min_prevalence=0)
trace = nutpie.sample(
    nutpie.compile_pymc_model(small), chains=2, draws=300, seed=1, progress_bar=False
)
steps = trace.sample_stats["n_steps"].sum().item()  # the warm-up is not counted
ess = float(az.ess(trace, var_names="beta")["beta"].min())
plain = ess / (steps * min(seconds.values()))
print(f"plain PyMC: {steps / ess:,.0f} gradients an effective draw, {plain:.4f} a second")
write_ratio("Horseshoe, 940,416 × 48", "plain PyMC", ours["seconds"], rate / plain, "extrapolated")
