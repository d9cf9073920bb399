"""Every check that bears on a fit, and what it found."""

from collections.abc import Iterator
from typing import Any

from probreg.errors import DataError, listing
from probreg.fits.mle_notes import aliasing_note, separation_note
from probreg.results.description import Check

# Limits on the work done unasked: each is a few seconds.
_MOST_LOGITS = 200_000_000
_MOST_COEFFICIENTS_FOR_SENSITIVITY = 500
_NO_ALIASING = "No column is determined by the others."
_NO_ROWS = "a saved fit has no training rows. Open it with probreg.load(path, data=...)"


def diagnose(fit: Any, notes: tuple[str, ...]) -> list[Check]:
    """The checks of the fit's method, then any of its summary's `notes` that they do not cover."""
    checks = list(_CHECKS[fit.method](fit))
    if fit._schema.trials:
        checks.append(_overdispersion(fit))
    said = " ".join(check.verdict for check in checks)
    return checks + [Check("Note", note) for note in notes if note not in said]


def _verdict(check: str, problem: str | None, otherwise: str) -> Check:
    return Check(check, f"Warning. {problem}" if problem else f"Passed. {otherwise}")


def _skipped(check: str, reason: str) -> Check:
    return Check(check, f"Not checked: {reason}.")


def _mle(fit: Any) -> Iterator[Check]:
    separation = separation_note(fit._estimates)
    reached = "The finite estimates converged." if separation else "The fit reached the maximum."
    yield _verdict("Convergence", None, reached)
    yield _verdict("Separation", separation, "Every estimate is finite.")
    yield _verdict("Collinearity", aliasing_note(fit._estimates), _NO_ALIASING)


def _firth(fit: Any) -> Iterator[Check]:
    yield _verdict("Convergence", None, "The fit reached the penalised maximum.")
    yield _skipped("Separation", "Firth's estimates are finite with or without it. mle() checks it")
    yield _verdict("Collinearity", aliasing_note(fit._estimates), _NO_ALIASING)


def _descent(fit: Any) -> Iterator[Check]:
    yield _verdict("Convergence", fit._problem(), "The descent reached the optimum.")
    yield _skipped("Separation and collinearity", "mle() checks both in full")


def _map(fit: Any) -> Iterator[Check]:
    yield _verdict("Convergence", None, "The fit reached the posterior's mode.")
    yield _under_a_prior()
    bell_shaped = "The posterior is close enough to bell-shaped for these intervals."
    if fit._schema.groups:
        yield _skipped(
            "Laplace approximation", "with groups, compare its intervals with posterior()"
        )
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
    yield _under_a_prior()
    yield _pareto_k(fit)
    yield _prior_sensitivity(fit)


def _overdispersion(fit: Any) -> Check:
    check, found = "Overdispersion", fit._dispersion()
    if fit._schema.sampling_weights:
        return _skipped(check, "the sandwich errors of sampling weights allow for it")
    if fit._schema.groups:
        return _skipped(
            check, "with groups, test for it by adding (1 | row) with a label for each row"
        )
    if found is None or found.obstacle:
        return _skipped(check, found.obstacle if found else "it needs a maximum-likelihood fit")
    if found.is_clear and fit._record.sandwich:
        return _verdict(check, None, f"{found.figures}, which the sandwich errors allow for.")
    return _verdict(check, found.problem, f"There is no clear sign of it: {found.figures}.")


def _under_a_prior() -> Check:
    reason = "the prior keeps every estimate finite and unique. mle() checks both"
    return _skipped("Separation and collinearity", reason)


def _pareto_k(fit: Any) -> Check:
    check, reliable = (
        "LOO's Pareto k",
        "No observation is influential enough to make LOO unreliable.",
    )
    if not fit._knows_loo and (reason := _obstacle(fit, "loo()")):
        return _skipped(check, reason)
    return _verdict(check, fit._loo_summary()[2], reliable)


def _prior_sensitivity(fit: Any) -> Check:
    check, schema = "Prior sensitivity", fit._schema
    if reason := _obstacle(fit, "prior_sensitivity()"):
        return _skipped(check, reason)
    if schema.size > _MOST_COEFFICIENTS_FOR_SENSITIVITY:
        return _skipped(check, "it is slow for so many coefficients. Call prior_sensitivity()")
    try:
        table = fit.prior_sensitivity()
    except DataError as error:
        return _skipped(check, str(error).removesuffix("."))
    moved = table[table["diagnosis"] != "prior matters little"]
    is_repeated = table["term"].duplicated(keep=False)[moved.index]
    outcomes = " (" + moved["outcome"].map(str).astype(str) + ")"
    names = moved["term"] + outcomes.where(is_repeated, "")
    problem = (
        f"A slightly stronger or weaker prior would move {len(moved):,} of {len(table):,} "
        f"coefficients: {listing(names, 6, str)}. prior_sensitivity() has the figures."
    )
    steady = "A slightly stronger or weaker prior would move no coefficient by much."
    return _verdict(check, problem if len(moved) else None, steady)


def _obstacle(fit: Any, call: str) -> str | None:
    """Why a pass over every row under every draw is not made."""
    if fit._training is None:
        return _NO_ROWS
    if fit._schema.groups:
        return "the model has groups"
    if fit._logits_in_a_pass > _MOST_LOGITS:
        return f"it is slow for so many rows. Call {call}"
    return None


_CHECKS = {
    "mle": _mle,
    "firth": _firth,
    "gradient_descent": _descent,
    "map": _map,
    "posterior": _posterior,
}
