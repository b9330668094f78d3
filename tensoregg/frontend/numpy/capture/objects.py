"""Stand-ins for the caller's classes and instances, and for what binds or wraps a function."""

import functools
import operator
import types
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.capture import caches, classes, containers, library
from tensoregg.frontend.numpy.capture.source import (
    Holds,
    Shadow,
    Source,
    contents_of,
)

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.capture.mirror import Mirror

# The code that every function made by `functools.singledispatch` runs.
_DISPATCHER = cast(types.FunctionType, functools.singledispatch(lambda x: x)).__code__


def of_class(mirror: "Mirror", cls: type) -> type:
    if not mirror.is_users(cls):
        return cls
    if id(cls) not in mirror.mirrored:
        source = Source(mirror.script.constant(cls), mirror.unique_path(cls.__name__, cls))

        def load(name: str) -> Any:
            variable = mirror.script.let(operator.getitem, mirror.read(source, "__dict__"), name)
            return mirror.of(vars(cls)[name], Source(variable, f"{source.path}.{name}"), lazy=True)

        # A new attribute could hide one of a base.
        count = mirror.script.let(len, mirror.read(source, "__dict__"))
        mirror.script.require(operator.eq, count, len(vars(cls)))
        twin = mirror.remember(
            cls, classes.copy_class(cls, functools.partial(of_class, mirror), load), source
        )
        mirror.shadows.append(Shadow(source, Holds.ATTRIBUTES, twin, contents_of(twin)))
    return mirror.mirrored[id(cls)][1]


def of_instance(mirror: "Mirror", value: Any, source: Source) -> Any:
    script, kind = mirror.script, type(value)
    script.require_type(source.variable, kind)
    if not mirror.is_users(kind):
        library.note_use(kind)
    cls: Any = of_class(mirror, kind) if mirror.is_users(kind) else classes.extend_class(kind)
    if isinstance(value, tuple):
        stand_in = classes.rebuild(cls, containers.of_items(mirror, value, source), {})
    else:
        stand_in = mirror.remember(value, classes.foundation(cls).__new__(cls), source)
    if isinstance(value, list | dict):
        containers.shadow_items(mirror, value, stand_in, source)
    own, original = vars(stand_in), classes.attributes_of(value)
    shadow = Shadow(source, Holds.ATTRIBUTES, own)
    mirror.shadows.append(shadow)

    def load(name: str) -> None:
        if name == "__dict__":
            if kind.__dictoffset__:
                names = script.let(steps.ATTRIBUTE_NAMES, source.variable)
                script.require(operator.eq, names, [*value.__dict__])
            for held in original:
                load(held)
        elif name in own or name in shadow.read:
            return
        elif isinstance(original.get(name), library.THREAD_STATE) and not mirror.is_users(kind):
            own[name] = shadow.read[name] = original[name]
        elif name in original:
            own[name] = shadow.read[name] = mirror.attribute(value, name, source)
        elif kind.__dictoffset__ and not name.startswith("__"):
            script.require_equal(script.let(steps.HAS_ATTRIBUTE, source.variable, name), False)

    cls.__loaders__[id(stand_in)] = load
    return stand_in


def from_parts(mirror: "Mirror", value: Any, source: Source) -> Any:
    """The stand-in for a thing that only holds others together, or None for anything else."""
    part = functools.partial(mirror.attribute, value, source=source)
    match value:
        case types.MethodType() if mirror.is_users(value.__func__):
            return types.MethodType(part("__func__"), part("__self__"))
        case types.MethodType(__self__=owner) if is_copied(type(owner)):
            mirror.script.require(operator.is_, mirror.read(source, "__func__"), value.__func__)
            return types.MethodType(value.__func__, part("__self__"))
        case types.MethodType() | types.BuiltinMethodType() | types.MethodWrapperType() if (
            library.has_contents(value.__self__)
        ):
            mirror.script.require_equal(mirror.read(source, "__name__"), value.__name__)
            return getattr(part("__self__"), value.__name__)
        case functools.partial():
            return functools.partial(part("func"), *part("args"), **part("keywords"))
        case functools.partialmethod():
            return functools.partialmethod(part("func"), *part("args"), **part("keywords"))
        case types.FunctionType() if value.__code__ is _DISPATCHER and mirror.is_users(value):
            return _single_dispatch(part("registry"))
        case slice():
            return slice(part("start"), part("stop"), part("step"))
        case staticmethod() | classmethod():
            return type(value)(part("__func__"))
        case property():
            return property(part("fget"), part("fset"), part("fdel"))
        case functools.cached_property():
            cached = functools.cached_property(part("func"))
            cached.attrname = value.attrname
            return cached
        case functools._lru_cache_wrapper() if mirror.is_users(value):
            return caches.cached(mirror, value, source, lambda: part("__wrapped__"))
        case np.vectorize():
            return library.vectorize(part("pyfunc"), value.otypes, signature=value.signature)
        case types.MappingProxyType():
            items = Source(mirror.script.let(dict, source.variable), source.path)
            return types.MappingProxyType(mirror.of(dict(value), items))
    # A compiled function is traced as its source.
    return part("__traced__") if hasattr(type(value), "__traced__") else None


def is_copied(cls: type) -> bool:
    return library.has_state(cls) and classes.can_copy(cls)


def _single_dispatch(registry: Any) -> Any:
    dispatcher = functools.singledispatch(registry[object])
    for kind, function in registry.items():
        dispatcher.register(kind, function)
    return dispatcher
