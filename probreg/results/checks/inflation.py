"""How much the other terms inflate each term's variance (Fox and Monette 1992, JASA 87:178)."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.data.formula.encoder import Term
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import tabulated_limits
from probreg.results.uncertainty import DeltaMethod


def inflations(estimates: Estimates, terms: Sequence[Term]) -> list[Array]:
    """For each term, a factor for each of its coefficients. The GVIF is their product.

    They are NaN if one of its coefficients is aliased or infinite.
    """
    parameters, point = estimates.parameters, estimates.uncertainty
    is_known = tabulated_limits(estimates) == 0
    used = is_known & (parameters.columns >= parameters.basis.intercept)
    deviations = point.deviations if isinstance(point, DeltaMethod) else point.vectors - point.theta
    slopes = parameters.to_data_units(deviations)[:, used]
    # With the correlation as R'R, no digits are lost to squaring.
    root = linalg.qr(slopes / np.linalg.norm(slopes, axis=0), mode="economic")[1]
    if len(root) < used.sum() or not root.diagonal().all():
        is_known[:] = False
    inverse = linalg.inv(root) if is_known[used].any() else root

    def of_term(term: Term) -> Array:
        own = np.isin(parameters.columns, term.columns)
        if not is_known[own].all():
            return np.full(own.sum(), np.nan)
        spread = np.linalg.qr(root[:, own[used]], mode="r")
        return linalg.svdvals(spread @ inverse[own[used]]) ** 2

    return [of_term(term) for term in terms]


def by_variable(terms: Sequence[Term]) -> list[Term]:
    """Terms that share a variable, joined. A square or an interaction inflates its own parts by
    an amount that depends on where zero is, and that does no harm.
    """
    joined: list[Term] = []
    for term in terms:
        kin = [other for other in joined if other.variables & term.variables]
        joined = [other for other in joined if not other.variables & term.variables]
        for other in reversed(kin):
            columns, variables = other.columns + term.columns, other.variables | term.variables
            term = Term(f"{other.name} + {term.name}", columns, frozenset(), variables)
        joined.append(term)
    return joined
