"""What a fit says about itself, for every printed form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import pandas as pd

from probreg.array_types import Array
from probreg.data.schema import Schema

Topic = Literal["estimates", "overdispersion"] | None


class Note(str):
    """What a reader must not miss: a `finding`, and then any `advice`, which a paper leaves out.

    `joint` goes between the two. A paper's table has its own words for a note with a `topic`.
    """

    finding: str
    advice: str
    joint: str
    topic: Topic

    def __new__(cls, finding: str, advice: str = "", joint: str = ".", topic: Topic = None) -> Self:
        text = f"{finding.removesuffix('.')}{joint} {advice}" if advice else finding
        note = super().__new__(cls, text)
        note.finding, note.advice, note.joint, note.topic = finding, advice, joint, topic
        return note

    @classmethod
    def from_text(cls, text: str, *endings: str) -> Self:
        """From a record, which holds plain text. Its advice, if any, is one of the `endings`."""
        for advice in endings:
            if text.endswith(advice):
                finding = text.removesuffix(advice).rstrip()
                return cls(f"{finding[:-1]}.", advice, joint=finding[-1])
        return cls(text)

    def after(self, words: str, topic: Topic = None) -> "Note":
        return Note(words + self.finding, self.advice, self.joint, topic)


@dataclass(frozen=True)
class Description:
    """`title` is "Maximum likelihood", say, and `interval` is "Wald" or None if there are none.

    `how` is a sentence for a methods paragraph. `facts` are labelled figures such as the AIC,
    already as text.
    """

    title: str
    interval: str | None
    how: str
    prior: str | None = None
    facts: tuple[tuple[str, str], ...] = ()
    notes: tuple[Note, ...] = ()
    is_pooled: bool = False


class Check(NamedTuple):
    """One diagnostic. Its verdict is "Passed", "Warning" or "Not checked"."""

    check: str
    verdict: str
    finding: str

    def in_words(self) -> tuple[str, str]:
        joint = ":" if self.verdict == "Not checked" else "."
        return self.check, f"{self.verdict}{joint} {self.finding}"


class GroupSummary(NamedTuple):
    """The tables of `group_sds()` and `group_correlations()`, and the kind of their limits."""

    sds: pd.DataFrame
    correlations: pd.DataFrame
    interval: str | None


class FitSummary(NamedTuple):
    """A fit as the reports see it. The table is that to print, at this level.

    `spreads` has each term's typical distance from its centre, by name, in the data's units.
    Only an ordered outcome has `cutpoints`.
    """

    method: str
    schema: Schema
    description: Description
    coefficients: pd.DataFrame
    level: float
    spreads: Mapping[str, float]
    cutpoints: pd.DataFrame | None = None
    groups: GroupSummary | None = None

    def log_odds_ratios(self) -> Array:
        """For each row of `coefficients`: the estimate, or a posterior's median."""
        table = self.coefficients
        return table["median" if "median" in table else "estimate"].to_numpy()
