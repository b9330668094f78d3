"""Slices and gathers: before the work if they discard most of it, after it if they repeat it."""

import math

import numpy as np

from tensoregg.rules.dsl import (
    Constant,
    Rewrite,
    Shape,
    Tensor,
    Tensors,
    apply,
    axis_groups,
    concatenate,
    gather,
    ops,
    pad,
    prefer,
    replaced,
    require,
    rule,
    scalar,
    value_of,
)

# A slice moves towards the inputs if it keeps at most this share, and otherwise away from them.
# No slice moves both ways, or a stencil's shifted slices would multiply without end.
SMALL_SHARE = 0.5
# A table folded with constant weights may grow by this much.
MAX_TABLE_GROWTH = 2
# A function this costly, in vector instructions, is worth storing for overlapping slices.
COSTLY = 12


@rule(numerics="exact")
def compose_slices(outer: ops.Slice, inner: ops.Slice, x: Tensor) -> Rewrite:
    """A slice of a slice is one."""

    def sliced() -> Tensor:
        return x.select([r[key] for r, key in zip(_ranges(inner), outer.key(), strict=True)])

    return apply(outer, apply(inner, x)), sliced


@rule(numerics="exact")
def slice_before_broadcast(op: ops.Slice, x: Tensor, shape: Shape) -> Rewrite:
    """A slice of copies is fewer copies."""

    def stretched() -> Tensor:
        ranges = [range(1) if n == 1 else r for n, r in zip(x.shape, _ranges(op), strict=True)]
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
        wanted, ranges = _ranges(op), [range(n) for n in x.shape]
        for ours, theirs in axis_groups(x.shape, shape):
            if any(wanted[axis] != range(shape[axis]) for axis in theirs):
                require(len(ours) == len(theirs) == 1, "it slices a merged or split axis")
                ranges[ours[0]] = wanted[theirs[0]]
        return x.select(ranges).reshape(op.shape)

    return apply(op, x.reshape(shape)), reshaped


@rule(numerics="exact", phase="explore")
def slice_before_map(op: ops.Slice, f: ops.Map, operands: Tensors) -> Rewrite:
    """f(x, y)[i] = f(x[i], y[i])"""

    def of_slices() -> Tensor:
        _prefer_small(op, operands[0])
        return apply(f, *(apply(op, x) for x in operands))

    return apply(op, apply(f, *operands)), of_slices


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
        inner = range(a.shape[-1])
        return a.select([*batch, rows, inner]) @ b.select([*batch, inner, columns])

    return apply(op, a @ b), of_slices


@rule(numerics="exact", phase="explore")
def slice_before_stacked_matmul(op: ops.Slice, a: Tensor, b: Tensor, shape: Shape) -> Rewrite:
    """(x @ w)[:, i] = x[:, i] @ w, such as the last token of each sequence."""

    def of_slices() -> Tensor:
        require(b.ndim == 2 and b.size and shape[-1:] == b.shape[-1:], "the columns are reshaped")
        _prefer_small(op, a @ b)
        *rows, columns = _ranges(op)
        inner = range(a.shape[-1])
        x = a.reshape((*shape[:-1], len(inner)))
        return x.select([*rows, inner]) @ b.select([inner, columns])

    return apply(op, (a @ b).reshape(shape)), of_slices


@rule(numerics="exact", phase="explore")
def slice_after_matmul(op: ops.Slice, a: Tensor, b: Tensor) -> Rewrite:
    """a[i, :] @ b = (a @ b)[i, :], so that overlapping slices share the product."""

    def sliced() -> Tensor:
        require(a.ndim == 2 and _ranges(op)[1] == range(a.shape[1]), "it slices more than rows")
        _prefer_large(op, a)
        return (a @ b).select([_ranges(op)[0], range(b.shape[1])])

    return apply(op, a) @ b, sliced


@rule(numerics="exact")
def gather_to_slice(x: Tensor, indices: Constant, axis: int) -> Rewrite:
    """Constant indices that are evenly spaced are a slice."""

    def sliced() -> Tensor:
        extent = x.shape[axis]
        require(0 < indices.size <= extent, "there are no indices, or too many")
        values = value_of(indices).reshape(-1)
        require(-extent <= int(values.min()) and int(values.max()) < extent, "one is out of range")
        positions = values.astype(np.int64) % extent
        steps = set(np.diff(positions).tolist()) or {1}
        require(len(steps) == 1 and steps != {0}, "the indices are not evenly spaced")
        ranges, step = [range(n) for n in x.shape], steps.pop()
        ranges[axis] = range(int(positions[0]), int(positions[-1]) + step, step)
        return x.select(ranges).reshape(replaced(x.shape, axis, *indices.shape))

    return gather(x, indices, axis), sliced


@rule(numerics="exact")
def reshape_indices(x: Tensor, indices: Tensor, shape: Shape) -> Rewrite:
    """reshape(x[i]) = x[reshape(i)], where each gathered row stays whole."""

    def gathered() -> Tensor:
        lead = shape[: len(shape) + 1 - x.ndim]
        require((*lead, *x.shape[1:]) == shape and 0 not in shape, "the rows are reshaped")
        return gather(x, indices.reshape(lead))

    return gather(x, indices).reshape(shape), gathered


@rule(numerics="exact", phase="explore")
def gather_after_matmul(table: Tensor, indices: Tensor, w: Tensor) -> Rewrite:
    """table[i] @ w = (table @ w)[i], where rows are looked up more than once, or are constant."""

    def looked_up() -> Tensor:
        require(table.ndim == 2 and indices.ndim == 1, "it is no look-up of rows")
        product = table @ w
        folds = product.is_constant and product.size <= MAX_TABLE_GROWTH * table.size
        prefer(folds or table.shape[0] < indices.size, "the table is larger than what is read")
        return gather(product, indices)

    return gather(table, indices) @ w, looked_up


@rule(numerics="exact", phase="explore")
def gather_before_matmul(a: Tensor, b: Tensor, indices: Tensor, axis: int) -> Rewrite:
    """(a @ b)[i, :] = a[i, :] @ b, and (a @ b)[:, i] = a @ b[:, i], for a few indices."""

    def of_few() -> Tensor:
        require(a.ndim == 2, "the product has a batch")
        whole = gather(a @ b, indices, axis)
        prefer(whole.size < (a @ b).size, "more is read than the product holds")
        flat = indices.reshape((indices.size,))
        return (a @ gather(b, flat, 1) if axis else gather(a, flat) @ b).reshape(whole.shape)

    return gather(a @ b, indices, axis), of_few


@rule(numerics="exact", phase="explore")
def gather_before_map(f: ops.Map, operands: Tensors, indices: Tensor, axis: int) -> Rewrite:
    """f(x, y)[i] = f(x[i], y[i]), for a few indices."""

    def of_few() -> Tensor:
        prefer(indices.size < operands[0].shape[axis], "more is read than the tensor holds")
        require(not all(isinstance(x.op, ops.Scalar) for x in operands), "nothing is gathered")
        shape = gather(operands[0], indices, axis).shape
        return apply(f, *(_resized(x, shape) or gather(x, indices, axis) for x in operands))

    return gather(apply(f, *operands), indices, axis), of_few


@rule(numerics="exact", phase="explore")
def gather_after_map(
    f: ops.Map, before: Tensors, x: Tensor, indices: Tensor, axis: int, after: Tensors
) -> Rewrite:
    """f(x[i]) = f(x)[i], where elements are looked up more than once."""

    def looked_up() -> Tensor:
        prefer(x.shape[axis] < indices.size, "the table is larger than what is read")
        require(
            all(isinstance(s.op, ops.Scalar) for s in before + after), "an operand is no scalar"
        )
        left, right = ([_resized(s, x.shape) or s for s in side] for side in (before, after))
        return gather(apply(f, *left, x, *right), indices, axis)

    return apply(f, *before, gather(x, indices, axis), *after), looked_up


def _ranges(op: ops.Slice) -> list[range]:
    fields = zip(op.starts, op.steps, op.shape, strict=True)
    return [range(start, start + step * count, step) for start, step, count in fields]


def _within(op: ops.Slice, corner: Shape, shape: Shape) -> list[range] | None:
    """The slice's ranges within the box of `shape` at `corner`, if it lies there."""
    starts = tuple(start - offset for start, offset in zip(op.starts, corner, strict=True))
    moved = ops.Slice(starts, op.steps, op.shape)
    return _ranges(moved) if moved.lies_within(shape) else None


def _are_apart(a: range, b: range) -> bool:
    return (
        not (a and b) or max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1])
    )


def _resized(s: Tensor, shape: Shape) -> Tensor | None:
    """The same number in another shape, if `s` is a scalar."""
    return scalar(s.op.value, s.dtype, shape) if isinstance(s.op, ops.Scalar) else None


def _prefer_small(op: ops.Slice, x: Tensor) -> None:
    prefer(math.prod(op.shape) <= SMALL_SHARE * x.size, "the slice keeps most of the tensor")


def _prefer_large(op: ops.Slice, x: Tensor) -> None:
    prefer(math.prod(op.shape) > SMALL_SHARE * x.size, "the slice discards most of the tensor")
