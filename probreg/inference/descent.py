"""Gradient descent on the mean cross-entropy. Each method yields the start of every epoch."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Dense
from probreg.data.schema import Observations
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood import kernels
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood
from probreg.predictors.parameters import Parameters
from probreg.priors.gaussian import GaussianPrior
from probreg.threads import spans

_POWER_ITERATIONS = 20
_MOST_NUMBERS_COPIED = 20_000_000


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
        likelihood.parameters.family.require("largest_curvature", "gradient_descent()")
        self.steepest = likelihood.parameters.family.largest_curvature or 0.0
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

    def curvature_bound(self, whitener: Array | None = None) -> float:
        """The largest curvature anywhere, by power iteration. Its inverse is a safe step."""
        shape = self.shape if whitener is None else (self.shape[0], whitener.shape[1])
        direction, largest = np.random.default_rng(0).normal(size=shape), 1.0
        for _ in range(_POWER_ITERATIONS):
            direction /= np.linalg.norm(direction)
            change = direction if whitener is None else direction @ whitener.T
            pushed = self.steepest * self.likelihood.rows.reduce(_gram_times, change)
            if self.prior is not None:
                root, theta = self.prior.root, self.contrasts @ change
                pushed += self.contrasts.T @ (root.T @ (root @ theta.ravel())).reshape(theta.shape)
            direction = (pushed if whitener is None else pushed @ whitener) / self.total
            if not (largest := float(np.abs(direction).max(initial=0))):
                return 1.0
            direction /= largest
        return largest * float(np.linalg.norm(direction))

    def whitener(self) -> Array:
        """(terms, rank): directions in which the bound on the curvature is about 1."""
        bound = self.steepest * self.likelihood.rows.reduce(_weighted_gram)
        used = self.likelihood.parameters.basis.identified
        if self.prior is not None:
            root, terms = sparse.csc_array(self.prior.root), self.shape[1]
            for start in range(0, root.shape[1], terms):
                of_outcome = root[:, start : start + terms]
                bound += (of_outcome.T @ of_outcome).toarray() / len(self.contrasts)
            used = np.ones(terms, dtype=bool)
        lengths = np.sqrt(bound.diagonal() / self.total)
        inverse = np.divide(1, lengths, out=np.zeros(len(used)), where=used & (lengths > 0))
        values, vectors = np.linalg.eigh(bound * np.outer(inverse, inverse) / self.total)
        kept = values > 1e-13 * values.max()
        return inverse[:, None] * vectors[:, kept] / np.sqrt(values[kept])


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


def accelerated(loss: CrossEntropy, rate: float, whitener: Array | None) -> Iterator[Epoch]:
    """Nesterov's momentum, dropped whenever it points uphill, so that the objective never rises."""
    metric = None if whitener is None else whitener @ whitener.T
    epoch, run = loss.at(np.zeros(loss.shape)), 0
    previous = epoch.weights
    while True:
        yield epoch
        gradient = epoch.gradient
        plain = epoch.weights - rate * (gradient if metric is None else gradient @ metric)
        run = run + 1 if np.vdot(gradient, plain - previous) < 0 else 1
        ahead = loss.at(plain + (run - 1) / (run + 2) * (plain - previous))
        if run > 1 and not ahead.objective <= epoch.objective * (1 + 1e-14):
            ahead, run = loss.at(plain), 1
        epoch, previous = ahead, plain


def one_block(parameters: Parameters, rows: Observations) -> Block:
    """All the rows, laid out for drawing batches."""
    block = Block.of(parameters, rows, copy=rows.x.size <= _MOST_NUMBERS_COPIED)
    return (
        block._replace(z=Dense(np.asfortranarray(block.z.zt)))
        if isinstance(block.z, Dense)
        else block
    )


def safe_batch_rate(loss: CrossEntropy, rows: Block, size: int) -> float:
    """A batch can curve more than the whole, by as much as its longest row does."""
    count, longest = len(rows.labels), 0.0
    for span in spans(count, 1_000_000 // rows.z.width):
        part = rows.take(span)
        squares = np.square(part.z.dense()).sum(axis=0)
        longest = max(longest, (squares if part.weights is None else squares * part.weights).max())
    return 1 / (loss.curvature_bound() + loss.steepest * longest * count / loss.total / size)


def _gram_times(block: Block, directions: Tensor) -> Tensor:
    return block.z.transpose_times(block.weighted(block.z.times(directions)))


def _weighted_gram(block: Block) -> Tensor:
    return block.z.gram(block.weights)
