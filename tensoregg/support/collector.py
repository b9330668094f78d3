"""Pauses Python's collector of cycles.

A compile makes millions of objects and hardly a cycle. Collecting took a tenth of its time and
more, since each full collection also visits whatever else the process holds, such as torch.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing: int | None = None
"""The thread that has disabled the collector, and will enable it."""


@contextmanager
def paused(*, is_lasting: bool = False) -> Iterator[None]:
    """Does nothing if the collector is off already, so threads that overlap cannot keep it off.

    What `is_lasting`, as modules are, goes unvisited to the oldest generation.
    """
    global _pausing
    if not gc.isenabled():
        yield
        return
    _pausing = threading.get_ident()
    try:
        gc.disable()
        yield
        if is_lasting and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()
    finally:
        gc.enable()
        _pausing = None


def _resume_if_abandoned() -> None:
    global _pausing
    if _pausing not in (None, threading.get_ident()):
        _pausing = None
        gc.enable()


os.register_at_fork(after_in_child=_resume_if_abandoned)
