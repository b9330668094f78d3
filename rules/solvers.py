"""A linear system is solved, or a matrix decomposed, for no more than is wanted."""

from dataclasses import replace
from functools import partial

import numpy as np

from tensoregg.rules.dsl import *

_FACTOR = ops.Lapack("getrf", is_complex=False)


def _numbers(x: Tensor) -> Tensor:
    return apply(ops.Iota(x.shape[-2]))


def _eye(x: Tensor) -> Tensor:
    return apply(Fn.EQ, _numbers(x)[:, None], _numbers(x))


def _solution(a: Tensor, sides: Tensor) -> Tensor:
    """By the matrix whose factors have small multiples of `a` beside a diagonal of ones."""
    factors = _eye(a).astype(np.float64) + apply(Fn.TANH, a.astype(np.float64)) / 64
    pivots = maximum(_numbers(a), _numbers(a)[::-1])
    solution = apply(ops.Solve(is_complex=False), sides.astype(np.float64), factors, pivots)
    return solution.astype(a.dtype)


def _by_diagonal(d: Tensor, sides: Tensor) -> Tensor:
    factors = where(_eye(d), apply(Fn.TANH, d.astype(np.float64)) + 2, 0)
    return apply(ops.Solve(is_complex=False), sides.astype(np.float64), factors, _numbers(d))


def _finite(x: Tensor) -> Tensor:
    return where(apply(Fn.EQ, x, x), apply(Fn.TANH, x.astype(np.float64)), 0)


def _factored(d: Tensor) -> tuple[Tensor, ...]:
    return apply(_FACTOR, where(_eye(d), _finite(d), 0)[None]).results


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("nn nk", lambda a, b: _solution(a, _eye(a)) @ b),
        Example("nn kn", lambda a, b: b @ _solution(a, _eye(a))),
        Example("nn nm nk", lambda a, s, b: _solution(a, s).mT @ b),
        Example("nn nm km", lambda a, s, b: b @ _solution(a, s).mT),
    ],
)
def solve_for_inverse(a: Tensor, b: Tensor) -> Rewrite:
    """inv(a) @ b = solve(a, b), and solve(a, s) @ b = solve(a, s @ b), from either side."""

    def solved() -> Tensor:
        if product := _solution_times(a, b):
            return product
        product = _solution_times(b.mT, a.mT)
        require(product, "neither factor is a solution")
        assert product is not None
        return product.mT

    return a @ b, solved


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[Example("n1", lambda d: concatenate([_flat(x) for x in _factored(d)], 0))],
)
def factor_triangle(result: ops.Result, routine: ops.Lapack, a: Tensor) -> Rewrite:
    """An upper triangle, or a diagonal, is its own factor, and no rows are exchanged."""

    def known() -> Tensor:
        require(routine == _FACTOR, "it is no LU factorization of real numbers")
        require(structure_of(a).is_upper_triangular, "it is not known to be upper triangular")
        is_singular = apply(Fn.EQ, _diagonal(a), 0).reduce(Fn.OR)
        pivots = _numbers(a).broadcast_to(a.shape[:-1])
        return (a.mT, pivots, is_singular.astype(np.int64))[result.index]

    return apply(result, apply(routine, a)), known


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[Example("n1 nk", _by_diagonal)],
)
def divide_by_diagonal(solve: ops.Solve, b: Tensor, factors: Tensor, pivots: Constant) -> Rewrite:
    """solve(diag(d), b) = b / d[:, None]"""

    def divided() -> Tensor:
        require(not solve.is_complex and structure_of(factors).is_diagonal, "it is no diagonal")
        rows = np.arange(int(pivots.shape[-1]))
        require((value_of(compact(pivots)) == rows).all(), "rows are exchanged")
        return b / _diagonal(factors)[..., None]

    return apply(solve, b, factors, pivots), divided


def _values_of(routine: str, index: int, a: Tensor) -> Tensor:
    return apply(ops.Lapack(routine, is_complex=False), _finite(a)[None]).results[index]


@rule(
    numerics="rounding",
    phase="plan",
    examples=[Example("mn", partial(_values_of, name, 1)) for name in ("gesdd_uv", "gesdd_full")],
)
def singular_values_alone(result: ops.Result, routine: ops.Lapack, a: Tensor) -> Rewrite:
    """svd(a)[1] = svdvals(a), if nothing reads the vectors."""

    def alone() -> Tensor:
        require(routine.routine in ("gesdd_uv", "gesdd_full"), "it finds no singular vectors")
        return _without_vectors(result, routine, a, "gesdd", values=1)

    return apply(result, apply(routine, a)), alone


@rule(numerics="finite", phase="plan", examples=[Example("nn", partial(_values_of, "syevd_v", 0))])
def eigenvalues_alone(result: ops.Result, routine: ops.Lapack, a: Tensor) -> Rewrite:
    """eigh(a)[0] = eigvalsh(a) likewise, though that may lose a NaN."""

    def alone() -> Tensor:
        require(routine.routine == "syevd_v", "it finds no eigenvectors of a symmetric matrix")
        return _without_vectors(result, routine, a, "syevd", values=0)

    return apply(result, apply(routine, a)), alone


def _without_vectors(
    result: ops.Result, routine: ops.Lapack, a: Tensor, lesser: str, *, values: int
) -> Tensor:
    """From a routine whose results are the values and the status, which is always the last."""
    whole = apply(routine, a)
    kept = [ops.Result(values), ops.Result(len(whole.results) - 1)]
    require(result in kept, "it is the vectors")
    prefer(all(reader.op in kept for reader in users_of(whole)), "the vectors are read too")
    return apply(replace(routine, routine=lesser), a).results[kept.index(result)]


def _flat(x: Tensor) -> Tensor:
    return x.reshape((x.size,)).astype(np.float64)


def _diagonal(a: Tensor) -> Tensor:
    n = a.shape[-1]
    return a.reshape((*a.shape[:-2], n * n))[..., :: int(n) + 1]


def _solution_times(x: Tensor, b: Tensor) -> Tensor | None:
    """x @ b with only as many sides as `b` has, if `x` is a solution or the transpose of one."""
    is_turned = False
    while isinstance(x.op, ops.Cast) or (x.args and x.args[0].ndim > 1 and x is x.args[0].mT):
        x, is_turned = x.args[0], is_turned == isinstance(x.op, ops.Cast)
    if not isinstance(op := x.op, ops.Solve) or op.is_complex or kind_of(b.dtype) != "f":
        return None
    sides, *factors = x.args
    is_inverse, wide = structure_of(sides).is_identity, b.astype(x.dtype)
    prefer(is_inverse or b.shape[-1] < sides.shape[-1], "there would be no fewer sides")
    if is_turned:
        found = apply(replace(op, is_transposed=not op.is_transposed), wide, *factors)
        return (found if is_inverse else sides.mT @ found).astype(b.dtype)
    return apply(op, wide if is_inverse else sides @ wide, *factors).astype(b.dtype)
