"""The sentences about an MLE's troublesome terms and its errors, for warnings and summaries."""

import numpy as np

from probreg.data.formula.encoder import FormulaEncoder
from probreg.data.schema import Schema
from probreg.errors import listing
from probreg.families.family import with_zero
from probreg.report.models import model_words
from probreg.report.surveys import design_errors
from probreg.results.description import Note
from probreg.results.estimates import Estimates
from probreg.results.quantities.coefficients import coefficient_limits, without_estimate
from probreg.results.record import FitRecord, Sandwich

_MANY_LEVELS, _FEW_ROWS_A_LEVEL = 10, 10


def aliasing_note(estimates: Estimates) -> Note | None:
    terms, basis = estimates.schema.terms, estimates.parameters.basis
    names = [terms[term] for term in basis.aliased]
    if not names:
        return None
    unknown = estimates.parameters.columns[without_estimate(estimates.parameters)]
    arbitrary = [terms[term] for term in np.setdiff1d(unknown, basis.aliased)]
    rest = " and the rest are those of the model without."
    if arbitrary:
        rest = f". That leaves {listing(arbitrary)} arbitrary, and so NaN too."
    cause = _cause_of_aliasing(estimates)
    return cause.after(
        f"The data cannot tell {listing(names)} from the other terms, so "
        f"{'its estimate is' if len(names) == 1 else 'their estimates are'} NaN{rest} ",
        topic="estimates",
    )


def _cause_of_aliasing(estimates: Estimates) -> Note:
    schema, basis = estimates.schema, estimates.parameters.basis
    usual = Note(
        "The cause is a constant or duplicated column, one that never varies within a factor's "
        "levels, or a combination of levels with no rows.",
        "Change the formula, or use map() or posterior().",
    )
    if not schema.sets or basis.null is None:
        return usual
    # Columns are measured within sets, so a constant one is 0, and is aliased by itself.
    sizes = np.abs(basis.to_data_units(basis.null) * basis.scale)
    is_alone = (sizes > 1e-7 * sizes.max(axis=1, keepdims=True)).sum(axis=1) == 1
    if not (constant := [schema.terms[term] for term in sizes[is_alone].argmax(axis=1)]):
        return usual
    return Note(
        f"{listing(constant)} {'is' if len(constant) == 1 else 'are'} constant within every set, "
        "and a conditional fit only compares rows of one set. It is already adjusted for.",
        "leave it out, or keep it only in an interaction with something that varies within sets."
        + " The others are determined by the remaining columns." * (not is_alone.all()),
        joint=":",
    )


def small_levels_note(fit: FitRecord) -> Note | None:
    """Neyman and Scott's (1948) bias: about 1 / (m - 1) of each slope, with m rows a level."""
    schema, identified = fit.schema, fit.estimates.parameters.basis.identified
    encoder = schema.encoder
    if not isinstance(encoder, FormulaEncoder):
        return None
    for term in (each for each in encoder.terms if len(each.columns) + 1 >= _MANY_LEVELS):
        count = int(identified[list(term.columns)].sum())
        is_factor = any(encoder.factors[source].levels is not None for source in term.factors)
        has_others = identified.sum() > count + encoder.intercept
        rows = schema.nobs / (count + 1)
        if is_factor and has_others and count + 1 >= _MANY_LEVELS and rows < _FEW_ROWS_A_LEVEL:
            return Note(
                f"{term.name!r} has {count:,} coefficients, and about {rows:.0f} rows a level. "
                "With so few, maximum likelihood is biased: the other terms' odds ratios are too "
                "far from 1, and more levels do not help.",
                "Take the term out of the formula. For matched sets, name its column in sets=, for "
                "conditional logistic regression. For people or sites, add group-level effects, as "
                "(1 | g).",
            )
    return None


def few_clusters_note(fit: FitRecord) -> Note | None:
    """G clusters give a covariance of rank G - 1 at most."""
    if fit.sandwich is None or (clusters := fit.sandwich.clusters) is None:
        return None
    parameters = fit.estimates.parameters
    single = set(fit.estimates.single_cluster_terms)
    count = sum(term not in single for term in parameters.columns[parameters.identified].tolist())
    if clusters > count:
        return None
    return Note(
        f"There are too few clusters: {clusters:,} for {count:,} coefficients, so the standard "
        "errors may be far too small.",
        "In a survey, PSU labels may repeat across strata: give the model "
        "survey=probreg.Survey(weights, strata, psu) instead. Otherwise use fewer terms.",
    )


def cluster_terms_note(fit: FitRecord) -> Note | None:
    names = [fit.schema.terms[term] for term in fit.estimates.single_cluster_terms]
    if not names:
        return None
    return Note(
        f"Clustered errors compare clusters, and {listing(names, 6)} each describe a single one. "
        "Their errors are NaN, as are those of their effects and of predictions. The other "
        "terms' are sound.",
        "Merge rare levels." if fit.schema.survey else "Use plain errors for these.",
    )


def crossing_note(fit: FitRecord) -> Note | None:
    if not fit.findings.get("curves_cross"):
        return None
    return Note(
        "The curves of two cuts cross at some training rows, so those rows' predictions are NaN "
        "and the log-likelihood may be too high.",
        "Take a term out of each_cut(), or use map() or posterior(), which keep the curves in "
        "order.",
    )


def separation_note(estimates: Estimates) -> Note | None:
    if estimates.separation is None:
        return None
    limits = coefficient_limits(estimates)
    limits[without_estimate(estimates.parameters)] = 0
    limits[estimates.parameters.is_cutpoint] *= -1
    kinds = {"inf": limits > 0, "-inf": limits < 0, "NaN (either sign fits)": np.isnan(limits)}
    parts = [
        f"{kind} for {listing(np.flatnonzero(which), show=estimates.parameters.name)}"
        for kind, which in kinds.items()
        if which.any()
    ]
    values = f" The estimate is {'; '.join(parts)}." if parts else ""
    schema = estimates.schema
    words, has_firth = model_words(schema), not (schema.ordinal or schema.sets or schema.groups)
    way_out = f"Use {'firth() or ' * has_firth}map() for finite estimates."
    if schema.survey:
        way_out = "Merge rare levels, or use fewer terms."
    return Note(
        f"Separation: in some {words.unit}s or all, the predictors tell "
        f"{words.separated or _separated_classes(estimates)} perfectly, so the likelihood has no "
        f"maximum.{values}",
        way_out,
        topic="estimates",
    )


def _separated_classes(estimates: Estimates) -> str:
    assert estimates.separation is not None
    classes = np.fromiter(estimates.schema.classes, dtype=object)
    if len(classes) == 2:
        return f"{classes[1]!r} from {classes[0]!r}"
    # Classes that move together along every direction are not separated from each other.
    moves = with_zero(estimates.parameters.predictor.matrix(estimates.separation.directions))
    _, groups, sizes = np.unique(moves.round(7), axis=1, return_inverse=True, return_counts=True)
    if sizes.max() == 1:
        return f"the classes {listing(classes)} apart"
    return f"{listing(classes[groups.ravel() != sizes.argmax()])} from the other classes"


def errors_in_words(errors: Sandwich, schema: Schema) -> str:
    if errors.survey and schema.survey:
        return design_errors(schema.survey, errors.survey)
    words, count = "robust (HC0)", errors.clusters
    if count is not None:
        by = "" if errors.column is None else f" by {errors.column}"
        words = f"clustered{by} ({count:,} clusters, t on {count - 1:,} df)"
    return words + (", with sampling weights" if schema.sampling_weights else "")
