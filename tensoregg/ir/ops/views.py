"""Operators that move elements and compute nothing."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensoregg.ir.dims import equal, minimum, possible, proved
from tensoregg.ir.ops.base import Op
from tensoregg.ir.spans import Span
from tensoregg.ir.traits import Access, Folding, Read, Role, Traits, once_each
from tensoregg.ir.types import Axes, Shape, TensorType, replaced, without


@dataclass(frozen=True)
class Reshape(Op):
    """The same elements, in the same row-major order."""

    shape: Shape

    saved_as = "reshape", "shape"

    def infer(self, x: TensorType) -> TensorType:
        size = math.prod(self.shape)
        self.check_shape(equal(size, x.size), f"{size} elements to make shape {self.shape}", x)
        return x.with_shape(self.shape)

    def requires(self, x: TensorType) -> Iterator[bool]:
        yield equal(math.prod(self.shape), x.size)
        yield from (extent >= 0 for extent in self.shape if extent not in x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return _view(Access.IN_ORDER, Folding.WITH_OPERAND)


@dataclass(frozen=True)
class Transpose(Op):
    """Axis i of the result is axis `permutation[i]` of the operand."""

    permutation: Axes

    saved_as = "transpose", "permutation"

    def infer(self, x: TensorType) -> TensorType:
        valid = sorted(self.permutation) == list(range(x.ndim))
        self.check_shape(valid, f"each axis once, not {self.permutation}", x)
        return x.with_shape(tuple(x.shape[axis] for axis in self.permutation))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.permutation)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        long_axes = [axis for axis in self.permutation if possible(x.shape[axis] > 1)]
        keeps_rows = not long_axes or long_axes[-1] == max(long_axes)
        return _view(Access.IN_ORDER if keeps_rows else Access.ANY, Folding.WITH_OPERAND)


@dataclass(frozen=True)
class Broadcast(Op):
    """Axes of extent one, repeated. The rank does not change."""

    shape: Shape

    saved_as = "broadcast", "shape"

    def infer(self, x: TensorType) -> TensorType:
        expectation = f"a shape that stretches to {self.shape}"
        self.check_shape(x.ndim == len(self.shape), expectation, x)
        stretched = (new if old == 1 else old for old, new in zip(x.shape, self.shape, strict=True))
        self.check_equal([tuple(stretched), self.shape], expectation, x)
        return x.with_shape(self.shape)

    def requires(self, x: TensorType) -> Iterator[bool]:
        return (extent >= 0 for extent in self.shape if extent not in x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.shape)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return _view(Access.ROWS, Folding.NEVER)


@dataclass(frozen=True)
class Slice(Op):
    """y[i] = x[starts + steps * i], for i within `shape`. A step may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]
    shape: Shape

    saved_as = "slice", "starts", "steps", "shape"

    @classmethod
    def of(cls, spans: Sequence[Span]) -> "Slice":
        starts, steps = tuple(s.start for s in spans), tuple(s.step for s in spans)
        return cls(starts, steps, tuple(s.count for s in spans))

    @property
    def spans(self) -> list[Span]:
        return list(map(Span, self.shape, self.starts, self.steps))

    def infer(self, x: TensorType) -> TensorType:
        self.check_required(f"an operand that holds {self}", x)
        return x.with_shape(self.shape)

    def requires(self, x: TensorType) -> Iterator[bool]:
        return self.bounds(x.shape)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return x[self.key()]

    def lies_within(self, outer: Shape) -> bool:
        """Whether it does for all sizes."""
        return all(map(proved, self.bounds(outer)))

    def bounds(self, outer: Shape) -> Iterator[bool]:
        """The comparisons by which it lies within `outer`."""
        if not len(self.starts) == len(self.steps) == len(self.shape) == len(outer):
            yield False
            return
        for span, extent in zip(self.spans, outer, strict=True):
            if span != Span(extent):
                yield from (span.step != 0, span.count >= 0)
                for overshoot in (-span.least, span.greatest + 1 - extent):
                    yield minimum(span.count, overshoot) <= 0  # an empty one may start anywhere

    def key(self) -> tuple[slice, ...]:
        """The same selection, as NumPy writes it."""
        key = []
        for start, step, count in zip(self.starts, self.steps, self.shape, strict=True):
            stop = start + step * count
            key.append(slice(start, stop if stop >= 0 else None, step) if count else slice(0))
        return tuple(key)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return _view(Access.ROWS, Folding.WITH_OPERAND)


@dataclass(frozen=True)
class Update(Op):
    """A copy of x in which x[starts + steps * i] = patch[i]."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]

    saved_as = "update", "starts", "steps"

    def infer(self, x: TensorType, patch: TensorType) -> TensorType:
        self.check_same_dtype(x, patch)
        self.check_required(f"a patch that fits at {self.starts} by {self.steps}", x, patch)
        return x

    def requires(self, x: TensorType, patch: TensorType) -> Iterator[bool]:
        return Slice(self.starts, self.steps, patch.shape).requires(x)

    def evaluate(self, x: np.ndarray, patch: np.ndarray) -> np.ndarray:
        result = x.copy()
        result[Slice(self.starts, self.steps, patch.shape).key()] = patch
        return result

    def traits(self, y: TensorType, x: TensorType, patch: TensorType) -> Traits:
        choices = sum(map(operator.ne, y.shape, patch.shape)) + sum(abs(s) > 1 for s in self.steps)
        reads = once_each(y, x, patch, access=Access.PIECE)
        return Traits.of_copy(Role.MAP, *reads, choices=choices, folding=Folding.UNLESS_LARGE)


@dataclass(frozen=True)
class Pad(Op):
    """x with `low` and `high` copies of the 0-d `fill` before and after each axis."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    saved_as = "pad", "low", "high"

    def infer(self, x: TensorType, fill: TensorType) -> TensorType:
        self.check_same_dtype(x, fill)
        self.check_shape(fill.ndim == 0, "a 0-d fill value", x, fill)
        valid = len(self.low) == len(self.high) == x.ndim
        valid = valid and all(map(possible, self.requires(x, fill)))
        self.check_shape(valid, f"two widths >= 0 an axis, not {self.low} and {self.high}", x)
        return x.with_shape(tuple(map(sum, zip(self.low, x.shape, self.high, strict=True))))

    def requires(self, x: TensorType, fill: TensorType) -> Iterator[bool]:
        return (width >= 0 for width in self.low + self.high)

    def evaluate(self, x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        shape = tuple(map(sum, zip(self.low, x.shape, self.high, strict=True)))
        result = np.full_like(x, fill, shape=shape)  # in its order, so that no copy transposes
        result[Slice(self.low, (1,) * x.ndim, x.shape).key()] = x
        return result

    def traits(self, y: TensorType, x: TensorType, fill: TensorType) -> Traits:
        choices = sum(map(operator.ne, y.shape, x.shape))
        reads = once_each(y, x, fill, access=Access.ANY)
        return Traits.of_copy(Role.VIEW, *reads, choices=choices, folding=Folding.UNLESS_LARGE)


@dataclass(frozen=True)
class Concat(Op):
    """One or more operands, end to end along an axis."""

    axis: int

    saved_as = "concat", "axis"

    def infer(self, *parts: TensorType) -> TensorType:
        self.check_shape(len(parts) > 0, "an operand")
        self.check_same_dtype(*parts)
        self.check_axes((self.axis,), parts[0])
        others = ((part.ndim, *without(part.shape, (self.axis,))) for part in parts)
        self.check_equal(others, f"shapes that differ at axis {self.axis} alone", *parts)
        extent = sum(part.shape[self.axis] for part in parts)
        return parts[0].with_shape(replaced(parts[0].shape, self.axis, extent))

    def evaluate(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)

    def traits(self, y: TensorType, *parts: TensorType) -> Traits:
        reads, choices = once_each(y, *parts, access=Access.PIECE), (len(parts) - 1).bit_length()
        return Traits.of_copy(Role.MAP, *reads, choices=choices, folding=Folding.UNLESS_LARGE)


@dataclass(frozen=True)
class Windows(Op):
    """Sliding windows. Each of `axes` counts positions, and gains a last axis within the window.

    In one dimension, y[i, k] = x[i * stride + k * dilation].
    """

    axes: Axes
    sizes: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    saved_as = "windows", "axes", "sizes", "strides", "dilations"

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.sizes, self.dilations, strict=True))

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes(self.axes, x)
        settings = (self.sizes, self.strides, self.dilations)
        valid = all(len(s) == len(self.axes) for s in settings)
        valid = valid and not any(proved(n <= 0) for s in settings for n in s)
        self.check_shape(valid, f"a positive size, stride and dilation an axis, not {settings}", x)
        shape = list(x.shape)
        for axis, span, stride in zip(self.axes, self.spans, self.strides, strict=True):
            self.check_shape(span <= shape[axis], f"axis {axis} to hold a window of {span}", x)
            shape[axis] = (shape[axis] - span) // stride + 1
        return x.with_shape((*shape, *self.sizes))

    def requires(self, x: TensorType) -> Iterator[bool]:
        yield from (size > 0 for size in self.sizes)
        yield from (span <= x.shape[axis] for axis, span in zip(self.axes, self.spans, strict=True))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        strides = dict(zip(self.axes, self.strides, strict=True))
        steps = [*(strides.get(axis, 1) for axis in range(x.ndim)), *self.dilations]
        dense = sliding_window_view(x, self.spans, self.axes)
        return dense[tuple(slice(None, None, step) for step in steps)]

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return _view(Access.ROWS, Folding.NEVER)


def _view(access: Access, folding: Folding) -> Traits:
    return Traits.of_copy(Role.VIEW, Read(access, 1, 1), choices=0, folding=folding)
