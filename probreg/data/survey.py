"""A survey's design as the user states it, and the reading of its columns."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from probreg.array_types import Array
from probreg.data.frames.column import Column, check_finite, require_numbers, row_label
from probreg.data.frames.frame import is_frame
from probreg.data.input_rows import InputRows
from probreg.data.schema import Argument, Schema, SurveyPlan
from probreg.data.survey_rows import SurveyRows
from probreg.errors import DataError, check_choice, names_its_keywords

DESIGN_COLUMNS = ("strata", "psu", "fpc", "domain")
SINGLE_PSU_RULES = ("error", "adjust", "average", "certainty")


@names_its_keywords
@dataclass(frozen=True, eq=False)
class Survey:
    """How a survey's rows were sampled, for `Model(..., survey=)`. Give it all the survey's rows.

    `weights`, `strata`, `psu`, `fpc` and `domain` are each a column's name or an array. PSUs nest
    within strata whatever their labels, and without `psu` each row is one. `fpc` is the number of
    PSUs in each stratum's population. `domain` is true, or 1, in the rows to be fitted.

    `replicates` lists columns of replicate weights, in place of strata and PSUs. `scale` is the
    multiplier of their squared deviations: one number, or one for each. `df` overrides the
    design's degrees of freedom.

    A stratum with one PSU is an error, unless `single_psu` is "adjust" (measure it from the grand
    mean), "average" (give it the other strata's mean variance) or "certainty" (give it none).
    """

    weights: Any
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    domain: Any = None
    replicates: Any = None
    scale: Any = None
    df: float | None = None
    single_psu: str = "error"

    def __post_init__(self) -> None:
        check_choice("single_psu", self.single_psu, SINGLE_PSU_RULES)
        if self.weights is None:
            raise DataError("A survey needs weights. If they are all equal, pass a column of ones.")
        if self.df is not None and not (_is_number(self.df) and 1 <= self.df < np.inf):
            raise DataError(f"df must be a finite number, 1 or more, not {self.df!r}.")
        if self.replicates is None:
            if self.scale is not None:
                raise DataError("scale= is for replicates=. List those too, or leave it out.")
            return
        given = [f"{name}=" for name in DESIGN_COLUMNS[:3] if getattr(self, name) is not None]
        if given := given + ["single_psu="] * (self.single_psu != "error"):
            raise DataError(
                f"Replicate weights stand for the whole design, so {' and '.join(given)} would go "
                "unused. Pass replicates=, or the strata and PSUs, not both."
            )
        self._scales()

    @classmethod
    def of(cls, schema: Schema) -> "Survey":
        """That of a saved fit, which holds the columns' names and none of their values."""
        plan, weights = schema.survey, schema.sampling_weights
        assert plan is not None and weights is not None
        given = {"weights": weights} | {name: getattr(plan, name) for name in DESIGN_COLUMNS}
        names: Any = {name: each.column for name, each in given.items() if each}
        if None in names.values() or (plan.scale and not plan.replicates):
            raise DataError("Part of its design was given as arrays, so it needs survey= too.")
        return cls(**names, replicates=plan.replicates or None, scale=plan.scale or None)

    @property
    def plan(self) -> SurveyPlan:
        strata, psu, fpc, domain = (Argument.of(getattr(self, name)) for name in DESIGN_COLUMNS)
        scale = () if self.replicates is None else self._scales()
        df = None if self.df is None else float(self.df)
        return SurveyPlan(strata, psu, fpc, domain, self._names(), scale, df, self.single_psu)

    @property
    def by_row(self) -> dict[str, Any]:
        """What gives a value for each row, apart from the weights and named replicates."""
        given = {name: getattr(self, name) for name in DESIGN_COLUMNS}
        return given | {"replicates": None if self._names() else self.replicates}

    def _names(self) -> tuple[str, ...]:
        """Of the replicates, unless they were given as a table of numbers."""
        given = self.replicates
        if pd.api.types.is_list_like(given) and not is_frame(given):
            return tuple(map(str, given)) if all(isinstance(each, str) for each in given) else ()
        return ()

    def _scales(self) -> tuple[float, ...]:
        given, names = self.replicates, self._names()
        shape: Any = (0, len(names)) if names else getattr(given, "shape", ())
        if len(shape) != 2 or shape[1] < 2 or len(set(names)) < len(names):
            raise DataError(
                "replicates must list two or more different columns, or be an array with a column "
                "for each replicate."
            )
        if self.scale is None:
            raise DataError(
                "Replicate weights need scale=, which the survey's documentation gives. With R "
                "replicates it is (R - 1) / R for a simple jackknife, (n - 1) / n for each "
                "replicate of a stratum of n PSUs, 1 / R for BRR or a bootstrap, "
                "1 / (R (1 - k)²) for Fay's method, and 4 / R for successive differences."
            )
        is_list = pd.api.types.is_list_like(self.scale)
        scales = list(self.scale) if is_list else [self.scale] * shape[1]
        is_sound = all(_is_number(each) and 0 <= each < np.inf for each in scales)
        if len(scales) != shape[1] or not is_sound or not any(scales):
            raise DataError(
                f"scale must be a positive number, or one for each of the {shape[1]:,} replicates."
            )
        return tuple(map(float, scales))

    def apply(self, rows: InputRows) -> InputRows:
        """The rows, which have their weights already, with the design and the domain."""
        strata, psu, fpc, domain = (self._column(name, rows) for name in DESIGN_COLUMNS)
        members = _members(domain) if domain else None
        found = SurveyRows(
            strata or Column("strata", "integer", np.zeros(len(rows))),
            psu,
            require_numbers(fpc, "it counts the PSUs in the population") if fpc else None,
            members,
            self._replicates(rows),
            rows.table,
        )
        weights = rows.weights if members is None else np.where(members, rows.row_weights, 0)
        return replace(rows, weights=weights, survey=found)

    def _column(self, role: str, rows: InputRows) -> Column | None:
        if (given := getattr(self, role)) is None:
            return None
        column = Column.read(given if isinstance(given, str) else role, rows.series(given, role))
        column.check_ids()
        if (missing := column.missing()).any():
            way_out = "Every row of a survey has a place in its design: fill it in"
            if role == "domain":
                way_out = "Say whether such rows belong, as with .fillna(False)"
            raise DataError(
                f"The survey's {role} column {column.name!r} is missing in row "
                f"{row_label(rows.index, missing.argmax())}. {way_out}."
            )
        if column.kind == "real":
            check_finite(column.name, column.values, rows.index)
        return column

    def _replicates(self, rows: InputRows) -> Any:
        given = self.replicates
        if given is None:
            return None
        if names := self._names():
            if rows.table is None:
                raise DataError("replicates= names columns, but X has none. Pass an array.")
            return names
        each = (
            [s for _, s in given.items()]
            if isinstance(given, pd.DataFrame)
            else np.asarray(given).T
        )
        columns = (Column.read("replicates", rows.series(one, "replicates")) for one in each)
        return np.array([require_numbers(one, "it is a replicate weight") for one in columns])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _members(domain: Column) -> Array:
    codes, labels = domain.labelled()
    if not all(label in (0, 1) for label in domain.counts(None)):
        raise DataError(
            f"The domain {domain.name!r} must be true or false, or 1 or 0, in every row. Add a "
            'column that is, as in frame["adult"] = frame["age"] >= 20.'
        )
    return np.array([label == 1 for label in labels], dtype=bool)[codes]
