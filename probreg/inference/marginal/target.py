"""What a search maximises, a marginal likelihood or posterior, and what it finds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.inference.marginal.likelihood import LARGEST_SD, MarginalLikelihood
from probreg.inference.optimise.objective import WorkingPrior
from probreg.likelihood.likelihood import Evaluation
from probreg.priors.groups import ScalesPrior

# The counts of nodes to try, by the integral's dimensions.
_LADDER = {
    1: (5, 7, 11, 15, 21, 31, 45, 65, 101, 151, 225, 301),
    2: (5, 7, 11, 15, 21, 31, 45, 65, 101),
}
# A rule is exact if the next one moves the log-likelihood, and the estimates in standard errors,
# by less than these.
_EXACT_VALUE, _EXACT_SHIFT = 1e-4, 2e-3
# A search ends with one Newton step, once that is shorter than twice this.
LAST_STEP = 4e-4


@dataclass(frozen=True, eq=False)
class Target:
    """A marginal likelihood, and any priors, along the columns of `axes`.

    If it `adapts`, the likelihood's nodes are raised until they are enough.
    """

    likelihood: MarginalLikelihood
    axes: Array
    adapts: bool
    priors: tuple[WorkingPrior, ScalesPrior] | None = None

    def evaluate(self, vector: Array) -> Evaluation:
        return self.with_priors(vector, self.likelihood.evaluate(vector))

    def with_priors(self, vector: Array, of_likelihood: Evaluation) -> Evaluation:
        if self.priors is None:
            return of_likelihood
        (on_theta, on_scales), (value, gradient, information) = self.priors, of_likelihood
        theta, entries = vector[: len(on_theta.mean)], vector[len(on_theta.mean) :]

        def of_scales(entries: Array) -> tuple[float, Array]:
            with np.errstate(divide="ignore", invalid="ignore"):
                phi, jacobian = on_scales.scales.phi(entries)
                return float(on_scales.value(phi)), on_scales.gradient(phi) @ jacobian

        log_prior, slope = of_scales(entries)
        if not np.isfinite(value := value + log_prior + float(on_theta.value(theta))):
            return Evaluation(-np.inf, gradient)
        if information is not None:
            steps = 1e-6 * np.diag(np.abs(entries[on_scales.scales.positions[0]]))
            bends = np.array([(slope - of_scales(entries + h)[1]) / h.sum() for h in steps])
            information = information + linalg.block_diag(on_theta.precision, (bends + bends.T) / 2)
        return Evaluation(value, gradient + np.append(on_theta.gradient(theta), slope), information)

    def rough_root(self, vector: Array) -> Array:
        """Columns that span the axes, and are about one standard error long."""
        information = self.likelihood.rough_information(vector)
        if self.priors is not None:
            on_theta, on_scales = self.priors
            of_scales = on_scales.scales.phi(vector[len(on_theta.mean) :])[1]
            information += linalg.block_diag(on_theta.precision, of_scales.T @ of_scales)
        information = self.axes.T @ information @ self.axes
        information += np.diag(1e-11 * information.diagonal() + 1e-12)
        return linalg.solve_triangular(linalg.cholesky(information), self.axes.T, trans="T").T

    def with_nodes(self, nodes: int) -> "Target":
        return replace(self, likelihood=self.likelihood.with_nodes(nodes))

    @property
    def finer_nodes(self) -> list[int]:
        """The counts still to try. The last only ever judges the one before it."""
        ladder = _LADDER[self.likelihood.dimensions or 1] if self.adapts else ()
        return [each for each in ladder if each > self.likelihood.nodes]

    def refined(self, vector: Array, here: Evaluation, root: Array) -> "Refined":
        """With enough nodes for this point, or with the most that are allowed."""
        target, error, has_enough, ladder = self, np.nan, False, self.finer_nodes
        for nodes in ladder:
            finer = self.with_nodes(nodes)
            better = finer.evaluate(vector)
            error, shift = abs(better.value - here.value), (better.gradient - here.gradient) @ root
            if (has_enough := is_exact(here.value, error, shift)) or nodes == ladder[-1]:
                break
            target, here = finer, better
        return Refined(target, here, error, has_enough)

    def length(self, step: Array) -> float:
        """In the logits' units."""
        return float(np.abs(step / self.likelihood.units).max())

    def bend(self, vector: Array, step: Array, root: Array) -> float:
        """About the share by which a step changes the information, whose inverse has this root.

        That is its length, but near an sd of 0 the likelihood bends within a standard error.
        """
        first, scales = self.likelihood.parameters.size, self.likelihood.scales
        sds = np.abs(vector[first:][scales.positions[0]])
        widths = 2 * np.maximum(sds, np.sqrt(np.vecdot(root[first:], root[first:])))
        # A scale that is held at 0 has no width, and takes no step.
        widths[widths == 0] = 1
        return max(self.length(step), float((np.abs(step[first:]) / widths).max()))


class Refined(NamedTuple):
    target: Target
    here: Evaluation
    error: float
    is_exact: bool


@dataclass(frozen=True, eq=False)
class Peak:
    """`root @ root.T` is the inverse of the information, leaving out the `flat` columns.

    `error` is the change in `value` with more nodes, or NaN where the nodes were fixed. `is_exact`
    says that they adapted, and did not run out.
    """

    target: Target
    vector: Array
    value: float
    root: Array
    flat: Array
    error: float
    is_exact: bool


def is_exact(value: float, error: float, shift: Array) -> bool:
    """Of a rule that the next one moves by `error` in value, and by `shift` in standard errors."""
    allowed = _EXACT_VALUE + 1e-8 * abs(value)
    return bool(error < allowed and np.linalg.norm(shift) < _EXACT_SHIFT)


def runs_off(target: Target, vector: Array) -> bool:
    return target.likelihood.largest_sd(vector) > LARGEST_SD
