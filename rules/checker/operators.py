"""Random operators that fit a given operand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.ir import Fn, Shape, TensorType, ops
from tensoregg.ir.dims import Sizes, hint, maximum, possible, substitute
from tensoregg.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64, INT32, INT64, is_integer
from tensoregg.ir.elementwise import REDUCERS
from tensoregg.ir.types import ceil_div, replaced
from tensoregg.rules.checker.choices import Choices

# What programs mostly use comes first, and most often.
_DTYPES = (FLOAT32,) * 6 + (FLOAT64, FLOAT64, INT32, *DTYPES)
_COMMON_FNS = (Fn.ADD, Fn.MUL, Fn.SUB, Fn.MAX, Fn.MIN, Fn.DIV, Fn.NEG, Fn.EXP, Fn.WHERE)
_REDUCERS = (Fn.ADD, Fn.ADD, Fn.MAX, *(fn for fn in Fn if fn in REDUCERS))


class Wanted(NamedTuple):
    """The type of an operand that is yet to be made."""

    type: TensorType
    indexes: int | None = None
    """If its elements are indices: the extent of the axis that they index."""

    def specialized(self, sizes: Sizes) -> "Wanted":
        shape = tuple(substitute(extent, sizes) for extent in self.type.shape)
        indexes = None if self.indexes is None else substitute(self.indexes, sizes)
        return Wanted(self.type.with_shape(shape), indexes)


@dataclass(frozen=True)
class Operators:
    """Draws types, and operators of each class, with new extents taken from `extents`."""

    choices: Choices
    extents: Sequence[int]

    def extent(self) -> int:
        return self.choices.pick(self.extents)

    def dtype(self) -> np.dtype:
        return self.choices.pick(_DTYPES)

    def tensor_type(self, ranks: Sequence[int] = (0, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5)) -> TensorType:
        dtype = self.dtype()
        return TensorType(dtype, tuple(self.extent() for _ in range(self.choices.pick(ranks))))

    def fn(self, dtype: np.dtype, arity: int | None = None) -> Fn:
        pool = list(Fn) if self.choices.one_in(2) else _COMMON_FNS
        fitting = [fn for fn in pool if fn.takes(dtype) and arity in (None, fn.arity)]
        return self.choices.pick(fitting or [Fn.NOT])

    def reducer(self, dtype: np.dtype) -> Fn:
        return self.choices.pick([fn for fn in _REDUCERS if fn.takes(dtype)])

    def regrouped(self, shape: Shape) -> Shape:
        """Another shape of the same size: axes are merged, split, or added with extent one."""
        choices = self.choices
        for _ in range(1 + choices.below(2)):
            axis, move = choices.below(len(shape) + 1), choices.below(3)
            if move == 0 and axis + 1 < len(shape):
                shape = (*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])
            elif move < 2 and axis < len(shape):
                part = choices.pick([n for n in (2, 3, 4, 5, 1) if shape[axis] % n == 0])
                shape = replaced(shape, axis, part, shape[axis] // part)
            else:
                shape = (*shape[:axis], 1, *shape[axis:])
        return shape

    def operator(self, kind: type[ops.Op], x: TensorType) -> ops.Op:
        """An operator of class `kind`, not a map, for the first operand `x`. It may not fit."""
        choices = self.choices
        match kind:
            case ops.Cast:
                return ops.Cast(choices.pick(DTYPES))
            case ops.Reshape:
                return ops.Reshape(self.regrouped(x.shape))
            case ops.Transpose:
                return ops.Transpose(choices.permutation(x.ndim))
            case ops.Broadcast:
                return ops.Broadcast(tuple(self.extent() if n == 1 else n for n in x.shape))
            case ops.Slice:
                return self._slice(x.shape)
            case ops.Update:
                region = self._slice(x.shape)
                return ops.Update(region.starts, region.steps)
            case ops.Pad:
                return ops.Pad(*(self._sparse(x.ndim, 0, (1, 2)) for _ in range(2)))
            case ops.Windows:
                return self._windows(x.shape, choices.subset(x.ndim))
            case ops.Reduce:
                return ops.Reduce(self.reducer(x.dtype), self._reduced_axes(x.ndim))
            case ops.Scatter:
                return ops.Scatter(self.reducer(x.dtype) if choices.one_in(2) else None)
            case ops.Position:
                return ops.Position(maximum(self.extent(), 1))
            case ops.MatMul:
                return ops.MatMul()
            case ops.Conv:
                return self._conv(x.shape)
        return self._along_axis(kind, x, choices.below(max(x.ndim, 1)))

    def other_operands(self, op: ops.Op, x: TensorType, count: int = 1) -> list[Wanted]:
        """The operands that follow `x`. A concatenation gets `count` of them."""
        match op:
            case ops.Pad():
                return [Wanted(x.with_shape(()))]
            case ops.Concat(axis):
                shapes = (replaced(x.shape, axis, self.extent()) for _ in range(count))
                return [Wanted(x.with_shape(shape)) for shape in shapes]
            case ops.Update(starts, steps):
                room = map(_room, x.shape, starts, steps)
                shape = tuple(n - self.choices.pick((0, 0, 0, 1)) if n != 0 else 0 for n in room)
                return [Wanted(x.with_shape(shape))]
            case ops.Gather(axis) if axis < x.ndim:
                return [self._indices(x.shape[axis], self.choices.pick((1, 1, 0, 2)))]
            case ops.Scatter() if x.ndim:
                indices = self._indices(x.shape[0], 1)
                return [indices, Wanted(x.with_shape(indices.type.shape + x.shape[1:]))]
            case ops.MatMul() if x.ndim > 1:
                return [Wanted(x.with_shape((*x.shape[:-2], x.shape[-1], self.extent())))]
            case ops.Conv() if x.ndim == op.rank + 2 > 2:
                return [Wanted(x.with_shape(self._filters(op, x.shape)))]
            case ops.Gather() | ops.Scatter() | ops.MatMul() | ops.Conv():
                raise ShapeError(f"{x} has too few axes for {op.label}")
        return []

    def _along_axis(self, kind: type[ops.Op], x: TensorType, axis: int) -> ops.Op:
        choices = self.choices
        match kind:
            case ops.Concat:
                return ops.Concat(axis)
            case ops.Gather:
                return ops.Gather(axis)
            case ops.ArgReduce:
                return ops.ArgReduce(choices.pick((Fn.MAX, Fn.MIN)), axis)
            case ops.Scan:
                return ops.Scan(self.reducer(x.dtype), axis)
            case ops.Sort:
                return ops.Sort(axis, choices.one_in(2))
            case ops.Partition if x.ndim:
                start = choices.below(3)
                return ops.Partition(axis, choices.one_in(2), (start,), (1 + choices.below(3),))
            case ops.Combine if x.ndim and x.shape[axis] in range(9):
                rows = [
                    tuple(choices.pick((1.0, 0.0, -1.0, 0.5, 4.0)) for _ in range(x.shape[axis]))
                    for _ in range(1 + choices.below(4))
                ]
                return ops.Combine(axis, tuple(rows))
        raise ShapeError(f"no {kind.__name__} can be made for {x}")

    def _sparse(self, count: int, usual: int, unusual: Sequence[int]) -> Shape:
        return tuple(
            self.choices.pick((usual,) * 2 * len(unusual) + (*unusual,)) for _ in range(count)
        )

    def _reduced_axes(self, ndim: int) -> Shape:
        if self.choices.one_in(2):
            return self.choices.subset(ndim)
        return tuple(range(ndim))[-1 - self.choices.below(2) :]

    def _slice(self, shape: Shape) -> ops.Slice:
        starts, steps, counts = [], [], []
        for n in shape:
            cut = possible(n > 0) and self.choices.one_in(2)
            step = self.choices.pick((1, 1, 2, 2, 3, 4, -1, -2)) if cut else 1
            skipped = self.choices.below(min(_likely(n), 3)) if cut else 0
            starts.append(skipped if step > 0 else n - 1 - skipped)
            steps.append(step)
            room = _room(n, starts[-1], step)
            counts.append(self.choices.pick((room, room, 1, room // 2 + 1, room - 1)) if cut else n)
        return ops.Slice(tuple(starts), tuple(steps), tuple(counts))

    def _windows(self, shape: Shape, axes: Shape) -> ops.Windows:
        sizes = tuple(min(self.choices.pick((2, 3, 1)), _likely(shape[axis])) for axis in axes)
        strides, dilations = (self._sparse(len(axes), 1, more) for more in ((2, 3), (2,)))
        return ops.Windows(axes, sizes, strides, dilations)

    def _conv(self, shape: Shape) -> ops.Conv:
        choices, rank = self.choices, max(len(shape) - 2, 0)
        channels_last = choices.one_in(2)
        channels = shape[-1 if channels_last else 1] if rank else 1
        groups = choices.pick([1, 1, _likely(channels), *(n for n in (2, 3) if channels % n == 0)])
        strides = self._sparse(rank, choices.pick((1, 1, 2)), (1, 2, 3))
        dilations = self._sparse(rank, 1, (1, 2))
        border = choices.below(2)
        low, high = (self._sparse(rank, border, (border, 0, 2)) for _ in range(2))
        return ops.Conv(strides, dilations, low, high, groups, channels_last)

    def _filters(self, op: ops.Conv, shape: Shape) -> Shape:
        side = self.choices.pick((1, 3, 3, 2, 0))
        kernel = self._sparse(op.rank, side, (side, 1, 2, 3)) if side else op.strides
        inputs = shape[op.channel_axis] // op.groups
        outputs = op.groups * (
            self.extent() if hint(inputs) > 1 else self.choices.pick((1, 1, 2, 3))
        )
        return (*kernel, inputs, outputs) if op.channels_last else (outputs, inputs, *kernel)

    def _indices(self, extent: int, rank: int) -> Wanted:
        dtype = self.choices.pick([INT64, INT64, *(d for d in DTYPES if is_integer(d))])
        shape = tuple(self.extent() for _ in range(rank)) if extent != 0 else (0,)
        return Wanted(TensorType(dtype, shape), extent)


def map_operands(fn: Fn, x: TensorType) -> list[Wanted]:
    """All the operands of a map of tensors like `x`."""
    first = x.with_dtype(BOOL) if fn is Fn.WHERE else x
    return [Wanted(first), *[Wanted(x)] * (fn.arity - 1)]


def _room(extent: int, start: int, step: int) -> int:
    return maximum(ceil_div(extent - start if step > 0 else start + 1, abs(step)), 0)


def _likely(extent: int) -> int:
    return max(hint(extent), 1)
