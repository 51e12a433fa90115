"""Compare health-care providers fairly. Names load on first use, so that importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from casemix.arrays import cv_lasso
    from casemix.cohort import Cohort, read_cohort
    from casemix.comparison import Comparison, compare
    from casemix.dashboard import write_dashboard
    from casemix.data.errors import InputError, UntrustedFitWarning
    from casemix.data.simulate import simulate_factor
    from casemix.data.simulate_classes import simulate_latent_class
    from casemix.data.simulate_events import simulate_events
    from casemix.data.simulate_risk import simulate_risk
    from casemix.factor_fit import FactorFit
    from casemix.factor_model import FactorModel
    from casemix.latent_class import LatentClassFit, LatentClassModel
    from casemix.loading import load
    from casemix.risk_fit import RiskFit
    from casemix.risk_model import RiskModel
    from casemix.risk_score import RiskScore
    from casemix.smr import SmrFit, SmrModel
    from casemix.study import read_study

__version__ = "0.1.0"
__all__ = [
    "Cohort",
    "Comparison",
    "FactorFit",
    "FactorModel",
    "InputError",
    "LatentClassFit",
    "LatentClassModel",
    "RiskFit",
    "RiskModel",
    "RiskScore",
    "SmrFit",
    "SmrModel",
    "UntrustedFitWarning",
    "compare",
    "cv_lasso",
    "load",
    "read_cohort",
    "read_study",
    "simulate_events",
    "simulate_factor",
    "simulate_latent_class",
    "simulate_risk",
    "write_dashboard",
]
_HOMES = {
    "Cohort": "cohort",
    "Comparison": "comparison",
    "FactorFit": "factor_fit",
    "FactorModel": "factor_model",
    "InputError": "data.errors",
    "LatentClassFit": "latent_class",
    "LatentClassModel": "latent_class",
    "RiskFit": "risk_fit",
    "RiskModel": "risk_model",
    "RiskScore": "risk_score",
    "SmrFit": "smr",
    "SmrModel": "smr",
    "UntrustedFitWarning": "data.errors",
    "compare": "comparison",
    "cv_lasso": "arrays",
    "load": "loading",
    "read_cohort": "cohort",
    "read_study": "study",
    "simulate_events": "data.simulate_events",
    "simulate_factor": "data.simulate",
    "simulate_latent_class": "data.simulate_classes",
    "simulate_risk": "data.simulate_risk",
    "write_dashboard": "dashboard",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'casemix' has no attribute {name!r}")
    return getattr(import_module(f"casemix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
