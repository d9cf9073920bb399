"""The keywords of Model that concern the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probreg.data.input_rows import InputRows
from probreg.data.survey import Survey
from probreg.errors import DataError

BY_ROW = ("weights", "sampling_weights", "offset", "trials", "sets")
_FLAG = bool | np.bool_ | None


@dataclass(frozen=True)
class Options:
    reference: Any = None
    weights: Any = None
    sampling_weights: Any = None
    offset: Any = None
    trials: Any = None
    ordinal: Any = False
    sets: Any = None
    survey: Survey | None = None

    def __post_init__(self) -> None:
        if self.survey is not None:
            self._take_survey_weights()
        if self.weights is not None and self.sampling_weights is not None:
            raise DataError("Pass weights= (counts of rows) or sampling_weights=, not both.")
        if not isinstance(self.ordinal, _FLAG) and not self.lists_an_order:
            raise DataError(
                f"ordinal must be True, or the labels from lowest to highest, not {self.ordinal!r}."
            )
        kinds = {
            "trials": self.trials is not None,
            "ordinal": self.is_ordinal,
            "sets": self.sets is not None,
        }
        if len(chosen := [f"{name}=" for name, given in kinds.items() if given]) > 1:
            raise DataError(f"{' and '.join(chosen)} are different kinds of outcome. Pass one.")
        if self.is_ordinal and self.reference is not None:
            raise DataError(
                "An ordered outcome has no reference class: its odds ratios are for a higher "
                "outcome. To turn them round, list the labels in reverse in ordinal=."
            )

    def _take_survey_weights(self) -> None:
        if not isinstance(self.survey, Survey):
            raise DataError(
                'survey must be a probreg.Survey, as in Survey("weight", strata="stratum", '
                f'psu="psu"), not {type(self.survey).__name__}.'
            )
        if self.weights is not None or self.sampling_weights is not None:
            other = "sampling_weights=" if self.weights is None else "weights="
            raise DataError(f"survey= has the weights already. Leave {other} out.")
        if self.sets is not None:
            raise DataError(
                "sets= cannot be combined with survey=, whose weights are for single rows. If "
                "whole sets were sampled, use sampling_weights= and mle(cluster=)."
            )
        object.__setattr__(self, "sampling_weights", self.survey.weights)

    @property
    def lists_an_order(self) -> bool:
        return not isinstance(self.ordinal, _FLAG) and pd.api.types.is_list_like(self.ordinal)

    @property
    def is_ordinal(self) -> bool:
        return self.lists_an_order or bool(self.ordinal)

    @property
    def by_row(self) -> dict[str, Any]:
        """The keywords that give a value for each row, as a column's name or an array."""
        return {name: getattr(self, name) for name in BY_ROW}

    @property
    def columns(self) -> list[str]:
        named = [each for each in self.by_row.values() if isinstance(each, str)]
        return named + (self.survey.plan.columns if self.survey else [])

    def apply(self, rows: InputRows) -> InputRows:
        rows = rows.with_offset(self.offset).with_sets(self.sets).with_trials(self.trials)
        rows = rows.with_weights(self.weights, counts=True)
        rows = rows.with_weights(self.sampling_weights, counts=False)
        return self.survey.apply(rows) if self.survey else rows
