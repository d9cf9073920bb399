"""Labels and other plain values as strict JSON, with their types kept.

None, booleans, whole and finite numbers, text and lists are themselves. Anything else is
`{"type": name, "value": ...}`. Saved files depend on these names and forms: only add to them.
"""

import datetime as dt
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class _Form(NamedTuple):
    """How a type becomes simpler values, and comes back."""

    kind: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_timestamp(value: pd.Timestamp) -> list[Any]:
    zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    return [value.isoformat(), zone]


def _read_timestamp(parts: list[Any]) -> pd.Timestamp:
    text, zone = parts
    return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)


# A subclass comes before its base.
_FORMS = {
    "float": _Form(float, repr, float),
    "tuple": _Form(tuple, list, tuple),
    "set": _Form(set | frozenset, lambda items: sorted(items, key=repr), set),
    "dict": _Form(dict, lambda mapping: [list(pair) for pair in mapping.items()], dict),
    "range": _Form(range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    "array": _Form(np.ndarray, lambda array: array.tolist(), np.array),
    "decimal": _Form(Decimal, str, Decimal),
    "bytes": _Form(bytes, bytes.hex, bytes.fromhex),
    "timestamp": _Form(pd.Timestamp, _write_timestamp, _read_timestamp),
    "datetime": _Form(dt.datetime, dt.datetime.isoformat, dt.datetime.fromisoformat),
    "date": _Form(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    "time": _Form(dt.time, dt.time.isoformat, dt.time.fromisoformat),
    "timedelta": _Form(dt.timedelta, lambda span: pd.Timedelta(span).value, pd.Timedelta),
    "period": _Form(pd.Period, lambda p: [str(p), p.freqstr], lambda parts: pd.Period(*parts)),
    "interval": _Form(
        pd.Interval, lambda i: [i.left, i.right, i.closed], lambda p: pd.Interval(*p)
    ),
}


def value_to_json(value: Any) -> Any:
    """Raises TypeError for a value that is not plain, such as a function."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list):
        return [value_to_json(item) for item in value]
    for name, form in _FORMS.items():
        if isinstance(value, form.kind) and value is not pd.NaT:
            return {"type": name, "value": value_to_json(form.write(value))}
    raise TypeError(f"a {type(value).__name__} is not a plain value")


def value_from_json(stored: Any) -> Any:
    if isinstance(stored, list):
        return [value_from_json(item) for item in stored]
    if isinstance(stored, dict):
        return _FORMS[stored["type"]].read(value_from_json(stored["value"]))
    return stored
