"""Changes of layout. Transposes move one way, towards the outputs, where they meet and cancel."""

from dataclasses import replace

import numpy as np

from tensoregg.rules.conditions import MAX_DOT_PRODUCT_ROWS
from tensoregg.rules.dsl import *

# To transpose a product's result and one factor, the other must be so many times larger, and large.
LOPSIDED, MIN_SWAPPED = 4, 2**17


@rule(numerics="exact", phase="explore")
def conv_to_channels_last(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A channels-first convolution is a channels-last one between two transposes."""

    def between_transposes() -> Tensor:
        require(not conv.channels_last, "it is channels-last already")
        filters = w.transpose((*conv.spatial_axes, 1, 0))
        return apply(replace(conv, channels_last=True), x.moveaxis(1, -1), filters).moveaxis(-1, 1)

    return apply(conv, x, w), between_transposes


@rule(numerics="exact", phase="explore")
def transpose_past_map(op: ops.Map, before: Tensors, x: Tensor, p: Axes, after: Tensors) -> Rewrite:
    """f(xᵀ, y) = f(x, yᵀ)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p, before + after)
        return apply(op, *_undone(before, p), x, *_undone(after, p)).transpose(p)

    return apply(op, *before, x.transpose(p), *after), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_cast(x: Tensor, p: Axes, dtype: np.dtype) -> Rewrite:
    """cast(xᵀ) = cast(x)ᵀ"""
    return x.transpose(p).astype(dtype), x.astype(dtype).transpose(p)


@rule(numerics="exact", phase="explore")
def transpose_past_reshape(x: Tensor, p: Axes, shape: Shape) -> Rewrite:
    """reshape(xᵀ) = reshape(x)ᵀ, where the axes that it merges were neighbours in x too."""

    def transposed() -> Tensor:
        _prefer_moving(x, p)
        require(x.size != 0, "the tensor is empty")
        source = {axis: long_axes(x.shape).index(axis) for axis in long_axes(x.shape)}
        place = dict.fromkeys(range(len(shape)), -1)  # axes of extent one go to the front
        for ours, theirs in axis_groups(picked(x.shape, p), shape):
            merged = [source[p[axis]] for axis in ours]
            require(set(np.diff(merged)) <= {1}, "it merges axes that were apart")
            place.update(dict.fromkeys(theirs, merged[0]))
        order = tuple(sorted(place, key=place.__getitem__))
        return x.reshape(picked(shape, order)).transpose(inverse(order))

    return x.transpose(p).reshape(shape), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_slice(op: ops.Slice, x: Tensor, p: Axes) -> Rewrite:
    """slice(xᵀ) = slice(x)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p)
        fields = (picked(field, inverse(p)) for field in (op.starts, op.steps, op.shape))
        return apply(ops.Slice(*fields), x).transpose(p)

    return apply(op, x.transpose(p)), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_pad(x: Tensor, p: Axes, low: Shape, high: Shape, fill: Tensor) -> Rewrite:
    """pad(xᵀ) = pad(x)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p)
        return pad(x, picked(low, inverse(p)), picked(high, inverse(p)), fill).transpose(p)

    return pad(x.transpose(p), low, high, fill), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_update(op: ops.Update, x: Tensor, patch: Tensor, p: Axes) -> Rewrite:
    """update(x, patchᵀ) = update(xᵀ, patch)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(patch, p, (x,))
        moved = ops.Update(picked(op.starts, inverse(p)), picked(op.steps, inverse(p)))
        return apply(moved, x.transpose(inverse(p)), patch).transpose(p)

    return apply(op, x, patch.transpose(p)), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_concat(x: Tensor, p: Axes, rest: Tensors, axis: int) -> Rewrite:
    """concatenate(xᵀ, y, ...) = concatenate(x, yᵀ, ...)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p, rest)
        return concatenate([x, *_undone(rest, p)], p[axis]).transpose(p)

    return concatenate([x.transpose(p), *rest], axis), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_concat_last(rest: Tensors, x: Tensor, p: Axes, axis: int) -> Rewrite:
    """concatenate(y, ..., xᵀ) = concatenate(yᵀ, ..., x)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p, rest)
        return concatenate([*_undone(rest, p), x], p[axis]).transpose(p)

    return concatenate([*rest, x.transpose(p)], axis), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_windows(op: ops.Windows, x: Tensor, p: Axes) -> Rewrite:
    """windows(xᵀ) = windows(x)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p)
        axes = picked(p, op.axes)
        order = inverse(ranks(axes))
        fields = (picked(field, order) for field in (axes, op.sizes, op.strides, op.dilations))
        return apply(ops.Windows(*fields), x).transpose((*p, *(x.ndim + i for i in ranks(axes))))

    return apply(op, x.transpose(p)), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_gather(x: Tensor, p: Axes, indices: Tensor, axis: int) -> Rewrite:
    """gather(xᵀ, i) = gather(x, i)ᵀ"""

    def transposed() -> Tensor:
        _prefer_moving(x, p)
        order = [(a, i) for a in p for i in range(indices.ndim if a == p[axis] else 1)]
        return gather(x, indices, p[axis]).transpose(map(sorted(order).index, order))

    return gather(x.transpose(p), indices, axis), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_reduce(fn: Fn, x: Tensor, p: Axes, axes: Axes) -> Rewrite:
    """reduce(xᵀ) = reduce(x)ᵀ"""

    def transposed() -> Tensor:
        return x.reduce(fn, picked(p, axes)).transpose(ranks(without(p, axes)))

    return x.transpose(p).reduce(fn, axes), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_arg_reduce(op: ops.ArgReduce, x: Tensor, p: Axes) -> Rewrite:
    """argmax(xᵀ) = argmax(x)ᵀ"""

    def transposed() -> Tensor:
        return apply(replace(op, axis=p[op.axis]), x).transpose(ranks(without(p, (op.axis,))))

    return apply(op, x.transpose(p)), transposed


@rule(numerics="exact", phase="explore")
def transpose_past_scan(op: ops.Scan, x: Tensor, p: Axes) -> Rewrite:
    """scan(xᵀ) = scan(x)ᵀ"""
    return apply(op, x.transpose(p)), lambda: apply(replace(op, axis=p[op.axis]), x).transpose(p)


@rule(numerics="exact", phase="explore")
def transpose_past_sort(op: ops.Sort, x: Tensor, p: Axes) -> Rewrite:
    """sort(xᵀ) = sort(x)ᵀ"""
    return apply(op, x.transpose(p)), lambda: apply(replace(op, axis=p[op.axis]), x).transpose(p)


@rule(numerics="exact", phase="explore")
def transpose_past_matmul(a: Tensor, b: Tensor) -> Rewrite:
    """aᵀ @ b = (bᵀ @ a)ᵀ"""

    def transposed() -> Tensor:
        prefer(not b.is_constant, "weights are packed for the right of a product")
        return (b.mT @ a).mT

    return a.mT @ b, transposed


@rule(numerics="exact", phase="lower")
def transpose_the_smaller_factor(a: Tensor, b: Tensor) -> Rewrite:
    """a @ bᵀ = (b @ aᵀ)ᵀ, which reads a large b where it lies and packs a few rows instead."""

    def swapped() -> Tensor:
        rows, (columns, depth) = hint(a.shape[-2]), map(hint, b.shape[-2:])
        is_lopsided = MAX_DOT_PRODUCT_ROWS < rows <= min(columns, depth) // LOPSIDED
        prefer(is_lopsided and not b.is_constant, "it is not a few rows times a large argument")
        prefer(columns * depth >= MIN_SWAPPED, "the argument stays in cache")
        return (b @ a.mT).mT

    return a @ b.mT, swapped


@rule(numerics="exact", phase="explore")
def transpose_into_matmul(a: Tensor, b: Tensor) -> Rewrite:
    """(a @ b)ᵀ = bᵀ @ aᵀ"""
    return (a @ b).mT, b.mT @ a.mT


def _undone(tensors: tuple[Tensor, ...], p: Axes) -> list[Tensor]:
    return [x.transpose(inverse(p)) for x in tensors]


def _prefer_moving(x: Tensor, p: Axes, others: tuple[Tensor, ...] = ()) -> None:
    """Each layout that moves on copies the program, so only those that cost something do."""
    moved = tuple(axis for axis in p if x.shape[axis] != 1)
    prefer(moved != long_axes(x.shape), "the transpose is only a reshape")
    prefer(
        moved[-1:] != long_axes(x.shape)[-1:] or all(y.is_constant for y in others),
        "the transpose keeps rows whole, so it is cheaper than transposing the other operands",
    )
