"""How far the posterior moves when the prior or the likelihood is raised to a power.

The method is that of Kallioinen et al. 2024, Statistics and Computing 34:57, through ArviZ.
"""

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.errors import DataError
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.objective import WorkingPrior
from probreg.inference.sampling.grouped.variables import reported
from probreg.likelihood.block import Block
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.groups import ScalesPrior
from probreg.priors.learned import half_normal
from probreg.results.checks.simulation import ROWS_AT_ONCE, drawn_logits
from probreg.results.estimates import Estimates
from probreg.results.tables import long_table
from probreg.threads import spans, thread_map

_POWERS = (0.99, 1.01)
# ArviZ's default tail, whose effective draws decide how many weights are smoothed.
_TAIL = 0.055
_THRESHOLD = 0.05
_FEWEST_DRAWS = 100


def prior_sensitivity(estimates: Estimates, target: LogPosterior) -> pd.DataFrame:
    theta = estimates.uncertainty.vectors
    beta = estimates.parameters.to_data_units(theta)
    columns = _columns(
        beta, scaled_prior(target.stated, estimates), np.asarray(target.likelihood.values(theta))
    )
    return long_table(estimates.parameters, columns)


def grouped_sensitivity(
    draws: Estimates, prior: WorkingPrior, on_scales: ScalesPrior, design: Design
) -> pd.DataFrame:
    """The stated priors are scaled, and not the Normal distribution of the groups' effects."""
    assert draws.groups is not None
    theta, entries, scales = draws.uncertainty.vectors, draws.groups.entries, on_scales.scales
    rows = in_memory(design.observations, "prior_sensitivity()", "Pass frame.compute().")

    def of_span(span: slice) -> Array:
        block = Block.of(draws.parameters, part := rows.take(span))
        each = (block.family(logits, block.y) for _, logits in drawn_logits(draws, block, part))
        return np.concatenate([block.total(outcomes.log_prob()) for outcomes in each])

    columns = _columns(
        np.hstack([draws.parameters.to_data_units(theta), reported(scales, entries)]),
        prior.value(theta) + on_scales.log_density(entries),
        np.sum(thread_map(of_span, spans(len(rows.labels), ROWS_AT_ONCE)), axis=0),
    )
    names = [f"sd({term} | {factor})" for factor, term in scales.names]
    names += [f"cor({scales.names[i][1]}, {names[j][3:]}" for i, j in scales.pairs.T]
    size = theta.shape[1]
    fixed = long_table(draws.parameters, {name: each[:size] for name, each in columns.items()})
    of_scales = {"outcome": "all", "term": names} | {k: v[size:] for k, v in columns.items()}
    return pd.concat([fixed, pd.DataFrame(of_scales)], ignore_index=True)


def _columns(values: Array, log_prior: Array, log_likelihood: Array) -> dict[str, Array]:
    if len(values) < _FEWEST_DRAWS:
        raise DataError(
            f"prior_sensitivity() needs {_FEWEST_DRAWS} draws or more, and this fit has "
            f"{len(values)}. Pass a larger draws= to posterior()."
        )
    prior, likelihood = _sensitivity(values, log_prior), _sensitivity(values, log_likelihood)
    diagnosis = np.select(
        [prior < _THRESHOLD, likelihood < _THRESHOLD],
        ["prior matters little", "prior outweighs the data"],
        "prior matters: it may conflict with the data",
    )
    return {"prior": prior, "likelihood": likelihood, "diagnosis": diagnosis}


def scaled_prior(prior: GaussianPrior, draws: Estimates) -> Array:
    """The log density to power-scale: a learned sd's own prior, and not the slopes' given it."""
    working, theta = WorkingPrior.of(prior, draws.parameters), draws.uncertainty.vectors
    if (learned := prior.learned) is None or learned.draws is None:
        return working.value(theta)
    return working.value(theta, ~learned.rows[None]) + half_normal(learned.draws.ravel())


def _sensitivity(beta: Array, log_density: Array) -> Array:
    """For each coefficient, the distance that its posterior moves for each doubled power."""
    from arviz_stats.base import array_stats

    series = np.moveaxis(beta, 0, -1)[..., None, :]
    smoothed = (array_stats.power_scale_lw(log_density, a, prob=_TAIL) for a in _POWERS)
    lower, upper = (np.broadcast_to(np.exp(weights), series.shape) for weights, _ in smoothed)
    return array_stats.power_scale_sense(series, lower, upper, *_POWERS)
