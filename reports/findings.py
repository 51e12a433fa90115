"""What a fit found, and whether to trust it, in plain words."""

import textwrap
from math import expm1
from typing import Any, NamedTuple

import pandas as pd


def unit_names(scores: pd.DataFrame) -> pd.Series:
    """Each row's unit, with its name where `unit_data` gave one."""
    unit = scores["unit"].astype(str)
    if "name" not in scores:
        return unit
    return unit.mask(scores["name"] != "", scores["name"] + " (" + unit + ")")


def first_names(rows: pd.DataFrame) -> str:
    """Of the first three units. An anonymous table has none."""
    names = unit_names(rows[:3]) if "unit" in rows else []
    # A bare number would read as a count.
    return ", ".join("unit " * name.isdigit() + name for name in names)


def extremes(best: pd.DataFrame, worst: pd.DataFrame) -> str:
    among = " of all groups" * ("peer_group" in best)
    sides = {f"Best{among}": first_names(best), f"Worst{among}": first_names(worst)}
    return "".join(f" {word}: {names}." for word, names in sides.items() if names)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("es" if noun.endswith("s") else "s") * (count != 1)


def factor_findings(scores: pd.DataFrame) -> list[str]:
    """A sentence or two for each factor, on the last period with data."""
    findings, several = [], scores["period"].nunique() > 1
    for factor, rows in scores[scores["observed"]].groupby("factor", sort=False):
        last = [period for period in scores["period"].unique() if (rows["period"] == period).any()][
            -1
        ]
        rows = rows[rows["period"] == last].sort_values("mean", ascending=False)
        above, below = rows[rows["lower"] > 0], rows[rows["upper"] < 0][::-1]
        text = (
            f"{factor}{f' in {last}' * several}: of {len(rows):,} units, {len(above):,} better "
            f"than average and {len(below):,} worse, by their 95% intervals."
        )
        text += extremes(above, below)
        if "status" in scores:
            own = scores[(scores["factor"] == factor) & (scores["period"] == last)]
            if several and (absent := (own["status"] == "no data").sum()):
                text += f" The average includes {absent:,} more, by their other periods."
            if unrated := (own["status"] == "not rated").sum():
                text += f" Another {unrated:,} have too few events expected to be rated."
        findings.append(text)
    return findings


def point_sentences(loadings: pd.DataFrame) -> list[str]:
    """What one point of a score is worth, in the terms of each measure that the factor lists."""
    sentences = []
    for factor, rows in loadings[loadings["sign"] != 0].groupby("factor", sort=False):
        changes = []
        for measure, mean, link in rows[["measure", "mean", "link"]][:8].to_numpy():
            scale = {"log": "", "logit": " in the odds"}.get(link)
            plain = f"{mean:+.2g}" + " on the probit scale" * (link == "probit")
            changes.append(f"{measure} {plain if scale is None else f'{expm1(mean):+.0%}{scale}'}")
        sentences.append(f"One point more on {factor} goes with: {'; '.join(changes)}.")
    return sentences


def data_sentences(summary: dict[str, Any]) -> list[str]:
    aside = [f"Set aside {n:,} rows: {why}." for why, n in summary["rows_set_aside"].items()]
    return [
        f"Used {summary['rows_used']:,} of {summary['rows_read']:,} rows.",
        *aside,
        *summary["notes"],
    ]


def sampling_sentence(summary: dict[str, Any]) -> str:
    if summary["correction"] == "exact chain":
        method = "Importance weights were too uneven, so a chain on the full model took over"
    elif summary["pareto_k"] is None:
        method = "The units' effects were integrated out exactly"
    else:
        method = f"Resampled to the exact likelihood, with Pareto k {summary['pareto_k']:.2f}"
    return f"{mixing_sentence(summary, 'loading, correlation and score')} {method}."


def mixing_sentence(summary: dict[str, Any], quantities: str) -> str:
    return (
        f"{summary['chains']} chains of {summary['draws']:,} draws ({summary['sampler']}). "
        f"Largest R-hat {summary['max_r_hat'] or float('inf'):.3f}; at least "
        f"{summary['min_ess_bulk']:,.0f} effective draws of every {quantities}; "
        f"{summary['divergences']:,} divergences."
    )


def bullets(title: str, lines: list[str]) -> list[str]:
    wrapped = [textwrap.fill(x, 96, initial_indent="  - ", subsequent_indent="    ") for x in lines]
    return ["\n".join([title, *wrapped])] if lines else []


class Overview(NamedTuple):
    title: str
    method: list[str]
    sections: dict[str, list[str]]  # which a fit that is not trusted never shows


def fit_text(overview: Overview, summary: dict[str, Any]) -> str:
    title, method, sections = overview
    verdict = "Trusted." if summary["trusted"] else "NOT TO BE TRUSTED."
    return "\n\n".join(
        [
            title,
            *(bullets(verdict, [*summary["problems"], *method]) or [verdict]),
            *(
                text
                for section in sections.items()
                for text in bullets(*section) * summary["trusted"]
            ),
            *bullets("Cautions", summary["cautions"]),
            *bullets("Data", data_sentences(summary)),
        ]
    )
