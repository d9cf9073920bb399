"""Which rows belong to which levels, which factors nest, and where each effect lies in a vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from probreg.array_types import Array
from probreg.errors import DataError
from probreg.limits import check_memory

# The effects of crossed factors, but for the largest, share one dense matrix of this side.
MAX_CROSSED_EFFECTS = 5_000


class Levels:
    """A level from 0 to `count` - 1 for each item. Items and levels are the last axis."""

    def __init__(self, codes: Array, count: int) -> None:
        self.codes, self.count = codes.astype(np.intp, copy=False), count
        # Where the items come in runs, one for each level, sums and copies are quicker, unless
        # the runs are many and very short.
        ends = np.concatenate([[-1], self.codes, [count]])
        steps = ends[1:] - ends[:-1]
        in_runs = steps.min() >= 0 and steps.max() == steps[0] == steps[-1] == 1
        in_runs &= count < 200 + len(codes) / 3
        # Where each run starts, and where the last ends.
        self.edges = edges = steps.nonzero()[0]
        self._runs = (edges[:-1], edges[1:] - edges[:-1]) if in_runs else None

    def sum(self, by_item: Array) -> Array:
        if self._runs is not None:
            return np.add.reduceat(by_item, self._runs[0], axis=-1)
        flat = by_item.reshape(-1, len(self.codes))
        sums = [np.bincount(self.codes, each, self.count) for each in flat]
        return (sums[0] if len(sums) == 1 else np.array(sums)).reshape(*by_item.shape[:-1], -1)

    def spread(self, by_level: Array) -> Array:
        """The transpose of `sum`: each item's value is that of its level."""
        if self._runs is not None:
            return by_level.repeat(self._runs[1], axis=-1)
        return by_level.take(self.codes, axis=-1, mode="clip")

    def within(self, outer: "Levels") -> "Levels | None":
        """The outer level of each of these levels, if none of them lies in two."""
        parents = np.zeros(self.count, dtype=np.intp)
        parents[self.codes] = outer.codes
        is_nested = np.array_equal(parents[self.codes], outer.codes)
        return Levels(parents, outer.count) if is_nested else None

    def by(self, other: "Levels") -> "Levels":
        """The cells of the two-way table."""
        return Levels(self.codes * other.count + other.codes, self.count * other.count)


def nested_chain(levels: Sequence[Levels], widths: Sequence[int]) -> tuple[int, ...]:
    """The factor with the most effects, and then each factor that the last is nested in."""
    chain = [max(range(len(levels)), key=lambda f: levels[f].count * widths[f])]
    for f in sorted(range(len(levels)), key=lambda f: -levels[f].count):
        if f in chain:
            continue
        if levels[chain[-1]].within(levels[f]):
            chain.append(f)
        elif len(chain) == 1 and levels[f].within(levels[chain[0]]):
            chain.insert(0, f)
    return tuple(chain)


@dataclass(frozen=True, eq=False)
class Layout:
    """A vector of effects has the factors in order, each as (terms, channels, levels), raveled.

    A factor's `width` is its terms times the channels. `chain` lists the nested factors, the
    innermost first, and the others are `crossed`.
    """

    levels: tuple[Levels, ...]
    terms: tuple[slice, ...]
    channels: int
    chain: tuple[int, ...]

    def __post_init__(self) -> None:
        crossed = sum(self.sizes[f] for f in self.crossed)
        way_out = "Leave out a crossed factor or its slopes, or merge some of its levels."
        if crossed > MAX_CROSSED_EFFECTS:
            raise DataError(
                f"Beside the largest grouping factor, those crossed with it have {crossed:,} "
                f"effects, and the limit is {MAX_CROSSED_EFFECTS:,}. {way_out}"
            )
        cells = crossed * self.innermost.count * sum(self.widths[f] for f in self.chain)
        check_memory(6 * cells, "The table of the crossed grouping factors", way_out)

    @cached_property
    def crossed(self) -> tuple[int, ...]:
        return tuple(f for f in range(len(self.levels)) if f not in self.chain)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple((terms.stop - terms.start) * self.channels for terms in self.terms)

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        """How many effects each factor has."""
        return tuple(w * each.count for w, each in zip(self.widths, self.levels, strict=True))

    @cached_property
    def spans(self) -> tuple[slice, ...]:
        """Where each factor lies in a vector of effects."""
        ends = [0, *accumulate(self.sizes)]
        return tuple(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def size(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def innermost(self) -> Levels:
        return self.levels[self.chain[0]]

    @cached_property
    def parents(self) -> tuple[Levels, ...]:
        """From each factor of the chain to the next."""
        inner, outer = ([self.levels[f] for f in part] for part in (self.chain, self.chain[1:]))
        return tuple(filter(None, map(Levels.within, inner, outer)))

    @cached_property
    def chain_terms(self) -> Array:
        """The places in the stack of the chain's terms, in the chain's order."""
        return np.r_[tuple(self.terms[f] for f in self.chain)]

    @cached_property
    def tables(self) -> dict[tuple[int, int], Levels]:
        """The innermost and each crossed factor, by each crossed factor."""
        firsts = (self.chain[0], *self.crossed)
        return {(f, g): self.levels[f].by(self.levels[g]) for f in firsts for g in self.crossed}

    def part(self, vector: Array, factor: int) -> Array:
        """One factor's effects, (..., width, levels)."""
        return vector[..., self.spans[factor]].reshape(*vector.shape[:-1], self.widths[factor], -1)

    def by_row(self, vector: Array) -> Array:
        """The effects of each row's levels, (..., terms, channels, rows)."""
        parts = [each.spread(self.part(vector, f)) for f, each in enumerate(self.levels)]
        stacked = joined(parts, axis=-2)
        return stacked.reshape(*vector.shape[:-1], -1, self.channels, stacked.shape[-1])

    def scaled(self, root: Array, vector: Array, factors: Sequence[int] | None = None) -> Array:
        """root @ each level's effects. The vector holds these factors, or all.

        Anything after them, such as coefficients, is left as it is.
        """
        parts, end, batch = [], 0, vector.shape[:-1]
        for f in range(len(self.levels)) if factors is None else factors:
            own = root[self.terms[f], self.terms[f]]
            part = vector[..., end : (end := end + self.sizes[f])]
            if len(own) == 1:
                parts.append(part * own[0, 0])
            else:
                parts.append((own @ part.reshape(*batch, len(own), -1)).reshape(part.shape))
        if end < vector.shape[-1] or not parts:
            parts.append(vector[..., end:])
        return joined(parts, axis=-1)


def joined(parts: Sequence[Array], axis: int) -> Array:
    """np.concatenate, which does not copy a single part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=axis)
