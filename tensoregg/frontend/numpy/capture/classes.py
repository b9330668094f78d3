"""Copies of the user's classes and of their instances, filled in as attributes are read."""

import abc
import enum
import types
import typing
from collections.abc import Callable
from typing import Any

from tensoregg.frontend.numpy.values.symbolic import TypeStandIn

# Bases that give an instance no state and no behaviour that a copy would miss.
_INERT_BASES = (object, abc.ABC, typing.Generic, typing.Protocol, types.SimpleNamespace)
# Python reads these straight from the class, or they concern only the making of classes.
_AS_THEY_ARE = ("__doc__", "__module__", "__match_args__", "__annotations__", "_fields")
_LEFT_OUT = ("__dict__", "__weakref__", "__slots__", "__init_subclass__", "__abstractmethods__")
_LEFT_OUT += ("__class_getitem__", "__subclasshook__", "_abc_impl")  # type: ignore[assignment]


class Instance:
    """The base of every copied class. `__load__`, if set, fetches an original's attributes."""

    def __getattribute__(self, name: str) -> Any:
        if load := _loaders(self).get(LOADER):
            load(name)
        if name == "__dict__":
            return {key: value for key, value in _loaders(self).items() if key != LOADER}
        return super().__getattribute__(name)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        super().__delattr__(name)


LOADER = "__load__"


def _loaders(instance: Instance) -> dict[str, Any]:
    return object.__getattribute__(instance, "__dict__")


def attributes_of(instance: object) -> dict[str, Any]:
    """What an instance, copied or real, itself holds."""
    held = (
        dict(object.__getattribute__(instance, "__dict__")) if type(instance).__dictoffset__ else {}
    )
    held.pop(LOADER, None)
    for cls in type(instance).__mro__:
        for name, member in vars(cls).items():
            is_slot = isinstance(member, types.MemberDescriptorType) and name != "__dict__"
            if is_slot and "__slots__" in vars(cls) and hasattr(instance, name):
                held[name] = getattr(instance, name)
    return held


class Member:
    """An attribute of a class, which is copied when it is first used."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._loaded: list[Any] = []

    @property
    def value(self) -> Any:
        if not self._loaded:
            self._loaded.append(self._load())
        return self._loaded[0]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bind = getattr(type(self.value), "__get__", None)
        return bind(self.value, instance, owner) if bind else self.value


class _DataMember(Member):
    def __set__(self, instance: object, value: Any) -> None:
        self.value.__set__(instance, value)


def can_copy(cls: type, is_library: Callable[[type], bool]) -> bool:
    """Whether all that `cls` does is written in Python, and all its state is in attributes."""
    if issubclass(cls, BaseException | enum.Enum | type) or type(cls) not in _METACLASSES:
        return False
    if cls is types.SimpleNamespace or cls.__module__ == "argparse":
        return True
    bases = [base for base in cls.__mro__ if base not in _INERT_BASES]
    is_record = issubclass(cls, tuple) and hasattr(cls, "_fields")
    return bool(bases) and all(
        not is_library(base)
        or base.__module__ == "collections.abc"
        or (is_record and base is tuple)
        for base in bases
    )


_METACLASSES = (type, abc.ABCMeta, type(typing.Protocol))


def copy_class(
    cls: type, copy_base: Callable[[type], type], load: Callable[[type, str], Any]
) -> type:
    """`load` gives the stand-in for one of a class's own attributes."""
    bases = [b if b is tuple else copy_base(b) for b in cls.__bases__ if b not in _INERT_BASES]
    members: dict[str, Any] = {"__real__": cls}
    for name, member in vars(cls).items() if cls is not types.SimpleNamespace else ():
        if name in _LEFT_OUT or isinstance(member, types.MemberDescriptorType):
            continue
        if name in _AS_THEY_ARE or name.startswith("__dataclass") or member is None:
            members[name] = member
        else:
            kind = _DataMember if hasattr(type(member), "__set__") else Member
            members[name] = kind(lambda name=name: load(cls, name))  # type: ignore[misc]
    if not any(issubclass(type(base), TypeStandIn) for base in bases):
        bases.insert(0, Instance)
    return TypeStandIn(cls.__name__, tuple(bases), members)
