"""A linear system is solved for the sides that are wanted, where a program inverts its matrix."""

import numpy as np

from tensoregg.rules.dsl import *


def _inverse(a: Tensor) -> Tensor:
    """Of the matrix whose factors have small multiples of `a` beside a diagonal of ones."""
    rows = apply(ops.Iota(a.shape[0]))
    identity = apply(Fn.EQ, rows[:, None], rows).astype(np.float64)
    factors = identity + apply(Fn.TANH, a.astype(np.float64)) / 64
    return apply(ops.Solve(is_complex=False), identity, factors, rows)


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[Example("nn nk", lambda a, b: _inverse(a).astype(b.dtype) @ b)],
)
def solve_for_inverse(inverse: Tensor, b: Tensor) -> Rewrite:
    """inv(a) @ b = solve(a, b)"""

    def solved() -> Tensor:
        wide = inverse.args[0] if isinstance(inverse.op, ops.Cast) else inverse
        require(wide.op == ops.Solve(is_complex=False), "the left operand is no solution")
        sides, *factors = wide.args
        require(kind_of(b.dtype) == "f" and structure_of(sides).is_identity, "it is no inverse")
        return apply(wide.op, b.astype(wide.dtype), *factors).astype(b.dtype)

    return inverse @ b, solved
