"""The generalised Pareto distribution that fits the tail of importance weights."""

import numpy as np
from scipy import special

from probreg.array_types import Array


def fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Shape and scale for each ascending row, by Zhang and Stephens (2009)."""
    length = excess.shape[1]
    points = 30 + int(length**0.5)
    quartile = first_quartile(excess)[:, None]
    grid = (1 - np.sqrt(points / np.arange(0.5, points))) / (3 * quartile) + 1 / excess[:, -1:]
    shapes = np.log1p(-grid[:, :, None] * excess[:, None]).mean(axis=2)
    profile = length * (np.log(-grid / shapes) - shapes - 1)
    rate = (special.softmax(profile, axis=1) * grid).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    # A weak prior, worth ten draws, pulls the shape towards 0.5.
    return (length * shape + 5) / (length + 10), -shape / rate


def first_quartile(ascending: Array) -> Array:
    return ascending[:, int(ascending.shape[1] / 4 + 0.5) - 1]
