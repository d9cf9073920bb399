"""A model's parameters as one flat vector: theta in working coordinates, beta in the data's."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, SupportsInt

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.schema import Schema
from probreg.families import FAMILIES, Family
from probreg.predictors.basis import Basis
from probreg.predictors.by_class import ByClass
from probreg.predictors.shared import Shared

Predictor = ByClass
# An ordered outcome's name in tables, for the slopes that its cuts share.
HIGHER = "higher"


def predictor_of(schema: Schema) -> Predictor:
    own = schema.own_columns
    return Shared(schema.shape, tuple(own)) if schema.ordinal else ByClass(schema.shape)


def cut_names(schema: Schema) -> list[str]:
    """An ordered outcome's names in tables, for the coefficients of one cut."""
    return [f"above {label}" for label in schema.classes[:-1]]


@dataclass(frozen=True, eq=False)
class Parameters:
    """What the vector means: `predictor` turns it into logits, for `family` to read."""

    schema: Schema
    family: type[Family]
    predictor: Predictor
    basis: Basis

    @classmethod
    def of(cls, schema: Schema, basis: Basis) -> "Parameters":
        return cls(schema, FAMILIES[schema.family], predictor_of(schema), basis)

    @property
    def size(self) -> int:
        return len(self.columns)

    @cached_property
    def columns(self) -> Array:
        """For each entry, its position in `schema.terms`."""
        return self.predictor.columns

    @property
    def outcomes(self) -> list[Any]:
        """For each entry, the outcome whose odds it multiplies."""
        classes, own = self.schema.classes, len(self.schema.own_columns)
        if not self.schema.ordinal:
            return [label for label in classes[1:] for _ in range(own)]
        by_cut = [name for name in cut_names(self.schema) for _ in range(own)]
        return [HIGHER] * (self.size - len(by_cut)) + by_cut

    @property
    def is_cutpoint(self) -> Array:
        """Which entries are an ordered outcome's intercepts: minus its cutpoints."""
        return (self.columns == 0) & self.schema.ordinal

    def name(self, position: SupportsInt) -> str:
        """Of one entry, for messages."""
        outcome, name = (
            self.outcomes[int(position)],
            repr(self.schema.terms[self.columns[int(position)]]),
        )
        if self.is_cutpoint[int(position)]:
            return f"the cutpoint {outcome}"
        if self.schema.ordinal:
            return name if outcome == HIGHER else f"{name} for {outcome!r}"
        return name if len(self.schema.classes) == 2 else f"{name} for {outcome!r}"

    @property
    def identified(self) -> Array:
        """Which entries are not aliased."""
        return self.basis.identified[self.columns]

    def null(self) -> Array:
        """For each aliased entry, a direction of theta that moves no fitted logit."""
        aliased = np.eye(self.size)[~self.identified]
        amounts = self.predictor.matrix(aliased)[..., list(self.basis.aliased)]
        return self.predictor.vector(amounts @ self.basis.null)

    def regularised(self) -> "Parameters":
        """For a fit whose prior determines the aliased terms too."""
        return replace(self, basis=self.basis.regularised()) if self.basis.aliased else self

    def start(self) -> Array:
        """The fit of the intercepts alone, were there no offset."""
        beta = np.zeros(self.predictor.shape)
        if self.basis.intercept and (self.schema.offset is None or self.schema.ordinal):
            beta[:, 0] = self.family.starting_logits(np.array(self.schema.class_weights))
        # With no slopes, centring and scaling change nothing.
        flat = self.predictor.vector(beta)
        return flat if self.basis.rotation is None else self.to_working(flat)

    def to_data_units(self, theta: Array) -> Array:
        """beta for theta, along the last axis."""
        return self.predictor.vector(self.basis.to_data_units(self.predictor.matrix(theta)))

    def to_working(self, beta: Array) -> Array:
        """theta for beta, along the last axis."""
        return self.predictor.vector(self.basis.to_working(self.predictor.matrix(beta)))

    def contrasts(self) -> Array:
        """The square matrix whose rows give beta from theta."""
        return self.to_data_units(np.eye(self.size)).T

    def sparse_contrasts(self) -> Matrix:
        """The same, for a model too wide for a dense matrix."""
        predictor = self.predictor
        each = sparse.kron(sparse.eye_array(predictor.shape[0]), self.basis.transform, "csr")
        cells = predictor.vector(np.arange(each.shape[0]).reshape(predictor.shape))
        return each[cells] @ predictor.sparse_matrix()
