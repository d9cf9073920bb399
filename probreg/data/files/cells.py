"""A file's columns of text as numbers, booleans or labels, guessing nothing that is ambiguous."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import filterfalse
from numbers import Real
from typing import Any

import pandas as pd

from probreg.errors import DataError

# "None" and "-" are not here: they may mean zero.
_MISSING = ("N/A", "n/a", "NaN", "nan", "<NA>", "NULL", ".", "?")
# Missing among numbers, but perhaps North America or a genotype among labels.
_DOUBTFUL = ("NA", "null")
_SPACES = " \u00a0\u202f'’"
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋（）％−", "0123456789.,-+()%-")
_SIGN = "[ \u00a0\u202f]*([%‰€£¥₹₩₽₺₪₫฿¢]|[A-Z]{0,2}[$]|USD|EUR|GBP|CHF|kr[.]?|zł|Kč)[ \u00a0]*"
_SIGN_AT_AN_END = re.compile(rf"^([-+(]?){_SIGN}|{_SIGN}(\)?)$")
# Accounts write a negative number as (5) or 5-. So do lists and age bands, for labels.
_ACCOUNTING = r"\(.*\)|.*-"
_FAILED_FORMULA = r"#[A-Z¡¿][A-Z/0 ]+[!?]|#{4,}|Err:[0-9]{3}"


@Real.register
@dataclass(frozen=True, order=True)
class Unreadable:
    """A cell of a column with no safe reading. It raises when a model asks for its number."""

    text: str
    problem: str = field(compare=False)

    def __repr__(self) -> str:
        return self.text

    def __float__(self) -> float:
        raise DataError(f"{self.problem} In Python, .astype(str) gives the column as written.")


def unreadable(column: pd.Series, problem: str) -> pd.Series:
    return column.astype(object).map(lambda c: Unreadable(str(c), problem), na_action="ignore")


def _refused(text: pd.Series, cells: pd.Series, why: str) -> pd.Series:
    where = f"Line {cells.index[0]} has {cells.iloc[0]!r} in column {text.name!r}"
    return unreadable(text, f"{where}, which {why}")


def typed_columns(cells: pd.DataFrame, delimiter: str | None, as_text: set[str]) -> pd.DataFrame:
    """A workbook has no `delimiter`. `as_text` has the cells that were quoted or stored as text."""
    distinct = {name: set(cells[name].tolist()) for name in cells}
    fits = {name: decimal_marks(distinct[name]) for name in cells}
    shown = {marks[0] for marks in fits.values() if len(marks) == 1 and delimiter}
    used = [mark for mark in _DOUBTFUL if any(mark in distinct[n] for n in cells if fits[n])]

    def typed(text: pd.Series, marks: list[str]) -> pd.Series:
        if not marks:
            return _labels(text.mask(text.isin(_MISSING)), used)
        text = text.mask(text.isin(_MISSING + _DOUBTFUL))
        if delimiter and len(marks) == 1:
            return _numbers(text, marks[0], as_text)
        marked = text[text.str.contains("[,.]", na=False)]
        points_only = not marked.str.contains(",", regex=False).any()
        if marked.empty or (delimiter is None and not as_text.issuperset(marked)):
            # A workbook's own numbers arrive with a point, whatever its author's habit.
            marks = ["."] if points_only or marks == ["."] else []
        elif len(marks) == 2 and points_only and delimiter != ";" and shown == {","}:
            marks = []  # The other column's 1,2 may be a list.
        elif len(marks) == 2:
            marks = ["."] if points_only and delimiter == "," else list(shown)
        if len(marks) == 1:
            return _numbers(text, marks[0], as_text)
        cell = marked.iloc[0]
        why = (
            f"may mean {cell.replace(',', '').replace('.', '')} or {cell.replace(',', '.')}. Save "
            "the file with commas between columns, decimal points and no thousands separators."
        )
        return _refused(text, marked, why)

    return pd.DataFrame({name: typed(cells[name], fits[name]) for name in cells})


def decimal_marks(cells: Iterable[Any]) -> list[str]:
    """The decimal marks under which every cell is a number. Whole numbers fit both."""
    present = {cell for cell in cells if isinstance(cell, str)}.difference(_MISSING, _DOUBTFUL)

    def fits(mark: str) -> bool:
        is_number = _number_pattern(mark).fullmatch
        return all(is_number(_bare(cell)) for cell in filterfalse(is_number, present))

    return list(filter(fits, ".,"))


@functools.cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    thousands = ".,".replace(decimal, "") + _SPACES
    whole = rf"(?:[0-9]{{1,15}}|[1-9][0-9]{{0,2}}(?:[{thousands}][0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return re.compile(rf"[-+]?(?:{digits}(?:[eE][-+]?[0-9]+)?|[iI]nf)|\({digits}\)|{digits}-")


def _bare(cell: str) -> str:
    return _SIGN_AT_AN_END.sub(r"\1\4", cell.translate(_FULL_WIDTH))


def _without_signs(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """ASCII digits, and the percent or currency sign that stood before or after them."""
    if not text.str.contains("[^-+.,0-9eE]", na=False).any():
        return text, text[:0]
    signs = text.dropna().str.translate(_FULL_WIDTH).str.extract(_SIGN, expand=False)
    return text.map(_bare, na_action="ignore").astype(text.dtype), signs.fillna("")


def _numbers(text: pd.Series, decimal: str, as_text: set[str]) -> pd.Series:
    bare = text
    if decimal != "." or text.str.contains("[^-+.0-9eE]|-$", na=False).any():
        bare, signs = _without_signs(text)
        if signs.nunique() > 1:
            first = text.dropna().iloc[0]
            why = f"is in another unit than {first!r}. Write the column in one unit."
            return _refused(text, text.dropna()[signs != signs.iloc[0]], why)
        if (negative := bare.str.fullmatch(_ACCOUNTING, na=False)).any():
            if bare.nunique() <= 10 and not text.str.contains("[^-()0-9]", na=False).any():
                return _labels_like_negatives(text, negative)
            bare = bare.mask(negative, "-" + bare.str.strip("()-"))
        bare = bare.str.replace(f"[{_SPACES}{'.,'.replace(decimal, '')}]", "", regex=True)
        bare = bare.str.replace(",", ".")
    numbers = bare.astype("float64")
    is_text = as_text and not as_text.isdisjoint(text.dropna())
    if is_text and numbers.abs().nunique() < bare.str.lstrip("+-").nunique():
        return text  # Codes such as "1.1" and "1.10" would be one number.
    is_round = (numbers == numbers.round()).all()
    is_whole = is_round and bare.str.fullmatch(r"[-+]?[0-9]{1,15}", na=False).all()
    return numbers.astype("int64") if is_whole else numbers


def _labels_like_negatives(text: pd.Series, negative: pd.Series) -> pd.Series:
    number = "-" + text[negative].iloc[0].strip("()-")
    why = f"may be {number} or a label. Write {number}, or put a letter in labels."
    return text if negative.sum() == text.count() else _refused(text, text[negative], why)


def _labels(text: pd.Series, used: list[str]) -> pd.Series:
    """`used` has the doubtful marks that mean missing in the file's columns of numbers."""
    if len(failed := text[text.str.fullmatch(f"(?:{_FAILED_FORMULA})", na=False)]):
        why = "is a formula without a value. In a spreadsheet, correct or empty it, and save again."
        return _refused(text, failed, why)
    present = text.mask(text.isin(_DOUBTFUL))
    if present.dropna().str.lower().isin(["true", "false"]).all():
        return present.str.lower().eq("true").astype("boolean")
    # Beside EU or APAC, NA stays, and a model asks what it is.
    are_codes = present.dropna().str.fullmatch("[A-Z]{2,5}").all() and not text.eq("YES").any()
    return text if are_codes else text.mask(text.isin(used))
