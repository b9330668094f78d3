"""Copies of the user's classes and of their instances, filled in as attributes are read."""

import abc
import collections
import functools
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.diagnostics import is_users
from tensoregg.frontend.numpy.values.symbolic import TypeStandIn, real_of

CONTAINERS = (tuple, list, dict, collections.OrderedDict)
# The classes written in C whose state we know how to copy.
_FOUNDATIONS = (object, types.SimpleNamespace, *CONTAINERS)
_METACLASSES = (type, abc.ABCMeta, type(typing.Protocol))
_IMMUTABLE_TYPE = 1 << 8  # the flag of a class that is written in C
# Bases that concern only type checkers and the making of classes.
_INERT_BASES = (object, abc.ABC, typing.Generic, typing.Protocol)
_LEFT_OUT = frozenset({"__dict__", "__weakref__", "__slots__", "__init_subclass__", "_abc_impl"})
_LEFT_OUT |= {"__abstractmethods__", "__class_getitem__", "__subclasshook__", "__orig_bases__"}
# Python 3.14 computes a class's annotations when they are asked for.
_LEFT_OUT |= {"__classdictcell__", "__annotations_cache__"}
# Python reads these without asking a descriptor.
_AS_THEY_ARE = frozenset({"__doc__", "__module__", "__annotations__", "__static_attributes__"})
_AS_THEY_ARE |= {"__annotate__", "__annotate_func__", "__firstlineno__", "__type_params__"}


class Instance:
    """The first base of every copied class."""

    __loaders__: dict[int, Callable[[str], None]]
    """For the copy of a caller's instance, by its id, what fetches an attribute of the original."""

    def __getattribute__(self, name: str) -> Any:
        if load := type(self).__loaders__.get(id(self)):
            load(name)
        return super().__getattribute__(name)

    def __delattr__(self, name: str) -> None:
        getattr(self, name)
        super().__delattr__(name)


class _Member:
    """An attribute of a class, which is copied when it is first used."""

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load

    @functools.cached_property
    def value(self) -> Any:
        return self._load()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bind = getattr(type(self.value), "__get__", None)
        return bind(self.value, instance, owner) if bind else self.value


class _DataMember(_Member):
    def __set__(self, instance: object, value: Any) -> None:
        self.value.__set__(instance, value)


def _for_users(name: str, answer: Callable[[Any, Any], Any]) -> Any:
    """An attribute of a copied class, which the user's code sees as the real class has it."""

    def get(cls: type) -> Any:
        own = vars(type)[name].__get__(cls)
        return answer(cls, own) if is_users(sys._getframe(1)) and real_of(cls) is not cls else own

    return property(get)


def _copies(cls: type, reals: tuple[type, ...]) -> tuple[type, ...]:
    copies = {id(real_of(base)): base for base in reversed(cls.__mro__)}
    return tuple(copies.get(id(real), real) for real in reals)


def _members(cls: type, own: Any) -> Any:
    found = {name: own.get(name, member) for name, member in vars(real_of(cls)).items()}
    found |= {name: x for name, x in own.items() if not name.startswith("_")}
    return types.MappingProxyType(
        {k: x.value if isinstance(x, _Member) else x for k, x in found.items()}
    )


class _Copy(TypeStandIn):
    __dict__ = _for_users("__dict__", _members)  # type: ignore[misc]
    __mro__ = _for_users("__mro__", lambda cls, _: _copies(cls, real_of(cls).__mro__))  # type: ignore[misc]
    __bases__ = _for_users("__bases__", lambda cls, _: _copies(cls, real_of(cls).__bases__))

    def __subclasses__(cls) -> Any:
        if is_users(sys._getframe(1)):
            raise UnsupportedError("a class's subclasses are not traced. List them outside.")
        return type.__subclasses__(cls)


def foundation(cls: type) -> Any:
    """The nearest base of `cls` that is written in C."""
    is_native = (b for b in cls.__mro__ if b.__flags__ & _IMMUTABLE_TYPE and b not in _INERT_BASES)
    return next(is_native, object)


def can_copy(cls: type) -> bool:
    """Whether all of an instance's state is in its attributes and its items."""
    cls = real_of(cls)
    return type(cls) in _METACLASSES and foundation(cls) in _FOUNDATIONS and cls is not object


def copy_class(cls: type, base_for: Callable[[type], type], load: Callable[[str], Any]) -> type:
    """The class again, on other bases. `load` gives the stand-in for one of its own attributes."""
    members: dict[str, Any] = {}
    for name, member in vars(cls).items():
        if name in _LEFT_OUT or isinstance(member, types.MemberDescriptorType):
            continue
        if name in _AS_THEY_ARE or name.startswith("__dataclass") or member is None:
            members[name] = member
        else:
            kind = _DataMember if hasattr(type(member), "__set__") else _Member
            members[name] = kind(functools.partial(load, name))
    return _standing_for(
        cls, [base_for(b) for b in cls.__bases__ if b not in _INERT_BASES], members
    )


def extend_class(cls: type) -> type:
    """For a library's class, whose methods are called as they are."""
    return _standing_for(cls, [cls], {"__module__": cls.__module__})


def _standing_for(cls: type, bases: list[type], members: dict[str, Any]) -> type:
    first = [] if any(isinstance(base, TypeStandIn) for base in bases) else [Instance]
    # A copy keeps every attribute in its dict, where a library's slot would hide it.
    inherited = [name for base in bases for b in base.__mro__ for name in _slots_of(b)]
    members |= {name: _Member(functools.partial(_absent, name)) for name in inherited}
    members |= {"__real__": cls, "__loaders__": {}, "__qualname__": cls.__qualname__}
    copy = _Copy(cls.__name__, (*first, *bases), members)
    if "__slots__" in vars(cls):  # only now, since they are to be read and not to take effect
        type.__setattr__(copy, "__slots__", vars(cls)["__slots__"])
    return copy


def _slots_of(cls: type) -> list[str]:
    members = vars(cls).items() if "__slots__" in vars(cls) else ()
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def _absent(name: str) -> None:
    raise AttributeError(name)


def attributes_of(instance: object) -> dict[str, Any]:
    """What an instance, copied or real, itself holds."""
    has_dict = type(instance).__dictoffset__
    held = dict(object.__getattribute__(instance, "__dict__")) if has_dict else {}
    if isinstance(instance, Instance):
        return held
    slots = (name for cls in type(instance).__mro__ for name in _slots_of(cls))
    return held | {name: getattr(instance, name) for name in slots if hasattr(instance, name)}


def items_of(instance: Any) -> Any:
    """What a container holds, as a plain list or dict, whatever its class overrides."""
    base = foundation(type(instance))
    if issubclass(base, dict):
        return dict(base.items(instance))
    return list(base.__iter__(instance)) if base in CONTAINERS else ()


def rebuild(cls: type, items: Any, attributes: dict[str, Any]) -> Any:
    """An instance of `cls` that holds these, made without running any of its own code."""
    base = foundation(cls)
    instance = base.__new__(cls, items) if base is tuple else base.__new__(cls)
    if base is list:
        list.extend(instance, items)
    for key, item in items.items() if issubclass(base, dict) else ():
        base.__setitem__(instance, key, item)
    for name, value in attributes.items():
        set_attribute(instance, name, value)
    return instance


def set_attribute(owner: object, name: str, value: Any) -> None:
    """Without the class's own `__setattr__`, which has had its say in the trace."""
    (type if isinstance(owner, type) else foundation(type(owner))).__setattr__(owner, name, value)
