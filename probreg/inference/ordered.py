"""Keeps an ordered outcome's curves from crossing, where `each_cut` gives them different slopes.

The gap between two neighbouring logits of a row is linear in theta, so the thetas with no negative
gap form a cone.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, optimize

from probreg.array_types import Array
from probreg.families.cumulative import InOrder, crosses
from probreg.inference.optimise.objective import Objective
from probreg.inference.optimise.optimiser import Optimum, Point
from probreg.inference.separation.directions import Separation
from probreg.inference.separation.search import in_the_limit
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood

# The share of the starting gaps that is kept, so that rounding cannot make one negative.
_MARGIN = 1e-8
_MOST_STEPS = 200


def kept_in_order(likelihood: Likelihood) -> Likelihood:
    """Zero wherever the logits of any row are out of order."""
    return replace(likelihood, rows=likelihood.rows.transformed(_in_order))


def _in_order(block: Block) -> Block:
    return block._replace(family=InOrder)


def curves_cross(likelihood: Likelihood, theta: Array, separation: Separation | None) -> bool:
    """At any of the rows, in the limit of any separation."""
    rows = likelihood.rows if separation is None else in_the_limit(likelihood, separation).rows
    return any(rows.map(lambda block: crosses(block.logits(theta)).any()))


def curves_touch(likelihood: Likelihood, theta: Array) -> bool:
    """Whether theta is on the cone's boundary, as nearly as `maximise_in_order` goes."""
    inner = 2 * _MARGIN * likelihood.parameters.start()
    return bool((_narrowest_gaps(likelihood, theta - inner) @ (theta - inner) < 0).any())


def maximise_in_order(objective: Objective, likelihood: Likelihood) -> Optimum:
    """Newton's method, with each step's end projected on the cone in the information's metric.

    Only the gaps that some step would have made negative become constraints.
    """
    theta = likelihood.parameters.start()
    apex, constraints = _MARGIN * theta, np.empty((0, len(theta)))
    for _ in range(_MOST_STEPS):
        point = Point(objective, theta)
        value, root = point.value, point.root
        end = target = theta + point.step - apex
        for _ in range(_MOST_STEPS):
            if len(constraints):
                normals = linalg.solve_triangular(root, constraints.T, trans="T")
                pushes = optimize.nnls(normals, -root @ target, maxiter=100 * len(constraints))[0]
                end = target + linalg.solve_triangular(root, normals @ pushes)
            gaps = _narrowest_gaps(likelihood, end)
            if not (negative := gaps @ (end + apex / 2) < 0).any():
                break
            constraints = np.vstack([constraints, gaps[negative]])
        else:
            break
        step = end + apex - theta
        length = np.sum((root @ step) ** 2)
        if length < 1e-14 * (1 + abs(value)):
            value += point.gradient @ step - length / 2
            return Optimum(theta + step, value, point.information, converged=point.is_regular)
        # A long step to the boundary could close an observed class's gap, which is slow to reopen.
        step, floor = step * (0.9 if length > 0.1 else 1), value - 1e-13 * abs(value)
        while objective.evaluate(theta + step, information=False).value < floor:
            step = step / 2
        theta = theta + step
    return Optimum(theta, value, point.information, converged=False)


def _narrowest_gaps(likelihood: Likelihood, theta: Array) -> Array:
    """For each block and each gap, the weights on theta that give it at its narrowest row."""
    return np.concatenate(likelihood.rows.map(_narrowest_in_block, theta))


def _narrowest_in_block(block: Block, theta: Array) -> Array:
    gaps = -np.diff(block.predictor.logits(block.z, theta), axis=0)
    rows = block.z.take(gaps.argmin(axis=1)).dense().T
    differences = -np.diff(np.eye(len(gaps) + 1), axis=0)
    return block.predictor.gradient(differences[:, :, None] * rows[:, None])
