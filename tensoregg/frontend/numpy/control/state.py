"""The variables, attributes and items that some blocks can reach, and what they do to them."""

import collections
import functools
import io
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.capture import classes, library
from tensoregg.frontend.numpy.capture.source import Holds, ListShadow, Shadow, contents_of
from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.control.jumps import Missing
from tensoregg.frontend.numpy.diagnostics import TracedGlobals
from tensoregg.frontend.numpy.values.symbolic import StandIn, Symbolic, real_of

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_SEQUENCES = (list, collections.deque, bytearray)


class Mismatch(UnsupportedError):
    """A block leaves something in a form that another block, or another step, does not."""


class Slot(NamedTuple):
    holder: Hashable
    key: Any
    name: str
    """The user's name for it."""
    variable: str | None
    """The variable of the blocks' own function, if it is one."""


RESULT = Slot(None, None, "the result", None)
"""What a `return` gives."""


class _Holder:
    """A cell, a list, a dict, a set, a real array, or the attributes of an object."""

    def __init__(self, target: Any, name: str, *, attributes: bool = False) -> None:
        self.target, self.name, self._attributes = target, name, attributes
        self.shadow: Shadow | ListShadow | None = None
        self.variable: str | None = None
        self._saved: dict[Any, Any] = {}
        self._is_unread = True
        self._fetched: frozenset[Any] = frozenset()

    def save(self) -> Iterable[Any]:
        self._saved = self.contents()
        self._is_unread = isinstance(self.shadow, ListShadow) and self.shadow.read is None
        self._fetched = frozenset(self.shadow.read if isinstance(self.shadow, Shadow) else ())
        return self._saved.values()

    @property
    def saved(self) -> dict[Any, Any]:
        """With what has since been fetched from the caller's object, as if it had been there."""
        if isinstance(self.shadow, ListShadow) and self._is_unread:
            return dict(enumerate([*(self.shadow.read or ()), *self._saved.values()]))
        if isinstance(self.shadow, Shadow):
            fetched = self.shadow.read.items()
            return self._saved | {key: x for key, x in fetched if key not in self._fetched}
        return self._saved

    def contents(self) -> dict[Any, Any]:
        target = self.target
        if self._attributes and not isinstance(target, type):
            return classes.attributes_of(target)
        if isinstance(target, dict | types.CellType | type):
            return contents_of(target)
        if isinstance(target, np.ndarray):
            return {target.tobytes(): None}
        if isinstance(target, set):
            return dict.fromkeys(target)
        return dict(enumerate(list.__iter__(target) if isinstance(target, list) else target))

    def fill(self, contents: dict[Any, Any]) -> None:
        target, now = self.target, self.contents()
        if [*now] == [*contents] and all(now[key] is contents[key] for key in now):
            return
        if self._attributes or isinstance(target, types.CellType):
            for key in now.keys() - contents.keys():
                delattr(target, key)
            for key in (key for key in contents if now.get(key, self) is not contents[key]):
                classes.set_attribute(target, key, contents[key])
        elif isinstance(target, np.ndarray):
            target[...] = np.frombuffer(next(iter(contents)), target.dtype).reshape(target.shape)
        else:
            base = classes.foundation(type(target))
            base.clear(target)
            if isinstance(target, _SEQUENCES):
                base.extend(target, contents.values())
            elif isinstance(target, set):
                base.update(target, contents)
            for key, value in contents.items() if isinstance(target, dict) else ():
                base.__setitem__(target, key, value)

    def slot(self, key: Any) -> Slot:
        if isinstance(self.target, types.CellType):
            return Slot(self, key, self.name, self.variable)
        is_named = self._attributes or getattr(self.shadow, "holds", None) is Holds.ATTRIBUTES
        name = f"{self.name}.{key}".lstrip(".") if is_named else f"{self.name}[{key!r}]"
        return Slot(self, key, name if self.name else str(key), None)


def _is_preset(value: Any) -> bool:
    """Whether it is the builtins that a module's globals hold."""
    return isinstance(value, dict) and dict.__contains__(value, "__build_class__")


class State:
    """Saved when it is made. Some of it is the caller's, and is found through the shadows."""

    def __init__(self, blocks: Iterable[Any]) -> None:
        self._holders: dict[tuple[int, bool], _Holder] = {}
        self._seen: dict[int, Any] = {}
        self._shadowed = 0
        pending: list[tuple[Any, str]] = []
        for holder in self._new_shadows():
            pending += ((value, holder.name) for value in holder.save() if not _is_preset(value))
        for block in filter(None, blocks):
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True):
                pending += self._held(cell, name)
                self._holders[id(cell), False].variable = name
        while pending:
            value, name = pending.pop()
            if type(value) not in _ATOMS and not self.had(value):
                self._seen[id(value)] = value
                pending += self._parts(value, name)

    def had(self, value: Any) -> bool:
        """Whether the object was there before the blocks ran."""
        return id(value) in self._seen or flow().source_of(value) is not None

    def saved(self, slot: Slot) -> Any:
        assert isinstance(slot.holder, _Holder)
        return slot.holder.saved.get(slot.key, Missing.UNBOUND)

    def changes(self) -> dict[Slot, Any]:
        found = {}
        for holder in self._all():
            before, now = holder.saved, holder.contents()
            if before.keys() != now.keys() and not isinstance(holder.target, types.CellType):
                kind = "an array" if isinstance(holder.target, np.ndarray) else "a container"
                raise Mismatch(
                    f"it changes {kind} that Python holds, {holder.name or 'its globals'}. "
                    "Make an array beforehand, and store in that instead."
                )
            for key in before | now:
                if (value := now.get(key, Missing.UNBOUND)) is not before.get(key, Missing.UNBOUND):
                    found[holder.slot(key)] = value
        return found

    def restore(self, values: Mapping[Slot, Any] = {}) -> None:
        """Puts back what was saved, but for these values."""
        new: dict[Hashable, dict[Any, Any]] = collections.defaultdict(dict)
        for slot, value in values.items():
            new[slot.holder][slot.key] = value
        for holder in self._all():
            contents = (holder.saved | new.get(holder, {})).items()
            holder.fill({key: x for key, x in contents if type(x) is not Missing})

    def _all(self) -> Iterable[_Holder]:
        list(self._new_shadows())
        return self._holders.values()

    def _new_shadows(self) -> Iterator[_Holder]:
        shadows, first = flow().shadows, self._shadowed
        self._shadowed = len(shadows)
        for shadow in shadows[first:]:
            is_class = isinstance(shadow.copy, type)
            holder = _Holder(shadow.copy, shadow.source.path, attributes=is_class)
            holder.shadow = shadow
            yield self._holders.setdefault((id(shadow.copy), is_class), holder)

    def _held(self, target: Any, name: str, *, attributes: bool = False) -> list[tuple[Any, str]]:
        if (key := (id(target), attributes)) in self._holders:
            return []
        self._holders[key] = holder = _Holder(target, name, attributes=attributes)
        return [(value, name) for value in holder.save()]

    def _parts(self, value: Any, name: str) -> list[tuple[Any, str]]:
        """Saves what can change in an object that the trace made, and gives what it refers to."""
        kind, parts = type(value), list[Any]()
        if issubclass(kind, Symbolic | StandIn | io.IOBase):
            return []
        if issubclass(kind, type):
            is_local = real_of(value) is value and "<locals>" in value.__qualname__
            return self._held(value, name, attributes=True) if is_local else []
        if issubclass(kind, Iterator):
            raise Mismatch(f"it uses an iterator, {name}, whose steps Python must take.")
        if kind is types.FunctionType and isinstance(value.__globals__, TracedGlobals):
            cells = zip(value.__closure__ or (), value.__code__.co_freevars, strict=True)
            found = [pair for cell in cells for pair in self._held(*cell)]
            parts = [value.__defaults__, value.__kwdefaults__, vars(value)]
            return found + [(part, name) for part in parts]
        if issubclass(kind, tuple | frozenset):
            parts = list(value)
        elif kind is functools.partial:
            parts = [value.func, value.args, value.keywords]
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            parts = [value.__self__, getattr(value, "__func__", None)]
        elif kind is functools._lru_cache_wrapper:
            parts = [value.__wrapped__]
        found = [(part, name) for part in parts]
        if issubclass(kind, (*_SEQUENCES, dict, set, np.ndarray)):
            found += self._held(value, name)
        if classes.can_copy(kind) and library.has_state(real_of(kind)):
            found += [*self._held(value, name, attributes=True), (kind, name)]
        return found
