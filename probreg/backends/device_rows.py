"""Rows on a JAX device. The kernels are those that NumPy runs, compiled."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from probreg.array_types import Array
from probreg.backends.matrices import Dense
from probreg.backends.rows import Kernel, MemoryRows
from probreg.errors import DataError
from probreg.likelihood import block as kernels
from probreg.likelihood.block import Block
from probreg.limits import memory_budget
from probreg.threads import spans, thread_map

# Other kernels run once or twice in a fit, so compiling them would cost more than it saves.
_COMPILED = {kernels.log_likelihood, kernels.score, kernels.with_score, kernels.with_information}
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


class Stack(NamedTuple):
    """The rows as compiled code sees them: one Block whose arrays have a leading axis of blocks."""

    blocks: Block

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        def add(total: Any, block: Block) -> tuple[Any, None]:
            return jax.tree.map(jnp.add, total, kernel(block, *arguments)), None

        first = jax.tree.map(lambda array: array[0], self.blocks)
        zero = jax.tree.map(jnp.zeros_like, jax.eval_shape(kernel, first, *arguments))
        return jax.lax.scan(add, zero, self.blocks)[0]

    @staticmethod
    def repeat(times: Any, change: Callable[[Any], Any], state: Any) -> Any:
        return jax.lax.fori_loop(0, times, lambda _, current: change(current), state)


class DeviceRows:
    """A dense copy of the host's rows, sent to the device once."""

    passes_are_costly = False

    def __init__(self, host: MemoryRows, device: Any) -> None:
        self._host, self.device = host, device
        with on_device(device):
            self._stack = _upload(host, device)

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        """program(stack, *arguments) as one compiled call. The results are NumPy's."""
        with on_device(self.device):
            return jax.tree.map(np.array, _compiled(program)(self._stack, *arguments))

    def reduce(self, kernel: Kernel, *arguments: Any) -> Any:
        if kernel is kernels.log_likelihoods:
            return self._in_equal_batches(*arguments)
        if kernel in _COMPILED:
            return self.run(_reduction(kernel), *arguments)
        return self._host.reduce(kernel, *arguments)

    def map(self, kernel: Kernel, *arguments: Any) -> list[Any]:
        return self._host.map(kernel, *arguments)

    def transformed(self, change: Callable[[Block], Block]) -> MemoryRows:
        return self._host.transformed(change)

    def _in_equal_batches(self, theta: Array) -> Array:
        """Each new shape would be compiled afresh."""
        batches = np.resize(theta, (-(-len(theta) // _BATCH), _BATCH, *theta.shape[1:]))
        values = [self.reduce(kernels.log_likelihood, batch) for batch in batches]
        return np.concatenate(values)[: len(theta)]


_compiled = functools.cache(jax.jit)


@functools.cache
def _reduction(kernel: Kernel) -> Callable[..., Any]:
    return lambda stack, *arguments: stack.reduce(kernel, *arguments)


def _upload(host: MemoryRows, device: Any) -> Stack:
    """Runs of the host's blocks are joined, and padded to one length by rows of weight zero."""
    outcomes, terms = len(host.blocks[0].y), host.blocks[0].z.width
    longest = max(len(block.labels) for block in host.blocks)
    most_rows = _NUMBERS_IN_A_BLOCK.get(device.platform, 500_000) // (outcomes * max(terms, _BATCH))
    runs = [host.blocks[span] for span in spans(len(host.blocks), most_rows // longest)]
    length = longest * max(map(len, runs))
    _check_room(8.0 * len(runs) * length * (terms + outcomes + 2), device)

    def joined(parts: list[Any]) -> Array | None:
        if parts[0] is None:
            return None
        whole = np.zeros((*parts[0].shape[:-1], length))
        np.concatenate(parts, axis=-1, out=whole[..., : sum(part.shape[-1] for part in parts)])
        return whole

    stack = None
    for position, run in enumerate(runs):
        block = Block(
            Dense(joined(thread_map(lambda each: each.z.dense(), run))),
            joined([each.y for each in run]),
            None,
            joined([np.ones(len(b.labels)) if b.weights is None else b.weights for b in run]),
            joined([each.offset for each in run]),
        )
        if stack is None:
            stack = jax.tree.map(lambda a: jnp.zeros((len(runs), *a.shape), device=device), block)
        stack = jax.block_until_ready(_written(stack, position, block))
    return Stack(stack)  # type: ignore[arg-type]


@functools.partial(jax.jit, donate_argnums=0)
def _written(stack: Block, position: int, block: Block) -> Block:
    return jax.tree.map(lambda whole, part: whole.at[position].set(part), stack, block)


def _check_room(needed: float, device: Any) -> None:
    stats = device.memory_stats() or {}
    free = stats.get("bytes_limit", memory_budget()) - stats.get("bytes_in_use", 0)
    if needed > free:
        raise _too_large(
            f"The rows need {needed / 1e9:,.1f} GB, and {device} has {free / 1e9:,.1f} GB free."
        )


def _too_large(cause: str) -> DataError:
    return DataError(f'{cause} Use fewer rows or terms, or device="cpu", if need be with Dask.')
