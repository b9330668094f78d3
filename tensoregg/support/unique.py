"""The table of hash-consing: the one live object for each key.

It is a `WeakValueDictionary` with half the cost, which a compile pays a million times.
"""

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from typing import Generic, TypeVar

T = TypeVar("T")


class _Reference(weakref.ref):
    __slots__ = ("key",)
    key: object


class Unique(Generic[T]):
    """To look a key up is `(found := table.reference(key)) and found()`, which runs no Python."""

    def __init__(self) -> None:
        self._references = references = dict[object, _Reference]()
        self.reference = references.get
        remove = _remove_dead_weakref  # it outlasts this module's names when Python ends

        # In one step, or another thread's new object could be removed in place of the dead one.
        def forget(dead: _Reference) -> None:
            remove(references, dead.key)

        self._forget = forget

    def add(self, key: object, new: T) -> T:
        """The object for `key`, which is `new` unless another has just been added."""
        reference = _Reference(new, self._forget)
        reference.key = key
        while (first := self._references.setdefault(key, reference)) is not reference:
            if (known := first()) is not None:
                return known
            self._forget(first)
        return new
