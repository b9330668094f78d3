"""Large blocks of memory, reused so that no call pays for fresh pages."""

import contextlib
import math
import mmap
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensoregg.ir.types import Shape, TensorType

HUGE_PAGE = 2 << 20
# From this size on, a result is worth aligning, and malloc may map and unmap it on every call.
POOLED_BYTES = 1 << 16
# Blocks for results that a caller once held all at the same time are not kept for ever.
MAX_IDLE_RESULTS = 2
# Memory is given back if it is this many times too large, once this many calls in a row find it so.
MAX_SLACK, PATIENCE = 8, 16
# Room to grow costs nothing until it is touched, but counts toward what the system will promise.
MAX_SPARE_BYTES = 64 << 20
# A block of up to this size waits for the next burst, which fresh pages would slow by a tenth.
MAX_RESERVE_BYTES = 128 << 20

_NOTHING = memoryview(b"")


def allocate(nbytes: int, *, is_lasting: bool = True) -> np.ndarray:
    """Bytes that start on a page; on a huge page, if they will last and would fill half of one.

    A virtual machine gives its free huge pages back to its host, and fresh ones then take six times
    as long to touch as small pages do.
    """
    alignment = HUGE_PAGE if is_lasting and 2 * nbytes >= HUGE_PAGE else mmap.PAGESIZE
    try:
        pages = mmap.mmap(-1, nbytes + 2 * alignment, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except (OSError, OverflowError):
        raise MemoryError(f"tensoregg could not allocate {nbytes:,} bytes") from None
    if alignment == HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):
            pages.madvise(mmap.MADV_HUGEPAGE)
    block = np.frombuffer(pages, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + nbytes]


def _with_room(nbytes: int) -> int:
    return nbytes + min(nbytes, MAX_SPARE_BYTES)


def _is_burst(nbytes: int, before: int | None) -> bool:
    """Whether a request dwarfs the one before, as a prompt does a token, and so may not recur."""
    return before is not None and nbytes > max(MAX_SLACK * before, HUGE_PAGE)


def _lent(block: memoryview, nbytes: int, idle: list[memoryview], most: int) -> np.ndarray:
    """The start of `block`. When its last view dies, it joins up to `most` that are `idle`."""
    # NumPy bases every view on the last array before the memoryview, which is this one.
    owner = np.frombuffer(block, np.uint8, nbytes)
    weakref.finalize(owner, _release, block, idle, most).atexit = False
    return owner


def _release(block: memoryview, idle: list[memoryview], most: int) -> None:
    if len(idle) < most:
        idle.append(block)


def _taken(idle: list[memoryview]) -> memoryview:
    try:
        return idle.pop()
    except IndexError:
        return _NOTHING


class Reserve:
    """Small pages for requests that come seldom, as prompts do, and whose sizes differ widely."""

    def __init__(self) -> None:
        self._idle: list[memoryview] = []

    def lend(self, nbytes: int) -> np.ndarray:
        if not 0 < nbytes <= MAX_RESERVE_BYTES:
            return allocate(nbytes, is_lasting=False)
        if not nbytes <= len(block := _taken(self._idle)) <= 2 * MAX_SLACK * nbytes:
            block = allocate(min(MAX_SLACK * nbytes, MAX_RESERVE_BYTES), is_lasting=False).data
        return _lent(block, nbytes, self._idle, 1)


class ResultPool:
    """Makes a result's arrays. An array's memory comes back once its last view has died."""

    def __init__(self, result: TensorType) -> None:
        self._dtype, self._is_open, self._smaller = result.dtype, not result.is_static, 0
        self._idle: list[memoryview] = []
        self._reserve = Reserve()
        self._before: int | None = None

    def maker(self, shape: Shape) -> Callable[[], np.ndarray]:
        if (nbytes := math.prod(shape) * self._dtype.itemsize) >= POOLED_BYTES:
            return partial(self._large, shape, nbytes)
        return (
            partial(self._small, shape) if self._is_open else partial(np.empty, shape, self._dtype)
        )

    def _small(self, shape: Shape) -> np.ndarray:
        self._smaller, self._before = self._smaller + 1, 0
        if self._smaller > PATIENCE:
            self._idle.clear()
        return np.empty(shape, self._dtype)

    def _large(self, shape: Shape, nbytes: int) -> np.ndarray:
        self._smaller = 0
        is_burst, self._before = _is_burst(nbytes, self._before), nbytes
        if not nbytes <= len(block := _taken(self._idle)) <= MAX_SLACK * nbytes:
            if is_burst:
                return np.ndarray(shape, self._dtype, self._reserve.lend(nbytes))
            block = allocate(_with_room(nbytes) if self._is_open else nbytes).data
        return np.ndarray(shape, self._dtype, _lent(block, nbytes, self._idle, MAX_IDLE_RESULTS))


class Arena:
    """One call's working memory. It grows at once, and shrinks after a run of smaller requests."""

    def __init__(self, pointer_to: Callable[[np.ndarray], Any]) -> None:
        self._pointer_to = pointer_to
        self._pointer, self._capacity, self._smaller = None, -1, 0
        self._before: int | None = None
        self._is_lasting = True

    def holding(self, nbytes: int) -> Any:
        """A pointer to at least `nbytes`, whose contents are not kept."""
        is_wasteful = self._capacity > max(MAX_SLACK * nbytes, HUGE_PAGE)
        self._smaller = self._smaller + 1 if is_wasteful else 0
        is_burst, self._before = _is_burst(nbytes, self._before), nbytes
        has_recurred = not (self._is_lasting or is_wasteful or is_burst)
        if nbytes > self._capacity or self._smaller > PATIENCE or has_recurred:
            self._pointer, self._capacity, self._smaller = None, -1, 0
            self._is_lasting = not is_burst
            block = allocate(_with_room(nbytes), is_lasting=self._is_lasting)
            self._pointer, self._capacity = self._pointer_to(block), block.nbytes
        return self._pointer
