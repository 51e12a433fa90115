"""What the fits of all models share: a verdict, tables, and the way to a folder."""

import time
import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from casemix.data.errors import UntrustedFitWarning
from casemix.data.folders import new_results
from casemix.data.provenance import versions
from casemix.data.results import write_tables
from casemix.data.spec import Spec
from casemix.data.stored_panel import require_stored
from casemix.diagnostics.verdict import Verdict
from casemix.reports.findings import Overview, bullets, data_sentences, fit_text

if TYPE_CHECKING:
    from casemix.publish import Publication


def seconds_since(started: float) -> float:
    return round(time.perf_counter() - started, 1)


def new_summary(
    model: str, spec: Spec, verdict: Verdict, started: float, **keys: Any
) -> dict[str, Any]:
    """The keys of every `summary.json`. It warns of a fit that is not to be trusted."""
    if not verdict.trusted:
        warnings.warn(" ".join(verdict.problems), UntrustedFitWarning, stacklevel=3)
    return {
        "model": model,
        "trusted": verdict.trusted,
        "problems": verdict.problems,
        "cautions": verdict.cautions,
        **keys,
        "seconds": seconds_since(started),
        "study": spec.model_dump(mode="json", exclude_defaults=True, exclude_none=True),
        "versions": versions(),
    }


class Model:
    """What all models share: they show what they will fit."""

    def __repr__(self) -> str:
        from casemix.reports.design import design

        title, parts = design(self)
        return bullets(title, [f"{heading}: {value}" for heading, value in parts.items()])[0]

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from casemix.reports.design import design
        from casemix.reports.notebook import design_table, notebook_html

        title, parts = design(self)
        return notebook_html(title, design_table(parts), most=len(parts))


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

    def publish(
        self,
        folder: str | Path,
        *,
        providers: Any = False,
        names: bool | None = None,
        suppress_below: int = 11,
        title: str | None = None,
        note: str | None = None,
        overwrite: bool = False,
    ) -> "Publication":
        """Write pages that show no count from 1 to `suppress_below` − 1; see docs/reports.md.

        `providers`, True or a list of units, adds a page for each, on which the others are
        anonymous. The public page then names no unit either, unless `names` is True.
        """
        from casemix.publish import publish

        return publish(
            self,
            Path(folder).expanduser(),
            providers=providers,
            names=names,
            below=suppress_below,
            title=title,
            note=note,
            overwrite=overwrite,
        )

    def __repr__(self) -> str:
        return fit_text(self._overview(), self.summary)

    def _repr_html_(self) -> str:
        from casemix.reports.notebook import main_table, notebook_html

        (title, method, sections), summary = self._overview(), self.summary
        return notebook_html(
            title,
            main_table(summary, self._tables) if self.trusted else None,
            trusted=self.trusted,
            reasons=[*summary["problems"], *method],
            sections=(sections if self.trusted else {}) | {"Cautions": summary["cautions"]},
            notes=data_sentences(summary),
        )

    @abstractmethod
    def _overview(self) -> Overview: ...

    def _write(self, folder: Path) -> None:
        write_tables(folder, self._tables, self.idata)
        (folder / "report.html").write_text(self._report(), encoding="utf-8")

    @abstractmethod
    def _report(self) -> str: ...

    def _table(self, name: str) -> pd.DataFrame:
        require_stored(name in self._tables)
        return self._tables[name].copy()
