"""The errors and warnings that probreg raises, and helpers that word them."""

import difflib
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any, cast

_PACKAGE = os.path.dirname(__file__) + os.sep


class ProbregError(Exception):
    """Base of every error that probreg raises on purpose."""


class DataError(ProbregError, ValueError):
    """The data or an argument cannot be used. The message gives the cause and the way out."""


class KeywordError(DataError, TypeError):
    """A keyword argument does not exist."""


class ConvergenceError(ProbregError):
    """The optimiser did not reach the optimum, so there is no fit to report."""


class HiddenSeparationError(DataError, ConvergenceError):
    """Rounding hides which estimates are infinite. A fit that can do without the MLE goes on."""


class MissingExtraError(ProbregError, ImportError):
    """A feature needs an optional dependency."""

    @classmethod
    def about(cls, feature: str, extra: str) -> "MissingExtraError":
        return cls(
            f"{feature} needs probreg's '{extra}' extra. "
            f'In a clone of probreg, run: pip install ".[{extra}]"'
        )


class ProbregWarning(UserWarning):
    """Base of every warning that probreg gives."""


class SeparationWarning(ProbregWarning):
    """Some maximum-likelihood estimates are infinite."""


class CollinearityWarning(ProbregWarning):
    """The data cannot tell some terms apart."""


class ConvergenceWarning(ProbregWarning):
    """An iterative fit or a sampler fell short."""


def warn(message: str, category: type[ProbregWarning] = ProbregWarning) -> None:
    """Warn at the user's own line, however deep the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[Any], most: int = 12, show: Callable[[Any], str] = repr) -> str:
    """`'a', 'b' and 3 more`, for messages."""
    items = list(items)
    shown = ", ".join(show(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def unknown_name(what: str, name: Any, valid: Iterable[Any]) -> str:
    """A message for a name that does not exist, with the nearest and the valid ones."""
    valid = list(valid)
    folded = {str(each).casefold(): each for each in valid}
    near = difflib.get_close_matches(str(name).casefold(), folded, n=1)
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    return f"There is no {what} {name!r}.{hint} Choose from {listing(valid, 30)}."


def check_choice(what: str, value: Any, valid: Iterable[Any]) -> None:
    valid = list(valid)
    if type(value).__hash__ is None:
        raise DataError(f"The {what} must be a name, not a {type(value).__name__}.")
    if value not in valid:
        raise DataError(unknown_name(what, value, valid))


def check_flag(name: str, value: Any) -> None:
    if value not in (True, False):
        raise DataError(f"{name} must be True or False, not {value!r}.")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def names_its_keywords[Class: type](cls: Class) -> Class:
    """Make a class's public methods answer a misspelt keyword with the valid ones."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(cls, name, classmethod(checks_keywords(member.__func__)))
        elif inspect.isfunction(member):
            setattr(cls, name, checks_keywords(member))
    return cls


def checks_keywords[Function: Callable[..., Any]](method: Function) -> Function:
    """Make a function answer a misspelt keyword with the valid ones."""
    valid = [name for name in inspect.signature(method).parameters if name not in ("self", "cls")]

    @functools.wraps(method)
    def checked(*args: Any, **keywords: Any) -> Any:
        for keyword in keywords:
            if keyword not in valid:
                if not valid:
                    raise KeywordError(f"{method.__name__}() takes no arguments, not {keyword!r}.")
                raise KeywordError(unknown_name("keyword", keyword, valid))
        return method(*args, **keywords)

    return cast(Function, checked)
