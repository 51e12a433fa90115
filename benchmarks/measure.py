"""Run the command as a user would, and time it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomli_w


def timed_fit(study, folder, *, cache=None):
    """`casemix fit`, with an empty compile cache unless one is given. Returns its summary."""
    folder = Path(folder)
    (folder / "study.toml").write_text(tomli_w.dumps({"model": "factor"} | study))
    command = [sys.executable, "-m", "casemix", "fit", "study.toml", "--out", "out", "--overwrite"]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"XDG_CACHE_HOME": str(cache or empty)}
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if os.waitstatus_to_exitcode(status) not in (0, 3):
        raise RuntimeError("casemix failed")
    summary = json.loads((folder / "out/summary.json").read_text())
    return summary | {"seconds": seconds, "gigabytes": usage.ru_maxrss * 1024 / 1e9}


def describe(name, summary):
    print(
        f"{name}: {summary['seconds']:.1f} s, {summary['gigabytes']:.2f} GB, smallest ESS "
        f"{summary['min_ess_bulk']:.0f}, {summary['correction']}, trusted: {summary['trusted']}; "
        f"the diagnostics took {summary['diagnostics_seconds']} s",
        flush=True,
    )
