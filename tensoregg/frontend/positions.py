"""Terms that address elements by position, which every front end builds on."""

import math
from collections.abc import Sequence

from tensoregg.errors import ShapeError
from tensoregg.ir import Axes, Shape, Term, build
from tensoregg.ir.dims import equal
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Operand
from tensoregg.ir.types import replaced, without


def sliced(x: Term, axis: int, key: slice | int) -> Term:
    """`x[key]`, along `axis`."""
    return x[(*[slice(None)] * x.axis(axis), key)]


def is_shaped(x: Term, shape: Shape) -> bool:
    """Whether `x` has this shape. Sizes that may be equal are decided by `dims.assuming`."""
    return x.ndim == len(shape) and all(map(equal, x.shape, shape))


def conformed(x: Term, shape: Shape) -> Term:
    """`x` with its extents written as `shape` has them, if they are equal to those."""
    return x.select(map(Span, shape)) if is_shaped(x, shape) else x


def flipped(x: Term, axis: int) -> Term:
    return sliced(x, axis, slice(None, None, -1))


def with_axis(x: Term, axis: int) -> Term:
    """`x` with a new axis of extent one, which is `axis` of the result."""
    place = x[None].axis(axis)
    return x.reshape((*x.shape[:place], 1, *x.shape[place:]))


def stacked(parts: Sequence[Term], axis: int) -> Term:
    return build.concatenate([with_axis(part, axis) for part in parts], axis)


def tiled(x: Term, counts: Sequence[int]) -> Term:
    """`x`, repeated whole along each axis. More counts than axes add axes in front."""
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    if all(count == 1 for count in counts):
        return x.reshape(extent for _, extent in pairs)
    spaced = x.reshape(n for _, extent in pairs for n in (1, extent))
    return spaced.broadcast_to(n for pair in pairs for n in pair).reshape(map(math.prod, pairs))


def repeated(x: Term, axis: int, count: int) -> Term:
    """`x` with each element `count` times over, along `axis`."""
    extent = x.shape[axis]
    copies = with_axis(x, axis + 1).broadcast_to(replaced(x.shape, axis, extent, count))
    return x if count == 1 else copies.reshape(replaced(x.shape, axis, extent * count))


def padded(x: Term, axis: int, before: int, after: int, fill: Operand = 0) -> Term:
    """`build.pad`, along one axis."""
    low, high = (replaced((0,) * x.ndim, x.axis(axis), width) for width in (before, after))
    return build.pad(x, low, high, fill)


def merged(x: Term, axes: Axes, position: int) -> Term:
    """`x` with `axes` merged into one, which stands at `position` among the others."""
    others = without(tuple(range(x.ndim)), axes)
    rest, extent = without(x.shape, axes), math.prod(x.shape[axis] for axis in axes)
    moved = x.transpose((*others[:position], *axes, *others[position:]))
    return moved.reshape((*rest[:position], extent, *rest[position:]))


def descending_order(x: Term, axis: int) -> Term:
    """The positions of the elements, greatest first. Equal ones keep their order."""
    backwards = build.sort(flipped(x, axis), axis, positions=True)
    return (x.shape[axis] - 1) - flipped(backwards, axis)


def along(values: Term, axis: int, rank: int) -> Term:
    """A vector shaped to lie along `axis` of a tensor with `rank` axes."""
    return values.reshape(replaced((1,) * rank, axis, values.size))


def coordinates(shape: Shape) -> list[Term]:
    """For each axis, the position of every element on it, shaped to broadcast."""
    return [along(build.iota(extent), axis, len(shape)) for axis, extent in enumerate(shape)]


def raveled(position: Sequence[Term], shape: Shape) -> Term:
    """Coordinates within `shape`, as a row-major offset."""
    offset = position[0]
    for coordinate, extent in zip(position[1:], shape[1:], strict=True):
        offset = offset * extent + coordinate
    return offset


def unraveled(offset: Term, shape: Shape) -> list[Term]:
    return [offset // math.prod(shape[axis + 1 :]) % extent for axis, extent in enumerate(shape)]


def rows(x: Term, count: int) -> Term:
    """`x` with its first `count` axes merged into one."""
    return x.reshape((math.prod(x.shape[:count]), *x.shape[count:]))


def offsets_along(x: Term, indices: Term, axis: int) -> Term:
    """For each index, the offset in `x` of its own position with itself as coordinate `axis`."""
    axis = x.axis(axis)
    others = (i for i in range(x.ndim) if i != axis)
    if indices.ndim != x.ndim or any(indices.shape[i] > x.shape[i] for i in others):
        raise ShapeError(f"indices {indices.type} do not lie within {x.type} beside axis {axis}")
    position = coordinates(indices.shape)
    position[axis] = build.position(indices, x.shape[axis])
    return raveled(position, x.shape)


def taken_along(x: Term, indices: Term, axis: int) -> Term:
    return build.gather(rows(x, x.ndim), offsets_along(x, indices, axis))
