"""The sentences that name troublesome terms, for warnings and summaries."""

import numpy as np

from probreg.errors import listing
from probreg.results.estimates import PointEstimates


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


def cluster_terms_note(estimates: PointEstimates) -> str | None:
    names = [estimates.schema.terms[term] for term in estimates.unmeasured]
    if not names:
        return None
    return (
        f"Clustered errors compare clusters, and {listing(names, 6)} each describe a single one. "
        "Their errors are NaN, as are those of their effects and of predictions. The other "
        "terms' are sound. Use plain errors for these."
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
