"""Takes terms such as (1 + x | g) out of a formula, which formulaic does not read."""

import functools
import itertools
import re
from typing import NamedTuple

from probreg.errors import DataError

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_NAME = r"\s*(?:`([^`]+)`|([^\W\d][\w.]*)|C\(\s*(\w+)\s*\))\s*"
_EXAMPLE = "as in y ~ x + (1 | g)"


class GroupTerm(NamedTuple):
    """The text before the bar, and the columns whose combinations are the groups."""

    effects: str
    variables: tuple[str, ...]
    correlated: bool


@functools.lru_cache(maxsize=256)
def split_group_terms(text: str) -> tuple[str, tuple[GroupTerm, ...]]:
    """The formula without them, and the terms, with `a/b` as `a` and `a:b`."""
    found: list[GroupTerm] = []
    for start, bar, end in reversed(_barred_parentheses(text) if "|" in text else []):
        before, after = text[:start].rstrip(), text[end + 1 :].lstrip()
        if before[-1:] not in ("+", "~") or after[:1] not in ("", "+", "-"):
            raise DataError(
                f"{text[start : end + 1]} must be added to the other terms, {_EXAMPLE}."
            )
        correlated = text[bar + 1] != "|"
        factors = _factors(text[bar + 2 - correlated : end])
        found[:0] = [GroupTerm(text[start + 1 : bar], each, correlated) for each in factors]
        text = f"{before[:-1] if before.endswith('+') else before + ' 1'} {after}"
    return text, tuple(found)


def _barred_parentheses(text: str) -> list[tuple[int, int, int]]:
    """Where each outermost pair opens, has its first bar, and closes. A call's are not counted."""
    bare = _QUOTED.sub(lambda match: "_" * len(match[0]), text)
    found, depth, start, bar = [], 0, 0, 0
    for position, letter in enumerate(bare):
        depth += (letter in "([{") - (letter in ")]}")
        if letter in "([{" and depth == 1:
            is_call = letter != "(" or re.search(r"[\w)\]]\s*$", bare[:position])
            start, bar = 0 if is_call else position, 0
        elif letter == "|" and depth == 0:
            raise DataError(f"Put a group term in parentheses, {_EXAMPLE}.")
        elif letter == "|" and depth == 1:
            bar = bar or position
        elif letter == ")" and depth == 0 and start and bar:
            found.append((start, bar, position))
    return found


def _factors(text: str) -> list[tuple[str, ...]]:
    if not re.fullmatch(f"{_NAME}(?:[:/]{_NAME})*", text):
        raise DataError(
            f"After the bar comes a column of groups, a/b for b within a, or a:b for their "
            f"combinations, not {text.strip()!r}. Add it to the data as a column, or give each "
            "grouping its own parentheses."
        )
    nests: list[tuple[str, ...]] = [()]
    for *spellings, sign in re.findall(f"{_NAME}([:/]?)", text):
        nests[-1] += ("".join(spellings),)
        nests += [()] * (sign == "/")
    return list(itertools.accumulate(nests))
