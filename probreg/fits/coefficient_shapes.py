"""What the likelihood, the prior and the posterior each say about one coefficient."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import interpolate, sparse, special, stats
from scipy.sparse.linalg import spsolve

from probreg.array_types import Array
from probreg.data.frames.levels import class_position
from probreg.errors import DataError, listing
from probreg.fits.base import Fit
from probreg.fits.mle import MLEFit
from probreg.fits.pooled import PooledFit
from probreg.priors.gaussian import GaussianPrior
from probreg.report.models import model_words
from probreg.report.plots.curves import Shape
from probreg.results.quantities.coefficients import without_estimate

# The profile likelihood is found where its signed root has these sizes, and interpolated.
_ROOTS = np.array([0.03, 0.15, 0.5, 1.0, 1.5, 2.0, 2.7, 3.5])


def contrasts(
    fits: Mapping[str, Fit], term: str, outcome: Any, classes: Sequence[Any]
) -> tuple[str, dict[str, Array]]:
    """What the coefficient compares, and its weights on beta in each fit that has it."""
    found: dict[str, dict[str, Array]] = {}
    headings: dict[Any, str] = {}
    for name, fit in fits.items():
        for label, heading, weights in _coefficients_of(fit, term, classes):
            found.setdefault(heading, {})[name] = weights
            headings.setdefault(label, heading)
    if not headings:
        raise DataError(f"An ordered outcome has no {term}. Its cutpoints() take that place.")
    if outcome is None and len(found) == 1:
        outcome = next(iter(headings))
    elif outcome is not None and not any(fit._schema.ordinal for fit in fits.values()):
        outcome = classes[class_position(outcome, classes)]
    if outcome not in list(headings):
        choices = listing(headings, 30, lambda label: f"{label!r} ({headings[label]})")
        raise DataError(f"Pass outcome=, one of {choices}.")
    return headings[outcome], found[headings[outcome]]


def _coefficients_of(fit: Fit, term: str, classes: Sequence[Any]) -> list[tuple[Any, str, Array]]:
    """The outcome, heading and weights on beta of each of the term's coefficients."""
    parameters = fit._parameters
    if term not in fit.terms:
        return []
    is_own = (parameters.columns == fit.terms.index(term)) & ~parameters.is_cutpoint
    outcomes, size = parameters.outcomes, parameters.size
    weights = {outcomes[entry]: np.eye(1, size, entry)[0] for entry in np.flatnonzero(is_own)}
    if not fit._schema.ordinal:
        weights[fit.classes[0]] = np.zeros(size)
        weights = {label: weights[label] - weights[classes[0]] for label in classes[1:]}
    headings = model_words(fit._schema_against(classes)).headings
    return [(label, headings[label], each) for label, each in weights.items()]


def coefficient_shapes(fits: Mapping[str, Fit], contrasts: Mapping[str, Array]) -> list[Shape]:
    """For the fits that have a contrast, labelled by these names. A shared prior is given once."""
    shapes: list[Shape | None] = []
    priors: dict[tuple[str, ...], Shape] = {}
    for name, contrast in contrasts.items():
        fit = fits[name]
        shapes.append(_shape(name, fit, contrast))
        if (prior := fit._record.prior) is not None:
            mean, sd = prior_marginal(prior, contrast)
            label = f"Prior of {name}" + ", at its learned sd" * bool(prior.learned)
            priors.setdefault((f"{mean:z.6g}", f"{sd:.6g}"), _normal(label, mean, sd, True))
    is_learned = any(getattr(fits[name]._record.prior, "learned", None) for name in contrasts)
    shared = [
        each._replace(label="Prior") if len(priors) == 1 and not is_learned else each
        for each in priors.values()
    ]
    return [*filter(None, shapes), *shared]


def prior_marginal(prior: GaussianPrior, contrast: Array) -> tuple[float, float]:
    """A contrast's mean, and its sd: the length of the least w with root.T w = contrast."""
    root = prior.root
    system = sparse.block_array([[sparse.eye_array(root.shape[0]), root], [root.T, None]])
    solution = spsolve(system.tocsc(), np.concatenate([np.zeros(root.shape[0]), contrast]))
    return float(contrast @ prior.mean), float(np.linalg.norm(solution[: root.shape[0]]))


def _normal(label: str, mean: float, sd: float, is_prior: bool = False) -> Shape:
    span = (mean - 3.5 * sd, mean + 3.5 * sd)
    return Shape(label, lambda x: np.exp(-0.5 * ((x - mean) / sd) ** 2), span, is_prior)


def _shape(name: str, fit: Fit, contrast: Array) -> Shape | None:
    """None where the fit has no interval for the coefficient."""
    if isinstance(fit, PooledFit):
        raise DataError("plot_coefficient() does not take a pooled fit. Use plot(terms=[...]).")
    estimates = fit._with_intervals()
    parameters, point = estimates.parameters, estimates.uncertainty
    if not point.has_intervals or without_estimate(parameters)[contrast != 0].any():
        return None
    on_theta = contrast @ parameters.contrasts()
    if fit._record.run is not None:
        return _of_draws(name, point.vectors @ on_theta)
    peak = float(on_theta @ point.theta + estimates.limits(on_theta[None])[0])
    if isinstance(fit, MLEFit) and fit._training is not None and fit._record.sandwich is None:
        limits = functools.partial(fit._profile, on_theta[None])
        return _of_profile(f"Profile likelihood ({name})", limits, peak)
    sd = float(on_theta @ point.covariance @ on_theta) ** 0.5
    has_shape = np.isfinite(peak) and sd > 0
    return _normal(f"{name}, Normal approximation", peak, sd) if has_shape else None


def _of_draws(label: str, draws: Array) -> Shape:
    low, high = np.quantile(draws, [0.0005, 0.9995])
    if low == high:
        return Shape(label, np.zeros_like, (low, high))
    density = stats.gaussian_kde(draws)
    peak = density(np.linspace(low, high, 200)).max()
    return Shape(label, lambda x: density(x) / peak, (low, high))


def _of_profile(label: str, limits: Callable[[float], Any], peak: float) -> Shape:
    """On a side to which separation leads, the likelihood stays at its supremum."""
    lower, upper = np.array([limits(special.erf(root / 2**0.5)) for root in _ROOTS])[..., 0].T
    x = np.concatenate([lower[::-1], [peak], upper])
    known = np.isfinite(x)
    if not known.any():
        return Shape(label, np.ones_like, (0.0, 0.0))
    x, roots = x[known], np.concatenate([-_ROOTS[::-1], [0], _ROOTS])[known]
    signed_root, span = interpolate.PchipInterpolator(x, roots), (x[0], x[-1])
    return Shape(label, lambda at: np.exp(-0.5 * signed_root(np.clip(at, *span)) ** 2), span)
