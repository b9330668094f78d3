"""Operators that read a shape, or rearrange elements by a fixed plan."""

import math
from itertools import accumulate
from typing import Literal

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.folding import listed
from tensoregg.frontend.onnx.table import Context, Extents, Flag, Ints, Value, operator
from tensoregg.frontend.positions import conformed, tiled
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dims import MAX_EXTENT, differ, equal, is_static, likely, maximum, minimum, proved
from tensoregg.ir.spans import Span
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import ceil_div, replaced, without

_PadMode = Literal["constant", "reflect", "edge", "wrap"]
_BlockOrder = Literal["DCR", "CRD"]

# An open axis is taken to be longer than the first, as for x[:, :2], and shorter than the second,
# which exporters write for "no end". A position between them may or may not lie within the axis.
_FEW, _ENDLESS = 4, 2**20


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("Shape")
def shape_of(x: Term, *, start: int = 0, end: int | None = None) -> Term:
    return listed(list(x.shape[start:end]))


@operator("Size")
def size_of(x: Term) -> Term:
    return listed([x.size]).reshape(())


@operator("Reshape")
def reshape(x: Term, shape: Extents, *, allowzero: Flag = 0, node: Context) -> Term:
    def settled(axis: int, extent: int) -> int:
        """A size that turns out to be 0 or -1 means what those numbers do."""
        copies = extent in x.shape[axis : axis + 1] or (allowzero and proved(extent >= 0))
        return extent if copies or node.expects(extent > 0) or extent > 0 else int(extent)

    shape = tuple(map(settled, range(len(shape)), shape))
    if any(proved(extent < -1) for extent in shape) or shape.count(-1) > 1:
        raise ShapeError(f"the shape {shape} has a negative dimension other than a single -1")
    if allowzero:
        return x.reshape(shape)
    if 0 in shape[x.ndim :]:
        raise ShapeError(f"a 0 in the shape {shape} copies a dimension that {x.type} lacks")
    extents = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)]
    if -1 in shape:  # the copied axes cancel, even if they are empty
        copied = tuple(i for i, n in enumerate(x.shape[: len(shape)]) if n == extents[i])
        have, taken = (
            math.prod(without(x.shape, copied)),
            -math.prod(without(tuple(extents), copied)),
        )
        if proved(differ(have % taken, 0)) and x.size != 0:
            raise ShapeError(
                f"the {x.size} elements of {x.type} do not divide into the shape {shape}"
            )
        extents[shape.index(-1)] = have // taken
    return x.reshape(extents)


@operator("Flatten")
def flatten(x: Term, *, axis: int) -> Term:
    axis = axis if axis == x.ndim else x.axis(axis)
    return x.reshape((math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Term, axes: Ints = (), *, node: Context) -> Term:
    dropped = x.axes(axes) or tuple(axis for axis, extent in enumerate(x.shape) if equal(extent, 1))
    if not all(
        node.expects(equal(x.shape[axis], 1)) or equal(x.shape[axis], 1) for axis in dropped
    ):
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
def expand(x: Term, shape: Extents) -> Term:
    if any(extent < 0 for extent in shape):
        raise ShapeError(f"the shape {shape} has a negative dimension")
    return x.broadcast_to(common_shape(x.shape, shape))


@operator("Tile")
def tile(x: Term, repeats: Extents) -> Term:
    if len(repeats) != x.ndim:
        raise ShapeError(f"{repeats} is not one count for each axis of {x.type}")
    return tiled(x, repeats)


@operator("Concat")
def concat(*parts: Term, axis: int) -> Term:
    # Exporters join empty tensors whose other extents are arbitrary.
    filled = [part for part in parts if part.shape[part.axis(axis)] != 0] or parts
    first, axis = filled[0], filled[0].axis(axis)
    shapes = (replaced(first.shape, axis, part.shape[part.axis(axis)]) for part in filled)
    return build.concatenate(list(map(conformed, filled, shapes)), axis)


@operator("Split")
def split_(
    x: Term, split: Extents = (), *, axis: int, num_outputs: int | None = None, node: Context
) -> list[Term]:
    extent, count = x.shape[x.axis(axis)], node.outputs
    if not split and (num_outputs or node.expects(equal(extent % count, 0)) or not extent % count):
        size = ceil_div(extent, count)
        split = tuple(maximum(minimum(size, extent - i * size), 0) for i in range(count))
    if len(split) != count or num_outputs not in (None, count):
        raise ShapeError(f"axis {axis} of {x.type} does not split into its {count} outputs")
    return pieces(x, split, axis)


def pieces(x: Term, sizes: Ints, axis: int) -> list[Term]:
    axis = x.axis(axis)
    if differ(sum(sizes), x.shape[axis]) or any(size < 0 for size in sizes):
        raise ShapeError(f"the sizes {sizes} do not split axis {axis} of {x.type}")
    whole, spans = list(map(Span, x.shape)), map(Span, sizes, accumulate(sizes, initial=0))
    return [x.select([*whole[:axis], span, *whole[axis + 1 :]]) for span in spans]


@operator("Slice")
def slice_(
    x: Term, starts: Extents, ends: Extents, axes: Ints = (), steps: Ints = (), *, node: Context
) -> Term:
    axes, steps = axes or tuple(range(len(starts))), steps or (1,) * len(starts)
    if not len(starts) == len(ends) == len(steps) == len(set(x.axes(axes))) or 0 in steps:
        raise ShapeError(
            f"starts {starts}, ends {ends}, axes {axes} and steps {steps} are not a slice: "
            "it needs one of each for distinct axes, and no step of zero"
        )
    spans = list(map(Span, x.shape))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        n = x.shape[axis]
        last = n if step > 0 else n - 1
        first, stop = _clamped(start, n, 0, last, node), _clamped(end, n, last - n, last, node)
        length = stop - first if step > 0 else first - stop
        is_usual = likely(length >= 0) and not (_is_doubtful(start) or _is_doubtful(end))
        length = length if is_usual and node.expects(length >= 0) else maximum(length, 0)
        spans[axis] = Span(ceil_div(length, abs(step)), first, step)
    return x.select(spans)


def _is_doubtful(position: int) -> bool:
    return is_static([position]) and _FEW < abs(position) < _ENDLESS


def _clamped(position: int, extent: int, low: int, high: int, node: Context) -> int:
    """A position that may count from the end, within [low, high]. Empty limits give `high`."""
    if is_static([position]) and abs(position) > MAX_EXTENT:  # past the end of any axis
        return high if position > 0 else minimum(low, high)
    is_endless = is_static([position]) and abs(position) >= _ENDLESS

    def within(inner: int, outer: int, sign: int) -> int:
        """Whichever of the two is the lesser, when multiplied by `sign`."""
        usual, other = (outer, inner) if is_endless else (inner, outer)
        if not _is_doubtful(position) and node.expects(sign * usual <= sign * other):
            return usual
        return sign * minimum(sign * inner, sign * outer)

    if position < 0:
        return minimum(within(position + extent, low, -1), high)
    return within(position, high, 1)


@operator("Pad")
def pad_by_attributes(x: Term, *, pads: Ints, mode: _PadMode, value: float) -> Term:
    return pad(x, pads, scalar(value, x.dtype), mode=mode)


@operator("Pad", since=11)
def pad(
    x: Term, pads: Extents, fill: Term | None = None, axes: Ints | None = None, *, mode: _PadMode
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
        extent, before, after = x.shape[axis], maximum(low[axis], 0), maximum(high[axis], 0)
        if before != 0 or after != 0:
            places = build.iota(before) - before, build.iota(after) + extent
            left, right = (build.gather(x, _source(i, extent, mode), axis) for i in places)
            x = concat(left, x, right, axis=axis)
    return x


def _source(place: Term, extent: int, mode: _PadMode) -> Term:
    """The position on an axis from which a place beyond its ends takes its value."""
    if extent == 0:
        raise ShapeError(f"an empty axis cannot be padded in the mode {mode!r}")
    if mode == "edge":
        return layers.clip(place, 0, extent - 1)
    if mode == "wrap":
        return place % extent
    return (extent - 1) - apply(Fn.ABS, place % maximum(2 * extent - 2, 1) - (extent - 1))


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
