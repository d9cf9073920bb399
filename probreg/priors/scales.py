"""The means and scales of one variable's columns, from which the default prior is built."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from probreg.array_types import Array, Matrix
from probreg.data.design import Design
from probreg.data.formula.encoder import FormulaEncoder, Product
from probreg.data.formula.factor import Factor
from probreg.data.frames.moments import Moments
from probreg.data.input_rows import InputRows
from probreg.data.outcomes import within_sets

# Columns that come from one variable, as (factor's source, reduced) pairs to multiply.
type Piece = tuple[tuple[str, bool], ...]
# The pieces that are whitened together, such as x and I(x**2).
type Group = tuple[Piece, ...]


class Scale(NamedTuple):
    """`root @ coefficients` are independent contrasts. `mean` has an entry for each column."""

    mean: Array
    root: Array


def tie_root(size: int) -> Array:
    """From `size` effects to contrasts that give every difference of two a variance of 1.

    With the first effect held at zero, the others have the covariance (I + 11')/2.
    """
    return -np.sqrt(2) * linalg.helmert(size)


def level_root(factor: Factor, reduced: bool) -> Array:
    """From a categorical factor's coefficients to tied contrasts of its levels."""
    coding = factor.codings[True].matrix
    assert coding is not None
    levels = coding.shape[0]
    tie = tie_root(levels)
    root = tie @ coding
    # A hand-written coding may have directions that move no contrast. They get scale 1.
    is_dummies = coding.nnz == coding.shape[1] == len(set(coding.indices)) < levels
    is_dummies = is_dummies and np.diff(coding.indptr).max() == 1
    idle = np.empty((0, root.shape[1])) if is_dummies else linalg.null_space(root).T
    if reduced:
        return np.vstack([root, idle])
    full = factor.codings[False].matrix
    assert full is not None
    root = tie @ full if full.shape[0] == levels else np.zeros((levels - 1, 1))
    return np.pad(root, ((0, len(idle)), (0, 0)))


def column_contrasts(design: Design) -> Array:
    """The length of one contrast in each column of an array of predictors."""
    if not design.schema.sets:
        return design.moments.contrast
    encoder = design.schema.encoder
    (moments,) = design.fitted.collect(
        lambda rows: Moments.of(encoder.matrix(rows.predictors, rows.index), rows.weights)
    )
    (within,) = design.observations.collect(
        lambda rows: Moments.of(_less_set_means(rows.x, rows.sets), rows.weights)
    )
    return np.where(moments.two_valued | within.constant, moments.contrast, within.sd)


def _less_set_means(x: Matrix, sets: Array) -> Matrix:
    """The rows of a set have one weight, so the means need none."""
    members = sparse.csr_array((np.ones(len(sets)), (np.arange(len(sets)), sets)))
    x = within_sets(x, sets)
    return x - members @ (sparse.diags_array(1 / np.bincount(sets)) @ (members.T @ x))


def measure(
    design: Design, groups: Collection[Group], positions: Mapping[Piece, Array]
) -> dict[Group, Scale]:
    """Each group's block. A categorical factor's has its means only.

    `positions` locates the pieces that are columns of the design matrix, whose moments are
    known. All the other groups, and those to whiten together, share one pass over the rows.
    """
    encoder, moments = design.schema.encoder, design.moments
    assert isinstance(encoder, FormulaEncoder)
    contrast, two_valued = moments.contrast, moments.two_valued
    blocks = {}
    for group in groups:
        if all(piece in positions for piece in group):
            columns = np.concatenate([positions[piece] for piece in group])
            if not _is_numeric(encoder, group):
                blocks[group] = Scale(moments.mean[columns], np.empty(0))
            elif _scaled_singly(two_valued[columns]):
                blocks[group] = Scale(moments.mean[columns], np.diag(contrast[columns]))
    unknown = [group for group in groups if group not in blocks]
    if unknown:
        parts = design.fitted.collect(functools.partial(_spreads, encoder, unknown))
        merge = functools.partial(_merge, in_sets=design.schema.sets is not None)
        blocks.update(zip(unknown, map(merge, zip(*parts, strict=True)), strict=True))
    return blocks


def _is_numeric(encoder: FormulaEncoder, group: Group) -> bool:
    source, _ = group[0][0]
    return encoder.factors[source].levels is None


def _scaled_singly(two_valued: Array) -> bool:
    """Indicators, such as I(x > 1) + I(x > 2), are each a contrast already."""
    return len(two_valued) == 1 or bool(two_valued.all())


class _Spread(NamedTuple):
    """Of one part's rows. `triangle` is the R of the centred columns: R'R is their scatter."""

    moments: Moments
    triangle: Array | None


def _spreads(encoder: FormulaEncoder, groups: Sequence[Group], rows: InputRows) -> list[_Spread]:
    def spread(group: Group) -> _Spread:
        alone = replace(encoder, intercept=False, products=tuple(Product("", p) for p in group))
        x = alone.matrix(rows.predictors, rows.index)
        moments = Moments.of(x, rows.weights)
        if not _is_numeric(encoder, group):
            return _Spread(moments, None)
        if rows.sets is None:
            x -= moments.mean
        else:
            x = _less_set_means(x, pd.factorize(rows.sets.values)[0])
        x *= np.sqrt(rows.row_weights)[:, None]
        return _Spread(moments, np.linalg.qr(x, mode="r"))

    return [spread(group) for group in groups]


def _merge(parts: Sequence[_Spread], in_sets: bool) -> Scale:
    """A direction that never varies within sets keeps the scale that it has among all rows."""
    moments = Moments.merge(part.moments for part in parts)
    within = [part.triangle for part in parts if part.triangle is not None]
    if not within:
        return Scale(moments.mean, np.empty(0))
    if moments.two_valued.all() if in_sets else _scaled_singly(moments.two_valued):
        return Scale(moments.mean, np.diag(moments.contrast))
    between = [np.sqrt(part.total) * (part.mean - moments.mean) for part, _ in parts]
    return Scale(moments.mean, _whitening(np.vstack([*within, *between]), moments))


def _whitening(scatter_root: Array, moments: Moments) -> Array:
    """A root of the covariance, which is never formed: powers of a year would not survive it."""
    width, varies = len(moments.mean), ~moments.constant
    standard = scatter_root * varies / (moments.sd * np.sqrt(moments.total))
    _, scales, directions = np.linalg.svd(np.pad(standard, ((0, width), (0, 0))), False)
    rounding = np.finfo(float).eps * (4096 + 16 * np.max(varies * abs(moments.mean) / moments.sd))
    return np.where(scales > rounding, scales, 1.0)[:, None] * directions * moments.sd
