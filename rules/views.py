"""Views composed and cancelled, and maps computed before a broadcast repeats their operands."""

from operator import add

import numpy as np

from tensoregg.rules.dsl import *


@rule(numerics="exact")
def compose_reshapes(x: Tensor, first: Shape, second: Shape) -> Rewrite:
    """Only the last of two reshapes matters."""
    return x.reshape(first).reshape(second), x.reshape(second)


@rule(numerics="exact")
def compose_transposes(x: Tensor, p: Axes, q: Axes) -> Rewrite:
    """Two transposes are one, or none."""
    return x.transpose(p).transpose(q), lambda: x.transpose(picked(p, q))


@rule(numerics="exact")
def compose_broadcasts(x: Tensor, first: Shape, second: Shape) -> Rewrite:
    """Only the last of two broadcasts matters."""
    return x.broadcast_to(first).broadcast_to(second), x.broadcast_to(second)


@rule(numerics="exact")
def compose_pads(x: Tensor, inner: ops.Pad, outer: ops.Pad, fill: Tensor) -> Rewrite:
    """Two pads with one fill are one."""

    def padded() -> Tensor:
        return pad(x, [*map(add, inner.low, outer.low)], [*map(add, inner.high, outer.high)], fill)

    return apply(outer, apply(inner, x, fill), fill), padded


@rule(numerics="exact")
def transpose_unit_axes(x: Tensor, p: Axes) -> Rewrite:
    """A transpose that moves only axes of extent one is a reshape."""

    def reshaped() -> Tensor:
        moved = tuple(axis for axis in p if x.shape[axis] != 1)
        require(moved == long_axes(x.shape), "it reorders longer axes")
        return x.reshape(picked(x.shape, p))

    return x.transpose(p), reshaped


@rule(numerics="exact")
def transpose_before_broadcast(x: Tensor, shape: Shape, p: Axes) -> Rewrite:
    """Transpose the few elements, not their many copies."""
    return x.broadcast_to(shape).transpose(p), lambda: x.transpose(p).broadcast_to(picked(shape, p))


@rule(numerics="exact")
def reshape_before_broadcast(x: Tensor, shape: Shape, new: Shape) -> Rewrite:
    """Reshape the few elements, where that does not merge a repeated axis with another."""

    def stretched() -> Tensor:
        require(0 not in shape, "the tensor is empty")
        small = list(new)
        for ours, theirs in axis_groups(shape, new):
            if picked(x.shape, ours) != picked(shape, ours):
                require(set(picked(x.shape, ours)) == {1}, "a repeated axis merges with another")
                small[theirs[0] : theirs[-1] + 1] = [1] * (theirs[-1] + 1 - theirs[0])
        return x.reshape(small).broadcast_to(new)

    return x.broadcast_to(shape).reshape(new), stretched


@rule(numerics="exact")
def map_before_broadcast(
    op: ops.Map, before: Tensors, x: Tensor, shape: Shape, after: Tensors
) -> Rewrite:
    """f(broadcast(x), c) = broadcast(f(x, c)), for constants c that repeat as well."""

    def stretched() -> Tensor:
        require(all(c.is_constant for c in before + after), "another operand is no constant")
        return _map_once(op, [*map(compact, before), x, *map(compact, after)], shape)

    return apply(op, *before, x.broadcast_to(shape), *after), stretched


@rule(numerics="exact")
def map_before_broadcasts(op: ops.Map, x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """f(broadcast(x), broadcast(y)) = broadcast(f(x, y))"""
    pattern = apply(op, x.broadcast_to(shape), y.broadcast_to(shape))
    return pattern, lambda: _map_once(op, [x, y], shape)


@rule(numerics="exact")
def cast_before_broadcast(x: Tensor, shape: Shape, dtype: np.dtype) -> Rewrite:
    """Cast the few elements, not their many copies."""
    return x.broadcast_to(shape).astype(dtype), x.astype(dtype).broadcast_to(shape)


@rule(numerics="exact")
def cancel_reshapes_around_map(
    op: ops.Map, before: Tensors, x: Tensor, there: Shape, after: Tensors, back: Shape
) -> Rewrite:
    """reshape(f(reshape(x), c)) = f(x, c), where the second reshape undoes the first."""

    def direct() -> Tensor:
        prefer(back == x.shape, "the reshapes do not undo each other")
        prefer(all(c.is_constant for c in before + after), "another operand is no constant")
        left, right = ([_reshaped(c, x.shape) for c in side] for side in (before, after))
        return apply(op, *left, x, *right).reshape(back)

    return apply(op, *before, x.reshape(there), *after).reshape(back), direct


# A product of other ranks is spelled with reshapes. These three let other rules see through them.
@rule(numerics="exact")
def reshape_past_scale(a: Tensor, b: Tensor, shape: Shape, s: Constant) -> Rewrite:
    """reshape(a @ b) · s = reshape((a @ b) · s)"""
    y = a @ b
    return y.reshape(shape) * s, lambda: (y * _reshaped(s, y.shape)).reshape(shape)


@rule(numerics="exact")
def reshape_past_bias(a: Tensor, b: Tensor, shape: Shape, bias: Constant) -> Rewrite:
    """reshape(a @ b) + bias = reshape(a @ b + bias)"""
    y = a @ b
    return y.reshape(shape) + bias, lambda: (y + _reshaped(bias, y.shape)).reshape(shape)


@rule(numerics="exact")
def reshape_past_scaled_bias(
    a: Tensor, b: Tensor, bias: Constant, shape: Shape, s: Constant
) -> Rewrite:
    """reshape(a @ b + bias) · s = reshape((a @ b + bias) · s)"""
    y = a @ b + bias
    return y.reshape(shape) * s, lambda: (y * _reshaped(s, y.shape)).reshape(shape)


@rule(numerics="exact")
def reshape_past_sum(op: ops.Map, x: Tensor, y: Tensor, shape: Shape) -> Rewrite:
    """f(reshape(x), reshape(y)) = reshape(f(x, y))"""

    def reshaped() -> Tensor:
        require(x.shape == y.shape, "the operands had different shapes")
        prefer(op.fn in (Fn.ADD, Fn.SUB), "no other rule looks through this function")
        return apply(op, x, y).reshape(shape)

    return apply(op, x.reshape(shape), y.reshape(shape)), reshaped


@rule(numerics="exact")
def drop_empty_parts(parts: Tensors, axis: int) -> Rewrite:
    """An empty part adds nothing to a concatenation."""

    def rest() -> Tensor:
        kept = [part for part in parts if part.shape[axis] != 0] or [parts[0]]
        require(len(kept) < len(parts), "no part is empty")
        return concatenate(kept, axis)

    return concatenate([*parts], axis), rest


def _map_once(op: ops.Map, operands: list[Tensor], shape: Shape) -> Tensor:
    small = common_shape(*(x.shape for x in operands))
    prefer(small != shape, "no element is computed twice")
    return apply(op, *(x.broadcast_to(small) for x in operands)).broadcast_to(shape)


def _reshaped(c: Tensor, shape: Shape) -> Tensor:
    new = c.reshape(shape)
    prefer(not c.is_constant or compact(new).size <= compact(c).size, "the constant would grow")
    return new
