"""Between probabilities, odds and logits. A pandas series or frame keeps its labels."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from probreg.errors import DataError, checks_keywords
from probreg.results.quantities.predictions import check_temperature


@checks_keywords
def sigmoid(z: Any) -> Any:
    """The probability for a logit: 1 / (1 + exp(-z))."""
    return special.expit(_numbers(z))


@checks_keywords
def logit(p: Any) -> Any:
    """The log-odds of a probability: log(p / (1 - p))."""
    return special.logit(_probabilities(p))


@checks_keywords
def odds(p: Any) -> Any:
    """The odds of a probability: p / (1 - p), which is infinite at 1."""
    p = _probabilities(p)
    with np.errstate(divide="ignore"):
        return p / (1 - p)


@checks_keywords
def softmax(z: Any, temperature: float = 1.0) -> Any:
    """Probabilities for logits, along the last axis. A temperature above 1 flattens them."""
    check_temperature(temperature)
    logits = np.asarray(_numbers(z))
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise DataError("softmax() takes a logit for each class. For one log-odds, use sigmoid().")
    with np.errstate(over="ignore", invalid="ignore"):
        largest = logits.max(axis=-1, keepdims=True)
        gaps = np.where(logits == largest, 0, logits - largest)
        p = special.softmax(gaps / temperature, axis=-1)
    if isinstance(z, pd.DataFrame):
        return pd.DataFrame(p, z.index, z.columns)
    return pd.Series(p, z.index, name=z.name) if isinstance(z, pd.Series) else p


def _numbers(given: Any) -> Any:
    try:
        if isinstance(given, pd.Series | pd.DataFrame):
            return given.astype(float)
        return np.asanyarray(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"Logits and probabilities must be numbers ({error}).") from error


def _probabilities(given: Any) -> Any:
    p = _numbers(given)
    values = np.asarray(p)
    if len(outside := values[(values < 0) | (values > 1)]):
        raise DataError(
            f"A probability lies between 0 and 1, and {outside[0]:g} does not. "
            "Divide a percentage by 100."
        )
    return p
