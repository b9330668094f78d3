"""Operators that run along whole axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dims import hint, is_static, possible, proved
from tensoregg.ir.dtypes import INT64, computed_in
from tensoregg.ir.elementwise import REDUCERS, Fn
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Folding, Read, Role, Traits, once_each
from tensoregg.ir.types import Axes, Shape, TensorType, without

# Up to 5x5, a window's elements are written out one by one, and its sum is as a map.
MAX_UNROLLED_WINDOW = 25
# Any other reduction is unrolled only while that beats one sum across a vector's lanes.
MAX_UNROLLED_REDUCTION = 7
# The axes of a pooling's operand: channels, two of positions, and two within the window.
POOLING_AXES = 5


@dataclass(frozen=True)
class Reduce(Op):
    """`fn` over `axes`, in any order, which drops them. Over no elements, `fn`'s identity."""

    fn: Fn
    axes: Axes

    saved_as = "reduce", "function", "axes"

    @property
    def label(self) -> str:
        return f"reduce_{self.fn!r}"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes(self.axes, x)
        _check_reducer(self, self.fn, x)
        return x.with_shape(without(x.shape, self.axes))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        wide = computed_in(x.dtype)
        total = self.fn.ufunc.reduce(x, self.axes, wide, initial=self.fn.identity(wide))
        return total.astype(x.dtype)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        summed = tuple(x.shape[axis] for axis in self.axes)
        is_short = all(proved(extent <= MAX_UNROLLED_REDUCTION) for extent in summed)
        is_pooling = is_short and sum(possible(extent > 1) for extent in x.shape) >= POOLING_AXES
        return sweep(summed, 1, MAX_UNROLLED_WINDOW if is_pooling else MAX_UNROLLED_REDUCTION)


@dataclass(frozen=True)
class ArgReduce(Op):
    """The position of the first greatest (`MAX`) or least (`MIN`) element, or of the first NaN."""

    fn: Fn
    axis: int

    saved_as = "arg_reduce", "function", "axis"

    @property
    def label(self) -> str:
        return f"arg{self.fn!r}"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        self.check_real(x)
        self.check_dtype(self.fn in (Fn.MAX, Fn.MIN), "max or min", x)
        self.check_required(f"an element along axis {self.axis}", x)
        return TensorType(INT64, without(x.shape, (self.axis,)))

    def requires(self, x: TensorType) -> Iterator[bool]:
        yield x.shape[self.axis] > 0

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.fn is Fn.MAX else np.argmin)(x, self.axis).astype(INT64)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        reads = once_each(y, x, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


@dataclass(frozen=True)
class Scan(Op):
    """The running `fn` along an axis, each element included in its own result."""

    fn: Fn
    axis: int

    saved_as = "scan", "function", "axis"

    @property
    def label(self) -> str:
        return f"scan_{self.fn!r}"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        _check_reducer(self, self.fn, x)
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.fn.ufunc.accumulate(x, self.axis, x.dtype)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        reads = once_each(y, x, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=1)


@dataclass(frozen=True)
class Sort(Op):
    """A stable ascending sort with NaN last: the elements, or with `positions`, where they were."""

    axis: int
    positions: bool

    saved_as = "sort", "axis", "positions"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        self.check_real(x)
        return x.with_dtype(INT64) if self.positions else x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        order = np.argsort(x, self.axis, kind="stable").astype(INT64)
        return order if self.positions else np.take_along_axis(x, order, self.axis)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        reads = once_each(y, x, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


@dataclass(frozen=True)
class Partition(Op):
    """`Sort`, at some runs of places. Between two runs, the elements are in any order."""

    axis: int
    positions: bool
    starts: tuple[int, ...]
    counts: tuple[int, ...]

    saved_as = "partition", "axis", "positions", "starts", "sizes"

    @property
    def spans(self) -> tuple[tuple[int, int], ...]:
        """Each run's start and stop."""
        return tuple((i, i + n) for i, n in zip(self.starts, self.counts, strict=True))

    @property
    def whole(self) -> Sort:
        return Sort(self.axis, self.positions)

    def infer(self, x: TensorType) -> TensorType:
        self.check_shape(len(self.starts) == len(self.counts) > 0, "a count for each start", x)
        return self.whole.infer(x)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.whole.evaluate(x)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return self.whole.traits(y, x)


def sweep(summed: Shape, factors: int, max_unrolled: int) -> Traits:
    """The traits of a loop over `summed`, which takes in an element of each factor at each step."""
    steps = max(hint(math.prod(summed)), 0)
    is_unrolled = is_static(summed) and steps <= max_unrolled
    return Traits(
        role=Role.MAP if is_unrolled else Role.REDUCTION,
        work=steps,
        operations=factors * steps,
        reads=(Read(Access.ANY, steps, steps if is_unrolled else 1),) * factors,
        summed=summed,
        choices=0,
        folding=Folding.UNLESS_LARGE,
    )


def _check_reducer(op: Op, fn: Fn, x: TensorType) -> None:
    if not fn.takes(x.dtype):
        op.check_real(x)
    op.check_dtype(fn in REDUCERS and fn.takes(x.dtype), "elements that it can reduce", x)
