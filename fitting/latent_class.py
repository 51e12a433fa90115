"""The whole latent class analysis: choose, fit, test, give intervals, withhold the unknown."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from casemix.data.regression_spec import LatentClassSettings, LatentClassSpec
from casemix.diagnostics import classes
from casemix.diagnostics.class_units import UnitEffects, ratio_rank_columns, unit_columns
from casemix.diagnostics.coefficients import ESTIMATED, UNIDENTIFIED, withheld
from casemix.diagnostics.criteria import loo
from casemix.diagnostics.intervals import LIMITS
from casemix.diagnostics.tables import moments
from casemix.diagnostics.verdict import Verdict
from casemix.fitting.devices import device_for
from casemix.fitting.mixture_bootstrap import Kind, resampled_standing
from casemix.fitting.mixture_fit import MixtureFit, Test
from casemix.fitting.mixture_likelihood import forget_compiled
from casemix.fitting.mixture_posterior import sample_mixture
from casemix.fitting.mixture_selection import select
from casemix.fitting.parallel import in_parallel
from casemix.fitting.progress import Progress
from casemix.fitting.standardise import Standardised
from casemix.fitting.unit_totals import effect_draws, left_by

LEVEL = 0.05  # of the test that all units are alike
FAILURES_ALLOWED = 0.1
UNEXPLAINED_ALLOWED = 0.5  # two classes leave about a third of a normal spread unexplained
EXCESS_ALLOWED = 1.5  # of counts' variance; it would turn a class probability of 0.88 into 0.95
MORE_FLEXIBLE = (
    'Try more unit classes or unit_effect = "both", or patient_classes = 1 if units differ in more '
    "than their mix of classes"
)
PARAMETER_COLUMNS = (
    "parameter mean sd lower upper ess_bulk r_hat bootstrap_lower bootstrap_upper status".split()
)


@dataclass(frozen=True)
class Inference:
    """From either method."""

    parameters: pd.DataFrame
    units: UnitEffects
    replicates: dict[str, tuple[int, int]] = field(default_factory=dict)  # tried and failed
    verdict: Verdict = field(default_factory=Verdict)
    summary: dict[str, Any] = field(default_factory=dict)
    groups: dict[str, xr.Dataset] = field(default_factory=dict)


@dataclass(frozen=True)
class Analysis:
    tables: dict[str, pd.DataFrame]
    summary: dict[str, Any]
    verdict: Verdict
    groups: dict[str, xr.Dataset]


def analyse(
    spec: LatentClassSpec,
    standardised: Standardised,
    settings: LatentClassSettings,
    progress: Progress,
    checkpoints: str | Path | None,
) -> Analysis:
    data, indirect = standardised.data, standardised.indirect
    slopes = indirect.beta[1 : len(data.x)] / (data.y.std() if data.family == "continuous" else 1)
    slopes = slopes.clip(-4, 4)
    try:
        # Jobs run side by side already, and threads would round otherwise than a cluster.
        with threadpool_limits(1, "blas"), device_for(settings) as device:
            structure, selection = select(spec, data, slopes, settings, progress, checkpoints)
            fit = MixtureFit(data, structure, slopes, settings, progress)
            found = _analyse(fit, standardised, settings, progress)
    finally:
        forget_compiled()
    if selection is not None:
        found.tables["selection"] = selection
    found.summary.update(device)
    return found


def _analyse(
    fit: MixtureFit, standardised: Standardised, settings: LatentClassSettings, progress: Progress
) -> Analysis:
    data, structure = fit.data, fit.structure
    found = (_bootstraps if settings.method == "ml" else _posterior)(fit, settings, progress)

    alike = fit.test_of_no_difference() if structure.has_unit_level else None
    # The classes can mistake a wrong law of the outcome for quality, where units differ in casemix
    # or exposure. So the units' plain totals must agree.
    everyone = standardised.without_peer_groups()
    totals = Test(*left_by(everyone, 0 * data.n))
    p_alike = alike and max(alike.p_value, totals.p_value)
    differ = p_alike is not None and p_alike < LEVEL
    left = fit.test_of_unit_level() if differ else None
    tests = {"no difference": alike, "unit level": left}
    replicates = found.replicates | {name: t.replicates for name, t in tests.items() if t}
    # The posterior has its own checks, and needs no single best fit.
    verdict = fit.verdict(units_differ=differ) if settings.method == "ml" else found.verdict
    doubts = {
        "patient classes": fit.doubts_about_patient_classes(),
        "unit classes": _doubts_about_unit_classes(fit, found, differ=differ),
    }
    parameters = found.parameters.copy()
    for what, names in [("patient", classes.OF_PATIENT_CLASSES), ("unit", classes.OF_UNIT_CLASSES)]:
        if doubts[f"{what} classes"]:
            parameters.loc[parameters["variable"].isin(names), "status"] = UNIDENTIFIED
    blanked = parameters.assign(**withheld(parameters.filter(regex="mean$|sd|lower|upper|status")))

    among_peers = among_all = effect_draws(standardised, settings.seed)
    if differ and everyone is not standardised:
        among_all = effect_draws(everyone, settings.seed)
    classified = not doubts["unit classes"]
    by_model = unit_columns(data, found.units, among_all, differ=differ, classified=classified)
    work = partial(resampled_standing, standardised.indirect, settings.seed)
    standings = in_parallel("Resampling the ratios", work, range(settings.bootstrap), progress)
    standing = standardised.indirect.standing
    by_ratio = ratio_rank_columns(data, standing, np.array(standings), among_peers)
    tables = {
        "units": by_model.join(by_ratio),
        "parameters": blanked.reindex(columns=PARAMETER_COLUMNS),
        "classes": classes.class_table(blanked, data.family),
    }
    if structure.patient_classes > 1 and not doubts["patient classes"]:
        tables["modal_classes"] = classes.modal_class_table(data, fit.patient_probabilities)
    if not structure.has_unit_level:
        tables["units"].loc[:, list(by_model)] = np.nan
    if alike and left:
        left_in_totals = Test(*left_by(everyone, found.units.effect))
        verdict += _unexplained(alike, left, totals, left_in_totals)
    summary = fit.criteria() | found.summary
    summary |= {
        "p_no_difference": p_alike,
        "p_unit_level": left and left.p_value,
        "units_differ": differ,
        "widened": differ,
        "not_identified": {what: why for what, why in doubts.items() if why},
        "replicates": {
            k: {"tried": tried, "failed": failed} for k, (tried, failed) in replicates.items()
        },
        "horizon": fit.mixture.population.horizon if data.family == "survival" else None,
    }
    return Analysis(tables, summary, verdict + _failures(replicates), found.groups)


def _misses_most(whole: Test, left: Test) -> bool:
    return left.p_value < LEVEL / 2 and left.statistic > UNEXPLAINED_ALLOWED * whole.statistic


def _unexplained(alike: Test, left: Test, totals: Test, left_in_totals: Test) -> Verdict:
    if _misses_most(alike, left) or _misses_most(totals, left_in_totals):
        problem = (
            "The model misses most of how the units differ, so its effects and ranks are wrong."
        )
        return Verdict([f"{problem} {MORE_FLEXIBLE}."])
    caution = (
        f"The units differ more than the model explains (p = {left.p_value:.3f}). Any intervals "
        f"allow for that, but the effects themselves do not. {MORE_FLEXIBLE}."
    )
    return Verdict(cautions=[caution] * (left.p_value < LEVEL / 2))


def _bootstraps(fit: MixtureFit, settings: LatentClassSettings, progress: Progress) -> Inference:
    data, mixture, replicates = fit.data, fit.mixture, {}

    def successes(name: str, stage: str, kind: Kind) -> list:
        found = fit.bootstrap.run(stage, kind, range(settings.bootstrap), progress)
        kept = [result for result in found if result is not None]
        replicates[name] = len(found), len(found) - len(kept)
        return kept

    resamples, draws = successes("patients", "Resampling patients", fit.bootstrap.patients), []
    if fit.structure.has_unit_level:
        draws = successes("new units", "Simulating new units", fit.bootstrap.new_units)
    parameters = fit.parameters.copy()
    if resamples:
        values = classes.as_rows(classes.labelled([r.quantities for r in resamples], data))[1]
        parameters[["bootstrap_lower", "bootstrap_upper"]] = np.quantile(values, LIMITS, axis=0).T
    return Inference(
        parameters,
        UnitEffects(
            mixture.effect,
            mixture.smoothed_class_probabilities,
            np.reshape(draws, (-1, len(data.n))),
            np.reshape([r.effect for r in resamples], (-1, len(data.n))),
            np.reshape([r.p_best_class for r in resamples], (-1, len(data.n))),
        ),
        replicates,
    )


def _posterior(fit: MixtureFit, settings: LatentClassSettings, progress: Progress) -> Inference:
    draws = sample_mixture(fit.likelihood, fit.modes, settings, progress)
    posterior, n_units = draws.posterior, len(fit.data.n)
    shared = posterior[[name for name in classes.DIMS if name in posterior]]
    table, values = classes.as_rows(shared)
    for statistic in ("ess_bulk", "r_hat"):
        found = (draws.mixing.by_variable[str(name)][statistic].values.ravel() for name in shared)
        table[statistic] = np.concatenate(list(found))
    # Under separation, the prior alone would set the estimate.
    status = fit.parameters.set_index("parameter")["status"].replace(UNIDENTIFIED, ESTIMATED)
    effect = posterior["effect" if "effect" in posterior else "mean_effect"]
    return Inference(
        table.assign(**moments(values), status=table["parameter"].map(status)),
        UnitEffects(
            posterior["mean_effect"].mean(["chain", "draw"]).to_numpy(),
            posterior["p_class"].mean(["chain", "draw"]).to_numpy(),
            effect.to_numpy().reshape(-1, n_units),
            np.zeros((0, n_units)),
            posterior["p_class"].to_numpy()[..., 0].reshape(-1, n_units),
        ),
        verdict=draws.mixing.verdict,
        summary=draws.mixing.summary
        | {
            "draws": posterior.sizes["draw"],
            "elpd_loo": float(loo(draws.log_likelihood)["elpd_loo"].sum()),
        },
        groups={
            "posterior": posterior.drop_vars(["mean_effect", "p_class"]),
            "sample_stats": draws.mixing.sample_stats,
            "log_likelihood": xr.Dataset({"units": draws.log_likelihood}),
        },
    )


def _doubts_about_unit_classes(fit: MixtureFit, found: Inference, *, differ: bool) -> list[str]:
    if (count := found.units.p_class.shape[1]) == 1:
        return []
    if not differ:
        return ["the units do not differ by more than chance"]
    if fit.data.family == "count" and (excess := fit.mixture.excess_dispersion()) > EXCESS_ALLOWED:
        return [f"the counts vary {excess:.1f} times as much as allowed, so add patient classes"]
    means = found.parameters.query("variable == 'unit_class_mean'").sort_values("mean")
    overlap = means["upper"].to_numpy()[:-1] > means["lower"].to_numpy()[1:]
    # That there are two classes at least, the test of no difference has shown.
    return ["two of them cannot be told apart, so use fewer"] if count > 2 and overlap.any() else []


def _failures(replicates: dict[str, tuple[int, int]]) -> Verdict:
    verdict = Verdict()
    for name, (tried, failed) in replicates.items():
        message = f"{failed} of {tried} replicates ({name}) did not converge, and are left out."
        if failed > FAILURES_ALLOWED * tried:
            verdict += Verdict(problems=[f"{message} Use fewer classes or terms."])
        elif failed:
            verdict += Verdict(cautions=[message])
    return verdict
