"""Logistic and softmax regression: maximum likelihood, MAP and the posterior from one model."""

import importlib
from typing import TYPE_CHECKING, Any

# Each name is imported when it is first used, so that `probreg --help` answers at once.
if TYPE_CHECKING:
    from probreg.data.files import read
    from probreg.data.survey import Survey
    from probreg.errors import (
        CollinearityWarning,
        ConvergenceError,
        ConvergenceWarning,
        DataError,
        MissingExtraError,
        ProbregError,
        ProbregWarning,
        SeparationWarning,
    )
    from probreg.fits.base import Fit
    from probreg.fits.comparison import Comparison, compare
    from probreg.fits.descent import DescentFit
    from probreg.fits.firth import FirthFit
    from probreg.fits.loading import load
    from probreg.fits.map import MAPFit
    from probreg.fits.mle import MLEFit
    from probreg.fits.one_vs_rest import OneVsRest
    from probreg.fits.pooled import PooledFit, pool
    from probreg.fits.posterior import PosteriorFit
    from probreg.inference.sampling.step import SplitHamiltonian as SplitHamiltonian
    from probreg.links import logit, odds, sigmoid, softmax
    from probreg.model import Model
    from probreg.priors.groups import HalfNormal
    from probreg.priors.spec import Normal, ScaledNormal

__version__ = "0.1.0"

# SplitHamiltonian is left out, because `from probreg import *` would then load PyMC.
__all__ = [
    "CollinearityWarning",
    "Comparison",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "DescentFit",
    "FirthFit",
    "Fit",
    "HalfNormal",
    "MAPFit",
    "MLEFit",
    "MissingExtraError",
    "Model",
    "Normal",
    "OneVsRest",
    "PooledFit",
    "PosteriorFit",
    "ProbregError",
    "ProbregWarning",
    "ScaledNormal",
    "SeparationWarning",
    "Survey",
    "compare",
    "load",
    "logit",
    "odds",
    "pool",
    "read",
    "sigmoid",
    "softmax",
]

_EXPORTS = {
    "data.files": ["read"],
    "data.survey": ["Survey"],
    "errors": [name for name in __all__ if name.endswith(("Error", "Warning"))],
    "fits.base": ["Fit"],
    "fits.comparison": ["Comparison", "compare"],
    "fits.descent": ["DescentFit"],
    "fits.firth": ["FirthFit"],
    "fits.map": ["MAPFit"],
    "fits.mle": ["MLEFit"],
    "fits.one_vs_rest": ["OneVsRest"],
    "fits.pooled": ["PooledFit", "pool"],
    "fits.posterior": ["PosteriorFit"],
    "inference.sampling.step": ["SplitHamiltonian"],
    "links": ["logit", "odds", "sigmoid", "softmax"],
    "model": ["Model"],
    "priors.groups": ["HalfNormal"],
    "priors.spec": ["Normal", "ScaledNormal"],
    "fits.loading": ["load"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'probreg' has no attribute {name!r}", name=name)
        value = getattr(importlib.import_module(f"probreg.{_MODULE_OF[name]}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return sorted([*_MODULE_OF, "__version__"])
