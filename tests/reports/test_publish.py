import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import casemix as cm
from casemix.reports.release import release


def words(path):
    """All that is in the file, except its images, style and program."""
    return re.sub(r'(?s)base64,[^"]+|<style>.*?</style>|type="module">.*', "", path.read_text())


def test_a_small_count_and_its_cover_are_hidden(ratios, tmp_path):
    made = ratios.publish(tmp_path / "site", note="From <our> audit")
    page = words(made.page)
    blank = "</?td[^>]*>hidden(<td>–)+\n?"
    assert re.findall(rf"\((Q-\w+)\){blank}", page) == [("Q-larch", "<td>–"), ("Q-maple", "<td>–")]
    assert "<td>1,439<td>290<td>" in page
    assert not re.search(r"\b(317|613)\b|Q-oak|no age|7 deaths", page)
    assert "fewer than 11 rows (hospital was outside" in page
    assert "came with 1 caution." in page
    assert "From &lt;our&gt; audit" in page
    assert "Q-maple has only 7 deaths." in repr(made)
    assert "2 of 8 units. 1 of them are flagged" in repr(made)
    assert "<td>317<td>7<td>" in words(ratios.publish(tmp_path / "all", suppress_below=7).page)


@pytest.mark.parametrize("model", ["ratios", "scores", "latent_class"])
def test_no_byte_depends_on_a_hidden_result(model, request, stored, tmp_path):
    """Figures, findings and the order of rows included."""
    fit = stored(model) if model == "latent_class" else request.getfixturevalue(model)
    name = "scores" if model == "scores" else "units"
    hidden = (release(fit, 11).tables[name].flag == "hidden").to_numpy()
    assert 2 <= hidden.sum() < len(hidden)
    tables = {key: table.copy() for key, table in fit._tables.items()}
    for table in [tables[key] for key in (name, "standings") if key in tables]:
        results = table.select_dtypes(float).columns.drop(["observed"], errors="ignore")
        table.loc[hidden, results] *= -3
        table.loc[hidden, list(table.filter(like="flag"))] = "worse"
    for index, own in enumerate([fit, replace(fit, _tables=tables)]):
        own.publish(tmp_path / str(index), providers=True, names=True)
    for path in (tmp_path / "0").rglob("*.html"):
        assert path.read_bytes() == (tmp_path / "1" / path.relative_to(tmp_path / "0")).read_bytes()
        assert not re.search(r'number">Rank|Best:', words(path))
    if model != "ratios":
        assert 'number">Rank' in words(fit.publish(tmp_path / "all", suppress_below=0).page)


def test_a_providers_page_is_the_same_whoever_the_others_are(ratios, tmp_path):
    made = ratios.publish(tmp_path / "site", providers=True)
    units = ratios.units().set_index("unit")
    assert list(made.providers) == list(units.index)
    for unit, path in [(None, made.page), *made.providers.items()]:
        page = words(path)
        assert set(re.findall(r"Q-\w+", page)) == {unit} - {None}
        assert not [n for n in units.n.drop(unit or []) if f"{n:,}" in re.findall(r"[\d,.]+", page)]
    assert "It had 290 events (died) among 1,439 patients" in words(made.providers["Q-cedar"])
    assert "Its results are hidden" in words(made.providers["Q-maple"])
    assert not re.search("Q-|Elm", (tmp_path / "site/summary.json").read_text())
    assert (tmp_path / "site/providers").stat().st_mode & 0o077 == 0

    # The others take new names, sizes and places in the table, and keep their ratios.
    others, moved = ratios.units().unit != "Q-fir", ratios.units()
    moved.loc[others, "unit"] += "x"
    moved.loc[others, "name"] = "Other"
    large = others & (moved.n > 1000)
    moved.loc[large, ["n", "observed", "expected", "precision", "smr_lower", "pe_upper"]] *= 2
    again = replace(ratios, _tables=ratios._tables | {"units": moved[::-1].reset_index(drop=True)})
    second = again.publish(tmp_path / "again", providers=["Q-fir"])
    assert list(second.providers) == ["Q-fir"]
    assert second.providers["Q-fir"].read_bytes() == made.providers["Q-fir"].read_bytes()
    assert second.page.read_bytes() == made.page.read_bytes()


def test_the_study_names_no_one_on_an_anonymous_page(ratios):
    study = {"formula": "died ~ C(site, Treatment('Elm'))", "unit_covariates": "I(code == 77)"}
    fit = replace(ratios, summary=ratios.summary | {"study": ratios.summary["study"] | study})
    assert not re.search("Elm|77|Q-", json.dumps(release(fit, 11).anonymous().summary["study"]))


def test_scores_are_hidden_by_the_counts_behind_them(scores):
    shown = release(scores, 11).tables["scores"]
    hidden = shown.query("flag == 'hidden'")
    assert hidden[["unit", "period"]].values.tolist() == [["002", 2017], ["004", 2017]]
    assert hidden[["mean", "lower", "upper"]].isna().all(axis=None)
    assert shown["rank"].notna().tolist() == (shown.period == 2016).tolist()
    np.testing.assert_allclose(shown["mean"], shown["mean"].round(1), atol=1e-8)


def test_a_risk_page_gives_no_small_count_by_subtraction(patients, tmp_path):
    table = patients.assign(rare=(np.arange(len(patients)) < 9))
    model = cm.RiskModel(
        "died ~ age + rare", site="hospital", unpenalised=["rare"], review=[5, 90, 99]
    )
    fit = model.fit(table, folds=3, n_lambda=5, progress=False)
    tables, n, events = release(fit, 11).tables, len(table), table.died.sum()
    review, curves = tables["review"], tables["curves"]
    found = np.array([0, events, *review.events_found, *curves.sensitivity * events])
    others = np.array([0, n - events, *review.patients - review.events_found])
    others = np.append(others, (1 - curves.specificity) * (n - events))
    assert review.top.tolist() == ["90"]
    assert len(curves) > 20
    for counts in (found, others):
        assert not np.isin(np.subtract.outer(counts, counts).round(), range(1, 11)).any()
    assert "rare" in " ".join(fit.coefficients().term)
    assert tables["coefficients"].term.tolist() == ["Intercept", "age"]
    page = words(fit.publish(tmp_path / "site").page)
    assert "Q-elm" in page
    assert not re.search("Q-maple|Q-oak|1,543", page)
    assert len(fit.single_predictors())
    assert "alone has a C-statistic" not in page


def test_what_is_refused(ratios, scores, stored, tmp_path):
    folder, results = tmp_path / "site", tmp_path / "results"
    results.mkdir()
    (results / "summary.json").write_text('{"format_version": 1, "model": "smr"}')
    counted = scores.summary["study"] | {"estimates": {"measure": "m", "events": "e", "total": "t"}}
    older = replace(stored("factor"), summary=scores.summary | {"study": counted})
    for fit, keys, message in [
        (stored("factor"), {}, "not to be trusted"),
        (older, {}, "Fit the study again"),
        (stored("risk"), {"providers": True}, "compares no units"),
        (ratios, {"providers": "Q-elk"}, "Did you mean 'Q-elm'"),
        (ratios, {"providers": []}, "lists no unit"),
        (ratios, {"suppress_below": -1}, "whole number"),
        (ratios, {"suppress_below": 2}, "can only be 1"),
        (ratios, {"suppress_below": 500}, "Nothing is left"),
        (ratios, {"folder": results, "overwrite": True}, "never replace"),
    ]:
        with pytest.raises(cm.InputError, match=message):
            fit.publish(**{"folder": folder} | keys)
    assert list(tmp_path.iterdir()) == [results]


def test_publishing_again_leaves_no_earlier_page(ratios, tmp_path):
    ratios.publish(tmp_path / "site", providers=True)
    with pytest.raises(cm.InputError, match="overwrite"):
        ratios.publish(tmp_path / "site", names=False)
    ratios.publish(tmp_path / "site", providers=pd.Index(["Q-elm"]), overwrite=True)
    assert len(list((tmp_path / "site").rglob("*.html"))) == 2
