"""How far the posterior moves when the prior or the likelihood is raised to a power.

The method is that of Kallioinen et al. 2024, Statistics and Computing 34:57, through ArviZ.
"""

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.inference.mode import LogPosterior
from probreg.results.estimates import Estimates
from probreg.results.tables import long_table

_POWERS = (0.99, 1.01)
_THRESHOLD = 0.05
_FEWEST_DRAWS = 100


def prior_sensitivity(estimates: Estimates, target: LogPosterior) -> pd.DataFrame:
    theta = estimates.uncertainty.vectors
    if len(theta) < _FEWEST_DRAWS:
        raise DataError(
            f"prior_sensitivity() needs {_FEWEST_DRAWS} draws or more, and this fit has "
            f"{len(theta)}. Pass a larger draws= to posterior()."
        )

    beta = estimates.parameters.to_data_units(theta)
    prior = _sensitivity(beta, target.prior.value(theta))
    likelihood = _sensitivity(beta, np.asarray(target.likelihood.values(theta)))
    diagnosis = np.select(
        [prior < _THRESHOLD, likelihood < _THRESHOLD],
        ["prior matters little", "prior outweighs the data"],
        "prior matters: it may conflict with the data",
    )
    columns = {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}
    return long_table(estimates.parameters, columns)


def _sensitivity(beta: Array, log_density: Array) -> Array:
    """For each coefficient, the distance that its posterior moves for each doubled power."""
    from arviz_stats.base import array_stats

    series = np.moveaxis(beta, 0, -1)[..., None, :]
    weights = (np.exp(array_stats.power_scale_lw(log_density, power)) for power in _POWERS)
    lower, upper = (np.broadcast_to(each, series.shape) for each in weights)
    return array_stats.power_scale_sense(series, lower, upper, *_POWERS)
