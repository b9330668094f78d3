"""Stand-ins for all that a function can reach: its arguments, globals, closure and helpers.

Each value is mirrored when the trace first reads it. The script learns to read it too, and to
check that it is still what the trace took it for. Nothing of the caller's is changed.
"""

import collections
import copy
import enum
import functools
import operator
import types
from typing import Any, cast

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.calls.script import Script
from tensoregg.frontend.numpy.capture import caches, classes, draws, library
from tensoregg.frontend.numpy.capture.arrays import Arrays
from tensoregg.frontend.numpy.capture.modules import Globals, Module
from tensoregg.frontend.numpy.capture.source import (
    VALUES,
    Holds,
    LazyList,
    ListShadow,
    Shadow,
    Source,
    contents_of,
)
from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.control.syntax.code import rewritten
from tensoregg.frontend.numpy.paths import step_to
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.symbolic import Symbolic
from tensoregg.ir.dtypes import is_element

_PLAIN_CONTAINERS = (*classes.CONTAINERS, collections.defaultdict, collections.Counter)
# A longer container of plain values is checked whole, and not item by item.
_MAX_ITEMISED = 16
# The code that every function made by `functools.singledispatch` runs.
_DISPATCHER = cast(types.FunctionType, functools.singledispatch(lambda x: x)).__code__


class Mirror:
    def __init__(
        self, script: Script, arrays: Arrays, history: dict[tuple[str, bool], Any], own_package: str
    ) -> None:
        """`history` holds the first value that earlier traces saw for each number."""
        self.script = script
        self.arrays = arrays
        self.shadows: list[Shadow | ListShadow] = []
        self.read_only: list[tuple[Source, Any, Any]] = []
        """Copies that the function must not change, each with its source and its original."""
        self.keys: list[Source] = []
        """The objects that are keys of a dict or members of a set."""
        self._history = history
        self._own_package = own_package
        self._mirrored: dict[int, tuple[Any, Any, Source]] = {}
        self._sources: dict[int, tuple[Any, Source]] = {}
        self._globals: dict[int, Globals] = {}
        self._followed: dict[int, types.FunctionType] = {}
        self._owners: dict[str, list[int]] = {}

    def of(self, value: Any, source: Source, *, lazy: bool = False) -> Any:
        """The stand-in for `value`, which the script knows as `source`."""
        self.arrays.check_type(value, source)
        if id(value) in self._mirrored:
            _, stand_in, first = self._mirrored[id(value)]
            self.script.require(operator.is_, source.variable, first.variable)
            return stand_in
        if isinstance(value, Symbolic):
            raise UnsupportedError(
                f"{source.path} holds a traced array, left over from another function's "
                "compilation. Return that array from its function instead of storing it."
            )
        if isinstance(value, frozenset) and not all(map(_is_plain_key, value)):
            self.script.require_equal(source.variable, value)
            return frozenset(self._key(member, source) for member in value)
        if isinstance(value, VALUES):
            return self._value(value, source)
        stand_in = self._new(value, source, lazy)
        self._sources.setdefault(id(stand_in), (stand_in, source))
        return stand_in

    def source_of(self, stand_in: Any) -> Source | None:
        """Where the caller's object is that `stand_in` stands for. None if the trace made it."""
        return self._sources[id(stand_in)][1] if id(stand_in) in self._sources else None

    def original_of(self, stand_in: Any) -> tuple[Any, Source] | None:
        found = ((x, source) for x, copy, source in self._mirrored.values() if copy is stand_in)
        return next(found, None)

    def has_changed_any(self, names: set[str]) -> bool:
        """Whether the trace has stored in one of the caller's variables or attributes so named."""
        return any(
            shadow.source.path in names or change.arguments[0] in tuple(names)
            for shadow in self.shadows
            if isinstance(shadow, Shadow)
            for change in shadow.changes()
        )

    def twins(self, source: Source) -> list[Source]:
        """The other objects of the same type, which in another call could be the same object."""
        found = self._mirrored.values()
        kinds = {type(value) for value, _, other in found if other is source}
        return [other for value, _, other in found if type(value) in kinds and other is not source]

    def follow(self, function: types.FunctionType) -> Any:
        """A copy of a library's function."""
        if id(function) in self._followed:
            return self._followed[id(function)]
        source = Source(self.script.constant(function), function.__name__)
        self._followed[id(function)] = self._function(function, source)
        del self._mirrored[id(function)]  # reached by its name, it is still the library's
        return self._followed[id(function)]

    def _imported(self, *args: Any, **kwargs: Any) -> Any:
        """`__import__`."""
        return self._fixed(__import__(*args, **kwargs))

    def _unique_path(self, name: str, owner: object) -> str:
        """`name`, numbered if a variable of another function or module also goes by it."""
        owners = self._owners.setdefault(name, [])
        if id(owner) not in owners:
            owners.append(id(owner))
        return f"{name}#{number}" if (number := owners.index(id(owner))) else name

    def _new(self, value: Any, source: Source, lazy: bool) -> Any:
        library.refuse_table(type(value), source.path)
        if type(value) is np.ndarray and value.dtype.hasobject and not source.is_argument:
            return self._objects(value, source)
        if isinstance(value, np.ndarray):
            return self.arrays.array(value, source)
        if draws.is_generator(value):
            self.script.require_type(source.variable, type(value))
            return self._remember(value, draws.Generator(value, source.variable), source)
        if type(value) in _PLAIN_CONTAINERS:
            return self._container(value, source, lazy)
        if (whole := self._from_parts(value, source)) is not None:
            self.script.require_type(source.variable, type(value))
            return whole
        if isinstance(value, types.FunctionType) and self._is_users(value):
            return self._function(value, source)
        if _is_copied(type(value)):
            return self._instance(value, source)
        return self._opaque(value, source)

    def _objects(self, array: np.ndarray, source: Source) -> Traced:
        """An array of objects, as one of their stand-ins."""
        if array.dtype != object:
            raise UnsupportedError(f"{source.path} has a field of objects. Convert it to a dict.")
        self.script.require(steps.IS_ARRAY, source.variable, np.ndarray, array.dtype, array.shape)
        flat = Source(self.script.let(list, self._read(source, "flat")), f"{source.path}.flat")
        items = np.fromiter(self._items(list(array.flat), flat), object, array.size)
        return Traced(Traced.known(items.reshape(array.shape)).buffer, writeable=False)

    def _key(self, key: Any, owner: Source) -> Any:
        """The stand-in for an object must find what the object itself would."""
        if _is_plain_key(key):
            return key
        if type(key) is tuple:
            return tuple(self._key(part, owner) for part in key)
        source = Source(self.script.constant(key), self._unique_path(f"key of {owner.path}", key))
        stand_in = self.of(key, source)
        self.keys += [self._mirrored[id(key)][2]] if id(key) in self._mirrored else []
        return stand_in

    def _value(self, value: Any, source: Source) -> Any:
        """A float or NumPy argument is an input. Other numbers become one once they change."""
        is_numpy = isinstance(value, np.generic) and is_element(value.dtype)
        if is_numpy or type(value) in (int, float, complex):
            is_input = source.is_argument and type(value) is not int
            if is_input or self._has_changed(value, source):
                if is_numpy:
                    return self.arrays.scalar(value, source)
                self.script.require_type(source.variable, type(value))
                current().paths[source.variable] = source.path
                return Number(value, source.variable, source.path)
        if isinstance(value, enum.Enum) and isinstance(value.value, list | dict | np.ndarray):
            self.script.require_equal(self._read(source, "value"), copy.deepcopy(value.value))
        # A row of a structured array is a view of it.
        expected = value.copy() if isinstance(value, np.void) else value
        self.script.require_equal(source.variable, expected)
        return value

    def _container(self, value: Any, source: Source, lazy: bool) -> Any:
        self.script.require_type(source.variable, type(value))
        if isinstance(value, tuple):
            return tuple(self._items(value, source))
        stand_in = LazyList() if lazy and isinstance(value, list) else copy.copy(value)
        stand_in.clear()
        self._shadow_items(value, self._remember(value, stand_in, source), source)
        return stand_in

    def _shadow_items(self, value: Any, stand_in: Any, source: Source) -> None:
        """Fill the stand-in for a list or a dict, which may hold itself, and so exists already."""
        if isinstance(value, dict):
            items = {self._key(k, source): x for k, x in self._items(value, source).items()}
            for key, item in items.items():
                classes.foundation(type(stand_in)).__setitem__(stand_in, key, item)
            self.shadows.append(Shadow(source, Holds.ITEMS, stand_in, items))
            return
        shadow = ListShadow(source, stand_in)
        self.shadows.append(shadow)

        def fetch() -> None:
            shadow.read = self._items(value, source)
            list.__setitem__(stand_in, slice(0), shadow.read)

        if isinstance(stand_in, LazyList):
            stand_in.fetch = fetch
        else:
            fetch()

    def _items(self, container: Any, source: Source) -> Any:
        """Stand-ins for what a container holds, in a plain list or dict."""
        script, held, variable = self.script, classes.items_of(container), source.variable
        is_dict = isinstance(held, dict)
        pairs = held.items() if is_dict else enumerate(held)
        if type(container) not in (tuple, list, dict):
            variable = script.let(classes.items_of, variable)
        values = held.values() if is_dict else held
        if len(held) > _MAX_ITEMISED and all(_is_fixed(item, source) for item in values):
            script.require_equal(variable, tuple(held) if type(container) is tuple else held.copy())
            return held
        if is_dict:
            script.require(steps.HAS_KEYS, variable, [*held])
        else:
            script.require(operator.eq, script.let(len, variable), len(held))
        # Left to themselves, the integers of a list would each recompile at their first change.
        is_integers = source.is_argument and all(type(item) is int for item in values)
        vary = is_integers and self._has_changed(held.copy(), source)
        for key, item in list(pairs):
            inner = script.let(operator.getitem, variable, key)
            part = Source(inner, source.path + step_to(container, key), source.is_argument)
            if vary:
                self._history[part.path, True] = None
            held[key] = self.of(item, part, lazy=is_dict and not source.is_argument)
        return held

    def _has_changed(self, value: Any, source: Source) -> bool:
        return not steps.same(
            self._history.setdefault((source.path, source.is_argument), value), value
        )

    def _from_parts(self, value: Any, source: Source) -> Any:
        """The stand-in for a thing that only holds others together, or None for anything else."""
        part = functools.partial(self._attribute, value, source=source)
        match value:
            case types.MethodType() if self._is_users(value.__func__):
                return types.MethodType(part("__func__"), part("__self__"))
            case types.MethodType(__self__=owner) if _is_copied(type(owner)):
                self.script.require(operator.is_, self._read(source, "__func__"), value.__func__)
                return types.MethodType(value.__func__, part("__self__"))
            case types.MethodType() | types.BuiltinMethodType() | types.MethodWrapperType() if (
                library.has_contents(value.__self__)
            ):
                self.script.require_equal(self._read(source, "__name__"), value.__name__)
                return getattr(part("__self__"), value.__name__)
            case functools.partial():
                return functools.partial(part("func"), *part("args"), **part("keywords"))
            case functools.partialmethod():
                return functools.partialmethod(part("func"), *part("args"), **part("keywords"))
            case types.FunctionType() if value.__code__ is _DISPATCHER and self._is_users(value):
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
            case functools._lru_cache_wrapper() if self._is_users(value):
                return caches.cached(self, value, source, lambda: part("__wrapped__"))
            case np.vectorize():
                return library.vectorize(part("pyfunc"), value.otypes, signature=value.signature)
            case types.MappingProxyType():
                items = Source(self.script.let(dict, source.variable), source.path)
                return types.MappingProxyType(self.of(dict(value), items))
        # A compiled function is traced as its source.
        return part("__traced__") if hasattr(type(value), "__traced__") else None

    def _function(self, function: types.FunctionType, source: Source) -> types.FunctionType:
        """It is checked by its code, since a lambda or a closure may be new at each call."""
        code, names = function.__code__, self._globals_of(function.__globals__)
        if not isinstance(source.variable, steps.Constant):
            self.script.require(operator.is_, self._read(source, "__code__"), code)
            self.script.require(
                operator.is_, self._read(source, "__globals__"), function.__globals__
            )
        cells = function.__closure__ or ()
        unfilled = [i for i, cell in enumerate(cells) if id(cell) not in self._mirrored]
        for i, cell in enumerate(cells):
            variable = self.script.let(operator.getitem, self._read(source, "__closure__"), i)
            if i in unfilled:
                path = self._unique_path(code.co_freevars[i], cell)
                self._remember(cell, types.CellType(), Source(variable, path))
            else:
                self.of(cell, Source(variable, ""))
        closure = tuple(self._mirrored[id(cell)][1] for cell in cells)
        code = rewritten(code, function.__globals__) if names.is_users and flow().rewrites else code
        stand_in = types.FunctionType(code, names, function.__name__, None, closure)
        self._remember(function, stand_in, source)
        for i in unfilled:
            self._fill(*self._mirrored[id(cells[i])])
        captured = Source(source.variable, self._unique_path(function.__name__, function))
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                setattr(stand_in, name, self._attribute(function, name, captured))
        for name in vars(function).keys() - {"__wrapped__"}:
            setattr(stand_in, name, self._attribute(function, name, captured))
        self.shadows.append(
            Shadow(captured, Holds.ATTRIBUTES, vars(stand_in), vars(stand_in).copy())
        )
        return stand_in

    def _fill(self, cell: types.CellType, stand_in: types.CellType, source: Source) -> None:
        shadow = Shadow(source, Holds.ATTRIBUTES, stand_in)
        for name, value in contents_of(cell).items():
            inner = Source(self._read(source, name), source.path)
            stand_in.cell_contents = shadow.read[name] = self.of(value, inner, lazy=True)
        self.shadows.append(shadow)

    def _globals_of(self, real: dict[str, Any]) -> Globals:
        if id(real) in self._globals:
            return self._globals[id(real)]
        script, variable = self.script, self.script.constant(real)

        def load(name: str) -> Any:
            if name not in real:
                script.require(steps.LACKS, variable, name)
                raise KeyError(name)
            if not names.is_users and isinstance(real[name], library.THREAD_STATE):
                return shadow.read.setdefault(name, real[name])
            inner = script.let(operator.getitem, variable, name)
            source = Source(inner, self._unique_path(name, real))
            shadow.read[name] = self.of(real[name], source, lazy=True)
            return shadow.read[name]

        def listed() -> list[str]:
            script.require(steps.HAS_KEYS, variable, [*real])
            return [*real]

        names = self._globals[id(real)] = Globals(real, load, listed, self._imported)
        names.is_users = library.is_users_module(names["__name__"] or "", self._own_package)
        shadow = Shadow(Source(variable, ""), Holds.ITEMS, names, contents_of(names))
        self.shadows.append(shadow)
        return names

    def _class(self, cls: type) -> type:
        if not self._is_users(cls):
            return cls
        if id(cls) not in self._mirrored:
            source = Source(self.script.constant(cls), self._unique_path(cls.__name__, cls))

            def load(name: str) -> Any:
                variable = self.script.let(operator.getitem, self._read(source, "__dict__"), name)
                return self.of(
                    vars(cls)[name], Source(variable, f"{source.path}.{name}"), lazy=True
                )

            # A new attribute could hide one of a base.
            count = self.script.let(len, self._read(source, "__dict__"))
            self.script.require(operator.eq, count, len(vars(cls)))
            twin = self._remember(cls, classes.copy_class(cls, self._class, load), source)
            self.shadows.append(Shadow(source, Holds.ATTRIBUTES, twin, contents_of(twin)))
        return self._mirrored[id(cls)][1]

    def _instance(self, value: Any, source: Source) -> Any:
        script, kind = self.script, type(value)
        script.require_type(source.variable, kind)
        if not self._is_users(kind):
            library.note_use(kind)
        cls: Any = self._class(kind) if self._is_users(kind) else classes.extend_class(kind)
        if isinstance(value, tuple):
            stand_in = classes.rebuild(cls, self._items(value, source), {})
        else:
            stand_in = self._remember(value, classes.foundation(cls).__new__(cls), source)
        if isinstance(value, list | dict):
            self._shadow_items(value, stand_in, source)
        own, original = vars(stand_in), classes.attributes_of(value)
        shadow = Shadow(source, Holds.ATTRIBUTES, own)
        self.shadows.append(shadow)

        def load(name: str) -> None:
            if name == "__dict__":
                if kind.__dictoffset__:
                    names = script.let(steps.ATTRIBUTE_NAMES, source.variable)
                    script.require(operator.eq, names, [*value.__dict__])
                for held in original:
                    load(held)
            elif name in own or name in shadow.read:
                return
            elif isinstance(original.get(name), library.THREAD_STATE) and not self._is_users(kind):
                own[name] = shadow.read[name] = original[name]
            elif name in original:
                own[name] = shadow.read[name] = self._attribute(value, name, source)
            elif kind.__dictoffset__ and not name.startswith("__"):
                script.require_equal(script.let(steps.HAS_ATTRIBUTE, source.variable, name), False)

        cls.__loaders__[id(stand_in)] = load
        return stand_in

    def _opaque(self, value: Any, source: Source) -> Any:
        """A module, a class, or a library's function or object, which is used as it is."""
        if type(value) in (set, collections.deque) and all(isinstance(x, VALUES) for x in value):
            self.script.require_equal(source.variable, value.copy())
            self.read_only.append((source, stand_in := value.copy(), value))
            return stand_in
        if library.could_go_stale(value, self._own_package):
            raise UnsupportedError(
                f"{source.path} is a {type(value).__name__}, whose contents tensoregg cannot "
                "follow from call to call. Convert it to a NumPy array, a list or a dict, or pass "
                "in the values that the function needs of it."
            )
        self.script.require_equal(source.variable, value)
        return self._fixed(value)

    def _fixed(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType) and self._is_users(value):
            return Module(self._globals_of(vars(value)))
        if isinstance(value, type) and self._is_users(value):
            return self._class(value) if classes.can_copy(value) else value
        return library.stand_in(value)

    def _attribute(self, owner: Any, name: str, source: Source) -> Any:
        inner = Source(self._read(source, name), f"{source.path}.{name}", source.is_argument)
        return self.of(getattr(owner, name), inner, lazy=True)

    def _read(self, source: Source, attribute: str) -> steps.Step:
        return self.script.let(getattr, source.variable, attribute)

    def _remember(self, value: Any, stand_in: Any, source: Source) -> Any:
        self._mirrored[id(value)] = value, stand_in, source
        return stand_in

    def _is_users(self, value: Any) -> bool:
        return library.is_users(value, self._own_package)


def _is_copied(cls: type) -> bool:
    return library.has_state(cls) and classes.can_copy(cls)


def _single_dispatch(registry: Any) -> Any:
    dispatcher = functools.singledispatch(registry[object])
    for kind, function in registry.items():
        dispatcher.register(kind, function)
    return dispatcher


def _is_plain_key(key: Any) -> bool:
    """Whether it equals its stand-in, as a class does."""
    if isinstance(key, tuple | frozenset):
        return all(map(_is_plain_key, key))
    return isinstance(key, (*VALUES, type))


def _is_fixed(item: Any, source: Source) -> bool:
    """Whether the program is compiled for the value of `item`, which is then no input."""
    is_input = source.is_argument and type(item) in (int, float)
    return not is_input and isinstance(item, VALUES) and _is_plain_key(item)
