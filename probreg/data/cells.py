"""A file's columns of text as numbers, booleans or labels, guessing nothing that is ambiguous."""

from collections.abc import Callable
from typing import Literal

import pandas as pd

from probreg.errors import DataError, listing, warn

Decimal = Literal[".", ","]

# Among numbers these mean missing. "None" and "-" are not here: they may mean zero.
_MISSING_NUMBER = ("NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NULL", "null", ".", "?")
_BOOLEANS = {"true": True, "false": False}
_SPACES = " \u00a0\u202f'’"


_FULL_WIDTH = str.maketrans("０１２３４５６７８９．，－＋（）−", "0123456789.,-+()-")
# Accounts write a negative number as (5) or 5-. So do lists and age bands, for labels.
_ACCOUNTING = r"\(.*\)|.*-"
_MOST_CODES = 10


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = rf"([0-9]{{1,15}}|[1-9][0-9]{{0,2}}([{thousands}{_SPACES}][0-9]{{3}})+)"
    digits = rf"({whole}([{decimal}][0-9]*)?|[{decimal}][0-9]+)"
    return rf"(?:[-+]?({digits}([eE][-+]?[0-9]+)?|[iI]nf)|\({digits}\)|{digits}-)"


_PATTERNS: dict[Decimal, str] = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def typed_columns(
    cells: pd.DataFrame, delimiter: str | None, needed: Callable[[str], bool], bare_na: bool
) -> pd.DataFrame:
    """`cells` holds trimmed text, indexed by line. `bare_na`: the file quotes text, but not NA.

    A workbook has no `delimiter`. An ambiguous column that is not `needed` stays text.
    """
    fits = {name: decimal_marks(cells[name]) for name in cells}
    shown = {marks[0] for marks in fits.values() if len(marks) == 1}
    used = {mark for name in cells if fits[name] for mark in _missing_marks(cells[name])}

    def typed(name: str) -> pd.Series:
        text = cells[name]
        if not fits[name]:
            return _labels(text, used, bare_na, needed(name))
        text = _narrow(text.mask(text.isin(_MISSING_NUMBER)))
        if _may_be_codes(text):
            return _codes(text, needed(name))
        decimal = fits[name][0] if len(fits[name]) == 1 else _decimal_mark(text, shown, delimiter)
        if decimal is None and needed(name):
            raise _ambiguous(text)
        return text if decimal is None else _numbers(text, decimal)

    return pd.DataFrame({name: typed(name) for name in cells.columns})


def decimal_marks(text: pd.Series) -> list[Decimal]:
    """The decimal marks under which every cell is a number. Whole numbers fit both."""
    text = text[text.notna() & ~text.isin(_MISSING_NUMBER)]
    marks = list(_PATTERNS)
    # The first rows rule out most columns cheaply.
    for part in (text[:50], text):
        cells = _narrow(part) if marks else part
        marks = [mark for mark in marks if cells.str.fullmatch(_PATTERNS[mark]).all()]
    return marks


def _narrow(text: pd.Series) -> pd.Series:
    """With ASCII digits and signs in place of full-width and typographic ones."""
    is_wide = text.str.contains("[−（-９]", na=False).any()
    return text.str.translate(_FULL_WIDTH) if is_wide else text


def _may_be_codes(text: pd.Series) -> bool:
    """Whether cells such as (5) and 5- lie among too few whole numbers to be a measurement."""
    if not text.str.fullmatch(_ACCOUNTING, na=False).any():
        return False
    return text.nunique() <= _MOST_CODES and not text.str.contains("[.,]", na=False).any()


def _codes(text: pd.Series, needed: bool) -> pd.Series:
    marked = text[text.str.fullmatch(_ACCOUNTING, na=False)]
    cell = f"Line {marked.index[0]} has {marked.iloc[0]!r} in column {text.name!r}"
    number = "-" + marked.iloc[0].strip("()-")
    if needed and len(marked) < text.count():
        raise DataError(
            f"{cell}, which may be {number} or a label. Write {number}, or put a letter in labels."
        )
    if needed:
        warn(f"{cell}, which is read as a label like the rest. For a number, write {number}.")
    return text


def _missing_marks(text: pd.Series) -> set[str]:
    return set(text[text.isin(_MISSING_NUMBER)].unique())


def _decimal_mark(text: pd.Series, shown: set[Decimal], delimiter: str | None) -> Decimal | None:
    """For cells such as 12, 1,234 and 1.234, from the marks that the other columns have shown."""
    has_comma, has_point = (text.str.contains(mark, regex=False).any() for mark in ",.")
    if delimiter is None:
        # A workbook's own numbers arrive with a point, whatever its author's habit.
        return None if has_comma else "."
    if not has_comma and not has_point:
        return "."
    if not has_comma and delimiter != ";":
        return None if shown == {","} else "."
    return next(iter(shown)) if len(shown) == 1 else None


def _ambiguous(text: pd.Series) -> DataError:
    marked = text[text.str.contains("[,.]", na=False)]
    cell = marked.iloc[0]
    return DataError(
        f"Line {marked.index[0]} has {cell!r} in column {text.name!r}, which may mean "
        f"{cell.replace(',', '').replace('.', '')} or {cell.replace(',', '.')}. Save the file "
        "with commas between columns, decimal points and no thousands separators."
    )


def _numbers(text: pd.Series, decimal: Decimal) -> pd.Series:
    text = text.str.replace(f"[{_SPACES}{',' if decimal == '.' else '.'}]", "", regex=True)
    if (negative := text.str.fullmatch(_ACCOUNTING, na=False)).any():
        text = text.mask(negative, "-" + text.str.strip("()-"))
    numbers = text.str.replace(",", ".").astype("float64")
    is_whole = text.str.fullmatch(r"[-+]?[0-9]{1,15}", na=False).all()
    return numbers.astype("int64") if is_whole else numbers


def _labels(text: pd.Series, used: set[str], bare_na: bool, needed: bool) -> pd.Series:
    """NA is a label, as for North America, unless the file shows that it means missing."""
    text = text.mask(text == "NA") if bare_na else text
    present = text.mask(text.isin(_MISSING_NUMBER)).str.lower()
    if present.dropna().isin(_BOOLEANS).all():
        return present.map(_BOOLEANS).astype("boolean")
    marks = _missing_marks(text) & used
    if marks and needed:
        warn(
            f"{listing(sorted(marks))} in column {text.name!r} is read as missing, as it is in "
            "the file's columns of numbers. If it is a label, leave missing numbers empty."
        )
    return text.mask(text.isin(marks))
