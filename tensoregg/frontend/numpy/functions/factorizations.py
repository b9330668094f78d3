"""NumPy's factorizations, through LAPACK. Like NumPy, they work in double precision."""

import math
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError
from tensoregg.frontend.numpy.diagnostics import LinAlgError
from tensoregg.frontend.numpy.functions.table import Operand, implements, refuse
from tensoregg.frontend.numpy.recording import apply, check, fail_unless
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.hazards import is_finite
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.ir import Fn, Term, scalar
from tensoregg.ir.complex import conjugate, from_pairs, pairs, squared_magnitude
from tensoregg.ir.dtypes import (
    FLOAT16,
    FLOAT64,
    INT32,
    complex_of,
    is_complex,
    is_inexact,
    part_of,
)
from tensoregg.ir.ops.foreign import ROUTINES, Lapack

_EMPTY = np.eye(0)  # NumPy does not export the classes of its results


def matrices(a: Traced, *others: Traced, square: bool = False) -> Term:
    """`a` in double precision, and complex if it or one of the others is."""
    if a.ndim < 2:
        raise LinAlgError(f"it needs a matrix or a stack of them, but the shape is {a.shape}")
    if square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last two axes must be square, but the shape is {a.shape}")
    shape = (*a.extents[:-1], a.extents[-2]) if square else a.extents
    return a.term.astype(np.promote_types(result_dtype(a, *others), FLOAT64)).reshape(shape)


def result_dtype(*arrays: Traced) -> np.dtype:
    if any(a.dtype == FLOAT16 for a in arrays):
        raise DTypeError("np.linalg does not take float16. Convert it with .astype(np.float32).")
    return np.result_type(*(a.dtype if is_inexact(a.dtype) else FLOAT64 for a in arrays))


def as_lapack_takes(x: Term) -> Term:
    return pairs(x) if is_complex(x.dtype) else x


def lapack(routine: str, a: Term, *others: Term, failure: str | None) -> list[Term]:
    """The routine's results. `failure` is what NumPy says of a matrix that it cannot take."""
    stack = a.shape[:-2]
    operands = (x.reshape((math.prod(stack), *x.shape[len(stack) :])) for x in (a, *others))
    op = Lapack(routine, is_complex(a.dtype))
    *results, info = Term(op, *map(as_lapack_takes, operands)).results
    forms = zip(results, ROUTINES[routine].results, strict=True)
    results = [from_pairs(y) if op.is_pairs(form) else y for y, form in forms]
    fail_unless(info >= 0, MemoryError, "there is no room for LAPACK's work")
    if failure:
        check(info <= 0, LinAlgError(failure))
    return [y.reshape((*stack, *y.shape[1:])) for y in results]


def _rounded(results: list[Term], *arrays: Traced) -> list[Any]:
    precision = part_of(result_dtype(*arrays))
    return [y.astype(complex_of(precision) if is_complex(y.dtype) else precision) for y in results]


@implements(np.linalg.qr)
def qr(a: Traced, mode: str = "reduced") -> Any:
    routines = {"r": "geqrf", "reduced": "geqrf_q", "complete": "geqrf_full"}
    if mode not in routines:
        raise refuse(f"the mode {mode!r}", f"The modes {', '.join(map(repr, routines))} are.")
    results = _rounded(lapack(routines[mode], matrices(a), failure=None), a)
    return results[0] if mode == "r" else type(np.linalg.qr(_EMPTY))(*results)


def _symmetric(routine: str, a: Traced, triangle: str) -> list[Any]:
    if triangle.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    x = matrices(a, square=True)
    lower = x if triangle.upper() == "L" else conjugate(x.mT)
    return _rounded(lapack(routine, lower, failure="Eigenvalues did not converge"), a)


@implements(np.linalg.eigh)
def eigh(a: Traced, UPLO: str = "L") -> Any:
    return type(np.linalg.eigh(_EMPTY))(*_symmetric("syevd_v", a, UPLO))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Traced, UPLO: str = "L") -> Term:
    return _symmetric("syevd", a, UPLO)[0]


def _general(routine: str, a: Traced) -> list[Any]:
    """The results are complex even where all are real, since a dtype cannot follow the data."""
    x = matrices(a, square=True)
    check(is_finite(x).reduce(Fn.AND), LinAlgError("Array must not contain infs or NaNs"))
    return _rounded(lapack(routine, x, failure="Eigenvalues did not converge"), a)


@implements(np.linalg.eig)
def eig(a: Traced) -> Any:
    return type(np.linalg.eig(_EMPTY))(*_general("geev_v", a))


@implements(np.linalg.eigvals)
def eigvals(a: Traced) -> Term:
    return _general("geev", a)[0]


@implements(np.linalg.svd)
def svd(
    a: Traced, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _symmetric_svd(a, compute_uv)
    routine = "gesdd" if not compute_uv else "gesdd_full" if full_matrices else "gesdd_uv"
    results = _rounded(lapack(routine, matrices(a), failure="SVD did not converge"), a)
    return type(np.linalg.svd(_EMPTY))(*results) if compute_uv else results[0]


def _symmetric_svd(a: Traced, compute_uv: bool) -> Any:
    if not compute_uv:
        return np.sort(abs(np.linalg.eigvalsh(a)))[..., ::-1]
    values, vectors = np.linalg.eigh(a)
    order = np.argsort(abs(values))[..., ::-1]
    values = np.take_along_axis(values, order, -1)
    u = np.take_along_axis(vectors, order[..., None, :], -1)
    v = np.where(values[..., None, :] < 0, -u, u)
    return type(np.linalg.svd(_EMPTY))(u, abs(values), v.mT.conj())


@implements(np.linalg.svdvals)
def svdvals(x: Traced) -> Any:
    return svd(x, compute_uv=False)


def _noise(a: Traced) -> Any:
    """Relative to the greatest singular value, the size of those that rounding alone can make."""
    return apply(np.maximum, *a.shape[-2:]) * np.finfo(result_dtype(a)).eps


@implements(np.linalg.pinv)
def pinv(a: Traced, rcond: Operand = None, hermitian: bool = False, *, rtol: Operand = ...) -> Any:
    if rcond is not None and rtol is not ...:
        raise ArgumentError("`rtol` and `rcond` cannot both be given")
    if rcond is None:
        rcond = 1e-15 if rtol is ... else _noise(a) if rtol is None else rtol
    u, s, vt = np.linalg.svd(a, full_matrices=False, hermitian=hermitian)
    is_kept = s > asarray(rcond)[..., None] * s.max(-1, keepdims=True, initial=0)
    return vt.mT.conj() @ (np.where(is_kept, 1 / s, 0)[..., None] * u.mT.conj())


@implements(np.linalg.matrix_rank)
def matrix_rank(
    A: Traced, tol: Operand = None, hermitian: bool = False, *, rtol: Operand = None
) -> Any:
    if tol is not None and rtol is not None:
        raise ArgumentError("`tol` and `rtol` cannot both be given")
    if A.ndim < 2:
        return Traced.python(as_term((A != 0).any()), int)
    s = np.linalg.svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        tol = s.max(-1, initial=0) * (_noise(A) if rtol is None else rtol)
    return np.count_nonzero(s > asarray(tol)[..., None], axis=-1)


@implements(np.linalg.cond)
def cond(x: Traced, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        raise refuse(f"the condition number in the norm {p!r}", "It is in the norms 2 and -2.")
    s = np.linalg.svdvals(x)
    ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return np.where(np.isnan(ratio), np.inf, ratio)[()]


@implements(np.linalg.lstsq)
def lstsq(a: Traced, b: Traced, rcond: Operand = None) -> Any:
    if a.ndim != 2 or b.ndim not in (1, 2) or not same_shape(a.extents[:1], b.extents[:1]):
        raise LinAlgError(f"Incompatible dimensions: it needs [m, n] and [m, k], not {a!r}, {b!r}")
    matrix, dtype = matrices(a, b), result_dtype(a, b)
    sides = matrices(b if b.ndim == 2 else b[:, None], a)
    sides = sides.reshape((matrix.shape[0], sides.shape[1]))
    cutoff = as_term(_noise(asarray(a).astype(dtype)) if rcond is None else rcond, FLOAT64)
    failure = "SVD did not converge in Linear Least Squares"
    x, rank, values = lapack("gelsd", matrix, sides, cutoff, failure=failure)
    errors = sides - matrix @ x
    rows, columns = (scalar(extent, rank.dtype) for extent in matrix.shape)
    # Only a system of full rank with rows to spare has residuals.
    count = Traced.result((rank >= columns) & (rows > columns)) * (b.shape[1] if b.ndim == 2 else 1)
    residuals = Traced.array(squared_magnitude(errors).sum(0).astype(part_of(dtype)))[:count]
    solution = x if b.ndim == 2 else x[:, 0]
    return solution.astype(dtype), residuals, rank.astype(INT32), values.astype(part_of(dtype))
