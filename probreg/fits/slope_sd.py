"""What a fit says of a learned sd, and when a comparison suggests learning one."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from probreg.errors import DataError
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.learned import NAME
from probreg.report.wording import SLOPE_SD
from probreg.results.uncertainty import tails


def slope_sd_table(prior: GaussianPrior, level: float) -> pd.DataFrame:
    if (learned := prior.learned) is None:
        raise DataError(f"This fit's prior has no sd to learn. Fit with prior={NAME}.")
    lower, upper = tails(level)
    if learned.draws is None:
        scores = np.array([0, -1, 1]) * NormalDist().inv_cdf(upper)
        values = learned.sd * np.exp(scores * learned.log_error)
    else:
        values = np.quantile(learned.draws, [0.5, lower, upper])
    return pd.DataFrame([values], columns=["sd", "lower", "upper"])


def slope_sd_facts(prior: GaussianPrior) -> list[tuple[str, str]]:
    if prior.learned is None:
        return []
    sd, lower, upper = slope_sd_table(prior, 0.95).iloc[0]
    return [(SLOPE_SD, f"{sd:.3g} (95% interval {lower:.3g} to {upper:.3g})")]
