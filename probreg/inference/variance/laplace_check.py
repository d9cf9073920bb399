"""How far a posterior is from the Gaussian that matches it at the mode."""

from collections.abc import Callable

import numpy as np

from probreg.array_types import Array
from probreg.inference.mode import LogPosterior
from probreg.inference.pareto import fit_pareto
from probreg.likelihood.likelihood import Likelihood

PROBE_SDS = 3.0
USE_POSTERIOR = "use posterior()."
_MOST_PROBES = 100
_LARGEST_GAP = 1.5
_LARGEST_PARETO_K = 0.7
_FIRST_DRAWS, _DRAWS = 32, 1_000
# Below this sd of their logarithms the weights are nearly equal, whatever their tail's shape.
_EVEN_WEIGHTS = 0.6
_NO_WEIGHT = -1e6


def laplace_problem(target: LogPosterior, mode_theta: Array, covariance: Array) -> str | None:
    """A sentence, if Laplace intervals are a poor stand-in for the posterior's."""
    mode, likelihood = mode_theta.ravel(), target.likelihood
    steps = probe_steps(likelihood, covariance)
    pilot = likelihood.subsampled()
    remainder = _Remainder(pilot, mode) if pilot else None
    # The longer a step on the scaled columns, the further it moves the logits.
    doubtful = np.argsort(-np.linalg.norm(steps, axis=1))[:_MOST_PROBES]
    if remainder is not None:
        doubtful = doubtful[_is_doubtful(target, remainder, steps[doubtful])]
    gaps = np.abs(probe_gaps(target.values, mode, steps[doubtful])).max(axis=0)
    if gaps.max(initial=0) > _LARGEST_GAP:
        name = likelihood.parameters.name(doubtful[gaps.argmax()])
        return (
            f"The posterior of {name} is far from bell-shaped, so the Laplace intervals are a "
            f"poor stand-in for it: {USE_POSTERIOR}"
        )
    k = _importance_k(remainder or _Remainder(likelihood, mode), covariance)
    if k > _LARGEST_PARETO_K:
        return (
            f"The posterior is far from bell-shaped (Pareto k is {k:.2f}, above "
            f"{_LARGEST_PARETO_K}), so the Laplace intervals are a poor stand-in for it: "
            f"{USE_POSTERIOR}"
        )
    return None


def probe_steps(likelihood: Likelihood, covariance: Array) -> Array:
    """For each coefficient, the likeliest step of theta that moves it by three Laplace sds."""
    steps = likelihood.parameters.to_data_units(covariance).T
    variances = likelihood.parameters.to_data_units(steps).diagonal()
    return PROBE_SDS * steps / np.sqrt(variances)[:, None]


def probe_gaps(log_densities: Callable[[Array], Array], mode: Array, steps: Array) -> Array:
    """How far the log posterior is above the Gaussian's, at both ends of each step: (2, steps)."""
    if not len(steps):
        return np.zeros((2, 0))
    values = log_densities(np.vstack([mode, mode + steps, mode - steps]))
    return (values[1:] - values[0] + PROBE_SDS**2 / 2).reshape(2, -1)


class _Remainder:
    """A log-likelihood less its quadratic expansion: the log importance weight of a step."""

    def __init__(self, likelihood: Likelihood, mode: Array) -> None:
        self._likelihood, self._mode = likelihood, mode
        self._at_mode = likelihood.evaluate(mode, information=True)

    def curvature(self, steps: Array) -> Array:
        return (steps @ self._at_mode.information * steps).sum(axis=1)

    def __call__(self, steps: Array) -> Array:
        expansion = self._at_mode.value + steps @ self._at_mode.gradient - self.curvature(steps) / 2
        return self._likelihood.values(self._mode + steps) - expansion


def _is_doubtful(target: LogPosterior, subsample: _Remainder, steps: Array) -> Array:
    """The steps that a subsample cannot clear: it sees a gap, or lacks the rows that matter."""
    curvature = subsample.curvature(steps) + np.square(target.prior.root @ steps.T).sum(axis=0)
    gaps = np.maximum(np.abs(subsample(steps)), np.abs(subsample(-steps)))
    return (np.abs(curvature / PROBE_SDS**2 - 1) > 0.2) | (gaps > _LARGEST_GAP / 3)


def _importance_k(remainder: _Remainder, covariance: Array) -> float:
    """Pareto k for draws from the Laplace approximation, or 0 if their weights are even."""
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(covariance + 1e-12 * np.diag(covariance.diagonal())).T

    def log_weights(count: int) -> Array:
        logs = remainder(rng.standard_normal((count, len(root))) @ root)
        # A draw whose cutpoints cross has no weight.
        return np.maximum(logs, _NO_WEIGHT)

    if log_weights(_FIRST_DRAWS).std() < _EVEN_WEIGHTS:
        return 0.0
    return pareto_k(log_weights(_DRAWS))


def pareto_k(log_weights: Array) -> float:
    """The shape of the weights' tail (Vehtari et al. 2024), by Zhang and Stephens's (2009) fit.

    It equals ArviZ's, which takes far longer to import than a MAP takes to fit.
    """
    count = int(3 * np.sqrt(len(log_weights)))
    largest = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    excess = np.maximum(largest[1:] - largest[0], 1e-200)
    return float(fit_pareto(excess[None])[0][0])
