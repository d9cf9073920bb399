"""A family's class probabilities, averaged over a Normal population of group effects."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from probreg.array_types import Array, Tensor
from probreg.families.family import INFINITE_LOGIT, Family, Pairs

# The derivative by a variance divides by its root.
_LEAST_VARIANCE = 1e-10
_MOST_SDS = 6


def averaged(family: type[Family], loading: Array, points: int) -> type[Family]:
    """For predictions only. Effects are `loading` @ independent Normals of one variance.

    Two further logits follow the family's own, and that variance is their difference, so that an
    offset, which moves every logit, leaves it alone. Three Normals or more take `points` nodes.
    """

    def at_nodes(logits: Array) -> Iterator[tuple[float, Array, Array]]:
        """Each node's weight and logits, and how those move with the variance."""
        variance = logits[..., -2:-1, :] - logits[..., -1:, :]
        sd = np.sqrt(np.maximum(variance, _LEAST_VARIANCE))
        largest = np.ceil(4 * np.fmax.reduce(sd, axis=None, initial=0)) / 4
        nodes, weights = _normal_nodes(loading.shape[1], float(largest), points)
        for weight, node in zip(weights.tolist(), nodes @ loading.T, strict=True):
            direction = node[:, None].astype(logits.dtype)
            yield weight, logits[..., :-2, :] + sd * direction, direction / (2 * sd)

    class Averaged(Family):
        encode = staticmethod(family.encode)

        def log_prob(self) -> Tensor:
            terms = (
                np.log(w) + family(at, self.y).log_prob() for w, at, _ in at_nodes(self.logits)
            )
            return functools.reduce(np.logaddexp, terms)

        @classmethod
        def probabilities(cls, logits: Array) -> Array:
            return sum(weight * family.probabilities(at) for weight, at, _ in at_nodes(logits))  # type: ignore[return-value]

        @classmethod
        def log_probabilities(cls, logits: Array) -> Array:
            with np.errstate(divide="ignore"):
                return np.maximum(np.log(cls.probabilities(logits)), -INFINITE_LOGIT)

        @classmethod
        def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
            total: Any = 0
            rate: Any = 0
            of_variance = change[..., -2:-1, :] - change[..., -1:, :]
            for weight, at, by_variance in at_nodes(logits):
                p, moved = weight * family.probabilities(at), by_variance * of_variance
                total = total + p
                rate = rate + p * family.log_probability_derivative(at, change[..., :-2, :] + moved)
            return rate / np.where(total == 0, 1, total)

        @staticmethod
        def deciding_pairs(rates: Array) -> Pairs:
            return family.deciding_pairs(rates[:-2])

        @staticmethod
        def at_limit(logits: Tensor, signs: Tensor, xp: Any = np) -> Tensor:
            own = family.at_limit(logits[..., :-2, :], signs)
            return np.concatenate([own, logits[..., -2:, :]], axis=-2)

    return Averaged


@functools.lru_cache(maxsize=64)
def _normal_nodes(dimensions: int, sd: float, points: int) -> tuple[Array, Array]:
    """Nodes and weights for a standard Normal, where logits move by `sd` for each unit.

    For a logistic curve the trapezoid rule's error is about exp(-2π² / (sd × spacing)).
    """
    if not dimensions:
        return np.zeros((1, 0)), np.ones(1)
    if dimensions > 2:
        from scipy.stats import qmc

        half = special.ndtri(
            qmc.Sobol(dimensions, seed=0).random(max(points // 2, 256 * (dimensions > 30)))
        )
        half = np.linalg.qr(half)[0] * np.sqrt(len(half))
        return np.vstack([half, -half]), np.full(2 * len(half), 0.5 / len(half))
    spacing = min(0.8, 1.1 * dimensions / max(sd, 1))
    half_width = int(_MOST_SDS / spacing)
    nodes = spacing * (
        np.indices((2 * half_width + 1,) * dimensions).reshape(dimensions, -1).T - half_width
    )
    nodes = nodes[np.linalg.norm(nodes, axis=1) <= _MOST_SDS - (dimensions - 1)]
    return nodes, special.softmax(-np.square(nodes).sum(axis=1) / 2)
