"""How far Laplace's approximation is from the exact marginal likelihood.

Each factor in turn is integrated by a better rule, with the others held at their modes, and the
corrections are added. That catches the main error, which comes from levels with few rows. It is an
estimate of size, not a bound.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.inference.marginal.fit import MarginalFit
from probreg.inference.marginal.laplace import laplace, with_gradient
from probreg.inference.marginal.modes import Joint, Mode, Run, conditional_mode
from probreg.inference.marginal.quadrature import Rule, gauss_hermite, quadrature
from probreg.likelihood.grouped.cholesky import Cholesky
from probreg.likelihood.grouped.layout import Layout

# By a level's effects. With more effects than these, the nodes are drawn.
_NODES = {2: 9, 3: 5}
_PAIRS_OF_DRAWS = 100


class LaplaceError(NamedTuple):
    """Exact less Laplace's, for the log-likelihood and for the fit's vector.

    `standard_errors` is the largest move of any coefficient, sd or contrast, in its standard error.
    """

    loglik: float
    shift: Array
    standard_errors: float


def laplace_error(fit: MarginalFit, seed: int = 0) -> LaplaceError:
    """For a fit with one node. The shift is one Newton step, and is rough once it is large."""
    likelihood, rng = fit.likelihood, np.random.default_rng(seed)
    theta, root = likelihood.split(fit.vector)
    value, *gradient = likelihood.rows.reduce(_correction, theta, root, rng.integers(2**32))
    pull = likelihood.flat(*gradient)
    shift = fit.covariance @ pull
    return LaplaceError(float(value), shift, float(np.sqrt(abs(pull @ shift))))


def _rule(dimensions: int, sd: float, seed: int) -> Rule:
    if dimensions == 1:
        return gauss_hermite(min(5 + 2 * round(sd**2), 101), 1)
    if dimensions in _NODES:
        return gauss_hermite(_NODES[dimensions], dimensions)
    # Importance sampling, with draws whose first three moments are the Normal's exactly.
    pairs = max(_PAIRS_OF_DRAWS, 2 * dimensions)
    draws = np.random.default_rng(seed).normal(size=(pairs, dimensions))
    draws = linalg.qr(draws, mode="economic")[0] * np.sqrt(pairs)
    nodes = np.vstack([draws, -draws])
    return Rule.of(nodes, (nodes**2).sum(axis=1) / 2 - np.log(len(nodes)))


def _correction(run: Run, theta: Array, root: Array, seed: int) -> tuple[float, Array, Array]:
    joint, layout = conditional_mode(run, theta, root).joint, run.block.layout
    value, by_theta, by_root = 0.0, np.zeros(len(theta)), np.zeros(root.shape)
    for f, terms in enumerate(layout.terms):
        own = root[terms, terms]
        alone = Layout((layout.levels[f],), (slice(0, len(own)),), layout.channels, (0,))
        block = replace(run.block, layout=alone, x=run.block.x[terms])
        given = Joint(block, own, joint.u[layout.spans[f]], joint.rows.logits)
        mode = Mode(given, Cholesky(alone, block.products(joint.curvature), own))
        rule = _rule(layout.widths[f], np.abs(own.T @ block.x).mean(), seed)
        exact = with_gradient(mode, quadrature(mode, rule))
        rough = with_gradient(mode, laplace(mode))
        value += exact[0] - rough[0]
        by_theta += exact[1] - rough[1]
        by_root[terms, terms] = exact[2] - rough[2]
    return value, by_theta, by_root
