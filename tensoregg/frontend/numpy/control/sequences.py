"""What a `for` can run over without Python: a count, and the item at each index."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError
from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.recording import check, current
from tensoregg.frontend.numpy.values.array import Traced, as_term, shown
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of
from tensoregg.ir import Fn, apply, build, dims
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.types import ceil_div

# Costs are estimated as if a loop whose count data decides took this many steps.
_USUAL_COUNT = 16


@dataclass(frozen=True)
class Counted:
    count: int | None
    """None if it never ends. It is empty if this is negative."""
    item: Callable[[int], Any]
    plain: Callable[[], Iterable[Any]]
    """The same, as Python has it."""


def counted(value: Any) -> Counted | None:
    if type(value) is range and max(map(abs, (value.start, value.stop))) <= dims.MAX_EXTENT:
        return Counted(len(value), lambda i: shown(value.start + value.step * i), lambda: value)
    value = value.packed() if isinstance(value, Selection) else value
    if type(value) is Traced and value.ndim:
        return Counted(value.extents[0], lambda i: value[shown(i)], lambda: value)
    return value if isinstance(value, Counted) else None


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call in a loop's header."""

    def plain() -> Any:
        return function(*(x.plain() if isinstance(x, Counted) else x for x in args), **kwargs)

    maker = next((ours for real, ours in _MAKERS if real is real_of(function)), None)
    try:
        found = maker(*args, **kwargs) if maker else None
    except TypeError:  # Python's own function says best what is wrong
        found = None
    return plain() if found is None else Counted(*found, plain)


_Made = tuple[int | None, Callable[[int], Any]] | None


def _range(*bounds: Any) -> _Made:
    if not 1 <= len(bounds) <= 3 or not any(isinstance(x, Symbolic) for x in bounds):
        return None
    start, stop, step = (0, *bounds, 1)[:3] if len(bounds) == 1 else (*bounds, 1)[:3]
    first, last, stride = map(_size, (start, stop, step))
    if type(stride) is int and stride and first is not None and last is not None:
        count = ceil_div(last - first, stride) if stride > 0 else ceil_div(first - last, -stride)
        return count, lambda i: shown(first + stride * i)
    a, b, c = (as_term(x, INT64) for x in (start, stop, step))
    check(apply(Fn.NE, c, 0), ArgumentError("range() arg 3 must not be zero"))
    steps = b - a if stride == 1 else -((a - b) // c)
    count = current().sizes.of_data(build.maximum(steps, 0), hint=_USUAL_COUNT)
    return count, lambda i: Traced.python(a + (build.size(i) if stride == 1 else c * i))


def _size(bound: Any) -> int | None:
    """An integer as a size, or None if it is data, which may be negative."""
    if isinstance(bound, Traced) and bound.as_size is None and current().is_data(bound.term):
        if bound.ndim or bound.dtype.kind not in "iu":
            raise TypeError
        return None
    recording = current()
    if not isinstance(bound, Symbolic) or bound.is_known or bound.as_size is not None:
        return dims.extent(bound)
    flow().has_fixed_bounds |= not recording.sizes.are_open
    feed = recording.feeds.get(bound.term) if isinstance(bound, Traced) else None
    if feed and recording.sizes.are_open and feed.example.dtype.kind in "iu":  # a NumPy integer
        variable, term = recording.script.let(int, feed.variable), as_term(bound, INT64)
        return recording.sizes.of_integer(operator.index(feed.example), variable, term)
    return dims.extent(bound)


def _count(start: Any = 0, step: Any = 1) -> _Made:
    are_integers = all(isinstance(x, int) for x in (start, step))
    return (None, lambda i: start + step * shown(i)) if are_integers else None


def _enumerate(iterable: Any, start: Any = 0) -> _Made:
    if (inner := counted(iterable)) is None or not isinstance(start, int):
        return None
    return inner.count, lambda i: (start + shown(i), inner.item(i))


def _zip(*iterables: Any, strict: bool = False) -> _Made:
    if not (parts := _all_counted(iterables)):
        return None
    counts = [part.count for part in parts if part.count is not None]
    if strict and (len(counts) < len(parts) or len(set(counts)) > 1):
        return None
    count = functools.reduce(dims.minimum, counts) if counts else None
    return count, lambda i: tuple(part.item(i) for part in parts)


def _reversed(sequence: Any) -> _Made:
    if (inner := counted(sequence)) is None or (count := inner.count) is None:
        return None
    return count, lambda i: inner.item(count - 1 - i)


def _product(*iterables: Any, repeat: int = 1) -> _Made:
    """Python would read an array's items all at once, and here they are read step by step."""
    parts = _all_counted(iterables * operator.index(repeat))
    counts = [part.count for part in parts if type(part.count) is int and part.count > 0]
    if not parts or len(counts) < len(parts) or any(isinstance(x, Traced) for x in iterables):
        return None

    def item(i: int) -> tuple[Any, ...]:
        places = (i // math.prod(counts[axis + 1 :]) % n for axis, n in enumerate(counts))
        return tuple(part.item(place) for part, place in zip(parts, places, strict=True))

    return math.prod(counts), item


def _ndindex(*shape: Any) -> _Made:
    extents = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*map(range, extents))


def _ndenumerate(arr: Any) -> _Made:
    if type(arr) is not Traced or (found := _ndindex(*arr.shape)) is None:
        return None
    count, place = found
    return count, lambda i: (place(i), arr[place(i)])


def _all_counted(iterables: Sequence[Any]) -> list[Counted]:
    parts = list(filter(None, map(counted, iterables)))
    return parts if len(parts) == len(iterables) else []


_MAKERS: list[tuple[Any, Callable[..., _Made]]] = [
    (range, _range),
    (enumerate, _enumerate),
    (zip, _zip),
    (reversed, _reversed),
    (itertools.count, _count),
    (itertools.product, _product),
    (np.ndindex, _ndindex),
    (np.ndenumerate, _ndenumerate),
]
