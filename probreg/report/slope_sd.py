"""What a fit says of a learned sd, and when a comparison suggests learning one."""

from statistics import NormalDist

import numpy as np
import pandas as pd

from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.learned import NAME
from probreg.report.wording import SLOPE_SD
from probreg.results.description import Note
from probreg.results.uncertainty import tails

# A learned sd is suggested only where analyses/learned_sd.py shows a clear gain.
_FEWEST_SLOPES, _MOST_EVENTS_FOR_A_SLOPE = 10, 5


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


def mode_problem(prior: GaussianPrior, schema: Schema) -> Note | None:
    """With a slope for every two rows, even random outcomes are likely to be separated."""
    logits = 1 if schema.ordinal else schema.shape[0]
    if prior.learned is None or 2 * prior.learned.rank < schema.nobs * logits:
        return None
    return Note(
        "With so many slopes for the rows, the Laplace approximation understates how large the "
        "learned sd may be.",
        "For intervals, use posterior().",
    )


def suggestion(priors: list[GaussianPrior], schema: Schema) -> list[str]:
    """For fits of one model that have tried only the default prior."""
    slopes, events = len(schema.terms) - schema.encoder.intercept, min(schema.class_weights)
    is_plain = len(schema.classes) == 2 and not (schema.sets or schema.groups)
    is_wide = slopes >= max(_FEWEST_SLOPES, events / _MOST_EVENTS_FOR_A_SLOPE)
    if not (is_plain and is_wide and priors and all(prior.is_default for prior in priors)):
        return []
    return [
        f"There are {slopes:,} slopes for {events:,.0f} cases of the rarer outcome, and the "
        f"default prior does little against overfitting. prior={NAME} is likely to predict "
        "better, unless the predictors all but determine the outcome."
    ]
