"""Pooling."""

import math
from typing import Unpack

from tensoregg.errors import ShapeError, UnsupportedError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.convolution import Geometry, sliding
from tensoregg.frontend.onnx.operators.reductions import norm, powers, root
from tensoregg.frontend.onnx.table import Context, Extents, Flag, operator
from tensoregg.frontend.positions import rows
from tensoregg.ir import Axes, Fn, Term, apply, build, scalar


@operator("MaxPool")
def max_pool(
    x: Term, *, storage_order: Flag = 0, node: Context, **geometry: Unpack[Geometry]
) -> list[Term]:
    window = sliding(x.shape, **geometry)
    y = layers.max_pool(x, window)
    if node.outputs == 1:
        return [y]
    values, offsets = window.over(x, 0), build.iota(x.size).reshape(x.shape)
    peak = y.reshape(y.shape + (1,) * len(window.sizes))
    wins = apply(Fn.EQ, values, peak) | apply(Fn.NE, values, values)
    first = build.where(wins, window.over(offsets, x.size), x.size).min(window.axes)
    if storage_order:
        order = (0, 1, *reversed(spatial_axes(x)))
        by_column = offsets.reshape(x.shape[axis] for axis in order).transpose(order)
        first = build.gather(rows(by_column, x.ndim), first)
    return [y, first]


@operator("AveragePool", note="No dilated window that overhangs with `count_include_pad`.")
def average_pool(x: Term, *, count_include_pad: Flag, **geometry: Unpack[Geometry]) -> Term:
    window = sliding(x.shape, **geometry)
    dilated = max(window.dilations) > 1
    if count_include_pad and dilated and any(window.overhang(x.shape[2:])):
        raise UnsupportedError(
            "with ceil_mode and count_include_pad, the standard's tests and ONNX Runtime disagree "
            "on the size of a dilated window that overhangs. Pad the input in a node of its own."
        )
    return layers.average_pool(x, window, count_padding=bool(count_include_pad))


@operator("LpPool")
def norm_pool(x: Term, *, p: int, **geometry: Unpack[Geometry]) -> Term:
    window = sliding(x.shape, **geometry)
    return root(window.over(powers(layers.widened(x), p), 0).sum(window.axes), p).astype(x.dtype)


@operator("MaxUnpool")
def max_unpool(
    x: Term, offsets: Term, output_shape: Extents = (), **geometry: Unpack[Geometry]
) -> Term:
    window = sliding(x.shape, **geometry)
    axes = zip(x.shape[2:], window.strides, window.spans, window.low, window.high, strict=True)
    extents = ((n - 1) * stride + span - low - high for n, stride, span, low, high in axes)
    shape = output_shape or (*x.shape[:2], *extents)
    empty = scalar(0, x.dtype, (math.prod(shape),))
    return build.scatter(empty, rows(offsets, offsets.ndim), rows(x, x.ndim)).reshape(shape)


def spatial_axes(x: Term) -> Axes:
    if x.ndim < 2:
        raise ShapeError(f"it needs an image of shape [n, c, ...], but got {x.type}")
    return tuple(range(2, x.ndim))


@operator("GlobalAveragePool")
def global_average_pool(x: Term) -> Term:
    return layers.mean(x, spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Term) -> Term:
    return x.max(spatial_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_norm_pool(x: Term, *, p: int) -> Term:
    return norm(layers.widened(x), spatial_axes(x), p).astype(x.dtype)
