"""ATen's writes at positions that data gives. Of equal positions, the last wins."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.aten.arithmetic import as_term
from tensoregg.frontend.positions import along, offsets_along, padded, raveled, rows
from tensoregg.ir import Fn, Term, build, scalar
from tensoregg.ir.dtypes import BOOL, INT64, is_float
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Operand, common_shape

_REDUCERS = {
    **dict.fromkeys(("sum", "add", "mean"), Fn.ADD),
    **dict.fromkeys(("prod", "multiply"), Fn.MUL),
    "amax": Fn.MAX,
    "amin": Fn.MIN,
}
_ON_BOOLS = {Fn.ADD: Fn.OR, Fn.MAX: Fn.OR, Fn.MUL: Fn.AND, Fn.MIN: Fn.AND}


def _reducer(name: str, x: Term) -> Fn:
    return _ON_BOOLS[_REDUCERS[name]] if x.dtype == BOOL else _REDUCERS[name]


def _index_put(
    x: Term, indices: Sequence[Term | None], values: Term, accumulate: bool = False
) -> Term:
    """`x[indices] = values`. The axes up to the last one indexed are merged, and none is moved."""
    picked = {axis: index for axis, index in enumerate(indices) if index is not None}
    values, fn = values.astype(x.dtype), _reducer("sum", x) if accumulate else None
    if any(index.dtype in (BOOL, np.uint8) for index in picked.values()):
        return _masked(x, picked, values, fn)
    first, count = min(picked), max(picked) + 1
    common = common_shape(*(index.shape for index in picked.values()))
    whole = [axis for axis in range(count) if axis not in picked]
    at = first if len(picked) == count - first else 0  # where the indices' own axes stand
    extents = [x.shape[axis] for axis in whole]
    shape = (*extents[:at], *common, *extents[at:])
    position = {
        axis: along(build.iota(x.shape[axis]), i + len(common) * (i >= at), len(shape))
        for i, axis in enumerate(whole)
    }
    for axis, index in picked.items():
        checked = build.position(index, x.shape[axis])
        position[axis] = checked.reshape(index.shape + (1,) * (len(whole) - at))
    places = raveled([position[axis] for axis in range(count)], x.shape[:count]).broadcast_to(shape)
    full = shape + x.shape[count:]
    values = values.reshape(values.shape[max(values.ndim - len(full), 0) :]).broadcast_to(full)
    written = build.scatter(rows(x, count), rows(places, len(shape)), rows(values, len(shape)), fn)
    return written.reshape(x.shape)


def _masked(x: Term, picked: dict[int, Term], values: Term, fn: Fn | None) -> Term:
    (axis, mask), *others = picked.items()
    rest = x.ndim - axis - mask.ndim
    if others or any(extent != 1 for extent in values.shape[: max(values.ndim - rest, 0)]):
        raise UnsupportedError(
            "under a mask it writes one value, or one row, everywhere. Use masked_scatter."
        )
    new = values.reshape(values.shape[max(values.ndim - rest, 0) :])
    chosen = mask.astype(BOOL).reshape(mask.shape + (1,) * rest)
    return build.where(chosen, new if fn is None else x | new if fn is Fn.OR else x + new, x)


def _masked_scatter(x: Term, mask: Term, source: Term) -> Term:
    """The n-th element under the mask takes the source's n-th, counted from one."""
    shape = common_shape(x.shape, mask.shape)
    chosen = rows(mask.broadcast_to(shape), len(shape))
    ranks = build.where(chosen, build.scan(Fn.ADD, chosen.astype(INT64), 0), 0)
    taken = build.gather(padded(rows(source, source.ndim), 0, 1, 0), ranks)
    return build.where(mask, taken.reshape(shape), x)


def _scattered(x: Term, dim: int, index: Term, source: Operand, fn: Fn | None) -> Term:
    table, index = x.reshape(x.shape or (1,)), index.reshape(index.shape or (1,))
    if index.size == 0:
        return x
    values = as_term(source, x.dtype)
    values = values.select(map(Span, index.shape)) if values.ndim else values
    places, values = offsets_along(table, index, dim), values.broadcast_to(index.shape)
    table, places, values = (rows(part, part.ndim) for part in (table, places, values))
    return build.scatter(table, places, values, fn).reshape(x.shape)


def _scatter(x: Term, dim: int, index: Term, source: Operand, *, reduce: str = "") -> Term:
    return _scattered(x, dim, index, source, _reducer(reduce, x) if reduce else None)


def _scatter_reduce(
    x: Term, dim: int, index: Term, source: Term, reduce: str, *, include_self: bool = True
) -> Term:
    fn = _reducer(reduce, x)
    start = x if include_self else _scattered(x, dim, index, fn.identity(x.dtype), None)
    total = _scattered(start, dim, index, source, fn)
    if reduce != "mean":
        return total
    counts = _scattered(scalar(int(include_self), np.int64, x.shape), dim, index, 1, Fn.ADD)
    divisors = build.maximum(counts, 1).astype(x.dtype)
    return total / divisors if is_float(x.dtype) else total // divisors


OPERATORS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
    "masked_scatter": _masked_scatter,
    "scatter": _scatter,
    "scatter_add": lambda *operands: _scatter(*operands, reduce="sum"),
    "scatter_reduce": _scatter_reduce,
}
