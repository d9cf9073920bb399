"""One thread pool for the package, with BLAS held to one thread while it works.

BLAS threads speed up only the matrix products. Threads over blocks of rows speed up the
exponentials too, and the two kinds slow each other down.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController


class _Shared:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.allowed = 1  # BLAS's threads before the holders took them away.
        self.limited: list[tuple[Any, int]] = []
        self.in_worker = threading.local()
        self.pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="probreg")


# Once glibc has freed a block this large, it reuses smaller ones. Otherwise every temporary array
# is mapped afresh, and its page faults can cost more than the arithmetic.
np.empty(30_000_000, dtype=np.uint8)

_shared = _Shared()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Shared.__init__(_shared))


@functools.cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _blas_threads() -> list[int]:
    """Of each library. With none to ask, the number of cores."""
    return [library.get_num_threads() for library in _blas()] or [os.cpu_count() or 1]


def worker_count() -> int:
    """As many threads as BLAS is allowed, so that OMP_NUM_THREADS and threadpoolctl are obeyed."""
    with _shared.lock:
        return _shared.allowed if _shared.holders else max(_blas_threads())


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Nested and concurrent uses restore it once, at the end."""
    with _shared.lock:
        if _shared.holders == 0:
            counts = _blas_threads()
            _shared.allowed, _shared.limited = max(counts), list(zip(_blas(), counts, strict=False))
            for library, _ in _shared.limited:
                library.set_num_threads(1)
        _shared.holders += 1
    try:
        yield
    finally:
        with _shared.lock:
            _shared.holders -= 1
            if _shared.holders == 0:
                for library, count in _shared.limited:
                    library.set_num_threads(count)


def blas_for(coefficients: int) -> contextlib.AbstractContextManager[None]:
    """For a whole fit. Idle BLAS threads spin, so they pay only for large factorisations."""
    return single_threaded_blas() if coefficients <= 1_500 else contextlib.nullcontext()


def in_shares[Item, Result](
    work: Callable[[Sequence[Item]], Result], items: Sequence[Item]
) -> list[Result]:
    """`work` on one run of `items` for each thread. The results come back in order."""
    count = min(len(items), worker_count()) if len(items) > 1 else 1
    if count <= 1 or getattr(_shared.in_worker, "busy", False):
        return [work(items)]
    edges = [len(items) * share // count for share in range(count + 1)]
    error_state: Any = np.geterr()

    def run(share: int) -> Result:
        _shared.in_worker.busy = True
        try:
            with np.errstate(**error_state):
                return work(items[edges[share] : edges[share + 1]])
        finally:
            _shared.in_worker.busy = False

    with single_threaded_blas():
        others = [_shared.pool.submit(run, share) for share in range(1, count)]
        return [run(0), *(future.result() for future in others)]


def thread_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> list[Result]:
    if len(items) == 1:
        return [function(items[0])]
    shares = in_shares(lambda share: [function(item) for item in share], items)
    return [result for share in shares for result in share]


def spans(length: int, most: int, units: Any = None) -> list[slice]:
    """Nearly equal slices that cover `range(length)`, none longer than `most`.

    `units` has a rising number for each row, such as its set's. Then no slice splits a unit, so
    one can be longer.
    """
    if length <= most:
        return [slice(0, length)]
    count = max(1, -(-length // max(1, most)))
    edges = [length * i // count for i in range(count)]
    if units is not None and length:
        edges = np.unique(np.searchsorted(units, units[edges])).tolist()
    return list(map(slice, edges, [*edges[1:], length]))
