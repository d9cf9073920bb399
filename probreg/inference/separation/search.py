"""Finds the separating directions exactly, and the likelihood that remains in their limit.

Each of a row's margins is a constraint on the directions. A margin that is not wide where the
optimiser stalled is one that no direction separates.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg, optimize, sparse

from probreg.array_types import Array
from probreg.backends.matrices import Dense
from probreg.errors import ConvergenceError, HiddenSeparationError, listing
from probreg.families.family import Curvature, Pairs, with_zero
from probreg.families.sets import Sets
from probreg.inference.separation.cone import FAILED, Cone, distinct, unit_rows
from probreg.inference.separation.directions import (
    Separation,
    along,
    differences,
    project,
    without_rounding,
)
from probreg.likelihood.block import Block
from probreg.likelihood.likelihood import Likelihood

_WIDE_MARGIN = 6.0
_ROUNDING = 1e-13
_MOST_ROUNDS = 100
_NUMBERS_IN_PAIRS = 1_000_000
_MOST_WORK_TO_PRUNE = 3e6
_MOST_DIMENSIONS_TO_TEST_EACH_ROW = 12
_SAMPLE, _MOST_DIMENSIONS_TO_SAMPLE = 200, 8


def find_separation(
    likelihood: Likelihood, stalled: Array, held: Array | None = None
) -> Separation | None:
    """`stalled` is where the optimiser made no more progress. No direction may move `held`.

    The cone has only the tightest constraints until it is `completed`.
    """
    free = likelihood.parameters.identified
    products = likelihood.rows.in_numpy().reduce(_products_of_narrow_margins, stalled)
    null = _null_space(products[np.ix_(free, free)])
    directions = np.zeros((len(null), likelihood.size))
    directions[:, free] = null
    if held is not None and len(directions):
        directions = _narrowed(directions, project(held, directions))
    while len(directions):
        cone, equalities = _search(likelihood, directions, stalled[pivots(directions)])
        if cone is not None:
            return Separation(directions, cone)
        directions = _narrowed(directions, equalities)
    return None


def check_not_hidden(likelihood: Likelihood, stalled: Array, dimensions: int) -> None:
    """Refuses data with more separating directions than were found, before their rotation.

    Untangling nearly equal columns magnifies their rounding, which can then pass for overlap.
    """
    parameters, rotation = likelihood.parameters, likelihood.parameters.basis.rotation
    if rotation is None:
        return
    back, predictor = np.linalg.inv(rotation).T, parameters.predictor
    rows = likelihood.rows.in_numpy().transformed(
        lambda block: block._replace(z=Dense(back @ block.z.dense()))
    )
    start = predictor.vector(predictor.matrix(stalled) @ rotation.T)
    try:
        found = find_separation(replace(likelihood, rows=rows), start)
    except ConvergenceError:
        return
    if found is None or len(found.directions) <= dimensions:
        return
    # High powers of a year nearly cancel too, but in the other rows they leave more than rounding.
    rotated = predictor.vector(predictor.matrix(found.directions) @ back)
    products = likelihood.rows.in_numpy().reduce(_products_of_narrow_margins, stalled)
    rounding = likelihood.n_rows * _ROUNDING**2 * np.square(found.directions).sum(axis=1)
    if (np.vecdot(rotated @ products, rotated) < rounding).sum() > dimensions:
        columns = np.unique(parameters.columns[found.directions.any(axis=0)])
        names = [name for c in columns if (name := parameters.schema.terms[c]) != "Intercept"]
        raise HiddenSeparationError(
            f"These data are separated along {listing(names)}, where columns nearly determine each "
            "other, and rounding hides which estimates are infinite. Leave one of them out, put "
            "their difference in its place, as in x + I(z - x), or use map()."
        )


def completed(separation: Separation, likelihood: Likelihood) -> Separation:
    """With every constraint that may bound the cone."""
    cone = separation.cone.pruned(_MOST_WORK_TO_PRUNE)
    missing = np.concatenate(likelihood.rows.map(_not_implied, separation.directions, cone))

    def bounded(constraints: Array) -> Cone:
        every = distinct(np.concatenate([cone.constraints, constraints]))
        return Cone(every, cone.interior).pruned(_MOST_WORK_TO_PRUNE)

    # Pruning tests them one by one. In few dimensions, a sample implies most of the others.
    while len(missing) > 5 * _SAMPLE and len(cone.interior) <= _MOST_DIMENSIONS_TO_SAMPLE:
        cone = bounded(missing[:: len(missing) // _SAMPLE])
        missing, before = missing[~cone.implies(missing)], len(missing)
        if 2 * len(missing) > before:
            break
    return replace(separation, cone=bounded(missing))


def _search(likelihood: Likelihood, directions: Array, guess: Array) -> tuple[Cone | None, Array]:
    """The cone, if it fills the span of `directions`; else constraints that must be equalities.

    The guess usually meets every constraint. If not, a linear programme on the tightest ones
    makes a better guess.
    """
    known = np.empty((0, len(directions)))
    for _ in range(_MOST_ROUNDS):
        found = likelihood.rows.map(_tightest, directions, guess)
        known = distinct(np.concatenate([known, *found]))
        if not len(known):
            return None, np.eye(len(directions))
        if _holds(known, guess).all():
            return Cone(known, guess), known[:0]
        guess, strict = _most_strict(known)
        if not strict.all():
            return None, known[~strict]
    raise ConvergenceError(FAILED)


def _narrowed(directions: Array, equalities: Array) -> Array:
    equalities = unit_rows(equalities[equalities.any(axis=1)])
    within = _null_space(equalities.T @ equalities)
    return without_rounding(within @ directions, np.abs(within) @ np.abs(directions))


def pivots(directions: Array) -> Array:
    """For each direction, a coordinate at which it is 1 and the others are 0."""
    return ((directions == 1) & (np.count_nonzero(directions, axis=0) == 1)).argmax(axis=1)


def in_the_limit(likelihood: Likelihood, separation: Separation) -> Likelihood:
    """The likelihood far along the separating directions, where it no longer depends on them."""
    rows = likelihood.rows.transformed(separation.at_limit)
    return replace(likelihood, rows=rows, pilot_rows=None)


def _margins(block: Block) -> Pairs:
    return block.family.margins(block.labels, block.predictor.shape[0] + 1)


def _products_of_narrow_margins(block: Block, theta: Array) -> Array:
    """The sum of the outer products of those margins' gradients."""
    if block.family.sets is not None:
        return _products_of_narrow_pairs(block, block.family.sets, theta)
    logits, rows = with_zero(block.logits(theta)), np.arange(block.size)
    j, k = np.triu_indices(len(logits) - 1)
    # The zero logit has no gradient, so its entries go to a spare last row.
    position = np.full((len(logits),) * 2, -1)
    position[j + 1, k + 1] = position[k + 1, j + 1] = np.arange(len(j))
    values = np.zeros((len(j) + 1, block.size))
    for first, second in zip(*np.broadcast_arrays(*_margins(block)[:2]), strict=True):
        narrow = (first != second) & (logits[first, rows] - logits[second, rows] < _WIDE_MARGIN)
        for a, b, sign in ((first, first, 1.0), (second, second, 1.0), (first, second, -1.0)):
            places = position.take(a * np.intp(len(logits)) + b) * block.size + rows
            np.add.at(values.reshape(-1), places, sign * narrow)
    return block.predictor.information(block.z, Curvature(j, k, values[:-1]))


def _products_of_narrow_pairs(block: Block, sets: Sets, theta: Array) -> Array:
    """In a set, each case has a margin over each control."""
    z, logits, products = block.z.dense(), block.logits(theta)[0], np.zeros((len(theta),) * 2)
    for cases, controls in sets.pairs(_NUMBERS_IN_PAIRS // len(z)):
        narrow = logits[cases] - logits[controls] < _WIDE_MARGIN
        gaps = z[:, cases[narrow]] - z[:, controls[narrow]]
        products += gaps @ gaps.T
    return products


def _null_space(products: Array) -> Array:
    """Rows that span it, in echelon form, so that what is not involved is exactly zero."""
    lengths = np.sqrt(products.diagonal())
    lengths = np.where(lengths > 1e-8 * min(lengths.max(), 1) + 1e-12, lengths, np.inf)
    _, order, rank, _ = factored = linalg.lapack.dpstrf(
        products / np.outer(lengths, lengths), 1e-12
    )
    root, solved, free = np.triu(factored[0][:rank]), order[:rank] - 1, order[rank:] - 1
    null = np.zeros((len(free), len(products)))
    null[np.arange(len(free)), free] = 1
    if rank:
        amounts = -linalg.solve_triangular(root[:, :rank], root[:, rank:]).T
        units = np.where(np.isfinite(lengths[free]), lengths[free], 0)
        null[:, solved] = without_rounding(amounts, np.ones(1)) * units[:, None] / lengths[solved]
    return null


def _constraints(block: Block, directions: Array) -> Array:
    """The block's distinct constraints, in the units of `directions`."""
    found = [
        distinct(unit_rows(margins[margins.any(axis=-1)]))
        for run in along(directions, block)
        for margins in _rates_of_margins(*run)
    ]
    return distinct(np.concatenate(found))


def _rates_of_margins(block: Block, rates: Array, sizes: Array) -> Iterator[Array]:
    if block.family.sets is None:
        yield differences(_margins(block), rates, sizes)
        return
    for i, j in block.family.sets.pairs(_NUMBERS_IN_PAIRS // rates.shape[2]):
        yield without_rounding(rates[1, i] - rates[1, j], sizes[1, i] + sizes[1, j])


def _tightest(block: Block, directions: Array, interior: Array) -> Array:
    """The constraints that `interior` comes nearest to breaking."""
    constraints = _constraints(block, directions)
    most = 200 + 20 * len(directions)
    return constraints[np.argsort(constraints @ interior)[:most]]


def _holds(constraints: Array, direction: Array) -> Array:
    return constraints @ direction > 1e-11 * (np.abs(constraints) @ np.abs(direction))


def _most_strict(constraints: Array) -> tuple[Array, Array]:
    """A direction that meets strictly every constraint that any can, and which those are."""
    count, dimensions = constraints.shape
    solution = optimize.linprog(
        np.append(np.zeros(dimensions), -np.ones(count)),
        A_ub=sparse.hstack([sparse.csr_array(-constraints), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * dimensions + [(0, 1)] * count,
    )
    if not solution.success:
        raise ConvergenceError(FAILED)
    return solution.x[:dimensions], solution.x[dimensions:] > 0.5


def _not_implied(block: Block, directions: Array, cone: Cone) -> Array:
    constraints = _constraints(block, directions)
    test = cone.implies if len(directions) <= _MOST_DIMENSIONS_TO_TEST_EACH_ROW else cone.enclosed
    return constraints[~test(constraints)]
