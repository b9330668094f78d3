"""Pads, scales and biases folded into a convolution or a matrix product, and so batch norm."""

from dataclasses import replace

from tensoregg.rules.conditions import (
    merged_shift,
    prefer_effective,
    prefer_nonzero,
    require_invariant,
    require_moderate,
    require_rounded,
    scaled_shift,
)
from tensoregg.rules.dsl import *


@rule(numerics="exact")
def fold_pad_into_conv(conv: ops.Conv, x: Tensor, low: Shape, high: Shape, w: Tensor) -> Rewrite:
    """Zeros around an image are the convolution's own padding."""

    def padded() -> Tensor:
        axes = conv.spatial_axes
        require(not any(without(low, axes) + without(high, axes)), "it pads batch or channels")
        before = tuple(map(sum, zip(conv.low, picked(low, axes), strict=True)))
        after = tuple(map(sum, zip(conv.high, picked(high, axes), strict=True)))
        return apply(replace(conv, low=before, high=after), x, w)

    return apply(conv, pad(x, low, high, 0), w), padded


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_after_conv(conv: ops.Conv, x: Tensor, w: Constant, s: Constant) -> Rewrite:
    """conv(x, w) · s = conv(x, w · s), for a scale of each output channel."""
    return apply(conv, x, w) * s, lambda: apply(conv, x, _scale_filters(conv, w, s))


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_after_conv_bias(
    conv: ops.Conv, x: Tensor, w: Constant, b: Constant, s: Constant
) -> Rewrite:
    """(conv(x, w) + b) · s = conv(x, w · s) + b · s"""

    def folded() -> Tensor:
        return apply(conv, x, _scale_filters(conv, w, s)) + scaled_shift(b, s)

    return (apply(conv, x, w) + b) * s, folded


@rule(numerics="rounding")
def merge_conv_biases(conv: ops.Conv, x: Tensor, w: Tensor, a: Constant, b: Constant) -> Rewrite:
    """(conv(x, w) + a) + b = conv(x, w) + (a + b)"""
    y = apply(conv, x, w)
    return (y + a) + b, lambda: y + merged_shift(a, b)


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_before_conv(conv: ops.Conv, x: Tensor, s: Constant, w: Constant) -> Rewrite:
    """conv(x · s, w) = conv(x, w · s), for a scale of each input channel."""
    return apply(conv, x * s, w), lambda: apply(
        conv, x, _scale_inputs(conv, w, _per_channel(conv, s))
    )


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def fold_gate_before_conv(conv: ops.Conv, x: Tensor, g: Tensor, shape: Shape, w: Tensor) -> Rewrite:
    """conv(x · g, w) = conv(x, w · g), for gates found at run time, as in squeeze-and-excite."""

    def folded() -> Tensor:
        require(
            g.size == g.shape[conv.channel_axis] == shape[conv.channel_axis],
            "the gate is not one for a channel",
        )
        prefer(conv.channels_last and w.size < x.size, "the image is the cheaper to scale")
        return apply(conv, x, _scale_inputs(conv, w, g))

    return apply(conv, x * g.broadcast_to(shape), w), folded


@rule(numerics="rounding", trades_infinities=True)
def fold_bias_before_conv(
    conv: ops.Conv, x: Tensor, s: Constant, b: Constant, w: Constant
) -> Rewrite:
    """conv(x · s + b, w) = conv(x · s, w) + conv(b, w), where no padding breaks b's pattern."""

    def folded() -> Tensor:
        require(not any(conv.low + conv.high), "the padding is not shifted")
        require_rounded(s)
        prefer_effective(Fn.ADD, b)
        bias = require_invariant(b, (0, *conv.spatial_axes), "the bias is not one for a channel")
        spans = conv.windows(conv.filter_shape(w.shape)[0]).spans
        channels = b.shape[conv.channel_axis]
        patch = (1, *spans, channels) if conv.channels_last else (1, channels, *spans)
        return apply(conv, x * s, w) + apply(conv, bias.broadcast_to(patch), w)

    return apply(conv, x * s + b, w), folded


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_after_matmul(a: Tensor, b: Tensor, s: Constant) -> Rewrite:
    """(a @ b) · s = a @ (b · s), for a scale of each column."""
    return (a @ b) * s, lambda: a @ _scale_columns(b, s)


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_after_matmul_bias(a: Tensor, w: Constant, b: Constant, s: Constant) -> Rewrite:
    """(a @ w + b) · s = a @ (w · s) + b · s"""
    return (a @ w + b) * s, lambda: a @ _scale_columns(w, s) + scaled_shift(b, s)


@rule(numerics="rounding")
def merge_matmul_biases(x: Tensor, w: Tensor, a: Constant, b: Constant) -> Rewrite:
    """(x @ w + a) + b = x @ w + (a + b)"""
    return (x @ w + a) + b, lambda: x @ w + merged_shift(a, b)


@rule(numerics="rounding", trades_infinities=True)
def fold_row_scale_after_matmul(a: Tensor, b: Tensor, s: Constant) -> Rewrite:
    """(a @ b) · s = (a · s) @ b, for a scale of each row."""

    def folded() -> Tensor:
        prefer(a.is_constant or not b.is_constant, "the scale folds into the other operand")
        prefer_effective(Fn.MUL, s)
        prefer_nonzero(a)
        require_moderate(s)
        return (a * require_invariant(s, (s.ndim - 1,), "the scale varies along a row")) @ b

    return (a @ b) * s, folded


@rule(numerics="rounding", trades_infinities=True)
def fold_scale_before_matmul(a: Tensor, s: Constant, w: Constant) -> Rewrite:
    """(a · s) @ w = a @ (sᵀ · w), for a scale of each column of a."""

    def folded() -> Tensor:
        prefer_effective(Fn.MUL, s)
        prefer_nonzero(w)
        return a @ (w * require_invariant(s, (s.ndim - 2,), "the scale varies down a column").mT)

    return (a * s) @ w, folded


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def fold_gate_before_matmul(a: Tensor, g: Tensor, shape: Shape, b: Tensor) -> Rewrite:
    """(a · g) @ b = a @ (gᵀ · b), for a scale of each column of a that is found at run time."""

    def folded() -> Tensor:
        require(g.shape[-2] == 1, "the scale varies down a column")
        prefer(b.size < a.size, "the left operand is the cheaper to scale")
        return a @ (b * g.mT)

    return (a * g.broadcast_to(shape)) @ b, folded


def _per_channel(conv: ops.Conv, s: Tensor) -> Tensor:
    """The vector that `s` repeats over an image."""
    prefer_effective(Fn.MUL, s)
    core = require_invariant(s, (0, *conv.spatial_axes), "the scale is not one for a channel")
    return core.reshape((-1,)).broadcast_to((s.shape[conv.channel_axis],))


def _scale_filters(conv: ops.Conv, w: Tensor, s: Tensor) -> Tensor:
    prefer_nonzero(w)
    ones = () if conv.channels_last else (1,) * (w.ndim - 1)
    return w * _per_channel(conv, s).reshape((-1, *ones))


def _scale_inputs(conv: ops.Conv, w: Tensor, scales: Tensor) -> Tensor:
    prefer_nonzero(w)
    _, inputs, outputs = conv.filter_shape(w.shape)
    if conv.groups > 1:
        grouped = scales.reshape((conv.groups, 1, inputs))
        scales = grouped.broadcast_to((conv.groups, outputs // conv.groups, inputs))
    scales = scales.reshape((-1, inputs))
    return w * (scales.mT if conv.channels_last else scales[(..., *[None] * conv.rank)])


def _scale_columns(b: Tensor, s: Tensor) -> Tensor:
    prefer_effective(Fn.MUL, s)
    prefer_nonzero(b)
    if not b.is_constant:
        require_moderate(s)
    return b * require_invariant(s, (s.ndim - 2,), "the scale varies down a column")
