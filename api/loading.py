"""Open a results folder as the fit that wrote it."""

from pathlib import Path
from typing import Any

from casemix.data.errors import InputError
from casemix.data.results import read_results
from casemix.factor_fit import FactorFit
from casemix.latent_class import LatentClassFit
from casemix.risk_fit import RiskFit
from casemix.smr import PublishedSmrFit, SmrFit

FITS: dict[str, Any] = {
    "factor": FactorFit,
    "latent_class": LatentClassFit,
    "risk": RiskFit,
    "smr": SmrFit,
}


def load(folder: str | Path) -> Any:
    """Open a results folder."""
    summary, tables, idata = read_results(Path(folder).expanduser())
    if summary["model"] not in FITS:
        raise InputError(f"{str(folder)!r} was written by a newer casemix. Upgrade to open it.")
    published = summary["model"] == "smr" and "estimates" in summary["study"]
    return (PublishedSmrFit if published else FITS[summary["model"]])(summary, tables, idata)
