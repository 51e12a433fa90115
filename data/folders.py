"""Results folders, which appear whole or not at all and never replace other work unasked."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from casemix.data.errors import InputError, listing
from casemix.data.workspace import NEW, OLD, clear_abandoned, workspace

FORMAT_VERSION = 1
SUMMARY = "summary.json"


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Refuse a folder that results could not go into. Call it before a fit, too."""
    nearest = next(path for path in folder.resolve().parents or [folder] if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Cannot write in {str(nearest)!r}. Choose another folder.")
    clear_abandoned(folder.resolve())
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{str(folder)!r} is a file. Name a new folder for the results.")
    if Path.cwd().is_relative_to(folder.resolve()):
        raise InputError("The results cannot replace the working folder. Name a new one in it.")
    if not (present := {path.name for path in folder.iterdir()}):
        return
    earlier = earlier_summary(folder).get("files", [])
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
def new_results(
    folder: Path, summary: dict[str, Any], *, overwrite: bool, private: bool = False
) -> Iterator[Path]:
    """Yield a hidden folder to fill, which takes the name `folder` once it is complete.

    `summary` is written last, so it may still grow. A `private` folder is for its owner alone.
    """
    check_destination(folder, overwrite=overwrite)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with workspace(folder) as hidden:
        (draft := hidden / NEW).mkdir(0o700 if private else 0o777)
        yield draft
        files = sorted([SUMMARY, *(path.name for path in draft.iterdir())])
        summary = _finite({"format_version": FORMAT_VERSION} | summary | {"files": files})
        (draft / SUMMARY).touch(0o600 if private else 0o666)
        (draft / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n")
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        check_destination(folder, overwrite=overwrite)  # another run may have finished first
        if folder.exists() and overwrite:
            folder.rename(hidden / OLD)
        elif folder.exists():
            folder.rmdir()  # which fails if results have appeared in it even now
        draft.rename(folder)


def _finite(value: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def earlier_summary(folder: Path) -> dict[str, Any]:
    """For a run that is about to write there."""
    clear_abandoned(folder.resolve())
    return read_summary(folder) if (folder / SUMMARY).exists() else {}


def read_summary(folder: Path) -> dict[str, Any]:
    try:
        summary = json.loads((folder / SUMMARY).read_bytes())
        int(summary["format_version"])
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{str(folder)!r} is not a folder of casemix results.") from None
    return dict(summary)
