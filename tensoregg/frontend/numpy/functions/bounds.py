"""An integer or a slice, against an axis, where either is symbolic.

What is in range in this call is taken to be so in all, under a guard, which keeps the sizes simple.
The rest is clamped as Python clamps it, or is checked when the program runs.
"""

import operator
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, OutOfRangeError
from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.frontend.numpy.recording import check, current, fail_unless
from tensoregg.frontend.numpy.values.array import Traced, asarray
from tensoregg.frontend.numpy.values.hazards import watch
from tensoregg.ir import Fn, Term, apply, build, dims
from tensoregg.ir.dtypes import INT64, UINT64
from tensoregg.ir.spans import Span
from tensoregg.ir.types import ceil_div

_OUT_OF_RANGE = "index {} is out of range for an axis of extent {}"
# The likely length of a slice in a loop whose ends both vary, as a sparse matrix's row is.
_SEGMENT = 64


def position_of(index: int, extent: int) -> int | Traced:
    """`index`, counted from the front. If it may be out of range, a scalar that is checked."""
    sizes = current().sizes
    if sizes.assured(index >= 0) and sizes.assured(index < extent):
        return index
    if sizes.assured(index < 0) and sizes.assured(index >= -extent):
        return index + extent
    if sizes.are_given(index, extent):
        raise OutOfRangeError.of(dims.hint(index), dims.hint(extent))
    if not sizes.bodies or extent == 0:
        return Traced.python(checked(build.size(index), extent))
    if not sizes.assured(index >= 0):
        return position_in_body(build.size(index), extent)
    fail_unless(index < extent, IndexError, _OUT_OF_RANGE, index, extent)
    return index


def position_in_body(index: Term, extent: int) -> int:
    """In a loop or a branch, an index that is data becomes a size, and its element a slice."""
    wide, limits = _wide(index), np.iinfo(index.dtype)
    is_inside = wide < extent if limits.min == 0 else (wide < extent) & (wide >= -extent)
    if not dims.proved(max(limits.max + 1, -limits.min) <= extent):
        fail_unless(is_inside, IndexError, _OUT_OF_RANGE, wide, extent)
    from_front = wide if limits.min == 0 else build.where(wide < 0, wide + extent, wide)
    return current().sizes.of_data(from_front, extent - 1, dims.hint(extent) // 2)


def checked(indices: Term, extent: int) -> Term:
    """Indices as positions. One that is out of range is an IndexError with the user's line."""
    may_catch = current().may_catch(OutOfRangeError) and not indices.is_known
    if may_catch and current().sizes.assured(extent > 0):
        wide = _wide(indices)
        watch(lambda: ((wide >= -extent) & (wide < extent)).reduce(Fn.AND), OutOfRangeError)
        indices = build.minimum(build.maximum(wide, -extent), extent - 1)
    return build.position(indices, extent, str(Line.current() or "").lstrip())


def span_of(key: slice, extent: int) -> Span:
    step = 1 if key.step is None else operator.index(key.step)
    if step == 0:
        raise ValueError("slice step cannot be zero")
    first = 0 if step > 0 else -1
    low, high = (key.start, key.stop) if step > 0 else (key.stop, key.start)
    low = first if low is None else _clamped(low, extent, first, usual=0)
    is_segment = current().sizes.bodies and not current().sizes.are_given(low) and _is_data(high)
    usual = min(dims.hint(extent), dims.hint(low) + _SEGMENT) if is_segment else dims.hint(extent)
    high = first + extent if high is None else _clamped(high, extent, first, usual)
    return Span(ceil_div(_at_least(high - low, 0), abs(step)), low if step > 0 else high, step)


def _at_least(size: int, bound: int) -> int:
    """The greater of the two. Proofs about nested maxima are slow, so a guard replaces those."""
    sizes, excess = current().sizes, size - bound
    if sizes.assured(excess >= 0):
        return size
    if isinstance(excess, dims.Dim) and sizes.are_given(excess):
        is_nested = not all(isinstance(atom, dims.Symbol) for atom in excess.atoms)
        if is_nested and sizes.assured(excess <= 0):
            return bound
    return dims.maximum(size, bound)


def positions_in(key: slice, extent: int) -> Term:
    """Those of a slice whose step is traced, and may have either sign."""
    step, n = _integer(key.step), build.size(extent)
    check(apply(Fn.NE, step, 0), ArgumentError("slice step cannot be zero"))
    first = -(step < 0).astype(INT64)

    def clamped(bound: Any, *, is_stop: bool) -> Term:
        if bound is None:
            return first + build.where(step > 0 if is_stop else step < 0, n, 0)
        end = _integer(asarray(bound))
        return build.where(end < 0, build.maximum(end + n, first), build.minimum(end, first + n))

    start, stop = clamped(key.start, is_stop=False), clamped(key.stop, is_stop=True)
    count = current().sizes.of_data(build.maximum(-((start - stop) // step), 0), extent)
    return start + step * build.iota(count)


def _clamped(bound: Any, extent: int, first: int, usual: int) -> int:
    """A slice's bound, counted from the front, and within [first, first + extent]."""
    sizes, last = current().sizes, first + extent
    if _is_data(bound):
        term = _integer(bound)
    elif sizes.assured((index := dims.extent(bound)) >= 0):
        return -_at_least(-index, -last)
    elif sizes.assured(index < 0):
        return _at_least(index + extent, first)
    else:
        term = build.size(index)
    from_first = build.where(term < 0, term + extent, build.minimum(term, last)) - first
    return sizes.of_data(build.maximum(from_first, 0), extent, usual) + first


def _is_data(bound: Any) -> bool:
    return isinstance(bound, Traced) and bound.as_size is None and current().is_data(bound.term)


def _integer(bound: Traced) -> Term:
    if bound.ndim or bound.dtype.kind not in "iu":
        raise DTypeError(f"a slice's bound must be an integer, not {bound!r}")
    return _wide(bound.term)


def _wide(term: Term) -> Term:
    if term.dtype == UINT64:
        return build.minimum(term, np.iinfo(INT64).max).astype(INT64)
    return term.astype(INT64)
