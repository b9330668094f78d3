"""Functions that give a view. NumPy itself takes it, of an array that has no elements to read."""

import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from tensoregg.errors import ShapeError
from tensoregg.frontend.numpy.functions.table import Extents, Operand, implements, refuse
from tensoregg.frontend.numpy.recording import apply, current, require
from tensoregg.frontend.numpy.values.array import Kind, Traced, asarray, is_weak
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer
from tensoregg.frontend.numpy.values.cuts import Cut, Stride
from tensoregg.frontend.numpy.values.layout import Layout, letter_of
from tensoregg.ir import Axes, Shape, Term, dims
from tensoregg.ir.complex import from_pairs, pairs
from tensoregg.ir.dtypes import is_inexact, is_integer, part_of
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import without

_VIEWS = (
    *(np.transpose, np.ndarray.transpose, np.matrix_transpose, np.linalg.matrix_transpose),
    *(np.swapaxes, np.ndarray.swapaxes, np.moveaxis, np.rollaxis),
    *(np.expand_dims, np.flip, np.flipud, np.fliplr, np.rot90),
)


def _view(a: Traced, *args: Any, function: Callable[..., Any], **kwargs: Any) -> Any:
    if function is np.flip and not a.ndim:
        return a.term
    found = a.viewed(lambda phantom: function(phantom, *args, **kwargs))
    return found if function is np.expand_dims else _like(a, found)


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


@implements(np.squeeze, np.ndarray.squeeze)
def squeeze(a: Traced, axis: Any = None) -> Traced:
    if a.layout.is_static:
        return _like(a, a.viewed(lambda phantom: phantom.squeeze(axis)))
    every = (i for i, extent in enumerate(a.extents) if not dims.differ(extent, 1))
    axes = tuple(every) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not all(dims.equal(a.extents[i], 1) for i in axes):
        raise ShapeError(f"cannot squeeze out axes {axes} of {a!r}: their extents are not one")
    return reshape(a, without(a.extents, axes))


@implements(np.array_split, is_even=False)
@implements(np.split, is_even=True)
def split(ary: Traced, indices_or_sections: Operand, axis: int = 0, *, is_even: bool) -> list[Any]:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        edges = [None, *indices_or_sections, None]
    else:
        count, extent = int(indices_or_sections), ary.extents[axis]
        if count <= 0 or (is_even and extent % count):
            raise ShapeError(f"an axis of extent {extent} does not split into {count} equal parts")
        spare = 0 if is_even else extent % count
        edges = [extent // count * i + dims.minimum(spare, i) for i in range(count + 1)]
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(edges)]


@implements(np.hsplit, rank=1, axis=1)
@implements(np.vsplit, rank=2, axis=0)
@implements(np.dsplit, rank=3, axis=2)
def split_along(ary: Traced, indices_or_sections: Operand, *, rank: int, axis: int) -> list[Any]:
    if ary.ndim < rank:
        raise ShapeError(f"this split needs an array of {rank} or more axes, not {ary!r}")
    return split(ary, indices_or_sections, min(axis, ary.ndim - 1), is_even=True)


@implements(np.diagonal, np.ndarray.diagonal)
def diagonal(a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Traced:
    if a.layout.is_static:
        return a.viewed(lambda phantom: phantom.diagonal(offset, axis1, axis2))
    pair, cut = normalize_axis_tuple((axis1, axis2), a.ndim), a.cut
    first = dict(zip(pair, (max(-offset, 0), max(offset, 0)), strict=True))
    count = dims.maximum(dims.minimum(*(a.extents[axis] - first[axis] for axis in pair)), 0)
    others = [stride for axis, stride in enumerate(cut.axes) if axis not in pair]
    found = cut.view([*others, Stride(count, dict.fromkeys(pair, 1))], first)
    return a.through(found, writeable=False)


@implements(np.linalg.diagonal)
def diagonal_of_last_axes(x: Traced, *, offset: int = 0) -> Traced:
    return diagonal(x, offset, -2, -1)


@implements(np.broadcast_to)
def broadcast_to(array: Traced, shape: Extents, subok: bool = False) -> Traced:
    shape = as_shape(shape)
    if array.layout.is_static and dims.is_static(shape):
        return array.viewed(lambda phantom: np.broadcast_to(phantom, shape))
    array.term.broadcast_to(shape)  # raises unless it fits
    pairs = zip(array.extents, shape[len(shape) - array.ndim :], strict=True)
    fitted = tuple(n if old != 1 and dims.equal(old, n) else 1 for old, n in pairs)
    array = array if fitted == array.extents else reshape(array, fitted)
    cut = array.cut
    axes = [Stride(1, {})] * (len(shape) - array.ndim) + cut.axes
    stretched = [
        Stride(n, old.steps if old.extent != 1 else {}) for n, old in zip(shape, axes, strict=True)
    ]
    return array.through(cut.view(stretched), writeable=False)


@implements(sliding_window_view)
def windows(
    x: Traced, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Traced:
    if x.layout.is_static:
        return x.viewed(lambda p: sliding_window_view(p, window_shape, axis, writeable=writeable))
    cut = x.cut
    axes = cut.axes
    slid = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for along, size in zip(slid, as_shape(window_shape), strict=True):
        complaint = ShapeError(f"{x!r} does not hold a window of {window_shape}")
        require(dims.minimum(size, axes[along].extent - size) >= 0, complaint)
        axes[along] = Stride(axes[along].extent - size + 1, {along: 1})
        axes.append(Stride(size, {along: 1}))
    return x.through(cut.view(axes), writeable=writeable)


def as_shape(shape: Any) -> Shape:
    """One extent, or several."""
    return tuple(map(dims.extent, shape if np.iterable(shape) else [shape]))


@implements(np.unstack)
def unstack(x: Traced, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple(apply(np.moveaxis, x, axis, 0))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Traced, subok: bool = False) -> tuple[Any, ...]:
    shape = common_shape(*(a.extents for a in args))
    return tuple(a if a.extents == shape and a.ndim else broadcast_to(a, shape) for a in args)


@implements(as_strided)
def as_strided_(
    x: Traced, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Traced:
    if not x.layout.is_static:
        fixed = tuple(map(operator.index, (*x.buffer.layout.shape, *x.extents, x.layout.offset)))
        raise dims.Undecided(f"as_strided needs sizes that are fixed, as {fixed} now are")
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
    letter, axes = letter_of(order), tuple(range(a.ndim))
    if letter == "K":
        return a.layout.order
    is_fortran = a.is_contiguous("F") and not a.is_contiguous("C")
    return axes[::-1] if letter == "F" or (letter == "A" and is_fortran) else axes


def _in_order(a: Traced, order: str | None) -> Traced:
    """`a`, with its axes in the order in which its elements are to be read."""
    if letter_of(order) in "AK":
        current().reads_strides = True
    return a.viewed(lambda phantom: phantom.transpose(order_of(a, order)))


@implements(np.reshape)
def reshape(a: Traced, shape: Extents, order: Any = "C", *, copy: bool | None = None) -> Traced:
    if (order := letter_of(order, "CFA")) == "A":
        current().reads_strides = True
        order = "C" if order_of(a, order) == tuple(range(a.ndim)) else "F"
    current().reshaped.append(a.buffer)
    current().reads_strides |= copy is False
    if not a.layout.is_static or not dims.is_static(as_shape(shape)):
        extents = _completed(as_shape(shape), a.layout.size)
        is_fortran = order_of(a, order) != tuple(range(a.ndim)) or order == "F"
        return _reshaped(a.T, extents[::-1], copy).T if is_fortran else _reshaped(a, extents, copy)
    view = a.viewed(lambda phantom: phantom.reshape(shape, order=order, copy=copy))
    if view is not None:
        return _like(a, view)
    if order == "F":
        return reshape(a.T, np.atleast_1d(shape)[::-1], copy=True).T
    return _copied(a.term.reshape(np.atleast_1d(shape) if np.size(shape) else ()))


def _completed(shape: Shape, size: int) -> Shape:
    """`shape`, with what is left of `size` in place of a negative extent."""
    known = [extent for extent in shape if extent >= 0]
    if len(known) == len(shape) - 1 and (rest := math.prod(known)):
        shape = tuple(extent if extent in known else size // rest for extent in shape)
    if not all(extent >= 0 for extent in shape) or not dims.equal(math.prod(shape), size):
        raise ShapeError(f"cannot reshape an array of size {size} into shape {shape}")
    return shape


def _reshaped(a: Traced, shape: Shape, copy: bool | None) -> Traced:
    """Where either shape is symbolic."""
    if not copy:
        if isinstance(found := a.cut.reshaped(shape), Cut):
            return a.through(found)
        current().gaps += found.conditions
    if copy is False:
        raise ShapeError("unable to avoid a copy. Pass copy=None to allow one.")
    return _copied(a.term.reshape(shape))


def _copied(term: Term) -> Traced:
    """A copy that would have been a view, had the strides been otherwise."""
    copy = Traced.array(term)
    current().reshaped.append(copy.buffer)
    return copy


@implements(np.ndarray.reshape)
def reshape_method(
    a: Traced, *shape: Extents, order: str = "C", copy: bool | None = None
) -> Traced:
    return reshape(a, shape[0] if len(shape) == 1 else shape, order, copy=copy)


@implements(np.ravel, np.ndarray.ravel)
def ravel(a: Traced, order: str = "C") -> Traced:
    arranged = _in_order(a, order)
    return reshape(arranged, a.layout.size, copy=None if arranged.is_contiguous() else True)


@implements(np.ndarray.flatten)
def flatten(a: Traced, order: str = "C") -> Traced:
    return Traced.array(_in_order(a, order).term.reshape([a.size]))


@implements(np.ndarray.view)
def view(a: Traced, dtype: Any = None) -> Traced:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a[...]
    wanted = np.dtype(dtype)
    if a.ndim and wanted == part_of(a.dtype):
        shape = (*a.extents[:-1], 2 * a.extents[-1])
        return Traced(
            DerivedBuffer(
                lambda: pairs(a.term).reshape(shape),
                lambda x: a.store(from_pairs(x.reshape((*a.extents, 2)))),
            )
        )
    if a.ndim and a.dtype == part_of(wanted):
        shape = (*a.extents[:-1], a.extents[-1] // 2, 2)
        return Traced(
            DerivedBuffer(
                lambda: from_pairs(a.term.reshape(shape)),
                lambda z: a.store(pairs(z).reshape(a.extents)),
            )
        )
    if not is_integer(wanted) or is_inexact(a.dtype) or wanted.itemsize != a.itemsize:
        raise refuse(f"viewing the bits of {a.dtype} as {wanted}", "Convert with .astype(...).")
    bits = DerivedBuffer(lambda: a.term.astype(wanted), a.store)
    return Traced(bits)


@implements(np.ndarray.setflags, eager=False)
def setflags(a: Traced, write: bool | None = None) -> None:
    if write is not None:
        a.permit_writes(bool(write))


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
