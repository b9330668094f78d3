"""Reading and assigning parts of a selection."""

import operator
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.functions.table import TABLE
from tensoregg.frontend.numpy.masked.basics import require
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.ir.dtypes import BOOL


def get_item(x: Any, key: Any) -> Any:
    if not isinstance(x, Selection):
        return TABLE[operator.getitem](x, key)
    if isinstance(key, Selection) and key.dtype == BOOL and key.ndim == 1 and not x.axis:
        require(key.keep is x.keep)
        return Selection(x.whole, x.keep & key.whole)
    before, own, after = _around(x, key)
    require(all(isinstance(item, slice) and _is_whole(item) for item in own))
    rest = x.array[(*before, slice(None), *after)]
    return Selection(rest, x.keep, sum(k is None or isinstance(k, slice) for k in before))


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and part.step is None


def _around(x: Selection, key: Any) -> tuple[list[Any], list[Any], list[Any]]:
    """The items of a subscript that stand before the selected axis, for it, and after it."""
    items = list(key) if isinstance(key, tuple) else [key]
    named = [item for item in items if item is not None and item is not ...]
    gap = next((i for i, item in enumerate(items) if item is ...), len(items))
    items[gap : gap + 1] = [slice(None)] * (x.ndim - len(named))
    require(len(named) <= x.ndim)
    own = [i for i, item in enumerate(items) if item is not None][x.axis]
    others = items[:own] + items[own + 1 :]
    require(all(k is None or isinstance(k, slice | int | np.integer) for k in others))
    return items[:own], items[own : own + 1], items[own + 1 :]


def set_item(x: Any, key: Any, value: Any) -> None:
    if not isinstance(x, Selection):
        return TABLE[operator.setitem](x, key, value)
    whole = x.array
    if isinstance(key, Selection) and key.dtype == BOOL and key.keep is x.keep and not x.axis:
        require(key.ndim == 1)
        whole[Traced.array(x.keep & key.whole)] = value
    else:
        before, own, after = _around(x, key)
        require(isinstance(own[0], slice) and _is_whole(own[0]))
        require(value.keep is x.keep if isinstance(value, Selection) else not np.ndim(value))
        whole[(*before, *own, *after)] = value.array if isinstance(value, Selection) else value
    return None
