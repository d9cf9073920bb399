"""Logistic and softmax regression: maximum likelihood, MAP and the posterior from one model."""

from probreg.errors import (
    CollinearityWarning,
    ConvergenceError,
    ConvergenceWarning,
    DataError,
    ProbregError,
    ProbregWarning,
    SeparationWarning,
)
from probreg.fits.comparison import compare
from probreg.links import logit, odds, sigmoid, softmax
from probreg.model import Model
from probreg.priors.spec import Normal, ScaledNormal

__all__ = [
    "CollinearityWarning",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "Model",
    "Normal",
    "ProbregError",
    "ProbregWarning",
    "ScaledNormal",
    "SeparationWarning",
    "compare",
    "logit",
    "odds",
    "sigmoid",
    "softmax",
]
