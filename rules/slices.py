"""Slices: before the work if they discard most of it, and after it if they overlap."""

import math

from tensoregg.rules.dsl import *

# A slice moves towards the inputs if it keeps at most this share, and otherwise away from them.
# No slice moves both ways, or a stencil's shifted slices would multiply without end.
SMALL_SHARE = 0.5
# A function this costly, in vector instructions, is worth storing for overlapping slices.
COSTLY = 12


@rule(numerics="exact")
def compose_slices(outer: ops.Slice, inner: ops.Slice, x: Tensor) -> Rewrite:
    """A slice of a slice is one."""

    def sliced() -> Tensor:
        return x.select(map(Span.take, inner.spans, outer.spans))

    return apply(outer, apply(inner, x)), sliced


@rule(numerics="exact")
def slice_before_broadcast(op: ops.Slice, x: Tensor, shape: Shape) -> Rewrite:
    """A slice of copies is fewer copies."""

    def stretched() -> Tensor:
        ranges = [Span(1) if n == 1 else r for n, r in zip(x.shape, _ranges(op), strict=True)]
        return x.select(ranges).broadcast_to(op.shape)

    return apply(op, x.broadcast_to(shape)), stretched


@rule(numerics="exact")
def slice_within_pad(op: ops.Slice, x: Tensor, low: Shape, high: Shape, fill: Tensor) -> Rewrite:
    """A slice that misses the padding is a slice of what was padded."""

    def sliced() -> Tensor:
        ranges = _within(op, low, x.shape)
        require(ranges is not None, "the slice reaches the padding")
        return x.select(ranges or ())

    return apply(op, pad(x, low, high, fill)), sliced


@rule(numerics="exact")
def slice_within_part(op: ops.Slice, parts: Tensors, axis: int) -> Rewrite:
    """A slice that lies in one part of a concatenation is a slice of that part."""

    def sliced() -> Tensor:
        start = 0
        for part in parts:
            if ranges := _within(op, replaced((0,) * part.ndim, axis, start), part.shape):
                break
            start += part.shape[axis]
        require(ranges, "the slice spans several parts")
        return part.select(ranges or ())

    return apply(op, concatenate([*parts], axis)), sliced


@rule(numerics="exact")
def slice_of_update(op: ops.Slice, update: ops.Update, x: Tensor, patch: Tensor) -> Rewrite:
    """Reading what was just written gives the patch, and reading elsewhere ignores it."""

    def sliced() -> Tensor:
        if set(update.steps) == {1} and (ranges := _within(op, update.starts, patch.shape)):
            return patch.select(ranges)
        written = _ranges(ops.Slice(update.starts, update.steps, patch.shape))
        if written == _ranges(op):
            return patch
        require(any(map(_are_apart, _ranges(op), written)), "the slice overlaps the patch")
        return apply(op, x)

    return apply(op, apply(update, x, patch)), sliced


@rule(numerics="exact", phase="explore")
def slice_before_reshape(op: ops.Slice, x: Tensor, shape: Shape) -> Rewrite:
    """slice(reshape(x)) = reshape(slice(x)), where the reshape leaves the sliced axes alone."""

    def reshaped() -> Tensor:
        _prefer_small(op, x)
        require(0 not in op.shape, "the slice is empty")
        wanted, ranges = _ranges(op), list(map(Span, x.shape))
        for ours, theirs in axis_groups(x.shape, shape):
            if any(wanted[axis] != Span(shape[axis]) for axis in theirs):
                require(len(ours) == len(theirs) == 1, "it slices a merged or split axis")
                ranges[ours[0]] = wanted[theirs[0]]
        return x.select(ranges).reshape(op.shape)

    return apply(op, x.reshape(shape)), reshaped


@rule(numerics="exact", phase="explore")
def slice_before_map(op: ops.Slice, f: ops.Map, operands: Tensors) -> Rewrite:
    """f(x, c)[i] = f(x[i], c[i])"""

    def of_slices() -> Tensor:
        variables = {x for x in operands if not x.is_constant}
        prefer(len(variables) == 1, "the slice would branch, and a stencil's would multiply")
        return _map_slices(op, f, *operands)

    return apply(op, apply(f, *operands)), of_slices


@rule(numerics="exact", phase="explore")
def slice_before_map_of_matmul(
    op: ops.Slice, f: ops.Map, before: Tensors, a: Tensor, b: Tensor, after: Tensors
) -> Rewrite:
    """f(a @ b, y)[i] = f((a @ b)[i], y[i])"""
    operands = (*before, a @ b, *after)
    return apply(op, apply(f, *operands)), lambda: _map_slices(op, f, *operands)


@rule(numerics="exact", phase="explore")
def slice_before_map_of_copies(
    op: ops.Slice, f: ops.Map, x: Tensor, y: Tensor, shape: Shape
) -> Rewrite:
    """f(x, y)[i] = f(x[i], y[i]), for a repeated y such as a bias."""
    copies = y.broadcast_to(shape)
    return apply(op, apply(f, x, copies)), lambda: _map_slices(op, f, x, copies)


@rule(numerics="exact", phase="explore")
def slice_after_map(f: ops.Map, op: ops.Slice, x: Tensor) -> Rewrite:
    """f(x[i]) = f(x)[i], so that overlapping slices share the work."""

    def sliced() -> Tensor:
        prefer(f.fn.work >= COSTLY, "the function is cheaper to repeat than to store")
        _prefer_large(op, x)
        return apply(op, apply(f, x))

    return apply(f, apply(op, x)), sliced


@rule(numerics="exact", phase="explore")
def slice_before_matmul(op: ops.Slice, a: Tensor, b: Tensor) -> Rewrite:
    """(a @ b)[i, j] = a[i, :] @ b[:, j]"""

    def of_slices() -> Tensor:
        _prefer_small(op, a @ b)
        *batch, rows, columns = _ranges(op)
        inner = Span(a.shape[-1])
        return a.select([*batch, rows, inner]) @ b.select([*batch, inner, columns])

    return apply(op, a @ b), of_slices


@rule(numerics="exact", phase="explore")
def slice_before_stacked_matmul(op: ops.Slice, a: Tensor, b: Tensor, shape: Shape) -> Rewrite:
    """(x @ w)[:, i] = x[:, i] @ w, such as the last token of each sequence."""

    def of_slices() -> Tensor:
        require(b.ndim == 2 and b.size and shape[-1:] == b.shape[-1:], "the columns are reshaped")
        _prefer_small(op, a @ b)
        *rows, columns = _ranges(op)
        inner = Span(a.shape[-1])
        x = a.reshape((*shape[:-1], inner.count))
        return x.select([*rows, inner]) @ b.select([inner, columns])

    return apply(op, (a @ b).reshape(shape)), of_slices


@rule(numerics="exact", phase="explore")
def slice_after_matmul(op: ops.Slice, a: Tensor, b: Tensor) -> Rewrite:
    """a[i, :] @ b = (a @ b)[i, :], so that overlapping slices share the product."""

    def sliced() -> Tensor:
        require(a.ndim == 2 and _ranges(op)[1] == Span(a.shape[1]), "it slices more than rows")
        _prefer_large(op, a)
        return (a @ b).select([_ranges(op)[0], Span(b.shape[1])])

    return apply(op, a) @ b, sliced


def _map_slices(op: ops.Slice, f: ops.Map, *operands: Tensor) -> Tensor:
    _prefer_small(op, operands[0])
    return apply(f, *(apply(op, x) for x in operands))


def _ranges(op: ops.Slice) -> list[Span]:
    return list(map(Span.of, op.spans))


def _within(op: ops.Slice, corner: Shape, shape: Shape) -> list[Span] | None:
    """The slice's ranges within the box of `shape` at `corner`, if it lies there."""
    starts = tuple(start - offset for start, offset in zip(op.starts, corner, strict=True))
    moved = ops.Slice(starts, op.steps, op.shape)
    return _ranges(moved) if moved.lies_within(shape) else None


def _are_apart(a: Span, b: Span) -> bool:
    return 0 in (a.count, b.count) or proved(a.greatest < b.least) or proved(b.greatest < a.least)


def _share(op: ops.Slice, x: Tensor) -> float:
    return hint(math.prod(op.shape)) / max(hint(x.size), 1)


def _prefer_small(op: ops.Slice, x: Tensor) -> None:
    prefer(_share(op, x) <= SMALL_SHARE, "the slice keeps most of the tensor")


def _prefer_large(op: ops.Slice, x: Tensor) -> None:
    prefer(_share(op, x) > SMALL_SHARE, "the slice discards most of the tensor")
