"""What `diagnose()` gives: a verdict from every check that bears on a fit."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.input_rows import InputRows
from probreg.data.schema import Schema
from probreg.errors import ConvergenceError, DataError, listing
from probreg.fits.core import FitCore
from probreg.inference.variance.proportional_odds import plain_refit, tests_and_caution
from probreg.predictors.parameters import HIGHER
from probreg.report.group_notes import group_notes
from probreg.report.mle_notes import aliasing_note, separation_note
from probreg.report.models import count, model_words
from probreg.report.tables.document import Document
from probreg.report.tables.html import as_html
from probreg.report.text import paragraph
from probreg.results.checks.inflation import by_variable, inflations
from probreg.results.checks.influence import count_influential
from probreg.results.description import Check

# Limits on the work done unasked: each is a few seconds.
_MOST_LOGITS = 200_000_000
_MOST_COEFFICIENTS_FOR_SENSITIVITY = 500
_MOST_OPERATIONS = 2e10
_NO_ROWS = "a saved fit has no training rows. Open it with probreg.load(path, data=...)"
_UNDER_A_PRIOR = "the prior keeps every estimate finite. mle() checks it"
# Five events a slope is from Vittinghoff and McCulloch (2007, Am. J. Epidemiology 165:710).
_FEWEST_EVENTS_A_SLOPE, _LARGEST_VIF, _LARGEST_P_VALUE = 5, 10, 0.005

# The problem with its way out, if there is one, and what to say otherwise.
Finding = tuple[str | None, str]


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Every check that applies to a fit. It prints as a list."""

    checks: tuple[Check, ...]

    @property
    def table(self) -> pd.DataFrame:
        """Columns: check, verdict, finding. A warning's finding ends with the way out."""
        return pd.DataFrame(self.checks, columns=Check._fields)

    @property
    def passed(self) -> bool:
        """Whether no check gave a warning. Some may not have been made."""
        return all(check.verdict != "Warning" for check in self.checks)

    def __repr__(self) -> str:
        return "\n".join(
            paragraph(f"{check}: {finding.removeprefix(f'{check}: ')}", verdict.ljust(13))
            for check, verdict, finding in self.checks
        )

    def _repr_html_(self) -> str:
        return as_html(Document([], about=[check.in_words() for check in self.checks]))


def diagnose(fit: FitCore) -> list[Check]:
    """The checks of the method and of the model, then any other warning of the fit's summary."""
    schema = fit._schema
    of_model = {
        "Collinearity": _collinearity,
        "Few events": _few_events,
        "Influential rows": _influential,
        "Overdispersion": _overdispersion if schema.trials else None,
        "Proportional odds": _proportional_odds if schema.ordinal else None,
        "Groups": _groups if schema.groups else None,
    }
    checks = list(_CHECKS[fit.method](fit))
    checks += [_attempt(check, find, fit) for check, find in of_model.items() if find]
    said = " ".join(check.finding for check in checks)
    notes = (*fit._describe().notes, *fit._prior_alone())
    return checks + [Check("Note", "Warning", str(note)) for note in notes if note not in said]


def _verdict(check: str, problem: str | None, otherwise: str) -> Check:
    return Check(check, "Warning", str(problem)) if problem else Check(check, "Passed", otherwise)


def _skipped(check: str, reason: str) -> Check:
    return Check(check, "Not checked", f"{reason.removesuffix('.')}.")


def _attempt(check: str, find: Callable[[Any], Finding], fit: Any) -> Check:
    """A check that cannot be made raises an error that says why."""
    try:
        return _verdict(check, *find(fit))
    except (DataError, ConvergenceError) as error:
        return _skipped(check, str(error))


def _mle(fit: FitCore) -> Iterator[Check]:
    separation = separation_note(fit._estimates)
    reached = "The finite estimates converged." if separation else "The fit reached the maximum."
    yield _verdict("Convergence", None, reached)
    yield _verdict("Separation", separation, "Every estimate is finite.")


def _firth(fit: FitCore) -> Iterator[Check]:
    yield _verdict("Convergence", None, "The fit reached the penalised maximum.")
    yield _skipped("Separation", "Firth's estimates are finite with or without it. mle() checks it")


def _descent(fit: Any) -> Iterator[Check]:
    yield _verdict("Convergence", fit._problem(), "The descent reached the optimum.")
    yield _skipped("Separation", "mle() checks it in full")


def _map(fit: Any) -> Iterator[Check]:
    yield _verdict("Convergence", None, "The fit reached the posterior's mode.")
    yield _skipped("Separation", _UNDER_A_PRIOR)
    bell_shaped = "The posterior is close enough to bell-shaped for these intervals."
    if fit._schema.groups:
        yield _skipped("Laplace approximation", "with groups, compare it with posterior()")
    else:
        yield _verdict("Laplace approximation", fit._laplace_problem, bell_shaped)
    yield _skipped("Prior sensitivity", "it needs the draws of posterior()")


def _posterior(fit: Any) -> Iterator[Check]:
    run, (r_hat, fewest) = fit._run, fit._mixing
    healthy = (
        f"The chains agree: the largest R-hat is {r_hat:.3f}, and the smallest effective "
        f"sample size is {fewest:,.0f}."
    )
    yield _verdict("Convergence (R-hat and ESS)", " ".join(run.problems), healthy)
    yield _skipped("Separation", _UNDER_A_PRIOR)
    yield _attempt("LOO's Pareto k", _pareto_k, fit)
    yield _attempt("Prior sensitivity", _prior_sensitivity, fit)


def _collinearity(fit: Any) -> Finding:
    if note := aliasing_note(fit._estimates):
        return note, ""
    _afford(fit._schema.size**3, "vif()")
    terms = by_variable(fit._schema.encoder.terms)
    factors = [each.max() for each in inflations(fit._model_based("it"), terms)]
    largest = np.fmax.reduce([1, *factors])
    names = [term.name for term, each in zip(terms, factors, strict=True) if each > _LARGEST_VIF]
    problem = (
        f"Other terms nearly determine {listing(names, 6)}, which makes intervals up to "
        f"{largest**0.5:,.1f} times as wide. Predictions do not suffer. To read these "
        "coefficients, drop or combine predictors that measure the same thing: see vif()."
    )
    fine = f"Other predictors inflate no finite estimate's variance more than {largest:.1f} times."
    return problem if names else None, fine


def _few_events(fit: FitCore) -> Finding:
    schema, parameters = fit._schema, fit._parameters
    counts: Any = np.array(schema.class_weights)
    if schema.sampling_weights:
        counts = sum(_design(fit).fitted.collect(functools.partial(_sampled_by_class, schema)))
    is_slope = parameters.identified & (parameters.columns >= schema.encoder.intercept)
    slopes = int(is_slope.sum())
    if schema.ordinal:
        events, which = counts.sum() - counts.max(), "outside the commonest class"
        if schema.each_cut:
            # A cut's own slopes rest on the observations on its rarer side.
            below = counts.cumsum()[:-1]
            rarest = np.minimum(below, counts.sum() - below).min()
            is_own = np.array([outcome != HIGHER for outcome in parameters.outcomes])
            own = math.ceil((is_slope & is_own).sum() / len(below))
            if rarest * slopes < events * own:
                events, which, slopes = rarest, "beyond the outermost cut", own
    else:
        events, which, slopes = counts.min(), "in the rarest class", slopes // schema.shape[0]
    figures = f"The observations {which} number {events:,.0f}, for {count(slopes, 'slope')}"
    if events >= _FEWEST_EVENTS_A_SLOPE * slopes:
        return None, f"{figures}."
    if fit.method == "firth" or fit._record.prior is not None:
        return None, f"{figures}. That is few, but this fit shrinks its estimates."
    has_firth = not (schema.ordinal or schema.sets or schema.groups)
    ways = "" if schema.sampling_weights else f", or {'firth() or ' * has_firth}map()"
    return (
        f"{figures}. With under {_FEWEST_EVENTS_A_SLOPE} a slope, odds ratios tend to be too far "
        f"from 1, and Wald intervals are poor. Use fewer terms{ways}."
    ), ""


def _sampled_by_class(schema: Schema, rows: InputRows) -> Array:
    return np.bincount(schema.labels(rows), rows.trial_counts(), len(schema.classes))


def _influential(fit: Any) -> Finding:
    schema, design = fit._schema, _design(fit)
    _afford(schema.n_rows * schema.size**2 * (30 if schema.sets else 1), "influence()")
    # Overdispersion that the errors allow for makes no row an outlier.
    found, unit = fit._record.sandwich and fit._dispersion(), model_words(schema).unit
    dispersion = found.pearson / found.df if found and found.is_clear else 1.0
    number = count_influential(fit._for_influence("it"), design, dispersion)
    problem = (
        f"{count(number, unit)} {'is' if number == 1 else 'are each'} at odds with the rest, and "
        f"move{'s' * (number == 1)} the estimates by over a standard error. Look for recording "
        "errors where influence() has the largest cooks_distance, and refit without those rows."
    )
    fine = f"No {unit} is both at odds with the rest and moves the estimates by a standard error."
    return problem if number else None, fine


def _overdispersion(fit: FitCore) -> Finding:
    if fit._schema.sampling_weights:
        raise DataError("the sandwich errors of sampling weights allow for it")
    if fit._schema.groups:
        raise DataError(
            "χ² does not apply with group-level effects. To allow for it, number the rows and "
            "add (1 | row)"
        )
    found = fit._dispersion()
    if found is None or found.obstacle:
        raise DataError(found.obstacle if found else "it needs a maximum-likelihood fit")
    if found.is_clear and fit._record.sandwich:
        return None, f"{found.figures}, which the sandwich errors allow for."
    return found.problem, f"There is no clear sign of it: {found.figures}."


def _proportional_odds(fit: FitCore) -> Finding:
    """At the maximum-likelihood fit, whatever the fit's own method."""
    schema, design = fit._schema, _design(fit)
    if fit._record.sandwich:
        raise DataError("its test would ignore the sandwich errors. Put a term in each_cut()")
    if schema.groups:
        raise DataError("it is slow with groups. Call test_proportional_odds() of mle()")
    work = 100 * len(schema.encoder.terms) * schema.n_rows * schema.size**2
    _afford(work, "test_proportional_odds() of mle()")
    tests, caution = tests_and_caution(design, plain_refit(design), plain_refit)
    shared = [test for test in tests if test.df and test.term not in schema.each_cut]
    names = [test.term for test in shared if test.p_value * len(shared) < _LARGEST_P_VALUE]
    problem = (
        f"The slope of {listing(names, 6)} differs between cuts, so one odds ratio is only an "
        f"average. Put the term in each_cut() to see by how much. {caution}"
    )
    return problem.strip() if names else None, "No shared slope clearly differs between cuts."


def _groups(fit: FitCore) -> Finding:
    fine = "There are enough groups, and nothing is amiss in how their variation was estimated."
    return " ".join(group_notes(fit._record)), fine


def _design(fit: FitCore) -> Design:
    if fit._training is None:
        raise DataError(_NO_ROWS)
    return fit._design()


def _afford(operations: float, call: str) -> None:
    if operations > _MOST_OPERATIONS:
        raise DataError(f"it is slow for a model of this size. Call {call}")


def _pareto_k(fit: Any) -> Finding:
    if not fit._knows_loo:
        _afford_every_draw(fit, "loo()")
    return fit._loo_summary()[2], "No observation is influential enough to make LOO unreliable."


def _prior_sensitivity(fit: Any) -> Finding:
    _afford_every_draw(fit, "prior_sensitivity()")
    if fit._schema.size > _MOST_COEFFICIENTS_FOR_SENSITIVITY:
        raise DataError("it is slow for so many coefficients. Call prior_sensitivity()")
    table = fit.prior_sensitivity()
    moved = table[table["diagnosis"] != "prior matters little"]
    is_repeated = table["term"].duplicated(keep=False)[moved.index]
    outcomes = " (" + moved["outcome"].map(str).astype(str) + ")"
    names = moved["term"] + outcomes.where(is_repeated, "")
    problem = (
        f"A slightly stronger or weaker prior would move {len(moved):,} of {len(table):,} "
        f"{'estimates' if fit._schema.groups else 'coefficients'}: {listing(names, 6, str)}. "
        "prior_sensitivity() has the figures."
    )
    steady = "A slightly stronger or weaker prior would move no coefficient by much."
    return problem if len(moved) else None, steady


def _afford_every_draw(fit: Any, call: str) -> None:
    """Raises the reason not to make a pass over every row under every draw, if there is one."""
    if fit._training is None:
        raise DataError(_NO_ROWS)
    if not fit._has_effects:
        raise DataError("the fit was saved without its groups' effects")
    if fit._logits_in_a_pass > _MOST_LOGITS:
        raise DataError(f"it is slow for so many rows. Call {call}")


_CHECKS = {
    "mle": _mle,
    "firth": _firth,
    "gradient_descent": _descent,
    "map": _map,
    "posterior": _posterior,
}
