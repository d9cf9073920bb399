"""A posterior's draws in ArviZ's format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.inference.sampling.grouped import variables as grouped
from probreg.inference.sampling.variables import DIMENSIONS, coordinates, variables
from probreg.results.estimates import Estimates
from probreg.results.group_estimates import EffectDraws


def as_dataset(draws: Estimates, chains: int) -> Any:
    """An xarray Dataset of the draws, in the data's units."""
    import xarray

    schema, parameters, theta = draws.schema, draws.parameters, draws.uncertainty.vectors
    beta = parameters.predictor.matrix(parameters.to_data_units(theta))
    beta = beta.reshape(chains, -1, *beta.shape[1:])
    runs = {"chain": np.arange(chains), "draw": np.arange(beta.shape[1])}
    named = {
        name: ((*runs, *DIMENSIONS[name]), values.copy())
        for name, values in variables(schema, beta).items()
    }
    coords = runs | coordinates(schema)
    if draws.groups is not None:
        of_groups, dimensions = _of_groups(draws), grouped.dimensions(draws.groups.scales)
        for name, values in of_groups.items():
            by_chain = values.reshape(chains, -1, *values.shape[1:])
            named[name] = ((*runs, *dimensions[name]), by_chain.copy())
        labels = [each.levels or () for each in schema.groups]
        every = grouped.coordinates(schema, draws.groups.scales, labels)
        coords |= {name: list(every[name]) for each in of_groups for name in dimensions[each]}
    return xarray.Dataset(named, coords)


def _of_groups(draws: Estimates) -> dict[str, Array]:
    """A fit that was saved without its groups' effects has only their sds and correlations."""
    assert draws.groups is not None
    scales, effects = draws.groups.scales, draws.groups.effects
    values = grouped.reported(scales, draws.groups.entries)
    named = {"group_sd": values[:, : scales.n_terms]}
    if scales.size > scales.n_terms:
        named["group_correlation"] = values[:, scales.n_terms :]
    if isinstance(effects, EffectDraws):
        named |= zip(map(grouped.effect_name, scales.factors), effects.by_factor, strict=True)
    return named


def make_idata(draws: Estimates, chains: int, stats: Mapping[str, Array]) -> Any:
    """A DataTree, which holds no training rows. Each of `stats` is (chains, draws)."""
    import xarray

    posterior = as_dataset(draws, chains)
    runs = {name: posterior[name] for name in ("chain", "draw")}
    by_draw = {name: (list(runs), values.copy()) for name, values in stats.items()}
    groups = {"posterior": posterior, "sample_stats": xarray.Dataset(by_draw, runs)}
    return xarray.DataTree.from_dict(groups)
