"""Independent Bernoulli rows, given that they sum to k: the sets with several cases.

The indicator of S = k is the mean of ω^(S - k) over the roots of unity ω. So a mean given S = k
is a weighted sum of means under independent rows, with the complex chances p ω / (q + p ω) (Hong
2013). That takes no loop over rows, unlike the usual recursion. Adding a constant to a set's
logits changes nothing, and the one that makes S average k keeps the sum from cancelling.
"""

from functools import cached_property

import numpy as np
from scipy import special

from probreg.array_types import Array

# Each round cuts the error in the constant to a third or less.
CENTRING_ROUNDS = 8


def angles(sizes: Array, cases: Array) -> tuple[Array, Array]:
    """Of the roots of unity, and each one's share. One stands for its conjugate too.

    With M roots, S = k ± M passes for S = k. That is impossible, or by Bernstein's inequality it
    has a chance below exp(-45). M is odd, so that q + p ω is never 0.
    """
    variance = cases * (sizes - cases) / sizes
    reach = np.minimum(np.maximum(cases, sizes - cases), 16 + np.sqrt(225 + 90 * variance))
    count = int(reach.max() + 1) | 1
    steps = np.arange(count // 2 + 1)
    return 2 * np.pi * steps / count, np.where(steps, 2, 1) / count


class GivenTheSum:
    """`logits` is (..., sets, rows), with -inf where a set has fewer rows. `cases` is (sets,)."""

    def __init__(self, logits: Array, sizes: Array, cases: Array) -> None:
        self.logits, self.cases = _centred(logits, cases), cases
        self.p, self.q = special.expit(self.logits), special.expit(-self.logits)
        self._angles, self._shares = angles(sizes, cases)
        self._roots = np.exp(1j * self._angles)

    @cached_property
    def _factors(self) -> Array:
        """q + p ω, as (..., sets, rows, roots)."""
        factors = self.p[..., None] * (self._roots - 1)
        factors += 1
        return factors

    @cached_property
    def _terms(self) -> Array:
        turned_back = self._shares * np.exp(-1j * self.cases[:, None] * self._angles)
        return self._factors.prod(axis=-2) * turned_back

    @property
    def chance_of_the_sum(self) -> Array:
        """P(S = k), (..., sets)."""
        return self._terms.real.sum(axis=-1)

    @property
    def _weights(self) -> Array:
        return self._terms / self.chance_of_the_sum[..., None]

    def score(self, y: Array) -> Array:
        """y less the row's chance given the sum. A root moves p by p q (ω - 1) / (q + p ω)."""
        moves = (self._weights * (self._roots - 1))[..., None]
        p, q = self.p, self.q
        return np.where(y, q, -p) - p * q * (np.reciprocal(self._factors) @ moves)[..., 0].real

    def covariance(self, values: Array, weights: Array) -> Array:
        """Of the sum of the cases' `values`, (sets, rows, d), added over sets with `weights`."""
        variances, inverse = (self.p * self.q)[..., None], np.reciprocal(self._factors)
        total = variances.sum(axis=1, keepdims=True) + 1e-300
        values = values - (variances * values).sum(axis=1, keepdims=True) / total
        weighted, by_root = variances * values, self._weights[..., None]
        within = (inverse**2 @ (by_root * self._roots[:, None])).real
        means = (inverse.swapaxes(1, 2) @ weighted) * (self._roots - 1)[:, None]
        means -= (by_root * means).real.sum(axis=1, keepdims=True)
        weights, over = weights[:, None, None], ([0, 1], [0, 1])
        between = np.tensordot(weights * by_root * means, means, over).real
        return np.tensordot(weights * within * weighted, values, over) + between

    def simulate(self, rng: np.random.Generator) -> Array:
        """Draws independent rows until their sum is right, which is its likeliest value."""
        p = self.p.reshape(-1, self.p.shape[-1])
        cases = np.broadcast_to(self.cases, self.p.shape[:-1]).ravel()
        y, left = np.zeros(p.shape, dtype=bool), np.flatnonzero(~np.isnan(p).any(axis=1))
        while len(left):
            y[left] = tried = rng.random((len(left), p.shape[1])) < p[left]
            left = left[tried.sum(axis=1) != cases[left]]
        return y.reshape(self.p.shape)


def _centred(logits: Array, cases: Array) -> Array:
    """Less the constant at which the k likeliest rows' q add up to the other rows' p."""
    ordered, sets = -np.sort(-logits, axis=-1), np.arange(len(cases))
    middle = (ordered[..., sets, cases - 1] + ordered[..., sets, cases])[..., None] / 2
    is_top = np.arange(logits.shape[-1]) < cases[:, None]
    signs = np.where(is_top, -1, 1)
    # Without it P(S = k) is still at least 2 ** -rows.
    for _ in range(CENTRING_ROUNDS if logits.shape[-1] > 8 else 0):
        strays = special.expit(signs * (ordered - middle)) + 1e-300
        below, above = (np.vecdot(strays, side) for side in (~is_top, is_top))
        step = 2 / 3 * np.log(below / above)[..., None]
        middle = middle + step
        if not (step**2 * logits.shape[-1] > 4).any():
            break
    return logits - middle
