"""What a fit knows of its group-level effects.

Each group's own effects come in two forms, which answer the same two questions: `of_term` gives a
quantity for a table, and `added_to` gives what some rows' known groups add to their logits.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.data.groups import GroupRows
from probreg.inference.marginal.effects import GroupEffects, GroupPart
from probreg.predictors.group_scales import GroupScales
from probreg.results.uncertainty import DeltaMethod, Linearised, Uncertainty

_EFFECTS_AT_ONCE = 1_000_000

# A linear map from a batch of vectors to what the groups add to the logits, (..., logits, rows).
Addition = Callable[[Array], Array]


class _TermAtItsMode(NamedTuple):
    part: GroupPart

    def linearised(self, vector: Array) -> Linearised:
        """Besides moving with the parameters, an effect has an error of its own."""
        value, covariance, jacobian = self.part
        own = np.sqrt(np.maximum(np.einsum("jjn->jn", covariance), 0))[None]
        return Linearised(value, lambda d: np.concatenate([np.tensordot(d, jacobian, 1), own]))


@dataclass(frozen=True, eq=False)
class Modes:
    """A point fit's conditional modes, with the errors of Booth and Hobert (1998)."""

    effects: GroupEffects

    rows_at_once = sys.maxsize

    def of_term(self, term: int) -> Any:
        return _TermAtItsMode(self.effects.of_term(term))

    def added_to(self, point: Any, size: int, rows: Sequence[GroupRows]) -> tuple[Any, Addition]:
        """The vector starts with `size` coefficients and ends with the scales' entries.

        It gains a 1 for the modes themselves, and a standard Normal error for each logit.
        """
        value, covariance, jacobian = self.effects.of_rows(rows)
        moving = np.r_[:size, len(point.theta) - self.effects.scales.size : len(point.theta)]
        variances, axes = np.linalg.eigh(covariance.T)
        errors = (axes * np.sqrt(np.maximum(variances, 0))[:, None]).T
        constant = value - np.tensordot(point.theta[moving], jacobian, 1)
        matrix = np.concatenate([jacobian, constant[None], errors])
        added = np.arange(len(errors) + 1)
        extended = DeltaMethod(
            np.append(point.theta, added == 0),
            linalg.block_diag(point.covariance, np.diag(added > 0)),
        )
        used = np.append(moving, len(point.theta) + added)
        return extended, lambda vectors: np.tensordot(vectors[..., used], matrix, 1)


class _DrawnTerm(NamedTuple):
    draws: Array

    def values(self, vectors: Array) -> Array:
        return self.draws.T


@dataclass(frozen=True, eq=False)
class EffectDraws:
    """A posterior's effects in the data's units: (draws, levels, terms, logits) for each factor.

    An ordered outcome's logits share one effect.
    """

    by_factor: tuple[Array, ...]

    def of_term(self, term: int) -> Any:
        terms = [each[:, :, own] for each in self.by_factor for own in range(each.shape[2])]
        return _DrawnTerm(terms[term])

    @property
    def rows_at_once(self) -> int:
        """Each row takes a copy of its groups' effects under every draw."""
        return max(1, _EFFECTS_AT_ONCE // max(each[:, 0].size for each in self.by_factor))

    def of_factor(self, factor: int, rows: GroupRows, draws: slice) -> Array:
        """(draws, logits, rows): what the rows' groups add, where they are known."""
        effects = self.by_factor[factor][draws, np.maximum(rows.codes, 0)]
        return np.einsum("dntl,nt->dln", effects, rows.x * (rows.codes >= 0)[:, None])

    def on_rows(self, rows: Sequence[GroupRows], draws: slice = slice(None)) -> Any:
        return sum(self.of_factor(f, each, draws) for f, each in enumerate(rows))

    def added_to(self, draws: Any, size: int, rows: Sequence[GroupRows]) -> tuple[Any, Addition]:
        """Each vector gains its draw's effects on these rows."""
        total = self.on_rows(rows)
        first, shape = draws.vectors.shape[1], total.shape[1:]
        extended = replace(draws, vectors=np.hstack([draws.vectors, total.reshape(len(total), -1)]))
        return extended, lambda vectors: vectors[..., first:].reshape(-1, *shape)


@dataclass(frozen=True, eq=False)
class GroupEstimates:
    """`uncertainty` is of one vector: theta, and then the entries of the `scales`.

    `effects` has each group's own, if they are at hand.
    """

    scales: GroupScales
    uncertainty: Uncertainty
    effects: Modes | EffectDraws | None = None

    @property
    def entries(self) -> Array:
        """(vectors, scales)."""
        return self.uncertainty.vectors[:, -self.scales.size :]


class Integration(NamedTuple):
    """How a point fit integrated over the groups: by `nodes` in each dimension, 1 being Laplace's.

    An inexact rule may miss the log-likelihood by about `loglik_error`, and the estimates by
    about `standard_errors`. `is_identified` is false if other sds fit equally well.
    """

    nodes: int
    is_exact: bool
    loglik_error: float | None
    standard_errors: float | None
    is_identified: bool
