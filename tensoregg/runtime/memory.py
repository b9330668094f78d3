"""Large blocks of memory, reused so that no call pays for fresh pages."""

import contextlib
import mmap
import weakref

import numpy as np

from tensoregg.ir import TensorType

HUGE_PAGE = 2 << 20
# Blocks for results that a caller once held all at the same time are not kept for ever.
MAX_IDLE_RESULTS = 2


def allocate(nbytes: int) -> np.ndarray:
    """Bytes that start on a page; on a huge page, if they would fill half of one."""
    alignment = HUGE_PAGE if 2 * nbytes >= HUGE_PAGE else mmap.PAGESIZE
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


class ResultPool:
    """Makes arrays of one type. An array's memory comes back once its last view has died."""

    def __init__(self, result: TensorType) -> None:
        self._type = result
        self._idle: list[memoryview] = []

    def __call__(self) -> np.ndarray:
        try:
            block = self._idle.pop()
        except IndexError:
            block = allocate(self._type.nbytes).data
        # NumPy bases every view on the last array before the memoryview, which is this one.
        owner = np.frombuffer(block, self._type.dtype)
        weakref.finalize(owner, self._release, block).atexit = False
        return owner.reshape(self._type.shape)

    def _release(self, block: memoryview) -> None:
        if len(self._idle) < MAX_IDLE_RESULTS:
            self._idle.append(block)
