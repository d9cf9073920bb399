"""A left-out row's predictive density, where the posterior's own draws cannot give it.

1 / p(y | other rows) is the posterior mean of 1 / p(y | theta). For a row that decides a
coefficient, most of that mean lies where no draw goes. So each of some draws is joined by new
points, which differ from it only along the row's own logits and reach as far as the posterior
without the row. The draw and its new points are weighted by the exact posterior (conditional
importance sampling), which leaves the mean unbiased. The other directions come from the draws
themselves, so the method does not weaken as the coefficients grow in number.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.backends.rows import MemoryRows
from probreg.inference.mode import LogPosterior
from probreg.inference.optimise.objective import Penalised
from probreg.inference.optimise.optimiser import maximise
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Evaluation, Likelihood

_DRAWS, _POINTS_FOR_A_DRAW = 400, 16
POINTS = _DRAWS * _POINTS_FOR_A_DRAW
_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class _Without:
    """A likelihood less one of its observations."""

    whole: Likelihood
    row: Likelihood

    @property
    def passes_are_costly(self) -> bool:
        return self.whole.passes_are_costly

    def evaluate(self, theta: Array, information: bool) -> Evaluation:
        whole, row = (each.evaluate(theta, information) for each in (self.whole, self.row))
        curvature = None if row.information is None else whole.information - row.information
        value = whole.value - row.value if whole.value > -np.inf else -np.inf
        return Evaluation(value, whole.gradient - row.gradient, curvature)

    def rough_gradient(self, theta: Array) -> Array:
        return self.evaluate(theta, information=False).gradient

    def largest_logit_change(self, theta: Array, step: Array) -> float:
        return self.whole.largest_logit_change(theta, step)

    def pilot(self) -> None:
        return None


def refit_without(
    target: LogPosterior, theta: Array, block: Block, rng: np.random.Generator
) -> tuple[float, float]:
    """The log predictive density of the block's one unit, and its Monte Carlo error.

    `theta` holds the posterior's draws, (draws, coefficients).
    """
    likelihood = target.likelihood
    row = replace(likelihood, rows=MemoryRows([block]))
    optimum = maximise(Penalised(_Without(likelihood, row), target.prior), theta.mean(axis=0))
    # The rows of a unit may share their logits, or have more of them than there are coefficients.
    each = block.predictor.logits(block.z, np.eye(likelihood.size))
    to_logits = linalg.orth(each.reshape(likelihood.size, -1), rcond=1e-12)
    with_logits = optimum.covariance() @ to_logits
    spread = to_logits.T @ with_logits
    # The regression of theta on the row's logits: the way to move them that the rest least feels.
    directions = np.linalg.solve(spread, with_logits.T)

    some = slice(None, None, -(-len(theta) // _DRAWS))
    kept, factors = theta[some], None
    if (learned := target.stated.learned) and learned.draws is not None:
        # A draw's new points keep its learned sd.
        factors = learned.factors(np.tile(learned.draws.ravel()[some], _POINTS_FOR_A_DRAW))
    drawn = theta @ to_logits
    shapes = [(optimum.theta @ to_logits, spread), (drawn.mean(axis=0), np.cov(drawn.T))]
    logits, log_proposal = _propose(kept @ to_logits, shapes, rng)
    points = (kept + (logits - logits[0]) @ directions).reshape(-1, likelihood.size)
    log_posterior = likelihood.values(points) + target.prior.value(points, factors)
    log_weights = log_posterior.reshape(log_proposal.shape) - log_proposal
    log_weights -= np.logaddexp.reduce(log_weights)
    # A point that the posterior rules out, as with cutpoints out of order, has no weight.
    of_row = np.where(np.isinf(log_posterior), 0, row.values(points))
    log_ratios = np.logaddexp.reduce(log_weights - of_row.reshape(log_weights.shape))

    ratios = np.exp(log_ratios - log_ratios.max())
    error = ratios.std() / ratios.mean() / np.sqrt(len(ratios))
    return float(-log_ratios.max() - np.log(ratios.mean())), float(error)


def _propose(
    drawn: Array, shapes: list[tuple[Array, Array]], rng: np.random.Generator
) -> tuple[Array, Array]:
    """(points, draws, logits), the first being `drawn`, and the log density that proposed them.

    That is an even mixture of Student's t, one for each centre and covariance in `shapes`.
    """
    from scipy.stats import multivariate_t

    size = (_POINTS_FOR_A_DRAW - 1, len(drawn))
    first, second = (multivariate_t(*each, _DEGREES_OF_FREEDOM, seed=rng) for each in shapes)
    offers = (each.rvs(size).reshape(*size, -1) for each in (first, second))
    logits = np.concatenate([drawn[None], np.where(rng.random((*size, 1)) < 0.5, *offers)])
    flat = logits.reshape(-1, drawn.shape[1])
    return logits, np.logaddexp(first.logpdf(flat), second.logpdf(flat)).reshape(logits.shape[:2])
