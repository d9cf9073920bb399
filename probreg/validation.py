"""Checks the maximum-likelihood fit against statsmodels and gradient descent, on the same rows."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from probreg.array_types import Array
from probreg.data.schema import Observations, Schema
from probreg.errors import ConvergenceError, DataError, ProbregWarning, listing
from probreg.fits.base import Fit
from probreg.fits.descent import fit_descent
from probreg.fits.mle import fit_mle
from probreg.fits.mle_notes import separation_note
from probreg.fits.training import Training
from probreg.likelihood.thinning import concatenate
from probreg.limits import MAX_ROWS_REPEATED_TO_VALIDATE, check_memory
from probreg.report.tables.document import Document, Table
from probreg.report.tables.html import as_html
from probreg.report.tables.plain import as_text
from probreg.results.predictions import probabilities

TOLERANCES = {
    "coefficients": 1e-5,
    "standard errors": 1e-5,
    "log-likelihood": 1e-9,
    "probabilities": 1e-6,
}
_UNITS = (
    "A coefficient's gap is relative to its size plus its standard error. Gaps in standard errors "
    "and the log-likelihood are relative, and those in probabilities are absolute."
)
_COLUMNS = ["against", "quantity", "gap", "tolerance", "passed"]


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """`table` has the columns against, quantity, gap, tolerance and passed.

    `passed` is True if something was compared and every gap is within its tolerance. `reason`
    gives the verdict in words, and names any tool that failed or could not take part.
    """

    table: pd.DataFrame
    passed: bool
    reason: str

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return as_text(self._document())

    def _repr_html_(self) -> str:
        return as_html(self._document())

    def _document(self) -> Document:
        verdict = f"Validation {'passed' if self.passed else 'did not pass'}. {self.reason}"
        rows = [
            [against, quantity, f"{gap:.1e}", f"{tolerance:.0e}", "yes" if passed else "NO"]
            for against, quantity, gap, tolerance, passed in self.table.itertuples(index=False)
        ]
        table = Table(["Against", "Quantity", "Largest gap", "Tolerance", "Agrees"], rows, left=2)
        return Document([verdict, table, _UNITS] if rows else [verdict])


class Answer(NamedTuple):
    """`beta` and `errors` are (J, terms that are not aliased). `p` is (K, rows)."""

    beta: Array
    errors: Array | None
    loglik: float
    p: Array


class NoAnswer(Exception):
    """The other tool failed, or cannot fit this model. The message completes a sentence."""


def validate(training: Training) -> Validation:
    try:
        fit = _quietly(fit_mle, training)
    except ConvergenceError as error:
        return _verdict({}, [f"probreg's own fit failed. {error}"])
    if note := separation_note(fit._estimates):
        return _verdict({}, ["No finite maximum-likelihood estimate exists.", note])
    kept = fit._estimates.basis.identified
    ours, gaps, notes = _answer(fit, training, kept), {}, []
    if not kept.all():
        aliased = np.array(fit.terms)[~kept].tolist()
        notes.append(f"Aliased terms are left out: {listing(aliased)}.")
    try:
        name, theirs, trouble = _ask_statsmodels(training, kept, ours)
        gaps[name] = _gaps(ours, theirs)
        notes += trouble
    except NoAnswer as error:
        notes.append(f"statsmodels {error}, so it is left out.")
    descent = _quietly(fit_descent, training)
    if descent.converged:
        gaps["gradient descent"] = _gaps(ours, _answer(descent, training, kept))
    else:
        count = len(descent.losses)
        notes.append(f"Gradient descent did not converge in {count:,} epochs, so it is left out.")
    return _verdict(gaps, notes)


def _verdict(gaps: dict[str, dict[str, float]], notes: list[str]) -> Validation:
    rows = [
        (against, quantity, gap, TOLERANCES[quantity], gap <= TOLERANCES[quantity])
        for against, each in gaps.items()
        for quantity, gap in each.items()
    ]
    differing = [against for against, each in gaps.items() if not _agrees(each)]
    if not gaps:
        verdict = "Nothing could be compared."
    elif differing:
        verdict = f"mle() differs from {' and '.join(differing)} by more than the tolerance."
    else:
        verdict = f"mle() agrees with {' and '.join(gaps)}."
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return Validation(table, bool(gaps) and not differing, " ".join([verdict, *notes]))


def _quietly(fit: Callable[[Training], Any], training: Training) -> Any:
    """The verdict says what the fit's warnings would."""
    with warnings.catch_warnings(action="ignore", category=ProbregWarning):
        return fit(training)


def _answer(fit: Fit, training: Training, kept: Array) -> Answer:
    table = fit.coefficients()
    beta, errors = (
        table[name].to_numpy().reshape(training.schema.shape)[:, kept]
        for name in ("estimate", "std_error")
    )
    parts = training.design().fitted.collect(functools.partial(probabilities, fit._estimates))
    return Answer(beta, None if np.isnan(errors).all() else errors, fit.loglik, np.hstack(parts))


def _gaps(ours: Answer, theirs: Answer) -> dict[str, float]:
    assert ours.errors is not None
    gaps = {
        "coefficients": (ours.beta - theirs.beta) / (np.abs(ours.beta) + ours.errors),
        "standard errors": None if theirs.errors is None else theirs.errors / ours.errors - 1,
        "log-likelihood": theirs.loglik / ours.loglik - 1,
        "probabilities": ours.p - theirs.p,
    }
    return {name: float(np.abs(gap).max()) for name, gap in gaps.items() if gap is not None}


def _agrees(gaps: dict[str, float]) -> bool:
    return all(gap <= TOLERANCES[quantity] for quantity, gap in gaps.items())


def _ask_statsmodels(
    training: Training, kept: Array, ours: Answer
) -> tuple[str, Answer, list[str]]:
    """On the columns as they are, and if that goes badly, on orthogonal ones of the same span."""
    rows, schema = _dense_rows(training, kept), training.schema
    weighted = rows.weights is not None
    name = "MNLogit" if len(schema.classes) > 2 else "GLM" if weighted else "Logit"
    try:
        answer = _statsmodels(name, schema, rows, np.eye(kept.sum()), ours)
        if _agrees(_gaps(ours, answer)):
            return f"statsmodels {name}", answer, []
        trouble = "gave another answer"
    except NoAnswer as error:
        trouble = str(error)
    root = np.linalg.qr(rows.x, mode="r") / np.sqrt(len(rows.x))
    answer = _statsmodels(
        name, schema, rows, linalg.solve_triangular(root, np.eye(len(root))), ours
    )
    note = f"On the columns as they are, statsmodels {trouble}, so it was given orthogonal ones."
    return f"statsmodels {name}", answer, [note] if _agrees(_gaps(ours, answer)) else []


def _dense_rows(training: Training, kept: Array) -> Observations:
    """With the intercept's column, and without the aliased ones."""
    schema, count = training.schema, training.schema.n_rows
    if len(schema.classes) > 2 and schema.sampling_weights:
        raise NoAnswer("has no softmax regression with sampling weights")
    if len(schema.classes) > 2 and schema.weights:
        count = schema.nobs
        if count > MAX_ROWS_REPEATED_TO_VALIDATE:
            raise NoAnswer(
                f"would need the rows repeated by their weights, and {count:,} rows are over "
                f"the limit of {MAX_ROWS_REPEATED_TO_VALIDATE:,}"
            )
    try:
        check_memory(6 * count * (len(kept) + len(schema.classes)), "The rows", "")
    except DataError:
        raise NoAnswer("would need more than half of this machine's memory") from None
    rows = concatenate(training.design().observations.collect(lambda part: part))
    x = rows.x.toarray() if sparse.issparse(rows.x) else rows.x
    ones = np.ones((len(x), int(schema.encoder.intercept)))
    return rows._replace(x=np.hstack([ones, x])[:, kept])


def _statsmodels(name: str, schema: Schema, rows: Observations, mix: Array, ours: Answer) -> Answer:
    """Its fit to the columns `rows.x @ mix`, in the units of `rows.x`."""
    rows = rows._replace(x=rows.x @ mix)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            result, converged, p = _run(name, schema, rows)
            theta, loglik = result.params.T.reshape(ours.beta.shape), float(result.llf)
            whole = np.kron(np.eye(len(theta)), mix)
            errors = np.sqrt((whole @ result.cov_params() * whole).sum(axis=1))
            at_ours = result.model.loglike(np.linalg.solve(mix, ours.beta.T).ravel("F"))
    except Exception as error:
        raise NoAnswer(f"failed ({type(error).__name__}: {error})") from error
    said = f" (it warned: {str(caught[0].message).rstrip('.')})" if caught else ""
    if not (converged and np.isfinite([*theta.ravel(), *errors, loglik]).all()):
        raise NoAnswer(f"failed to converge{said}")
    if at_ours - loglik > TOLERANCES["log-likelihood"] * abs(loglik):
        raise NoAnswer(f"stopped where its own log-likelihood is lower than at probreg's fit{said}")
    return Answer(theta @ mix.T, errors.reshape(theta.shape), loglik, p)


def _run(name: str, schema: Schema, rows: Observations) -> tuple[Any, bool, Array]:
    """statsmodels' result, whether it converged, and its probabilities (K, rows)."""
    from statsmodels.discrete.discrete_model import Logit, MNLogit
    from statsmodels.genmod import families
    from statsmodels.genmod.generalized_linear_model import GLM

    x, y, weights, offset = rows
    if name == "MNLogit":
        each = np.arange(len(y)).repeat(1 if weights is None else weights.astype(int))
        result = MNLogit(y[each], x[each]).fit(disp=False, maxiter=100)
        return result, result.mle_retvals["converged"], result.predict(x).T
    if name == "Logit":
        result = Logit(y, x, offset=offset).fit(disp=False, maxiter=100)
        converged = result.mle_retvals["converged"]
    else:
        sampled = schema.sampling_weights is not None
        keyword = "var_weights" if sampled else "freq_weights"
        result = GLM(y, x, families.Binomial(), offset, **{keyword: weights}).fit(
            tol_criterion="params", tol=1e-9, rtol=1e-9, cov_type="HC0" if sampled else "nonrobust"
        )
        converged = result.converged
    p = result.predict(x, offset=offset)
    return result, converged, np.stack([1 - p, p])
