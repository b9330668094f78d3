"""Products of vectors and matrices, and norms."""

import functools
import math
import operator
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensoregg.errors import ArgumentError, ShapeError
from tensoregg.frontend import einsum as labelled
from tensoregg.frontend.numpy.functions.table import Axis, Operand, Out, check_cast, implements
from tensoregg.frontend.numpy.recording import apply
from tensoregg.frontend.numpy.values.array import Traced, as_term, asarray
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.operands import result_type
from tensoregg.frontend.numpy.values.orders import common_order
from tensoregg.frontend.numpy.values.symbolic import static
from tensoregg.ir import Term
from tensoregg.ir.complex import squared_magnitude
from tensoregg.ir.dtypes import BOOL, INT32, is_inexact, part_of
from tensoregg.ir.types import without


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Traced, x2: Traced, out: Out = None, *, dtype: Any = None) -> Term:
    common = result_type(x1, x2) if dtype is None else np.dtype(dtype)
    for x in (x1, x2):
        check_cast(x.dtype, common, "same_kind")
    counted = INT32 if common == BOOL else common
    a, b = (x.term.astype(common).astype(counted) for x in (x1, x2))
    return (a @ b).astype(common)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Traced, b: Traced, axes: Any = 2) -> Traced:
    of_a, of_b = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    summed = tuple(a.extents[axis] for axis in of_a)
    if not same_shape(summed, tuple(b.extents[axis] for axis in of_b)):
        raise ShapeError(
            f"shapes {a.shape} and {b.shape} are not aligned: axes {of_a} of the first are summed "
            f"against axes {of_b} of the second"
        )
    rows, columns, inner = without(a.extents, of_a), without(b.extents, of_b), math.prod(summed)
    left = a.term.transpose((*without(tuple(range(a.ndim)), of_a), *of_a))
    right = b.term.transpose((*of_b, *without(tuple(range(b.ndim)), of_b)))
    product = matmul(
        Traced.array(left.reshape([math.prod(rows), inner])),
        Traced.array(right.reshape([inner, math.prod(columns)])),
    )
    return Traced.array(product.reshape(rows + columns))


@implements(np.dot, np.ndarray.dot)
def dot(a: Traced, b: Traced, out: Out = None) -> Term:
    return _summed(a, b, -min(b.ndim, 2))


@implements(np.inner)
def inner(a: Traced, b: Traced) -> Term:
    return _summed(a, b, -1)


def _summed(a: Traced, b: Traced, axis_of_b: int) -> Term:
    if not a.ndim or not b.ndim:
        return as_term(Traced.array(a.term) * Traced.array(b.term))
    return tensordot(a, b, (-1, axis_of_b)).term


@implements(np.vdot)
def vdot(a: Traced, b: Traced) -> Term:
    return matmul(a.flatten().conj(), b.flatten())


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Traced, x2: Traced, out: Out = None, *, axis: int = -1) -> Any:
    a, b = (apply(np.moveaxis, x, axis, -1) for x in (x1, x2))
    if not same_shape(a.extents[-1:], b.extents[-1:]):
        raise ShapeError(f"np.vecdot needs vectors of one length, not {x1.shape} and {x2.shape}")
    return einsum("...i,...i", a.conj(), b)


if hasattr(np, "matvec"):  # since NumPy 2.2

    @implements(np.matvec)
    def matvec(x1: Traced, x2: Traced, out: Out = None) -> Term:
        return matmul(x1, x2[..., None])[..., 0]

    @implements(np.vecmat)
    def vecmat(x1: Traced, x2: Traced, out: Out = None) -> Term:
        return matmul(x1[..., None, :].conj(), x2)[..., 0, :]


@implements(np.outer, np.linalg.outer)
def outer(a: Traced, b: Traced, out: Out = None) -> Any:
    return a.flatten()[:, None] * b.flatten()


@implements(np.kron)
def kron(a: Traced, b: Traced) -> Term:
    rank = max(a.ndim, b.ndim)
    outer, inner = ((1,) * (rank - x.ndim) + x.extents for x in (a, b))
    left = Traced.array(a.term.reshape(n for extent in outer for n in (extent, 1)))
    right = Traced.array(b.term.reshape(n for extent in inner for n in (1, extent)))
    return as_term(left * right).reshape(map(operator.mul, outer, inner))


@implements(np.einsum)
def einsum(
    *operands: Operand,
    out: Out = None,
    dtype: Any = None,
    order: str = "K",
    casting: str = "safe",
    optimize: Any = False,
) -> Term | Traced:
    if isinstance(operands[0], str):
        subscripts, arrays = operands[0], operands[1:]
    else:
        arrays, sublists = operands[0:-1:2], static(operands[1::2], "einsum's subscripts")
        subscripts = ",".join(map(_letters, sublists))
        subscripts += f"->{_letters(operands[-1])}" if len(operands) % 2 else ""
    terms = [as_term(a) for a in arrays]
    common = np.result_type(*(x.dtype for x in terms)) if dtype is None else dtype
    for x in terms:
        check_cast(x.dtype, np.dtype(common), casting)
    result = labelled.einsum(subscripts, *(x.astype(common) for x in terms))
    summed, _, kept = subscripts.partition("->")
    is_view = set(filter(str.isalpha, summed)) <= set(kept) or result.ndim == terms[0].ndim
    if len(terms) == 1 and is_view and result.ndim and dtype is None:
        return asarray(arrays[0]).viewed(lambda phantom: np.einsum(subscripts, phantom))
    arrays = tuple(map(asarray, arrays)) if order in ("A", "a") else ()
    return Traced.result(result, common_order(result.shape, *arrays, order=order))


def _letters(sublist: list[Any]) -> str:
    alphabet = string.ascii_uppercase + string.ascii_lowercase
    return "".join("..." if label is ... else alphabet[label] for label in sublist)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: list[Traced], *, out: Out = None) -> Any:
    """From the left: it is for the optimizer to choose the order."""
    if len(arrays) < 2:
        raise ArgumentError("np.linalg.multi_dot needs at least two arrays")
    return functools.reduce(lambda a, b: apply(np.dot, a, b), arrays)


@implements(np.linalg.matrix_power)
def matrix_power(a: Traced, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n < 0:
        return matrix_power(apply(np.linalg.inv, a), -n)
    if n == 0:
        return as_term(apply(np.eye, a.shape[-1], dtype=a.dtype)).broadcast_to(a.shape)
    power = a
    for bit in f"{n:b}"[1:]:
        power = power @ power @ a if bit == "1" else power @ power
    return power


@implements(np.trace, np.ndarray.trace)
def trace(
    a: Traced, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Out = None
) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.trace)
def trace_of_last_axes(x: Traced, *, offset: int = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.cross, np.linalg.cross)
def cross(
    a: Traced, b: Traced, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = result_type(a, b)
    u = list(apply(np.moveaxis, a.astype(dtype), axisa, 0))
    v = list(apply(np.moveaxis, b.astype(dtype), axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ShapeError(f"np.cross needs vectors of length 3 or 2, not {a.shape} and {b.shape}")
    if len(u) == len(v) == 2:
        return Traced.array(as_term(u[0] * v[1] - u[1] * v[0]))
    u, v = [*u, dtype.type(0)], [*v, dtype.type(0)]
    components = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return apply(np.stack, components, axisc)


@implements(np.linalg.norm)
def norm(x: Traced, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    x = x if is_inexact(x.dtype) else x.astype(float)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) not in (1, 2) and (axis is not None or ord is not None):
        raise ShapeError(f"a norm is over one axis or two, not over {len(axes)} of {x!r}")
    if len(axes) == 2 and ord not in (None, "fro", "f"):
        return _operator_norm(x, ord, *axes, keepdims=keepdims)
    return vector_norm(
        x, axis=axes, keepdims=keepdims, ord=2 if len(axes) != 1 or ord is None else ord
    )


@implements(np.linalg.vector_norm)
def vector_norm(x: Traced, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = x if is_inexact(x.dtype) else x.astype(float)
    match ord:
        case str():
            raise ArgumentError(f"{ord!r} is no norm of vectors")
        case 0:
            return (x != 0).astype(part_of(x.dtype)).sum(axis, keepdims=keepdims)
        case 1:
            return abs(x).sum(axis, keepdims=keepdims)
        case 2:
            return np.sqrt(Traced.array(squared_magnitude(x.term)).sum(axis, keepdims=keepdims))
        case math.inf:
            return abs(x).max(axis, keepdims=keepdims, initial=0)
        case _ if ord == -math.inf:
            return abs(x).min(axis, keepdims=keepdims)
    return (abs(x) ** float(ord)).sum(axis, keepdims=keepdims) ** (1 / float(ord))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Traced, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def _operator_norm(x: Traced, ord: Any, rows: int, columns: int, *, keepdims: bool) -> Any:
    if ord in (2, -2, "nuc"):
        values = np.linalg.svdvals(apply(np.moveaxis, x, (rows, columns), (-2, -1)))
        found = (
            values.min(-1) if ord == -2 else (np.max if ord == 2 else np.sum)(values, -1, initial=0)
        )
        return np.expand_dims(found, (rows, columns)) if keepdims else found
    if ord not in (1, -1, math.inf, -math.inf):
        raise ArgumentError(f"{ord!r} is no norm of matrices")
    sums = abs(x).sum(
        normalize_axis_index(rows if abs(ord) == 1 else columns, x.ndim), keepdims=True
    )
    return (sums.max if ord > 0 else sums.min)((rows, columns), keepdims=keepdims)


@implements(np.diag)
def diag(v: Traced, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ShapeError(f"np.diag needs a vector or a matrix, not {v!r}")
    if v.ndim == 2:
        return v.diagonal(k)
    columns = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(apply(np.eye, columns.shape[0], k=k, dtype=bool), columns, v.dtype.type(0))


@implements(np.diagflat)
def diagflat(v: Traced, k: int = 0) -> Any:
    return diag(v.flatten(), k)


def _lower(shape: tuple[int, ...], k: int) -> Traced:
    """`np.tri`, computed where it is used instead of stored."""
    rows, columns = (as_term(apply(np.arange, n)) for n in (shape[-2:] * 2)[:2])
    return Traced.array(columns <= rows[:, None] + k)


@implements(np.tril)
def tril(m: Traced, k: int = 0) -> Any:
    return np.where(_lower(m.shape, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Traced, k: int = 0) -> Any:
    return np.where(_lower(m.shape, k - 1), m.dtype.type(0), m)


@implements(np.vander)
def vander(x: Traced, N: int | None = None, increasing: bool = False) -> Any:
    powers = [asarray(apply(np.ones, x.shape, np.promote_types(x.dtype, int)))]
    count = len(range(len(x) if N is None else N))
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return apply(np.stack, powers if increasing else powers[::-1], 1)[:, :count]
