"""Operators that read a shape, or rearrange elements by a fixed plan."""

import math
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.limits import TABLE
from tensoregg.frontend.onnx.table import Context, Flag, Ints, Value, operator
from tensoregg.frontend.positions import sliced, tiled
from tensoregg.ir import Term, build, scalar
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import ceil_div, without

_PadMode = Literal["constant", "reflect", "edge", "wrap"]
_BlockOrder = Literal["DCR", "CRD"]


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(x: Term, *, start: int = 0, end: int | None = None) -> Term:
    return build.constant(x.shape[start:end], INT64)


@operator("Size")
def size_of(x: Term) -> Term:
    return build.constant(x.size, INT64)


@operator("Reshape")
def reshape(x: Term, shape: Ints, *, allowzero: Flag = 0) -> Term:
    if min(shape, default=0) < -1 or shape.count(-1) > 1:
        raise ShapeError(f"the shape {shape} has a negative dimension other than a single -1")
    if allowzero:
        return x.reshape(shape)
    if 0 in shape[x.ndim :]:
        raise ShapeError(f"a 0 in the shape {shape} copies a dimension that {x.type} lacks")
    extents = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    if x.size == 0 and -1 in shape:  # the copied axes cancel, even if they are empty
        left = without(x.shape, tuple(axis for axis, extent in enumerate(shape) if extent == 0))
        extents[shape.index(-1)] = math.prod(left) // -math.prod(filter(None, shape))
    if -1 in extents and x.size % math.prod(extents):
        raise ShapeError(f"the {x.size} elements of {x.type} do not divide into the shape {shape}")
    return x.reshape(extents)


@operator("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    axis = axis if axis == x.ndim else x.axis(axis)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Term, axes: Ints = ()) -> Term:
    dropped = x.axes(axes) or tuple(axis for axis, extent in enumerate(x.shape) if extent == 1)
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ShapeError(f"the axes {axes} of {x.type} do not all have extent one")
    return x.reshape(without(x.shape, dropped))


@operator("Unsqueeze")
def unsqueeze(x: Term, axes: Ints) -> Term:
    rank, extents = x.ndim + len(axes), iter(x.shape)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) != len(axes):
        raise ShapeError(f"{axes} are not distinct axes of a result with {rank} axes")
    return x.reshape([1 if axis in added else next(extents) for axis in range(rank)])


@operator("Transpose")
def transpose(x: Term, *, perm: Ints | None = None) -> Term:
    return x.transpose(reversed(range(x.ndim)) if perm is None else perm)


@operator("Expand")
def expand(x: Term, shape: Ints) -> Term:
    if min(shape, default=0) < 0:
        raise ShapeError(f"the shape {shape} has a negative dimension")
    return x.broadcast_to(common_shape(x.shape, shape))


@operator("Tile")
def tile(x: Term, repeats: Ints) -> Term:
    if len(repeats) != x.ndim:
        raise ShapeError(f"{repeats} is not one count for each axis of {x.type}")
    return tiled(x, repeats)


@operator("Concat")
def concat(*parts: Term, axis: int) -> Term:
    # Exporters join empty tensors whose other extents are arbitrary.
    filled = [part for part in parts if part.shape[part.axis(axis)]]
    return build.concatenate(filled or parts, axis)


@operator("Split")
def split_(
    x: Term, split: Ints = (), *, axis: int, num_outputs: int | None = None, node: Context
) -> list[Term]:
    extent, count = x.shape[x.axis(axis)], node.outputs
    if not split and (num_outputs or extent % count == 0):
        size = ceil_div(extent, count)
        split = tuple(max(min(size, extent - i * size), 0) for i in range(count))
    if len(split) != count or num_outputs not in (None, count):
        raise ShapeError(f"axis {axis} of {x.type} does not split into its {count} outputs")
    return pieces(x, split, axis)


def pieces(x: Term, sizes: Ints, axis: int) -> list[Term]:
    if sum(sizes) != x.shape[x.axis(axis)] or min(sizes, default=0) < 0:
        raise ShapeError(f"the sizes {sizes} do not split axis {axis} of {x.type}")
    return [sliced(x, axis, slice(*ends)) for ends in pairwise(accumulate(sizes, initial=0))]


@operator("Slice")
def slice_(x: Term, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Term:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(steps) == len(set(x.axes(axes))) or 0 in steps:
        raise ShapeError(
            f"starts {starts}, ends {ends}, axes {axes} and steps {steps} are not a slice: "
            "it needs one of each for distinct axes, and no step of zero"
        )
    ranges = [range(extent) for extent in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Python would give nothing for a backward slice that starts before the first element.
        ranges[axis] = ranges[axis][max(start, -x.shape[axis]) : end : step]
    return x.select(ranges)


@operator("Pad")
def pad_by_attributes(x: Term, *, pads: Ints, mode: _PadMode, value: float) -> Term:
    return pad(x, pads, scalar(value, x.dtype), mode=mode)


@operator("Pad", since=11)
def pad(
    x: Term, pads: Ints, fill: Term | None = None, axes: Ints | None = None, *, mode: _PadMode
) -> Term:
    axes = tuple(range(x.ndim)) if axes is None else tuple(map(x.axis, axes))
    if len(pads) != 2 * len(axes):
        raise ShapeError(f"{pads} is not two widths for each of the axes {axes} of {x.type}")
    low, high = [0] * x.ndim, [0] * x.ndim
    for index, axis in enumerate(axes):
        low[axis], high[axis] = pads[index], pads[index + len(axes)]
    if mode == "constant":
        return layers.pad_or_crop(x, low, high, 0 if fill is None else fill.reshape(()))
    x = layers.cropped(x, low, high)
    for axis in axes:
        extent, before, after = x.shape[axis], max(low[axis], 0), max(high[axis], 0)
        if before or after:
            TABLE.check(before + extent + after, "positions on a padded axis")
            sources = np.pad(np.arange(extent), (before, after), mode)
            left, _, right = np.split(sources, [before, before + extent])
            sides = [build.gather(x, build.constant(side), axis) for side in (left, right)]
            x = concat(sides[0], x, sides[1], axis=axis)
    return x


@operator("DepthToSpace")
def depth_to_space(x: Term, *, blocksize: int, mode: _BlockOrder = "DCR") -> Term:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape((n, b, b, c // b**2, h, w)).transpose((0, 3, 4, 1, 5, 2))
    else:
        blocks = x.reshape((n, c // b**2, b, b, h, w)).transpose((0, 1, 4, 2, 5, 3))
    return blocks.reshape((n, c // b**2, h * b, w * b))


@operator("SpaceToDepth")
def space_to_depth(x: Term, *, blocksize: int, mode: _BlockOrder = "DCR") -> Term:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = x.reshape((n, c, h // b, b, w // b, b)).transpose(order)
    return blocks.reshape((n, c * b**2, h // b, w // b))
