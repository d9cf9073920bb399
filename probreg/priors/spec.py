"""Priors as a user states them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any, Literal

from probreg.errors import DataError, names_its_keywords
from probreg.limits import MAX_MAGNITUDE

DEFAULT_SD = 2.5
INTERCEPT_SD = 5.0


@names_its_keywords
@dataclass(frozen=True)
class Normal:
    """An independent Normal prior on each coefficient as printed: log-odds per unit of the data.

    `sd` has no default, because no value suits every unit.
    """

    mean: float = 0.0
    sd: float = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.sd is None:
            raise DataError(
                "Normal needs sd=, in log-odds per unit of the data, as in Normal(0, 1). "
                "For a prior that does not depend on the units, use ScaledNormal()."
            )
        object.__setattr__(self, "mean", _number("mean", self.mean))
        object.__setattr__(self, "sd", positive_number("sd", self.sd))

    @classmethod
    def from_odds_ratio(cls, lower: float, upper: float) -> "Normal":
        """The Normal whose central 95% is this range of odds ratios."""
        low, high = (
            math.log(positive_number("lower", lower)),
            math.log(positive_number("upper", upper)),
        )
        if low >= high:
            raise DataError(
                f"The lower odds ratio must be below the upper, but they are {lower} and {upper}."
            )
        return cls((low + high) / 2, (high - low) / (2 * NormalDist().inv_cdf(0.975)))


@names_its_keywords
@dataclass(frozen=True)
class ScaledNormal:
    """Normal(0, sd) on each contrast, so that the data's units and baselines do not matter.

    A contrast is one standard deviation of a numeric column, the difference between the values
    of a two-valued column, or the difference between any two levels of a factor.

    With `sd="learn"`, for many weak predictors, the slopes' common sd is unknown and has the
    prior HalfNormal(2.5). The MAP takes it at its marginal mode; the posterior integrates over it.
    """

    sd: float | Literal["learn"] = DEFAULT_SD

    def __post_init__(self) -> None:
        if not isinstance(self.sd, str):
            object.__setattr__(self, "sd", positive_number("sd", self.sd))
        elif self.sd != "learn":
            raise DataError(f'A prior\'s sd must be one number or "learn", not {self.sd!r}.')


type Prior = Normal | ScaledNormal | Mapping[Any, Normal | ScaledNormal] | None


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise DataError(
            f"A prior's {name} must be one number, not {value!r}. "
            "For a different prior on each term, pass a dict of priors."
        )
    if not abs(float(value)) <= MAX_MAGNITUDE:
        raise DataError(
            f"A prior's {name} must be finite, {MAX_MAGNITUDE:g} at most in size, not {value}."
        )
    return float(value)


def positive_number(name: str, value: Any) -> float:
    number = _number(name, value)
    if number < 1 / MAX_MAGNITUDE:
        raise DataError(
            f"A prior's {name} must be positive, {1 / MAX_MAGNITUDE:g} at least, not {value}."
        )
    return number
