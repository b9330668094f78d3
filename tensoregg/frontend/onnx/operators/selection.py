"""Operators that choose elements by their values. How many they choose is a symbol."""

import math

from tensoregg.errors import ShapeError
from tensoregg.frontend.onnx.limits import Limit
from tensoregg.frontend.onnx.table import Context, Extents, Flag, operator
from tensoregg.frontend.positions import (
    descending_order,
    rows,
    stacked,
    taken_along,
    unraveled,
)
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dims import minimum, possible
from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.spans import Span
from tensoregg.ir.types import replaced

# Rows are sorted one column after another, each in a kernel of its own.
_COLUMNS = Limit(64, "Compare a key for each slice instead.")


def chosen(mask: Term, node: Context) -> Term:
    """The positions at which a vector of bools is true."""
    return build.nonzero(mask, node.count(mask.astype(INT64).sum(), mask.size))


@operator("TopK")
def top_k(
    x: Term, k: Extents, *, axis: int, largest: Flag = 1, sorted: Flag = 1, node: Context
) -> list[Term]:
    (count,), extent = k if isinstance(k, tuple) else (k,), x.shape[axis := x.axis(axis)]
    if count < 0 or not (node.expects(count <= extent) or possible(count <= extent)):
        raise ShapeError(f"axis {axis} of {x.type} does not have {count} elements to choose")
    order = descending_order(x, axis) if largest else build.sort(x, axis, positions=True)
    best = order.select(map(Span, replaced(x.shape, axis, count)))
    return [taken_along(x, best, axis), best]


@operator("NonZero")
def nonzero(x: Term, *, node: Context) -> Term:
    offsets = chosen(rows(x.astype(BOOL), x.ndim), node)
    return stacked(unraveled(offsets, x.shape), 0) if x.ndim else offsets[None][:0]


@operator("Compress")
def compress(x: Term, condition: Term, *, axis: int | None = None, node: Context) -> Term:
    x, axis = (rows(x, x.ndim), 0) if axis is None else (x, x.axis(axis))
    return build.gather(x, chosen(condition[: x.shape[axis]], node), axis)


@operator("Unique", note=f"Slices along an axis hold up to {_COLUMNS.most} elements.")
def unique(x: Term, *, sorted: Flag, axis: int | None = None, node: Context) -> list[Term]:
    x, axis = (rows(x, x.ndim), 0) if axis is None else (x, x.axis(axis))
    items = x.moveaxis(axis, 0)
    size, columns = items.shape[0], math.prod(items.shape[1:])
    _COLUMNS.check(columns := int(columns), "elements in each of the slices to compare")
    items, order = items.reshape((size, columns)), build.iota(size)
    for column in reversed(range(columns)):
        keys = build.gather(items[:, column], order)
        order = build.gather(order, build.sort(keys, 0, positions=True))

    ranked = build.gather(items, order)
    differs = apply(Fn.NE, ranked[1:], ranked[:-1]).reduce(Fn.OR, 1)
    starts = build.pad(differs, [minimum(size, 1)], [0], True)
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
