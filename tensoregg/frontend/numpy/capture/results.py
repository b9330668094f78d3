"""The way out of a trace: the script stores what the function stored, and returns its result."""

import copy
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tensoregg.errors import Error, UnsupportedError
from tensoregg.frontend.numpy.capture import classes, library
from tensoregg.frontend.numpy.capture.mirror import Mirror
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.frontend.numpy.recording import Recording
from tensoregg.frontend.numpy.values.array import Kind, Traced
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import real_type
from tensoregg.ir import Term

_EXTRACTION = {Kind.ARRAY: "", Kind.SCALAR: "[()]", Kind.PYTHON: ".item()"}


class Results:
    def __init__(self, recording: Recording, mirror: Mirror, *, returns_views: bool) -> None:
        """With `returns_views`, a result that is a view of an input is a real view of it."""
        self.outputs: list[Term] = []
        self.changes_captured = False
        self._recording = recording
        self._script = recording.script
        self._mirror = mirror
        self._returns_views = returns_views
        self._made: dict[int, tuple[Any, str]] = {}

    def finish(self, result: Any) -> None:
        """Complete the script. The result's arrays are the graph's first outputs."""
        returned = self._expression(result)
        stores = list(self._stores())
        for x in self._mirror.arrays.inputs:
            if x.traced.buffer.is_written and x.traced.writeable:
                self._script.require(f"{x.source.variable}.flags.writeable")
                stores.append(f"{x.source.variable}[...] = {self._output(x.term)}")
        for condition, error in self._recording.checks:
            failure = self._script.call(_fresh, self._script.constant(error))
            self._script.then(f"if not {self._output(condition)}: raise {failure}")
        for statement in (*stores, f"return {returned}"):
            self._script.then(statement)

    def _stores(self) -> Iterator[str]:
        """A statement for each change to one of the caller's containers or objects."""
        for shadow in self._mirror.shadows:
            contents, owner = shadow.contents(), shadow.source
            store, delete = (operator.setitem, operator.delitem)
            if shadow.holds_attributes:
                store, delete = _set_attribute, delattr  # type: ignore[assignment]
            for key in shadow.read.keys() - contents.keys():
                yield self._store(delete, owner, key)
            for key, value in contents.items():
                if key not in shadow.read or shadow.read[key] is not value:
                    yield self._store(store, owner, key, value)
        for source, now, before in self._mirror.lists:
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                yield self._store(operator.setitem, source, slice(None), list(now))

    def _store(self, function: Callable[..., Any], owner: Source, key: Any, *values: Any) -> str:
        self.changes_captured |= not owner.is_argument
        arguments = map(self._expression, values)
        return self._script.call(function, owner.variable, self._script.constant(key), *arguments)

    def _output(self, term: Term) -> str:
        self.outputs.append(term)
        return f"outputs[{len(self.outputs) - 1}]"

    def _expression(self, value: Any) -> str:
        """What the script writes for the real counterpart of `value`."""
        if isinstance(value, Number):
            return value.variable
        source = self._mirror.source_of(value)
        if source and (
            self._returns_views or not isinstance(value, Traced) or value.buffer.is_written
        ):
            return source.variable
        if id(value) not in self._made:
            self._made[id(value)] = value, ""
            self._made[id(value)] = value, self._script.then_let(self._new(value))
        if not (variable := self._made[id(value)][1]):
            raise UnsupportedError("the function's result contains itself. Return its parts.")
        return variable

    def _new(self, value: Any) -> str:
        script, kind = self._script, real_type(type(value))
        if isinstance(value, Selection):
            value = value.resolved("returning or storing an array")
        if isinstance(value, Traced):
            return self._array(value)
        if (real := library.real(value)) is not value or isinstance(value, type):
            return script.constant(real)
        if isinstance(value, tuple | list):
            items = "".join(f"{self._expression(item)}, " for item in value)
            if kind in (tuple, list):
                return f"({items})" if kind is tuple else f"[{items}]"
            build = tuple.__new__ if isinstance(value, tuple) else operator.call
            return script.call(build, script.constant(kind), f"[{items}]")
        if isinstance(value, dict):
            pairs = (f"{self._expression(k)}: {self._expression(v)}" for k, v in value.items())
            items = f"{{{', '.join(pairs)}}}"
            if kind is dict:
                return items
            empty = copy.copy(value)
            empty.clear()
            return f"{script.constant(empty)} | {items}"
        if isinstance(value, types.FunctionType | types.GeneratorType | types.MethodType):
            raise UnsupportedError(
                f"the function returns or stores a {kind.__name__}, which would keep traced "
                "values. Return arrays and numbers, in tuples, lists, dicts or objects."
            )
        if self._mirror.can_copy(kind):
            attributes = self._expression(classes.attributes_of(value))
            return script.call(_instance, script.constant(kind), attributes)
        if isinstance(value, np.ndarray | set):
            return f"{script.constant(value)}.copy()"
        return script.constant(value)

    def _array(self, value: Traced) -> str:
        owner = next(
            (x for x in self._mirror.arrays.inputs if x.traced.buffer is value.buffer), None
        )
        if owner is None or not self._returns_views:
            return self._output(value.term) + _EXTRACTION[value.kind]
        self._recording.reads_strides = True
        layout = self._script.constant(value.layout)
        return self._script.call(_view, owner.memory, layout, str(value.writeable))


def _fresh(error: Error) -> Error:
    """One exception raised twice would pile up its tracebacks."""
    return copy.copy(error)


def _view(memory: np.ndarray, layout: Layout, writeable: bool) -> np.ndarray:
    view = layout.view_of(memory)
    view.flags.writeable &= writeable
    return view


def _set_attribute(owner: object, name: str, value: Any) -> None:
    """The class's own `__setattr__` has had its say, in the trace."""
    (setattr if isinstance(owner, type) else object.__setattr__)(owner, name, value)


def _instance(kind: type, attributes: dict[str, Any]) -> object:
    instance = (kind.__new__ if kind is types.SimpleNamespace else object.__new__)(kind)
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)
    return instance
