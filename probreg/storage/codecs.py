"""Pairs of functions that write a value as JSON and read it back, checking its type."""

import json
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from probreg.array_types import Array
from probreg.data.schema import Schema
from probreg.limits import MAX_COEFFICIENTS
from probreg.storage.json_values import value_from_json, value_to_json
from probreg.storage.schema_json import schema_from_json, schema_to_json


@dataclass
class Store:
    """The arrays beside the document, by name, and the schemas that have been read from it."""

    arrays: dict[str, Array] = field(default_factory=dict)
    schemas: dict[str, Schema] = field(default_factory=dict)


class Codec(NamedTuple):
    write: Callable[[Any, Store], Any]
    read: Callable[[Any, Store], Any]


def expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise TypeError(f"{value!r:.40} is not of type {kinds[0].__name__}")
    return value


def _plain(kind: type, *others: type) -> Codec:
    return Codec(
        lambda value, _: value_to_json(value),
        lambda stored, _: expect(value_from_json(stored), kind, *others),
    )


TEXT, FLAG, COUNT, NUMBER = _plain(str), _plain(bool), _plain(int), _plain(float, int)


def _write_array(array: Array, store: Store) -> str:
    name = f"arrays/{len(store.arrays)}.npy"
    store.arrays[name] = np.asarray(array)
    return name


ARRAY = Codec(_write_array, lambda name, store: store.arrays[name])


def _read_schema(stored: Any, store: Store) -> Schema:
    """The fits of one model share one schema again."""
    key = json.dumps(stored)
    if key not in store.schemas:
        store.schemas[key] = schema_from_json(stored)
    return store.schemas[key]


SCHEMA = Codec(lambda schema, _: schema_to_json(schema), _read_schema)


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


def named(codec: Codec) -> Codec:
    """A dict with text keys, as a list of pairs so that JSON tools keep its order."""
    return Codec(
        lambda values, store: [[name, codec.write(each, store)] for name, each in values.items()],
        lambda stored, store: {
            expect(name, str): codec.read(each, store) for name, each in expect(stored, list)
        },
    )


def record(build: Callable[..., Any], **fields: Codec | tuple[str, Codec]) -> Codec:
    """A JSON object with these keys. `build` takes each value under its attribute's name.

    A field is a codec, or (attribute, codec) where the attribute is not named as the key is.
    """
    layout: Mapping[str, tuple[str, Codec]] = {
        key: (key, each) if isinstance(each, Codec) else each for key, each in fields.items()
    }
    return Codec(
        lambda value, store: {
            key: codec.write(operator.attrgetter(name)(value), store)
            for key, (name, codec) in layout.items()
        },
        lambda stored, store: build(
            **{name: codec.read(stored[key], store) for key, (name, codec) in layout.items()}
        ),
    )


def _csr(shape: tuple[int, int], data: Array, indices: Array, indptr: Array) -> Any:
    if max(shape) > MAX_COEFFICIENTS * 10:
        raise ValueError(f"a sparse matrix has the shape {shape}")
    matrix = sparse.csr_array((data, indices, indptr), shape=shape)
    matrix.check_format(full_check=True)
    return matrix


CSR = record(_csr, shape=tuple_of(COUNT), data=ARRAY, indices=ARRAY, indptr=ARRAY)
