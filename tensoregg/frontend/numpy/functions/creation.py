"""New arrays, copies and conversions, and questions about dtypes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend.numpy.functions.table import Extents, Operand, check_cast, implements
from tensoregg.frontend.numpy.functions.views import as_shape, order_of
from tensoregg.frontend.numpy.recording import apply, check, current, require
from tensoregg.frontend.numpy.values.array import Kind, Traced, as_term, asarray, is_weak
from tensoregg.frontend.numpy.values.layout import letter_of
from tensoregg.frontend.numpy.values.operands import result_type, weak_specimen
from tensoregg.frontend.numpy.values.orders import common_order
from tensoregg.frontend.numpy.values.symbolic import Symbolic, static, substitute
from tensoregg.frontend.positions import along, coordinates, stacked
from tensoregg.ir import Axes, Fn, Shape, Term, build, dims, scalar
from tensoregg.ir import apply as map_
from tensoregg.ir.dtypes import INT64, is_integer
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import ceil_div, inverse

_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


@implements(np.array)
def array(
    object: Operand,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Traced:
    copy, order = _COPY_MODES.get(getattr(copy, "name", ""), copy), letter_of(order, "KCFA")
    if not isinstance(object, Traced) or object.kind is not Kind.ARRAY:
        if copy is False:
            raise ArgumentError("unable to avoid a copy. Pass copy=None to allow one.")
        term = as_term(object, dtype)
        a = Traced.array(term, common_order(term.shape, order="F" if order == "F" else "C"))
    else:
        a, axes = object, order_of(object, order)
        suits = order not in ("C", "F") or a.is_contiguous(order)
        if copy or not suits or (dtype is not None and np.dtype(dtype) != a.dtype):
            if copy is False:
                raise ArgumentError("unable to avoid a copy. Pass copy=None to allow one.")
            a = Traced.array(as_term(a, dtype), axes)
        if order in ("C", "F"):
            current().reshaped += [object.buffer, a.buffer]
    return a if ndmin <= a.ndim else a[(None,) * (ndmin - a.ndim)]


@implements(np.asarray, np.asanyarray)
def asarray_(
    a: Operand, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Traced:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Operand, dtype: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Operand, dtype: Any = None) -> Traced:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Traced, order: str = "K", subok: bool = False) -> Traced:
    return Traced.array(a.term, order_of(a, order or "K"))


@implements(np.ndarray.copy)
def copy_method(a: Traced, order: str = "C") -> Traced:
    return copy(a, order or "C") if a.kind is Kind.ARRAY else a


@implements(np.ndarray.astype, np.astype)
def astype(
    a: Traced,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Traced | Term:
    check_cast(a.dtype, np.dtype(dtype), casting)
    if a.kind is not Kind.ARRAY:
        return a.term.astype(dtype)
    if copy:
        return Traced.array(a.term.astype(dtype), order_of(a, order or "K"))
    return array(a, dtype, copy=None, order=order)


@implements(np.fromiter, eager=False)
def fromiter(iter: Operand, dtype: Any, count: int = -1) -> Any:
    return apply(np.array, list(iter)[: None if count < 0 else count], dtype)


@implements(np.ndarray.item)
def item(a: Traced, *index: Operand) -> Traced:
    if index:
        a = a.flatten()[index] if len(index) == 1 and not isinstance(index[0], tuple) else a[index]
    if a.size != 1:
        raise ShapeError(f"only an array of one element is a Python number, not {a!r}")
    return Traced.python(a.term)


@implements(np.ndarray.tolist)
def tolist(a: Traced) -> Any:
    return [tolist(row) for row in a] if a.ndim else Traced.python(a.term)


@implements(np.zeros_like, np.empty_like, value=0)
@implements(np.ones_like, value=1)
def blank_like(
    a: Traced,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Extents = None,
    *,
    value: int,
) -> Traced:
    dtype = a.dtype if dtype is None else dtype
    extents = a.extents if shape is None else blank(shape, bool, value=0).extents
    if len(extents) == a.ndim:
        return _blank(extents, dtype, order_of(a, order or "K"), value)
    is_fortran = letter_of(order) == "F" or (
        letter_of(order) == "A" and order_of(a, "A") != order_of(a, "C")
    )
    return blank(extents, dtype, "F" if is_fortran else "C", value=value)


@implements(np.zeros, value=0)
@implements(np.empty, value=0, eager=False)  # so that a function always gives the same program
@implements(np.ones, value=1)
def blank(shape: Extents, dtype: Any = float, order: Any = "C", *, value: int) -> Traced:
    extents = as_shape(shape)
    for extent in extents:
        require(extent >= 0, ShapeError("negative dimensions are not allowed"))
    axes = tuple(range(len(extents)))
    return _blank(extents, dtype, axes[::-1] if letter_of(order, "CF") == "F" else axes, value)


def _blank(shape: Shape, dtype: Any, order: Axes, value: int) -> Traced:
    if not dims.is_static(shape):
        return Traced.array(scalar(value, np.dtype(dtype), shape), order)
    elements = (np.ones if value else np.zeros)([shape[axis] for axis in order], dtype)
    return Traced.known(elements.transpose(inverse(order)), copy=False)


@implements(np.arange)
def arange(start: Operand, stop: Operand = None, step: Any = 1, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not all(map(_is_index, (start, stop, step))) or not step:
        start, stop = static([start, stop], "np.arange")
        return np.arange(start, stop, step, dtype=dtype)
    if any(isinstance(x, Traced) and x.as_size is None for x in (start, stop)):
        first = as_term(start, INT64)
        steps = -((first - as_term(stop, INT64)) // int(step))
        count = dims.extent(Traced.python(build.maximum(steps, 0)))
    else:
        first = build.size(dims.extent(start))
        count = ceil_div(dims.extent(stop) - dims.extent(start), int(step))
        count = count if current().sizes.assured(count >= 0) else dims.maximum(count, 0)
    stepped = build.iota(count) if step == 1 else build.iota(count) * step
    return (stepped if first is build.size(0) else stepped + first).astype(
        INT64 if dtype is None else dtype
    )


def _is_index(x: Any) -> bool:
    """Whether `x` is an integer of which np.arange makes int64."""
    return isinstance(x, int | np.integer) and not isinstance(x, bool | np.uint64)


@implements(np.eye, relation=Fn.EQ)
@implements(np.tri, relation=Fn.LE)
def banded(
    N: Extents, M: Extents = None, k: Operand = 0, dtype: Any = float, *, relation: Fn
) -> Term:
    rows, columns = coordinates(blank((N, N if M is None else M), bool, value=0).extents)
    offset = as_term(k, INT64)
    return map_(relation, columns, rows if offset is build.size(0) else rows + offset).astype(dtype)


@implements(np.identity)
def identity(n: Extents, dtype: Any = float) -> Term:
    return banded(n, dtype=dtype, relation=Fn.EQ)


@implements(np.indices)
def indices(dimensions: Extents, dtype: Any = int, sparse: bool = False) -> Any:
    shape = blank(dimensions, bool, value=0).extents
    grids = [grid.astype(dtype) for grid in coordinates(shape)]
    return tuple(grids) if sparse else stacked([grid.broadcast_to(shape) for grid in grids], 0)


@implements(np.full_like)
def full_like(
    a: Traced,
    fill_value: Operand,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Extents = None,
) -> Traced:
    filled = blank_like(a, dtype, order, subok, shape, value=0)
    apply(np.copyto, filled, fill_value, casting="unsafe")
    return filled


@implements(np.full)
def full(shape: Extents, fill_value: Operand, dtype: Any = None, order: Any = "C") -> Traced:
    return full_like(asarray(fill_value), fill_value, dtype, letter_of(order, "CF"), shape=shape)


@implements(np.linspace)
def linspace(
    start: Operand,
    stop: Operand,
    num: Extents = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    require(num >= 0, ArgumentError(f"np.linspace needs a number of samples >= 0, not {num}"))
    inexact = result_type(start, stop, 1.0)
    first, last = Traced.result(as_term(start, inexact)), Traced.result(as_term(stop, inexact))
    intervals = num - 1 if endpoint else num
    step = (last - first) / dims.maximum(intervals, 1)
    y = apply(np.arange, num, dtype=inexact)[(..., *[None] * step.ndim)] * step + first
    y = _ending_in(y, last) if endpoint else y
    y = apply(np.moveaxis, y, 0, axis)
    if dtype is not None:
        y = (np.floor(y) if is_integer(np.dtype(dtype)) else y).astype(dtype)
    return (y, step if intervals > 0 else np.nan) if retstep else y


@implements(np.logspace)
def logspace(
    start: Operand,
    stop: Operand,
    num: Extents = 50,
    endpoint: bool = True,
    base: Operand = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if np.ndim(base):
        rank = max(map(np.ndim, (start, stop, base)))
        start, stop, base = (array(x, ndmin=rank) for x in (start, stop, base))
        base = np.expand_dims(base, axis)
    y = np.power(base, linspace(start, stop, num, endpoint, axis=axis))
    return y if dtype is None else y.astype(dtype)


@implements(np.geomspace)
def geomspace(start: Operand, stop: Operand, num: Extents = 50, endpoint: bool = True) -> Any:
    first, last = (Traced.result(as_term(end, float)) for end in (start, stop))
    check(as_term(np.all(first * last != 0)), ArgumentError("a geometric sequence has no zero"))
    sign = np.sign(first)
    y = sign * logspace(np.log10(first * sign), np.log10(last * sign), num, endpoint)
    y[:1] = first
    return _ending_in(y, last) if endpoint else y


def _ending_in(y: Traced, last: Traced) -> Traced:
    """`y`, with `last` exactly as its last row, unless that is also its first."""
    if (count := y.extents[0]) not in (0, 1):
        rows = along(build.iota(count), 0, y.ndim)
        y.store(build.where(rows < dims.maximum(count - 1, 1), y.term, as_term(last, y.dtype)))
    return y


@implements(np.meshgrid)
def meshgrid(
    *xi: Traced, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    grids = [
        x.reshape([x.size if other == axis else 1 for other in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    shape = common_shape(*(grid.extents for grid in grids))
    spread = (grid if sparse else apply(np.broadcast_to, grid, shape) for grid in grids)
    return tuple(grid.copy() if copy else grid for grid in spread)


def _about_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that looks at its arguments' types, and never at their values."""

    def specimen(value: Any) -> Any:
        if not isinstance(value, Symbolic):
            return static(value, "")
        if is_weak(value):
            return weak_specimen(value)
        blank = np.zeros((), value.dtype)  # type: ignore[attr-defined]
        return blank if isinstance(value, np.ndarray) else blank[()]

    def ask(*args: Operand, **kwargs: Operand) -> Any:
        return function(*substitute(args, specimen), **substitute(kwargs, specimen))

    return ask


TYPE_QUESTIONS = (np.result_type, np.can_cast, np.isscalar, np.iscomplexobj, np.isrealobj)
for _function in TYPE_QUESTIONS:
    implements(_function)(_about_types(_function))
