"""Normalisations. The standard's own functions for several take a variance that can cancel."""

import math
from typing import Literal

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.layers import per_channel
from tensoregg.frontend.onnx.operators.pooling import spatial_axes
from tensoregg.frontend.onnx.operators.reductions import norm
from tensoregg.frontend.onnx.table import Context, Flag, Ints, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.dtypes import is_float

# Float32 or float64, as the least precision of the statistics.
Stash = Literal[1, 11]


@operator("BatchNormalization", note="Training mode from opset 14.")
def batch_norm(
    x: Term,
    gain: Term,
    bias: Term,
    mean: Term,
    variance: Term,
    *,
    epsilon: float,
    momentum: float,
    spatial: Flag = 1,  # without it, the shape of the statistics says the same
    training_mode: Flag = 0,
) -> list[Term]:
    image = x[:, None] if x.ndim == 1 else x
    running = []
    if training_mode:
        seen = layers.moments(layers.widened(image), (0, *spatial_axes(image)))
        for old, new in zip((mean, variance), seen, strict=True):
            running.append(
                old * momentum + new.reshape(old.shape).astype(old.dtype) * (1 - momentum)
            )
        mean, variance = (moment.reshape(mean.shape) for moment in seen)
    y = layers.batch_norm(image, gain, bias, mean, variance, epsilon=epsilon)
    return [y.reshape(x.shape), *running]


@operator("LayerNormalization", unofficial=True)  # which ONNX Runtime has before opset 17
def layer_norm(
    x: Term,
    gain: Term,
    bias: Term | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Stash = 1,
    node: Context,
) -> list[Term]:
    axes, wide = range(x.axis(axis), x.ndim), stashed(x, stash_type)
    y = layers.standardize(wide, axes, epsilon).astype(x.dtype) * gain.broadcast_to(x.shape)
    y = y if bias is None else y + bias.broadcast_to(x.shape)
    if node.outputs == 1:
        return [y]
    mean, variance = layers.moments(wide, axes)
    statistics = mean, 1 / apply(Fn.SQRT, variance + epsilon)
    return [y, *(statistic.astype(dtype_of(stash_type)) for statistic in statistics)]


@operator("InstanceNormalization")
def instance_norm(x: Term, gain: Term, bias: Term, *, epsilon: float) -> Term:
    y = layers.standardize(x, spatial_axes(x), epsilon)
    return y * per_channel(gain, x) + per_channel(bias, x)


@operator("GroupNormalization")
def group_norm(
    x: Term,
    gain: Term,
    bias: Term,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: Stash = 1,
    node: Context,
) -> Term:
    if x.ndim < 2 or num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"the channels of {x.type} do not divide into {num_groups} groups")
    groups = x.reshape((x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    y = layers.standardize(stashed(groups, stash_type), 2, epsilon).astype(x.dtype)
    y = y if node.opset < 21 else y.reshape(x.shape)  # a gain for each group, or each channel
    return (y * per_channel(gain, y) + per_channel(bias, y)).reshape(x.shape)


@operator("MeanVarianceNormalization")
def mean_variance_norm(x: Term, *, axes: Ints, epsilon: float = 1e-9) -> Term:
    wide = layers.widened(x)
    mean, variance = layers.moments(wide, axes or range(x.ndim))
    return ((wide - mean) / (apply(Fn.SQRT, variance) + epsilon)).astype(x.dtype)


@operator("LpNormalization")
def unit_norm(x: Term, *, axis: int, p: Literal[1, 2]) -> Term:
    wide = layers.widened(x)
    length = norm(wide, (x.axis(axis),), p)
    return build.where(apply(Fn.EQ, length, 0), 0, wide / length).astype(x.dtype)


@operator("LRN")
def local_response_norm(x: Term, *, size: int, alpha: float, beta: float, bias: float) -> Term:
    wide, rest = layers.widened(x), (0,) * len(spatial_axes(x))
    squares = build.pad(wide * wide, (0, (size - 1) // 2, *rest), (0, size // 2, *rest))
    energy = build.windows(squares, [1], [size]).sum(-1)
    return (wide / (energy * (alpha / size) + bias) ** beta).astype(x.dtype)


def stashed(x: Term, stash_type: Stash) -> Term:
    stash = dtype_of(stash_type)
    return x.astype(stash) if is_float(x.dtype) and x.dtype < stash else x
