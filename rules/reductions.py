"""Reductions dropped, merged, split, and moved through views and maps."""

import math
from functools import partial, reduce

from tensoregg.rules.conditions import (
    along,
    from_zero,
    is_float,
    out_of_sum,
    require_any_order,
    require_invariant,
    require_moderate,
)
from tensoregg.rules.dsl import *

# A lone reduction this long is worth sharing between threads, in up to this many parts.
LONG_REDUCTION, MAX_PARTS = 2**16, 64

_IDEMPOTENT = frozenset({Fn.MAX, Fn.MIN, Fn.AND, Fn.OR})


@rule(numerics="exact")
def drop_unit_axes(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """Reducing an axis of extent one only reshapes."""

    def reshaped() -> Tensor:
        units = tuple(axis for axis in axes if x.shape[axis] == 1)
        require(units or not axes, "every axis is longer than one")
        kept = other_axes(x.ndim, units)
        rest = [kept.index(axis) for axis in axes if axis in kept]
        return _reduced(fn, x.reshape(without(x.shape, units)), tuple(rest))

    return x.reduce(fn, axes), reshaped


@rule(numerics="exact")
def reduce_nothing(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """A reduction over an empty axis is its function's identity."""

    def identity() -> Tensor:
        require(0 in picked(x.shape, axes), "no axis is empty")
        return scalar(fn.identity(x.dtype), x.dtype, without(x.shape, axes))

    return x.reduce(fn, axes), identity


@rule(numerics="exact")
def merge_reductions(fn: Fn, x: Tensor, inner: Axes, outer: Axes) -> Rewrite:
    """A reduction of a reduction is one, over the axes of both."""

    def once() -> Tensor:
        require_any_order(fn, x)
        return x.reduce(fn, inner + picked(other_axes(x.ndim, inner), outer))

    return x.reduce(fn, inner).reduce(fn, outer), once


@rule(numerics="exact", phase="lower")
def split_reduction(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """A long reduction is a reduction of partial results, which threads can make side by side."""

    def in_parts() -> Tensor:
        require(axes, "it has no axis")
        require_any_order(fn, x)
        length, size = hint(math.prod(picked(x.shape, axes))), hint(x.size)
        prefer(length >= LONG_REDUCTION and size < MAX_PARTS * length, "it is parallel enough")
        axis = max(axes, key=lambda axis: (hint(x.shape[axis]) >= MAX_PARTS, -axis))
        extent, parts = x.shape[axis], MAX_PARTS
        if isinstance(extent, int):
            parts = max(n for n in range(1, MAX_PARTS + 1) if extent % n == 0)
        even, rest = Span(extent // parts * parts), Span(extent % parts, extent // parts * parts)
        split = along(x, axis, even).reshape(replaced(x.shape, axis, parts, extent // parts))
        partial_results = split.reduce(fn, (a + (a >= axis) for a in axes))
        total = partial_results.reduce(fn, axis - axes.index(axis))
        return apply(fn, total, along(x, axis, rest).reduce(fn, axes)) if rest.count != 0 else total

    return x.reduce(fn, axes), in_parts


@rule(numerics="exact", phase="lower")
def separate_pooling(fn: Fn, windows: ops.Windows, x: Tensor, axes: Axes) -> Rewrite:
    """Pooling over a box is pooling along each of its axes in turn."""

    def axis_by_axis() -> Tensor:
        require(axes == tuple(range(x.ndim, x.ndim + len(windows.axes))), "it is not a pooling")
        require_any_order(fn, x)
        prefer(len(axes) > 1 and windows.spans > windows.strides, "no windows overlap")
        y = x
        for settings in zip(
            windows.axes, windows.sizes, windows.strides, windows.dilations, strict=True
        ):
            y = apply(ops.Windows(*((n,) for n in settings)), y).reduce(fn, -1)
        return y

    return apply(windows, x).reduce(fn, axes), axis_by_axis


@rule(numerics="exact")
def reduce_before_reshape(fn: Fn, x: Tensor, shape: Shape, axes: Axes) -> Rewrite:
    """reduce(reshape(x)) = reshape(reduce(x)), where no reduced axis is merged with a kept one."""

    def reshaped() -> Tensor:
        require(x.size != 0, "the tensor is empty")
        reduced: list[int] = []
        for ours, theirs in axis_groups(x.shape, shape):
            if not set(theirs).isdisjoint(axes):
                require(set(theirs) <= set(axes), "it reduces part of an axis")
                reduced.extend(ours)
        return _reduced(fn, x, tuple(reduced)).reshape(without(shape, axes))

    return x.reshape(shape).reduce(fn, axes), reshaped


@rule(numerics="exact")
def reduce_before_broadcast(fn: Fn, x: Tensor, shape: Shape, axes: Axes) -> Rewrite:
    """Copies along a kept axis are reduced once, and the maximum of copies is any of them."""

    def stretched() -> Tensor:
        copies = _copies(x, shape, axes)
        require(copies == 1 or (fn in _IDEMPOTENT and proved(copies > 0)), "each copy counts")
        return x.reduce(fn, axes).broadcast_to(without(shape, axes))

    return x.broadcast_to(shape).reduce(fn, axes), stretched


@rule(numerics="rounding")
def sum_of_copies(x: Tensor, shape: Shape, axes: Axes) -> Rewrite:
    """The sum of n copies of x is x · n."""

    def multiple() -> Tensor:
        copies = _copies(x, shape, axes)
        prefer(copies > 1, "no summed axis is repeated")
        count, result = scalar(copies, "int64").astype(x.dtype), without(shape, axes)
        return (out_of_sum(x.sum(axes), copies, result) * count).broadcast_to(result)

    return x.broadcast_to(shape).sum(axes), multiple


@rule(numerics="exact")
def reduce_before_pad(fn: Fn, x: Tensor, low: Shape, high: Shape, s: Scalar, axes: Axes) -> Rewrite:
    """Padding with the function's identity adds nothing to a reduction."""

    def padded() -> Tensor:
        require(number_of(s) == fn.identity(x.dtype), "the fill is not the function's identity")
        return pad(x.reduce(fn, axes), without(low, axes), without(high, axes), s)

    return pad(x, low, high, s).reduce(fn, axes), padded


@rule(numerics="exact", phase="explore")
def reduce_before_concat(fn: Fn, parts: Tensors, axis: int, axes: Axes) -> Rewrite:
    """Reduce each part, and then combine the results or concatenate them."""

    def by_parts() -> Tensor:
        results = [part.reduce(fn, axes) for part in parts]
        if axis not in axes:
            return concatenate(results, other_axes(parts[0].ndim, axes).index(axis))
        require_any_order(fn, parts[0])
        return reduce(partial(apply, fn), results)

    return concatenate([*parts], axis).reduce(fn, axes), by_parts


@rule(numerics="exact", examples=[Example("m1 m1", lambda a, b: concatenate([a, b, -a], 1).sum(1))])
def sum_of_stack(parts: Tensors, axis: int, axes: Axes) -> Rewrite:
    """stack([a, b, c]).sum(0) = a + b + c, early enough for a plan to factor it."""

    def added() -> Tensor:
        require(axes == (axis,) and all(x.shape[axis] == 1 for x in parts), "it is no stack")
        require_any_order(Fn.ADD, parts[0])
        layers = (x.reshape(without(x.shape, axes)) for x in parts)
        return from_zero(reduce(Tensor.__add__, layers))

    return concatenate([*parts], axis).sum(axes), added


@rule(numerics="rounding", trades_infinities=True)
def pull_constant_from_sum(x: Tensor, c: Constant, axes: Axes) -> Rewrite:
    """sum(x · c) = sum(x) · c, for a constant that does not vary along the sum."""

    def scaled() -> Tensor:
        factor = require_invariant(c, axes, "the factor varies along the sum")
        require_moderate(factor)
        return x.sum(axes) * factor.reshape(without(factor.shape, axes))

    return (x * c).sum(axes), scaled


@rule(numerics="exact", phase="explore")
def pull_scalar_from_extremum(fn: Fn, step: Fn, x: Tensor, s: Scalar, axes: Axes) -> Rewrite:
    """max(x + s) = max(x) + s, and max(x · s) = max(x) · s for s > 0: rounding keeps the order."""

    def afterwards() -> Tensor:
        require(fn in (Fn.MAX, Fn.MIN) and is_float(x) and x.size != 0, "no extremum of floats")
        number = number_of(s)
        rising = step is Fn.ADD or (step is Fn.MUL and number > 0)
        require(rising and math.isfinite(number), "the step does not keep the order")
        return apply(step, x.reduce(fn, axes), number)

    return apply(step, x, s).reduce(fn, axes), afterwards


@rule(numerics="exact")
def pull_root_from_minimum(x: Tensor, axes: Axes) -> Rewrite:
    """min(√x) = √min(x): the nearest point needs one root."""
    return sqrt(x).min(axes), sqrt(x.min(axes))


@rule(numerics="exact", phase="lower")
def sort_once(keys: ops.Sort, order: ops.Sort, x: Tensor) -> Rewrite:
    """sort(x) and argsort(x) are the two results of one pass."""

    def together() -> tuple[Tensor, ...]:
        require(keys.axis == order.axis, "they sort along different axes")
        require(order.positions and not keys.positions, "they are not a sort and its positions")
        return apply(ops.SortPairs(keys.axis), x).results

    return (apply(keys, x), apply(order, x)), together


def _reduced(fn: Fn, x: Tensor, axes: Axes) -> Tensor:
    return x.reduce(fn, axes) if axes else from_zero(x) if fn is Fn.ADD else x


def _copies(x: Tensor, shape: Shape, axes: Axes) -> int:
    """How many times `axes` repeat each element of x, once it is broadcast to `shape`."""
    return math.prod(shape[axis] for axis in axes if x.shape[axis] == 1)
