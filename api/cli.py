"""The `casemix` command. Exit status: 0 done, 2 bad input, 3 finished but not to be trusted."""

import argparse
import gc
import logging
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from casemix import __version__
from casemix.data.errors import InputError, UntrustedFitWarning

DONE, FAILED, BAD_INPUT, UNTRUSTED, INTERRUPTED = 0, 1, 2, 3, 130
DEMOS = ["factor", "latent_class", "risk", "dashboard"]
MODELS = ["smr", "latent_class", "factor", "risk"]
MODEL = "a risk model's results folder, or its JSON file"


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="casemix",
        description="Compare health-care providers fairly, and find the patients at risk.",
        epilog="Exit status: 0 done, 2 bad input, 3 finished but not to be trusted.",
    )
    parser.add_argument("--version", action="version", version=f"casemix {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(run: Any, summary: str) -> argparse.ArgumentParser:
        own = commands.add_parser(run.__name__.strip("_"), help=summary, description=summary)
        own.set_defaults(run=run)
        return own

    demo = command(_demo, "simulate a paper's data, fit it, write the report")
    demo.add_argument("name", nargs="?", choices=DEMOS, default="factor")
    demo.add_argument("--out", type=_path, default="casemix-demo", help="default: %(default)s")

    init = command(_init, "write a study file from a table's columns, and say what was guessed")
    init.add_argument("table", type=_path)
    init.add_argument("--out", type=_path, default="study.toml", help="default: %(default)s")
    init.add_argument("--model", choices=MODELS, help="default: what the table suits")
    init.add_argument("--unit", metavar="COLUMN", help="the providers")
    init.add_argument("--outcome", metavar="COLUMN", nargs="+", default=[], help="one or several")
    init.add_argument("--event", metavar="VALUE", nargs="+", default=[], help="what counts as 1")
    init.add_argument("--better", choices=["lower", "higher"], help="which outcomes are better")
    init.add_argument("--period", metavar="COLUMN", help="the years or quarters")

    check = command(_check, "validate a study or cohort file and describe its data, without a fit")
    check.add_argument("study", type=_path, help="a TOML file")

    fit = command(_fit, "fit a study file, and write a results folder")
    fit.add_argument("study", type=_path, help="a TOML file")
    fit.add_argument("--out", type=_path, required=True, help="a new folder for the results")

    grid = command(_grid, "fit several study files, and skip those that have finished")
    grid.add_argument("studies", type=_path, nargs="+", metavar="study", help="TOML files")
    grid.add_argument("--out", type=_path, required=True, help="gets a folder for each study")
    for own in (fit, grid):
        own.add_argument("--device", choices=["cpu", "gpu"], help="insist on this one")

    publish = command(_publish, "write pages for the public or for providers, without small counts")
    publish.add_argument("results", type=_path, help="a results folder")
    publish.add_argument("--out", type=_path, required=True, help="a new folder for the pages")
    publish.add_argument(
        "--providers", nargs="*", metavar="UNIT", help="add a page for these units, or for each"
    )
    publish.add_argument(
        "--names",
        action=argparse.BooleanOptionalAction,
        help="name the units in public; default: yes, unless there are provider pages",
    )
    publish.add_argument("--suppress-below", type=int, metavar="N", help="default: 11")
    publish.add_argument("--title")
    publish.add_argument("--note", help="your own words, for the top of every page")

    score = command(_score, "add each patient's risk to a table")
    score.add_argument("model", type=_path, help=MODEL)
    score.add_argument("table", type=_path)
    score.add_argument("--out", type=_path, required=True, help="a .csv, .csv.gz or .parquet file")
    score.add_argument(
        "--reasons", type=int, default=0, metavar="N", help="name the main predictors"
    )
    score.add_argument(
        "--missing", nargs="+", default=[], metavar="CODE", help="more codes for unknown"
    )
    for own in (init, score):
        own.add_argument("--decimal", choices=[*".,"], help="the decimal mark, if it is ambiguous")
        own.add_argument("--sheet", help="the sheet of a workbook")

    sql = command(_sql, "print a risk model as a SQL expression")
    sql.add_argument("model", type=_path, help=MODEL)
    sql.add_argument("--dialect", default="duckdb", help="postgres, tsql, spark, bigquery, ...")

    cohort = command(_cohort, "build a table of patients from their records")
    dashboard = command(_dashboard, "score everyone at risk, and write a page for each provider")
    for own in (cohort, dashboard):
        own.add_argument("cohort", type=_path, help="a TOML file")
        own.add_argument("--out", type=_path, required=True, help="a folder")
    cohort.add_argument("--as-of", metavar="DATE", help="build that day's table to score")
    cohort.add_argument("--sql", action="store_true", help="also write the SQL that ran")
    dashboard.add_argument("--model", type=_path, required=True, help=MODEL)
    dashboard.add_argument("--as-of", metavar="DATE", help="default: today")

    for own in (demo, init, fit, grid, publish, score, cohort):
        own.add_argument("--overwrite", action="store_true", help="replace earlier results")
    return parser


def _demo(given: argparse.Namespace) -> int:
    from casemix.data.folders import check_destination
    from casemix.demo import dashboard_demo, demo

    check_destination(given.out, overwrite=given.overwrite)
    if given.name == "dashboard":
        print(*dashboard_demo(given.out, overwrite=given.overwrite), sep="\n\n")
        return DONE
    return _reported(demo(given.name, given.out, overwrite=given.overwrite), given.out)


def _init(given: argparse.Namespace) -> int:
    from casemix.data.survey import Wishes
    from casemix.init import write_study

    wishes = Wishes(**{key: vars(given)[key] for key in Wishes.model_fields})
    print(written := write_study(given.table, given.out, wishes, overwrite=given.overwrite))
    return UNTRUSTED if written.refusal else DONE


def _check(given: argparse.Namespace) -> int:
    from casemix.check import check_file

    print(found := check_file(given.study))
    return UNTRUSTED if found.problems else DONE


def _fit(given: argparse.Namespace) -> int:
    from casemix.runs import fit_study

    return _reported(fit_study(given.study, given.out, **_run_options(given)), given.out)


def _grid(given: argparse.Namespace) -> int:
    from casemix.runs import fit_grid

    status = DONE
    for folder, trusted in fit_grid(given.studies, given.out, **_run_options(given)):
        verdict = "Trusted" if trusted else "NOT TO BE TRUSTED"
        print(f"{verdict}: {folder / 'report.html'}", flush=True)
        status = status if trusted else UNTRUSTED
    return status


def _run_options(given: argparse.Namespace) -> dict[str, Any]:
    return {"overwrite": given.overwrite} | ({"device": given.device} if given.device else {})


def _reported(fit: Any, folder: Path) -> int:
    print(f"{fit}\n\nReport: {folder / 'report.html'}")
    return DONE if fit.trusted else UNTRUSTED


def _publish(given: argparse.Namespace) -> int:
    from casemix.loading import load

    keys = "providers names suppress_below title note overwrite".split()
    options = {key: value for key in keys if (value := vars(given)[key]) is not None}
    if given.providers == []:
        options["providers"] = True
    print(load(given.results).publish(given.out, **options))
    return DONE


def _score(given: argparse.Namespace) -> int:
    from casemix.risk_score import RiskScore

    model = RiskScore.load(given.model)
    options = {key: vars(given)[key] for key in "reasons overwrite missing decimal sheet".split()}
    scored = model.score_file(given.table, given.out, **options)
    print(f"Scored {scored.rows:,} rows into {given.out}.", *scored.notes, sep="\n")
    return _status(model.problems + scored.problems)


def _sql(given: argparse.Namespace) -> int:
    from casemix.risk_score import RiskScore

    model = RiskScore.load(given.model)
    print(model.sql(given.dialect))
    return _status(model.problems)


def _cohort(given: argparse.Namespace) -> int:
    from casemix.cohort import read_cohort

    options = {key: vars(given)[key] for key in ("as_of", "sql", "overwrite")}
    built = read_cohort(given.cohort).build(given.out, **options)
    print(f"{built}\n\nTables: {given.out}")
    return DONE if built.trusted else UNTRUSTED


def _dashboard(given: argparse.Namespace) -> int:
    from casemix.dashboard import write_dashboard

    print(write_dashboard(given.cohort, given.model, given.out, as_of=given.as_of))
    return DONE


def _status(problems: list[str]) -> int:
    if problems:
        print("NOT TO BE TRUSTED.", *problems, sep="\n", file=sys.stderr)
    return UNTRUSTED if problems else DONE


def main(argv: list[str] | None = None) -> int:
    given = _parser().parse_args(argv)
    logger = logging.getLogger("casemix")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    if not sys.stderr.isatty():
        logger.handlers[0].setFormatter(logging.Formatter("%(asctime)s %(message)s", "%F %T"))
    logger.setLevel(logging.INFO)
    warnings.simplefilter("ignore", UntrustedFitWarning)  # each command prints its verdict
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop cleans up too
    try:
        return int(given.run(given))
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except OSError as error:
        status, message = FAILED, f"No results were written: {error}"
    except MemoryError:
        status, message = FAILED, "Out of memory. Use fewer rows, columns or terms."
    except KeyboardInterrupt:
        status, message = INTERRUPTED, "Interrupted."
    print(f"casemix: {message}", file=sys.stderr)
    return status


def run() -> None:
    """The process. Its libraries make a million lasting objects, which no collection frees."""
    gc.set_threshold(100_000, 20, 100)
    status = main()
    gc.freeze()
    sys.exit(status)
