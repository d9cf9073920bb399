"""Risks and their slopes summed over rows: with gradients for a point, or for each draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import add_up
from probreg.data.sample import Sample
from probreg.families.categorical import with_reference
from probreg.results.estimates import Draws, Estimates, PointEstimates
from probreg.results.quantities.probabilities import (
    all_logits,
    batches,
    limit_logits,
    precision_for,
    softmax,
)
from probreg.results.quantities.scenarios import Change, Changes, Scenario
from probreg.threads import in_shares, spans


def weighted_sums(estimates: Estimates, scenarios: Sequence[Scenario], sample: Sample) -> Array:
    """(scenarios, draws, K). For a point, the second axis holds the value, then its gradient."""
    schema = estimates.schema
    dtype = precision_for(estimates, schema.n_rows * len(scenarios))
    length = (
        4_000 if isinstance(estimates, Draws) else max(2_000, 200_000 // len(schema.classes) ** 2)
    )

    def of_rows(rows: slice) -> Array:
        part = sample.take(rows)
        z = estimates.basis.columns(schema.encoder.matrix(part.predictors, part.index))
        changes = Changes(schema, estimates.basis, part)
        moved = (None if s.kind == "observed" else changes.of(s) for s in scenarios)
        pairs = zip(scenarios, moved, strict=True)
        if isinstance(estimates, Draws):
            return _for_each_draw(estimates, z.astype(dtype), part, list(pairs), dtype)
        return np.stack([_with_gradient(estimates, z, part, *pair) for pair in pairs])

    return add_up(in_shares(lambda share: add_up(map(of_rows, share)), spans(len(sample), length)))


def _slopes(p: Array, change: Array) -> Array:
    """The derivative of softmax, where the logits change at these rates."""
    return p * (change - np.einsum("...kn,...kn->...n", p, change)[..., None, :])


def _with_gradient(
    estimates: PointEstimates, z: Any, rows: Sample, scenario: Scenario, change: Change | None
) -> Array:
    offset = rows.offset
    if change is not None and scenario.kind != "slope":
        z, offset = change._replace(base=z), change.shifted(offset)
    p, weights = softmax(limit_logits(estimates, z, offset)), rows.row_weights
    # d p[k] / d logit[j] = p[k] * excess[k, j]
    excess = np.eye(len(p))[:, 1:, None] - p[1:]
    value, gradient = p, p[:, None] * excess * weights
    if change is None or scenario.kind != "slope":
        gradient = z.transpose_times(gradient)
    else:
        value = _slopes(p, with_reference(change.shifted(change.logits(estimates.theta))))
        through_logits = (value[:, None] * excess - p[:, None] * value[1:]) * weights
        gradient = z.transpose_times(through_logits) + change.transpose_times(gradient)
        if (unidentified := estimates.basis.unidentified_rows(change)) is not None:  # type: ignore[arg-type]
            value[:, unidentified] = np.nan
    return np.column_stack([value @ weights, gradient.reshape(len(p), -1)]).T


def _for_each_draw(
    draws: Draws, z: Any, rows: Sample, pairs: Sequence[tuple[Scenario, Change | None]], dtype: type
) -> Array:
    sums = np.empty((len(pairs), len(draws.theta), len(draws.schema.classes)))
    weights: Array = rows.row_weights.astype(dtype)
    pairs = [(scenario, change and change.astype(dtype)) for scenario, change in pairs]
    for span, theta in batches(draws, len(rows), dtype):
        logits = all_logits(z, theta, rows.offset)
        p = softmax(logits)
        for total, (scenario, change) in zip(sums, pairs, strict=True):
            value = p
            if change is not None:
                moved = with_reference(change.shifted(change.logits(theta)))
                value = _slopes(p, moved) if scenario.kind == "slope" else softmax(logits + moved)
            total[span] = value @ weights
    return sums
