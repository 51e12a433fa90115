"""Simulation-based calibration (Talts et al. 2018) of each Bayesian model's default fit.

Parameters are drawn from the prior, and data from them, by code that shares nothing with the
models. If the fit is right, the truth's rank among its draws is uniform. See docs/evidence.md.
"""

from functools import partial
from unittest.mock import patch

import calibration_classes
import calibration_factor
import calibration_risk
import matplotlib.pyplot as plt
import pandas as pd
from calibration_ranks import POINTS, ecdf_test
from replicates import command_line, replicates


def planted(rng, sampler):
    """The risk model without the Jacobian of its change of variables, which is a log-diagonal."""
    with patch("casemix.models.risk.pt.diagonal", lambda root: 1 + 0 * root[0]):
        return calibration_risk.fit(rng, sampler)


STUDIES = {
    "risk": calibration_risk.fit,
    "classes": calibration_classes.fit,
    "factor-patients": calibration_factor.patients,
    "factor-counts": calibration_factor.counts,
    "planted": planted,
}


def replicate(fit, sampler, rng):
    return fit(rng, sampler).record(rng) | {"sampler": sampler}


def describe(name, done, axes):
    curves, lower, upper, failed = ecdf_test(pd.DataFrame(list(done["ranks"])))
    print(
        f"{name}: {len(done)} replicates, {done['problems'].map(bool).sum()} of them untrusted; "
        f"{done['cpu_seconds'].mean():.0f} s of CPU each\n"
        f"  {done.value_counts(['sampler', 'route']).to_dict()}\n"
        f"  outside the band: {len(failed)} of {curves.shape[1]} quantities {failed}\n"
        f"  95% intervals cover {done['coverage'].mean():.1%} ({done['coverage'].sem():.1%})"
    )
    axes.fill_between(POINTS, lower, upper, color="0.88", linewidth=0)
    for quantity, curve in curves.items():
        axes.plot(curve, color="firebrick" if quantity in failed else "steelblue", linewidth=0.7)
    axes.set(title=f"{name} ({len(done)})", xlabel="Rank of the truth", xticks=[0, 0.5, 1])


if __name__ == "__main__":
    parser = command_line(__doc__, STUDIES)
    parser.add_argument("--sampler", choices=["numpyro", "nutpie"], default="numpyro")
    options = parser.parse_args()
    size = len(options.studies)
    figure, panels = plt.subplots(
        1, size, figsize=(2.2 * size, 2.4), sharey=True, squeeze=False, layout="constrained"
    )
    for name, axes in zip(options.studies, panels[0], strict=True):
        done = replicates(name, partial(replicate, STUDIES[name], options.sampler), options)
        describe(name, done, axes)
    panels[0, 0].set_ylabel("ECDF − uniform")
    figure.savefig(options.folder / "calibration.png", dpi=100)
