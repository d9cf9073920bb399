"""The covariance of the group effects, as one flat vector.

The terms of all the factors are stacked in order. In working units a slope is per contrast, and
is centred at its mean if it is correlated with an intercept. There a group's effects are
`root @ u`, with u standard Normal, and `root` is lower triangular and block diagonal.

Three vectors describe it. Each has an entry for each term, and then one for each of `pairs`:

    entries   the root's diagonal, then what lies below it. Any values are valid, and the boundary
              (an sd of 0, a correlation of ±1) is where one on the diagonal is 0. For optimisers.
    phi       log sds, then atanh correlations, in working units. For priors and samplers.
    reported  sds, then correlations, in the data's units and at x = 0. For tables.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from probreg.array_types import Array
from probreg.data.frames.moments import Moments
from probreg.data.groups import GroupFactor, GroupRows


@dataclass(frozen=True, eq=False)
class GroupScales:
    """Working values are (x - centre) / contrast. `transform` gives effects in the data's units
    from working ones, and `typical` is the root mean square of each working column.
    """

    factors: tuple[GroupFactor, ...]
    centre: Array
    contrast: Array
    transform: Array
    typical: Array

    @classmethod
    def of(
        cls, factors: Sequence[GroupFactor], groups: Sequence[GroupRows], weights: Array | None
    ) -> "GroupScales":
        return cls.of_moments(factors, Moments.of(np.hstack([g.x for g in groups]), weights))

    @classmethod
    def of_moments(cls, factors: Sequence[GroupFactor], moments: Moments) -> "GroupScales":
        """From the moments of the factors' columns, side by side."""
        contrast, centre = moments.contrast, np.zeros(len(moments.mean))
        transform, first = np.diag(1 / contrast), 0
        for factor in factors:
            for block in factor.correlated:
                intercept = [first + t for t in block if factor.terms[t] == "Intercept"]
                slopes = [first + t for t in block if factor.terms[t] != "Intercept"]
                if intercept:
                    centre[slopes] = moments.mean[slopes]
                    transform[intercept[0], slopes] = -centre[slopes] / contrast[slopes]
            first += len(factor.terms)
        typical = np.sqrt(moments.variance + (moments.mean - centre) ** 2) / contrast
        return cls(tuple(factors), centre, contrast, transform, np.where(typical > 0, typical, 1))

    @cached_property
    def terms(self) -> tuple[slice, ...]:
        """Where each factor's terms lie in the stack."""
        ends = np.cumsum([0, *(len(factor.terms) for factor in self.factors)]).tolist()
        return tuple(map(slice, ends[:-1], ends[1:]))

    @property
    def names(self) -> list[tuple[str, str]]:
        """The factor and the term at each place in the stack."""
        return [(factor.name, term) for factor in self.factors for term in factor.terms]

    @cached_property
    def pairs(self) -> Array:
        """(2, correlations): the places in the stack of each one's first and second term."""
        pairs = [
            (terms.start + first, terms.start + second)
            for factor, terms in zip(self.factors, self.terms, strict=True)
            for block in factor.correlated
            for first, second in combinations(sorted(block), 2)
        ]
        return np.array(pairs, dtype=np.intp).reshape(-1, 2).T

    @cached_property
    def positions(self) -> tuple[Array, Array]:
        """The row and the column of each entry in the root."""
        diagonal = np.arange(self.n_terms)
        return np.append(diagonal, self.pairs[1]), np.append(diagonal, self.pairs[0])

    @property
    def n_terms(self) -> int:
        return len(self.centre)

    @property
    def size(self) -> int:
        return len(self.positions[0])

    @property
    def units(self) -> Array:
        """For each entry, a value that moves the logits by about 1."""
        return 1 / self.typical[self.positions[0]]

    def entries_of(self, terms: Sequence[int]) -> Array:
        """Which entries are 0 in the model without these terms."""
        return np.isin(self.positions, terms).any(axis=0)

    def start(self) -> Array:
        """Entries for moderate, uncorrelated effects."""
        return 0.8 * self.units * (np.arange(self.size) < self.n_terms)

    def working_columns(self, groups: Sequence[GroupRows]) -> Array:
        """(terms, rows), or (terms, 1) where every term is an intercept."""
        if all(term == "Intercept" for _, term in self.names):
            return np.ones((self.n_terms, 1))
        x = np.vstack([each.x.T for each in groups])
        return np.ascontiguousarray((x - self.centre[:, None]) / self.contrast[:, None])

    def root(self, entries: Array) -> Array:
        """(..., terms, terms). `transform @ root` is a root in the data's units."""
        root = np.zeros((*entries.shape[:-1], self.n_terms, self.n_terms))
        root[(..., *self.positions)] = entries
        return root

    def correlation_matrix(self, phi: Array) -> Array:
        """In working units. With three terms or more in a block it may be indefinite."""
        below = self.root(np.where(np.arange(self.size) < self.n_terms, 0, np.tanh(phi)))
        return np.eye(self.n_terms) + below + below.mT

    def entries(self, phi: Array) -> Array:
        """phi, which may have a batch in front, must have a positive prior density."""
        sds = np.exp(phi[..., : self.n_terms])
        if self.size == self.n_terms:
            return sds
        root = np.linalg.cholesky(self.correlation_matrix(phi))
        return (sds[..., None] * root)[(..., *self.positions)]

    def phi(self, entries: Array) -> tuple[Array, Array]:
        """phi and its Jacobian by the entries, away from the boundary."""
        values, jacobian = self._sds_and_correlations(entries, np.eye(self.n_terms))
        sds, correlations = np.split(values, [self.n_terms])
        phi = np.append(np.log(sds), np.arctanh(correlations))
        return phi, jacobian / np.append(sds, 1 - correlations**2)[:, None]

    def reported(self, entries: Array) -> tuple[Array, Array]:
        """The reported vector and its Jacobian by the entries.

        Where an sd is 0, its correlations and all their derivatives are NaN.
        """
        return self._sds_and_correlations(entries, self.transform)

    def _sds_and_correlations(self, entries: Array, transform: Array) -> tuple[Array, Array]:
        root, by_entry = transform @ self.root(entries), transform @ self.root(np.eye(self.size))
        first, second = self.pairs
        sds = np.linalg.norm(root, axis=1)
        with np.errstate(invalid="ignore", divide="ignore"):
            # A correlation is the product of two rows of the root, each scaled to length 1.
            unit = root / sds[:, None]
            of_sds = (by_entry * unit).sum(axis=2)
            of_unit = (by_entry - of_sds[..., None] * unit) / sds[:, None]
        correlations = np.clip((unit[first] * unit[second]).sum(axis=1), -1, 1)
        of_pairs = (of_unit[:, first] * unit[second] + unit[first] * of_unit[:, second]).sum(axis=2)
        return np.append(sds, correlations), np.hstack([of_sds, of_pairs]).T
