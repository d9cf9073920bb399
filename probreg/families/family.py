"""What every family provides. A family knows logits and outcomes, and no design matrix.

Logits are (..., L, rows), with any batch in front. Results for each class are (..., K, rows).
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from probreg.array_types import Array, Tensor
from probreg.errors import DataError
from probreg.families.sets import Sets

# The probability beyond a logit of this size is exactly 0 in float64.
INFINITE_LOGIT = 750.0
_ROWS_IN_A_PRODUCT, _FEWEST_FOR_PRODUCTS = 16, 2_000
_FIRST = np.zeros(1, dtype=int)


class Curvature(NamedTuple):
    """A symmetric (L, L) matrix for each row: `values[..., i, :]` is entry (j[i], k[i]).

    j <= k, and entries that are not listed are zero.
    """

    j: Array
    k: Array
    values: Tensor

    @classmethod
    def of_one_logit(cls, values: Tensor) -> "Curvature":
        return cls(_FIRST, _FIRST, values)

    def weighted(self, weights: Tensor | None) -> "Curvature":
        return self if weights is None else self._replace(values=self.values * weights)

    def diagonal(self) -> Tensor:
        return self.values[..., self.j == self.k, :]


class Jacobian(NamedTuple):
    """The probabilities `p`, and each row's (K, L) derivatives of them by its logits.

    `values[..., i, :]` is entry (k[i], j[i]). An entry that is not listed is zero, or for a softmax
    -p[k] p[j + 1]. Two classes need list only the event's, since the other's are minus those.
    """

    p: Array
    k: Array
    j: Array
    values: Array
    is_softmax: bool = False


def unit_changes(logits: Array) -> Array:
    """(L, L, 1): a change of 1 in each logit in turn, so that a derivative gives a Jacobian."""
    return np.eye(logits.shape[-2])[:, :, None]


class Pairs(NamedTuple):
    """Differences of two logits of a row. Each indexes `with_zero`, as (pairs, rows).

    With `second_rows`, the second logit is that row's.
    """

    first: Array
    second: Array
    second_rows: Array | None = None


def with_zero(logits: Tensor, xp: Any = np) -> Tensor:
    """From (..., L, rows) to (..., L + 1, rows), with a logit of zero first."""
    return xp.concatenate([xp.zeros_like(logits[..., :1, :]), logits], axis=-2)


class Family:
    """An instance is the distribution of some rows' outcomes. `xp` is NumPy or jax.numpy.

    A new family needs `log_prob`, `score` and `curvature`. The other methods follow from those,
    for classes in an order in which logit j divides classes 0 to j from the rest. A family
    overrides them where it has a quicker formula, or another geometry.
    """

    # Where rows are not independent, the sets that they form.
    sets: Sets | None = None

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        self.logits, self.y, self.xp = logits, y, xp

    @staticmethod
    def encode(labels: Array, classes: int) -> Tensor:
        """y, (K - 1, rows): an indicator of each class but the first."""
        return (labels == np.arange(1, classes, dtype=labels.dtype)[:, None]).astype(np.float32)

    @classmethod
    def within(cls, sets: Sets | None) -> type["Family"]:
        """The family of some rows, which knows their sets if it needs them."""
        return cls

    @classmethod
    def precise(cls) -> type["Family"]:
        """A slower form, for weights so large that they would magnify the rounding in 1 - p."""
        return cls

    def log_prob(self) -> Tensor:
        """log P(y), (..., rows). It must be concave in the logits."""
        raise NotImplementedError

    def score(self) -> Tensor:
        """The derivative of `log_prob` by the logits, (..., L, rows)."""
        raise NotImplementedError

    def curvature(self) -> Curvature:
        """Minus the second derivative of `log_prob`."""
        raise NotImplementedError

    def log_likelihood(self, weights: Tensor | None) -> Tensor:
        """The weighted sum of `log_prob` over the rows."""
        return self.log_prob().sum(axis=-1) if weights is None else self.log_prob() @ weights

    # Predictions.

    @classmethod
    def row_by_row(cls, logits: Array) -> tuple[type["Family"], Array]:
        """A family and its logits for each row on its own, with the other rows held as they are."""
        return cls, logits

    @classmethod
    def log_probabilities(cls, logits: Array) -> Array:
        return np.stack([each.log_prob() for each in cls._for_each_class(logits)], axis=-2)

    @classmethod
    def probabilities(cls, logits: Array) -> Array:
        return np.exp(cls.log_probabilities(logits))

    @classmethod
    def log_probability_derivative(cls, logits: Array, change: Array) -> Array:
        """How fast `log_probabilities` moves where the logits move at the rates `change`."""
        rates = [(each.score() * change).sum(axis=-2) for each in cls._for_each_class(logits)]
        return np.stack(rates, axis=-2)

    @classmethod
    def jacobian(cls, logits: Array) -> Jacobian:
        p, units = cls.probabilities(logits), unit_changes(logits)
        rates = p[..., None, :, :] * cls.log_probability_derivative(logits[..., None, :, :], units)
        j, k = np.indices(rates.shape[-3:-1]).reshape(2, -1)
        return Jacobian(p, k, j, rates.reshape(*logits.shape[:-2], len(k), -1))

    @classmethod
    def log_odds(cls, logits: Array) -> tuple[Array, Callable[[Array], Array]]:
        """Of each class against the rest, and their rates as a function of the logits' rates.

        Two classes have the event's alone.
        """
        log_p = cls.log_probabilities(logits)
        given = slice(int(len(log_p) == 2), None)
        # Only the likeliest class can be so near 1 that 1 - p must be summed from the others.
        is_likeliest = np.arange(len(log_p))[:, None] == log_p.argmax(axis=0)
        others = np.where(is_likeliest, -np.inf, log_p)
        largest = others.max(axis=0)
        shares = np.exp(others - largest)
        total, rest = shares.sum(axis=0), 1 - np.exp(others)

        def derivative(change: Array) -> Array:
            rates = cls.log_probability_derivative(logits, change)
            of_others = np.einsum("...kn,kn->...n", rates, shares / total)[..., None, :]
            return (rates / rest - is_likeliest * of_others)[..., given, :]

        log_rest = np.where(is_likeliest, largest + np.log(total), np.log(rest))
        return (log_p - log_rest)[given], derivative

    @classmethod
    def _for_each_class(cls, logits: Array) -> list["Family"]:
        classes = logits.shape[-2] + 1
        labels = np.arange(classes)[:, None].repeat(logits.shape[-1], axis=1)
        return [cls(logits, cls.encode(each, classes)) for each in labels]

    @staticmethod
    def starting_logits(class_weights: Array) -> Array:
        """(L,): logits that give about these shares of the classes."""
        below = class_weights.cumsum()
        return -special.logit(below[:-1] / below[-1])

    # Separation.

    @staticmethod
    def margins(labels: Array, classes: int) -> Pairs:
        """The differences that a row's probability rises with. It tends to 1 if all grow."""
        zero = np.zeros_like(labels)
        return Pairs(np.stack([labels, zero]), np.stack([zero, (labels + 1) % classes]))

    @classmethod
    def deciding_pairs(cls, rates: Array) -> Pairs:
        """The differences whose signs set the limit, as `with_zero(logits)` grows at `rates`."""
        each = np.arange(1, len(rates))[:, None]
        return Pairs(each, np.zeros_like(each))

    @classmethod
    def at_limit(cls, logits: Tensor, signs: Tensor, xp: Any = np) -> Tensor:
        """Finite logits that act as the limit in which `deciding_pairs` have these signs."""
        ranks = np.arange(len(signs))[:, None]
        return xp.where(signs == 0, logits, INFINITE_LOGIT * (signs * (len(signs) + 1) - ranks))

    # What only some fits need. They are refused for a family that leaves it out.

    # No eigenvalue of a row's curvature exceeds this. For gradient descent.
    largest_curvature: ClassVar[float | None] = None

    def leverage_gradient(self, covariance: Tensor) -> Tensor:
        """The derivative by the logits of trace(curvature @ covariance). For Firth's fit."""
        raise NotImplementedError

    @staticmethod
    def pymc_outcome(name: str, logits: Any, **keywords: Any) -> Any:
        """PyMC's variable for the labels, given logits as (rows, L). For NUTS."""
        raise NotImplementedError

    @classmethod
    def require(cls, part: str, what: str) -> None:
        if getattr(cls, part) is getattr(Family, part):
            raise DataError(f"{what} is not available for the {cls.__name__} family.")


class Canonical(Family):
    """log P(y) = y · logits - log(total), where total = 1 + the sum of exp(logits).

    Logits that are known to be moderate need no guard against overflow. Compiled code cannot know.
    """

    _total: Tensor
    # Below this nothing overflows: in float64, not even the product of several rows' totals.
    _moderate_logit: ClassVar[float] = 30

    def __init__(self, logits: Tensor, y: Tensor, xp: Any = np) -> None:
        super().__init__(logits, y, xp)
        self._is_moderate = (
            xp is np and np.maximum.reduce(logits, None, initial=0) < self._moderate_logit
        )

    def log_likelihood(self, weights: Tensor | None) -> Tensor:
        """Logarithms are slow, so one is taken of the product of several rows' totals."""
        if not self._is_moderate or weights is not None or not self._total.size:
            return super().log_likelihood(weights)
        total = self._total[..., 0, :]
        batch, rows = total.shape[:-1], total.shape[-1]
        if total.size >= _FEWEST_FOR_PRODUCTS:
            even = rows - rows % _ROWS_IN_A_PRODUCT
            some = total[..., :even].reshape(*batch, _ROWS_IN_A_PRODUCT, -1)
            total = np.concatenate([some.prod(-2, dtype=float), total[..., even:]], axis=-1)
        observed = np.dot(self.logits.reshape(*batch, -1), self.y.ravel())
        return observed - np.add.reduce(np.log(total), axis=-1)
