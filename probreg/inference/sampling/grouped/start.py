"""Where both samplers start: the mode of the marginal posterior, by Laplace's approximation."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.data.design import Design
from probreg.data.frames.source import in_memory
from probreg.inference.marginal.likelihood import MarginalLikelihood
from probreg.inference.marginal.modes import Run, conditional_mode
from probreg.inference.marginal.search import climb
from probreg.inference.marginal.target import Target
from probreg.inference.mode import LogPosterior
from probreg.inference.sampling.grouped.density import Joint, Linearised
from probreg.inference.sampling.whitening import Whitened
from probreg.likelihood.grouped.block import GroupedBlock
from probreg.priors.groups import ScalesPrior


class Start(NamedTuple):
    """`covariance` is that of psi, and `whitened` is for the coefficients alone."""

    linearised: Linearised
    psi: Array
    covariance: Array
    whitened: Whitened

    @classmethod
    def of(cls, target: LogPosterior, design: Design, prior: ScalesPrior) -> "Start":
        way_out = "Use mle() or map(), or build the model on frame.compute()."
        rows = in_memory(design.observations, "A posterior with group-level effects", way_out)
        parameters, scales = target.likelihood.parameters, prior.scales
        ungrouped, entries = Whitened.at_mode(target, target.mode()), scales.start()
        theta, ordering = ungrouped.theta(np.zeros(parameters.size)), ungrouped.ordering
        entries[: scales.n_terms] = np.minimum(entries[: scales.n_terms], prior.sds)
        axes = np.eye(len(theta))
        if ordering is not None:
            # The gaps between cuts may only grow in proportion, which keeps them open.
            axes = linalg.orth(np.column_stack([linalg.null_space(ordering.slopes.T), theta]))
        axes = linalg.block_diag(axes, np.eye(scales.size))
        likelihood = MarginalLikelihood.of(parameters, rows, scales.factors, rows.groups)
        peak = climb(
            Target(likelihood, axes, False, (target.prior, prior)), np.append(theta, entries)
        )

        theta, root = likelihood.split(peak.vector)
        block = GroupedBlock.of(parameters, rows, rows.groups, scales)
        effects = block.layout.scaled(root, conditional_mode(Run(block), theta, root).joint.u)
        if ordering is not None:
            # The inverse of `ordered`.
            widening = np.log(-np.expm1(-ordering.gaps(theta) / ordering.scale))
            theta = theta + (ordering.scale * widening) @ ordering.directions
        joint = Joint(block, target.prior, prior, ordering)
        linearised = joint.linearised(np.append(effects, theta)[None, None])

        psi, jacobian = scales.phi(peak.vector[len(theta) :])
        psi[: scales.n_terms] = np.exp(psi[: scales.n_terms] / 3)
        jacobian[: scales.n_terms] *= psi[: scales.n_terms, None] / 3
        spread = jacobian @ peak.root[len(theta) :]
        axes = linearised.given(psi[None]).factor.border[0, -len(theta) :, -len(theta) :]
        return cls(linearised, psi, spread @ spread.T, Whitened.of(target, theta, axes, ordering))
