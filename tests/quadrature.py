"""Draws against the quantiles that numerical integration gives."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

LEVELS = np.array([0.005, 0.025, 0.16, 0.5, 0.84, 0.975, 0.995])
# In Monte Carlo errors: a right sampler exceeds it in one comparison of 16,000.
TOLERANCE = 4


def quantile_errors(draws, quantiles):
    """In Monte Carlo errors, how far the share of draws below each true quantile is from right."""
    below = 1.0 * (draws <= quantiles[:, None, None])
    ess = np.minimum(array_stats.ess(below, method="mean"), draws.size)
    return (below.mean(axis=(1, 2)) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / ess)


def worst_error(beta, quantiles):
    beta = beta.reshape(*beta.shape[:2], -1)
    return max(np.abs(quantile_errors(beta[..., j], q)).max() for j, q in enumerate(quantiles))


def quadrature(log_density, *ranges, points=700):
    """Each coordinate's quantiles, by the midpoint rule."""
    edges = [np.linspace(*each, points + 1) for each in ranges]
    logs = log_density(*np.meshgrid(*[(e[1:] + e[:-1]) / 2 for e in edges], indexing="ij"))
    mass = special.softmax(logs)
    quantiles = []
    for axis, edge in enumerate(edges):
        marginal = np.moveaxis(mass, axis, 0).reshape(points, -1).sum(axis=1)
        assert marginal[[0, -1]].max() < 1e-6
        quantiles.append(np.interp(LEVELS, np.append(0, marginal.cumsum()), edge))
    return quantiles
