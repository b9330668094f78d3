"""Which terms of constant operands are constants, where sizes are symbolic.

A constant may vary only along static axes. So all its elements are in a core of static shape,
which can be evaluated, and the rest is repetition.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tensoregg.ir import ops
from tensoregg.ir.dims import is_static
from tensoregg.ir.types import Axes, Shape, axis_groups, long_axes


class Variation(NamedTuple):
    shape: Shape
    axes: Axes
    """Those along which its elements may differ."""


def variation(op: ops.Op, shape: Shape, operands: Sequence[Variation]) -> Variation | None:
    """How `op` of constant operands varies, if it is a constant itself."""
    axes = _varying_axes(op, shape, operands)
    if axes is None or not is_static(shape[axis] for axis in axes):
        return None
    # A constant of static shape must be ready to evaluate.
    if op.varies or (is_static(shape) and _mentions_symbols(op, operands)):
        return None
    return Variation(shape, axes)


def _varying_axes(op: ops.Op, shape: Shape, operands: Sequence[Variation]) -> Axes | None:
    varying = {axis for x in operands for axis in x.axes}
    match op:
        case ops.Scalar() | ops.Broadcast() | ops.Map() | ops.Cast():
            return tuple(varying)
        case ops.Transpose(permutation):
            return tuple(axis for axis, old in enumerate(permutation) if old in varying)
        case ops.Slice() if is_static(op.starts[axis] for axis in varying):
            return tuple(varying)
        case ops.Reshape() if 0 not in shape:
            old = operands[0].shape
            mixed = [group for group in axis_groups(old, shape) if varying.intersection(group[0])]
            if is_static(old[axis] for ours, _ in mixed for axis in ours):
                return tuple(axis for _, theirs in mixed for axis in theirs)
    return None if _mentions_symbols(op, operands) else long_axes(shape)


def _mentions_symbols(op: ops.Op, operands: Sequence[Variation]) -> bool:
    return bool(op.dims) or not all(is_static(x.shape) for x in operands)
