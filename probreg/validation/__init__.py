"""Checks the maximum-likelihood fit against other ways to compute it, on the same rows."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.frames.source import in_memory
from probreg.errors import ConvergenceError, DataError, ProbregWarning, listing
from probreg.fits.base import Fit
from probreg.fits.descent import fit_descent
from probreg.fits.grouped import fit_grouped_mle
from probreg.fits.mle import fit_mle
from probreg.fits.training import Training
from probreg.report.mle_notes import separation_note
from probreg.report.tables.document import Document, Table
from probreg.report.tables.printed import Printed
from probreg.results.quantities.coefficients import Coefficients
from probreg.results.quantities.predictions import probabilities
from probreg.validation import integration
from probreg.validation.peers import Answer, NoAnswer, Peer, PlainRows, axes_of, peer_of, root_of
from probreg.validation.plain_rows import plain_rows, rows_to_compare

TOLERANCES = {
    "coefficients": 1e-5,
    "standard errors": 1e-5,
    "log-likelihood": 1e-9,
    "probabilities": 1e-6,
}
# Quadrature stops adding nodes once its error is about a tenth of these tolerances.
GROUPED_TOLERANCES = {
    "coefficients": 5e-3,
    "standard errors": 1e-2,
    "log-likelihood": 2e-5,
    "probabilities": 1e-3,
    "group variances": 5e-3,
}
_UNITS = (
    "A coefficient's gap is relative to its size plus its standard error. Gaps in standard errors "
    "and the log-likelihood are relative, and those in probabilities are absolute."
)
_DESCENT = "gradient descent"
_COLUMNS = ["against", "quantity", "gap", "tolerance", "passed"]


@dataclass(frozen=True, eq=False, repr=False)
class Validation(Printed):
    """`table` has the columns against, quantity, gap, tolerance and passed.

    `passed` is True if another program took part and every gap is within its tolerance. `reason`
    gives the verdict in words, and names any tool that failed or could not take part.
    """

    table: pd.DataFrame
    passed: bool
    reason: str

    def __bool__(self) -> bool:
        return self.passed

    def _document(self) -> Document:
        verdict = f"Validation {'passed' if self.passed else 'did not pass'}. {self.reason}"
        rows = [
            [against, quantity, f"{gap:.1e}", f"{tolerance:.0e}", "yes" if passed else "NO"]
            for against, quantity, gap, tolerance, passed in self.table.itertuples(index=False)
        ]
        table = Table(["Against", "Quantity", "Largest gap", "Tolerance", "Agrees"], rows, left=2)
        return Document([verdict, table, _UNITS] if rows else [verdict])


def validate(training: Training) -> Validation:
    if training.schema.survey:
        raise DataError(
            "validate() is not available with survey=, since statsmodels has no design-based "
            "errors. The same rows with sampling_weights= give the same estimates: validate those."
        )
    way_out = "Validate a model of frame.compute(), or of frame.sample(frac=0.01).compute()."
    in_memory(training.design().fitted, "validate()", way_out)
    # The verdict says what the fits' warnings would.
    with warnings.catch_warnings(action="ignore", category=ProbregWarning):
        return _against_the_others(training)


def _against_the_others(training: Training) -> Validation:
    try:
        fit = fit_grouped_mle(training, None) if training.schema.groups else fit_mle(training)
    except ConvergenceError as error:
        return _verdict({}, [f"probreg's own fit failed. {error}"])
    if note := separation_note(fit._estimates):
        return _verdict({}, ["No finite maximum-likelihood estimate exists.", note])
    kept = fit._estimates.parameters.basis.identified
    ours, gaps, notes = _answer(fit, training, kept), {}, []
    if not kept.all():
        aliased = np.array(fit.terms)[~kept].tolist()
        notes.append(f"Aliased terms are left out: {listing(aliased)}.")
    if training.schema.groups:
        return _against_integration(training, kept, ours, notes)
    try:
        name, theirs, trouble = _ask_statsmodels(training, kept, ours)
        gaps[name] = _gaps(ours, theirs)
        notes += trouble
    except NoAnswer as error:
        notes.append(f"{peer_of(training.schema)[0].split()[0]} {error}.")
    if fit._parameters.family.largest_curvature is None:
        return _verdict(gaps, notes)
    descent = fit_descent(training)
    if descent.converged:
        gaps[_DESCENT] = _gaps(ours, _answer(descent, training, kept))
    else:
        count = len(descent.losses)
        notes.append(f"Gradient descent did not converge in {count:,} epochs, so it is left out.")
    return _verdict(gaps, notes)


def _against_integration(
    training: Training, kept: Array, ours: Answer, notes: list[str]
) -> Validation:
    assert ours.group_root is not None
    try:
        rows = plain_rows(training.design(), kept)
        theirs = integration.integrated(rows, training.schema, ours.beta, ours.group_root)
    except NoAnswer as error:
        return _verdict({}, [*notes, f"{integration.NAME.capitalize()} {error}."])
    z = np.hstack([block for each in rows.groups for block in each.blocks])
    first, second = (np.square(z @ each.group_root).sum(axis=1) for each in (ours, theirs))
    gaps = _gaps(ours, theirs) | {"group variances": np.abs((first - second) / (1 + first)).max()}
    notes.append(
        "Probabilities are averaged over the groups. The variance that they add to each row's "
        "log-odds is compared relative to 1 plus its size."
    )
    return _verdict({integration.NAME: gaps}, notes, GROUPED_TOLERANCES)


def _verdict(
    gaps: dict[str, dict[str, float]], notes: list[str], tolerances: dict[str, float] = TOLERANCES
) -> Validation:
    rows = [
        (against, quantity, gap, tolerances[quantity], gap <= tolerances[quantity])
        for against, each in gaps.items()
        for quantity, gap in each.items()
    ]
    differing = list(dict.fromkeys(against for against, *_, passed in rows if not passed))
    # Gradient descent shares probreg's matrix and likelihood, so it cannot vouch for them.
    is_checked = any(against != _DESCENT for against in gaps)
    if not gaps:
        verdict = "Nothing could be compared."
    elif differing:
        verdict = f"mle() differs from {' and '.join(differing)} by more than the tolerance."
    elif not is_checked:
        verdict = "mle() agrees with gradient descent, but no independent program confirmed it."
    else:
        verdict = f"mle() agrees with {' and '.join(gaps)}."
    table = pd.DataFrame(rows, columns=_COLUMNS)
    return Validation(table, is_checked and not differing, " ".join([verdict, *notes]))


def _answer(fit: Fit, training: Training, kept: Array) -> Answer:
    # Every program leaves out the same columns, so even arbitrary coefficients can be compared.
    estimates = fit._estimates
    table = estimates.uncertainty.summarise(Coefficients(estimates.parameters), 0.95)
    beta, errors = (
        estimates.parameters.predictor.matrix(table[name])[:, kept]
        for name in ("estimate", "std_error")
    )
    rows = training.schema.with_groups(rows_to_compare(training.design()), "average")
    p, root = probabilities(estimates, rows), None
    if groups := estimates.groups:
        root = groups.scales.transform @ groups.scales.root(groups.entries[0])
    return Answer(beta, None if np.isnan(errors).all() else errors, fit.loglik, p, root)


def _gaps(ours: Answer, theirs: Answer) -> dict[str, float]:
    assert ours.errors is not None
    gaps = {
        "coefficients": (ours.beta - theirs.beta) / (np.abs(ours.beta) + ours.errors),
        "standard errors": None if theirs.errors is None else theirs.errors / ours.errors - 1,
        "log-likelihood": theirs.loglik / ours.loglik - 1,
        # Where the curves of each_cut() cross, neither program has probabilities.
        "probabilities": np.where(np.isnan(ours.p) & np.isnan(theirs.p), 0, ours.p - theirs.p),
    }
    return {name: float(np.abs(gap).max()) for name, gap in gaps.items() if gap is not None}


def _agrees(gaps: dict[str, float]) -> bool:
    return all(gap <= TOLERANCES[quantity] for quantity, gap in gaps.items())


def _ask_statsmodels(
    training: Training, kept: Array, ours: Answer
) -> tuple[str, Answer, list[str]]:
    """On the columns as they are, and if that goes badly, on orthogonal ones of the same span."""
    rows, (name, peer) = plain_rows(training.design(), kept), peer_of(training.schema)
    sampled = training.schema.sampling_weights is not None
    # The numerical fits take their steps along orthogonal axes already.
    is_final = training.schema.ordinal or training.schema.sets is not None
    try:
        answer = _answer_of(peer, rows, sampled, np.eye(kept.sum()), ours)
        if is_final or _agrees(_gaps(ours, answer)):
            return name, answer, []
        trouble = "gave another answer"
    except NoAnswer as error:
        trouble = str(error)
    root = root_of(rows.x)
    if is_final or not root.diagonal().all():
        raise NoAnswer(trouble)
    answer = _answer_of(peer, rows, sampled, axes_of(root), ours)
    note = f"On the columns as they are, statsmodels {trouble}, so it was given orthogonal ones."
    return name, answer, [note] if _agrees(_gaps(ours, answer)) else []


def _answer_of(peer: Peer, rows: PlainRows, sampled: bool, rotation: Array, ours: Answer) -> Answer:
    """Its fit to the columns `rows.x @ rotation`, in the units of `rows.x`."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            fit = peer(rows._replace(x=rows.x @ rotation), sampled)
            theta, loglik = fit.theta.reshape(ours.beta.shape), float(fit.loglik(fit.theta))
            whole = np.kron(np.eye(len(theta)), rotation)
            errors = np.sqrt((whole @ fit.covariance * whole).sum(axis=1))
            at_ours = fit.loglik(np.linalg.solve(rotation, ours.beta.T).ravel("F"))
    except Exception as error:
        raise NoAnswer(f"failed ({type(error).__name__}: {error})") from error
    said = f" (it warned: {str(caught[0].message).rstrip('.')})" if caught else ""
    if not (fit.converged and np.isfinite([*theta.ravel(), *errors, loglik]).all()):
        raise NoAnswer(f"failed to converge{said}")
    if at_ours - loglik > TOLERANCES["log-likelihood"] * abs(loglik):
        raise NoAnswer(f"stopped where its own log-likelihood is lower than at probreg's fit{said}")
    return Answer(theta @ rotation.T, errors.reshape(theta.shape), loglik, fit.p)
