"""Sums of products. They stay whole, so that no rule has to find them again."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tensoregg.ir.dims import equal, possible, proved
from tensoregg.ir.dtypes import BOOL, computed_in
from tensoregg.ir.ops.base import Op
from tensoregg.ir.ops.reductions import MAX_UNROLLED_REDUCTION, MAX_UNROLLED_WINDOW, sweep
from tensoregg.ir.ops.views import Windows
from tensoregg.ir.traits import Access, Role, Traits, once_each
from tensoregg.ir.types import Axes, Shape, TensorType

# With fewer columns than this, a register tile leaves most lanes idle.
MIN_TILED_COLUMNS = 3


@dataclass(frozen=True)
class MatMul(Op):
    """[*batch, m, k] @ [*batch, k, n], with equal batch shapes."""

    saved_as = ("matmul",)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        _check_factors(self, a, b)
        expectation = "shapes [..., m, k] and [..., k, n]"
        self.check_shape(a.ndim == b.ndim >= 2, expectation, a, b)
        self.check_equal([(*a.shape[:-2], a.shape[-1]), b.shape[:-1]], expectation, a, b)
        return a.with_shape((*a.shape[:-1], b.shape[-1]))

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.matmul(a, b, dtype=computed_in(a.dtype)).astype(a.dtype, copy=False)

    def traits(self, y: TensorType, a: TensorType, b: TensorType) -> Traits:
        return _tiled(sweep(a.shape[-1:], 2, MAX_UNROLLED_REDUCTION), b.shape[-1], y, a, b)


@dataclass(frozen=True)
class SymmetricMatMul(Op):
    """A square `a @ b` on and below its diagonal, and above it, the mirror image of that."""

    saved_as = ("symmetric_matmul",)

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        y = MatMul().infer(a, b)
        self.check_equal([y.shape[-1:], y.shape[-2:-1]], "a square result", a, b)
        return y

    def evaluate(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        y = MatMul().evaluate(a, b)
        return np.where(np.tri(y.shape[-1], dtype=bool), y, y.swapaxes(-1, -2))

    def traits(self, y: TensorType, a: TensorType, b: TensorType) -> Traits:
        return MatMul().traits(y, a, b)


@dataclass(frozen=True)
class LowerMatMul(MatMul):
    """A product that nothing reads above its diagonal. Only the code generator makes one."""


@dataclass(frozen=True)
class Conv(Op):
    """Grouped cross-correlation over one or more spatial axes, padded with zeros.

    layout          x                w                         result
    channels first  [n, c, *space]   [o, c / groups, *kernel]  [n, o, *space]
    channels last   [n, *space, c]   [*kernel, c / groups, o]  [n, *space, o]
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    low: tuple[int, ...]
    high: tuple[int, ...]
    groups: int
    channels_last: bool

    saved_as = "conv", "strides", "dilations", "low", "high", "groups", "channels_last"

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.strides)

    @property
    def spatial_axes(self) -> Axes:
        """The spatial axes of x and of the result."""
        first = 1 if self.channels_last else 2
        return tuple(range(first, first + self.rank))

    @property
    def channel_axis(self) -> int:
        """The channel axis of x and of the result."""
        return self.rank + 1 if self.channels_last else 1

    def filter_shape(self, w: Shape) -> tuple[Shape, int, int]:
        """The kernel's shape, the input channels of a group, and all the output channels."""
        return (w[:-2], w[-2], w[-1]) if self.channels_last else (w[2:], w[1], w[0])

    def padding(self) -> tuple[Shape, Shape]:
        """`low` and `high`, for every axis of x."""
        before, after = ((0,), (0,)) if self.channels_last else ((0, 0), ())
        return (*before, *self.low, *after), (*before, *self.high, *after)

    def windows(self, kernel: Shape) -> Windows:
        """The view of the padded x that the kernel slides over."""
        return Windows(self.spatial_axes, kernel, self.strides, self.dilations)

    def infer(self, x: TensorType, w: TensorType) -> TensorType:
        _check_factors(self, x, w)
        self.check_shape(x.ndim == w.ndim == self.rank + 2 > 2, f"{self.rank} spatial axes", x, w)
        valid = len(self.low) == len(self.high) == self.rank
        valid = valid and all(possible(width >= 0) for width in self.low + self.high)
        self.check_shape(valid, f"two pads >= 0 an axis, not {self.low} and {self.high}", x, w)
        kernel, inputs, outputs = self.filter_shape(w.shape)
        expectation = f"channels that match its weights in {self.groups} group(s)"
        self.check_shape(self.groups > 0 and equal(outputs % self.groups, 0), expectation, x, w)
        channels = (x.shape[self.channel_axis], 0), (inputs * self.groups, outputs % self.groups)
        self.check_equal(channels, expectation, x, w)
        shape = list(self.windows(kernel).infer(self._padded(x)).shape[: x.ndim])
        shape[self.channel_axis] = outputs
        return x.with_shape(tuple(shape))

    def requires(self, x: TensorType, w: TensorType) -> Iterator[bool]:
        yield from (width >= 0 for width in self.low + self.high)
        yield from self.windows(self.filter_shape(w.shape)[0]).requires(self._padded(x))

    def _padded(self, x: TensorType) -> TensorType:
        return x.with_shape(tuple(map(sum, zip(x.shape, *self.padding(), strict=True))))

    def evaluate(self, x: np.ndarray, w: np.ndarray) -> np.ndarray:
        kernel, inputs, outputs = self.filter_shape(w.shape)
        padded = np.pad(x.astype(computed_in(x.dtype)), list(zip(*self.padding(), strict=True)))
        patches = np.moveaxis(self.windows(kernel).evaluate(padded), self.channel_axis, -1)
        filters = w if self.channels_last else np.moveaxis(w, (1, 0), (-2, -1))
        positions, width = patches.shape[: self.rank + 1], outputs // self.groups
        depth = math.prod(kernel) * inputs
        result = np.empty((*positions, outputs), x.dtype)
        for group in range(self.groups):
            taken = slice(group * inputs, (group + 1) * inputs)
            made = slice(group * width, (group + 1) * width)
            # Not `np.tensordot`: given one zero weight, it skips the product and loses a NaN.
            rows = patches[..., taken].reshape(math.prod(positions), depth)
            product = rows @ filters[..., made].reshape(depth, width)
            result[..., made] = product.reshape(*positions, width)
        return np.moveaxis(result, -1, self.channel_axis)

    def traits(self, y: TensorType, x: TensorType, w: TensorType) -> Traits:
        kernel, inputs, outputs = self.filter_shape(w.shape)
        untiled = sweep((*kernel, inputs), 2, MAX_UNROLLED_WINDOW)
        return _tiled(untiled, outputs // self.groups, y, x, w)


def _tiled(untiled: Traits, columns: int, y: TensorType, a: TensorType, b: TensorType) -> Traits:
    """A contraction's traits in register tiles, if it fills them."""
    if proved(columns < MIN_TILED_COLUMNS) or a.size == 0:
        return untiled
    return replace(untiled, role=Role.TILED, reads=once_each(y, a, b, access=Access.ANY))


def _check_factors(op: Op, a: TensorType, b: TensorType) -> None:
    op.check_same_dtype(a, b)
    op.check_dtype(a.dtype != BOOL, "numbers", a, b)
