"""The sentences about a fit's groups, for warnings and summaries."""

from collections.abc import Iterator

from probreg.errors import listing
from probreg.results.description import Note
from probreg.results.record import FitRecord

_FEWEST_GROUPS = 5
# In standard errors: a smaller error changes no conclusion.
_NOTABLE = 0.25
NO_LIMITS = Note(
    "The limits of the group sds take refits, which printing has not made.",
    "group_sds(level) finds them, and the summary then shows them.",
)


def how_integrated(fit: FitRecord) -> str:
    assert fit.integration is not None
    nodes, is_exact, loglik_error, standard_errors, _ = fit.integration
    if nodes > 1:
        way = f"{'exactly, ' * is_exact}by adaptive quadrature with {nodes} nodes"
    else:
        way = (
            f"by Laplace's approximation, whose error is about {abs(loglik_error or 0):.2f} in the "
            f"log-likelihood and {standard_errors:.2f} standard errors in the estimates"
        )
    return f"The group effects are integrated out {way}."


def group_notes(fit: FitRecord) -> Iterator[Note]:
    groups, integration = fit.estimates.groups, fit.integration
    assert groups is not None
    for factor in groups.scales.factors:
        if factor.n_levels < _FEWEST_GROUPS:
            way_out = "use posterior() with" if fit.run is None else "give"
            yield Note(
                f"{factor.name!r} has only {factor.n_levels} groups, too few to estimate how "
                "groups vary.",
                f"Make it a factor, as C({factor.name}), or {way_out} a prior on its sd that you "
                "can defend.",
            )
    if integration is None:
        return
    if (integration.standard_errors or 0) > _NOTABLE:
        yield Note(
            "Laplace's approximation is poor here, since the groups hold little information each.",
            "Use posterior(), which is exact.",
        )
    if not integration.is_identified:
        yield Note(
            "Other group sds and correlations fit equally well.", "Use fewer group terms, or map()."
        )
    scales, entries = groups.scales, groups.entries[0]
    edges = [
        f"{'perfectly correlated effects' if scales.reported(entries)[0][term] else 'an sd of 0'} "
        f"for {name!r} by {factor!r}"
        for term, (factor, name) in enumerate(scales.names)
        if entries[term] == 0
    ]
    if edges:
        yield Note(
            f"The fit is on the boundary, with {listing(edges, show=str)}. The data allow more "
            "than that.",
            "see the limits in group_sds(), or use map(), which is never on it.",
            joint=":",
        )
