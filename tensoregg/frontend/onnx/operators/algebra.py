"""Linear algebra."""

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.einsum import einsum
from tensoregg.frontend.onnx.limits import STEPS
from tensoregg.frontend.onnx.operators.arithmetic import in_floats
from tensoregg.frontend.onnx.table import Context, Flag, operator
from tensoregg.frontend.positions import taken_along
from tensoregg.ir import Fn, Term, apply, build, scalar
from tensoregg.ir.dims import differ


@operator("MatMul")
def matmul(a: Term, b: Term) -> Term:
    return a @ b


@operator("Gemm")
def gemm(
    a: Term,
    b: Term,
    c: Term | None = None,
    *,
    alpha: float,
    beta: float,
    transA: Flag,
    transB: Flag,
    node: Context,
) -> Term:
    if b.ndim != 2 or (a.ndim != 2 and node.opset < 29):
        raise ShapeError(f"it multiplies two matrices, but got {a.type} and {b.type}")
    y = (a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b)
    if c is None or beta == 0:
        return _scaled(y, alpha)
    return _scaled(y, alpha) + _scaled(c, beta).broadcast_to(y.shape)


def _scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else (in_floats(x) * factor).astype(x.dtype)


@operator("Einsum")
def einstein_sum(*operands: Term, equation: str) -> Term:
    return einsum(equation, *operands)


@operator("Det", note="Unrolled, one step a row.")
def determinant(x: Term) -> Term:
    """Gaussian elimination with partial pivoting."""
    if x.ndim < 2 or differ(x.shape[-1], x.shape[-2]):
        raise ShapeError(f"it needs square matrices, but got {x.type}")
    x = x.reshape((*x.shape[:-2], *[int(x.shape[-1])] * 2))
    STEPS.check(x.shape[-1], "steps of an unrolled elimination")
    rest = layers.widened(x)
    product = scalar(1, rest.dtype, (*x.shape[:-2], 1, 1))
    while size := rest.shape[-1]:
        best = build.arg_reduce(Fn.MAX, apply(Fn.ABS, rest[..., 0]), -1)[..., None, None]
        top = taken_along(rest, best.broadcast_to((*x.shape[:-2], 1, size)), -2)
        swapped = apply(Fn.EQ, build.iota(size)[1:, None], best)
        below, pivot = build.where(swapped, rest[..., :1, :], rest[..., 1:, :]), top[..., :1]
        product = product * build.where(best > 0, -pivot, pivot)
        factors = below[..., :1] / build.where(apply(Fn.EQ, pivot, 0), 1, pivot)
        rest = below[..., 1:] - factors * top[..., 1:]
    return product[..., 0, 0].astype(x.dtype)
