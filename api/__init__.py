"""Compare health-care providers fairly. Names load on first use, so that importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from casemix.comparison import Comparison, compare
    from casemix.data.errors import InputError
    from casemix.data.simulate import simulate_factor
    from casemix.data.simulate_classes import simulate_latent_class
    from casemix.factor_fit import FactorFit
    from casemix.factor_model import FactorModel
    from casemix.fit import UntrustedFitWarning
    from casemix.latent_class import LatentClassFit, LatentClassModel
    from casemix.loading import load
    from casemix.smr import SmrFit, SmrModel
    from casemix.study import read_study

__version__ = "0.1.0"
__all__ = [
    "Comparison",
    "FactorFit",
    "FactorModel",
    "InputError",
    "LatentClassFit",
    "LatentClassModel",
    "SmrFit",
    "SmrModel",
    "UntrustedFitWarning",
    "compare",
    "load",
    "read_study",
    "simulate_factor",
    "simulate_latent_class",
]
_HOMES = {
    "Comparison": "comparison",
    "FactorFit": "factor_fit",
    "FactorModel": "factor_model",
    "InputError": "data.errors",
    "LatentClassFit": "latent_class",
    "LatentClassModel": "latent_class",
    "SmrFit": "smr",
    "SmrModel": "smr",
    "UntrustedFitWarning": "fit",
    "compare": "comparison",
    "load": "loading",
    "read_study": "study",
    "simulate_factor": "data.simulate",
    "simulate_latent_class": "data.simulate_classes",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'casemix' has no attribute {name!r}")
    return getattr(import_module(f"casemix.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
