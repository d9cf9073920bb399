"""The names and dimensions that the group-level parameters have in PyMC and in ArviZ."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.data.groups import GroupFactor
from probreg.data.schema import Schema
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import HIGHER


def effect_name(factor: GroupFactor) -> str:
    # PyMC reads "::" as a submodel, and netCDF reads "/" as a group.
    return "effect_" + factor.name.replace(":", "_").replace("/", "_")


def dimensions(scales: GroupScales) -> dict[str, tuple[str, ...]]:
    names = map(effect_name, scales.factors)
    effects = {name: (f"{name}_level", f"{name}_term", "group_outcome") for name in names}
    return {"group_sd": ("group_term",), "group_correlation": ("group_pair",), **effects}


def coordinates(
    schema: Schema, scales: GroupScales, labels: Sequence[Sequence[Any]] | None = None
) -> dict[str, Sequence[Any]]:
    terms = [f"{term} | {factor}" for factor, term in scales.names]
    coords: dict[str, Sequence[Any]] = {"group_term": terms}
    if pairs := [f"{scales.names[i][1]}, {terms[j]}" for i, j in scales.pairs.T]:
        coords["group_pair"] = pairs
    coords["group_outcome"] = [HIGHER] if schema.ordinal else list(schema.classes[1:])
    for f, factor in enumerate(scales.factors):
        coords[f"{effect_name(factor)}_level"] = labels[f] if labels else range(factor.n_levels)
        coords[f"{effect_name(factor)}_term"] = list(factor.terms)
    return coords


def reported(scales: GroupScales, entries: Array) -> Array:
    """The sds and then the correlations, as from `GroupScales.reported`, for draws."""
    root = scales.transform @ scales.root(entries)
    sds = np.linalg.norm(root, axis=-1)
    unit, (first, second) = root / sds[..., None], scales.pairs
    return np.concatenate([sds, np.vecdot(unit[..., first, :], unit[..., second, :])], axis=-1)
