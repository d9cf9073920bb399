"""What formulaic's transforms learn in training, learned with weights and over partitions.

formulaic applies the transforms. It would learn their state from one unweighted frame.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from probreg.array_types import Array
from probreg.data.formula.expression import STATEFUL, Expression, learner_name
from probreg.data.frames.moments import Moments
from probreg.data.frames.source import Source
from probreg.errors import DataError
from probreg.limits import MAX_REPEATED_ROWS


def learn_state(expression: Expression, source: Source, counts: bool) -> None:
    """Fill `expression.state` from the fitted rows. `counts`: the weights are frequencies."""
    for position, call in enumerate(expression.learners):
        name = learner_name(call)
        learner = _Learner(expression, position, name, source, counts)
        try:
            expression.state.append(learner.transform() if name in STATEFUL else learner.summary())
        except DataError:
            raise
        except (TypeError, ValueError) as error:
            raise DataError(f"{expression.source} cannot be computed: {error}") from error


@dataclass(frozen=True)
class _Learner:
    expression: Expression
    position: int
    name: str
    source: Source
    counts: bool

    def summary(self) -> Any:
        """The training value of a call such as x.mean(), or None if it is not one number."""
        value = self._on_all_rows()
        return None if isinstance(value, tuple) or np.ndim(value) else value

    def transform(self) -> dict[str, Any]:
        if self.name in ("cr", "cs", "cc") or (self.name == "bs" and self.source.is_local):
            args, options = self._on_all_rows()
            return self._formulaic_state(*args, **options)
        parts = self.source.collect(self._survey)
        moments, options = Moments.merge(part[0] for part in parts), parts[0][1]
        if self.name == "poly":
            return self._polynomial(moments, 0 if options["raw"] else options["degree"])
        if self.name != "bs":
            return _centre_and_scale(moments, options)
        if (options["df"] or 0) > options["degree"] + options["include_intercept"]:
            raise self._needs_all_rows("Give knots= in place of df=.")
        return self._formulaic_state(np.concatenate([moments.low, moments.high]), **options)

    def _formulaic_state(self, *args: Any, **options: Any) -> dict[str, Any]:
        state: dict[str, Any] = {}
        TRANSFORMS[self.name](*args, **options, _state=state)
        return state

    def _survey(self, rows: Any) -> tuple[Moments, dict[str, Any]]:
        args, keywords = self.expression.evaluate_learner(self.position, rows.predictors)
        bound = inspect.signature(TRANSFORMS[self.name]).bind(*args, **keywords)
        bound.apply_defaults()
        (_, values), *options = (item for item in bound.arguments.items() if item[0] != "_state")
        try:
            x = np.asarray(values, dtype=float).reshape(len(rows), -1)
        except (TypeError, ValueError) as error:
            raise self.expression.failure(error, rows.predictors) from error
        if not np.isfinite(x).all():
            raise DataError(
                f"{self.expression.source} is computed from values that are not all finite, "
                "such as the log of zero. Change the formula, or drop those rows."
            )
        return Moments.of(x, rows.weights), dict(options)

    def _polynomial(self, moments: Moments, degree: int) -> dict[str, Any]:
        """The three-term recurrence of the orthogonal polynomials, one pass for each degree."""
        alpha, norms = [float(moments.mean[0])], [float(moments.total)]

        def next_sums(x: Array, w: Array) -> Array:
            previous, current = np.zeros_like(x), np.ones_like(x)
            for k, centre in enumerate(alpha):
                previous, current = (
                    current,
                    (x - centre) * current - (norms[k] / norms[k - 1] * previous),
                )
            return np.array([w @ current**2, w @ (x * current**2)])

        for _ in range(degree):
            norm, first_moment = self._total(next_sums)
            if norm <= 1e-16 * norms[-1] * moments.variance[0] or moments.constant[0]:
                raise DataError(
                    f"{self.expression.source} needs more than {degree} different values. "
                    "Lower the degree."
                )
            alpha.append(float(first_moment / norm))
            norms.append(float(norm))
        return {"alpha": alpha, "norms2": norms}

    def _total(self, function: Callable[[Array, Array], Array]) -> Any:
        expression, position = self.expression, self.position

        def of_part(rows: Any) -> Array:
            args, _ = expression.evaluate_learner(position, rows.predictors)
            return function(np.asarray(args[0], dtype=float), rows.row_weights)

        return sum(self.source.collect(of_part))

    def _on_all_rows(self) -> Any:
        if not self.source.is_local:
            raise self._needs_all_rows("Use center(), scale(), poly() or bs(knots=...).")
        (inputs,) = self.source.collect(lambda inputs: inputs)
        columns = {name: inputs.predictors[name] for name in self.expression.variables}
        counts = inputs.weights if self.counts else inputs.trial_counts()
        if counts is not None:
            if counts.sum() > MAX_REPEATED_ROWS:
                raise DataError(
                    f"{self.expression.source} cannot learn from counts that total more than "
                    f"{MAX_REPEATED_ROWS:,}. Use center(), scale() or poly(), or compute it first."
                )
            rows = np.repeat(np.arange(len(inputs)), counts.astype(int))
            columns = {name: column.take(rows) for name, column in columns.items()}
        return self.expression.evaluate_learner(self.position, columns)

    def _needs_all_rows(self, way_out: str) -> DataError:
        return DataError(
            f"{self.name}() in {self.expression.source} cannot be learned one partition at a "
            f"time, as a Dask frame requires. {way_out}"
        )


def _centre_and_scale(moments: Moments, options: dict[str, Any]) -> dict[str, Any]:
    """The state of center(), scale() and standardize()."""
    centre, ddof = options.get("center", True), options.get("ddof", 1)
    scale = options.get("scale", options.get("rescale", False))
    if isinstance(centre, bool):
        centre = moments.mean.squeeze().tolist() if centre else None
    if scale is True:
        squares = moments.variance + (moments.mean - (0 if centre is None else centre)) ** 2
        spread = np.sqrt(squares * moments.total / max(moments.total - ddof, 1))
        scale = np.where(moments.constant, 1.0, spread).squeeze().tolist()
    return {"ddof": ddof, "center": centre, "scale": None if scale is False else scale}
