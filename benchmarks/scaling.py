"""Each model at five sizes, cold and warm: the command, and the call to `fit` within it."""

import argparse
import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from manual_tables import seconds, write_row
from measure import timed_command
from sized_studies import FEATURES, SIZES


@contextmanager
def study_folder(feature, size):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(__file__).with_name("sized_studies.py")
        subprocess.run([sys.executable, script, feature, size, folder], check=True)
        yield Path(folder)


def row(folder, limit, *, once):
    commands, calls, cold = ["–", "–"], ["–", "–"], None
    for at in range(1 if once else 2):
        run = timed_command(folder, folder / "cache", limit=limit)
        if run.status not in (0, 3):
            ended = f"over {seconds(limit)}" if run.seconds >= limit else "failed"
            return ["refused" if run.status == 2 else ended, *"––––"]
        commands[at], cold = seconds(run.seconds), cold or run
        calls[at] = seconds(json.loads((folder / "out/summary.json").read_text())["seconds"])
    commands[0] += ", not trusted" * (cold.status == 3)
    return [*commands, *calls, f"{cold.gigabytes:.1f} GB"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--features", nargs="+", choices=FEATURES, default=FEATURES)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--limit", type=float, default=900, help="seconds for each run")
    parser.add_argument("--once", action="store_true", help="only with a cold cache")
    given = parser.parse_args()
    for size in given.sizes:
        for feature in given.features:
            with study_folder(feature, size) as folder:
                write_row("sizes", feature, size, *row(folder, given.limit, once=given.once))
