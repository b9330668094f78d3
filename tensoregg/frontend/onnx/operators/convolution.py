"""Convolutions, and the geometry of a sliding window, which pooling shares."""

import math
from dataclasses import replace
from typing import Literal, TypedDict, Unpack

from tensoregg.errors import ModelError, ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.layers import Sliding
from tensoregg.frontend.onnx.table import Extents, Flag, Ints, operator
from tensoregg.frontend.positions import rows
from tensoregg.ir import Fn, Shape, Term, build, scalar

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", ""]


class Geometry(TypedDict, total=False):
    """The attributes that place a window. A node may have those that its schema lists."""

    kernel_shape: Ints
    strides: Ints
    dilations: Ints
    pads: Ints
    auto_pad: AutoPad
    ceil_mode: Flag


def sliding(
    image: Shape,
    kernel_shape: Ints,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: Flag = 0,
) -> Sliding:
    """The window that a node's attributes describe, over an image of shape [n, c, *space]."""
    if len(image) != (rank := len(kernel_shape)) + 2:
        raise ShapeError(
            f"a kernel of shape {kernel_shape} needs an image of {rank + 2} axes: {image}"
        )
    if any(pads) and auto_pad not in ("NOTSET", ""):
        raise ModelError(f"it has both pads={pads} and auto_pad={auto_pad!r}. Remove one.")
    ones, pads = (1,) * rank, pads or (0,) * (2 * rank)
    low, high = pads[:rank], pads[rank:]
    window = Sliding(kernel_shape, strides or ones, dilations or ones, low, high, bool(ceil_mode))
    if not auto_pad.startswith("SAME"):
        return window
    low, high = _halves(window.same_padding(image[2:]), auto_pad)
    return replace(window, low=low, high=high)


def _halves(totals: list[int], auto_pad: AutoPad) -> tuple[Ints, Ints]:
    lesser, greater = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
    return (lesser, greater) if auto_pad == "SAME_UPPER" else (greater, lesser)


def window_of(x: Term, w: Term, geometry: Geometry) -> Sliding:
    if (stated := geometry.get("kernel_shape")) and stated != w.shape[2:]:
        raise ShapeError(f"kernel_shape={stated} is not that of the weights {w.type}")
    return sliding(x.shape, **geometry | {"kernel_shape": w.shape[2:]})


@operator("Conv")
def conv(
    x: Term, w: Term, bias: Term | None = None, *, group: int, **geometry: Unpack[Geometry]
) -> Term:
    return layers.biased(build.conv(x, w, **window_of(x, w, geometry).settings, groups=group), bias)


@operator("ConvTranspose")
def conv_transpose(
    x: Term,
    w: Term,
    bias: Term | None = None,
    *,
    group: int,
    output_padding: Ints = (),
    output_shape: Ints = (),
    **geometry: Unpack[Geometry],
) -> Term:
    window, auto_pad = window_of(x, w, geometry), geometry["auto_pad"]
    low, high, extra = window.low, window.high, output_padding or (0,) * (x.ndim - 2)
    if output_shape or auto_pad.startswith("SAME"):
        axes = list(zip(x.shape[2:], window.strides, window.spans, extra, strict=True))
        wanted = output_shape[-len(axes) :] or [n * stride for n, stride, _, _ in axes]
        full = [(n - 1) * stride + span + more for n, stride, span, more in axes]
        surplus = [have - want for have, want in zip(full, wanted, strict=True)]
        low, _ = _halves([max(n, 0) for n in surplus], auto_pad)
        high = tuple(total - before for total, before in zip(surplus, low, strict=True))
    cuts = {"low": low, "high": [cut - more for cut, more in zip(high, extra, strict=True)]}
    return layers.biased(layers.conv_transpose(x, w, **window.settings | cuts, groups=group), bias)


@operator("Col2Im")
def columns_to_image(
    columns: Term, image_shape: Extents, block_shape: Ints, **geometry: Unpack[Geometry]
) -> Term:
    batch, depth, _ = columns.shape
    channels, size = depth // math.prod(block_shape), math.prod(image_shape)
    window = sliding((batch, channels, *image_shape), **geometry | {"kernel_shape": block_shape})
    # What falls on the padding is summed into one place past the end.
    places = window.over(build.iota(size).reshape(image_shape), size)
    blocks = columns.reshape((batch * channels, math.prod(block_shape), columns.shape[2]))
    image = build.scatter(
        scalar(0, columns.dtype, (size + 1, batch * channels)),
        rows(places, places.ndim),
        rows(blocks.transpose((2, 1, 0)), 2),
        Fn.ADD,
    )
    return image[:size].mT.reshape((batch, channels, *image_shape))
