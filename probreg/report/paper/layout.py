"""A model's terms as the lines of a paper's table, and what each line's number would mean."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from probreg.data.formula.encoder import Product
from probreg.data.formula.factor import Factor
from probreg.data.schema import Schema
from probreg.report.paper.labels import Labels, as_formula
from probreg.results.terms import baseline, curved_factors

Kind = Literal["ratio", "reference", "interaction", "curve", "no reference"]
WITH_NUMBERS = ("ratio", "interaction")


class Line(NamedTuple):
    """Its number is exp(`step` × the `coefficient`). A term of one line has no `level`.

    `counted` is a factor and a level's position, or () for all rows. `condition` says where the
    number holds, if not everywhere.
    """

    level: str
    kind: Kind
    coefficient: str
    step: float = 1.0
    counted: tuple[str, int] | tuple[()] | None = None
    condition: str = ""


class Block(NamedTuple):
    """A term. `alone` names the terms of its crude model, and an interaction has none."""

    label: str
    lines: list[Line]
    alone: tuple[str, ...]
    is_tested: bool


class Layout:
    def __init__(self, schema: Schema, labels: Labels) -> None:
        self._encoder, self._labels = as_formula(schema), labels
        self._factors, self._curved = self._encoder.factors, curved_factors(schema)
        self._products: dict[str, list[tuple[Product, Sequence[str]]]] = {}
        self._using: dict[str, list[Product]] = {}
        for product, span in zip(self._encoder.products, self._encoder.spans, strict=True):
            names = schema.terms[span.start : span.stop]
            self._products.setdefault(product.term, []).append((product, names))
            for variable in self._variables(product):
                self._using.setdefault(variable, []).append(product)

    def blocks(self) -> dict[str, Block]:
        return {term: self._block(products) for term, products in self._products.items()}

    def _block(self, products: Sequence[tuple[Product, Sequence[str]]]) -> Block:
        widest, names = max(products, key=lambda each: len(each[0].factors))
        label = self._name(widest)
        # Where the levels stand for the intercept, the test is of even odds in all of them.
        is_tested = not any(self._is_odds(product) for product, _ in products)
        if len(widest.factors) > 1:
            lines = [line for each in products for line in self._interaction(*each)]
            if len(lines) == 1 and all(self._is_number(source) for source, _ in widest.factors):
                label, lines = lines[0].level or label, [lines[0]._replace(level="")]
            return Block(label, lines, (), is_tested)
        lines, source = list(self._main_effect(widest, names)), widest.factors[0][0]
        lines.sort(key=lambda line: line.kind != "reference")
        if lines[0].kind == "ratio" and not lines[0].level:
            label += f", {self._labels.per(source)}"
        own = self._variables(widest)
        alone = (each.term for each in self._related(widest) if self._variables(each) == own)
        return Block(label, lines, tuple(dict.fromkeys(alone)), is_tested)

    def _main_effect(self, product: Product, names: Sequence[str]) -> Iterator[Line]:
        ((source, reduced),) = product.factors
        levels, coded = self._labels.levels(self._factors[source]), self._coded(source, reduced)
        step, condition = self._step(product), self._condition(product)
        if source in self._curved:
            yield Line("", "curve", names[0], counted=())
        elif not levels:
            yield Line("", "ratio", names[0], step, (), condition)
        else:
            columns = dict(zip(coded or (), names, strict=False))
            for position, level in enumerate(levels):
                kind: Kind = "ratio" if position in columns else "reference"
                if coded is None or self._is_odds(product):
                    kind = "no reference"
                name = columns.get(position, names[0])
                yield Line(level, kind, name, step, (source, position), condition)

    def _interaction(self, product: Product, names: Sequence[str]) -> Iterator[Line]:
        """A factor with a column for every level contrasts nothing: it splits the others."""
        codings = [self._coded(*each) for each in product.factors]
        if any(source in self._curved for source, _ in product.factors):
            yield Line("", "curve", names[0])
            return
        if None in codings or self._is_odds(product):
            yield Line("", "no reference", names[0])
            return
        splits = [self._factors[f].levels is not None and not r for f, r in product.factors]
        parts = [
            self._parts(source, coded or (), split)
            for (source, _), coded, split in zip(product.factors, codings, splits, strict=True)
        ]
        kind: Kind = "interaction" if splits.count(False) > 1 else "ratio"
        step, condition = self._step(product), self._condition(product)
        for name, backwards in zip(names, itertools.product(*parts[::-1]), strict=True):
            words = list(zip(backwards[::-1], splits, strict=True))
            label = " × ".join(part for part, split in words if not split)
            if within := " and ".join(part for part, split in words if split):
                label += f", where {within}"
            yield Line(label, kind, name, step, None, condition)

    def _parts(self, source: str, coded: Sequence[int], split: bool) -> list[str]:
        factor = self._factors[source]
        name, levels = self._labels.variable(factor), self._labels.levels(factor)
        if not levels:
            return [f"{name} {self._labels.per(source)}"]
        if split:
            return [f"{name} is {levels[position]}" for position in coded]
        reference = levels[baseline(factor) or 0]
        return [f"{name} ({levels[position]} vs {reference})" for position in coded]

    def _coded(self, source: str, reduced: bool) -> Sequence[int] | None:
        """The level that each column marks, or None if columns are other contrasts."""
        factor = self._factors[source]
        return [1] if factor.levels is None else _marked_levels(factor, reduced)

    def _condition(self, product: Product) -> str:
        own = {source for source, _ in product.factors}
        places: dict[str, None] = {}
        others: dict[str, None] = {}
        for other in self._related(product):
            if own < {source for source, _ in other.factors}:
                partners = (source for source, _ in other.factors if source not in own)
                places |= dict.fromkeys(map(self._origin, partners))
            elif len(other.factors) == 1 and other.factors[0][0] not in own:
                others[self._name(other)] = None
        clauses = [f"where {' and '.join(places)}"] * bool(places)
        return ", ".join(clauses + [f"with {' and '.join(others)} held fixed"] * bool(others))

    def _origin(self, source: str) -> str:
        factor = self._factors[source]
        name, levels = self._labels.variable(factor), self._labels.levels(factor)
        if source in self._curved or self._coded(source, True) is None:
            return f"every column of {name} is 0"
        return f"{name} is {levels[baseline(factor) or 0] if levels else 0}"

    def _related(self, product: Product) -> list[Product]:
        variables = sorted(self._variables(product))
        return list(dict.fromkeys(each for name in variables for each in self._using[name]))

    def _variables(self, product: Product) -> set[str]:
        return {v for f, _ in product.factors for v in self._factors[f].expression.variables}

    def _name(self, product: Product) -> str:
        return " × ".join(self._labels.variable(self._factors[f]) for f, _ in product.factors)

    def _step(self, product: Product) -> float:
        return product.scale * math.prod(self._labels.steps.get(f, 1) for f, _ in product.factors)

    def _is_number(self, source: str) -> bool:
        return not self._labels.levels(self._factors[source])

    def _is_odds(self, product: Product) -> bool:
        return all(self._factors[f].levels is not None and not r for f, r in product.factors)


def _marked_levels(factor: Factor, reduced: bool) -> Sequence[int] | None:
    assert factor.levels is not None
    if len(factor.levels) == 1:
        return [0]
    matrix = factor.codings[reduced].matrix.tocsc()  # type: ignore[union-attr]
    positions = matrix.indices.tolist()
    is_dummy = matrix.nnz == matrix.shape[1] == len({*positions}) == len(factor.levels) - reduced
    return positions if is_dummy and (matrix.data == 1).all() else None
