"""The sentences that name troublesome terms, for warnings and summaries."""

import numpy as np

from probreg.data.schema import Schema
from probreg.errors import listing
from probreg.results.estimates import PointEstimates
from probreg.results.scenarios import factors_of


def aliasing_note(estimates: PointEstimates) -> str | None:
    names = [estimates.schema.terms[term] for term in estimates.basis.aliased]
    if not names:
        return None
    return (
        f"The data cannot tell {listing(names)} from the terms before, so "
        f"{'its estimate is' if len(names) == 1 else 'their estimates are'} NaN and the rest are "
        "those of the model without. The cause is a constant or duplicated column, or a "
        "combination of levels with no rows. Change the formula, or use map() or posterior()."
    )


def cluster_terms_note(schema: Schema, cluster: str) -> str | None:
    """A cluster with a coefficient of its own has a score of 0 for it, whatever the noise."""
    factors = factors_of(schema.encoder, cluster)
    if not any(f.levels is not None and f.expression.wrapped_column == cluster for f in factors):
        return None
    return (
        f"{cluster!r} is both the cluster and a factor in the formula. Clustered errors are far "
        "too small for whatever compares or describes single clusters: its own terms and effects, "
        "the terms it interacts with, the intercept and predictions. Use plain errors for those."
    )


def separation_note(estimates: PointEstimates) -> str | None:
    if estimates.separation is None:
        return None
    schema, limits = estimates.schema, estimates.limits()
    limits[:, ~estimates.basis.identified] = 0

    def named(position: tuple[int, int]) -> str:
        outcome = f" ({schema.classes[position[0] + 1]})" if len(limits) > 1 else ""
        return f"{schema.terms[position[1]]!r}{outcome}"

    kinds = {"inf": limits > 0, "-inf": limits < 0, "NaN (either sign fits)": np.isnan(limits)}
    parts = [
        f"{kind} for {listing(np.argwhere(which), show=named)}"
        for kind, which in kinds.items()
        if which.any()
    ]
    return (
        f"Separation: in some rows or all, the predictors tell {_separated_classes(estimates)} "
        f"perfectly, so the likelihood has no maximum. The estimate is {'; '.join(parts)}. "
        "Use firth() or map() for finite estimates."
    )


def _separated_classes(estimates: PointEstimates) -> str:
    assert estimates.separation is not None
    classes = np.fromiter(estimates.schema.classes, dtype=object)
    if len(classes) == 2:
        return f"{classes[1]!r} from {classes[0]!r}"
    # Classes that move together along every direction are not separated from each other.
    moves = np.pad(estimates.separation.directions, [(0, 0), (1, 0), (0, 0)]).transpose(1, 0, 2)
    _, groups, sizes = np.unique(moves.round(7), axis=0, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        return f"the classes {listing(classes)} apart"
    return f"{listing(classes[groups.ravel() != sizes.argmax()])} from the other classes"
