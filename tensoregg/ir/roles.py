"""The part that each operator plays in a kernel."""

import math
from collections.abc import Sequence
from enum import Enum, auto

from tensoregg.ir import ops
from tensoregg.ir.types import Shape, TensorType

# Up to 5x5, a window's elements are written out one by one, and its sum is as a map.
MAX_UNROLLED_WINDOW = 25
# Any other reduction is unrolled only while that beats one sum across a vector's lanes.
MAX_UNROLLED_REDUCTION = 7
# With fewer columns than this, a register tile leaves most lanes idle.
MIN_TILED_COLUMNS = 3


class Role(Enum):
    LEAF = auto()
    """Read from memory."""
    VIEW = auto()
    """Index arithmetic on one operand."""
    MAP = auto()
    """An expression in a few elements of its operands, which any kernel can inline."""
    TILED = auto()
    """A contraction in register tiles. It takes an epilogue."""
    REDUCTION = auto()
    """A loop over the reduced axes for each result. It takes an epilogue."""
    OPAQUE = auto()
    """Loops of its own, and no epilogue."""


def role(op: ops.Op, operands: Sequence[TensorType]) -> Role:
    match op:
        case ops.Input() | ops.Constant():
            return Role.LEAF
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice():
            return Role.VIEW
        case ops.Pad() | ops.Windows() | ops.Gather():
            return Role.VIEW
        case ops.ArgReduce() | ops.Scan() | ops.Sort() | ops.Scatter() | ops.Position():
            return Role.OPAQUE
        case ops.Reduce():
            limit = MAX_UNROLLED_REDUCTION
            if _is_pooling(op, operands[0]):
                limit = MAX_UNROLLED_WINDOW
        case ops.MatMul():
            if operands[1].shape[-1] >= MIN_TILED_COLUMNS and operands[0].size:
                return Role.TILED
            limit = MAX_UNROLLED_REDUCTION
        case ops.Conv():
            outputs = op.filter_shape(operands[1].shape)[2]
            if outputs // op.groups >= MIN_TILED_COLUMNS and operands[0].size:
                return Role.TILED
            limit = MAX_UNROLLED_WINDOW
        case _:
            return Role.MAP
    return Role.MAP if math.prod(reduced_shape(op, operands)) <= limit else Role.REDUCTION


def reduced_shape(op: ops.Op, operands: Sequence[TensorType]) -> Shape:
    """The extents that each element of a reduction or contraction runs over; else no extents."""
    match op:
        case ops.Reduce():
            return tuple(operands[0].shape[axis] for axis in op.axes)
        case ops.MatMul():
            return operands[0].shape[-1:]
        case ops.Conv():
            kernel, inputs, _ = op.filter_shape(operands[1].shape)
            return (*kernel, inputs)
    return ()


def keeps_rows(op: ops.Op, operand: TensorType) -> bool:
    """Whether `op` only rearranges its operand, and keeps the innermost axis innermost."""
    match op:
        case ops.Reshape():
            return True
        case ops.Transpose():
            long_axes = [axis for axis in op.permutation if operand.shape[axis] > 1]
            return not long_axes or long_axes[-1] == max(long_axes)
    return False


def _is_pooling(op: ops.Reduce, x: TensorType) -> bool:
    """Whether `op` reduces several axes, each as short as a window's."""
    return all(x.shape[axis] <= MAX_UNROLLED_REDUCTION for axis in op.axes) and x.ndim > 4
