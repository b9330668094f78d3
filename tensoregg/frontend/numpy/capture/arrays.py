"""The caller's arrays and NumPy scalars, as inputs of the graph."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy.calls.steps import EXTENT, IS_ARRAY, Value, same
from tensoregg.frontend.numpy.capture.axes import OpenAxes
from tensoregg.frontend.numpy.capture.overlap import Stretch, memory_around
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.frontend.numpy.recording import Feed, Recording
from tensoregg.frontend.numpy.values.array import Kind, Traced
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.ir import Shape, TensorType, Term
from tensoregg.ir.dtypes import is_element, unsupported

# A caller's array is older than any loop, even one in which the function first reads it.
_BEFORE_ALL = -1


@dataclass(frozen=True)
class ArrayInput:
    source: Source
    array: np.ndarray
    traced: Traced
    memory: Value
    """How the script finds the elements of the traced array's buffer."""
    layout: Layout
    """Where the array lies in the buffer, even if the function assigns to its `shape`."""

    @property
    def is_changed(self) -> bool:
        traced = self.traced
        return traced.layout != self.layout or (traced.buffer.is_written and traced.writeable)


class Arrays:
    def __init__(
        self,
        recording: Recording,
        stretches: tuple[Stretch, ...],
        snapshots: dict[str, np.ndarray] | None,
        required_types: Mapping[str, TensorType],
        axes: OpenAxes,
    ) -> None:
        """With `snapshots`, captured arrays are constants, as they were when first seen."""
        self.inputs: list[ArrayInput] = []
        self._recording = recording
        self._script = recording.script
        self._places = {i: (s, layout) for s in stretches for i, layout in s.members}
        self._shared: dict[Stretch, tuple[Buffer, Value]] = {}
        self._snapshots = snapshots
        self._required_types = required_types
        self._axes = axes
        self._named: dict[str, tuple[int, str]] = {}
        self._constants: list[tuple[Traced, np.ndarray]] = []

    def check_type(self, value: object, source: Source) -> None:
        """Refuse an argument that is not what the program was compiled for."""
        is_declared = source.is_argument and source.path in self._axes.declared
        if is_declared and isinstance(value, np.ndarray):
            self._axes.check(source.path, value.shape, self._named)
        if not source.is_argument or (wanted := self._required_types.get(source.path)) is None:
            return
        expectation = f"but the program was compiled for {wanted}"
        if not isinstance(value, np.ndarray):
            kind = type(value).__name__
            raise ArgumentError(f"{source.path} is a {kind}, {expectation}. Pass a NumPy array.")
        if value.shape != wanted.shape and not is_declared:
            raise ShapeError(
                f"{source.path} has shape {value.shape}, {expectation}. Compile it again, and name "
                "the axes that vary in shapes=, or use tensoregg.jit, which finds them by itself."
            )
        if value.dtype.newbyteorder("=") != wanted.dtype:
            raise DTypeError(
                f"{source.path} has dtype {value.dtype}, {expectation}. "
                f"Convert it with .astype(np.{wanted.dtype}), or compile it again."
            )

    def array(self, array: np.ndarray, source: Source) -> Traced:
        if type(array) not in (np.ndarray, np.memmap):
            raise UnsupportedError(
                f"{source.path} is a {type(array).__name__}, whose operations differ from an "
                "array's. Convert it with np.asarray."
            )
        if self._snapshots is not None and not source.is_argument:
            if source.path not in self._snapshots:
                self._snapshots[source.path] = np.array(array)
            constant = Traced.known(self._snapshots[source.path])
            constant.buffer.born = _BEFORE_ALL
            self._constants.append((constant, self._snapshots[source.path]))
            return constant
        dtype = array.dtype.newbyteorder("=")
        if not is_element(dtype):
            return self._unsupported(array, source)
        variable = source.variable
        place = self._places.get(len(self.inputs))
        shape = array.shape if place else self._shape(array, source)
        expected = self._recording.sizes.variables(shape)
        self._script.require(IS_ARRAY, variable, type(array), array.dtype, expected)
        if place:
            buffer, memory = self._stretch(place[0], place[1].offset, array, source)
            traced = Traced(buffer, place[1], writeable=array.flags.writeable)
        else:
            is_plain = type(array) is np.ndarray and array.dtype.isnative
            memory = variable if is_plain else self._script.let(np.asarray, variable, dtype)
            buffer = self._input(memory, np.asarray(array, dtype), source, shape)
            traced = Traced(buffer, writeable=array.flags.writeable)
        self.inputs.append(ArrayInput(source, array, traced, memory, traced.layout))
        return traced

    def scalar(self, value: np.generic, source: Source) -> Traced:
        self._script.require_type(source.variable, type(value))
        array = self._script.let(np.array, source.variable)
        feed = Feed(array, np.array(value), is_data=False)
        return Traced(self._callers(self._recording.add_input(source.path, feed)), kind=Kind.SCALAR)

    @property
    def changes_constants(self) -> bool:
        return any(
            not (traced.is_known and traced.writeable and same(traced.concrete("", ""), snapshot))
            for traced, snapshot in self._constants
        )

    def _shape(self, array: np.ndarray, source: Source) -> Shape:
        """With a symbol for each axis that is open."""
        sizes, shape = self._recording.sizes, list(array.shape)
        found = self._axes.of(source, array.shape)
        for axis, (name, usual) in found.items() if sizes.are_open else ():
            variable = self._script.let(EXTENT, source.variable, axis)
            shape[axis] = sizes.given(name, shape[axis], variable, usual)
        return tuple(shape)

    def _input(self, variable: Value, example: np.ndarray, source: Source, shape: Shape) -> Buffer:
        feed = Feed(variable, example, is_data=source.is_argument)
        return self._callers(self._recording.add_input(source.path, feed, shape))

    def _callers(self, term: Term) -> Buffer:
        buffer = Buffer(term)
        buffer.born = _BEFORE_ALL
        return buffer

    def _stretch(
        self, stretch: Stretch, offset: int, array: np.ndarray, source: Source
    ) -> tuple[Buffer, Value]:
        if stretch not in self._shared:
            memory = self._script.let(memory_around, source.variable, offset, stretch.size)
            example = memory_around(array, offset, stretch.size)
            self._shared[stretch] = self._input(memory, example, source, example.shape), memory
        return self._shared[stretch]

    def _unsupported(self, array: np.ndarray, source: Source) -> Traced:
        """A captured array of any dtype can still be computed with by NumPy itself."""
        if source.is_argument:
            raise unsupported(array.dtype, source.path)
        self._script.require_equal(source.variable, array.copy())
        return Traced(Traced.known(array).buffer, writeable=False)
