"""Slices composed with other views, and taken after the work where they overlap."""

import math

from tensoregg.rules.dsl import *

# Slices that keep no more than this share need not overlap, and stay before the work.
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
def slice_after_map(f: ops.Map, op: ops.Slice, x: Tensor) -> Rewrite:
    """f(x[i]) = f(x)[i], so that overlapping slices share the work."""

    def sliced() -> Tensor:
        prefer(f.fn.work >= COSTLY, "the function is cheaper to repeat than to store")
        _prefer_large(op, x)
        return apply(op, apply(f, x))

    return apply(f, apply(op, x)), sliced


@rule(numerics="exact", phase="explore")
def slice_after_matmul(op: ops.Slice, a: Tensor, b: Tensor) -> Rewrite:
    """a[i, :] @ b = (a @ b)[i, :], so that overlapping slices share the product."""

    def sliced() -> Tensor:
        require(a.ndim == 2 and _ranges(op)[1] == Span(a.shape[1]), "it slices more than rows")
        _prefer_large(op, a)
        return (a @ b).select([_ranges(op)[0], Span(b.shape[1])])

    return apply(op, a) @ b, sliced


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


def _prefer_large(op: ops.Slice, x: Tensor) -> None:
    prefer(_share(op, x) > SMALL_SHARE, "the slice discards most of the tensor")
