"""Sliding windows and running sums that do not start afresh at each position."""

import math

from tensoregg.rules.conditions import require_any_order, resized
from tensoregg.rules.dsl import *

# Windows of up to this many elements are written out. Longer ones are made of such.
MAX_SHORT_WINDOW = 7
# From this length on, that beats one pass over each window.
MIN_LONG_WINDOW = 16
# A function of windows has at most so many steps, counted on every path.
MAX_MAPS = 32


def _short_windows(x: Tensor) -> Tensor:
    return apply(ops.Windows((0,), (3,), (2,), (1,)), x)


def _long_windows(x: Tensor) -> Tensor:
    return apply(ops.Windows((0,), (11,), (1,), (2,)), x)


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("9m", lambda x: _long_windows(concatenate([x, -x[:7], x], 0)).sum(2)),
        Example("99", lambda x: apply(ops.Windows((0, 1), (5, 4), (2, 1), (1, 2)), x).max((2, 3))),
    ],
)
def windows_of_windows(fn: Fn, windows: ops.Windows, x: Tensor, axes: Axes) -> Rewrite:
    """A long window is a few shorter ones end to end, each of which its neighbours share.

    Unlike a difference of running sums, this cancels nothing, and serves for maxima too.
    """

    def shared() -> Tensor:
        require(axes == tuple(range(x.ndim, x.ndim + len(windows.axes))), "it is not a pooling")
        require_any_order(fn, x)
        settings = windows.axes, windows.sizes, windows.strides, windows.dilations
        overlap = max((k // stride for _, k, stride, _ in zip(*settings, strict=True)), default=0)
        prefer(overlap >= MIN_LONG_WINDOW, "the windows share little")
        y = x
        for axis, size, stride, dilation in zip(*settings, strict=True):
            y = _along(_running(fn, y, axis, int(size), dilation), axis, slice(None, None, stride))
        return y

    return apply(windows, x).reduce(fn, axes), shared


@rule(
    numerics="exact",
    phase="plan",
    examples=[Example("9m 9m", lambda x, y: (_short_windows(x) * -_short_windows(y) + 2).max(2))],
)
def map_before_windows(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """f(windows(x), windows(y)) = windows(f(x, y)), under a reduction that can then share work."""

    def mapped() -> Tensor:
        maps, leaves = [x], list[Tensor]()
        for y in maps:
            require(isinstance(y.op, ops.Map | ops.Cast), "it is no function of windows")
            require(len(maps) <= MAX_MAPS, "the function is long")
            varying = (arg for arg in y.args if not isinstance(arg.op, ops.Scalar))
            for arg in varying:
                (leaves if isinstance(arg.op, ops.Windows) else maps).append(arg)
        new = {y: y.args[0] for y in leaves}
        require(len({(y.op, new[y].shape) for y in leaves}) == 1, "the windows differ")
        shape = new[leaves[0]].shape
        prefer(math.prod(shape) < x.size, "the windows do not overlap")
        for y in reversed(maps):
            operands = (new.get(arg) or resized(arg, shape) for arg in y.args)
            new[y] = apply(y.op, *operands)
        return apply(leaves[0].op, new[x]).reduce(fn, axes)

    return x.reduce(fn, axes), mapped


@rule(numerics="rounding", trades_infinities=True, phase="plan")
def box_filter_to_windows(conv: ops.Conv, x: Tensor, w: Constant) -> Rewrite:
    """A depthwise kernel whose weights are all equal sums a window, and scales that."""

    def summed() -> Tensor:
        kernel, inputs, outputs = conv.filter_shape(w.shape)
        require(inputs == 1 and outputs == conv.groups, "it mixes or multiplies channels")
        prefer(max(kernel) >= MIN_LONG_WINDOW, "the kernel is short")
        weight = number_of(number) if (number := as_scalar(w)) else math.nan
        require(math.isfinite(weight), "the weights are not one finite number")
        windows = apply(conv.windows(kernel), pad(x, *conv.padding()))
        return windows.sum(range(x.ndim, windows.ndim)) * weight

    return apply(conv, x, w), summed


@rule(numerics="rounding", phase="plan")
def end_of_scan(op: ops.Slice, scan: ops.Scan, x: Tensor) -> Rewrite:
    """One element of a running sum is the sum up to there, but for the sign of a zero."""

    def reduced() -> Tensor:
        spans = op.spans
        require(spans[scan.axis].count == 1, "several elements are read")
        require_any_order(scan.fn, x)
        spans[scan.axis] = Span(spans[scan.axis].start + 1)
        return x.select(spans).reduce(scan.fn, scan.axis, keepdims=True)

    return apply(op, apply(scan, x)), reduced


def _along(x: Tensor, axis: int, key: slice) -> Tensor:
    return x[(*[slice(None)] * axis, key)]


def _running(fn: Fn, x: Tensor, axis: int, size: int, dilation: int) -> Tensor:
    """`fn` over every window, by the digits of `size` in a mixed radix."""
    count, start, parts = x.shape[axis] - (size - 1) * dilation, 0, []

    def over(x: Tensor, taps: int) -> Tensor:
        return apply(ops.Windows((axis,), (taps,), (1,), (dilation,)), x).reduce(fn, -1)

    while size:
        radices = range(MAX_SHORT_WINDOW, 1, -1) if size > MAX_SHORT_WINDOW else [size + 1]
        radix = min(radices, key=lambda radix: size % radix + 1 / radix)
        size, digit = divmod(size, radix)
        if digit:
            parts.append(_along(over(x, digit), axis, slice(start, start + count)))
        if size:
            x, start, dilation = over(x, radix), start + digit * dilation, dilation * radix
    total = parts.pop()
    for part in parts:
        total = apply(fn, total, part)
    return total
