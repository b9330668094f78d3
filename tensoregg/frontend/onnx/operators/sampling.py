"""Images read at positions that are data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product
from typing import Literal, Unpack

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators.arithmetic import in_floats
from tensoregg.frontend.onnx.operators.convolution import Geometry, window_of
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.frontend.positions import coordinates, is_shaped, raveled, rows
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import INT64

_Padding = Literal["zeros", "border", "reflection"]

# Keys's cubic, with the coefficient that the standard fixes for GridSample.
_CUBIC = -0.75


@dataclass(frozen=True)
class Tap:
    """A whole position on one axis, as a float, and its weight. Outside the image lie zeros."""

    position: Term
    weight: Term


def linear_taps(x: Term) -> list[Tap]:
    below = apply(Fn.FLOOR, x)
    return [Tap(below, 1 - (x - below)), Tap(below + 1, x - below)]


def _cubic_taps(x: Term) -> list[Tap]:
    def near(d: Term) -> Term:
        return (d * (_CUBIC + 2) - (_CUBIC + 3)) * d * d + 1

    def far(d: Term) -> Term:
        return (((d - 5) * d + 8) * d - 4) * _CUBIC

    below = apply(Fn.FLOOR, x)
    t = x - below
    weights = far(t + 1), near(t), near(1 - t), far(2 - t)
    return [Tap(below + step, weight) for step, weight in enumerate(weights, -1)]


def corners(images: Term, item: Term, taps: Sequence[Sequence[Tap]]) -> Iterator[Term]:
    """The weighted pixels of images [n, c, *space] at one tap of each axis, with channels last."""
    extents, pixels = images.shape[2:], rows(images.moveaxis(1, -1), images.ndim - 1)
    for corner in product(*taps):
        axes = list(zip(corner, extents, strict=True))
        within = [(tap.position >= 0) & (tap.position < extent) for tap, extent in axes]
        position = [
            build.where(ok, tap.position, 0) for ok, tap in zip(within, corner, strict=True)
        ]
        offset = raveled([item, *(p.astype(INT64) for p in position)], (images.shape[0], *extents))
        pixel = build.where(
            reduce(Term.__and__, within)[..., None], build.gather(pixels, offset), 0
        )
        yield pixel * reduce(Term.__mul__, (tap.weight for tap in corner))[..., None]


@operator("GridSample")
def grid_sample(
    x: Term,
    grid: Term,
    *,
    mode: Literal["nearest", "linear", "cubic", "bilinear", "bicubic"],
    padding_mode: _Padding,
    align_corners: Flag,
) -> Term:
    if grid.ndim != x.ndim or not is_shaped(grid, (x.shape[0], *grid.shape[1:-1], x.ndim - 2)):
        raise ShapeError(f"{grid.type} is not a grid of positions in the images {x.type}")
    images, taps = in_floats(x), []
    for axis, extent in enumerate(x.shape[2:]):
        unit = in_floats(grid[..., -1 - axis]).astype(images.dtype) + 1
        place = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        fold = partial(_folded, extent=extent, padding=padding_mode, align_corners=align_corners)
        if mode == "nearest":
            taps.append([Tap(apply(Fn.RINT, fold(place)), scalar(1, images.dtype))])
        elif mode.endswith("linear"):
            taps.append(linear_taps(fold(place)))
        else:
            taps.append([Tap(fold(tap.position), tap.weight) for tap in _cubic_taps(place)])
    y = reduce(Term.__add__, corners(images, coordinates(grid.shape[:-1])[0], taps))
    return y.moveaxis(-1, 1).astype(x.dtype)


def _folded(place: Term, extent: int, padding: _Padding, align_corners: Flag) -> Term:
    """A position, brought into the image as `padding` says."""
    edge, span = (0, extent - 1) if align_corners else (-0.5, extent)
    if padding == "reflection" and span:
        far = scalar(span, place.dtype) + edge
        place = far - apply(Fn.ABS, (place - edge) % (2 * span) - span)
    return place if padding == "zeros" else layers.clip(place, 0, extent - 1)


@operator("DeformConv")
def deformable_conv(
    x: Term,
    w: Term,
    offsets: Term,
    bias: Term | None = None,
    mask: Term | None = None,
    *,
    group: int,
    offset_group: int,
    **geometry: Unpack[Geometry],
) -> Term:
    window = window_of(x, w, geometry)
    (n, c, *space), rank, out = x.shape, x.ndim - 2, window.over(x, 0).shape[2 : x.ndim]
    if not is_shaped(offsets, (n, offset_group * math.prod(window.sizes) * rank, *out)):
        raise ShapeError(f"{offsets.type} is not an offset for each tap of each result {out}")
    # Every tap of every result is a sample, of one of n * offset_group images.
    samples = (n * offset_group, *window.sizes, *out)
    shifts = (
        layers.widened(offsets).reshape((*samples[: 1 + rank], rank, *out)).moveaxis(1 + rank, 0)
    )
    item, *index = coordinates(samples)
    taps = []
    for axis in range(rank):
        plain = index[rank + axis] * window.strides[axis] + index[axis] * window.dilations[axis]
        taps.append(linear_taps((plain - window.low[axis]).astype(shifts.dtype) + shifts[axis]))
    images = layers.widened(x).reshape((n * offset_group, c // offset_group, *space))
    patches = reduce(Term.__add__, corners(images, item, taps)).astype(x.dtype)
    patches = patches if mask is None else patches * mask.reshape((*samples, 1))
    depth = math.prod(w.shape[1:])
    columns = patches.moveaxis(-1, 1).reshape((n, group, depth, math.prod(out)))
    y = w.reshape((group, w.shape[0] // group, depth)) @ columns
    return layers.biased(y.reshape((n, w.shape[0], *out)), bias)
