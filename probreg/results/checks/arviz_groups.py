"""The groups beyond the posterior that ArviZ's checks and plots read."""

from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.data.units import Units
from probreg.limits import check_memory
from probreg.priors.gaussian import GaussianPrior
from probreg.priors.groups import ScalesPrior
from probreg.results.checks.loo import observation_coords, pointwise, unit_labels
from probreg.results.checks.predictive import prior_draws
from probreg.results.checks.sensitivity import scaled_prior
from probreg.results.checks.simulation import Generator, simulate_outcomes
from probreg.results.estimates import Estimates
from probreg.results.idata import as_dataset

# A float64 and two int16 for each draw and observation, and a copy while parts are joined.
_NUMBERS_FOR_EACH_VALUE = 3


def add_groups(
    idata: Any,
    draws: Estimates,
    prior: GaussianPrior,
    on_scales: ScalesPrior | None,
    design: Design,
    rng: Generator,
) -> None:
    """Add to what `make_idata` returns. A unit with a count of 3 becomes three observations."""
    import xarray

    way_out = (
        "Use idata, loo(), prior_sensitivity() and predictive_check(), or make the model from the "
        "frame's .compute()."
    )
    inputs, theta = in_memory(design.fitted, "to_arviz()", way_out), draws.uncertainty.vectors
    schema, beta = draws.schema, idata.posterior["beta"]
    count = round(inputs.row_weights.sum())
    if inputs.trials is not None:
        count = round((inputs.row_weights / inputs.trials).sum())
    check_memory(
        _NUMBERS_FOR_EACH_VALUE * len(theta) * count,
        f"ArviZ data for {count:,} observations and {len(theta):,} draws",
        "Use loo(), prior_sensitivity() and predictive_check(), which hold no such table.",
    )
    units, by_unit, by_outcome = _each_copy(schema, inputs)
    observed = units.rows.labels
    if schema.trials:
        observed = units.total(observed).astype(np.int64)
    runs = {name: beta[name].to_numpy() for name in ("chain", "draw")}

    def by_draw(values: Array, coords: dict[str, Any] = by_outcome) -> xarray.Dataset:
        by_chain = values.reshape(*beta.shape[:2], -1)
        return xarray.Dataset({"y": ((*runs, coords["row"][0]), by_chain)}, runs | coords)

    log_lik = pointwise(draws, units, np.transpose)
    log_prior = {"beta": scaled_prior(prior, draws)}
    if on_scales is not None and draws.groups is not None:
        log_prior["group_sd"] = on_scales.log_density(draws.groups.entries)
    groups = {
        "log_likelihood": by_draw(log_lik, by_unit),
        "log_prior": xarray.Dataset(
            {name: (list(runs), each.reshape(beta.shape[:2])) for name, each in log_prior.items()},
            runs,
        ),
        "posterior_predictive": by_draw(simulate_outcomes(draws, units, rng)),
        "observed_data": xarray.Dataset({"y": (by_outcome["row"][0], observed)}, by_outcome),
    }
    if not schema.each_cut:
        from_prior = prior_draws(prior, on_scales, draws, rng)
        groups["prior"] = as_dataset(from_prior, len(beta))
        groups["prior_predictive"] = by_draw(simulate_outcomes(from_prior, units, rng))
    idata.update({name: xarray.DataTree(group) for name, group in groups.items()})


def _each_copy(schema: Schema, inputs: InputRows) -> tuple[Units, dict[str, Any], dict[str, Any]]:
    """The observations, their coordinates, and those of the outcomes, which a set has by row."""
    units = Units.of(schema, inputs)
    each = units.each_copy()
    observations, coords = units.take(each), observation_coords(unit_labels(inputs, units)[each])
    if schema.trials:
        coords["trials"] = ("observation", observations.trials().astype(np.int64))
    if not schema.sets:
        return observations, coords, coords
    members = observation_coords(inputs.index[units.members(each)], "member")
    members["set"] = ("member", coords["row"][1].repeat(observations.sizes))
    return observations, coords, members
