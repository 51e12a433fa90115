import csv
import shutil
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import casemix as cm
from casemix.cli import main
from casemix.reports.dashboard import file_name

BIG, ODD, PANEL = "Dr Big", "</script><script>window.hit=1</script>", 5000
MODEL = cm.RiskScore.from_coefficients({"Intercept": -5, "visits": 1, "score": 0.001})


def cohort(**keys):
    """On 5 March, patient 3 has a second visit and a referral, and patient 4 is screened."""
    ids = np.arange(PANEL + 20)
    people = pd.DataFrame(
        {"id": ids, "born": "1940-06-01", "score": ids % 1000, "name": [f"Name {n}." for n in ids]}
    )
    people["doctor"] = np.where(ids >= 20, BIG, np.where(ids >= 18, None, ODD))
    people.loc[:2, "name"] = ["<script>window.hit=1</script>", "=cmd()", 'Zoë "Z", <img src=x>']
    visits = pd.DataFrame(
        {"id": [*ids, 3, 3, 4], "day": ["2020-03-01"] * len(ids) + ["2020-03-05"] * 3}
    )
    visits["kind"] = ["visit"] * (len(ids) + 1) + ["referral", "screen"]
    days = pd.date_range("2019-01-01", "2020-03-05").repeat(99).strftime("%Y-%m-%d")
    visits = pd.concat([visits, pd.DataFrame({"id": 30, "day": days, "kind": "other"})])
    return cm.Cohort(
        **{
            "patient": "id",
            "start": "2018-01-01",
            "end": "2019-12-31",
            "outcome": {"events": "visits"},
            "patients": {"table": people, "birth": "born"},
            "tables": {"visits": {"table": visits, "date": "day", "codes": {"kind": "kind"}}},
            "events": {name: {"kind": name} for name in ("visit", "referral", "screen")},
            "features": {
                "visits": {"count": "visit", "label": "Visits <b>"},
                "score": {"patient": "score"},
            },
            "dashboard": {
                "provider": "doctor",
                "name": "name",
                "referrals": {"Clinic": "referral"},
                "screenings": {"Mood": {"events": "screen"}},
            },
        }
        | keys
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard") / "site"
    for day in ("2020-03-02", "2020-03-06", "2020-03-06"):
        cm.write_dashboard(cohort(), MODEL, folder, as_of=day)
    return folder


def first_cells(page):
    return page.locator("tbody .open").all_inner_texts()


def test_from_the_summary_to_a_patient(page, folder):
    page.goto((folder / "index.html").as_uri())
    assert "Friday 6 March 2020" in page.inner_text("header")
    assert "days ago, not today" in page.inner_text("#stale")
    assert sorted(first_cells(page)) == [ODD, BIG, "No provider"]
    assert page.locator("tbody tr", has_text="No provider").inner_text().split()[2:] == ["2"]
    assert f"{PANEL + 20:,}" in page.inner_text("#cards")
    page.get_by_role("link", name=ODD).click()
    assert page.inner_text("h1") == ODD
    assert first_cells(page)[0] == "Name 3."
    page.locator("tbody tr").first.click()
    card = page.inner_text("dialog")
    for text in (
        f"{expit(-2.997):.1%}",
        f"It was {expit(-3.997):.1%} on 2 Mar 2020",
        "Visits <b>: 2",
        "5 Mar 2020",
        "Due; none on record",
    ):
        assert text in card


def test_sorts_filters_and_searches_by_keyboard(page, folder):
    page.goto((folder / file_name(ODD)).as_uri())
    page.get_by_role("button", name="rising").press("Enter")
    assert first_cells(page) == ["Name 3."]
    page.get_by_role("button", name="have a screening due").press("Space")
    assert len(first_cells(page)) == 17
    assert "Name 4." not in first_cells(page)
    page.get_by_role("button", name="Patient", exact=True).press("Enter")
    assert first_cells(page)[2:5] == ["Name 3.", "Name 5.", "Name 6."]
    page.keyboard.type("/zoe")
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("dialog h2") == 'Zoë "Z", <img src=x>'
    page.keyboard.press("Escape")
    assert page.evaluate("document.activeElement.className") == "open"


def test_names_stay_text_in_the_export(page, folder):
    page.goto((folder / file_name(ODD)).as_uri())
    assert {"<script>window.hit=1</script>", "=cmd()"} <= set(first_cells(page))
    with page.expect_download() as download:
        page.click("#export")
    with open(download.value.path(), encoding="utf-8-sig") as file:
        rows = {row["Patient"]: row for row in csv.DictReader(file)}
    assert [rows[n]["Name"] for n in "012"] == [
        "<script>window.hit=1</script>",
        "'=cmd()",
        'Zoë "Z", <img src=x>',
    ]
    assert float(rows["3"]["Change"]) == pytest.approx(expit(-2.997) - expit(-3.997))


def test_a_large_panel_draws_few_rows_but_searches_and_exports_all(page, folder):
    page.goto((folder / file_name(BIG)).as_uri())
    assert page.inner_text("#count") == "First 100 of 5,000 patients"
    with page.expect_download() as download:
        page.click("#export")
    assert len(pd.read_csv(download.value.path())) == PANEL
    page.click("#more")
    assert len(first_cells(page)) == 200
    page.fill("#search", "name 4000.")
    assert first_cells(page) == ["Name 4000."]


def test_a_patient_is_only_in_the_providers_own_private_file(folder):
    holders = [file.name for file in folder.iterdir() if "Name 17." in file.read_text()]
    assert holders == [file_name(ODD)]
    assert {file.suffix for file in folder.iterdir()} == {".html", ".json"}
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_a_refresh_keeps_granted_access_and_a_failed_one_changes_nothing(
    folder, tmp_path, monkeypatch
):
    site = shutil.copytree(folder, tmp_path / "site")
    (site / file_name(BIG)).chmod(0o640)
    cm.write_dashboard(cohort(), MODEL, site, as_of="2020-03-07")
    assert [(site / file_name(name)).stat().st_mode & 0o777 for name in (BIG, ODD)] == [
        0o640,
        0o600,
    ]

    before = {file.name: file.read_bytes() for file in site.iterdir()}
    with pytest.raises(cm.InputError, match="no rows from 2020-03"):
        cm.write_dashboard(cohort(), MODEL, site, as_of="2020-05-01")
    with pytest.raises(cm.InputError, match="could not be trusted"):
        cm.write_dashboard(cohort(), MODEL.changed(problems=["No."]), site, as_of="2020-03-08")
    recoded = cohort(events=cohort().events | {"visit": {"kind": "renamed"}})
    trained = MODEL.changed(terms=[term.changed(mean=0.5) for term in MODEL.terms])
    with pytest.raises(cm.InputError, match="visits is 0 for everyone"):
        cm.write_dashboard(recoded, trained, site, as_of="2020-03-08")
    monkeypatch.setattr("casemix.dashboard._keep_access", lambda *paths: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cm.write_dashboard(cohort(), MODEL, site, as_of="2020-03-08")
    assert {file.name: file.read_bytes() for file in site.iterdir()} == before
    assert list(tmp_path.iterdir()) == [site]


def test_a_grant_outlasts_a_day_without_patients(folder, tmp_path):
    page = shutil.copytree(folder, tmp_path / "site") / file_name(ODD)
    page.chmod(0o640)
    people = cohort().patients.table
    moved = cohort(patients={"table": people.assign(doctor=BIG), "birth": "born"})
    assert (
        cm.write_dashboard(moved, MODEL, page.parent, as_of="2020-03-07").summary["providers"] == 1
    )
    assert "Name 5." not in page.read_text()
    cm.write_dashboard(cohort(), MODEL, page.parent, as_of="2020-03-08")
    assert "Name 5." in page.read_text("utf-8")
    assert page.stat().st_mode & 0o777 == 0o640


def test_a_patient_goes_to_this_years_provider(tmp_path):
    people = pd.DataFrame(
        {"id": [3, 3, 4], "year": [2019, 2020, 2020], "score": 1, "doctor": ["Old", "New", "New"]}
    )
    keys = {"patients": {"table": people, "year": "year"}, "dashboard": {"provider": "doctor"}}
    made = cm.write_dashboard(
        cohort(**keys, most_faulty=1), MODEL, tmp_path / "site", as_of="2020-03-05"
    )
    assert "1 patients first have a row for 2020" in repr(made)
    assert [file.name for file in tmp_path.glob("site/provider-*")] == [file_name("New")]


def test_the_commands_go_from_records_to_dashboard(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    file = cm.simulate_events("records", 12_000, end=date(2016, 12, 31))
    assert main(["cohort", str(file), "--out", "cohort"]) == 0
    assert "match nothing" not in capsys.readouterr().out
    assert main(["fit", "cohort/study.toml", "--out", "model"]) == 0
    assert cm.load("model").summary["validation_c_statistic"] > 0.7
    refresh = ["dashboard", str(file), "--model", "model", "--as-of", "2016-12-31", "--out"]
    assert main([*refresh, "site"]) == 0
    assert main([*refresh, "model"]) == 2

    used = next(
        name for name in cm.load("model").model.columns if f"\n{name} = {{ any" in file.read_text()
    )
    file.write_text(file.read_text().replace(f"\n{used} = {{ any", f"\n{used} = {{ days = 7, any"))
    assert main([*refresh, "site"]) == 2
    assert "otherwise than when the model was trained" in capsys.readouterr().err
