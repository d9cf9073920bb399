"""The marginal log-likelihood, as a function of one vector: theta, then the scales' entries."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.backends.rows import MemoryRows, PartitionedRows, Rows
from probreg.data.frames.moments import Moments
from probreg.data.frames.source import Source, in_memory
from probreg.data.groups import GroupFactor, GroupRows
from probreg.data.schema import Observations
from probreg.errors import DataError, check_count
from probreg.inference.marginal.laplace import laplace, with_gradient
from probreg.inference.marginal.modes import Joint, NoMode, Run, conditional_mode
from probreg.inference.marginal.quadrature import gauss_hermite, quadrature
from probreg.inference.separation.directions import Separation
from probreg.likelihood.grouped.block import GroupedBlock, chain_of, loading
from probreg.likelihood.grouped.layout import joined
from probreg.likelihood.grouped.shuffle import by_whole_groups
from probreg.likelihood.likelihood import Evaluation, Likelihood
from probreg.predictors.group_scales import GroupScales
from probreg.predictors.parameters import Parameters
from probreg.threads import thread_map

MAX_NODES = 301
# At such an sd a group's outcomes are all but certain, and it counts as infinite.
LARGEST_SD = 100.0
_LOGITS_IN_A_RUN = 20_000
_ONE_RUN_IN = 16


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """`rows` holds `Run`s. `nodes` is the count in each dimension, and 1 is Laplace's.

    `dimensions` is that of the integral for quadrature, or None where only Laplace is feasible.
    """

    parameters: Parameters
    scales: GroupScales
    rows: Rows
    n_rows: int
    dimensions: int | None
    nodes: int = 1

    @classmethod
    def of(
        cls,
        parameters: Parameters,
        rows: Observations,
        factors: Sequence[GroupFactor],
        groups: Sequence[GroupRows],
    ) -> "MarginalLikelihood":
        scales = GroupScales.of(factors, groups, rows.weights)
        chain = chain_of(groups, scales)
        runs = make_runs(parameters, rows, groups, scales, chain)
        return cls(
            parameters, scales, runs, len(rows.labels), _dimensions(parameters, scales, chain)
        )

    @classmethod
    def of_source(cls, parameters: Parameters, source: Source) -> "MarginalLikelihood":
        """Of Observations, wherever they live. On Dask one factor is the most."""
        schema = parameters.schema
        factors = [each.factor for each in schema.groups]
        if source.is_local or len(factors) > 1:
            what = "A model with more than one grouping factor"
            rows = in_memory(source, what, "Keep one factor, or pass the frame's .compute().")
            return cls.of(parameters, rows._replace(groups=()), factors, rows.groups)
        moments = source.collect(lambda rows: Moments.of(rows.groups[0].x, rows.weights))
        scales = GroupScales.of_moments(factors, Moments.merge(moments))

        def runs(rows: Observations) -> MemoryRows:
            return make_runs(parameters, rows._replace(groups=()), rows.groups, scales, (0,))

        parts = PartitionedRows(by_whole_groups(source, schema.n_rows, runs))
        return cls(parameters, scales, parts, schema.n_rows, _dimensions(parameters, scales, (0,)))

    def with_nodes(self, nodes: int) -> "MarginalLikelihood":
        check_count("nodes", nodes)
        if nodes > 1 and self.dimensions is None:
            raise DataError(
                "Quadrature needs one grouping factor with at most two effects a group, counting "
                "each logit of a softmax, or two nested intercepts. For this model leave out "
                "nodes=, which gives Laplace's approximation, or use posterior()."
            )
        if nodes > MAX_NODES:
            raise DataError(f"nodes must be {MAX_NODES} at most, not {nodes}.")
        return replace(self, nodes=int(nodes))

    def ungrouped(self) -> Likelihood:
        """With every sd at 0."""
        return Likelihood(self.parameters, self.rows.transformed(_fixed_part), self.n_rows)

    def sample(self) -> "MarginalLikelihood | None":
        """Of a few of the runs, where memory holds many."""
        if not isinstance(self.rows, MemoryRows) or len(self.rows.blocks) < _ONE_RUN_IN:
            return None
        runs = [Run(run.block) for run in self.rows.blocks[_ONE_RUN_IN // 2 :: _ONE_RUN_IN]]
        return replace(self, rows=MemoryRows(runs), n_rows=sum(r.block.fixed.size for r in runs))

    def at_limit(self, separation: Separation | None) -> "MarginalLikelihood":
        """Far along the directions that separate the fixed part."""
        if separation is None:
            return self

        def changed(run: Run) -> Run:
            return Run(replace(run.block, fixed=separation.at_limit(run.block.fixed)))

        return replace(self, rows=self.rows.transformed(changed))

    @cached_property
    def units(self) -> Array:
        """For each entry of the vector, a change that moves the logits by about 1."""
        return np.append(np.ones(self.parameters.size), self.scales.units)

    def split(self, vector: Array) -> tuple[Array, Array]:
        """theta and the root."""
        return vector[: self.parameters.size], self.scales.root(vector[self.parameters.size :])

    def flat(self, by_theta: Array, by_root: Array) -> Array:
        """The transpose of `split`."""
        return np.append(by_theta, by_root[self.scales.positions])

    def evaluate(self, vector: Array) -> Evaluation:
        """The value and its exact gradient. Outside the model the value is -inf."""
        if self.largest_sd(vector) < 10 * LARGEST_SD:
            with contextlib.suppress(NoMode, linalg.LinAlgError), np.errstate(all="ignore"):
                value, *gradient = self.rows.reduce(_evaluate, *self.split(vector), self.nodes)
                if np.isfinite(value):
                    return Evaluation(float(value), self.flat(*gradient))
        return Evaluation(-np.inf, np.zeros(len(vector)))

    def largest_sd(self, vector: Array) -> float:
        """Roughly, in the logits' units."""
        return float(np.abs(vector[self.parameters.size :] / self.scales.units).max())

    def rough_information(self, vector: Array) -> Array:
        """That of the linear mixed model which matches the rows at the mode."""
        directions = self.scales.root(np.eye(self.scales.size))
        of_theta, of_entries = self.rows.reduce(_rough_information, *self.split(vector), directions)
        # It vanishes at the boundary, where the true information does not.
        return linalg.block_diag(of_theta, of_entries + np.diag(self.scales.units**-2.0))


def _dimensions(parameters: Parameters, scales: GroupScales, chain: tuple[int, ...]) -> int | None:
    dimensions = scales.n_terms * loading(parameters).shape[1]
    return dimensions if dimensions <= 2 and len(chain) == len(scales.factors) else None


def make_runs(
    parameters: Parameters,
    rows: Observations,
    groups: Sequence[GroupRows],
    scales: GroupScales,
    chain: tuple[int, ...],
) -> MemoryRows:
    """Cache-sized runs of whole outermost groups. Crossed factors tie all the rows into one."""
    logits = len(rows.labels) * parameters.predictor.shape[0]
    count = round(logits / _LOGITS_IN_A_RUN) if len(chain) == len(groups) else 1
    if count <= 1:
        return MemoryRows([Run(GroupedBlock.of(parameters, rows, groups, scales, chain))])
    codes = groups[chain[-1]].codes
    sizes = np.bincount(codes)
    run_of = ((sizes.cumsum() - sizes) * count // len(codes)).astype(np.uint16)[codes]
    members = np.split(np.argsort(run_of, kind="stable"), np.bincount(run_of).cumsum())

    def run(chosen: Array) -> Run:
        own = [each.take(chosen) for each in groups]
        block = GroupedBlock.of(parameters, rows.take(chosen), own, scales, chain)
        return Run(replace(block, order=chosen[block.order]))

    return MemoryRows(thread_map(run, [each for each in members if len(each)]))


def _fixed_part(run: Run) -> object:
    return run.block.fixed


def _evaluate(run: Run, theta: Array, root: Array, nodes: int) -> tuple[float, Array, Array]:
    mode, layout = conditional_mode(run, theta, root), run.block.layout
    if nodes == 1:
        return with_gradient(mode, laplace(mode))
    return with_gradient(mode, quadrature(mode, gauss_hermite(nodes, layout.widths[0])))


def _rough_information(
    run: Run, theta: Array, root: Array, directions: Array
) -> tuple[Array, Array]:
    """X' V⁻¹ X, and for the scales the average information of Gilmour and others (1995)."""
    joint, cholesky = conditional_mode(run, theta, root)
    block, layout = run.block, run.block.layout
    explained = cholesky.whiten(layout.scaled(root.T, effects_by_coefficients(joint)))
    of_theta = block.fixed.predictor.information(block.fixed.z, joint.curvature)
    pull = block.transpose_times(joint.score)
    moves = [layout.scaled(e, joint.u) + layout.scaled(root @ e.T, pull) for e in directions]
    changes, curved = through_the_rows(joint, np.array(moves))
    absorbed = cholesky.whiten(joint.to_effects(curved))
    of_entries = np.tensordot(changes, block.to_channels(curved), ((1, 2), (1, 2)))
    return of_theta - explained @ explained.T, (of_entries - absorbed @ absorbed.T) / 2


def effects_by_coefficients(joint: Joint) -> Array:
    """X' W Z, (coefficients, effects)."""
    block, loaded = joint.block, joint.loaded
    parts = (block.with_coefficients(loaded, *each) for each in enumerate(block.layout.terms))
    return joined([part.reshape(-1, part.shape[-1]) for part in parts], axis=0).T


def through_the_rows(joint: Joint, effects: Array) -> tuple[Array, Array]:
    """For a batch of b: Z b in each channel, and W Z b for each logit."""
    block = joint.block
    changes = block.by_channel(effects)
    return changes, np.einsum("cln,ecn->eln", joint.loaded, changes)
