"""Ways in which a factor model can converge and still mislead."""

import numpy as np
import xarray as xr
from scipy import stats
from scipy.optimize import linear_sum_assignment

from casemix.diagnostics.verdict import Verdict


def switching(loading: xr.DataArray) -> Verdict:
    """Factors that swap or flip, from draws of loadings that are on one scale across measures."""
    draws = loading.transpose("chain", "draw", "measure", "factor").to_numpy()
    factors, means = loading["factor"].values.tolist(), draws.mean(1)
    problems = []
    for chain, mean in enumerate(means[1:], start=2):
        similarity = means[0].T @ mean
        _, match = linear_sum_assignment(-np.abs(similarity))
        # A difference within a chain's own spread is noise in a weak factor, not a switch.
        apart = ((mean - means[0]) ** 2).sum(0) > draws[[0, chain - 1]].var(1).mean(0).sum(0)
        for own in np.flatnonzero(apart):
            if match[own] != own:
                fault = f"changes places with {factors[match[own]]!r}"
            elif similarity[own, own] < 0:
                fault = "is flipped"
            else:
                continue
            problems.append(
                f"The factor {factors[own]!r} {fault} between chains 1 and {chain}. Give it more "
                "measures of its own under `signs`, or use fewer factors."
            )
    return Verdict(problems[: len(factors)])


def contradicted_signs(loading: xr.DataArray, signs: xr.DataArray) -> Verdict:
    """Whether a higher score does mean better care, as `signs` declares."""
    problems, cautions = [], []
    for factor in loading["factor"].values.tolist():
        sign = signs.sel(factor=factor)
        signed = (loading.sel(factor=factor) * sign).sel(measure=sign != 0)
        mean, agrees = (draws.mean(["chain", "draw"]) for draws in (signed, signed > 0))
        against = agrees < 0.025
        if against.any():
            names = ", ".join(signed["measure"].values[against])
            message = (
                f"In the factor {factor!r}, the data contradict the sign given for {names}: units "
                "that do better on that get a lower score."
            )
            if -mean[against].sum() > mean.clip(min=0).sum() / 2:
                problems.append(f"{message} Check the signs, or use a separate factor.")
            else:
                cautions.append(message)
        elif loading.sizes["measure"] > 1 and (agrees > 0.975).sum() < 2:
            cautions.append(
                f"Fewer than two measures clearly load on the factor {factor!r}, so its scores "
                "may reflect one measure, or little at all."
            )
    return Verdict(problems, cautions)


def outlying_cells(mean: xr.DataArray, sd: xr.DataArray) -> Verdict:
    """Cells whose effect no normal spread among the other units would give.

    Takes the effects' posterior moments by measure, period and unit, NaN where there are no data.
    One cell is a *gross* misfit if it also swells the variance enough to move everyone's scores.
    """
    count = mean.count("unit").where(lambda n: n >= 5)
    deviation = mean - mean.sum("unit") / count
    own = deviation**2 * count / (count - 1)
    others = (deviation**2 + sd**2).sum("unit") - own
    t = (own / others * (count - 2)) ** 0.5
    p = 2 * stats.t.sf(t, (count - 2).broadcast_like(t)) * int(mean.count())  # Bonferroni
    outlying = t.where(p < 0.001).to_series().dropna().sort_values(ascending=False)
    if outlying.empty:
        return Verdict()

    def describe(cells: list[tuple]) -> str:
        named = (dict(zip(outlying.index.names, cell, strict=True)) for cell in cells[:3])
        return "; ".join(
            "{measure} of unit {unit} in period {period}".format(**cell)
            + f" ({float(t.sel(cell)):.0f} sd)"
            for cell in named
        )

    swells = (own > others / 2).to_series()
    if gross := [cell for cell, size in outlying.items() if size > 7 and swells[cell]]:
        return Verdict(
            problems=[
                f"Gross misfit: {describe(gross)} is so far from the other units that it distorts "
                "their scores. Check it for an error, or set the unit aside with `drop`."
            ]
        )
    return Verdict(
        cautions=[
            f"{len(outlying):,} of {int(mean.count()):,} results are further from their peers than "
            f"the model expects, most of all {describe(list(outlying.index))}."
        ]
    )
