"""Matched sets and choices: which rows of a set are its cases, given how many it has.

P(y) = exp(sum of the cases' logits) / (the sum of that over all subsets of their size). With
one case, that is a softmax over the set's rows.
"""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from probreg.array_types import Array, Tensor
from probreg.families.bernoulli import Bernoulli
from probreg.families.family import INFINITE_LOGIT, Curvature, Family, Pairs
from probreg.families.poisson_binomial import GivenTheSum
from probreg.families.sets import Sets
from probreg.limits import check_set_size
from probreg.threads import spans


class Conditional(Family):
    """Use it through `within`. A set whose rows are scored must have a case and a control.

    Every set is first treated as having one case, and those with several are then written over.
    """

    sets: Sets

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        self._gaps = logits - self.sets.across(np.maximum, logits)
        self._exponentials = np.exp(self._gaps)
        self._total = self.sets.reduce(np.add, self._exponentials)

    @classmethod
    def within(cls, sets: Sets | None) -> type[Family]:
        assert sets is not None
        check_set_size(sets.sizes[sets.cases > 1].max(initial=0))
        return type("Conditional", (Conditional,), {"sets": sets})

    @cached_property
    def _p(self) -> Array:
        return self._exponentials / self.sets.repeat(self._total)

    def log_prob(self) -> Tensor:
        """Only the sum over a set's rows has a meaning: it is that set's log-probability."""
        log_p = self.y * self._gaps
        log_p[..., self.sets.starts] -= np.log(self._total)
        flat = log_p.reshape(-1, log_p.shape[-1])
        for batch, rows, is_real, given in self._several():
            each = -np.logaddexp(0, np.where(self.y[0, rows] * is_real, -1, 1) * given.logits)
            each[..., 0] -= np.log(given.chance_of_the_sum)
            flat[batch, rows[is_real]] = each[:, is_real]
        return flat.reshape(log_p.shape)[..., 0, :]

    def score(self) -> Tensor:
        """y less each row's chance of being a case, given the number of cases."""
        score = (self.y - self._p).reshape(-1, self.y.shape[-1])
        for batch, rows, is_real, given in self._several():
            score[batch, rows[is_real]] = given.score(self.y[0, rows])[:, is_real]
        return score.reshape(self.logits.shape)

    def curvature(self) -> Curvature:
        """Its diagonal alone, since a set's rows are not independent. `covariance` has it all."""
        distance = np.abs(self.score())
        return Curvature.of_one_logit(distance * np.abs(1 - distance))

    def covariance(self, values: Array, weights: Array | None) -> Array:
        """Of the sum of the cases' `values`, (d, rows). For predictors, it is the information."""
        sets, p = self.sets, self._p[0]
        weights = np.ones(len(p)) if weights is None else weights
        rooted = values - sets.across(np.add, values * p)
        rooted *= np.sqrt(p * weights * (sets.repeat(sets.cases == 1) if sets.several else 1))
        total = np.dot(rooted, rooted.T)
        for _, rows, _, given in self._several(batched=False):
            part = given.covariance(values.T[rows], weights[rows[:, 0]])
            total += (part + part.T) / 2
        return total

    def simulate(self, rng: np.random.Generator) -> Array:
        """(..., rows): new cases, as many in each set as it has."""
        gaps = self._gaps.reshape(-1, self._gaps.shape[-1])
        y = self.sets.is_first_largest(gaps + rng.gumbel(size=gaps.shape))
        for batch, rows, is_real, given in self._several():
            y[batch, rows[is_real]] = given.simulate(rng)[:, is_real]
        return y.reshape(self.logits.shape)[..., 0, :].astype(np.int16)

    def _several(self, batched: bool = True) -> Iterator[tuple[Any, Array, Array, GivenTheSum]]:
        """The sets with several cases, for a run of the flattened batch at a time."""
        sets, logits = self.sets, self.logits.reshape(-1, self.logits.shape[-1])
        for chosen, rows, is_real in sets.several:
            most = int(60_000 / rows.size / rows.shape[1] ** 0.5)
            for batch in spans(len(logits), most) if batched else [0]:
                padded = np.where(is_real, logits[batch][..., rows].astype(float), -np.inf)
                given = GivenTheSum(padded, sets.sizes[chosen], sets.cases[chosen])
                yield batch, rows, is_real, given

    # Predictions: the chance of being the set's one case.

    @classmethod
    def row_by_row(cls, logits: Array) -> tuple[type[Family], Array]:
        """A row against the rest of its set is Bernoulli, with logit - log(sum of their odds)."""
        sets, (is_top, odds, rest, lead) = cls.sets, cls._against_the_top(logits)
        gaps = logits - sets.across(np.maximum, logits)
        others = np.where(is_top, rest, 1 + np.exp(-lead) * (rest - odds))
        return Bernoulli, np.where(is_top, lead, gaps) - np.log(others)

    @classmethod
    def less_the_rest(cls, logits: Array, change: Array) -> Array:
        """The rates of the logits of `row_by_row`, where the logits move at the rates `change`."""
        sets, (is_top, odds, rest, lead) = cls.sets, cls._against_the_top(logits)
        change = change - sets.across(np.add, change * is_top)
        moved, scale = sets.across(np.add, odds * change), np.exp(-lead)
        of_others = scale * (moved - odds * change) / (1 + scale * (rest - odds))
        return change - np.where(is_top, moved / rest, of_others)

    @classmethod
    def _against_the_top(cls, logits: Array) -> tuple[Array, ...]:
        """The likeliest row, the others' odds against the second, their sum, and the top's lead.

        The likeliest is kept apart, because the rest of its set can round to nothing beside it.
        """
        sets = cls.sets
        is_top = sets.is_first_largest(logits)
        others = np.where(is_top, -np.inf, logits)
        top, second = sets.reduce(np.maximum, logits), sets.reduce(np.maximum, others)
        is_alone = sets.sizes == 1
        second = np.where(is_alone, top - INFINITE_LOGIT, second)
        odds = np.exp(others - sets.repeat(second))
        rest = sets.reduce(np.add, odds) + is_alone
        return is_top, odds, sets.repeat(rest), sets.repeat(top - second)

    @classmethod
    def probabilities(cls, logits: Array) -> Array:
        return Bernoulli.probabilities(cls.row_by_row(logits)[1])

    @classmethod
    def log_probabilities(cls, logits: Array) -> Array:
        return Bernoulli.precise().log_probabilities(cls.row_by_row(logits)[1])

    @classmethod
    def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
        rates = cls.less_the_rest(logits, change)
        return Bernoulli.log_probability_derivative(cls.row_by_row(logits)[1], rates)

    # Separation. The margins are those of each case over each control: `Sets.pairs`.

    @classmethod
    def deciding_pairs(cls, rates: Array) -> Pairs:
        """Each row against its set's k-th fastest, for k cases. Only its equals stay in doubt."""
        sets, own = cls.sets, np.ones((1, rates.shape[1]), dtype=int)
        order = np.lexsort((-rates[1], sets.repeat(sets.starts)))
        return Pairs(own, own, sets.repeat(order[sets.starts + sets.cases - 1]))

    @classmethod
    def at_limit(cls, logits: Tensor, signs: Tensor, xp: Any = np) -> Tensor:
        signs = signs.astype(logits.dtype)
        extent = cls.sets.across(np.maximum, np.where(signs == 0, np.abs(logits), 0))
        return np.where(signs == 0, logits, signs * (extent + INFINITE_LOGIT))

    @classmethod
    def pymc_outcome(cls, name: str, logits: Any, **keywords: Any) -> Any:
        import pymc as pm

        from probreg.families.conditional_pymc import log_prob

        def random(logits: Array, rng: Any = None, size: Any = None) -> Array:
            logits = np.broadcast_to(logits, size or logits.shape)[..., None, :]
            return cls(logits, cls.sets.is_case).simulate(rng)

        logp = partial(log_prob, cls.sets)
        return pm.CustomDist(
            name, logits[:, 0], logp=logp, random=random, dtype="int64", **keywords
        )
