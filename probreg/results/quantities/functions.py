"""Any function of the coefficients that the user writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.errors import DataError, listing, warn
from probreg.predictors.parameters import Parameters
from probreg.results.estimates import Estimates
from probreg.results.quantities import linear
from probreg.results.quantities.coefficients import without_estimate
from probreg.results.quantities.names import Names
from probreg.results.tables import label_index
from probreg.results.uncertainty import Linearised

# In standard errors. A central difference over this is good to about eight digits.
_SMALL_STEP = 1e-4
# Trial steps along a direction that the data do not determine. They are not round numbers, so a
# function is unlikely to keep its value at them by coincidence.
_LONG_STEPS = (0.731, -2.417, 23.39, -19.13)


class _Named:
    """One vector of coefficients, as the user's function sees it."""

    def __init__(self, names: Names, beta: Array, used: set[int]) -> None:
        self._names, self._beta, self._used = names, beta, used

    def __getitem__(self, key: Any) -> float:
        position = self._names.position(key)
        self._used.add(position)
        return self._beta[position]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise DataError(f'Ask for a coefficient by name in brackets, as b["x"], and not b.{name}.')


@dataclass(frozen=True)
class Function:
    """(quantities,). It is called on one vector at a time, so it may branch or use `math`."""

    parameters: Parameters
    names: Names
    function: Callable[[Any], Any]
    used: set[int] = field(default_factory=set)

    def named(self, beta: Array) -> Mapping[Any, Any]:
        result = self.function(_Named(self.names, beta, self.used))
        name = getattr(self.function, "__name__", "")
        label = name if name.isidentifier() else "estimate"
        return result if isinstance(result, Mapping) else {label: result}

    def at(self, betas: Array) -> Array:
        """(vectors, quantities)."""
        with np.errstate(all="ignore"):
            return np.array([list(self.named(beta).values()) for beta in betas], dtype=float)

    def tried_at(self, betas: Array, count: int) -> Array:
        """Far from the estimates, where the function need not be defined."""
        values = np.full((len(betas), count), np.nan)
        for row, beta in zip(values, betas, strict=True):
            try:
                row[:] = self.at(beta[None])[0]
            except (ValueError, ArithmeticError):
                continue
        return values

    def values(self, theta: Array) -> Array:
        return self.at(self.parameters.to_data_units(theta)).T

    def linearised(self, theta: Array) -> Linearised:
        def along(directions: Array) -> Array:
            step = _SMALL_STEP * directions
            return (self.values(theta + step) - self.values(theta - step)).T / (2 * _SMALL_STEP)

        return Linearised(self.values(theta[None])[:, 0], along)


def estimate(estimates: Estimates, given: Any, level: float) -> pd.DataFrame:
    parameters, uncertainty = estimates.parameters, estimates.uncertainty
    function = Function(parameters, Names(parameters), _one_function(given))
    beta = parameters.to_data_units(uncertainty.theta)
    with np.errstate(all="ignore"):
        named = function.named(beta)
    if not named or not all(isinstance(v, Real | np.bool_) or _is_0d(v) for v in named.values()):
        raise DataError("The function must return one number, or a dict of numbers by name.")
    summary = estimates.summarise(function, level)
    limits, uses = _what_is_open(estimates, function, beta)
    labels = [repr(name) for name in named]
    if undefined := np.flatnonzero((limits == 0) & ~np.isfinite(summary["estimate"])).tolist():
        warn(
            f"The function for {listing((labels[i] for i in undefined), show=str)} is not a "
            "finite number at the estimates, or at some of the draws."
        )
    summary["estimate"] = np.where(limits == 0, summary["estimate"], 0)
    summary = linear.marked(estimates, summary, limits, uses, labels)
    columns = {name: summary[name] for name in ("estimate", "std_error", "lower", "upper")}
    return pd.DataFrame({"quantity": label_index(list(named)), **columns})


def used_by(estimates: Estimates, given: Any) -> Array:
    """Which coefficients the function reads."""
    parameters = estimates.parameters
    function = Function(parameters, Names(parameters), _one_function(given))
    with np.errstate(all="ignore"):
        function.named(parameters.to_data_units(estimates.uncertainty.theta))
    return np.isin(np.arange(parameters.size), list(function.used))


def _is_0d(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _one_function(given: Any) -> Callable[[Any], Any]:
    if callable(given):
        return given
    if isinstance(given, Mapping) and all(map(callable, given.values())):
        return lambda b: {name: function(b) for name, function in given.items()}
    raise DataError(
        'estimate() takes a function of the coefficients, such as lambda b: b["x"] / b["z"], or '
        "a dict of such functions."
    )


def _what_is_open(estimates: Estimates, function: Function, beta: Array) -> tuple[Array, Array]:
    """Each quantity's limit, as in `linear_limits`, and which coefficients it depends on.

    A function has a value only if it stays the same along every direction that the data leave open.
    """
    parameters, value = estimates.parameters, function.at(beta[None])[0]
    limits, uses = np.zeros(len(value)), np.zeros((len(value), len(beta)), dtype=bool)
    if not (estimates.separation or parameters.basis.aliased or estimates.single_cluster_terms):
        return limits, uses
    used = sorted(function.used)
    each = 1.0 * (np.array(used, dtype=int)[:, None] == np.arange(len(beta)))
    units = np.append(np.ones(int(parameters.basis.intercept)), parameters.basis.scale)
    units = units[parameters.columns]

    def moves(directions: Array) -> Array:
        """(quantities, directions)."""
        directions = directions / np.abs(directions * units).max(axis=1, keepdims=True)
        # A product of two open coefficients that are both held at 0 moves with neither alone.
        start = beta + 1e-3 * np.sin(np.arange(1, len(directions) + 1)) @ directions
        near = function.tried_at(start[None], len(value))
        tried = [function.tried_at(start + t * directions, len(value)) for t in _LONG_STEPS]
        with np.errstate(invalid="ignore"):
            return ~(np.abs(np.array(tried) - near) <= 1e-8 * np.abs(near) + 1e-12).all(axis=0).T

    uses[:, used] = moves(each)
    if estimates.separation is not None:
        limits[moves(parameters.to_data_units(estimates.separation.directions)).any(axis=1)] = (
            np.nan
        )
    if uses[:, without_estimate(parameters)].any():
        null, is_left_out = linear.aliasing(parameters)
        counts = ~is_left_out | uses[:, ~parameters.identified]
        limits[(moves(null) & counts).any(axis=1)] = np.nan

    # A linear function may be infinite with a known sign, as a coefficient may.
    others = beta + np.sin(np.outer(_LONG_STEPS, np.arange(1, len(beta) + 1))) / units
    at_zero = function.tried_at(0 * beta[None], len(value))
    with np.errstate(invalid="ignore", over="ignore"):
        weights = (function.tried_at(each / units, len(value)) - at_zero).T @ (each * units)
        misfit = np.abs(function.tried_at(others, len(value)) - at_zero - others @ weights.T)
        is_linear = (misfit < 1e-11 * (np.abs(others) @ np.abs(weights).T)).all(axis=0)
    limits[is_linear] = linear.linear_limits(estimates, weights[is_linear], as_tabulated=True)
    return limits, uses
