"""Each group's conditional mode, with what an interval for it needs. It is plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array, Matrix
from probreg.data.groups import GroupRows
from probreg.inference.marginal.likelihood import (
    MarginalLikelihood,
    effects_by_coefficients,
    through_the_rows,
)
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.likelihood.fewer_rows import distinct_keys
from probreg.likelihood.grouped.block import loading
from probreg.predictors.group_scales import GroupScales


class GroupPart(NamedTuple):
    """What the groups add to some logits, (logits, rows), at their conditional modes.

    `covariance` (logits, logits, rows) holds the parameters fixed, and `jacobian` (parameters,
    logits, rows) is by the fit's vector. With J that Jacobian plus the fixed part's, a logit's
    variance is `covariance` + J' V J, where V is the fit's covariance (Booth and Hobert 1998).
    """

    value: Array
    covariance: Array
    jacobian: Array


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """Vectors have the stacked terms in order, each as (channels, levels), raveled.

    `modes` and `jacobian` are of the effects b in working units. The conditional covariance of u
    is I - `explained`. It has the pairs of levels that share a fitted row, and takes others as
    independent. A level with no rows has the population's mean and covariance.
    """

    scales: GroupScales
    loading: Array
    root: Array
    modes: Array
    jacobian: Array
    explained: Matrix

    @classmethod
    def at(cls, likelihood: MarginalLikelihood, vector: Array) -> "GroupEffects":
        scales, to_logits = likelihood.scales, loading(likelihood.parameters)
        theta, root = likelihood.split(vector)
        parts = likelihood.rows.map(_of_run, theta, root, scales)
        places, values, pairs, explained = (
            np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
        )
        size = to_logits.shape[1] * sum(len(f.terms) * f.n_levels for f in scales.factors)
        whole = np.zeros((len(values), size))
        whole[:, places] = values
        matrix = sparse.csr_array((explained, tuple(pairs)), (size, size))
        return cls(scales, to_logits, root, whole[0], whole[1:], matrix)

    def of_rows(self, groups: Sequence[GroupRows]) -> GroupPart:
        """A factor adds nothing to a row whose code is negative."""
        counts = [len(factor.terms) for factor in self.scales.factors]
        is_known = np.repeat([each.codes >= 0 for each in groups], counts, axis=0)
        codes = [np.maximum(each.codes, 0) for each in groups]
        return self._part(self.scales.working_columns(groups) * is_known, codes)

    def of_term(self, term: int) -> GroupPart:
        """Each level's effect for one of the stacked terms, in the data's units."""
        own = next(f for f, terms in enumerate(self.scales.terms) if term < terms.stop)
        levels = np.arange(self.scales.factors[own].n_levels)
        codes = [levels * (f == own) for f in range(len(self.scales.factors))]
        return self._part(self.scales.transform[term][:, None], codes)

    def _part(self, x: Array, codes: Sequence[Array]) -> GroupPart:
        channels, spherical = self.loading.shape[1], self.root.T @ x
        places = np.concatenate(_places(self.scales, channels, codes))
        value = self.loading @ np.einsum("tn,tcn->cn", x, self.modes[places])
        jacobian = self.loading @ np.einsum("tn,ptcn->pcn", x, self.jacobian[:, places])
        first, second = np.broadcast_arrays(places[:, :, None, None], places)
        explained = self.explained[first.flatten(), second.flatten()].reshape(first.shape)
        covariance = np.eye(channels)[..., None] * (spherical**2).sum(axis=0)
        covariance = covariance - np.einsum("tn,tcsdn,sn->cdn", spherical, explained, spherical)
        return GroupPart(value, self.loading @ np.tensordot(self.loading, covariance, 1), jacobian)


def _places(scales: GroupScales, channels: int, codes: Sequence[Array]) -> list[Array]:
    """For each factor, where these levels' effects lie: (terms, channels, levels)."""
    places, end = [], 0
    for factor, own in zip(scales.factors, codes, strict=True):
        width = np.arange(len(factor.terms) * channels).reshape(-1, channels, 1)
        places.append(end + width * factor.n_levels + own)
        end += width.size * factor.n_levels
    return places


def _of_run(run: Run, theta: Array, root: Array, scales: GroupScales) -> tuple[Array, ...]:
    joint, cholesky = conditional_mode(run, theta, root)
    block, layout = run.block, run.block.layout
    # The mode keeps g'(û) = Λ' Z' score - û at 0, so it moves by H⁻¹ times the change in that.
    directions, pull = scales.root(np.eye(scales.size)), block.transpose_times(joint.score)
    direct = np.array([layout.scaled(each, joint.u) for each in directions])
    by_entry = np.array([layout.scaled(each.T, pull) for each in directions])
    by_entry -= joint.to_effects(through_the_rows(joint, direct)[1])
    by_theta = -layout.scaled(root.T, effects_by_coefficients(joint))
    values = layout.scaled(
        root, np.vstack([joint.u, cholesky.solve(np.vstack([by_theta, by_entry]))])
    )
    values[-len(direct) :] += direct

    places = np.concatenate(_places(scales, layout.channels, block.level_ids), axis=None)
    own = layout.by_row(places)
    pairs = np.array(np.broadcast_arrays(own[:, :, None, None], own)).reshape(2, -1)
    once = distinct_keys(pairs[0] * (places.max() + 1) + pairs[1])[0]
    pairs = pairs[:, once]
    return places, values, pairs, (pairs[0] == pairs[1]) - cholesky.row_covariance().ravel()[once]
