"""Rows on a JAX device. The kernels are those that NumPy runs, compiled."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probreg.array_types import Array, Tensor
from probreg.backends.device_matrices import Compact, columns_for_a_device
from probreg.backends.rows import Kernel, MemoryRows, Rows
from probreg.errors import DataError
from probreg.limits import check_memory, memory_budget
from probreg.threads import thread_map

# For one kernel's temporary arrays, in bytes. A CPU's should stay in its cache.
_MOST_WORKSPACE = {"cpu": 2**24, "gpu": 2**33}
_BATCH, _BATCHES_IN_A_CALL = 128, 8


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """float64 and true float32 products on this device, leaving JAX's global settings alone."""
    try:
        with (
            jax.enable_x64(True),
            jax.default_device(device),
            jax.default_matmul_precision("highest"),
        ):
            yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise _too_large(f"The device {device} ran out of memory.") from error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Traced(Rows):
    """The rows as compiled code sees them: one long block, less its family and predictor."""

    arrays: Any
    family: Any = field(metadata={"static": True})
    predictor: Any = field(metadata={"static": True})
    workspace: int = field(metadata={"static": True})

    xp = jnp

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return self.arrays.weights.dtype

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        return self._fold(jnp.add, kernel, arguments)

    def largest(self, kernel: Kernel, *arguments: Any) -> Any:
        return self._fold(jnp.maximum, kernel, arguments)

    def _fold(self, combine: Any, kernel: Kernel, arguments: tuple[Any, ...]) -> Any:
        def of_arrays(arrays: Any) -> Any:
            block = arrays._replace(family=self.family, predictor=self.predictor)
            return kernel(block, *arguments)

        shapes = jax.eval_shape(of_arrays, self.arrays)
        if (count := self._block_count(arguments[0], shapes)) == 1:
            return of_arrays(self.arrays)
        length = self.arrays.size // count

        def include(position: Tensor, total: Any) -> Any:
            def cut(whole: Tensor) -> Tensor:
                return jax.lax.dynamic_slice_in_dim(whole, position * length, length, axis=-1)

            return jax.tree.map(combine, total, of_arrays(jax.tree.map(cut, self.arrays)))

        return jax.lax.fori_loop(0, count, include, jax.tree.map(jnp.zeros_like, shapes))

    def _block_count(self, theta: Tensor, results: Any) -> int:
        """The fewest blocks whose temporary arrays fit in the workspace: a power of 2."""
        (logits, terms), rows = self.predictor.shape, self.arrays.size
        # An information matrix comes from products of each row's columns and curvatures.
        products = max(each.size for each in jax.tree.leaves(results)) // terms
        expanded = terms * isinstance(self.arrays.z, Compact)
        needed = 8 * rows * (4 * logits * math.prod(theta.shape[:-1]) + products + expanded)
        return math.gcd(rows, 1 << (needed // self.workspace).bit_length())

    @staticmethod
    def repeat(times: Any, change: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.fori_loop(0, times, lambda _, current: change(current), state)

    @staticmethod
    def scan(times: Any, change: Callable[[Any, Any], Any], state: Any, inputs: Any) -> Any:
        """The result is as long as the inputs, so that one compiled loop serves any `times`."""

        def advance(turn: Tensor, carried: tuple[Any, Any]) -> tuple[Any, Any]:
            state = change(carried[0], jax.tree.map(lambda each: each[turn], inputs))
            return state, jax.tree.map(lambda all_, one: all_.at[turn].set(one), carried[1], state)

        length = len(jax.tree.leaves(inputs)[0])
        states = jax.tree.map(lambda each: jnp.zeros((length, *each.shape), each.dtype), state)
        return jax.lax.fori_loop(0, times, advance, (state, states))[1]


class DeviceRows(Rows):
    """A copy of the host's rows, sent to the device when a kernel first needs it.

    Rows that differ from `parent` only beside their columns, as in their labels, share those.
    """

    def __init__(self, host: MemoryRows, device: Any, parent: "DeviceRows | None" = None) -> None:
        self._host, self.device, self._parent = host, device, parent

    @functools.cached_property
    def _columns(self) -> Any:
        if self._parent is not None:
            return self._parent._columns
        columns_of = columns_for_a_device([block.z for block in self._host.blocks])
        return self._sent(_joined(self._host.blocks, lambda block: columns_of(block.z)))

    @functools.cached_property
    def _traced(self) -> _Traced:
        def beside_the_columns(block: Any) -> Any:
            weights = block.weighted(np.ones(block.size))
            return block._replace(family=None, predictor=None, z=None, weights=weights)

        blocks = self._host.blocks
        rest = _joined(blocks, beside_the_columns)
        rest.weights[sum(block.size for block in blocks) :] = 0
        arrays = self._sent(rest)._replace(z=self._columns)
        # A power of 2, since each new size would be compiled afresh.
        half_of_free = 1 << (max(_free_bytes(self.device) // 2, 1).bit_length() - 1)
        workspace = min(half_of_free, _MOST_WORKSPACE.get(self.device.platform, half_of_free))
        return _Traced(arrays, blocks[0].family, blocks[0].predictor, workspace)

    def _sent(self, arrays: Any) -> Any:
        if (needed := _bytes(arrays)) > (free := _free_bytes(self.device)):
            raise _too_large(
                f"The rows need {needed / 1e9:,.1f} GB, and {self.device} has "
                f"{free / 1e9:,.1f} GB free."
            )
        return self.resident(arrays)

    def resident(self, arrays: Any) -> Any:
        with on_device(self.device):
            return jax.device_put(arrays, self.device)

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        given = (a._traced if isinstance(a, DeviceRows) else a for a in (self, *arguments))
        with on_device(self.device):
            return jax.tree.map(np.array, jax.device_get(_compiled(program)(*given)))

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        return self.run(_program(_Traced.reduce, kernel), *arguments)

    def largest(self, kernel: Kernel, *arguments: Any) -> Any:
        return self.run(_program(_Traced.largest, kernel), *arguments)

    def reduce_batch(self, kernel: Kernel, batch: Array) -> Array:
        """In calls of one shape, since each new one would be compiled afresh."""
        results = []
        for first in range(0, len(batch), _BATCHES_IN_A_CALL * _BATCH):
            some = batch[first : first + _BATCHES_IN_A_CALL * _BATCH]
            parts = np.resize(some, (_BATCHES_IN_A_CALL, _BATCH, *batch.shape[1:]))
            found = self.run(_program(_in_turn, kernel), parts, math.ceil(len(some) / _BATCH))
            results.append(np.concatenate(found)[: len(some)])
        return np.concatenate(results)

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        return self._host.map(kernel, *arguments)

    def transformed(self, change: Callable[[Any], Any]) -> "DeviceRows":
        host = self._host.transformed(change)
        shares = all(a.z is b.z for a, b in zip(host.blocks, self._host.blocks, strict=True))
        return DeviceRows(host, self.device, self if shares else None)

    def in_numpy(self) -> MemoryRows:
        return self._host

    def in_float32(self) -> "DeviceRows":
        """Converted on the device, if that leaves the workspace free."""
        traced, coarse = self._traced, DeviceRows(self._host, self.device)
        if _bytes(traced.arrays) / 2 + traced.workspace > _free_bytes(self.device):
            return self
        with on_device(self.device):
            coarse._traced = replace(traced, arrays=_in_float32(traced.arrays))
        return coarse


_compiled = functools.cache(jax.jit)


@functools.cache
def _program(how: Callable[..., Any], kernel: Kernel) -> Callable[..., Any]:
    return lambda rows, *arguments: how(rows, kernel, *arguments)


def _in_turn(rows: _Traced, kernel: Kernel, parts: Tensor, count: Tensor) -> Tensor:
    shape = jax.eval_shape(lambda part: rows.reduce(kernel, part), parts[0])
    return rows.scan(count, lambda _, part: rows.reduce(kernel, part), jnp.zeros_like(shape), parts)


@jax.jit
def _in_float32(arrays: Any) -> Any:
    return jax.tree.map(lambda a: a.astype(np.float32) if a.dtype == np.float64 else a, arrays)


def _joined(blocks: Any, arrays_of: Callable[[Any], Any]) -> Any:
    """The blocks' arrays end to end, and then copies of the last row up to a round length.

    That length divides into many numbers of blocks, and similar data share its compiled code.
    """
    edges = list(itertools.accumulate((block.size for block in blocks), initial=0))
    unit = 1 << max(edges[-1].bit_length() - 5, 0)
    length, sample = unit * math.ceil(edges[-1] / unit), arrays_of(blocks[-1])
    numbers = _bytes(sample) / 8 * length / blocks[-1].size
    check_memory(numbers, "The rows, as a device takes them,", "Use fewer rows or terms.")
    whole = jax.tree.map(lambda each: np.empty((*each.shape[:-1], length), each.dtype), sample)

    def fill(position: int) -> None:
        parts = jax.tree.leaves(arrays_of(blocks[position]))
        for array, part in zip(jax.tree.leaves(whole), parts, strict=True):
            array[..., edges[position] : edges[position + 1]] = part

    thread_map(fill, range(len(blocks)))
    for array in jax.tree.leaves(whole):
        array[..., edges[-1] :] = array[..., edges[-1] - 1, None]
    return whole


def _bytes(arrays: Any) -> int:
    return sum(array.nbytes for array in jax.tree.leaves(arrays))


def _free_bytes(device: Any) -> int:
    """Within the share of the card that JAX takes, whether or not it takes that at once."""
    stats = device.memory_stats() or {}
    return int(stats.get("bytes_limit", memory_budget()) - stats.get("bytes_in_use", 0))


def _too_large(cause: str) -> DataError:
    return DataError(f'{cause} Use fewer rows or terms, or device="cpu", if need be with Dask.')
