"""ATen's contractions and the layers of networks. `None` stands for a result that we lack."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensoregg.frontend import layers
from tensoregg.ir import Fn, Shape, Term, apply, build, scalar
from tensoregg.ir.types import replaced


def _each(values: Sequence[int], rank: int) -> Shape:
    """A setting for each spatial axis, where one may stand for all."""
    return tuple(values) * rank if len(values) == 1 else tuple(values)


def _addmm(bias: Term, a: Term, b: Term, *, beta: float = 1, alpha: float = 1) -> Term:
    product = a @ b if alpha == 1 else (a @ b) * alpha
    return product if beta == 0 else product + (bias if beta == 1 else bias * beta)


def _convolution(
    x: Term,
    w: Term,
    bias: Term | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Term:
    settings = (stride, padding, dilation, output_padding)
    strides, low, dilations, extra = (_each(values, w.ndim - 2) for values in settings)
    high = [pad - more for pad, more in zip(low, extra, strict=True)] if transposed else low
    convolve = layers.conv_transpose if transposed else build.conv
    y = convolve(x, w, strides=strides, dilations=dilations, low=low, high=high, groups=groups)
    return layers.biased(y, bias)


def _sliding(
    rank: int,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
) -> layers.Sliding:
    settings = (size, stride or size, dilation, padding, padding)
    sizes, strides, dilations, low, high = (_each(values, rank) for values in settings)
    return layers.Sliding(sizes, strides, dilations, low, high, ceil_mode)


def _max_pool(rank: int, x: Term, *settings: Any) -> tuple[Term, Term]:
    window, image = _sliding(rank, *settings), x.shape[-rank:]
    places = window.over(build.iota(math.prod(image)).reshape(image), -1)
    return (peak := layers.max_pool(x, window)), _winners(window.over(x, 0), places, peak)


def _adaptive_max_pool(x: Term, counts: Sequence[int]) -> tuple[Term, Term]:
    """Windows differ in size, so a short one reads its last element again."""
    rank, image = len(counts), x.shape[-len(counts) :]
    places = build.iota(math.prod(image)).reshape(image)
    for extent, count in zip(image, counts, strict=True):  # each adds an axis, after the image's
        x, places = (_binned(t, -rank, extent, count) for t in (x, places))
    return (peak := x.max(range(-rank, 0))), _winners(x, places, peak)


def _binned(x: Term, axis: int, extent: int, count: int) -> Term:
    """`x` with one window for each of `count` places along `axis`, and their elements last."""
    axis = x.axis(axis)
    if count == 1 or extent % count == 0:
        return x.reshape(replaced(x.shape, axis, count, extent // count)).moveaxis(axis + 1, -1)
    starts = build.iota(count)[:, None] * extent
    lasts = (starts + (extent - 1)) // count
    taken = build.minimum(starts // count + build.iota(extent // count + 2), lasts)
    return build.gather(x, taken, axis).moveaxis(axis + 1, -1)


def _winners(windows: Term, places: Term, peak: Term) -> Term:
    """The place of each window's first greatest element, or of its last NaN. Padding's is -1."""
    axes, is_real = range(peak.ndim, windows.ndim), places >= 0
    is_peak = apply(Fn.EQ, windows, peak.reshape(peak.shape + (1,) * len(axes)))
    first = build.where(is_peak & is_real, places, np.iinfo(np.int64).max).min(axes)
    last_nan = build.where(apply(Fn.NE, windows, windows), places, -1).max(axes)
    return build.where(last_nan >= 0, last_nan, first)


def _average_pool(
    rank: int,
    x: Term,
    size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Term:
    window = _sliding(rank, size, stride, padding, ceil_mode=ceil_mode)
    if divisor is not None:
        return window.over(layers.widened(x), 0).sum(window.axes) / divisor
    return layers.average_pool(x, window, count_padding=count_include_pad)


def _batch_norm(
    x: Term, gain: Term | None, bias: Term | None, mean: Term, variance: Term, _: float, eps: float
) -> tuple[Term, None, None]:
    gain, bias = gain or scalar(1, x.dtype, mean.shape), bias or scalar(0, x.dtype, mean.shape)
    return layers.batch_norm(x, gain, bias, mean, variance, epsilon=eps), None, None


def _instance_norm(
    x: Term, gain: Term | None, bias: Term | None, training: bool, momentum: float, eps: float
) -> tuple[Term, None, None]:
    """Batch norm by the batch's own statistics, which is how instance norm arrives."""
    y = layers.standardize(x, (0, *range(2, x.ndim)), eps)
    y = y if gain is None else y * layers.per_channel(gain.astype(y.dtype), y)
    return y if bias is None else y + layers.per_channel(bias.astype(y.dtype), y), None, None


def _layer_norm(
    x: Term, shape: Sequence[int], gain: Term | None, bias: Term | None, eps: float
) -> tuple[Term, None, None]:
    x = layers.widened(x)
    gain, bias = (p and p.astype(x.dtype) for p in (gain, bias))
    return layers.layer_norm(x, gain, bias, axes=range(-len(shape), 0), epsilon=eps), None, None


def _normalized(layer: Callable[..., Term], x: Term, dim: int, to_float: bool) -> Term:
    return layer(layers.widened(x), dim if x.ndim else ())


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), Term.__matmul__),
    "addmm": _addmm,
    "convolution": _convolution,
    "max_pool2d_with_indices": partial(_max_pool, 2),
    "max_pool3d_with_indices": partial(_max_pool, 3),
    **dict.fromkeys(("adaptive_max_pool2d", "adaptive_max_pool3d"), _adaptive_max_pool),
    "avg_pool2d": partial(_average_pool, 2),
    "avg_pool3d": partial(_average_pool, 3),
    "_native_batch_norm_legit_no_training": _batch_norm,
    "_native_batch_norm_legit": _instance_norm,
    "native_layer_norm": _layer_norm,
    "_softmax": partial(_normalized, layers.softmax),
    "_log_softmax": partial(_normalized, layers.log_softmax),
    "gelu": lambda x, *, approximate="none": layers.gelu(x, approximate=approximate == "tanh"),
}
