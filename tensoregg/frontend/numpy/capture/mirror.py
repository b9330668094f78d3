"""Stand-ins for all that a function can reach: its arguments, globals, closure and helpers.

Each value is mirrored when the trace first reads it. The script learns to read it too, and to
check that it is still what the trace took it for. Nothing of the caller's is changed.
"""

import collections
import copy
import enum
import functools
import numbers
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.capture import classes, library
from tensoregg.frontend.numpy.capture.arrays import Arrays
from tensoregg.frontend.numpy.capture.source import Shadow, Source
from tensoregg.frontend.numpy.paths import step_to
from tensoregg.frontend.numpy.script import Script, same
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.symbolic import Symbolic
from tensoregg.ir.types import DTYPES

_VALUES = (
    type(None),
    str,
    bytes,
    numbers.Number,
    range,
    frozenset,
    np.dtype,
    np.generic,
    enum.Enum,
)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)
# A longer captured container of plain values is checked whole, and not item by item.
_MAX_ITEMISED = 16


class Globals(dict[str, Any]):
    """A module's globals, as the copies of its functions see them."""

    def __init__(self, mirror: "Mirror", real: dict[str, Any]) -> None:
        builtins = library.BUILTINS | {"__import__": mirror.imported}
        fixed = {name: real.get(name) for name in ("__name__", "__package__", "__spec__")}
        super().__init__(fixed, __builtins__=builtins)
        self._mirror, self._real = mirror, real
        source = Source(mirror.script.constant(real), "", is_argument=False)
        self._shadow = Shadow(source, holds_attributes=False, contents=self.copy, read=self.copy())
        mirror.shadows.append(self._shadow)

    def __missing__(self, name: str) -> Any:
        script, variable = self._mirror.script, self._shadow.source.variable
        if name not in self._real:
            script.require(f"{script.constant(name)} not in {variable}")
            raise KeyError(name)
        path = self._mirror.unique_path(name, self._real)
        source = Source(script.let(f"{variable}[{script.constant(name)}]"), path, is_argument=False)
        self[name] = self._shadow.read[name] = self._mirror.of(self._real[name], source)
        return self[name]


class _Module(types.ModuleType):
    """One of the user's modules."""

    def __init__(self, names: Globals) -> None:
        super().__setattr__("__names__", names)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__names__[name]
        except KeyError:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}") from None

    def __setattr__(self, name: str, value: Any) -> None:
        self.__names__[name] = value


class Mirror:
    def __init__(
        self, script: Script, arrays: Arrays, history: dict[str, Any], own_package: str
    ) -> None:
        """`history` holds the first value that earlier traces saw for each number."""
        self.script = script
        self.arrays = arrays
        self.shadows: list[Shadow] = []
        self.lists: list[tuple[Source, list[Any], list[Any]]] = []
        """Each list's source, its copy, and what the copy held at first."""
        self._history = history
        self._own_package = own_package
        self._mirrored: dict[int, tuple[Any, Any, Source]] = {}
        self._sources: dict[int, tuple[Any, Source]] = {}
        self._globals: dict[int, Globals] = {}
        self._owners: dict[str, list[int]] = {}

    def of(self, value: Any, source: Source) -> Any:
        """The stand-in for `value`, which the script knows as `source`."""
        self.arrays.check_type(value, source)
        if id(value) in self._mirrored:
            _, stand_in, first = self._mirrored[id(value)]
            self.script.require(f"{source.variable} is {first.variable}")
            return stand_in
        stand_in = self._new(value, source)
        if not isinstance(value, _VALUES):
            self._sources.setdefault(id(stand_in), (stand_in, source))
        return stand_in

    def source_of(self, stand_in: Any) -> Source | None:
        """Where the caller's object is that `stand_in` stands for. None if the trace made it."""
        return self._sources[id(stand_in)][1] if id(stand_in) in self._sources else None

    def imported(self, *args: Any, **kwargs: Any) -> Any:
        """`__import__`."""
        return self._fixed(__import__(*args, **kwargs))

    def unique_path(self, name: str, owner: object) -> str:
        """`name`, numbered if a variable of another function or module also goes by it."""
        owners = self._owners.setdefault(name, [])
        if id(owner) not in owners:
            owners.append(id(owner))
        return f"{name}#{number}" if (number := owners.index(id(owner))) else name

    def _new(self, value: Any, source: Source) -> Any:
        if isinstance(value, Symbolic):
            raise UnsupportedError(
                f"{source.path} holds a traced array, left over from another function's "
                "compilation. Return that array from its function instead of storing it."
            )
        if isinstance(value, np.ndarray):
            return self.arrays.array(value, source)
        if isinstance(value, _VALUES):
            return self._value(value, source)
        if type(value) in (tuple, list, *_DICTS) or hasattr(type(value), "_fields"):
            if isinstance(value, tuple | list | dict):
                return self._container(value, source)
        if (parts := self._from_parts(value, source)) is not None:
            return parts
        if isinstance(value, types.FunctionType) and not self._is_library(value):
            return self._function(value, source)
        if self.can_copy(type(value)):
            return self._instance(value, source)
        return self._opaque(value, source)

    def _value(self, value: Any, source: Source) -> Any:
        """A float argument is an input. Any other number becomes one once it has changed."""
        is_numpy = isinstance(value, np.generic) and value.dtype in DTYPES
        if is_numpy or type(value) in (int, float):
            has_changed = not same(self._history.setdefault(source.path, value), value)
            if has_changed or (source.is_argument and type(value) is not int):
                if is_numpy:
                    return self.arrays.scalar(value, source)
                self.script.require_type(source.variable, type(value))
                return Number(value, source.variable, source.path)
        self.script.require_equal(source.variable, value)
        return value

    def _container(self, value: Any, source: Source) -> Any:
        kind, variable = type(value), source.variable
        keys = list(value) if isinstance(value, dict) else range(len(value))
        is_long = len(value) > _MAX_ITEMISED or (kind is tuple and len(value) < 1)
        is_plain = is_long and all(
            isinstance(value[key], _VALUES)
            and not (source.is_argument and isinstance(value[key], float))
            for key in keys
        )
        if is_plain:
            self.script.require_equal(variable, copy.copy(value))
        else:
            self.script.require_type(variable, kind)
            if isinstance(value, dict):
                self.script.require(f"[*{variable}] == {self.script.constant(keys)}")
            else:
                self.script.require(f"len({variable}) == {len(value)}")

        def items() -> Iterator[Any]:
            return (value[key] if is_plain else self._item(value, key, source) for key in keys)

        if isinstance(value, tuple):
            return tuple.__new__(self._class(kind) if self.can_copy(kind) else kind, items())
        stand_in = self._remember(value, copy.copy(value), source)
        for key, item in zip(keys, items(), strict=True):
            stand_in[key] = item
        if isinstance(value, dict):
            self.shadows.append(Shadow(source, False, stand_in.copy, stand_in.copy()))
        else:
            self.lists.append((source, stand_in, stand_in.copy()))
        return stand_in

    def _from_parts(self, value: Any, source: Source) -> Any:
        """The stand-in for a thing that only holds others together, or None for anything else."""
        part = functools.partial(self._attribute, value, source=source)
        kind = type(value)
        if kind is types.MethodType and not self._is_library(value.__func__):
            stand_in: Any = types.MethodType(part("__func__"), part("__self__"))
        elif kind is functools.partial:
            stand_in = functools.partial(part("func"), *part("args"), **part("keywords"))
        elif kind is slice:
            stand_in = slice(part("start"), part("stop"), part("step"))
        elif kind in (staticmethod, classmethod):
            stand_in = kind(part("__func__"))
        elif kind is property:
            stand_in = property(part("fget"), part("fset"), part("fdel"))
        elif kind is np.vectorize:
            stand_in = library.stand_in(np.vectorize)(part("pyfunc"), value.otypes)
        elif hasattr(kind, "__traced__"):  # a compiled function, which is traced as its source
            stand_in = part("__traced__")
        else:
            return None
        self.script.require_type(source.variable, kind)
        return stand_in

    def _function(self, function: types.FunctionType, source: Source) -> types.FunctionType:
        """It is checked by its code, since a lambda or a closure may be new at each call."""
        code, names = function.__code__, self._globals_of(function.__globals__)
        if source.variable != self.script.constant(function):
            self.script.require_identical(f"{source.variable}.__code__", code)
            self.script.require_identical(f"{source.variable}.__globals__", function.__globals__)
        cells = function.__closure__ or ()
        unfilled = [i for i, cell in enumerate(cells) if id(cell) not in self._mirrored]
        for i in unfilled:
            cell_source = Source(self.script.let(f"{source.variable}.__closure__[{i}]"), "", False)
            self._remember(cells[i], types.CellType(), cell_source)
        closure = tuple(self._mirrored[id(cell)][1] for cell in cells)
        stand_in = types.FunctionType(code, names, function.__name__, None, closure)
        self._remember(function, stand_in, source)
        for i in unfilled:
            self._fill(cells[i], self.unique_path(code.co_freevars[i], cells[i]))
        captured = Source(source.variable, self.unique_path(function.__name__, function), False)
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name) and not (
                name == "__dict__" and hasattr(function, "__wrapped__")
            ):
                setattr(stand_in, name, self._attribute(function, name, captured))
        return stand_in

    def _fill(self, cell: types.CellType, path: str) -> None:
        _, stand_in, source = self._mirrored[id(cell)]
        shadow = Shadow(source, True, lambda: _cell_contents(stand_in))
        for name, value in _cell_contents(cell).items():
            inner = Source(self.script.let(f"{source.variable}.{name}"), path, is_argument=False)
            stand_in.cell_contents = shadow.read[name] = self.of(value, inner)
        self.shadows.append(shadow)

    def _globals_of(self, real: dict[str, Any]) -> Globals:
        if id(real) not in self._globals:
            self._globals[id(real)] = Globals(self, real)
        return self._globals[id(real)]

    def _class(self, cls: type) -> type:
        if id(cls) not in self._mirrored:
            source = Source(self.script.constant(cls), self.unique_path(cls.__name__, cls), False)

            def load(owner: type, name: str) -> Any:
                members = self.script.let(f"{source.variable}.__dict__")
                variable = self.script.let(f"{members}[{self.script.constant(name)}]")
                return self.of(vars(owner)[name], Source(variable, f"{source.path}.{name}", False))

            copied = self._remember(cls, classes.copy_class(cls, self._class, load), source)
            self.shadows.append(
                Shadow(source, True, lambda: dict(vars(copied)), dict(vars(copied)))
            )
        return self._mirrored[id(cls)][1]

    def _instance(self, value: Any, source: Source) -> Any:
        self.script.require_type(source.variable, type(value))
        stand_in = self._remember(value, object.__new__(self._class(type(value))), source)
        own, original = object.__getattribute__(stand_in, "__dict__"), classes.attributes_of(value)
        shadow = Shadow(source, True, lambda: classes.attributes_of(stand_in))
        self.shadows.append(shadow)
        names = f"{source.variable}.__dict__" if hasattr(value, "__dict__") else "()"

        def load(name: str) -> None:
            if name == "__dict__":
                self.script.require(
                    f"[*{names}] == {self.script.constant([*getattr(value, name, ())])}"
                )
                for held in original:
                    load(held)
            elif name in original and name not in own and name not in shadow.read:
                own[name] = shadow.read[name] = self._attribute(value, name, source)
            elif name not in original and name not in own and not name.startswith("__"):
                self.script.require(f"{self.script.constant(name)} not in {names}")

        own[classes.LOADER] = load
        return stand_in

    def _opaque(self, value: Any, source: Source) -> Any:
        """A module, a class, or a library's function or object, which is used as it is."""
        is_callable = callable(value) or isinstance(value, types.ModuleType)
        if not is_callable and (isinstance(value, Iterator) or hasattr(value, "__array__")):
            raise UnsupportedError(
                f"{source.path} is a {type(value).__name__}, whose contents tensoregg cannot "
                "follow from call to call. Convert it to a NumPy array, a list or a number."
            )
        if isinstance(value, set | collections.deque | bytearray):
            self.script.require_equal(source.variable, copy.copy(value))
            return copy.copy(value)
        if isinstance(value, types.BuiltinMethodType | types.MethodType):
            self.script.require_equal(source.variable, value)
        else:
            self.script.require_identical(source.variable, value)
        return self._fixed(value)

    def _fixed(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType) and not self._is_library(value):
            return _Module(self._globals_of(vars(value)))
        if isinstance(value, type) and not self._is_library(value) and self.can_copy(value):
            return self._class(value)
        return library.stand_in(value)

    def _item(self, container: Any, key: Any, source: Source) -> Any:
        variable = self.script.let(f"{source.variable}[{self.script.constant(key)}]")
        path = source.path + step_to(container, key)
        return self.of(container[key], Source(variable, path, source.is_argument))

    def _attribute(self, owner: Any, name: str, source: Source) -> Any:
        variable = self.script.let(self.script.attribute(source.variable, name))
        inner = Source(variable, f"{source.path}.{name}", source.is_argument)
        return self.of(getattr(owner, name), inner)

    def _remember(self, value: Any, stand_in: Any, source: Source) -> Any:
        self._mirrored[id(value)] = value, stand_in, source
        return stand_in

    def _is_library(self, value: Any) -> bool:
        return library.is_library(library.module_of(value), self._own_package)

    def can_copy(self, cls: type) -> bool:
        return classes.can_copy(cls, self._is_library)


def _cell_contents(cell: types.CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:  # the variable has no value yet
        return {}
