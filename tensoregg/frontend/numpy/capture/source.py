"""Where a value of the caller's was found, and the copies that the function may change."""

import enum
import numbers
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.calls.steps import Value
from tensoregg.frontend.numpy.capture.classes import items_of, set_attribute

VALUES = (type(None), str, bytes, numbers.Number, range, frozenset, np.dtype, np.generic, enum.Enum)


@dataclass(frozen=True)
class Source:
    variable: Value
    """How the script finds it."""
    path: str
    """The user's name for it, such as `params['w']` or `config.rate`."""
    is_argument: bool = False


class Holds(enum.Enum):
    ITEMS = operator.setitem, operator.delitem
    ATTRIBUTES = set_attribute, delattr


@dataclass(frozen=True)
class Change:
    """`function(original, *arguments)`, which does to the original what was done to its copy."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    replaces: bool
    """Whether it replaces something that the trace has read."""


@dataclass
class Shadow:
    """The trace's copy of a dict's items or of an object's attributes."""

    source: Source
    holds: Holds
    copy: Any
    """A dict, a cell or a class."""
    read: dict[Any, Any] = field(default_factory=dict)
    """The stand-ins for what has been read from the original."""

    def changes(self) -> Iterator[Change]:
        contents, (store, delete) = contents_of(self.copy), self.holds.value
        yield from (Change(delete, (key,), True) for key in self.read if key not in contents)
        for key, value in contents.items():
            if key not in self.read or self.read[key] is not value:
                yield Change(store, (key, value), key in self.read)


def contents_of(holder: Any) -> dict[Any, Any]:
    """What a dict, a cell or a class holds now."""
    if isinstance(holder, types.CellType):
        try:
            return {"cell_contents": holder.cell_contents}
        except ValueError:  # the variable has no value yet
            return {}
    return dict(vars(holder)) if isinstance(holder, type) else items_of(holder)


@dataclass
class ListShadow:
    """The trace's copy of a list."""

    source: Source
    copy: list[Any]
    read: list[Any] | None = None
    """The stand-ins for the original's items, once they have been asked for."""

    def changes(self) -> Iterator[Change]:
        now = list.copy(self.copy)
        if self.read is None:
            yield from [Change(list.extend, (now,), False)] if now else []
        elif len(now) != len(self.read) or any(map(operator.is_not, now, self.read)):
            yield Change(list.__setitem__, (slice(None), now), True)


class LazyList(list[Any]):
    """A list whose items are fetched only when they are needed.

    A function that merely appends to a growing history then need not be traced at each call.
    """

    fetch: Callable[[], None] | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def __radd__(self, other: Any) -> Any:
        return [*other, *self] if isinstance(other, list) else NotImplemented

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, ([*self],)


def _fetching(name: str) -> Callable[..., Any]:
    def method(self: LazyList, *args: Any, **kwargs: Any) -> Any:
        for operand in (self, *args):
            if isinstance(operand, LazyList) and (fetch := operand.fetch):
                operand.fetch = None
                fetch()
        return getattr(list, name)(self, *args, **kwargs)

    return method


_BLIND = ("append", "extend", "__iadd__", "__new__", "__init__", "__getattribute__")
for _name, _member in vars(list).items():
    if callable(_member) and _name not in (*_BLIND, "__class_getitem__"):
        setattr(LazyList, _name, _fetching(_name))
