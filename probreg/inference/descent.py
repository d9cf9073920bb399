"""Gradient descent on the mean cross-entropy. Each method yields the start of every epoch.

The textbook's weights W act on columns Z A, where Z is the model's working matrix. Two classes
have one vector of them, and K classes have K, with contrasts C against the first. So theta is
C W A', and a step down the gradient by W moves theta by C C' (its own gradient) A A'.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array, Matrix, Tensor, dense
from probreg.backends.matrices import Dense
from probreg.data.schema import Observations
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood import kernels
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.priors.gaussian import GaussianPrior
from probreg.threads import spans

_POWER_ITERATIONS = 20
_MOST_NUMBERS_COPIED = 20_000_000


class Epoch(NamedTuple):
    """`objective` is `loss` plus the prior's penalty, and `score` is its gradient times -n."""

    theta: Array
    loss: float
    objective: float
    score: Array


class CrossEntropy:
    """Minus the log-likelihood over n. Methods that take `columns` take A."""

    def __init__(self, likelihood: Likelihood, prior: GaussianPrior | None) -> None:
        self.likelihood, self.shape = likelihood, likelihood.schema.shape
        self.prior = None if prior is None else WorkingPrior.of(prior, likelihood.parameters)
        self.total = sum(likelihood.schema.class_weights)
        each = np.eye(self.shape[0] + 1)
        self.contrasts = np.eye(1) if len(each) == 2 else each[1:] - each[0]
        self.row_curvature = likelihood.parameters.family.largest_curvature or 0.0

    def at(self, theta: Array) -> Epoch:
        loglik, score = self.likelihood.rows.reduce(kernels.with_score, theta)
        loss = -float(loglik) / self.total
        if self.prior is None:
            return Epoch(theta, loss, loss, score)
        penalty = -float(self.prior.value(theta)) / self.total
        return Epoch(theta, loss, loss + penalty, score + self.prior.gradient(theta))

    def batch_score(self, theta: Array, batch: Block) -> Array:
        """An unbiased estimate of the score, whatever the rows' own weights."""
        score = kernels.score(batch, theta) * (self.likelihood.schema.n_rows / batch.size)
        return score if self.prior is None else score + self.prior.gradient(theta)

    def step(self, columns: Matrix, rate: float = 1.0) -> Callable[[Array], Array]:
        """The change in theta, as a function of the score."""
        left, right = self.contrasts @ self.contrasts.T * (rate / self.total), columns @ columns.T
        return lambda score: (left.dot(score.reshape(self.shape)) @ right).ravel()

    def weights(self, theta: Array) -> Array:
        """W in the data's units. K vectors start at zero, and no step changes their sum."""
        beta = self.likelihood.parameters.to_data_units(theta).reshape(self.shape)
        if len(beta) == 1:
            return beta
        return np.vstack([np.zeros(self.shape[1]), beta]) - beta.sum(axis=0) / (len(beta) + 1)

    def curvature_bound(self, columns: Matrix) -> float:
        """The largest curvature anywhere, by power iteration. Its inverse is a safe step."""
        direction = np.random.default_rng(0).normal(size=(len(self.contrasts.T), columns.shape[1]))
        for _ in range(_POWER_ITERATIONS):
            working = direction / (linalg.norm(direction.ravel()) or 1) @ columns.T
            product = self.row_curvature * self.likelihood.rows.reduce(_gram_times, working)
            if self.prior is not None:
                root, theta = self.prior.root, self.contrasts @ working
                product += self.contrasts.T @ (root.T @ (root @ theta.ravel())).reshape(self.shape)
            direction = product @ columns
        return float(linalg.norm(direction.ravel())) / self.total or 1.0

    def whitened(self) -> Array:
        """The columns on which the bound on the curvature is the identity."""
        used = self.likelihood.parameters.basis.identified | (self.prior is not None)
        gram, root = self.likelihood.rows.reduce(_weighted_gram), self._typical_prior_root()
        bound = self.row_curvature * gram + dense(root.T @ root)
        lengths = np.sqrt(np.where(used & (bound.diagonal() > 0), bound.diagonal(), np.inf))
        values, axes = np.linalg.eigh(bound / np.outer(lengths, lengths))
        kept = values > 1e-13 * values[-1]
        return axes[:, kept] / np.sqrt(values[kept]) / lengths[:, None]

    def rescaled(self, standardized: Matrix) -> Matrix:
        """For a model too wide to whiten: the columns on which that bound's diagonal is 1."""
        of_prior = ((self._typical_prior_root() @ standardized) ** 2).sum(axis=0)
        diagonal = self.row_curvature * self.total + of_prior
        return standardized @ sparse.diags_array(diagonal**-0.5)

    def _typical_prior_root(self) -> Matrix:
        if self.prior is None:
            return sparse.csr_array((1, self.shape[1]))
        return self.prior.root.reshape(-1, self.shape[1]) / np.sqrt(self.shape[0])


def full_batch(loss: CrossEntropy, columns: Matrix, rate: float) -> Iterator[Epoch]:
    """The textbook loop."""
    theta, step = np.zeros(loss.likelihood.size), loss.step(columns, rate)
    while True:
        yield (epoch := loss.at(theta))
        theta = theta + step(epoch.score)


def mini_batch(
    loss: CrossEntropy,
    columns: Matrix,
    rows: Block,
    size: int,
    rates: Iterable[float],
    seed: int | None,
) -> Iterator[Epoch]:
    """Each epoch shuffles the rows and steps once for each batch. The last batch may be short."""
    theta, rng = np.zeros(loss.likelihood.size), np.random.default_rng(seed)
    step = loss.step(columns)
    yield loss.at(theta)
    for rate in rates:
        order = rng.permutation(rows.size)
        for start in range(0, len(order), size):
            batch = rows.take(order[start : start + size])
            theta = theta + rate * step(loss.batch_score(theta, batch))
        yield loss.at(theta)


def accelerated(loss: CrossEntropy, columns: Matrix) -> Iterator[Epoch]:
    """Nesterov's momentum, dropped whenever it points uphill, so that the objective never rises."""
    step = loss.step(columns, 1 / loss.curvature_bound(columns))
    epoch, run = loss.at(np.zeros(loss.likelihood.size)), 0
    previous = epoch.theta
    while True:
        yield epoch
        plain = epoch.theta + step(epoch.score)
        run = run + 1 if epoch.score @ (plain - previous) > 0 else 1
        ahead = loss.at(plain + (run - 1) / (run + 2) * (plain - previous))
        if run > 1 and not ahead.objective <= epoch.objective * (1 + 1e-14):
            ahead, run = loss.at(plain), 1
        epoch, previous = ahead, plain


def one_block(loss: CrossEntropy, rows: Observations) -> Block:
    """All the rows, with each one's values adjacent, so that batches are quick to draw."""
    block = Block.of(loss.likelihood.parameters, rows, copy=rows.x.size <= _MOST_NUMBERS_COPIED)
    if isinstance(block.z, Dense):
        return block._replace(z=Dense(np.asfortranarray(block.z.zt)))
    return block


def safe_batch_rate(loss: CrossEntropy, columns: Matrix, rows: Block, size: int) -> float:
    """A batch can curve more than the whole, by as much as its longest row does."""
    parts = map(rows.take, spans(rows.size, 1_000_000 // rows.z.width))
    longest = max(p.weighted(np.square(columns.T @ p.z.dense()).sum(axis=0)).max() for p in parts)
    of_a_row = loss.row_curvature * longest * rows.size / loss.total
    return 1 / (loss.curvature_bound(columns) + of_a_row / size)


def _gram_times(block: Block, directions: Tensor) -> Tensor:
    return block.z.transpose_times(block.weighted(block.z.times(directions)))


def _weighted_gram(block: Block) -> Tensor:
    return block.z.gram(block.weights)
