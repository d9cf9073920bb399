"""What a fit says about itself, for every printed form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from probreg.data.schema import Schema


@dataclass(frozen=True)
class Description:
    """`title` is "Maximum likelihood", say, and `interval` is "Wald" or None if there are none.

    `how` is a sentence for a methods paragraph. `facts` are labelled figures such as the AIC,
    already as text. `notes` are sentences that a reader must not miss.
    """

    title: str
    interval: str | None
    how: str
    prior: str | None = None
    facts: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()


class View(NamedTuple):
    """A fit as the reports see it. The tables are those to print, at this level.

    `spreads` has each term's typical distance from its centre, by name, in the data's units.
    """

    method: str
    schema: Schema
    description: Description
    coefficients: pd.DataFrame
    odds_ratios: pd.DataFrame
    level: float
    spreads: Mapping[str, float]
