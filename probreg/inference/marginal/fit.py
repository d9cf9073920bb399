"""The MLE and the MAP of a model with group-level effects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from probreg.array_types import Array, dense
from probreg.errors import DataError
from probreg.inference.marginal.likelihood import MarginalLikelihood
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.inference.marginal.search import climb, no_maximum
from probreg.inference.marginal.target import Peak, Target
from probreg.inference.mle import Subspace, Supremum, supremum
from probreg.inference.optimise.objective import Penalised, WorkingPrior
from probreg.inference.optimise.optimiser import maximise
from probreg.inference.separation.directions import Separation
from probreg.inference.separation.search import completed
from probreg.limits import check_dense
from probreg.priors.groups import ScalesPrior

# An entry of the root is 0 if it is within this many standard errors of 0.
_ON_THE_BOUNDARY = 1e-3


@dataclass(frozen=True, eq=False)
class MarginalFit:
    """`vector` is theta and then the scales' entries, and `covariance` is of both.

    They are zero for aliased and separating directions, as in `MaximumLikelihood`, and for entries
    on the boundary. `loglik` leaves out any prior. `peak` refers to the rows.
    """

    vector: Array
    covariance: Array
    loglik: float
    separation: Separation | None
    peak: Peak

    @property
    def likelihood(self) -> MarginalLikelihood:
        """With the nodes that were used, and in the limit of any separation."""
        return self.peak.target.likelihood

    @property
    def theta(self) -> Array:
        return self.vector[: self.likelihood.parameters.size]

    @property
    def entries(self) -> Array:
        return self.vector[self.likelihood.parameters.size :]

    @property
    def boundary(self) -> Array:
        """For each term, whether its sd is 0 or the terms before it determine its effects."""
        return self.entries[: self.likelihood.scales.n_terms] == 0

    @property
    def is_identified(self) -> bool:
        """False if other sds and correlations fit equally well."""
        return not self.peak.flat.any()


def marginal_mle(likelihood: MarginalLikelihood, nodes: int | None = None) -> MarginalFit:
    """With nodes=None it is exact where quadrature is feasible, and Laplace's elsewhere."""
    check_dense(likelihood.parameters.size, "maximum likelihood")
    _check_mixed(likelihood)
    ungrouped = likelihood.ungrouped()
    top = supremum(ungrouped, likelihood.parameters.start(), roughly=True)
    peak = climb(_target(likelihood, nodes, top), _start(likelihood, top.optimum.theta))
    # Where the sd has no finite estimate, too few nodes make a false peak.
    if peak.target.adapts and not peak.is_exact:
        limit = peak.target.likelihood
        if not limit.rows.reduce(_mispredicted, *limit.split(peak.vector)):
            raise no_maximum()
    separation = top.separation and completed(top.separation, ungrouped)
    return MarginalFit(*_tidied(peak), peak.value, separation, peak)


def marginal_map(
    likelihood: MarginalLikelihood,
    prior: WorkingPrior,
    scales_prior: ScalesPrior,
    nodes: int | None = None,
) -> MarginalFit:
    """The mode of the density in theta, log σ and atanh ρ."""
    check_dense(likelihood.parameters.size, "a model with group-level effects")
    theta = maximise(Penalised(likelihood.ungrouped(), prior), likelihood.parameters.start()).theta
    start, scales = _start(likelihood, theta), likelihood.scales
    sds = start[len(theta) :][: scales.n_terms]
    np.minimum(sds, scales_prior.sds, out=sds)
    counted, adapts = _with_nodes(likelihood, nodes)
    peak = climb(Target(counted, np.eye(len(start)), adapts, (prior, scales_prior)), start)
    theta, entries = np.split(peak.vector, [len(theta)])
    log_prior = float(prior.value(theta) + scales_prior.value(scales.phi(entries)[0]))
    return MarginalFit(*_tidied(peak), peak.value - log_prior, None, peak)


def held_maximum(
    likelihood: MarginalLikelihood, fit: MarginalFit, held: Array, values: Array | float = 0.0
) -> MarginalFit:
    """The MLE where `held @ theta` has these values. `likelihood` is what `fit` was given.

    `held` has independent rows, as for `supremum`. The separation's cone is not completed.
    """
    free = likelihood.parameters.identified
    start = likelihood.parameters.start() * free
    start[free] += np.linalg.lstsq(held[:, free], values - held @ start)[0]
    top = supremum(likelihood.ungrouped(), start, held)
    nodes = None if fit.peak.target.adapts else fit.likelihood.nodes
    peak = climb(_target(likelihood, nodes, top), _start(likelihood, top.optimum.theta))
    return MarginalFit(*_tidied(peak), peak.value, top.separation, peak)


def loglik_without(fit: MarginalFit, terms: Sequence[int]) -> float:
    """The maximum where these stacked terms do not vary, by the same kind of integration."""
    target, first = fit.peak.target, len(fit.theta)
    held = np.append(np.zeros(first, dtype=bool), fit.likelihood.scales.entries_of(terms))
    axes = target.axes[:, ~target.axes[held].any(axis=0)]
    start = _start(fit.likelihood, fit.theta) * ~held
    if held[first:].all():
        return Subspace(axes[:first]).maximise(fit.likelihood.ungrouped(), fit.theta).value
    likelihood = fit.likelihood.with_nodes(1) if target.adapts else fit.likelihood
    return climb(Target(likelihood, axes, target.adapts), start).value


def _with_nodes(
    likelihood: MarginalLikelihood, nodes: int | None
) -> tuple[MarginalLikelihood, bool]:
    """The likelihood to start with, and whether its nodes adapt."""
    adapts = nodes is None and likelihood.dimensions is not None
    return likelihood.with_nodes(1 if nodes is None else nodes), adapts


def _target(likelihood: MarginalLikelihood, nodes: int | None, top: Supremum) -> Target:
    """The directions that separate the ungrouped model do so whatever the group effects are."""
    axes = np.eye(len(likelihood.units))
    if top.subspace.axes is not None:
        axes = linalg.block_diag(dense(top.subspace.axes), np.eye(likelihood.scales.size))
    counted, adapts = _with_nodes(likelihood.at_limit(top.separation), nodes)
    return Target(counted, axes, adapts)


def _start(likelihood: MarginalLikelihood, theta: Array) -> Array:
    return np.append(theta, likelihood.scales.start())


def _tidied(peak: Peak) -> tuple[Array, Array]:
    """The vector and its covariance, with exact zeros on the boundary and no negative diagonal."""
    likelihood = peak.target.likelihood
    first, columns = likelihood.parameters.size, likelihood.scales.positions[1]
    entries, errors = peak.vector[first:], np.linalg.norm(peak.root[first:], axis=1)
    is_zero = np.abs(entries) < _ON_THE_BOUNDARY * np.minimum(errors, likelihood.scales.units)
    is_zero &= is_zero[columns] & (peak.target.priors is None)
    signs = np.append(np.ones(first), np.where(is_zero, 0, np.copysign(1, entries[columns])))
    root = signs[:, None] * peak.root[:, ~peak.flat]
    return signs * peak.vector + 0.0, root @ root.T


def _mispredicted(run: Run, theta: Array, root: Array) -> int:
    return int((conditional_mode(run, theta, root).joint.rows.log_prob() < np.log(0.5)).sum())


def _check_mixed(likelihood: MarginalLikelihood) -> None:
    mixed = likelihood.rows.reduce(_mixed_levels)
    for factor, count in zip(likelihood.scales.factors, mixed, strict=True):
        if not count and "Intercept" in factor.terms:
            raise DataError(
                f"No level of {factor.name!r} has two different outcomes, so the data cannot give "
                "its sd a finite estimate. If each level is one row, leave that term out. "
                "Otherwise analyse one row for each level, or use map() or posterior()."
            )


def _mixed_levels(run: Run) -> Array:
    """For each factor, how many levels have more than one class."""
    labels = run.block.fixed.labels.astype(float)
    sums = (each.sum(labels ** np.arange(3)[:, None]) for each in run.block.layout.levels)
    return np.array([(count * squares > total**2).sum() for count, total, squares in sums])
