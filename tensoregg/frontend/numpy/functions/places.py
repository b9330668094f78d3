"""What a subscript means: a basic view, and then the elements of it that arrays or a mask pick."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import OutOfRangeError, ShapeError
from tensoregg.frontend.numpy.functions.bounds import (
    checked,
    position_in_body,
    position_of,
    positions_in,
    span_of,
)
from tensoregg.frontend.numpy.recording import apply, current
from tensoregg.frontend.numpy.values.array import Kind, Traced, asarray
from tensoregg.frontend.numpy.values.buffer import DerivedBuffer, known
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.number import Number, is_size
from tensoregg.frontend.numpy.values.operands import is_traced
from tensoregg.frontend.numpy.values.selection import Selection
from tensoregg.frontend.numpy.values.symbolic import Symbolic, leaves, static, substitute
from tensoregg.frontend.positions import merged, padded, raveled
from tensoregg.ir import Axes, Fn, Shape, Term, build, dims, ops, scalar
from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.spans import Span
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import inverse, replaced, without


@dataclass(frozen=True)
class Place:
    """Part of `view`. Its `axes` are picked from as one, which then stands at `position`."""

    view: Traced
    axes: Axes = ()
    position: int = 0
    indices: Term | None = None
    """Positions on that one axis, in range."""
    keep: Term | None = None
    """With no `indices`, a mask over that axis. With them, which of their rows are meant."""
    is_view: bool = True
    """Whether NumPy gives a view, as it does when every index is a scalar."""

    @property
    def rest(self) -> Shape:
        return without(self.view.extents, self.axes)

    @property
    def extent(self) -> int:
        return math.prod(self.view.extents[axis] for axis in self.axes)

    @property
    def shape(self) -> Shape:
        """The shape of what is picked, rows that are not kept included."""
        picked = (self.extent,) if self.indices is None else self.indices.shape
        return (*self.rest[: self.position], *picked, *self.rest[self.position :])

    @property
    def _run(self) -> range | None:
        """The indices as a range, if they are known, evenly spaced, and checked already."""
        indices = self.indices
        if indices is None or not indices.is_known or not indices.size:
            return None
        values = value_of(indices).ravel()
        step = int(values[1] - values[0]) if len(values) > 1 else 1
        if not step or (np.diff(values) != step).any():
            return None
        return range(int(values[0]), int(values[-1]) + step, step)

    def read(self) -> Term:
        whole = merged(self.view.term, self.axes, self.position)
        if self.indices is None:
            return whole
        if run := self._run:
            ranges = [run if a == self.position else Span(n) for a, n in enumerate(whole.shape)]
            return whole.select(ranges).reshape(self.shape)
        return build.gather(whole, self.indices, self.position)

    def write(self, values: Term, fn: Fn | None = None) -> None:
        """Store `values`, which have this place's shape, or with `fn`, combine them in."""
        if self.indices is None:
            assert self.keep is not None
            mask = self.keep.reshape(replaced((1,) * values.ndim, self.position, self.extent))
            mask = self._split(mask.broadcast_to(self.shape), self.position)
            self.view.store(build.where(mask, self._split(values, self.position), self.view.term))
            return
        rows = values.reshape(
            (*self.rest[: self.position], self.indices.size, *self.rest[self.position :])
        )
        rows, whole = rows.moveaxis(self.position, 0), merged(self.view.term, self.axes, 0)
        if fn is None and self.keep is None and (run := self._run):
            whole = build.update(whole, [run, *map(Span, self.rest)], rows)
        elif self.keep is None:
            whole = build.scatter(whole, self.indices.reshape([self.indices.size]), rows, fn)
        else:
            # A spare row takes what is not kept.
            indices = build.where(self.keep, self.indices, self.extent)
            whole = build.scatter(padded(whole, 0, 0, 1), indices, rows, fn)[:-1]
        self.view.store(self._split(whole, 0))

    def _split(self, x: Term, position: int) -> Term:
        others = without(tuple(range(self.view.ndim)), self.axes)
        order = (*others[:position], *self.axes, *others[position:])
        shape = [self.view.extents[axis] for axis in order]
        whole = scalar(x.op.value, x.dtype, shape) if isinstance(x.op, ops.Scalar) else x
        return whole.reshape(shape).transpose(inverse(order))


def locate(x: Traced, key: Any, *, keep_mask: bool = False, is_stored: bool = False) -> Place:
    """Where `x[key]` is. A known mask becomes indices, unless `keep_mask`."""
    given = key if isinstance(key, tuple) else (key,)
    items = list(map(_item, given))
    for number in (number for number, item in enumerate(items) if _has_traced_step(item)):
        x, items[number] = _strided(x, items[number], _axis_of(number, items, x.ndim)), slice(None)
    if not x.layout.is_static or any(map(_is_symbolic, items)):
        items = _placed(items, x.extents)
    arrays = [item for item in items if isinstance(item, Symbolic)]
    if not arrays:
        return Place(_subscripted(x, items))
    view, axes, position = _basic_view(x, items)
    is_view = all(isinstance(a, Traced) and a.kind is not Kind.ARRAY for a in arrays)
    first = arrays[0]
    if len(arrays) == 1 and isinstance(first, Traced) and first.dtype == BOOL:
        _check_mask(first, view, axes)
        if keep_mask or not first.is_known:
            keep: Term | None = first.term.reshape([math.prod(view.extents[a] for a in axes)])
            return Place(view, axes, position, keep=keep, is_view=False)
    # A scatter costs as much for an element that is not meant. In a body, a size costs little.
    packs = is_stored and bool(current().sizes.bodies)
    indices, keep = _index_terms(arrays, view, axes, packs=packs)
    linear = _linear(indices, [view.extents[axis] for axis in axes])
    return Place(view, axes, position, linear, keep, is_view)


def _has_traced_step(item: Any) -> bool:
    return isinstance(item, slice) and isinstance(item.step, Traced)


def _axis_of(number: int, items: list[Any], ndim: int) -> int:
    if any(item is ... for item in items[:number]):
        return ndim - sum(map(_width, items[number:]))
    return sum(map(_width, items[:number]))


def _strided(x: Traced, key: slice, axis: int) -> Traced:
    """The view for a slice whose step is data, or follows a loop's index."""
    if not 0 <= axis < x.ndim:
        raise OutOfRangeError(f"too many indices for an array of shape {x.extents}")
    place = Place(x, (axis,), axis, positions_in(key, x.extents[axis]))
    return Traced(DerivedBuffer(place.read, place.write))


def _is_symbolic(item: Any) -> bool:
    is_bounded = isinstance(item, slice) and is_traced(item)
    return type(item) is dims.Dim or is_bounded or _is_read_in_body(item)


def _is_read_in_body(item: Any) -> bool:
    """Whether it is one integer that is data, in a loop or a branch."""
    is_scalar = isinstance(item, Traced) and item.kind is not Kind.ARRAY
    return is_scalar and item.dtype != BOOL and bool(current().sizes.bodies)


def _placed(items: list[Any], shape: Shape) -> list[Any]:
    """The items, with each slice as a span, and each integer counted from the front."""
    named = sum(map(_width, items))
    if named > len(shape) or sum(item is ... for item in items) > 1:
        raise OutOfRangeError(f"too many indices, or ellipses, for an array of shape {shape}")
    placed: list[Any] = []
    axis = 0
    for item in items:
        if isinstance(item, slice):
            placed.append(span_of(item, shape[axis]))
        elif _is_read_in_body(item) and shape[axis] != 0:
            placed.append(position_in_body(item.term, shape[axis]))
        else:
            placed.append(position_of(item, shape[axis]) if _is_integer(item) else item)
        axis += len(shape) - named if item is ... else _width(item)
    return placed


def _is_integer(item: Any) -> bool:
    return type(item) in (int, dims.Dim)


def _subscripted(x: Traced, basic: list[Any]) -> Traced:
    """The view for a subscript that has no arrays."""
    key = basic if any(item is ... for item in basic) else [*basic, ...]
    if x.layout.is_static and not any(type(item) in (dims.Dim, Span) for item in key):
        return x.viewed(lambda phantom: phantom[tuple(key)])
    gap = next(i for i, item in enumerate(key) if item is ...)
    key = [*key[:gap], *[slice(None)] * (x.ndim - sum(map(_width, key))), *key[gap + 1 :]]
    extents = iter(x.extents)
    pairs = ((item, 1 if item is None else next(extents)) for item in key)
    spans: list[Any] = [Span(n) if type(item) is slice else item for item, n in pairs]
    return x.through(x.cut.subscripted(spans))


def _item(item: Any) -> Any:
    """One of None, ..., a slice, an integer or a size, a traced array and a selection."""
    if isinstance(item, slice):
        return substitute(item, _bound)
    if is_size(item):
        return item.as_size
    if item is None or item is ... or isinstance(item, Selection):
        return item
    if all(leaf.is_known for leaf in leaves(item)):
        item = static(item, "")
        if isinstance(item, int | np.integer) and not isinstance(item, bool):
            return operator.index(item)
        empty = isinstance(item, list | tuple | range) and not np.size(item)
        item = np.asarray(item, INT64 if empty else None)
    if (array := asarray(item)).dtype.kind not in "biu":
        raise OutOfRangeError(
            f"only integers, slices, ..., None and integer or bool arrays are indices, not "
            f"{array.dtype}. Convert it with .astype(int)."
        )
    return array


def _bound(end: Any) -> Any:
    """Part of a slice, as a real value unless it is to be a symbolic size."""
    if isinstance(end, Number) and current().sizes.are_open and not end.is_known:
        return end
    is_data = isinstance(end, Traced) and current().is_data(end.term)
    return end if is_data or is_size(end) else static(end, "a slice's bound")


def _width(item: Any) -> int:
    """How many axes a subscript's item takes."""
    if isinstance(item, Symbolic) and item.dtype == BOOL:  # type: ignore[attr-defined]
        return item.ndim  # type: ignore[attr-defined]
    return int(item is not None and item is not ...)


def _basic_view(x: Traced, items: list[Any]) -> tuple[Traced, Axes, int]:
    """The view that leaves whole the axes that arrays index, those axes, and where they go."""
    unnamed = max(x.ndim - sum(map(_width, items)), 0)
    basic: list[Any] = []
    axes: list[int] = []
    advanced: list[tuple[int, int]] = []  # for each array or int: its place in the key, and view
    axis = 0
    for number, item in enumerate(items):
        if isinstance(item, Symbolic) or _is_integer(item):
            advanced.append((number, axis))
        if isinstance(item, Symbolic):
            taken: list[Any] = [slice(None)] * _width(item) if _width(item) else [np.newaxis]
            basic += taken
            axes += range(axis, axis := axis + len(taken))
        else:
            basic.append(item)
            axis += unnamed if item is ... else int(not _is_integer(item))
    are_adjacent = advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    view = _subscripted(x, basic)
    return view, tuple(axes), advanced[0][1] if are_adjacent else 0


def _check_mask(mask: Traced, view: Traced, axes: Sequence[int]) -> None:
    shape = tuple(view.extents[axis] for axis in axes)
    if mask.ndim and not same_shape(mask.extents, shape):
        raise OutOfRangeError(f"a mask of shape {mask.shape} indexes axes of shape {shape}")


def _index_terms(
    arrays: list[Any], view: Traced, axes: Axes, *, packs: bool
) -> tuple[list[Term], Term | None]:
    """An array of indices for each axis, and which of them count, if a mask decides that."""
    indices: list[Any] = []
    for array in arrays:
        if array.dtype != BOOL:
            indices.append(array)
            continue
        mask = array.packed() if isinstance(array, Selection) else array
        _check_mask(mask, view, axes[len(indices) :][: mask.ndim])
        indices += apply(np.nonzero, mask if mask.ndim else mask[None])
    keep = next((x.keep for x in indices if isinstance(x, Selection)), None)
    if keep is not None and not packs and all(_goes_with(x, keep) for x in indices):
        return [build.where(keep, x.whole, 0) if x.ndim else x.term for x in indices], keep
    whole = (x.packed() if isinstance(x, Selection) else x for x in indices)
    return [x.term for x in whole], None


def _goes_with(index: Traced | Selection, keep: Term) -> bool:
    """Whether `index` has an element for each one that `keep` selects, or one for all."""
    return (
        index.ndim == 1 and index.keep is keep if isinstance(index, Selection) else not index.ndim
    )


def _linear(indices: list[Term], extents: list[int]) -> Term:
    """One index into the flattened axes."""
    try:
        shape = common_shape(*(index.shape for index in indices))
    except ShapeError as error:
        raise OutOfRangeError(f"the index arrays' {error}") from None
    if math.prod(shape) == 0:
        return scalar(0, INT64, shape)
    is_watched = current().sizes.bodies or current().may_catch(OutOfRangeError)
    if is_watched and not all(index.is_known for index in indices):
        return raveled(list(map(checked, indices, extents)), tuple(extents))
    if len(indices) == 1 and not indices[0].is_known:
        return indices[0] if indices[0].dtype == INT64 else build.position(indices[0], extents[0])
    linear = raveled(list(map(build.position, indices, extents)), tuple(extents))
    return known(value_of(linear)) if linear.is_known else linear
