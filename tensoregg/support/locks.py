"""Locks that a forked child finds open, although a thread that it lacks held them at the fork."""

import functools
import os
import sys
import threading
import weakref
from typing import Any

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


os.register_at_fork(after_in_child=_open_abandoned_locks)
