"""The rules for a factor's levels and the outcome's classes."""

import keyword
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from probreg.array_types import Array
from probreg.data.frames.column import NUMERIC_KINDS, UNSEEN, Column, Kind, find_labels
from probreg.errors import DataError, listing, unknown_name
from probreg.limits import MAX_CLASSES, MAX_LEVELS

_NUMBER = re.compile(r"\s*[-+−(]?[$€£]?\s*(\d[\d,. ]*|[.,]\d+)([eE][-+]?\d+)?\s*[-%€)]?\s*")
_DATE = re.compile(r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T].*)?")
_BOUND = re.compile(r"[<>+≤≥]|\d\s*(-|–|to)\s*\d|more|less|fewer|over|under|above|below|plus", re.I)
_HEDGED = re.compile(r"\s*(?:about|approx\w*\.?|around|ca?\.|circa|[~≈])\s*[\d.,]+\s*", re.I)
# Invisible characters, and what pasting leaves: a terminal's colours and a web page's emphasis.
_MARKUP = re.compile(r"[\u00ad\u200b\u200e\u200f\u2060\ufeff]|\x1b\[[\d;]*m|</?(b|i|em|strong|p)>")
_BOLD = re.compile(r"^\*\*(.+)\*\*$")
_NON_ANSWERS = {"n/a", "n.a.", "n.a", "nan", "<na>", "null", "?", "??", "???", "."}
_NON_ANSWERS |= {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
# These are missing values among numbers, but can be real labels among words.
_MISSING_MARKS = _NON_ANSWERS | {"na", "none", "-", "--", "missing"}
# More distinct numbers than this look like a measurement rather than like codes.
_MOST_CODES = 10
_MOST_NUMBERED_CLASSES = 20
# Words among numbers are slips, and not labels, if they fill one row or up to this share.
_SHARE_OF_SLIPS = 0.02


@dataclass(frozen=True)
class Tally:
    """The labels of one column over the fitted rows, and the weight of each."""

    name: str
    kind: Kind
    counts: dict[Any, float]
    declared: tuple[Any, ...] = ()
    is_ordered: bool = False

    @classmethod
    def of(cls, column: Column, weights: Array | None) -> "Tally":
        declared = column.labels if column.kind == "declared" else ()
        return cls(column.name, column.kind, column.counts(weights), declared, column.is_ordered)

    @classmethod
    def of_present(cls, column: Column) -> "Tally":
        """Of the rows that have a value, unweighted."""
        missing = column.missing()
        return cls.of(column.take(~missing) if missing.any() else column, None)

    @classmethod
    def merge(cls, tallies: Sequence["Tally"]) -> "Tally":
        first = tallies[0]
        if len(tallies) == 1:
            return first
        counts: Counter[Any] = Counter()
        for tally in tallies:
            counts.update(tally.counts)
        agreed = all(tally.declared == first.declared for tally in tallies)
        merged = replace(first, counts=dict(counts))
        return merged if agreed else replace(merged, declared=(), is_ordered=False)

    def ordered(self) -> tuple[Any, ...]:
        """Declared order if there is one, else sorted. Labels with no rows are left out."""
        if self.declared:
            return tuple(label for label in self.declared if label in self.counts)
        try:
            return tuple(sorted(self.counts))
        except TypeError:
            return tuple(sorted(self.counts, key=str))


def factor_levels(tally: Tally, on_purpose: bool, listed: Sequence[Any] | None) -> tuple[Any, ...]:
    """A factor's levels, baseline first. `on_purpose` means that the formula says C()."""
    name, size = tally.name, len(tally.counts)
    if not on_purpose:
        _refuse_dates(tally)
        if tally.kind == "text":
            _refuse_numbers_as_text(tally)
            _refuse_non_answers(tally, "Column", f"level, write C({quoted(name)}) or")
        if size > 20 and size > 0.8 * sum(tally.counts.values()):
            raise DataError(
                f"Column {name!r} looks like an ID: it has {size:,} different values in "
                f"{sum(tally.counts.values()):,.0f} rows. Leave it out of the model, or write "
                f"C({quoted(name)}) for a coefficient for each value."
            )
    if size > MAX_LEVELS:
        raise DataError(
            f"Factor {name!r} has {size:,} levels, and the limit is {MAX_LEVELS:,}. "
            "If it is an ID, leave it out of the model; otherwise merge its rare levels."
        )
    if listed is None:
        refuse_spellings(tally, "or list them in C(..., levels=[...]) if they do differ")
        return tally.ordered()
    found = dict(zip(tally.counts, find_labels(tally.counts, listed), strict=True))
    if strays := [label for label, position in found.items() if position == UNSEEN]:
        raise DataError(f"{name} has values that its levels= does not list: {listing(strays)}.")
    return tuple(listed[position] for position in sorted(set(found.values())))


def outcome_classes(tally: Tally, reference: Any, on_purpose: bool) -> tuple[Any, ...]:
    """The outcome's classes, reference first."""
    name, classes = tally.name, tally.ordered()
    if tally.kind == "real" and all(label.is_integer() for label in classes):
        classes = tuple(int(label) for label in classes)
    if len(classes) == 1:
        raise DataError(
            f"The outcome {name!r} has only one value, {classes[0]!r}, in the rows that can be "
            "used. A fit needs rows from at least two classes."
        )
    if not on_purpose and tally.kind != "declared" and _looks_continuous(tally, classes):
        raise DataError(
            f"The outcome {name!r} looks continuous, or like an ID: it has {len(classes):,} "
            f"different values ({listing(classes, 3)}). The outcome must be a class label. "
            "Cut it into classes, or give it the 'category' dtype if each value is a class. "
            "For counts or proportions, make the events the outcome, and pass "
            "the totals as trials=."
        )
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The outcome {name!r} has {len(classes):,} classes, and the limit is "
            f"{MAX_CLASSES}. Merge the rare ones."
        )
    refuse_spellings(tally, "or rename them if they do differ")
    if tally.kind == "text" and not on_purpose:
        _refuse_numbers_as_text(tally)
        _refuse_non_answers(tally, "The outcome", f"class, write C({quoted(name)}) or")
    first = 0 if reference is None else class_position(reference, classes)
    return (classes[first], *classes[:first], *classes[first + 1 :])


def check_groups(tally: Tally) -> None:
    """The rules for labels that group rows, as those of cluster= and by= do."""
    if tally.kind == "text":
        refuse_spellings(tally, "or give it the 'category' dtype if they do differ")
        _refuse_non_answers(tally, "Column", "group,")


def refuse_counts_of_events(tally: Tally) -> None:
    """For an outcome of whole numbers that never exceed their weights. `tally` counts rows.

    A table of classes and their frequencies repeats a few codes, or repeats many evenly.
    """
    rows, size = tally.counts.values(), len(tally.counts)
    numbered = min(tally.counts) <= 1 and max(tally.counts) - min(tally.counts) == size - 1
    if size <= _MOST_CODES // 2:
        is_table = min(rows) > 1 or (numbered and (size <= 3 or sum(rows) >= 3 * size))
    else:
        is_table = min(rows) > 1 and 2 * min(rows) >= max(rows) and (numbered or min(rows) > 2)
    if not is_table:
        raise DataError(
            f"The outcome {tally.name!r} looks like counts of events out of the weights, and each "
            "count would become a class. Pass the totals as trials=, in place of weights=. If its "
            "values are classes, give it the 'category' dtype."
        )


def class_position(label: Any, classes: Sequence[Any]) -> int:
    (position,) = find_labels([label], classes) if label.__hash__ else (UNSEEN,)
    if position == UNSEEN:
        raise DataError(unknown_name("outcome label", label, classes))
    return position


def quoted(name: str) -> str:
    """A column's name as a formula must write it."""
    # Python reads a name in its normal form, which turns the micro sign into a Greek letter.
    bare = name.isidentifier() and unicodedata.is_normalized("NFKC", name)
    return name if bare and not keyword.iskeyword(name) else f"`{name}`"


def _looks_continuous(tally: Tally, classes: Sequence[Any]) -> bool:
    many = len(classes) > _MOST_NUMBERED_CLASSES
    rows_per_class = sum(tally.counts.values()) / len(classes)
    if tally.kind not in NUMERIC_KINDS:
        return many and rows_per_class < 2
    if isinstance(classes[0], float):
        return len(classes) > 2
    numbered = classes[0] in (0, 1) and classes[-1] - classes[0] == len(classes) - 1
    return (many and not (numbered and rows_per_class >= 5)) or (
        len(classes) > _MOST_CODES // 2 and rows_per_class < 1.5
    )


def folded(label: Any) -> str:
    """What the spellings of one label have in common. Signs, as in A+ or <5, are part of it."""
    text = unicodedata.normalize("NFKC", str(label)).casefold().replace("&nbsp;", " ")
    text = " ".join(_BOLD.sub(r"\1", _MARKUP.sub("", text) or text).split())
    return text.rstrip(".,;: ") or text


def refuse_spellings(tally: Tally, alternative: str) -> None:
    if tally.kind in NUMERIC_KINDS:
        return
    spellings = defaultdict(list)
    for label in tally.counts:
        spellings[folded(label)].append(label)
    for group in spellings.values():
        if len(group) > 1:
            raise DataError(
                f"Column {tally.name!r} spells one label in several ways: {listing(group)}. "
                f"Make them the same, as with .str.strip().str.lower(), {alternative}."
            )


def non_answers(tally: Tally) -> list[Any]:
    """The labels that look like missing values. A declared category is meant, and Na is sodium."""
    if tally.kind != "text":
        return []
    marks = {label: str(label).strip() for label in tally.counts}
    exact = ("NA", "na", "NaT")
    return [k for k, mark in marks.items() if mark.lower() in _NON_ANSWERS or mark in exact]


def _refuse_non_answers(tally: Tally, subject: str, way_to_keep: str) -> None:
    """One stray "n/a" would be a class or a level, and often the baseline."""
    # A label that the formula itself writes, as in x.fillna('n/a'), is meant.
    if strays := [label for label in non_answers(tally) if repr(label) not in tally.name]:
        raise DataError(
            f"{subject} {tally.name!r} has the label {listing(strays)}, which looks like a "
            "missing value. Set it to NaN, or empty the cell, to drop those rows. If it is a "
            f"{way_to_keep} give it the 'category' dtype."
        )


def _refuse_dates(tally: Tally) -> None:
    written = len(tally.counts) > _MOST_CODES and all(
        isinstance(label, str) and _DATE.fullmatch(label) for label in tally.counts
    )
    if tally.kind == "date" or (written and tally.kind == "text"):
        raise DataError(
            f"Column {tally.name!r} holds dates or times. Turn it into a number, such as days "
            f"since a start, or write C({quoted(tally.name)}) to treat each as a level."
        )


def _refuse_numbers_as_text(tally: Tally) -> None:
    numbers = {
        label: count
        for label, count in tally.counts.items()
        if isinstance(label, Real) or _NUMBER.fullmatch(str(label))
    }
    if not numbers:
        return
    strays = [label for label in tally.counts if label not in numbers]
    rows, numeric_rows = sum(tally.counts.values()), sum(numbers.values())
    many = len(numbers) > _MOST_CODES and numeric_rows > 0.5 * rows
    fractions = len(numbers) > 2 and any(re.search(r"\d[.,]\d", str(each)) for each in numbers)
    marked = bool(strays) and all(str(each).strip().lower() in _MISSING_MARKS for each in strays)
    # A band such as 3+ or <5 is a label, however rare.
    slips = [each for each in strays if not _BOUND.search(str(each))]
    rare = 0 < sum(map(tally.counts.__getitem__, slips)) <= max(1, _SHARE_OF_SLIPS * rows)
    mistyped = len(numbers) > 1 and (rare or any(_HEDGED.fullmatch(str(each)) for each in slips))
    if many or marked or ((mistyped or fractions) and numeric_rows > 0.8 * rows):
        which = f"{listing(strays, 5)} {'is' if len(strays) == 1 else 'are'} not"
        raise DataError(
            f"Column {tally.name!r} is text, but {numeric_rows:,.0f} of its {rows:,.0f} values "
            f"are numbers ({which if strays else listing(numbers, 3)}). Convert it with "
            f"pandas.to_numeric, or write C({quoted(tally.name)}) to treat it as a factor."
        )
