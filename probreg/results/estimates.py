"""What a fit knows of its parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Observations, Schema
from probreg.inference.separation.directions import Separation
from probreg.likelihood.block import Block
from probreg.predictors.parameters import Parameters
from probreg.results.group_estimates import EffectDraws, GroupEstimates
from probreg.results.uncertainty import Quantity, Summary, Uncertainty


@dataclass(frozen=True, eq=False)
class Estimates:
    """Always finite: infinity and NaN come from the `separation` and the aliased terms.

    `single_cluster_terms` are those whose errors a clustered covariance does not capture.
    `pooling` stands in for `summarise` while these are one of several imputed data sets' estimates.
    """

    parameters: Parameters
    uncertainty: Uncertainty
    separation: Separation | None = None
    single_cluster_terms: tuple[int, ...] = ()
    groups: GroupEstimates | None = None
    pooling: Callable[[Uncertainty, Quantity, float, bool], Summary] | None = None

    def summarise(
        self, quantity: Quantity, level: float, details: bool = True, by: Uncertainty | None = None
    ) -> Summary:
        """Every question gets its limits here. `by` is for a quantity of a longer vector."""
        if self.pooling is not None:
            return self.pooling(by or self.uncertainty, quantity, level, details)
        return (by or self.uncertainty).summarise(quantity, level, details)

    @property
    def schema(self) -> Schema:
        return self.parameters.schema

    @property
    def drawn_effects(self) -> EffectDraws:
        assert self.groups is not None and isinstance(self.groups.effects, EffectDraws)
        return self.groups.effects

    def with_schema(self, schema: Schema) -> "Estimates":
        return replace(self, parameters=replace(self.parameters, schema=schema))

    def without_group_effects(self) -> "Estimates":
        """With nothing of any one group: neither its label nor its effects."""
        if self.groups is None:
            return self
        estimates = self.with_schema(self.schema.without_group_labels())
        return replace(estimates, groups=replace(self.groups, effects=None))

    def limits(self, contrasts: Array) -> Array:
        """For rows of weights on theta: 0 if the value is finite, else inf, -inf or NaN."""
        limits = np.zeros(len(contrasts))
        if self.separation is not None:
            signs = self.separation.signs(contrasts)
            np.multiply(signs, np.inf, out=limits, where=signs != 0)
        return limits

    def for_rows(self, rows: Observations, copy: bool) -> tuple["Estimates", Block]:
        """New rows as a block, and the estimates whose vectors it takes."""
        return self, self.at_limit(Block.of(self.parameters, rows, copy))

    def for_fitted_rows(self, rows: Observations) -> tuple["Estimates", Block]:
        """The same for training rows, whose limits under separation are never in doubt."""
        if self.schema.groups or self.separation is None:
            return self.for_rows(rows, copy=True)
        return self, self.separation.at_limit(Block.of(self.parameters, rows))

    def at_limit(self, block: Block) -> Block:
        """New rows, as separation leaves them. A row that is not determined has NaN logits."""
        if self.separation is None and self.parameters.basis.null is None:
            return block
        unknown, limit = self.parameters.basis.unidentified_rows(block.z), None
        if self.separation is not None:
            limit = self.separation.limit(block)
            unknown |= np.isnan(limit).any(axis=0)
            limit[:, unknown] = 0
        offset = np.where(unknown, np.nan, 0 if block.offset is None else block.offset)
        return block._replace(offset=offset, limit=limit)
