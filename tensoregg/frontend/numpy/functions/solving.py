"""Linear systems, and stacks of them: small ones by unrolled elimination, the rest by LAPACK."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.frontend.numpy.diagnostics import LinAlgError
from tensoregg.frontend.numpy.functions.factorizations import (
    as_lapack_takes,
    lapack,
    matrices,
    result_dtype,
)
from tensoregg.frontend.numpy.functions.table import implements
from tensoregg.frontend.numpy.functions.ufuncs import UFUNCS
from tensoregg.frontend.numpy.recording import check
from tensoregg.frontend.numpy.values.array import Traced, as_term
from tensoregg.frontend.positions import padded
from tensoregg.ir import Fn, Term, apply, build, dims, scalar
from tensoregg.ir.complex import from_pairs
from tensoregg.ir.dtypes import FLOAT64, is_complex, part_of
from tensoregg.ir.ops.foreign import Solve
from tensoregg.ir.term import common_shape

# Each row costs a few kernels. Beyond this, LAPACK is quicker.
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


def _is_small(a: Term) -> bool:
    return not is_complex(a.dtype) and dims.is_static(a.shape[-1:]) and a.shape[-1] <= MAX_ROWS


def _square(a: Traced, *others: Traced) -> Term:
    return matrices(a, *others, square=True)


def _signed_pivots(a: Traced) -> tuple[Term, Term]:
    """The sign of the permutation of the rows, and the diagonal that elimination leaves."""
    if _is_small(matrix := _square(a)):
        triangular = _Triangular.of(matrix)
        return triangular.sign, triangular.pivots
    factors, rows = lapack("getrf", matrix, failure=None)
    signs = build.where(
        apply(Fn.EQ, rows, build.iota(size := rows.shape[-1])), scalar(1, FLOAT64), -1
    )
    flat = factors.reshape((*rows.shape[:-1], size * size))
    return signs.reduce(Fn.MUL, -1).astype(matrix.dtype), build.gather(
        flat, build.iota(size) * (size + 1), -1
    )


@implements(np.linalg.solve)
def solve(a: Traced, b: Traced) -> Term:
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    matrix, size = _square(a, b), a.shape[-1]
    if b.ndim < 2 or b.shape[-2] != size:
        raise ShapeError(f"np.linalg.solve needs [..., n, n] and [..., n, k], not {a!r} and {b!r}")
    batch = common_shape(a.extents[:-2], b.extents[:-2])
    if not _is_small(matrix):
        factors, pivots = lapack("getrf", matrix, failure="Singular matrix")
        lead = (*batch, matrix.shape[-1])
        given = as_term(b, matrix.dtype).broadcast_to((*lead, b.extents[-1]))
        operands = given, factors.broadcast_to((*lead, lead[-1])), pivots.broadcast_to(lead)
        found = Term(op := Solve(is_complex(matrix.dtype)), *map(as_lapack_takes, operands))
        return (from_pairs(found) if op.is_complex else found).astype(result_dtype(a, b))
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
    return build.concatenate(rows, -2).astype(result_dtype(a, b))


@implements(np.linalg.inv)
def inv(a: Traced) -> Term:
    return solve(a, _identity(_square(a).shape[-1], result_dtype(a)))


def _identity(size: int, dtype: np.dtype) -> Traced:
    return Traced.array(apply(Fn.EQ, build.iota(size)[:, None], build.iota(size)).astype(dtype))


@implements(np.linalg.det)
def det(a: Traced) -> Term:
    sign, pivots = _signed_pivots(a)
    if _is_small(pivots):
        return (sign * pivots.reduce(Fn.MUL, -1)).astype(result_dtype(a))
    sign, magnitude = _logarithmic(sign, pivots)  # a long product could overflow on its way
    return (sign * apply(Fn.EXP, magnitude).astype(sign.dtype)).astype(result_dtype(a))


def _logarithmic(sign: Term, pivots: Term) -> tuple[Term, Term]:
    magnitude = apply(Fn.LOG, UFUNCS[np.absolute](pivots)).sum(-1)
    return sign * UFUNCS[np.sign](pivots).reduce(Fn.MUL, -1), magnitude


@implements(np.linalg.slogdet)
def slogdet(a: Traced) -> Any:
    (sign, magnitude), dtype = _logarithmic(*_signed_pivots(a)), result_dtype(a)
    record = type(np.linalg.slogdet(np.eye(0)))  # NumPy does not export its class
    return record(sign.astype(dtype), magnitude.astype(part_of(dtype)))


@implements(np.linalg.cholesky)
def cholesky(a: Traced, *, upper: bool = False) -> Term:
    rest, columns = _square(a).mT if upper else _square(a), []
    if not _is_small(rest):
        columns = lapack("potrf", rest, failure="Matrix is not positive definite")
    for done in range(0 if columns else rest.shape[-1]):
        is_positive = ~(rest[..., 0, 0] <= 0)
        check(is_positive.reduce(Fn.AND), LinAlgError("Matrix is not positive definite"))
        column = rest[..., :1] / apply(Fn.SQRT, rest[..., :1, :1])
        rest = rest[..., 1:, 1:] - column[..., 1:, :] * column[..., 1:, :].mT
        columns.append(padded(column, -2, done, 0))
    lower = build.concatenate(columns or [rest], -1).astype(result_dtype(a))
    return lower.mT if upper else lower
