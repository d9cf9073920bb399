"""A posterior's draws in ArviZ's format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.inference.sampling.variables import DIMENSIONS, coordinates, variables


def as_dataset(schema: Schema, beta: Array) -> Any:
    """An xarray Dataset of coefficients that are (chains, draws, logits, terms)."""
    import xarray

    runs = {"chain": np.arange(beta.shape[0]), "draw": np.arange(beta.shape[1])}
    named = {
        name: ((*runs, *DIMENSIONS[name]), values.copy())
        for name, values in variables(schema, beta).items()
    }
    return xarray.Dataset(named, runs | coordinates(schema))


def make_idata(schema: Schema, beta: Array, stats: Mapping[str, Array]) -> Any:
    """An InferenceData under ArviZ 0.x, and a DataTree under 1.x. It holds no training rows.

    `beta` is (chains, draws, logits, terms), and each of `stats` is (chains, draws).
    """
    import arviz
    import xarray

    posterior = as_dataset(schema, beta)
    runs = {name: posterior[name] for name in ("chain", "draw")}
    groups = {
        "posterior": posterior,
        "sample_stats": xarray.Dataset(
            {name: (list(runs), values.copy()) for name, values in stats.items()}, runs
        ),
    }
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
