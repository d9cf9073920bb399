"""Finds aliased columns, and untangles those that are only nearly collinear."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import linalg

from probreg.array_types import Array
from probreg.likelihood.basis import Basis
from probreg.likelihood.block import Block, gram
from probreg.likelihood.rows import Rows

# The share of a column's squared length that the columns before it leave unexplained.
_SOUND, _SUSPECT = 1e-6, 1e-9
_MOST_ROUNDS = 4


def is_sound(basis: Basis, rows: Rows) -> bool:
    """Whether these rows alone show every column to be well determined."""
    products = rows.reduce(gram)
    return bool(_unexplained(products, _noise(basis, products)).min() > 10 * _SOUND)


def conditioned(basis: Basis, rows_in: Callable[[Basis], Rows]) -> tuple[Basis, Rows]:
    """A basis with its aliased terms marked and the others well conditioned, and its rows.

    A Gram matrix resolves only half the digits, so a suspect column's remainder is measured on
    the rows themselves. That tells a duplicate from year**3 beside year and year**2.
    """
    rows = rows_in(basis)
    products = rows.reduce(gram)
    noise, mix = _noise(basis, products), np.eye(basis.width)
    for round_ in range(_MOST_ROUNDS):
        unexplained = _unexplained(products, noise @ np.abs(mix))
        if unexplained.min() > _SOUND:
            return basis, rows
        good, suspect = np.flatnonzero(unexplained > _SUSPECT), unexplained <= _SUSPECT
        root = linalg.cholesky(products[np.ix_(good, good)])
        step = np.eye(basis.width)
        step[np.ix_(good, np.flatnonzero(suspect))] = -linalg.cho_solve(
            (root, False), products[good][:, suspect]
        )
        lengths = np.sqrt(rows.reduce(_squared_lengths, step[:, suspect].T))
        aliased = suspect.copy()
        aliased[suspect] = lengths <= noise @ np.abs(mix @ step[:, suspect])
        if (unexplained[~aliased] > _SOUND).all() or round_ == _MOST_ROUNDS - 1:
            break
        step[np.ix_(good, good)] = linalg.solve_triangular(root, np.eye(len(good)))
        step[:, suspect & ~aliased] /= lengths[~aliased[suspect]]
        step *= np.sqrt(rows.reduce(lambda block: len(block.labels)))
        step[:, aliased] = np.eye(basis.width)[:, aliased]
        mix = mix @ step
        basis = replace(basis, mix=mix)
        rows = rows_in(basis)
        products = rows.reduce(gram)
    if not aliased.any():
        return basis, rows
    terms = tuple(np.flatnonzero(aliased).tolist())
    return replace(basis, aliased=terms, null=step[:, aliased].T), rows


def _noise(basis: Basis, products: Array) -> Array:
    """For each column, the length below which a remainder is rounding in the data."""
    distance = np.concatenate([np.zeros(int(basis.intercept)), np.abs(basis.centre) / basis.scale])
    return 1e-10 * np.sqrt(products.diagonal()) + 1e-15 * distance * np.sqrt(products[0, 0])


def _unexplained(products: Array, noise: Array) -> Array:
    lengths = np.sqrt(products.diagonal())
    inverse = np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > noise)
    correlations = products * np.outer(inverse, inverse)
    # The ridge carries the factorisation past an aliased column without disturbing later ones.
    ridge = 1e-14 * max(10, len(lengths))
    shares = np.linalg.cholesky(correlations + ridge * np.eye(len(lengths))).diagonal() ** 2
    # It also adds to a share, in proportion, so a second ridge shows how much to take back.
    if shares.min() < 10 * _SOUND:
        doubled = np.linalg.cholesky(correlations + 2 * ridge * np.eye(len(lengths)))
        shares = 2 * shares - doubled.diagonal() ** 2
    return shares


def _squared_lengths(block: Block, directions: Array) -> Array:
    return np.square(block.z.logits(directions)).sum(axis=1)
