"""Gathers: before the work if they read little of it, and after it if they repeat it."""

import numpy as np

from tensoregg.rules.dsl import *

# A table folded with constant weights may grow by this much.
MAX_TABLE_GROWTH = 2


@rule(numerics="exact")
def gather_to_slice(x: Tensor, indices: Constant, axis: int) -> Rewrite:
    """Constant indices that are evenly spaced are a slice."""

    def sliced() -> Tensor:
        extent = x.shape[axis]
        require(indices.size > 0 and proved(indices.size <= extent), "no indices, or too many")
        values = value_of(indices).reshape(-1)
        require(extent >= max(-int(values.min()), int(values.max()) + 1), "one is out of range")
        positions = values.astype(np.int64)
        if positions.min() < 0 <= positions.max():
            positions %= int(extent)
        steps = set(np.diff(positions).tolist()) or {1}
        require(len(steps) == 1 and steps != {0}, "the indices are not evenly spaced")
        spans = list(map(Span, x.shape))
        spans[axis] = Span(indices.size, spans[axis][positions[0]].start, steps.pop())
        return x.select(spans).reshape(replaced(x.shape, axis, *indices.shape))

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


def _resized(s: Tensor, shape: Shape) -> Tensor | None:
    """The same number in another shape, if `s` is a scalar."""
    return scalar(s.op.value, s.dtype, shape) if isinstance(s.op, ops.Scalar) else None
