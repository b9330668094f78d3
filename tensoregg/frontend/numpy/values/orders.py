"""The order in memory of a new array, which decides `ravel("K")` and whether a reshape is a view.

NumPy's functions each choose it in a way of their own. A trace guesses, and if the function turns
out to be able to tell, it is traced again, and NumPy is run on blank arrays to see what it chooses.
"""

import contextlib
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.values import journal
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.layout import Layout, letter_of
from tensoregg.frontend.numpy.values.number import Number
from tensoregg.frontend.numpy.values.symbolic import Symbolic, leaves, real_of, substitute
from tensoregg.ir import Axes, Shape, dims


def common_order(shape: Shape, *operands: Any, order: str | None = None) -> Axes | None:
    """That of an elementwise result: by default its operands', if they agree."""
    if (letter := letter_of(order, "KCFA")) == "A":
        letter = (
            "F" if all(x.is_contiguous("F") for x in operands if isinstance(x, Traced)) else "C"
        )
    if len(shape) < 2 or letter != "K":
        return tuple(reversed(range(len(shape)))) if letter == "F" else None
    layouts = (x.layout for x in operands if isinstance(x, Traced) and x.extents == shape)
    orders = {layout.order for layout in layouts if all(layout.directions)}
    return orders.pop() if len(orders) == 1 else None


def in_numpys_order(
    traced: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """What `traced` gives in place of `function`, with its new arrays laid out as NumPy's are."""
    recording, start = current(), next(journal.clock)
    if recording.is_in_call:
        return traced(*args, **kwargs)
    recording.is_in_call = True
    try:
        result = traced(*args, **kwargs)
    finally:
        recording.is_in_call = False
    if not any(_is_new(x, start) for x in leaves(result)) or _is_sure(function, args, kwargs):
        return result
    if not recording.asks_for_orders:
        recording.guesses_orders = True
        return result

    def laid_out(ours: Any, theirs: Any) -> Any:
        is_alike = _is_new(ours, start) and getattr(theirs, "ndim", None) == ours.ndim
        return Traced.array(ours.term, Layout.of(theirs, 0).order) if is_alike else ours

    found = leaves(_on_blanks(function, args, kwargs), (np.ndarray, np.generic))
    return substitute(result, lambda ours: laid_out(ours, next(found, None)))


def _is_new(x: Any, since: int) -> bool:
    return (
        isinstance(x, Traced) and x.ndim > 1 and type(x.buffer) is Buffer and x.buffer.born > since
    )


def _is_sure(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Row-major operands give a row-major result, but for an index that is an array."""
    if function is np.einsum:  # as NumPy runs it, one of many operands may never end
        return True
    operands = (x for x in leaves((args, kwargs)) if isinstance(x, Traced))
    is_row_major = all(x.layout.order == tuple(range(x.ndim)) for x in operands)
    return is_row_major and function is not operator.getitem


def _on_blanks(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's result, or None if it needs real data, or would call the user's code."""
    if any(callable(x) and not isinstance(x, type | np.ufunc) for x in (*args, *kwargs.values())):
        return None
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        args, kwargs = substitute((args, kwargs), _blank)
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)
    return None


def _blank(x: Any) -> Any:
    """A real value that is laid out as `x` is. Zero is an index of any axis, and True selects."""
    if isinstance(x, Number):
        return x.value
    if not isinstance(x, Traced):
        return x.specimen if isinstance(x, Symbolic) else real_of(x)
    if (size := x.as_size) is not None:
        return dims.hint(size)
    if not isinstance(x, np.ndarray):
        return x.specimen
    if x.is_known and x.buffer.memory is not None:
        return x.layout.view_of(x.buffer.memory.copy())
    layout, size = x.layout, dims.hint(x.buffer.layout.size)
    if not layout.is_static or not x.buffer.layout.is_static:
        layout = Layout.dense(tuple(map(dims.hint, layout.shape)), layout.order)
        size = layout.size
    return layout.view_of((np.ones if x.dtype == bool else np.zeros)(size, x.dtype))
