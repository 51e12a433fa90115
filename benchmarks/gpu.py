"""The same studies on the CPU and on a GPU: `uv run --extra cuda python benchmarks/gpu.py`.

Both run as whole commands, cold and warm. The answers should differ by Monte Carlo error alone,
which is a few tenths of a standard deviation for the worst of many estimates.
"""

import argparse
import sys

from manual_tables import seconds, write_row
from measure import timed_command
from scaling import study_folder
from sized_studies import FEATURES, SIZES

import casemix as cm

TABLES = {"factor": "scores", "latent_class": "parameters", "risk": "parameters"}
SAMPLED = [name for name in FEATURES if name not in ("smr", "lasso")]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--features", nargs="+", choices=SAMPLED, default=SAMPLED)
parser.add_argument("--sizes", nargs="+", choices=SIZES, default=["paper", "10x units"])
parser.add_argument("--device", default="gpu", help="cpu tries the script without one")
given = parser.parse_args()

for size in given.sizes:
    for feature in given.features:
        with study_folder(feature, size) as folder:
            tables, times = [], []
            for device in (given.device, "cpu"):
                cache = folder / f"cache-{len(tables)}"
                runs = [timed_command(folder, cache, "--device", device) for _ in "12"]
                if runs[1].status not in (0, 3):
                    sys.exit(runs[1].status)
                fit = cm.load(folder / "out")
                tables.append(getattr(fit, TABLES[fit.summary["model"]])())
                times += [
                    seconds(run.seconds) + ", not trusted" * (run.status == 3) for run in runs
                ]
                print(fit.summary["device"], fit.summary["precision"], *times[-2:], flush=True)
            gap = (tables[0]["mean"] - tables[1]["mean"]).abs() / tables[1]["sd"]
            if given.device == "gpu":
                write_row("gpu", feature, size, *times, f"{gap.max():.2f} sd")
