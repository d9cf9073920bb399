"""The names and dimensions that the coefficients have in PyMC and in ArviZ."""

import itertools
from typing import Any

from probreg.array_types import Tensor
from probreg.data.schema import Schema
from probreg.predictors.parameters import HIGHER, cut_names

SLOPE_SD = "slope_sd"
DIMENSIONS = {"beta": ("outcome", "term"), "cutpoints": ("between",)}


def coordinates(schema: Schema) -> dict[str, list[Any]]:
    if not schema.ordinal:
        return {"outcome": list(schema.classes[1:]), "term": list(schema.terms)}
    return {
        "outcome": cut_names(schema) if schema.each_cut else [HIGHER],
        "term": list(schema.terms[1:]),
        "between": [f"{low} | {high}" for low, high in itertools.pairwise(schema.classes)],
    }


def variables(schema: Schema, matrix: Tensor) -> dict[str, Tensor]:
    """From (..., logits, terms). With `each_cut`, every cut has all the slopes, shared or not."""
    if not schema.ordinal:
        return {"beta": matrix}
    slopes = matrix[..., 1:] if schema.each_cut else matrix[..., :1, 1:]
    return {"beta": slopes, "cutpoints": -matrix[..., 0]}
