"""The way out of a trace: the script stores what the function stored, and returns its result."""

import collections
import copy
import gc
import operator
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensoregg.errors import Error, UnsupportedError
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.calls.steps import Value, same
from tensoregg.frontend.numpy.capture import classes, library
from tensoregg.frontend.numpy.capture.arrays import ArrayInput
from tensoregg.frontend.numpy.capture.mirror import Mirror
from tensoregg.frontend.numpy.capture.source import VALUES
from tensoregg.frontend.numpy.messages import refuse_kept
from tensoregg.frontend.numpy.recording import Recording
from tensoregg.frontend.numpy.values.array import Kind, Traced
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of
from tensoregg.ir import Term
from tensoregg.ir.dtypes import is_complex, is_element
from tensoregg.ir.ops.complex import complex_in

_Store = tuple[Any, ...]  # a function and its operands
# What a walk over an object's contents does not enter: from these, all of Python can be reached.
_CODE = (type, types.ModuleType, types.BuiltinFunctionType)
_RUNNABLE = (types.FunctionType, types.GeneratorType, types.MethodType)


class Results:
    def __init__(self, recording: Recording, mirror: Mirror, *, returns_views: bool) -> None:
        """With `returns_views`, a result that is a view of an input is a real view of it."""
        self.outputs: list[Term] = []
        self.aliases: dict[int, Term] = {}
        """The input that each of some outputs overwrites."""
        self.replaces_captured = False
        """Whether the function replaces something that it has captured and read."""
        self._recording = recording
        self._script = recording.script
        self._mirror = mirror
        self._returns_views = returns_views
        self._made: dict[int, tuple[Any, Value | None]] = {}
        self._wholes: dict[Buffer, Value] = {}

    def finish(self, result: Any) -> Value:
        """Complete the script. Outputs go in this order: results, what is stored, and checks."""
        returned = self._real(result)
        stores = list(self._stores())
        for x in self._mirror.arrays.inputs:
            x.traced.buffer.touch()
            self._require_flags(x)
        stores += [self._write_back(x) for x in self._mirror.arrays.inputs if x.is_changed]
        checks, in_program = self._recording.checks, self._recording.sizes.root.checks
        if not self.aliases and len(in_program) == len(checks):
            in_program.clear()  # a program that nothing else stops can leave these to the script
            for condition, error in checks.items():
                self._script.then(raise_unless, self._output(condition), error)
        for store in stores:
            self._script.then(*store)
        return returned

    def _stores(self) -> Iterator[_Store]:
        """A step for each change to one of the caller's containers or objects."""
        for source, stand_in, original in self._mirror.read_only:
            if any(isinstance(x, Symbolic) for x in stand_in) or not same(stand_in, original):
                raise UnsupportedError(
                    f"the function changes {source.path}, a {type(original).__name__}. "
                    "Use a list or a dict instead."
                )
        for source in self._mirror.keys:  # another object could be that key in another call
            for twin in self._mirror.twins(source):
                self._script.require(operator.is_not, source.variable, twin.variable)
        for shadow in self._mirror.shadows:
            variable = shadow.source.variable
            for change in shadow.changes():
                self.replaces_captured |= change.replaces and not shadow.source.is_argument
                for twin in self._mirror.twins(shadow.source):
                    self._script.require(operator.is_not, variable, twin.variable)
                arguments = map(self._real, change.arguments)
                yield (change.function, variable, *arguments)

    def _require_flags(self, x: ArrayInput) -> None:
        if x.traced.writeable != x.array.flags.writeable:
            raise UnsupportedError(
                f"the function leaves {x.source.path} read-only. Set its flags outside."
            )
        if x.is_changed or self._recording.reads_writeable:
            flags = self._script.let(getattr, x.source.variable, "flags")
            writeable = self._script.let(getattr, flags, "writeable")
            self._script.require_equal(writeable, x.traced.writeable)

    def _write_back(self, x: ArrayInput) -> _Store:
        if x.traced.layout != x.layout:
            raise UnsupportedError(f"the function sets {x.source.path}.shape. Use reshape instead.")
        box = (x.traced.buffer.written or ()) if x.layout == x.traced.buffer.layout else ()
        key, given = (*box, ...), self._recording.input_for(x.source.variable)
        if given is None:
            return operator.setitem, x.source.variable, key, self._output(x.traced[key].term)
        # Unless the argument is strided, the output is that very array, and NumPy copies nothing.
        self.aliases[len(self.outputs)] = given
        changed = self._script.then(operator.getitem, self._output(x.traced.term), key)
        return operator.setitem, x.source.variable, key, changed

    def _output(self, term: Term) -> Value:
        self.outputs.append(term)
        output = self._script.then(operator.getitem, steps.OUTPUTS, len(self.outputs) - 1)
        return self._script.then(complex_in, output) if is_complex(term.dtype) else output

    def _real(self, value: Any) -> Value:
        """How the script finds the real counterpart of `value`."""
        if isinstance(value, Number):
            return value.variable
        if isinstance(value, str):
            refuse_kept(value)
        if not isinstance(value, Symbolic) and isinstance(value, VALUES):
            return self._script.constant(value)
        is_copied = isinstance(value, Traced) and not self._is_shared(value)
        if not is_copied and (source := self._mirror.source_of(value)):
            return source.variable
        if id(value) not in self._made:
            self._made[id(value)] = value, None
            self._made[id(value)] = value, self._new(value)
        if not (variable := self._made[id(value)][1]):
            raise UnsupportedError("the function's result contains itself. Return its parts.")
        return variable

    def _is_shared(self, value: Traced) -> bool:
        """Whether `value`, if it is an input or a view of one, leaves as that and not as a copy."""
        return self._returns_views or value.buffer.is_written

    def _new(self, value: Any) -> Value:
        script, kind = self._script, real_of(type(value))
        if isinstance(value, Selection):
            value = value.packed()
        if isinstance(value, Traced):
            return self._array(value)
        if (real := real_of(value)) is not value or isinstance(value, type):
            return script.constant(real)
        if kind in (tuple, list):
            make = steps.tuple_of if kind is tuple else steps.list_of
            return script.then(make, *map(self._real, value))
        if kind is dict:
            return script.then(steps.dict_of, *(self._real(x) for xs in value.items() for x in xs))
        if kind is collections.defaultdict:
            factory = self._real(value.default_factory)
            return script.then(kind, factory, self._real(dict(value)))
        if classes.can_copy(kind) and (library.has_state(kind) or isinstance(value, dict)):
            parts = map(self._real, (classes.items_of(value), classes.attributes_of(value)))
            return script.then(classes.rebuild, kind, *parts)
        if _holds_traced(value):
            raise UnsupportedError(
                f"the function returns or stores a {kind.__name__}, which would keep traced "
                "values. Return arrays and numbers, in tuples, lists, dicts or dataclasses."
            )
        return script.then(copy.deepcopy, value)

    def _array(self, value: Traced) -> Value:
        script, buffer = self._script, value.buffer
        if not is_element(value.dtype) and value.is_known:
            if value.dtype.hasobject and _holds_traced(value.concrete("", "")):
                raise UnsupportedError(
                    "the function returns or stores an array of objects, which would keep traced "
                    "values. Convert it with .tolist()."
                )
            return script.then(operator.methodcaller("copy"), value.concrete("", ""))
        memory = self._wholes.get(buffer)
        layout, sizes = value.layout, self._recording.sizes
        is_placed = sizes.are_given(*layout.shape, *layout.strides, layout.offset)
        for x in self._mirror.arrays.inputs if is_placed and self._is_shared(value) else ():
            if x.traced.buffer is buffer:
                memory, self._recording.reads_strides = x.memory, True
        if memory and layout.is_static:
            return script.then(view, memory, layout, value.writeable)
        if memory and is_placed:
            place = sizes.variables(layout.shape), sizes.variables(layout.strides)
            offset = sizes.variable(layout.offset)
            return script.then(checked_view, memory, *place, offset, value.writeable)
        output = self._output(value.term)
        if layout == buffer.layout == Layout.dense(layout.shape):
            self._wholes[buffer] = output
        if value.kind is Kind.SCALAR:
            return script.then(operator.getitem, output, ())
        return script.then(steps.NUMBER, output) if value.kind is Kind.PYTHON else output


def raise_unless(holds: Any, error: Error) -> None:
    if not holds:
        raise copy.copy(error)  # one exception, raised at every call, would pile up its tracebacks


def view(memory: np.ndarray, layout: Layout, writeable: bool) -> np.ndarray:
    array = layout.view_of(memory)
    array.flags.writeable &= writeable
    return array


def checked_view(memory: np.ndarray, shape: Any, strides: Any, offset: int, writeable: bool) -> Any:
    low, high = (
        offset + sum(pick(0, (n - 1) * stride) for n, stride in zip(shape, strides, strict=True))
        for pick in (min, max)
    )
    if 0 not in shape and not (min(shape, default=1) > 0 and 0 <= low <= high < memory.size):
        raise ValueError("the view leaves its array")
    return view(memory, Layout(shape, strides, offset), writeable)


def _holds_traced(value: Any) -> bool:
    """Whether a stand-in, or code that could reach one, is among what `value` refers to."""
    pending, seen = [value], set()
    while pending:
        if isinstance(part := pending.pop(), (Symbolic, *_RUNNABLE)):
            return True
        if id(part) not in seen and not isinstance(part, _CODE):
            seen.add(id(part))
            pending += gc.get_referents(part)
            if isinstance(part, np.ndarray) and part.dtype == object:
                pending += part.flat
    return False
