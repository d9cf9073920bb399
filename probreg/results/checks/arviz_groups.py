"""The groups beyond the posterior that ArviZ's checks and plots read."""

from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.data.input_rows import InputRows
from probreg.inference.optimise.objective import WorkingPrior
from probreg.limits import check_memory
from probreg.priors.gaussian import GaussianPrior
from probreg.results.checks.loo import observation_coords, pointwise
from probreg.results.checks.predictive import Generator, prior_draws, simulate_labels
from probreg.results.estimates import Estimates

# A float64 and two int16 for each draw and observation, and a copy while parts are joined.
_NUMBERS_FOR_EACH_VALUE = 3


def add_groups(
    idata: Any, draws: Estimates, prior: GaussianPrior, design: Design, rng: Generator
) -> None:
    """Add to what `make_idata` returns. A row with a count of 3 becomes three observations."""
    import xarray

    way_out = (
        "Use idata, loo(), prior_sensitivity() and predictive_check(), or make the model from the "
        "frame's .compute()."
    )
    inputs, theta = in_memory(design.fitted, "to_arviz()", way_out), draws.uncertainty.vectors
    schema, beta = draws.schema, idata.posterior["beta"]
    check_memory(
        _NUMBERS_FOR_EACH_VALUE * len(theta) * schema.nobs,
        f"ArviZ data for {schema.nobs:,} observations and {len(theta):,} draws",
        "Use loo(), prior_sensitivity() and predictive_check(), which hold no such table.",
    )
    from_prior = prior_draws(prior, draws, rng)
    index, observed, log_lik, replicated, imagined = _of_part(draws, from_prior, inputs, rng)
    runs = {name: beta[name].to_numpy() for name in ("chain", "draw")}
    rows = observation_coords(index)

    def by_draw(values: Array) -> xarray.Dataset:
        by_chain = values.reshape(*beta.shape[:2], schema.nobs)
        return xarray.Dataset({"y": ((*runs, "observation"), by_chain)}, runs | rows)

    log_prior = WorkingPrior.of(prior, draws.parameters).value(theta)
    prior_beta = draws.parameters.to_data_units(from_prior.uncertainty.vectors)
    groups = {
        "log_likelihood": by_draw(log_lik),
        "log_prior": xarray.Dataset(
            {"beta": (list(runs), log_prior.reshape(beta.shape[:2]))}, runs
        ),
        "prior": beta.copy(data=prior_beta.reshape(beta.shape)).to_dataset(),
        "prior_predictive": by_draw(imagined),
        "posterior_predictive": by_draw(replicated),
        "observed_data": xarray.Dataset({"y": ("observation", observed)}, rows),
    }
    if isinstance(idata, xarray.DataTree):
        idata.update({name: xarray.DataTree(group) for name, group in groups.items()})
    else:
        idata.add_groups(groups)


def _of_part(
    draws: Estimates, from_prior: Estimates, inputs: InputRows, rng: Generator
) -> tuple[Any, ...]:
    repeated = np.arange(len(inputs)).repeat(inputs.row_weights.astype(np.int64))
    rows = draws.schema.observations(inputs).take(repeated)._replace(weights=None)
    return (
        inputs.index[repeated],
        rows.labels,
        pointwise(draws.parameters, draws.uncertainty.vectors, rows, np.transpose),
        simulate_labels(draws, rows, rng),
        simulate_labels(from_prior, rows, rng),
    )
