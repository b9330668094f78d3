"""Small linear systems, and stacks of them, by elimination that is unrolled over the rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend.numpy.diagnostics import LinAlgError
from tensoregg.frontend.numpy.functions.table import implements, refuse
from tensoregg.frontend.numpy.recording import check
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.positions import padded
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dtypes import FLOAT16, FLOAT32, FLOAT64
from tensoregg.ir.term import common_shape

# Each row costs a few kernels. Beyond this, LAPACK outside the function is the better tool.
MAX_ROWS = 16


@dataclass(frozen=True)
class _Triangular:
    """The outcome of Gaussian elimination with partial pivoting."""

    rows: list[Term]
    """Each pivot's row, from the pivot on."""
    sign: Term
    """Of the permutation of the rows."""

    @classmethod
    def of(cls, rest: Term) -> "_Triangular":
        rows, sign = [], scalar(1, FLOAT64, rest.shape[:-2])
        while count := rest.shape[-2]:
            pivot = build.arg_reduce(Fn.MAX, apply(Fn.ABS, rest[..., 0]), -1)
            is_pivot = apply(Fn.EQ, build.iota(count), pivot[..., None])[..., None]
            row = build.where(is_pivot, rest, 0).sum(-2, keepdims=True)
            others = build.where(is_pivot, rest[..., :1, :], rest)[..., 1:, :]
            divisor = build.where(apply(Fn.EQ, row[..., :1], 0), 1, row[..., :1])
            rest = others[..., 1:] - others[..., :1] / divisor * row[..., 1:]
            rows.append(row[..., 0, :])
            sign = build.where(pivot > 0, -sign, sign)
        return cls(rows, sign)

    @property
    def pivots(self) -> Term:
        none = scalar(1, FLOAT64, (*self.sign.shape, 0))
        return build.concatenate([row[..., :1] for row in self.rows] or [none], -1)


def _square(a: Traced) -> Term:
    """As float64, in which NumPy too solves whatever it is given."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last two axes must be square, but the shape is {a.shape}")
    if int(a.shape[-1]) > MAX_ROWS:
        raise refuse(f"factoring a matrix of more than {MAX_ROWS} rows")
    return a.term.astype(FLOAT64)


def _result_dtype(*arrays: Traced) -> np.dtype:
    if any(a.dtype == FLOAT16 for a in arrays):
        raise DTypeError("np.linalg does not take float16. Convert it with .astype(np.float32).")
    return FLOAT32 if all(a.dtype == FLOAT32 for a in arrays) else FLOAT64


@implements(np.linalg.solve)
def solve(a: Traced, b: Traced) -> Term:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    matrix, size = _square(a), a.shape[-1]
    if b.ndim < 2 or b.shape[-2] != size:
        raise ShapeError(f"np.linalg.solve needs [..., n, n] and [..., n, k], not {a!r} and {b!r}")
    batch = common_shape(a.extents[:-2], b.extents[:-2])
    sides = [x.broadcast_to(batch + x.shape[-2:]) for x in (matrix, as_term(b, FLOAT64))]
    triangular = _Triangular.of(build.concatenate(sides, -1))
    check(apply(Fn.NE, triangular.pivots, 0).reduce(Fn.AND), LinAlgError("Singular matrix"))
    solved: list[Term] = []
    for row in reversed(triangular.rows):
        side = row[..., len(solved) + 1 :]
        for column, x in enumerate(solved, 1):
            side = side - row[..., column, None] * x
        solved.insert(0, side / row[..., :1])
    rows = [x[..., None, :] for x in solved] or sides[1:]
    return build.concatenate(rows, -2).astype(_result_dtype(a, b))


@implements(np.linalg.inv)
def inv(a: Traced) -> Term:
    return solve(a, Traced.known(np.eye(_square(a).shape[-1], dtype=_result_dtype(a))))


@implements(np.linalg.det)
def det(a: Traced) -> Term:
    triangular = _Triangular.of(_square(a))
    return (triangular.sign * triangular.pivots.reduce(Fn.MUL, -1)).astype(_result_dtype(a))


@implements(np.linalg.slogdet)
def slogdet(a: Traced) -> Any:
    triangular, dtype = _Triangular.of(_square(a)), _result_dtype(a)
    sign = triangular.sign * apply(Fn.SIGN, triangular.pivots).reduce(Fn.MUL, -1)
    magnitude = apply(Fn.LOG, apply(Fn.ABS, triangular.pivots)).sum(-1)
    record = type(np.linalg.slogdet(np.eye(0)))  # NumPy does not export its class
    return record(sign.astype(dtype), magnitude.astype(dtype))


@implements(np.linalg.cholesky)
def cholesky(a: Traced, *, upper: bool = False) -> Term:
    rest, columns = _square(a).mT if upper else _square(a), []
    for done in range(a.shape[-1]):
        is_positive = ~(rest[..., 0, 0] <= 0)
        check(is_positive.reduce(Fn.AND), LinAlgError("Matrix is not positive definite"))
        column = rest[..., :1] / apply(Fn.SQRT, rest[..., :1, :1])
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
        columns.append(padded(column, -2, done, 0))
    lower = build.concatenate(columns or [rest], -1).astype(_result_dtype(a))
    return lower.mT if upper else lower
