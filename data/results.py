"""Results folders, which appear whole or not at all and never replace other work unasked."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from casemix.data.errors import InputError, listing
from casemix.data.writing import as_spreadsheet_text

FORMAT_VERSION = 1
SUMMARY, DRAWS = "summary.json", "draws.nc"


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that results could not go into. Call it before a fit, too."""
    nearest = next(path for path in folder.resolve().parents or [folder] if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write in {str(nearest)!r}. Choose another folder.")
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file. Name a new folder for the results.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InputError("The results cannot replace the working folder. Name a new one in it.")
    if not (present := {path.name for path in folder.iterdir()}):
        return
    earlier = _read_summary(folder).get("files", []) if SUMMARY in present else []
    if others := sorted(present - {*earlier, ".DS_Store", "Thumbs.db"}):
        raise InputError(
            f"{str(folder)!r} holds other files ({listing(others)}). Name a new folder."
        )
    if not overwrite:
        raise InputError(
            f"{str(folder)!r} already holds results. Name a new folder, or replace them with "
            "--overwrite (in Python, overwrite=True)."
        )


@contextmanager
def new_results(folder: Path, summary: dict[str, Any], *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder to fill, which takes the name `folder` once it is complete."""
    check_destination(folder, overwrite=overwrite)
    folder = folder.resolve()
    draft, replaced = (
        folder.with_name(f".{folder.name}.{secrets.token_hex(4)}.{kind}") for kind in ("new", "old")
    )
    try:
        draft.mkdir(parents=True)
        yield draft
        files = sorted([SUMMARY, *(path.name for path in draft.iterdir())])
        summary = _finite({"format_version": FORMAT_VERSION} | summary | {"files": files})
        (draft / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
        for path in draft.iterdir():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        check_destination(folder, overwrite=overwrite)  # another run may have finished first
        if folder.exists():
            folder.rename(replaced)
        draft.rename(folder)
    finally:
        if replaced.exists() and not folder.exists():
            replaced.rename(folder)
        for leftover in (draft, replaced):
            shutil.rmtree(leftover, ignore_errors=True)


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_tables(folder: Path, tables: dict[str, pd.DataFrame], draws: xr.DataTree) -> None:
    """Each table as CSV for people, and again beside the draws, where no spreadsheet alters it."""
    stored = draws.copy()
    for name, table in tables.items():
        as_spreadsheet_text(table).to_csv(folder / f"{name}.csv", index=False, float_format="%.8g")
        counts = [c for c in table if isinstance(table[c].dtype, pd.Int64Dtype)]  # may be blank
        columns = {c: ("row", table[c].to_numpy(float if c in counts else None)) for c in table}
        stored[f"tables/{name}"] = xr.Dataset(columns, attrs={"counts": " ".join(counts)})
    stored.to_netcdf(folder / DRAWS, engine="h5netcdf")


def _read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        int(summary["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{str(folder)!r} is not a folder of casemix results.") from None
    return dict(summary)


def read_results(folder: Path) -> tuple[dict[str, Any], dict[str, pd.DataFrame], xr.DataTree]:
    """The summary, the tables and the draws."""
    summary = _read_summary(folder)
    if summary.pop("format_version") > FORMAT_VERSION:
        raise InputError(f"{str(folder)!r} was written by a newer casemix. Upgrade to open it.")
    del summary["files"]
    try:
        stored = xr.load_datatree(folder / DRAWS, engine="h5netcdf")
    except (OSError, ValueError) as error:
        raise InputError(f"{DRAWS} in {str(folder)!r} is missing or damaged: {error}") from None
    tables = {
        name: pd.DataFrame({c: v.to_numpy() for c, v in node.data_vars.items()}).astype(
            dict.fromkeys(node.attrs["counts"].split(), "Int64")
        )
        for name, node in stored["tables"].children.items()
    }
    return summary, tables, stored.drop_nodes("tables")
