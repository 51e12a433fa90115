"""The `casemix` command. Exit status: 0 done, 2 bad input, 3 finished but not to be trusted."""

import argparse
import logging
import signal
import sys
import warnings
from pathlib import Path

from casemix import __version__
from casemix.data.errors import InputError, UntrustedFitWarning

DONE, FAILED, BAD_INPUT, UNTRUSTED, INTERRUPTED = 0, 1, 2, 3, 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="casemix",
        description="Compare health-care providers fairly.",
        epilog="Exit status: 0 done, 2 bad input, 3 finished but not to be trusted.",
    )
    parser.add_argument("--version", action="version", version=f"casemix {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    demo = commands.add_parser("demo", help="simulate a paper's data, fit it, write the report")
    demo.add_argument("name", nargs="?", choices=["factor", "latent_class"], default="factor")
    demo.add_argument("--out", type=Path, default="casemix-demo", help="default: %(default)s")

    fit = commands.add_parser("fit", help="fit a study file, and write a results folder")
    fit.add_argument("study", type=Path, help="a TOML file")
    fit.add_argument("--out", type=Path, required=True, help="a new folder for the results")

    for command in (demo, fit):
        command.add_argument("--overwrite", action="store_true", help="replace earlier results")
    return parser


def _run(arguments: argparse.Namespace) -> int:
    from casemix.data.results import check_destination
    from casemix.study import read_study

    folder, overwrite = arguments.out.expanduser(), arguments.overwrite
    check_destination(folder, overwrite=overwrite)
    warnings.simplefilter("ignore", UntrustedFitWarning)  # the verdict is printed below
    if arguments.command == "demo":
        from casemix.demo import demo

        fit = demo(arguments.name, folder, overwrite=overwrite)
    else:
        study = read_study(arguments.study)
        if any(p.resolve().is_relative_to(folder.resolve()) for p in (arguments.study, study.data)):
            raise InputError("The results would replace the study or its data. Name a new folder.")
        fit = study.fit()
        fit.save(folder, overwrite=overwrite)
    print(f"{fit}\n\nReport: {folder / 'report.html'}")
    return DONE if fit.trusted else UNTRUSTED


def main(argv: list[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    logger = logging.getLogger("casemix")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop cleans up too
    try:
        return _run(arguments)
    except InputError as error:
        status, message = BAD_INPUT, str(error)
    except OSError as error:
        status, message = FAILED, f"No results were written: {error}"
    except KeyboardInterrupt:
        status, message = INTERRUPTED, "Interrupted."
    print(f"casemix: {message}", file=sys.stderr)
    return status
