"""Stand-ins for all that a function can reach: its arguments, globals, closure and helpers.

Each value is mirrored when the trace first reads it. The script learns to read it too, and to
check that it is still what the trace took it for. Nothing of the caller's is changed.
"""

import collections
import copy
import enum
import operator
import types
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.calls.script import Script
from tensoregg.frontend.numpy.capture import (
    classes,
    code,
    containers,
    draws,
    library,
    objects,
)
from tensoregg.frontend.numpy.capture.arrays import Arrays
from tensoregg.frontend.numpy.capture.modules import Globals, Module
from tensoregg.frontend.numpy.capture.source import (
    VALUES,
    ListShadow,
    Shadow,
    Source,
)
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.symbolic import Symbolic
from tensoregg.ir.dtypes import is_element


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
        self.history = history
        self.own_package = own_package
        self.mirrored: dict[int, tuple[Any, Any, Source]] = {}
        """By the id of each of the caller's objects: itself, its stand-in and its source."""
        self._sources: dict[int, tuple[Any, Source]] = {}
        self.globals: dict[int, Globals] = {}
        self._followed: dict[int, types.FunctionType] = {}
        self._owners: dict[str, list[int]] = {}

    def of(self, value: Any, source: Source, *, lazy: bool = False) -> Any:
        """The stand-in for `value`, which the script knows as `source`."""
        self.arrays.check_type(value, source)
        if id(value) in self.mirrored:
            _, stand_in, first = self.mirrored[id(value)]
            self.script.require(operator.is_, source.variable, first.variable)
            return stand_in
        if isinstance(value, Symbolic):
            raise UnsupportedError(
                f"{source.path} holds a traced array, left over from another function's "
                "compilation. Return that array from its function instead of storing it."
            )
        if isinstance(value, frozenset) and not all(map(containers.is_plain_key, value)):
            return containers.of_frozenset(self, value, source)
        if isinstance(value, VALUES):
            return self._value(value, source)
        stand_in = self._new(value, source, lazy)
        self._sources.setdefault(id(stand_in), (stand_in, source))
        return stand_in

    def source_of(self, stand_in: Any) -> Source | None:
        """Where the caller's object is that `stand_in` stands for. None if the trace made it."""
        return self._sources[id(stand_in)][1] if id(stand_in) in self._sources else None

    def original_of(self, stand_in: Any) -> tuple[Any, Source] | None:
        found = ((x, source) for x, copy, source in self.mirrored.values() if copy is stand_in)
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
        found = self.mirrored.values()
        kinds = {type(value) for value, _, other in found if other is source}
        return [other for value, _, other in found if type(value) in kinds and other is not source]

    def follow(self, function: types.FunctionType) -> Any:
        """A copy of a library's function."""
        if id(function) in self._followed:
            return self._followed[id(function)]
        source = Source(self.script.constant(function), function.__name__)
        self._followed[id(function)] = code.of_function(self, function, source)
        del self.mirrored[id(function)]  # reached by its name, it is still the library's
        return self._followed[id(function)]

    def imported(self, *args: Any, **kwargs: Any) -> Any:
        """`__import__`."""
        return self._fixed(__import__(*args, **kwargs))

    def unique_path(self, name: str, owner: object) -> str:
        """`name`, numbered if a variable of another function or module also goes by it."""
        owners = self._owners.setdefault(name, [])
        if id(owner) not in owners:
            owners.append(id(owner))
        return f"{name}#{number}" if (number := owners.index(id(owner))) else name

    def _new(self, value: Any, source: Source, lazy: bool) -> Any:
        library.refuse_table(type(value), source.path)
        if type(value) is np.ndarray and value.dtype.hasobject and not source.is_argument:
            return containers.of_object_array(self, value, source)
        if isinstance(value, np.ndarray):
            return self.arrays.array(value, source)
        if draws.is_generator(value):
            self.script.require_type(source.variable, type(value))
            return self.remember(value, draws.Generator(value, source.variable), source)
        if type(value) in containers.PLAIN:
            return containers.of_container(self, value, source, lazy)
        if (whole := objects.from_parts(self, value, source)) is not None:
            self.script.require_type(source.variable, type(value))
            return whole
        if isinstance(value, types.FunctionType) and self.is_users(value):
            return code.of_function(self, value, source)
        if objects.is_copied(type(value)):
            return objects.of_instance(self, value, source)
        return self._opaque(value, source)

    def _value(self, value: Any, source: Source) -> Any:
        """A float or NumPy argument is an input. Other numbers become one once they change."""
        is_numpy = isinstance(value, np.generic) and is_element(value.dtype)
        if is_numpy or type(value) in (int, float, complex):
            is_input = source.is_argument and type(value) is not int
            if is_input or self.has_changed(value, source):
                if is_numpy:
                    return self.arrays.scalar(value, source)
                self.script.require_type(source.variable, type(value))
                current().paths[source.variable] = source.path
                return Number(value, source.variable, source.path)
        if isinstance(value, enum.Enum) and isinstance(value.value, list | dict | np.ndarray):
            self.script.require_equal(self.read(source, "value"), copy.deepcopy(value.value))
        # A row of a structured array is a view of it.
        expected = value.copy() if isinstance(value, np.void) else value
        self.script.require_equal(source.variable, expected)
        return value

    def has_changed(self, value: Any, source: Source) -> bool:
        return not steps.same(
            self.history.setdefault((source.path, source.is_argument), value), value
        )

    def _opaque(self, value: Any, source: Source) -> Any:
        """A module, a class, or a library's function or object, which is used as it is."""
        if type(value) in (set, collections.deque) and all(isinstance(x, VALUES) for x in value):
            self.script.require_equal(source.variable, value.copy())
            self.read_only.append((source, stand_in := value.copy(), value))
            return stand_in
        if library.could_go_stale(value, self.own_package):
            raise UnsupportedError(
                f"{source.path} is a {type(value).__name__}, whose contents tensoregg cannot "
                "follow from call to call. Convert it to a NumPy array, a list or a dict, or pass "
                "in the values that the function needs of it."
            )
        self.script.require_equal(source.variable, value)
        return self._fixed(value)

    def _fixed(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType) and self.is_users(value):
            return Module(code.of_globals(self, vars(value)))
        if isinstance(value, type) and self.is_users(value):
            return objects.of_class(self, value) if classes.can_copy(value) else value
        return library.stand_in(value)

    def attribute(self, owner: Any, name: str, source: Source) -> Any:
        inner = Source(self.read(source, name), f"{source.path}.{name}", source.is_argument)
        return self.of(getattr(owner, name), inner, lazy=True)

    def read(self, source: Source, attribute: str) -> steps.Step:
        return self.script.let(getattr, source.variable, attribute)

    def remember(self, value: Any, stand_in: Any, source: Source) -> Any:
        self.mirrored[id(value)] = value, stand_in, source
        return stand_in

    def is_users(self, value: Any) -> bool:
        return library.is_users(value, self.own_package)
