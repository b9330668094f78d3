"""Matrix products reordered, factored and merged."""

import math

from tensoregg.rules.conditions import (
    merged,
    out_of_sum,
    prefer_effective,
    prefer_nonzero,
    prefer_siblings,
    require_invariant,
    require_moderate,
)
from tensoregg.rules.dsl import *


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def reassociate_right(a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """(a @ b) @ c = a @ (b @ c)"""
    return (a @ b) @ c, a @ (b @ c)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def reassociate_left(a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """a @ (b @ c) = (a @ b) @ c"""
    return a @ (b @ c), (a @ b) @ c


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def reassociate_batch_right(a: Tensor, b: Tensor, rows: Shape, c: Tensor) -> Rewrite:
    """(a @ b) @ c = a @ (b @ c), for a batch of products and one matrix c."""

    def bracketed() -> Tensor:
        require(a.ndim > 2 == c.ndim and rows[-1] == b.shape[-1], "no batch is stacked in rows")
        return (a @ (b @ c)).reshape((rows[0], c.shape[1]))

    return (a @ b).reshape(rows) @ c, bracketed


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def reassociate_batch_left(a: Tensor, b: Tensor, c: Tensor, batch: Shape) -> Rewrite:
    """a @ (b @ c) = (a @ b) @ c, for a batch of a and b and one matrix c."""

    def bracketed() -> Tensor:
        require(c.ndim == 2 and batch[-1] == c.shape[1], "the columns are reshaped")
        return (a @ b.reshape((*batch[:-1], b.shape[1]))) @ c

    return a @ (b @ c).reshape(batch), bracketed


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def factor_left(fn: Fn, a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """a @ b ± a @ c = a @ (b ± c), which folds a low-rank update into its weights."""
    return apply(fn, a @ b, a @ c), lambda: a @ _sum(fn, b, c, shared=a)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def factor_right(fn: Fn, a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """a @ c ± b @ c = (a ± b) @ c"""
    return apply(fn, a @ c, b @ c), lambda: _sum(fn, a, b, shared=c) @ c


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def factor_left_past_bias(a: Tensor, b: Tensor, bias: Constant, c: Tensor) -> Rewrite:
    """(a @ b + bias) + a @ c = a @ (b + c) + bias"""
    return (a @ b + bias) + a @ c, lambda: a @ _sum(Fn.ADD, b, c, shared=a) + bias


# Distributing over any sum would cancel: (x - mean) @ w. A product was rounded already.
@rule(numerics="rounding", trades_infinities=True, phase="explore")
def distribute_left(a: Tensor, w: Tensor, u: Tensor, v: Tensor) -> Rewrite:
    """a @ (w + u @ v) = a @ w + (a @ u) @ v, which spares a few rows the whole update."""

    def separate() -> Tensor:
        prefer(a.shape[-2] < min(w.shape[-2:]), "the update is cheaper to make once")
        return a @ w + (a @ u) @ v

    return a @ (w + u @ v), separate


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def distribute_right(w: Tensor, u: Tensor, v: Tensor, b: Tensor) -> Rewrite:
    """(w + u @ v) @ b = w @ b + u @ (v @ b)"""

    def separate() -> Tensor:
        prefer(b.shape[-1] < min(w.shape[-2:]), "the update is cheaper to make once")
        return w @ b + u @ (v @ b)

    return (w + u @ v) @ b, separate


@rule(numerics="rounding", trades_infinities=True)
def factor_constants(x: Tensor, a: Constant, b: Constant) -> Rewrite:
    """x · a + x · b = x · (a + b)"""
    return x * a + x * b, lambda: x * merged(Fn.ADD, a, b)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def pull_scalar_from_left(a: Tensor, s: Scalar, b: Tensor) -> Rewrite:
    """(a · s) @ b = (a @ b) · s"""
    return (a * s) @ b, lambda: _scaled_product(a, b, s)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def pull_scalar_from_right(a: Tensor, b: Tensor, s: Scalar) -> Rewrite:
    """a @ (b · s) = (a @ b) · s"""
    return a @ (b * s), lambda: _scaled_product(a, b, s)


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def pull_row_scales(a: Tensor, r: Tensor, shape: Shape, b: Tensor) -> Rewrite:
    """(a · r) @ b = (a @ b) · r, for a scale of each row. So an outer product is never made."""

    def scaled() -> Tensor:
        require(r.shape[-1] == 1, "the scale varies along a row")
        prefer(b.shape[-1] <= b.shape[-2], "the product is the larger to scale")
        return (a @ b) * out_of_sum(r, a.shape[-1], (a @ b).shape)

    return (a * r.broadcast_to(shape)) @ b, scaled


@rule(numerics="rounding", trades_infinities=True, phase="explore")
def pull_column_scales(a: Tensor, b: Tensor, c: Tensor, shape: Shape) -> Rewrite:
    """a @ (b · c) = (a @ b) · c, for a scale of each column."""

    def scaled() -> Tensor:
        require(c.shape[-2] == 1, "the scale varies down a column")
        prefer(a.shape[-2] <= a.shape[-1], "the product is the larger to scale")
        return (a @ b) * out_of_sum(c, a.shape[-1], (a @ b).shape)

    return a @ (b * c.broadcast_to(shape)), scaled


@rule(numerics="exact")
def multiply_repeated_row_once(row: Tensor, shape: Shape, b: Tensor) -> Rewrite:
    """Equal rows of the left operand give equal rows of the product."""

    def repeated() -> Tensor:
        require(row.shape[-2] == 1 != shape[-2], "the rows differ")
        once = row.broadcast_to(replaced(shape, b.ndim - 2, 1)) @ b
        return once.broadcast_to((*shape[:-1], b.shape[-1]))

    return row.broadcast_to(shape) @ b, repeated


@rule(numerics="exact")
def multiply_repeated_column_once(a: Tensor, column: Tensor, shape: Shape) -> Rewrite:
    """Equal columns of the right operand give equal columns of the product."""

    def repeated() -> Tensor:
        require(column.shape[-1] == 1 != shape[-1], "the columns differ")
        return (a @ column.broadcast_to((*shape[:-1], 1))).broadcast_to((*a.shape[:-1], shape[-1]))

    return a @ column.broadcast_to(shape), repeated


@rule(numerics="exact")
def stack_rows(a: Tensor, b: Tensor, shape: Shape) -> Rewrite:
    """A batch of products with one right operand is one product of all the rows."""

    def one_product() -> Tensor:
        require(b.shape[-2:] == shape[-2:], "the matrix itself is stretched")
        require(math.prod(b.shape[:-2]) == 1, "the operand varies over the batch")
        return a @ b.reshape(shape[-2:])

    return a @ b.broadcast_to(shape), one_product


@rule(numerics="exact")
def stack_rows_on_constant(a: Tensor, w: Constant) -> Rewrite:
    """A batch of products with one constant matrix is one product of all the rows."""

    def one_product() -> Tensor:
        prefer(w.ndim > 2, "there is no batch")
        core = require_invariant(w, tuple(range(w.ndim - 2)), "the weights vary over the batch")
        return a @ core.reshape(core.shape[-2:]).broadcast_to(w.shape[-2:])

    return a @ w, one_product


@rule(numerics="exact", phase="lower")
def outer_product(a: Tensor, b: Tensor) -> Rewrite:
    """A column times a row sums nothing."""

    def elementwise() -> Tensor:
        require(a.shape[-1] == 1, "the inner extent is not one")
        prefer_nonzero(a, b)
        return a * b

    return a @ b, elementwise


@rule(numerics="exact")
def empty_product(a: Tensor, b: Tensor) -> Rewrite:
    """A product with an inner extent of zero is zero."""

    def zeros() -> Tensor:
        require(a.shape[-1] == 0, "the inner extent is not zero")
        return scalar(0, a.dtype, (a @ b).shape)

    return a @ b, zeros


@rule(numerics="exact", phase="lower")
def merge_two_matmuls(x: Tensor, u: Tensor, v: Tensor) -> Rewrite:
    """x @ u and x @ v are slices of x @ [u v]."""
    return (x @ u, x @ v), lambda: _side_by_side(x, u, v)


@rule(numerics="exact", phase="lower")
def merge_three_matmuls(x: Tensor, u: Constant, v: Constant, w: Constant) -> Rewrite:
    """x @ u, x @ v and x @ w, such as queries, keys and values, are slices of x @ [u v w]."""
    return (x @ u, x @ v, x @ w), lambda: _side_by_side(x, u, v, w)


def _sum(fn: Fn, a: Tensor, b: Tensor, *, shared: Tensor) -> Tensor:
    require(fn in (Fn.ADD, Fn.SUB), "the products are not added or subtracted")
    prefer_nonzero(a, b, shared)
    prefer(a is not b, "the products are the same")
    return apply(fn, a, b)


def _scaled_product(a: Tensor, b: Tensor, s: Tensor) -> Tensor:
    prefer_nonzero(a, b)
    prefer_effective(Fn.MUL, s)
    require_moderate(s)
    return (a @ b) * number_of(s)


def _side_by_side(x: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    prefer_siblings(*weights)
    product, start, slices = x @ concatenate(weights, -1), 0, []
    for w in weights:
        slices.append(product.select([*map(Span, x.shape[:-1]), Span(w.shape[-1], start)]))
        start += w.shape[-1]
    return tuple(slices)
