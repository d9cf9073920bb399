"""Separation: the directions along which the likelihood rises without reaching a maximum.

A direction separates if it lowers none of the margins that a row's probability rises with
(Albert and Anderson 1984). Such directions form a cone, and the estimates run off inside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probreg.array_types import Array
from probreg.families.family import Pairs, with_zero
from probreg.inference.separation.cone import Cone
from probreg.likelihood.block import Block
from probreg.likelihood.fewer_rows import distinct_keys

# A sum that keeps less than this share of the sizes of its terms is zero.
_CANCELLED = 1e-9
_NUMBERS_AT_A_TIME = 2_000_000


@dataclass(frozen=True)
class Separation:
    """`directions` (q, parameters) spans the separating directions; `cone` is in those q units.

    The cone's constraints are boundary rows projected on `directions`. Where a level or a class
    is separated they say only which. Under complete separation they are whole rows of predictors.
    """

    directions: Array
    cone: Cone

    def signs(self, contrasts: Array) -> Array:
        """For rows of weights on theta: 0 if finite, 1 or -1 if infinite, NaN if either."""
        return self.cone.signs(project(contrasts, self.directions))

    def limit(self, block: Block) -> Array:
        """For new rows, the signs that `Block.limit` takes: NaN if a row has no one limit."""
        if block.family.sets is not None:
            return np.concatenate(list(map(self._signs_on_the_cone, self._deciding(block))), axis=1)
        members, groups = self.alike(block)
        runs = map(self._signs_on_the_cone, self._deciding(block.take(members)))
        return np.concatenate(list(runs), axis=1)[:, groups]

    def alike(self, block: Block) -> tuple[Array, Array]:
        """One row of each group that move alike along every direction, and each row's group."""
        # Rows that move alike along two arbitrary mixtures of the directions do so along all.
        mixtures = np.sin(np.arange(1.0, 2 * len(self.directions) + 1) ** 2).reshape(2, -1)
        rates = block.predictor.logits(block.z, mixtures @ self.directions)
        keys = np.sin(np.arange(1.0, rates.shape[1] + 1)) @ rates
        return distinct_keys(np.round(keys[0] + 1j * keys[1], 11))

    def at_limit(self, block: Block) -> Block:
        """Training rows, whose limit is the same along every direction inside the cone."""
        runs = [np.sign(differences @ self.cone.interior) for differences in self._deciding(block)]
        return block._replace(limit=np.concatenate(runs, axis=1))

    def _deciding(self, block: Block) -> Iterator[Array]:
        for part, rates, sizes in along(self.directions, block):
            yield differences(part.family.deciding_pairs(rates @ self.cone.interior), rates, sizes)

    def _signs_on_the_cone(self, functions: Array) -> Array:
        ranking = np.argsort(np.abs(functions @ self.cone.interior), axis=0)
        signs, rows = np.zeros(ranking.shape), np.arange(ranking.shape[1])
        # One NaN settles a row, and the smallest difference is the likeliest to give it.
        for pair in ranking:
            chosen = pair[rows], rows
            signs[chosen] = self.cone.signs(functions[chosen])
            rows = rows[~np.isnan(signs[chosen])]
        return signs


def project(contrasts: Array, directions: Array) -> Array:
    """How fast each contrast changes along each direction."""
    sizes = np.abs(contrasts) + 1e-5 * np.abs(contrasts).max(axis=1, keepdims=True, initial=0)
    return without_rounding(contrasts @ directions.T, sizes @ np.abs(directions).T)


def along(directions: Array, block: Block) -> Iterator[tuple[Block, Array, Array]]:
    """Runs of rows, with the rates of `with_zero(logits)`, (L + 1, rows, q), and their sizes."""
    by_logit = with_zero(block.predictor.matrix(directions)).transpose(1, 2, 0)
    logits, terms, count = by_logit.shape
    for span in block.spans(_NUMBERS_AT_A_TIME // max(terms, count * logits)):
        part = block.take(span)
        values = part.z.dense().T
        yield part, values @ by_logit, (np.abs(values) + 1e-2) @ np.abs(by_logit)


def differences(pairs: Pairs, rates: Array, sizes: Array) -> Array:
    """The rates of these differences of logits, (pairs, rows, q)."""
    rows = np.arange(rates.shape[1])
    first = pairs.first, rows
    second = pairs.second, rows if pairs.second_rows is None else pairs.second_rows
    return without_rounding(rates[first] - rates[second], sizes[first] + sizes[second])


def without_rounding(sums: Array, sizes: Array) -> Array:
    return np.where(np.abs(sums) > _CANCELLED * sizes, sums, 0.0)
