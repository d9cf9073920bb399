"""A posterior's draws in ArviZ's format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Schema


def make_idata(schema: Schema, beta: Array, stats: Mapping[str, Array]) -> Any:
    """An InferenceData under ArviZ 0.x, and a DataTree under 1.x. It holds no training rows.

    `beta` is (chains, draws, outcomes, terms), and each of `stats` is (chains, draws).
    """
    import arviz
    import xarray

    runs = {"chain": np.arange(beta.shape[0]), "draw": np.arange(beta.shape[1])}
    names = {"outcome": list(schema.classes[1:]), "term": list(schema.terms)}
    groups = {
        "posterior": xarray.Dataset({"beta": ([*runs, *names], beta.copy())}, runs | names),
        "sample_stats": xarray.Dataset(
            {name: (list(runs), values.copy()) for name, values in stats.items()}, runs
        ),
    }
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xarray.DataTree.from_dict(groups)
