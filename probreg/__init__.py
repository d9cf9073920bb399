"""Logistic and softmax regression: maximum likelihood, MAP and the posterior from one model."""

from probreg.errors import ProbregWarning

__all__ = ["ProbregWarning"]
