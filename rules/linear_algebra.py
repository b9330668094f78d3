"""Matrix products moved past scales and operators on rows, and with nothing multiplied twice."""

import math

from tensoregg.rules.conditions import (
    MIN_THINNING,
    along,
    from_zero,
    merged,
    out_of_sum,
    prefer_effective,
    prefer_nonzero,
    require_invariant,
    require_moderate,
)
from tensoregg.rules.dsl import *

# A longer product of one matrix stays as it is written.
MAX_EXPONENT = 256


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


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[Example("bnn", lambda a: a @ a @ (a @ a @ a) @ a)],
)
def power_by_squaring(a: Tensor, b: Tensor) -> Rewrite:
    """a @ a @ a @ a = (a @ a) @ (a @ a), and so for any power."""

    def squared() -> Tensor:
        base, products, exponent = a, set(), 0
        while isinstance(base.op, ops.MatMul) and b is not base:
            base = base.args[0]
        pending = [a, b]
        for x in pending:
            require(len(pending) <= 2 * MAX_EXPONENT, "the power is too high")
            require(x is base or isinstance(x.op, ops.MatMul), "it is no power of one matrix")
            exponent += x is base
            if x is not base:
                products.add(x)
                pending += x.args
        bits = bin(exponent)[3:]
        prefer(len(bits) + bits.count("1") <= len(products), "it takes no more products as it is")
        power = base
        for bit in bits:
            power = power @ power @ base if bit == "1" else power @ power
        return power

    return a @ b, squared


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("b9k bkn", lambda x, w: x[:, :0:-1] @ w),
        Example("mk kn p<m", lambda x, w, i: gather(x, i) @ w),
        Example("mk pk kn", lambda x, y, w: concatenate([x, y], 0) @ w),
        Example("mk kn", lambda x, w: apply(ops.Scan(Fn.ADD, 0), x) @ w),
    ],
)
def multiply_before_rows(x: Tensor, w: Tensor) -> Rewrite:
    """x[::-1] @ w = (x @ w)[::-1], and so for a gather, a stack or a running sum of rows.

    So a thin w reaches the products or the windows that x is made of.
    """

    def afterwards() -> Tensor:
        prefer(MIN_THINNING * w.shape[-1] <= w.shape[-2], "the product is not much thinner")
        require(_row_sources(x), "no operator takes or adds up rows")
        steps = [x]
        for step in steps:
            steps += (y for y in _row_sources(step) if y not in steps)
        is_made = any(isinstance(y.op, ops.MatMul | ops.Scan | ops.Windows) for y in steps)
        prefer(is_made, "no product, running sum or windows lie under it")
        products = [y @ w for y in _row_sources(x)]
        if isinstance(x.op, ops.Slice):
            return along(products[0], x.ndim - 2, x.op.spans[-2])
        return apply(x.op, *products, *x.args[len(products) :])

    return x @ w, afterwards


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


@rule(numerics="rounding", trades_infinities=True, phase="lower")
def reassociate_right(a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """(a @ b) @ c = a @ (b @ c), once, for a cost model that counts more than a plan's work."""
    return (a @ b) @ c, a @ (b @ c)


@rule(numerics="rounding", trades_infinities=True, phase="lower")
def reassociate_left(a: Tensor, b: Tensor, c: Tensor) -> Rewrite:
    """a @ (b @ c) = (a @ b) @ c, likewise."""
    return a @ (b @ c), (a @ b) @ c


@rule(numerics="exact", phase="lower")
def outer_product(a: Tensor, b: Tensor) -> Rewrite:
    """A column times a row sums nothing."""

    def elementwise() -> Tensor:
        require(a.shape[-1] == 1, "the inner extent is not one")
        prefer_nonzero(a, b)
        return from_zero(a * b)

    return a @ b, elementwise


@rule(numerics="exact")
def empty_product(a: Tensor, b: Tensor) -> Rewrite:
    """A product with an inner extent of zero is zero."""

    def zeros() -> Tensor:
        require(a.shape[-1] == 0, "the inner extent is not zero")
        return scalar(0, a.dtype, (a @ b).shape)

    return a @ b, zeros


def _scaled_product(a: Tensor, b: Tensor, s: Tensor) -> Tensor:
    prefer_nonzero(a, b)
    prefer_effective(Fn.MUL, s)
    require_moderate(s)
    return (a @ b) * number_of(s)


def _row_sources(x: Tensor) -> tuple[Tensor, ...]:
    """The operands whose whole rows `x` takes or adds up, if that is all that it does."""
    rows = x.ndim - 2
    match op := x.op:
        case ops.Slice() if x is along(x.args[0], rows, op.spans[rows]):
            return x.args
        case ops.Gather(axis) if axis == rows and x.args[1].ndim == 1:
            return x.args[:1]
        case ops.Concat(axis) | ops.Scan(Fn.ADD, axis) if axis == rows:
            return x.args
    return ()
