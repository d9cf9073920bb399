"""Gradient descent on the mean cross-entropy. Each method yields the start of every epoch."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from probreg.array_types import Array, Tensor, dense
from probreg.backends.matrices import Dense
from probreg.data.schema import Observations
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood import kernels
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.limits import MAX_DENSE_COEFFICIENTS
from probreg.priors.gaussian import GaussianPrior
from probreg.threads import spans

_POWER_ITERATIONS = 20
_MOST_NUMBERS_COPIED = 20_000_000

Preconditioner = Callable[[Array], Array]


class Epoch(NamedTuple):
    """`objective` is `loss` plus the prior's penalty, and `gradient` is the objective's."""

    weights: Array
    loss: float
    objective: float
    gradient: Array


class CrossEntropy:
    """Minus the log-likelihood over n, as a function of the textbook's weight vectors.

    Two classes have one vector. K classes have K, and theta is their contrasts against the
    first, whose gradient is therefore minus the sum of the others'.
    """

    def __init__(self, likelihood: Likelihood, prior: GaussianPrior | None) -> None:
        self.likelihood = likelihood
        self.prior = None if prior is None else WorkingPrior.of(prior, likelihood.parameters)
        self.total = sum(likelihood.schema.class_weights)
        outcomes, terms = likelihood.schema.shape
        each = np.eye(outcomes + 1)
        self.contrasts = np.eye(1) if outcomes == 1 else each[1:] - each[0]
        self.shape = (self.contrasts.shape[1], terms)
        self.row_curvature = likelihood.parameters.family.largest_curvature or 0.0
        self._mean_loss = -self.contrasts.T / self.total

    def at(self, weights: Array) -> Epoch:
        theta = self.contrasts @ weights
        loglik, score = self.likelihood.rows.reduce(kernels.with_score, theta.ravel())
        loss = objective = -float(loglik) / self.total
        if self.prior is not None:
            objective -= float(self.prior.value(theta.ravel())) / self.total
        return Epoch(weights, loss, objective, self._gradient(theta, score))

    def batch_gradient(self, weights: Array, batch: Block) -> Array:
        """An unbiased estimate of the gradient, whatever the rows' own weights."""
        theta = self.contrasts @ weights
        batches = self.likelihood.schema.n_rows / len(batch.labels)
        return self._gradient(theta, kernels.score(batch, theta.ravel()) * batches)

    def _gradient(self, theta: Array, score: Array) -> Array:
        if self.prior is not None:
            score = score + self.prior.gradient(theta.ravel())
        return self._mean_loss @ score.reshape(theta.shape)

    def curvature_bound(self, precondition: Preconditioner = np.asarray) -> float:
        """The largest curvature anywhere, by power iteration. Its inverse is a safe step."""
        direction = np.random.default_rng(0).normal(size=self.shape)
        for _ in range(_POWER_ITERATIONS):
            direction /= linalg.norm(direction.ravel()) or 1
            product = self.row_curvature * self.likelihood.rows.reduce(_gram_times, direction)
            if self.prior is not None:
                root, theta = self.prior.root, self.contrasts @ direction
                product += self.contrasts.T @ (root.T @ (root @ theta.ravel())).reshape(theta.shape)
            direction = precondition(product)
        return float(linalg.norm(direction.ravel())) / self.total or 1.0

    def preconditioner(self) -> Preconditioner:
        """Multiplies by the inverse of the bound on the curvature, which whitens the terms.

        A wide model, whose columns are standardised, inverts only the diagonal.
        """
        terms = self.shape[1]
        used = self.likelihood.parameters.basis.identified | (self.prior is not None)
        root = sparse.csr_array((1, terms))
        if self.prior is not None:
            root = self.prior.root.reshape(-1, terms) / np.sqrt(len(self.contrasts))
        if self.likelihood.size > MAX_DENSE_COEFFICIENTS:
            diagonal = self.row_curvature * self.total + (root**2).sum(axis=0)
            return lambda gradient: gradient / diagonal
        gram = self.likelihood.rows.reduce(_weighted_gram)
        bound = self.row_curvature * gram + dense(root.T @ root)
        lengths = np.sqrt(np.where(used & (bound.diagonal() > 0), bound.diagonal(), np.inf))
        scales = np.outer(1 / lengths, 1 / lengths)
        inverse = scales * np.linalg.pinv(scales * bound, rtol=1e-13, hermitian=True)
        return lambda gradient: gradient @ inverse


def full_batch(loss: CrossEntropy, rate: float) -> Iterator[Epoch]:
    """The textbook loop."""
    weights = np.zeros(loss.shape)
    while True:
        epoch = loss.at(weights)
        yield epoch
        weights = weights - rate * epoch.gradient


def mini_batch(
    loss: CrossEntropy, rows: Block, size: int, rates: Iterable[float], seed: int | None
) -> Iterator[Epoch]:
    """Each epoch shuffles the rows and steps once for each batch. The last batch may be short."""
    weights, rng = np.zeros(loss.shape), np.random.default_rng(seed)
    yield loss.at(weights)
    for rate in rates:
        order = rng.permutation(len(rows.labels))
        for start in range(0, len(order), size):
            batch = rows.take(order[start : start + size])
            weights = weights - rate * loss.batch_gradient(weights, batch)
        yield loss.at(weights)


def accelerated(loss: CrossEntropy, precondition: Preconditioner) -> Iterator[Epoch]:
    """Nesterov's momentum, dropped whenever it points uphill, so that the objective never rises."""
    rate = 1 / loss.curvature_bound(precondition)
    epoch, run = loss.at(np.zeros(loss.shape)), 0
    previous = epoch.weights
    while True:
        yield epoch
        plain = epoch.weights - rate * precondition(epoch.gradient)
        run = run + 1 if np.vdot(epoch.gradient, plain - previous) < 0 else 1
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


def safe_batch_rate(loss: CrossEntropy, rows: Block, size: int) -> float:
    """A batch can curve more than the whole, by as much as its longest row does."""
    count, longest = len(rows.labels), 0.0
    for span in spans(count, 1_000_000 // rows.z.width):
        part = rows.take(span)
        squares = np.square(part.z.dense()).sum(axis=0)
        longest = max(longest, (squares if part.weights is None else squares * part.weights).max())
    of_a_row = loss.row_curvature * longest * count / loss.total
    return 1 / (loss.curvature_bound() + of_a_row / size)


def _gram_times(block: Block, directions: Tensor) -> Tensor:
    return block.z.transpose_times(block.weighted(block.z.times(directions)))


def _weighted_gram(block: Block) -> Tensor:
    return block.z.gram(block.weights)
