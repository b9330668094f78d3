"""Sums that hide a matrix product, and matrix products that a sum makes needless."""

import math

from tensoregg.rules.dsl import *


@rule(numerics="rounding", phase="explore")
def sum_of_product_to_matmul(a: Tensor, b: Tensor, shape: Shape, axes: Axes) -> Rewrite:
    """sum(a[m, k, 1] · b[1, k, n], k) = a @ b, in any order of axes and with any batch."""
    pattern = (a.broadcast_to(shape) * b.broadcast_to(shape)).sum(axes)
    return pattern, lambda: _contract(a, b, shape, axes)


@rule(numerics="rounding", phase="explore")
def weighted_sum_to_matmul(a: Tensor, w: Constant, shape: Shape, axes: Axes) -> Rewrite:
    """sum(a[m, k, 1] · w[1, k, n], k) = a @ w, for constant weights."""
    return (a.broadcast_to(shape) * w).sum(axes), lambda: _contract(a, compact(w), shape, axes)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def sum_of_matmul(a: Tensor, b: Tensor, axes: Axes) -> Rewrite:
    """Summing a product's rows or columns is summing those of one factor."""

    def of_sums() -> Tensor:
        rows, columns = a.ndim - 2, a.ndim - 1
        require(rows in axes or columns in axes, "only the batch is summed")
        prefer(any((a @ b).shape[axis] > 1 for axis in axes if axis >= rows), "nothing is summed")
        left = a.sum(rows, keepdims=True) if rows in axes else a
        right = b.sum(columns, keepdims=True) if columns in axes else b
        return (left @ right).sum(axes)

    return (a @ b).sum(axes), of_sums


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def sum_of_stacked_matmul(a: Tensor, b: Tensor, shape: Shape, axes: Axes) -> Rewrite:
    """sum(x @ w) = sum(x) @ w, over some of the leading axes of x."""

    def of_sums() -> Tensor:
        require(b.ndim == 2 and shape[-1:] == b.shape[-1:], "the columns are reshaped")
        require(len(shape) - 1 not in axes, "the columns are summed")
        prefer(math.prod(picked(shape, axes)) > 1, "nothing is summed")
        return a.reshape((*shape[:-1], a.shape[-1])).sum(axes) @ b

    return (a @ b).reshape(shape).sum(axes), of_sums


@rule(numerics="rounding")
def diagonal_of_matmul(a: Tensor, b: Tensor, flat: Shape, op: ops.Slice) -> Rewrite:
    """diag(a @ b) = sum(a · bᵀ) along each row, and so a trace needs no product."""

    def dot_products() -> Tensor:
        *batch, m, n = (a @ b).shape
        require(flat == (*batch, m * n), "the reshape does not flatten each matrix")
        (row, column), count = divmod(op.starts[-1], n), op.shape[-1]
        require(op.steps[-1] == n + 1 and column + count <= n, "the slice is no diagonal")
        lead = op.key()[:-1]
        left = a[(*lead, slice(row, row + count))]
        return (left * b.mT[(*lead, slice(column, column + count))]).sum(-1)

    return apply(op, (a @ b).reshape(flat)), dot_products


def _contract(a: Tensor, b: Tensor, shape: Shape, axes: Axes) -> Tensor:
    """sum(a · b, axes), where a and b broadcast to `shape`."""
    require(
        picked(a.shape, axes) == picked(b.shape, axes) == picked(shape, axes),
        "a summed axis is repeated",
    )
    kept = other_axes(len(shape), axes)
    rows = tuple(axis for axis in kept if a.shape[axis] > b.shape[axis])
    columns = tuple(axis for axis in kept if a.shape[axis] < b.shape[axis])
    batch = tuple(axis for axis in kept if a.shape[axis] == b.shape[axis])
    prefer(rows and columns, "no element is used twice")
    m, k, n = (math.prod(picked(shape, group)) for group in (rows, axes, columns))
    lead = picked(a.shape, [axis for axis in batch if a.shape[axis] > 1])
    left = a.transpose(batch + rows + axes + columns).reshape((*lead, m, k))
    right = b.transpose(batch + rows + axes + columns).reshape((*lead, k, n))
    product = (left @ right).reshape(picked(a.shape, batch) + picked(shape, rows + columns))
    return product.transpose(inverse(ranks(batch + rows + columns))).broadcast_to(
        without(shape, axes)
    )
