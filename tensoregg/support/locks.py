"""Locks that a forked child finds open, although a thread that it lacks was using them."""

import contextlib
import functools
import os
import sys
import tempfile
import threading
import time
import weakref
from typing import Any

# Ours, and those that we import late. A child would find one half imported, and wait for ever.
_LATE_PACKAGES = {"tensoregg", "_cffi_backend", "highspy", "ml_dtypes", "networkx", "onnx"}
_LATE_PACKAGES |= {"numpy", "scipy", *sys.stdlib_module_names}  # these import their own parts late
# The importing thread may be waiting for the forking one, so a fork gives up after this long.
_IMPORT_SECONDS, _POLL_SECONDS = 10.0, 0.001

_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """A reentrant lock. What it guards must be sound at every moment, as a fork may come at any."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self.lock.acquire()

    def __exit__(self, *_: object) -> None:
        self.lock.release()


def _cached_properties() -> list[Any]:
    """Before Python 3.12, each holds one lock for all instances while it computes."""
    if sys.version_info >= (3, 12):
        return []
    modules = [module for name, module in sys.modules.items() if name.startswith("tensoregg.")]
    classes = {x for m in modules for x in vars(m).values() if issubclass(type(x), type)}
    return [x for c in classes for x in vars(c).values() if type(x) is functools.cached_property]


def _open_abandoned_locks() -> None:
    for holder in (*_locks, *_cached_properties()):
        if holder.lock.acquire(blocking=False):
            holder.lock.release()
        else:
            holder.lock = threading.RLock()


def _finish_imports() -> None:
    def is_foreign(name: str, lock: Any) -> bool:
        is_late = lock is not None and name.partition(".")[0] in _LATE_PACKAGES
        return is_late and lock.owner != threading.get_ident()

    in_progress = sys.modules["importlib._bootstrap"]._module_locks
    deadline = time.monotonic() + _IMPORT_SECONDS
    while time.monotonic() < deadline and any(
        is_foreign(name, lock()) for name, lock in in_progress.copy().items()
    ):
        time.sleep(_POLL_SECONDS)


def _find_temporary_folder() -> None:
    """`tempfile` looks for it once, under a lock of its own."""
    with contextlib.suppress(OSError):
        tempfile.gettempdir()


os.register_at_fork(before=_find_temporary_folder)
os.register_at_fork(before=_finish_imports, after_in_child=_open_abandoned_locks)
