"""The linear map from one outcome's coefficients to the default prior's independent contrasts.

The logit splits into *effects*, one for each set of variables, as in an analysis of variance.
Each variable's columns are a mean plus a centred block, so a product of several variables adds
to its own effect and, through the means, to the lower-order ones. The contrasts of an effect are
the Kronecker product of its variables' blocks. They depend on the logits, not on the coding.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probreg.array_types import Array, Matrix
from probreg.data.design import Design
from probreg.data.formula.encoder import Encoder, FormulaEncoder, Product
from probreg.limits import check_memory
from probreg.priors.roots import from_entries
from probreg.priors.scales import Group, Piece, column_contrasts, level_root, measure

# A numeric column with all that is built from it alone, or else one factor of the formula.
type _Variable = tuple[str, str]
type _Effect = tuple[_Variable, ...]


def has_implicit_intercept(encoder: Encoder) -> bool:
    """Whether some columns sum to 1 in place of an intercept, as in `0 + race`."""
    if encoder.intercept or not isinstance(encoder, FormulaEncoder):
        return False
    return any(
        all(encoder.factors[source].spans_intercept and not reduced for source, reduced in factors)
        for _, factors, _ in encoder.products
    )


def default_contrasts(design: Design) -> Matrix:
    """(contrasts, terms). Adding a constant to every logit moves none of them."""
    encoder = design.schema.encoder
    if isinstance(encoder, FormulaEncoder):
        return _Effects(design, encoder).contrasts()
    width, first = len(encoder.names), int(encoder.intercept)
    rows = np.arange(width - first)
    return from_entries(column_contrasts(design), rows, rows + first, (len(rows), width))


class _Part(NamedTuple):
    """One variable's share of a product.

    `spans_constant`: its columns are those of the reduced coding and a constant.
    """

    variable: _Variable
    piece: Piece
    is_numeric: bool
    spans_constant: bool

    @property
    def reduced(self) -> Piece:
        return ((self.piece[0][0], True),) if self.spans_constant else self.piece


class _Split(NamedTuple):
    """A product by variable. In `positions`, the first part's columns vary fastest."""

    parts: tuple[_Part, ...]
    positions: Array
    scale: float


def _split(encoder: FormulaEncoder, product: Product, span: range) -> _Split:
    def variable(source: str) -> _Variable:
        factor = encoder.factors[source]
        names = factor.expression.variables
        alone = factor.levels is None and len(names) == 1
        return ("column", names[0]) if alone else ("factor", source)

    keyed = sorted((variable(pair[0]), pair, axis) for axis, pair in enumerate(product.factors))
    parts = []
    for name, members in itertools.groupby(keyed, key=lambda each: each[0]):
        piece = tuple(pair for _, pair, _ in members)
        factor, reduced = encoder.factors[piece[0][0]], piece[0][1]
        spans_constant = len(piece) == 1 and factor.spans_intercept and not reduced
        parts.append(_Part(name, piece, factor.levels is None, spans_constant))
    shape = [len(encoder.factors[f].codings[r].names) for f, r in product.factors]
    grid = np.arange(span.start, span.stop).reshape(shape, order="F")
    positions = grid.transpose([axis for _, _, axis in keyed]).ravel(order="F")
    return _Split(tuple(parts), positions, product.scale)


def _without(parts: tuple[_Part, ...], optional: list[_Part]) -> Iterator[tuple[_Part, ...]]:
    """`parts`, less each subset of the optional ones."""
    for count in range(len(optional) + 1):
        for absent in itertools.combinations(optional, count):
            yield tuple(part for part in parts if part not in absent)


def _term(parts: tuple[_Part, ...]) -> tuple[Piece, ...]:
    return tuple(part.reduced for part in parts)


def _effect(parts: tuple[_Part, ...]) -> _Effect:
    return tuple(part.variable for part in parts)


class _Effects:
    def __init__(self, design: Design, encoder: FormulaEncoder) -> None:
        self.encoder = encoder
        self.splits = [
            _split(encoder, *pair) for pair in zip(encoder.products, encoder.spans, strict=True)
        ]
        held = [
            parts
            for split in self.splits
            for parts in _without(split.parts, [p for p in split.parts if p.spans_constant])
        ]
        self.terms = set(map(_term, held))
        self.groups: dict[tuple[_Effect, _Variable], Group] = defaultdict(tuple)
        for parts in held:
            for part in parts:
                if (
                    part.is_numeric
                    and part.reduced not in self.groups[_effect(parts), part.variable]
                ):
                    self.groups[_effect(parts), part.variable] += (part.reduced,)
        interacting = [p for split in self.splits if len(split.parts) > 1 for p in split.parts]
        wanted = [*self.groups.values(), *((p.piece,) for p in interacting if not p.is_numeric)]
        in_design = {
            split.parts[0].piece: split.positions - encoder.intercept
            for split in self.splits
            if len(split.parts) == 1 and split.scale == 1 and not design.schema.sets
        }
        self.blocks = measure(design, dict.fromkeys(wanted), in_design)

    def contrasts(self) -> Matrix:
        starts: dict[_Effect, int] = {}
        height, entries = 0, []
        for split in self.splits:
            for present in self._reached(split):
                block, effect = self._contribution(split, present), _effect(present)
                if effect not in starts:
                    starts[effect], height = height, height + len(block)
                rows, columns = np.nonzero(block)
                values = block[rows, columns] * split.scale
                entries.append((values, rows + starts[effect], split.positions[columns]))
        values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        return from_entries(values, rows, columns, (height, len(self.encoder.names)))

    def _reached(self, split: _Split) -> Iterator[tuple[_Part, ...]]:
        """The product's own term, and the lower-order terms that its means add to."""
        parts = split.parts
        centred = [p for p in parts if _term(tuple(q for q in parts if q != p)) in self.terms]
        return (each for each in _without(parts, centred) if each and _term(each) in self.terms)

    def _contribution(self, split: _Split, present: tuple[_Part, ...]) -> Array:
        """From the product's coefficients to the contrasts of one effect."""
        own, lower = _effect(split.parts), _effect(present)
        maps = [
            self._root(part, lower) if part in present else self._mean(part, own)[None]
            for part in reversed(split.parts)
        ]
        if len(maps) > 1:
            check_memory(
                4 * math.prod(each.size for each in maps),
                f"The default prior on an interaction of {len(split.positions):,} columns",
                "Merge levels, or pass prior=Normal(0, sd).",
            )
        return functools.reduce(np.kron, maps)

    def _root(self, part: _Part, effect: _Effect) -> Array:
        if not part.is_numeric:
            ((source, reduced),) = part.piece
            return level_root(self.encoder.factors[source], reduced)
        root = self._numeric(part, effect)[1]
        # The first column of a full spline basis is 1 less the sum of the others.
        return np.column_stack([-root.sum(1), root]) if part.spans_constant else root

    def _mean(self, part: _Part, effect: _Effect) -> Array:
        if not part.is_numeric:
            return self.blocks[(part.piece,)].mean
        mean = self._numeric(part, effect)[0]
        return np.concatenate([[1 - mean.sum()], mean]) if part.spans_constant else mean

    def _numeric(self, part: _Part, effect: _Effect) -> tuple[Array, Array]:
        """The part's own columns of the mean and the root that its group has in this effect."""
        group = self.groups[effect, part.variable]
        mean, root = self.blocks[group]
        if len(group) == 1:
            return mean, root
        widths = [self.encoder.width(Product("", piece)) for piece in group]
        own = np.repeat([piece == part.reduced for piece in group], widths)
        return mean[own], root[:, own]
