"""Functions that give a view. NumPy itself takes it, of an array that has no elements to read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tensoregg.errors import ShapeError
from tensoregg.frontend.numpy.functions.table import Operand, implements, refuse
from tensoregg.frontend.numpy.recording import apply, current
from tensoregg.frontend.numpy.values.array import Kind, Traced, asarray, is_weak
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer
from tensoregg.frontend.numpy.values.layout import Layout
from tensoregg.ir import Axes, Term
from tensoregg.ir.dtypes import is_float, is_integer
from tensoregg.ir.term import common_shape

_VIEWS = (
    *(np.transpose, np.ndarray.transpose, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.swapaxes, np.ndarray.swapaxes, np.moveaxis, np.rollaxis),
    *(np.squeeze, np.ndarray.squeeze, np.expand_dims),
    *(np.flip, np.flipud, np.fliplr, np.rot90),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.dsplit),
    *(np.diagonal, np.ndarray.diagonal, np.linalg.diagonal),
    *(np.broadcast_to, sliding_window_view),
)


def _view(a: Traced, *args: Any, function: Callable[..., Any], **kwargs: Any) -> Any:
    if function is np.flip and not a.ndim:
        return a.term
    found = a.viewed(lambda phantom: function(phantom, *args, **kwargs))
    keeps_scalars = function not in (np.broadcast_to, np.expand_dims)
    return _like(a, found) if keeps_scalars else found


def _like(a: Traced, view: Any) -> Any:
    """A view with no axes of a scalar is that scalar."""
    return a if a.kind is Kind.SCALAR and not view.ndim else view


def _at_least(*arys: Traced, function: Callable[..., Any]) -> Any:
    views = tuple(a.viewed(function) for a in arys)
    return views[0] if len(views) == 1 else views


_function: Callable[..., Any]
for _function in _VIEWS:
    implements(_function, function=_function)(_view)
for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    implements(_function, function=_function)(_at_least)


@implements(np.unstack)
def unstack(x: Traced, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(apply(np.moveaxis, x, axis, 0))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Traced, subok: bool = False) -> tuple[Any, ...]:
    shape = common_shape(*(a.shape for a in args))
    return tuple(a if a.shape == shape and a.ndim else np.broadcast_to(a, shape) for a in args)


@implements(as_strided)
def as_strided_(
    x: Traced, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Traced:
    shape = x.shape if shape is None else tuple(map(int, shape))
    in_bytes = x.strides if strides is None else tuple(map(int, strides))
    layout = Layout(shape, tuple(stride // x.itemsize for stride in in_bytes), x.layout.offset)
    reach = [(n - 1) * stride for n, stride in zip(shape, layout.strides, strict=True)]
    first = layout.offset + sum(r for r in reach if r < 0)
    last = layout.offset + sum(r for r in reach if r > 0)
    if any(stride % x.itemsize for stride in in_bytes):
        raise refuse("a stride that is no multiple of the element's size")
    current().reads_strides = True
    if layout.size and not 0 <= first <= last < x.buffer.layout.size:
        raise ShapeError(f"shape {shape} with strides {in_bytes} reaches outside the array")
    return Traced(x.buffer, layout, writeable=writeable and x.writeable)


def order_of(a: Traced, order: str | None) -> Axes:
    """The axes of `a` from slowest to fastest, as one of NumPy's four orders has them."""
    letter, axes = (order or "C").upper(), tuple(range(a.ndim))
    if letter not in ("C", "F", "A", "K"):
        raise ShapeError(f"order must be one of 'C', 'F', 'A' and 'K', not {order!r}")
    if letter == "K":
        return a.layout.order
    is_fortran = a.layout.is_contiguous("F") and not a.layout.is_contiguous("C")
    return axes[::-1] if letter == "F" or (letter == "A" and is_fortran) else axes


def _in_order(a: Traced, order: str | None) -> Traced:
    """`a`, with its axes in the order in which its elements are to be read."""
    if order in ("A", "K"):
        current().reads_strides = True
    return a.viewed(lambda phantom: phantom.transpose(order_of(a, order)))


@implements(np.reshape)
def reshape(a: Traced, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Traced:
    if order == "A":
        current().reads_strides = True
        order = "C" if order_of(a, order) == tuple(range(a.ndim)) else "F"
    current().reshaped.append(a.buffer)
    view = a.viewed(lambda phantom: phantom.reshape(shape, order=order, copy=copy))
    if view is not None:
        return _like(a, view)
    if order == "F":
        return reshape(a.T, np.atleast_1d(shape)[::-1], copy=True).T
    return _copied(a.term.reshape(np.atleast_1d(shape) if np.size(shape) else ()))


def _copied(term: Term) -> Traced:
    """A copy that would have been a view, had the strides been otherwise."""
    copy = Traced.array(term)
    current().reshaped.append(copy.buffer)
    return copy


@implements(np.ndarray.reshape)
def reshape_method(a: Traced, *shape: Any, order: str = "C", copy: bool | None = None) -> Traced:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Traced, order: str = "C") -> Traced:
    arranged = _in_order(a, order)
    return reshape(arranged, a.size, copy=None if arranged.layout.is_contiguous() else True)


@implements(np.ndarray.flatten)
def flatten(a: Traced, order: str = "C") -> Traced:
    return Traced.array(_in_order(a, order).term.reshape([a.size]))


@implements(np.ndarray.view)
def view(a: Traced, dtype: Any = None) -> Traced:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a[...]
    wanted = np.dtype(dtype)
    if not is_integer(wanted) or is_float(a.dtype) or wanted.itemsize != a.itemsize:
        raise refuse(f"viewing the bits of {a.dtype} as {wanted}", "Convert with .astype(...).")
    bits = DerivedBuffer(lambda: a.term.astype(wanted), a.store)
    return Traced(bits)


@implements(np.shape)
def shape_of(a: Operand) -> Any:
    return asarray(a).shape


@implements(np.ndim)
def ndim(a: Operand) -> int:
    return 0 if is_weak(a) else asarray(a).ndim


@implements(np.iterable)
def iterable(y: Operand) -> bool:
    return isinstance(y, list | tuple | dict) or ndim(y) > 0


def _of_shape(arr: Traced, *args: Any, function: Callable[..., Any], **kwargs: Any) -> Any:
    return function(np.broadcast_to(0, arr.shape), *args, **kwargs)


for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    implements(_function, function=_function)(_of_shape)


@implements(np.size)
def size(a: Traced, axis: int | None = None) -> int:
    return a.size if axis is None else a.shape[axis]
