"""Operators that choose elements by their values. Most specialise on how many they chose."""

import math

from tensoregg.errors import ShapeError
from tensoregg.frontend.onnx.limits import Limit
from tensoregg.frontend.onnx.table import Context, Flag, operator
from tensoregg.frontend.positions import (
    descending_order,
    rows,
    sliced,
    stacked,
    taken_along,
    unraveled,
)
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import BOOL, INT64

SIZED_BY_DATA = "Each size of the result is a variant."

# Rows are sorted one column after another, each in a kernel of its own.
_COLUMNS = Limit(64, "Compare a key for each slice instead.")


def chosen(mask: Term, node: Context) -> Term:
    """The positions at which a vector of bools is true."""
    ones = mask.astype(INT64)
    count = int(node.known(ones.sum()))
    # The others all land on one place past the end.
    places = build.where(mask, build.scan(Fn.ADD, ones, 0) - 1, count)
    return build.scatter(scalar(0, INT64, (count + 1,)), places, build.iota(mask.size))[:count]


@operator("TopK")
def top_k(x: Term, k: int, *, axis: int, largest: Flag = 1, sorted: Flag = 1) -> list[Term]:
    extent = x.shape[x.axis(axis)]
    if not 0 <= k <= extent:
        raise ShapeError(f"axis {axis} of {x.type} does not have {k} elements to choose")
    order = descending_order(x, axis) if largest else build.sort(x, axis, positions=True)
    best = sliced(order, axis, slice(k))
    return [taken_along(x, best, axis), best]


@operator("NonZero", note=SIZED_BY_DATA)
def nonzero(x: Term, *, node: Context) -> Term:
    offsets = chosen(rows(x.astype(BOOL), x.ndim), node)
    return stacked(unraveled(offsets, x.shape), 0) if x.ndim else offsets[None][:0]


@operator("Compress", note=SIZED_BY_DATA)
def compress(x: Term, condition: Term, *, axis: int | None = None, node: Context) -> Term:
    x, axis = (rows(x, x.ndim), 0) if axis is None else (x, x.axis(axis))
    return build.gather(x, chosen(condition[: x.shape[axis]], node), axis)


@operator(
    "Unique", note=f"{SIZED_BY_DATA} Slices along an axis hold up to {_COLUMNS.most} elements."
)
def unique(x: Term, *, sorted: Flag, axis: int | None = None, node: Context) -> list[Term]:
    x, axis = (rows(x, x.ndim), 0) if axis is None else (x, x.axis(axis))
    items = x.moveaxis(axis, 0)
    size, columns = items.shape[0], math.prod(items.shape[1:])
    _COLUMNS.check(columns, "elements in each of the slices to compare")
    items, order = items.reshape((size, columns)), build.iota(size)
    for column in reversed(range(columns)):
        keys = build.gather(items[:, column], order)
        order = build.gather(order, build.sort(keys, 0, positions=True))

    ranked = build.gather(items, order)
    differs = apply(Fn.NE, ranked[1:], ranked[:-1]).reduce(Fn.OR, 1)
    starts = build.pad(differs, [min(size, 1)], [0], True)
    places = chosen(starts, node)
    firsts = build.gather(order, places)
    counts = build.pad(places, [0], [1], size)[1:] - places
    inverse = _placed(build.scan(Fn.ADD, starts.astype(INT64), 0) - 1, order)
    if not sorted:
        arrival = build.sort(firsts, 0, positions=True)
        firsts, counts = build.gather(firsts, arrival), build.gather(counts, arrival)
        inverse = build.gather(_placed(build.iota(arrival.size), arrival), inverse)
    return [build.gather(x, firsts, axis), firsts, inverse, counts]


def _placed(values: Term, permutation: Term) -> Term:
    return build.scatter(scalar(0, values.dtype, values.shape), permutation, values)
