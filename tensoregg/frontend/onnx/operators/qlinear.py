"""What ONNX Runtime's quantizer writes beyond the standard.

Most take their inputs to floats, do what the operator of their name does, and quantize the result.
"""

from collections.abc import Callable
from functools import partial
from operator import add, mul
from typing import Unpack

from tensoregg.errors import ModelError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.operators import activations, pooling
from tensoregg.frontend.onnx.operators.convolution import Geometry, sliding
from tensoregg.frontend.onnx.operators.fused import BERT_EPSILON, embedding_norm, plus
from tensoregg.frontend.onnx.operators.quantization import (
    dequantize,
    dynamic_quantize,
    integer_matmul,
    quantize,
    quantize_to_any,
    quantized_conv,
)
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.ir import Term, build, scalar
from tensoregg.ir.dtypes import FLOAT32

operator("com.microsoft.QuantizeLinear")(quantize_to_any)
operator("com.microsoft.DequantizeLinear")(dequantize)


def _like(x: Term, real: Term, scale: Term, zero: Term | None) -> Term:
    """`real`, quantized to the dtype of `x`."""
    return quantize(real, scale, scalar(0, x.dtype) if zero is None else zero)


def _through(
    layer: Callable[[Term], Term],
    x: Term,
    x_scale: Term,
    x_zero: Term | None,
    y_scale: Term,
    y_zero: Term | None = None,
) -> Term:
    return _like(x, layer(dequantize(x, x_scale, x_zero)), y_scale, y_zero)


def _binary(
    combine: Callable[[Term, Term], Term],
    a: Term,
    a_scale: Term,
    a_zero: Term | None,
    b: Term,
    b_scale: Term,
    b_zero: Term | None,
    y_scale: Term,
    y_zero: Term | None = None,
) -> Term:
    real = combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _like(a, real, y_scale, y_zero)


operator("com.microsoft.QLinearAdd")(partial(_binary, add))
operator("com.microsoft.QLinearMul")(partial(_binary, mul))
operator("com.microsoft.QLinearSigmoid")(partial(_through, layers.sigmoid))


@operator("com.microsoft.QLinearLeakyRelu")
def leaky_relu(*operands: Term | None, alpha: float = 0.01) -> Term:
    return _unary(partial(activations.leaky_relu, alpha=alpha), operands)


@operator("com.microsoft.QLinearSoftmax")
def softmax(*operands: Term | None, opset: int, axis: int = -1) -> Term:
    """`opset` is that of the Softmax that it stands for."""

    def layer(x: Term) -> Term:
        return layers.softmax(x, range(x.axis(axis), x.ndim) if opset < 13 else axis)

    return _unary(layer, operands)


@operator("com.microsoft.QLinearGlobalAveragePool")
def global_average_pool(*operands: Term | None, channels_last: Flag = 0) -> Term:
    return _unary(partial(_of_image, pooling.global_average_pool, channels_last), operands)


@operator("com.microsoft.QLinearAveragePool")
def average_pool(
    *operands: Term | None,
    count_include_pad: Flag = 0,
    channels_last: Flag = 0,
    **geometry: Unpack[Geometry],
) -> Term:
    pool = partial(pooling.average_pool, count_include_pad=count_include_pad, **geometry)
    return _unary(partial(_of_image, pool, channels_last), operands)


@operator("com.microsoft.QLinearConv")
def conv(
    x: Term, *operands: Term, group: int = 1, channels_last: Flag = 0, **geometry: Unpack[Geometry]
) -> Term:
    if len(operands) not in (7, 8):
        raise ModelError(f"it has {1 + len(operands)} inputs, but must have 8 or 9")
    return _of_image(
        lambda image: quantized_conv(image, *operands, group=group, **geometry), channels_last, x
    )


@operator("com.microsoft.NhwcMaxPool")
def max_pool(x: Term, **geometry: Unpack[Geometry]) -> Term:
    return _of_image(lambda x: layers.max_pool(x, sliding(x.shape, **geometry)), 1, x)


def _unary(layer: Callable[[Term], Term], operands: tuple[Term | None, ...]) -> Term:
    match operands:
        case Term() as x, Term() as x_scale, x_zero, Term() as y_scale, *rest if len(rest) < 2:
            return _through(layer, x, x_scale, x_zero, y_scale, *rest)
    raise ModelError("it needs a tensor, its scale and zero point, and those of its result")


def _of_image(layer: Callable[[Term], Term], channels_last: Flag, x: Term) -> Term:
    return layer(x.moveaxis(-1, 1)).moveaxis(1, -1) if channels_last else layer(x)


@operator("com.microsoft.QLinearConcat")
def concatenate(y_scale: Term, y_zero: Term, *operands: Term, axis: int) -> Term:
    if not operands or len(operands) % 3:
        raise ModelError("each of its tensors must be followed by a scale and a zero point")
    triples = (operands[i : i + 3] for i in range(0, len(operands), 3))
    parts = [_rescaled(x, scale, zero, y_scale, y_zero) for x, scale, zero in triples]
    return build.concatenate(parts, axis)


@operator("com.microsoft.QLinearWhere")
def where(
    condition: Term,
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    sides = (a, a_scale, a_zero), (b, b_scale, b_zero)
    return build.where(condition, *(_rescaled(*side, y_scale, y_zero) for side in sides))


def _rescaled(x: Term, scale: Term, zero: Term, y_scale: Term, y_zero: Term) -> Term:
    if scale is y_scale and zero is y_zero:
        return x
    return quantize(dequantize(x, scale, zero), y_scale, y_zero)


@operator("com.microsoft.QGemm")
def gemm(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    c: Term | None = None,
    y_scale: Term | None = None,
    y_zero: Term | None = None,
    *,
    alpha: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Term:
    sums = integer_matmul(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    real, factor = plus(sums, c).astype(FLOAT32), a_scale * b_scale * alpha
    if y_scale is None:
        return real * factor
    return _like(a, real * (factor / y_scale), scalar(1, FLOAT32), y_zero)


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Term,
    b: Term,
    a_scale: Term,
    b_scale: Term,
    a_zero: Term | None = None,
    b_zero: Term | None = None,
    bias: Term | None = None,
) -> Term:
    real = integer_matmul(a, b, a_zero, b_zero).astype(FLOAT32)
    factor = a_scale.astype(FLOAT32) * b_scale.astype(FLOAT32)
    return plus((real * factor).astype(b_scale.dtype), bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    x: Term, b: Term, b_scale: Term, b_zero: Term | None = None, bias: Term | None = None
) -> Term:
    a, a_scale, a_zero = dynamic_quantize(x)
    return matmul_to_float(a, b, a_scale, b_scale, a_zero, b_zero, bias)


@operator("com.microsoft.QEmbedLayerNormalization")
def quantized_embedding_norm(
    ids: Term, segment_ids: Term | None, *operands: Term | None, epsilon: float = BERT_EPSILON
) -> list[Term]:
    """Five tables, the mask, their five scales, and their five zero points."""
    triples = zip(operands[:5], operands[6:11], operands[11:], strict=True)
    tables = [None if x is None or s is None else dequantize(x, s, z) for x, s, z in triples]
    match tables:
        case Term() as words, Term() as positions, segments, Term() as gain, Term() as shift:
            given = words, positions, segments, gain, shift, operands[5]
            return embedding_norm(ids, segment_ids, *given, epsilon=epsilon)[:2]
    raise ModelError("a table or its scale is missing")
