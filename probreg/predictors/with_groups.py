"""Predictors for predictions with group-level effects, each built on that of the fixed part."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.matrices import Columns
from probreg.predictors.by_class import ByClass


@dataclass(frozen=True)
class WithVariance(ByClass):
    """Gives the two further logits of `families.averaged`: the groups' variance, and zero.

    A row's variance x' Σ x is linear in Σ. So Z gains a column for each product of two group
    terms, and theta gains those entries of Σ. Anything after them, up to `size`, is ignored.
    """

    fixed: ByClass
    size: int

    @property
    def columns(self) -> Array:
        used = np.append(self.fixed.columns, np.arange(self.fixed.shape[1], self.shape[1]))
        return np.pad(used, (0, self.size - len(used)))

    def matrix(self, theta: Tensor) -> Tensor:
        (logits, width), count = self.fixed.shape, len(self.fixed.columns)
        matrix = np.zeros((*theta.shape[:-1], *self.shape), theta.dtype)
        matrix[..., :logits, :width] = self.fixed.matrix(theta[..., :count])
        matrix[..., logits, width:] = theta[..., count : count + self.shape[1] - width]
        return matrix

    def gradient(self, by_entry: Tensor) -> Tensor:
        logits, width = self.fixed.shape
        parts = [self.fixed.gradient(by_entry[..., :logits, :width]), by_entry[..., logits, width:]]
        ignored = np.zeros((*by_entry.shape[:-2], self.size - sum(p.shape[-1] for p in parts)))
        return np.concatenate([*parts, ignored], axis=-1)


@dataclass(frozen=True)
class WithEffects(ByClass):
    """Adds `effects(theta)`, which is linear, to the first `count` logits of some given rows."""

    inner: ByClass
    count: int
    effects: Callable[[Array], Array]

    def logits(self, z: Columns, theta: Tensor) -> Tensor:
        logits = self.inner.logits(z, theta[..., : len(self.inner.columns)])
        logits[..., : self.count, :] += self.effects(theta)
        return logits
