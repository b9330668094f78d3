"""Gathers made slices, and taken after the work where they repeat it."""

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
