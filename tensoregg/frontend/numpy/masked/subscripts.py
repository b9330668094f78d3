"""Reading and assigning parts of a selection."""

import operator
from typing import Any

import numpy as np

from tensoregg.errors import OutOfRangeError
from tensoregg.frontend.numpy.functions.table import TABLE
from tensoregg.frontend.numpy.masked.basics import packed, require, selections_in, unwritable
from tensoregg.frontend.numpy.recording import check
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import static
from tensoregg.frontend.positions import sliced
from tensoregg.ir import Fn, build
from tensoregg.ir.dtypes import BOOL, INT64


def get_item(x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return TABLE[operator.getitem](x, key)
    if isinstance(key, Selection) and key.dtype == BOOL and key.ndim == 1 and not x.axis:
        require(key.keep is x.keep)
        return Selection(x.whole, x.keep & key.whole)
    before, own, after = _around(x, key)
    item = own[0] if own else slice(None)
    if isinstance(item, slice):
        part = _sliced(x, static(item, "a slice's bound"))
        rest = part.array[(*before, slice(None), *after)]
        return Selection(rest, part.keep, sum(k is None or isinstance(k, slice) for k in before))
    require(not selections_in(item) and not np.ndim(item))
    index, count = as_term(item, INT64), x.count
    complaint = OutOfRangeError("an index is out of range for the elements that the mask selects")
    check((index >= -count) & (index < count), complaint)
    require(x.keep.size > 0)
    rank = build.where(index < 0, index + count, index)
    position = build.arg_reduce(Fn.MAX, build.scan(Fn.ADD, x.keep.astype(INT64), 0) > rank, 0)
    return x.array[(*before, Traced.result(position), *after)]


def _around(x: Selection, key: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """The items of a subscript that stand before the selected axis, for it, and after it."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = [item for item in items if item is not None and item is not ...]
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * (x.ndim - len(named))
    own = [i for i, item in enumerate(items) if item is not None][x.axis]
    others = items[:own] + items[own + 1 :]
    require(all(k is None or isinstance(k, slice | int | np.integer) for k in others))
    return items[:own], items[own : own + 1], items[own + 1 :]


def _sliced(x: Selection, part: slice) -> Selection:
    if part == slice(None):
        return x
    start, stop = part.start or 0, part.stop
    if part == slice(None, None, -1):
        return Selection(x.array[(*[slice(None)] * x.axis, part)], x.keep[::-1], x.axis)
    require(part.step in (None, 1) and start >= 0)
    whole = unwritable(lambda: sliced(packed(x), x.axis, part))
    length = x.count - (start - min(stop or 0, 0))
    return Selection(whole, build.iota(whole.shape[x.axis]) < length, x.axis)


def set_item(x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        return TABLE[operator.setitem](x, key, value)
    whole = x.array
    if isinstance(key, Selection) and key.dtype == BOOL and key.keep is x.keep and not x.axis:
        require(key.ndim == 1)
        whole[Traced.array(x.keep & key.whole)] = value
    else:
        before, own, after = _around(x, key)
        require(isinstance(own[0], slice) and own[0] == slice(None))
        require(value.keep is x.keep if isinstance(value, Selection) else not np.ndim(value))
        whole[(*before, *own, *after)] = value.array if isinstance(value, Selection) else value
    return None
