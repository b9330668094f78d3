"""Operators that run along whole axes."""

from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dtypes import INT64, computed_in
from tensoregg.ir.elementwise import REDUCERS, Fn
from tensoregg.ir.ops.base import Op
from tensoregg.ir.types import Axes, TensorType, without


@dataclass(frozen=True)
class Reduce(Op):
    """`fn` over `axes`, in any order, which drops them. Over no elements, `fn`'s identity."""

    fn: Fn
    axes: Axes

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


@dataclass(frozen=True)
class ArgReduce(Op):
    """The position of the first greatest (`MAX`) or least (`MIN`) element, or of the first NaN."""

    fn: Fn
    axis: int

    @property
    def label(self) -> str:
        return f"arg{self.fn!r}"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        self.check_dtype(self.fn in (Fn.MAX, Fn.MIN), "max or min", x)
        self.check_shape(x.shape[self.axis] > 0, f"an element along axis {self.axis}", x)
        return TensorType(INT64, without(x.shape, (self.axis,)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return (np.argmax if self.fn is Fn.MAX else np.argmin)(x, self.axis).astype(INT64)


@dataclass(frozen=True)
class Scan(Op):
    """The running `fn` along an axis, each element included in its own result."""

    fn: Fn
    axis: int

    @property
    def label(self) -> str:
        return f"scan_{self.fn!r}"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        _check_reducer(self, self.fn, x)
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return self.fn.ufunc.accumulate(x, self.axis, x.dtype)


@dataclass(frozen=True)
class Sort(Op):
    """A stable ascending sort with NaN last: the elements, or with `positions`, where they were."""

    axis: int
    positions: bool

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        return x.with_dtype(INT64) if self.positions else x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        order = np.argsort(x, self.axis, kind="stable").astype(INT64)
        return order if self.positions else np.take_along_axis(x, order, self.axis)


def _check_reducer(op: Op, fn: Fn, x: TensorType) -> None:
    op.check_dtype(fn in REDUCERS and fn.takes(x.dtype), "elements that it can reduce", x)
