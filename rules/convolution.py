"""Convolutions as matrix products, and as smaller convolutions."""

import math
from dataclasses import replace

import numpy as np

from tensoregg.rules.conditions import is_float, prefer_siblings
from tensoregg.rules.dsl import *

# A kernel is rank one if each element is within this many roundings of the product of its factors.
RANK_ONE_ROUNDINGS = 4


@rule(numerics="exact", phase="lower")
def pointwise_conv_to_matmul(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 1x1 convolution is a matrix product; with strides, of a slice."""

    def product() -> Tensor:
        require(set(_kernel(conv, w)) == {1}, "the kernel is not 1x1")
        steps = [slice(None, None, stride) for stride in conv.strides]
        pixels = _padded(conv, x)[
            (..., *steps, slice(None)) if conv.channels_last else (..., *steps)
        ]
        return _times_filters(conv, pixels, w, _result_shape(conv, x, w))

    return apply(conv, x, w), product


@rule(numerics="exact", phase="lower")
def patch_conv_to_matmul(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """Where the stride is the kernel's size, patches tile the image: reshape it, and multiply."""

    def product() -> Tensor:
        kernel, shape, rank = _kernel(conv, w), _result_shape(conv, x, w), conv.rank
        require(kernel == conv.strides and set(conv.dilations) == {1}, "patches do not tile")
        prefer(math.prod(kernel) > 1, "the kernel is 1x1")
        tiles = list(zip(picked(shape, conv.spatial_axes), kernel, strict=True))
        image, first = _padded(conv, x), conv.spatial_axes[0]
        extents = (*x.shape[:first], *(count * k for count, k in tiles), *x.shape[first + rank :])
        covered = image.select(map(Span, extents))
        split = covered.reshape((*x.shape[:first], *sum(tiles, ()), *x.shape[first + rank :]))
        across, within = (range(first + i, first + 2 * rank, 2) for i in (0, 1))
        order = (0, *across, *within, -1) if conv.channels_last else (0, 1, *within, *across)
        return _times_filters(conv, split.transpose(order), w, shape)

    return apply(conv, x, w), product


@rule(numerics="exact", phase="lower")
def im2col(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A convolution is the product of its filters with a matrix of the image's patches."""

    def product() -> Tensor:
        kernel = _kernel(conv, w)
        prefer(math.prod(kernel) > 1 and kernel != conv.strides, "a reshape makes the patches")
        windows = apply(conv.windows(kernel), _padded(conv, x))
        across, within = conv.spatial_axes, range(x.ndim, windows.ndim)
        order = (
            (0, *across, *within, x.ndim - 1) if conv.channels_last else (0, 1, *within, *across)
        )
        return _times_filters(conv, windows.transpose(order), w, _result_shape(conv, x, w))

    return apply(conv, x, w), product


@rule(numerics="exact", phase="lower")
def conv_to_rows(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 2-D convolution is a 1-D one of each output row, with the kernel's rows as channels."""

    def along_rows() -> Tensor:
        rows = _rows(conv, x, w)
        (_, width), inputs, outputs = conv.filter_shape(w.shape)
        tall = rows.shape[-1]
        if conv.channels_last:
            stacked = rows.reshape((*rows.shape[:3], x.shape[3] * tall))
            filters = w.moveaxis(0, 2).reshape((width, inputs * tall, outputs))
        else:
            stacked = rows.moveaxis(4, 2).reshape((x.shape[0], -1, *rows.shape[2:4]))
            filters = w.reshape((outputs, inputs * tall, width))
        return _conv_each_row(conv, stacked, filters)

    return apply(conv, x, w), along_rows


@rule(numerics="rounding", phase="lower")
def depthwise_conv_to_rows(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A 2-D depthwise convolution is a sum of 1-D ones, one for each row of the kernel."""

    def sum_of_rows() -> Tensor:
        prefer(conv.filter_shape(w.shape)[1] == 1, "it is not depthwise")
        rows = _rows(conv, x, w)
        first, *rest = (
            _conv_each_row(conv, rows[..., i], w[i] if conv.channels_last else w[:, :, i])
            for i in range(rows.shape[-1])
        )
        return sum(rest, first)

    return apply(conv, x, w), sum_of_rows


@rule(numerics="rounding", trades_infinities=True, phase="lower")
def separate_conv(conv: ops.Conv, x: Tensor, w: Constant) -> Rewrite:
    """A depthwise kernel that is a column times a row is a pass down and then a pass across."""

    def two_passes() -> Tensor:
        kernel, inputs, outputs = conv.filter_shape(w.shape)
        require(conv.rank == 2 and inputs == 1 and is_float(w), "it is no 2-D depthwise of floats")
        prefer(min(kernel) > 1, "the kernel is one row or one column")
        to_first = (3, 2, 0, 1) if conv.channels_last else (0, 1, 2, 3)
        column, row = (
            constant(factor).transpose(inverse(to_first))
            for factor in _rank_one_factors(value_of(w).transpose(to_first))
        )
        down = apply(_only_axis(conv, 0), x, column)
        return apply(replace(_only_axis(conv, 1), groups=outputs), down, row)

    return apply(conv, x, w), two_passes


@rule(numerics="exact", phase="lower")
def merge_sibling_convs(conv: ops.Conv, x: Tensor, v: Constant, w: Constant) -> Rewrite:
    """Two like convolutions of one image are slices of one with both sets of filters."""

    def slices() -> tuple[Tensor, Tensor]:
        require(conv.groups == 1, "they are grouped")
        require(_kernel(conv, v) == _kernel(conv, w), "their kernels differ in size")
        prefer_siblings(v, w)
        both = apply(conv, x, concatenate([v, w], -1 if conv.channels_last else 0))
        lead, cut = [slice(None)] * conv.channel_axis, conv.filter_shape(v.shape)[2]
        return both[(*lead, slice(cut))], both[(*lead, slice(cut, None))]

    return (apply(conv, x, v), apply(conv, x, w)), slices


def _kernel(conv: ops.Conv, w: Tensor) -> Shape:
    return conv.filter_shape(w.shape)[0]


def _result_shape(conv: ops.Conv, x: Tensor, w: Tensor) -> Shape:
    return apply(conv, x, w).shape


def _padded(conv: ops.Conv, x: Tensor) -> Tensor:
    return pad(x, *conv.padding())


def _times_filters(conv: ops.Conv, patches: Tensor, w: Tensor, shape: Shape) -> Tensor:
    """`patches` is [n, *positions, *kernel, c], or channels first [n, c, *kernel, *positions]."""
    require(conv.groups == 1, "it is grouped")
    kernel, inputs, outputs = conv.filter_shape(w.shape)
    batch, depth = shape[0], inputs * math.prod(kernel)
    positions = math.prod(picked(shape, conv.spatial_axes))
    if conv.channels_last:
        product = patches.reshape((batch * positions, depth)) @ w.reshape((depth, outputs))
    else:
        lead = () if batch == 1 else (batch,)
        product = w.reshape((outputs, depth)) @ patches.reshape((*lead, depth, positions))
    return product.reshape(shape)


def _only_axis(conv: ops.Conv, axis: int) -> ops.Conv:
    """The 2-D convolution with its strides, dilations and padding along `axis` alone."""

    def kept(values: Shape, neutral: int) -> Shape:
        return replaced(values, 1 - axis, neutral)

    steps = kept(conv.strides, 1), kept(conv.dilations, 1)
    return ops.Conv(*steps, kept(conv.low, 0), kept(conv.high, 0), conv.groups, conv.channels_last)


def _rows(conv: ops.Conv, x: Tensor, w: Tensor) -> Tensor:
    """For each output row, the image's rows under the kernel, along a new last axis."""
    require(conv.rank == 2 and 0 not in x.shape + w.shape, "it is no 2-D convolution")
    tall = _kernel(conv, w)[0]
    prefer(tall > 1, "the kernel is one row")
    down = ops.Windows(conv.spatial_axes[:1], (tall,), conv.strides[:1], conv.dilations[:1])
    return apply(down, _padded(_only_axis(conv, 0), x))


def _conv_each_row(conv: ops.Conv, image: Tensor, filters: Tensor) -> Tensor:
    """The 1-D convolution of every row of `image`, with `conv`'s settings for the width."""
    across = (conv.strides[1:], conv.dilations[1:], conv.low[1:], conv.high[1:])
    axis = conv.spatial_axes[0]
    rows = image.moveaxis(axis, 1)
    op = ops.Conv(*across, conv.groups, conv.channels_last)
    y = apply(op, rows.reshape((-1, *rows.shape[2:])), filters)
    return y.reshape((*rows.shape[:2], *y.shape[1:])).moveaxis(1, axis)


def _rank_one_factors(filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For filters [o, 1, h, w], the column [o, 1, h, 1] and the row [o, 1, 1, w] of each."""
    i = abs(filters).max(3, keepdims=True).argmax(2, keepdims=True)
    row = np.take_along_axis(filters, i, 2)
    j = abs(row).argmax(3, keepdims=True)
    column, pivot = np.take_along_axis(filters, j, 3), np.take_along_axis(row, j, 3)
    row = row / np.where(pivot == 0, 1, pivot)
    tolerance = RANK_ONE_ROUNDINGS * float_limits(filters.dtype).eps * abs(filters)
    require((abs(column * row - filters) <= tolerance).all(), "a kernel is not of rank one")
    return column, row
