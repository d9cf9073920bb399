"""Pairs of functions that write a value as JSON and read it back, checking its type."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.errors import DataError
from probreg.storage.json_values import value_from_json, value_to_json

_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)


@dataclass
class Store:
    """The arrays beside the document, by name, and the schemas that have been read from it."""

    arrays: dict[str, Array] = field(default_factory=dict)
    schemas: dict[str, Schema] = field(default_factory=dict)


class Codec(NamedTuple):
    write: Callable[[Any, Store], Any]
    read: Callable[[Any, Store], Any]


@contextmanager
def reporting_damage(*others: type[Exception]) -> Iterator[None]:
    """Turns the errors of reading something malformed into one DataError."""
    try:
        yield
    except DataError:
        raise
    except _DAMAGE + others as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error)
        cause = "it is cut short" if "not a zip" in cause else cause.rstrip(".")
        raise DataError(f"The file is damaged ({cause}). Copy it or save the fit again.") from error


def require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value


def plain(*kinds: type) -> Codec:
    return Codec(
        lambda value, _: value_to_json(value),
        lambda stored, _: expect(value_from_json(stored), *kinds),
    )


def items(*kinds: type, into: Callable[[Any], Any] = tuple) -> Codec:
    """A list of JSON's own values. A set is written sorted."""
    return Codec(
        lambda values, _: sorted(values) if isinstance(values, set | frozenset) else list(values),
        lambda stored, _: into([expect(each, *kinds) for each in expect(stored, list)]),
    )


def _write_array(array: Array, store: Store) -> str:
    name = f"arrays/{len(store.arrays)}.npy"
    store.arrays[name] = np.asarray(array)
    return name


TEXT, FLAG, COUNT, NUMBER = plain(str), plain(bool), plain(int), plain(float, int)
VALUE = Codec(lambda value, _: value_to_json(value), lambda stored, _: value_from_json(stored))
ARRAY = Codec(_write_array, lambda name, store: store.arrays[name])


def optional(codec: Codec) -> Codec:
    return Codec(
        lambda value, store: None if value is None else codec.write(value, store),
        lambda stored, store: None if stored is None else codec.read(stored, store),
    )


def tuple_of(codec: Codec) -> Codec:
    return Codec(
        lambda values, store: [codec.write(value, store) for value in values],
        lambda stored, store: tuple(codec.read(each, store) for each in expect(stored, list)),
    )


def mapping(codec: Codec) -> Codec:
    """A dict with text keys, whose order does not matter."""
    return Codec(
        lambda values, store: {name: codec.write(each, store) for name, each in values.items()},
        lambda stored, store: {name: codec.read(each, store) for name, each in stored.items()},
    )


def named(codec: Codec) -> Codec:
    """A dict with text keys, as a list of pairs so that JSON tools keep its order."""
    return Codec(
        lambda values, store: [[name, codec.write(each, store)] for name, each in values.items()],
        lambda stored, store: {
            expect(name, str): codec.read(each, store) for name, each in expect(stored, list)
        },
    )


def record(build: Callable[..., Any], **fields: Codec | tuple[Callable[..., Any], Codec]) -> Codec:
    """A JSON object with these keys, which `build` takes as keywords.

    A field is a codec for the attribute of that name, or (a function that gets the value, codec).
    """
    layout: dict[str, Any] = {
        key: (attrgetter(key), each) if isinstance(each, Codec) else each
        for key, each in fields.items()
    }
    return Codec(
        lambda value, store: {
            key: codec.write(get(value), store) for key, (get, codec) in layout.items()
        },
        lambda stored, store: build(
            **{key: codec.read(stored[key], store) for key, (_, codec) in layout.items()}
        ),
    )


def labelled_tuple(**fields: Codec) -> Codec:
    """A plain tuple, as a JSON object with a key for each position."""
    by_position = {key: (itemgetter(i), fields[key]) for i, key in enumerate(fields)}
    return record(lambda **values: tuple(values.values()), **by_position)


def one_of(kind_of: Callable[[Any], str], **codecs: Codec) -> Codec:
    """A record whose key "kind" says which codec reads the rest."""
    return Codec(
        lambda value, store: {"kind": kind_of(value), **codecs[kind_of(value)].write(value, store)},
        lambda stored, store: codecs[stored["kind"]].read(stored, store),
    )
