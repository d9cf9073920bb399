"""A pooled fit's answers for rows: predictions and curves."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.frames.moments import Moments
from probreg.data.input_rows import InputRows
from probreg.errors import DataError, check_choice
from probreg.results.checks.evaluation import Predicted, predicted
from probreg.results.estimates import Estimates
from probreg.results.pooling import answers
from probreg.results.pooling.seam import Imputations
from probreg.results.quantities import predictions
from probreg.results.quantities.scenarios import survey
from probreg.results.tables import label_index


def predict(pool: Imputations, groups: str, compute: Any, settings: Any, given: Any) -> Any:
    """The pooled form of `compute`, for new rows or for a list of each data set's own."""
    schema = pool.each[0].schema
    each = given if isinstance(given, list) else [given] * len(pool.each)
    rows = [e.schema.with_groups(own, groups) for e, own in zip(pool.each, each, strict=True)]
    if compute is predictions.interval_frame:
        return answers.pooled_intervals(pool, rows, *settings)
    if compute is predictions.probability_frame:
        p = answers.pooled_probabilities(pool, rows, *settings)
        return pd.DataFrame(p.T, rows[0].index, label_index(schema.classes))
    p = answers.pooled_probabilities(pool, rows)
    if compute is predicted:
        return Predicted.of(p, schema.labels(rows[0]), rows[0].weights)
    return predictions.labels_of(schema, p, settings[0], rows[0])


def training_rows(fits: Sequence[Any]) -> list[InputRows]:
    """Each data set's own. They are matched by position."""
    if not all(fit._design("A call with no data").inputs.is_local for fit in fits):
        raise DataError("Rows cannot be matched across Dask frames. Pass the rows to predict.")
    first, *others = rows = [fit._for_rows(lambda own: own, None) for fit in fits]
    for own in others:
        is_shuffled = not own.index.equals(first.index) and set(own.index) == set(first.index)
        if is_shuffled or not np.array_equal(own.complete, first.complete):
            raise DataError(
                "The data sets do not have the same rows in the same order, so their predictions "
                "cannot be matched. Pass the rows to predict."
            )
    return rows


def pooled_curves(
    pool: Imputations, fits: Sequence[Any], what: str, variable: str, curves: Callable[..., Any]
) -> Any:
    """`curves(estimates, design, bounds)`, over the range that all the data sets cover."""
    designs = [fit._design(what) for fit in fits]
    check_choice("variable", variable, designs[0].schema.encoder.variables)
    found = [each for d in designs for each in survey(d, [variable]) if isinstance(each, Moments)]
    bounds = (max(f.low[0] for f in found), min(f.high[0] for f in found)) if found else None
    drawn = []

    def values(estimates: Estimates, _: int) -> Any:
        drawn.append(curves(estimates, designs[0], bounds))
        return drawn[-1].heights

    pooled = answers.pooled_array(pool, values)
    if np.isnan(pooled).any():
        answers.warn_unpooled(pool, ["part of the curve"])
    return drawn[0]._replace(heights=pooled)
