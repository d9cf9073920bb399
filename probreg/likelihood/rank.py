"""Finds aliased columns, and untangles those that are only nearly collinear."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from probreg.array_types import Array, Matrix, cholesky
from probreg.backends.rows import Rows
from probreg.data.formula.encoder import Term
from probreg.data.schema import Schema
from probreg.likelihood.block import Block
from probreg.likelihood.fewer_rows import mixing_weights
from probreg.predictors.basis import Basis
from probreg.threads import spans, thread_map

# The share of a column's squared length that the columns before it leave unexplained.
_SOUND, _SUSPECT = 1e-6, 1e-9
_MOST_ROUNDS = 4
# A sum that keeps less than this share of the sizes of its parts is zero.
_CANCELLED = 1e-7
# In typical distances from a column's centre.
_FAR = 1e4


def is_sound(basis: Basis, rows: Rows) -> bool:
    """Whether these rows alone show every column to be well determined."""
    products = rows.reduce(_gram)
    return bool(_unexplained(products, _noise(basis, products)).min() > 10 * _SOUND)


def has_far_rows(x: Matrix) -> bool:
    """Whether some row is so extreme that it could tie columns together, unseen by a subsample."""
    if not (count := x.shape[0]):
        return False
    scale = Basis.of(x[:: count // 100 + 1], intercept=True).scale
    weights = mixing_weights(len(scale)) / scale
    sums = thread_map(lambda span: x[span] @ weights, spans(count, 20_000))
    return bool(np.ptp(np.concatenate(sums)) > _FAR)


def conditioned_by_term(
    basis: Basis, rows_in: Callable[[Basis], Rows], schema: Schema
) -> tuple[Basis, Rows]:
    """As `conditioned`, but a term that adds nothing to the others is aliased, wherever it is."""
    is_shared = np.ones(basis.width, dtype=bool)
    is_shared[list(schema.own_columns)] = False
    found, rows = conditioned(basis, rows_in, is_shared, is_shared.argsort(kind="stable"))
    if found.null is None or all(len(term.columns) == 1 for term in schema.encoder.terms):
        return found, rows
    redundant = _redundant_columns(found, schema.encoder.terms, is_shared)
    if set(redundant) <= set(found.aliased):
        return found, rows
    order = np.lexsort([np.isin(np.arange(basis.width), redundant), is_shared])
    return conditioned(basis, rows_in, is_shared, order)


def undetermined(basis: Basis, terms: Sequence[Term]) -> Array:
    """Which coefficients have no estimate: the aliased ones, and those left arbitrary by them.

    Leaving out a whole term gives a model that means something. Leaving out part of one merges
    whichever levels came last, so a coefficient that depends on that choice is arbitrary.
    """
    if basis.null is None:
        return ~basis.identified
    if basis.lacks_relations:
        return np.isnan(basis.null).any(axis=0)
    partial = [
        c for term in terms if basis.identified[list(term.columns)].any() for c in term.columns
    ]
    return ~basis.identified | relations(basis)[np.isin(basis.aliased, partial)].any(axis=0)


def relations(basis: Basis) -> Array:
    """For each aliased term, the weights on the data's columns that sum to zero in every row."""
    assert basis.null is not None
    return _transformed(basis.null, basis.transform)


def _redundant_columns(basis: Basis, terms: Sequence[Term], is_shared: Array) -> list[int]:
    """Of the terms that the remaining ones span, taking the narrowest and then the latest first.

    An interaction does not stand in for a term that it contains, which would change its meaning.
    """
    assert basis.null is not None
    null = _transformed(
        basis.null, np.eye(basis.width) if basis.rotation is None else basis.rotation
    )
    null /= np.abs(null).max(axis=1, keepdims=True)
    redundant: list[int] = []
    ranked = sorted(terms, key=lambda term: (len(term.columns), -term.columns[0]))
    for term in sorted(ranked, key=lambda term: not is_shared[term.columns[0]]):
        if not null[:, list(term.columns)].any(axis=0).all():
            continue
        containing = [c for other in terms if other.factors > term.factors for c in other.columns]
        usable = _zero_at(null, containing)
        if len(usable) - len(_zero_at(usable, term.columns)) == len(term.columns):
            redundant += term.columns
            null = _zero_at(null, term.columns)
    return redundant


def _zero_at(null: Array, columns: Sequence[int]) -> Array:
    """The combinations of these rows that are zero in these columns, by Gaussian elimination."""
    for column in columns:
        sizes = np.abs(null[:, column])
        if sizes.max(initial=0) > _CANCELLED:
            pivot, null = null[sizes.argmax()], np.delete(null, sizes.argmax(), axis=0)
            null -= np.outer(null[:, column] / pivot[column], pivot)
    return null


def _transformed(null: Array, transform: Matrix) -> Array:
    """null @ transform', with exact zeros in place of rounding errors."""
    null = np.where(np.abs(null) > 1e-8 * np.abs(null).max(axis=1, keepdims=True), null, 0)
    sums, sizes = null @ transform.T, np.abs(null) @ abs(transform).T
    return np.where(np.abs(sums) > _CANCELLED * sizes, sums, 0.0)


def conditioned(
    basis: Basis, rows_in: Callable[[Basis], Rows], is_shared: Array, order: Array
) -> tuple[Basis, Rows]:
    """A basis with its aliased terms marked and the others well conditioned, and its rows.

    A Gram matrix resolves only half the digits, so a suspect column's remainder is measured on
    the rows themselves. That tells a duplicate from year**3 beside year and year**2. Of columns
    that determine each other, the last in `order` is aliased.

    A column whose slope all logits share comes last in `order`, and is never mixed into one with
    a slope for each logit: that would give it a slope for each too.
    """
    rows = rows_in(basis)
    products = rows.reduce(_gram)
    noise, rotation = _noise(basis, products), np.eye(basis.width)
    for round_ in range(_MOST_ROUNDS):
        unexplained = np.empty(basis.width)
        unexplained[order] = _unexplained(
            products.take(order, 0).take(order, 1), (noise @ np.abs(rotation))[order]
        )
        if unexplained.min() > _SOUND:
            return basis, rows
        suspect = unexplained <= _SUSPECT
        good = np.r_[np.flatnonzero(~suspect & ~is_shared), np.flatnonzero(~suspect & is_shared)]
        root = linalg.cholesky(products[np.ix_(good, good)])
        step = np.eye(basis.width)
        explained = linalg.solve_triangular(root, products[good][:, suspect], trans="T")
        explained[np.ix_(is_shared[good], ~is_shared[suspect])] = 0
        step[np.ix_(good, np.flatnonzero(suspect))] = -linalg.solve_triangular(root, explained)
        lengths = np.sqrt(rows.reduce(_squared_lengths, step[:, suspect].T))
        aliased = suspect.copy()
        aliased[suspect] = lengths <= noise @ np.abs(rotation @ step[:, suspect])
        if (unexplained[~aliased] > _SOUND).all() or round_ == _MOST_ROUNDS - 1:
            break
        step[np.ix_(good, good)] = linalg.solve_triangular(root, np.eye(len(good)))
        step[:, suspect & ~aliased] /= lengths[~aliased[suspect]]
        step *= np.sqrt(rows.reduce(lambda block: block.size))
        # Scaling a column to its outliers would flatten its other rows.
        kept = aliased | ((unexplained > _SOUND) & (step.diagonal() < 1 / _FAR))
        step[:, kept] = np.eye(basis.width)[:, kept]
        rotation = rotation @ step
        basis = replace(basis, rotation=rotation)
        rows = rows_in(basis)
        products = rows.reduce(_gram)
    if not aliased.any():
        return basis, rows
    terms = tuple(np.flatnonzero(aliased).tolist())
    return replace(basis, aliased=terms, null=step[:, aliased].T), rows


def _noise(basis: Basis, products: Array) -> Array:
    """For each column, the length below which a remainder is rounding in the data."""
    lengths = np.sqrt(products.diagonal())
    noise = 1e-10 * lengths
    if basis.intercept:
        # An outlier can make a column so long that all its other rows would pass for rounding.
        noise = np.minimum(np.maximum(1e-3 * lengths[0], 1e-14 * lengths), noise)
    noise[basis.intercept :] += 1e-15 * lengths[0] * np.abs(basis.centre) / basis.scale
    return noise


def _unexplained(products: Array, noise: Array) -> Array:
    lengths = np.sqrt(products.diagonal())
    inverse = 1 / np.where(lengths > noise, lengths, np.inf)
    correlations = products * (inverse[:, None] * inverse)
    # The ridge carries the factorisation past an aliased column without disturbing later ones.
    ridge = 1e-14 * max(10, len(lengths)) * np.eye(len(lengths))
    shares = cholesky(correlations + ridge).diagonal() ** 2
    # It also adds to a share, in proportion, so a second ridge shows how much to take back.
    if shares.min() < 10 * _SOUND:
        doubled = cholesky(correlations + 2 * ridge)
        rest = 2 * shares - doubled.diagonal() ** 2
        # Where nearly all was the ridge's, the rest may be only the error of that proportion.
        shares = np.where(rest > shares / 2, rest, 0)
    return shares


def _gram(block: Block) -> Array:
    return block.z.gram(None)


def _squared_lengths(block: Block, directions: Array) -> Array:
    return np.square(block.z.times(directions)).sum(axis=1)
