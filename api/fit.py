"""What the fits of all models share: a verdict, tables, and the way to a folder."""

import platform
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from casemix.data.errors import UntrustedFitWarning
from casemix.data.folders import new_results
from casemix.data.results import write_tables
from casemix.data.spec import Spec
from casemix.data.stored_panel import require_stored
from casemix.diagnostics.verdict import Verdict

PACKAGES = "casemix pymc pytensor jax nutpie numpyro numpy pandas formulaic".split()


def new_summary(model: str, spec: Spec, verdict: Verdict, **keys: Any) -> dict[str, Any]:
    """The keys of every `summary.json`. It warns of a fit that is not to be trusted."""
    if not verdict.trusted:
        warnings.warn(" ".join(verdict.problems), UntrustedFitWarning, stacklevel=3)
    return {
        "model": model,
        "trusted": verdict.trusted,
        "problems": verdict.problems,
        "cautions": verdict.cautions,
        **keys,
        "study": spec.model_dump(mode="json", exclude_defaults=True, exclude_none=True),
        "versions": {"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
    }


@dataclass(frozen=True, repr=False, eq=False)
class Fit(ABC):
    """Print it for the findings and the verdict. `idata` holds any draws, for ArviZ."""

    summary: dict[str, Any]
    _tables: dict[str, pd.DataFrame]
    idata: xr.DataTree

    @property
    def trusted(self) -> bool:
        return bool(self.summary["trusted"])

    def save(self, folder: str | Path, *, overwrite: bool = False) -> Path:
        """Write the results folder. `overwrite` replaces earlier results, and nothing else."""
        folder = Path(folder).expanduser()
        with new_results(folder, self.summary, overwrite=overwrite) as draft:
            self._write(draft)
        return folder

    def _write(self, folder: Path) -> None:
        write_tables(folder, self._tables, self.idata)
        (folder / "report.html").write_text(self._report(), encoding="utf-8")

    @abstractmethod
    def _report(self) -> str: ...

    def _table(self, name: str) -> pd.DataFrame:
        require_stored(name in self._tables)
        return self._tables[name].copy()
