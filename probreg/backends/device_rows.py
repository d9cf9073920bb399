"""Rows on a JAX device. The kernels are those that NumPy runs, compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probreg.array_types import Array
from probreg.backends.rows import Kernel, MemoryRows, Rows
from probreg.errors import DataError
from probreg.limits import memory_budget
from probreg.threads import spans, thread_map

_NUMBERS_IN_A_BLOCK = {"cpu": 500_000, "gpu": 20_000_000}
_BATCH = 64


@contextlib.contextmanager
def on_device(device: Any) -> Iterator[None]:
    """float64 on this device, leaving JAX's global settings alone."""
    try:
        with jax.enable_x64(True), jax.default_device(device):
            yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise _too_large(f"The device {device} ran out of memory.") from error


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Stack(Rows):
    """The rows as compiled code sees them: a block's arrays, with a leading axis of blocks.

    `constants` has the rest of a block, such as its family, with None in each array's place.
    """

    arrays: list[Any]
    constants: tuple[Any, ...] = field(metadata={"static": True})
    structure: Any = field(metadata={"static": True})

    xp = jnp

    def _block(self, arrays: list[Any]) -> Any:
        given = iter(arrays)
        return self.structure.unflatten(next(given) if c is None else c for c in self.constants)

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        def of_block(arrays: list[Any]) -> Any:
            return kernel(self._block(arrays), *arguments)

        def add(total: Any, arrays: list[Any]) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, of_block(arrays)), None

        shapes = jax.eval_shape(of_block, [array[0] for array in self.arrays])
        return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), self.arrays)[0]

    @staticmethod
    def repeat(times: Any, change: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.fori_loop(0, times, lambda _, current: change(current), state)


class DeviceRows(Rows):
    """A dense copy of the host's rows, sent to the device when a kernel first needs it."""

    def __init__(self, host: MemoryRows, device: Any) -> None:
        self._host, self.device = host, device

    @functools.cached_property
    def _stack(self) -> _Stack:
        return _upload(self._host.blocks, self.device)

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        with on_device(self.device):
            return jax.tree.map(np.array, _compiled(program)(self._stack, *arguments))

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        return self.run(_reduction(kernel), *arguments)

    def reduce_batch(self, kernel: Kernel, batch: Array) -> Array:
        """In parts of one length, since each new shape would be compiled afresh."""
        parts = np.resize(batch, (-(-len(batch) // _BATCH), _BATCH, *batch.shape[1:]))
        return np.concatenate([self.reduce(kernel, part) for part in parts])[: len(batch)]

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        return self._host.map(kernel, *arguments)

    def transformed(self, change: Callable[[Any], Any]) -> "DeviceRows":
        return DeviceRows(self._host.transformed(change), self.device)

    def in_numpy(self) -> MemoryRows:
        return self._host


_compiled = functools.cache(jax.jit)


@functools.cache
def _reduction(kernel: Kernel) -> Callable[..., Any]:
    return lambda rows, *arguments: rows.reduce(kernel, *arguments)


def _upload(blocks: Any, device: Any) -> _Stack:
    """Runs of the host's blocks are joined, and filled up to one length."""
    logits, terms = blocks[0].predictor.shape
    longest = max(block.size for block in blocks)
    most_rows = _NUMBERS_IN_A_BLOCK.get(device.platform, 500_000) // (logits * max(terms, _BATCH))
    runs = [blocks[span] for span in spans(len(blocks), most_rows // longest)]
    length = longest * max(map(len, runs))
    _check_room(8.0 * len(runs) * length * (terms + logits + 2), device)
    leaves, structure = jax.tree.flatten(blocks[0].for_a_device(blocks[0].size))
    constants = tuple(None if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)

    def arrays_of(block: Any, size: int) -> list[Array]:
        leaves = jax.tree.leaves(block.for_a_device(size))
        return [leaf for leaf in leaves if isinstance(leaf, np.ndarray)]

    stack = None
    for position, run in enumerate(runs):
        parts = thread_map(lambda block: arrays_of(block, block.size), run[:-1])
        parts.append(arrays_of(run[-1], length - sum(block.size for block in run[:-1])))
        joined = [np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)]
        stack = stack or [jnp.zeros((len(runs), *a.shape), a.dtype, device=device) for a in joined]
        stack = jax.block_until_ready(_written(stack, position, joined))
    return _Stack(stack, constants, structure)  # type: ignore[arg-type]


@functools.partial(jax.jit, donate_argnums=0)
def _written(stack: list[Any], position: int, arrays: list[Array]) -> list[Any]:
    return [whole.at[position].set(part) for whole, part in zip(stack, arrays, strict=True)]


def _check_room(needed: float, device: Any) -> None:
    stats = device.memory_stats() or {}
    free = stats.get("bytes_limit", memory_budget()) - stats.get("bytes_in_use", 0)
    if needed > free:
        raise _too_large(
            f"The rows need {needed / 1e9:,.1f} GB, and {device} has {free / 1e9:,.1f} GB free."
        )


def _too_large(cause: str) -> DataError:
    return DataError(f'{cause} Use fewer rows or terms, or device="cpu", if need be with Dask.')
