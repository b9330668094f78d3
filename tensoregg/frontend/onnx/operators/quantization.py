"""Quantized operators, spelled out. A product of integers is exact, in int32."""

from typing import Unpack

import numpy as np

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.frontend import layers, quantized
from tensoregg.frontend.onnx.operators.convolution import Geometry, conv
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.frontend.onnx.tiny import FORMATS, Coded, Format, Tiny, kind_of, values_of
from tensoregg.frontend.positions import along, is_shaped, repeated, sliced
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.dtypes import FLOAT32, INT32, UINT8, is_float, is_integer
from tensoregg.ir.types import ceil_div, replaced


@operator("QuantizeLinear")
def quantize_to_any(
    x: Term,
    scale: Term,
    zero: Coded | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: Flag = 1,  # integers always do
) -> Coded:
    kind = UINT8 if zero is None else kind_of(zero)
    kind = FORMATS.get(output_dtype) or dtype_of(output_dtype) if output_dtype else kind
    real = dtype_of(precision) if precision else scale.dtype if is_float(scale.dtype) else float
    steps = x.astype(real) / _spread(scale, x, axis, block_size).astype(real)
    centre = None if zero is None else _spread(values_of(zero), x, axis, block_size)
    if not isinstance(kind, Format):
        return _rounded(steps, centre, kind)
    if not is_float(kind.carrier):
        return kind.converted(_whole_steps(steps, centre), saturate=True)
    steps = layers.widened(steps)
    shifted = steps if centre is None else steps + centre.astype(steps.dtype)
    return kind.converted(shifted, saturate=bool(saturate))


def quantize(x: Term, scale: Term, zero: Term | None = None) -> Term:
    return values_of(quantize_to_any(x, scale, zero))


@operator("DequantizeLinear")
def dequantize(
    x: Coded,
    scale: Term,
    zero: Coded | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Term:
    if zero is not None and kind_of(zero) != kind_of(x):
        raise DTypeError(f"the zero point must have the type of {x.type}, but is {zero.type}")
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    values, centre = values_of(x), None if zero is None else values_of(zero)
    step = layers.widened(_spread(scale, values, axis, block_size).astype(dtype))
    if isinstance(x, Tiny) and is_float(values.dtype):
        real = values.astype(step.dtype)
        if centre is not None:
            real -= _spread(centre, values, axis, block_size).astype(step.dtype)
        return (real * step).astype(dtype)
    plain = _centred(values, centre, axis, block_size).astype(step.dtype) * step
    packed = None
    if block_size > 0 and step.dtype == FLOAT32 and scale.size > 1:
        bits = x.format.bits if isinstance(x, Tiny) else 8 * values.dtype.itemsize
        packed = quantized.weights(values, scale.astype(dtype), centre, bits, axis, block_size)
    return (plain if packed is None else packed).astype(dtype)


@operator("DynamicQuantizeLinear")
def dynamic_quantize(x: Term) -> list[Term]:
    low, high, top = build.minimum(x.min(), 0), build.maximum(x.max(), 0), np.iinfo(UINT8).max
    scale = build.where(apply(Fn.EQ, low, high), 1, (high - low) / top)
    zero = _rounded(-low / scale, None, UINT8)
    return [_rounded(x / scale, zero, UINT8), scale, zero]


@operator("MatMulInteger")
def integer_matmul(
    a: Term, b: Term, a_zero: Term | None = None, b_zero: Term | None = None
) -> Term:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Term,
    a_scale: Term,
    a_zero: Term,
    b: Term,
    b_scale: Term,
    b_zero: Term,
    y_scale: Term,
    y_zero: Term,
) -> Term:
    y = integer_matmul(a, b, a_zero, b_zero)
    scales = _spread(a_scale, y, -2), _spread(b_scale, y, -1), _spread(y_scale, y, -2)
    return _requantized(y, *scales, _spread(y_zero, y, -2))


@operator("ConvInteger")
def integer_conv(
    x: Term,
    w: Term,
    x_zero: Term | None = None,
    w_zero: Term | None = None,
    *,
    group: int,
    **geometry: Unpack[Geometry],
) -> Term:
    return conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), group=group, **geometry)


@operator("QLinearConv")
def quantized_conv(
    x: Term,
    x_scale: Term,
    x_zero: Term,
    w: Term,
    w_scale: Term,
    w_zero: Term,
    y_scale: Term,
    y_zero: Term,
    bias: Term | None = None,
    *,
    group: int,
    **geometry: Unpack[Geometry],
) -> Term:
    y = conv(_centred(x, x_zero, 1), _centred(w, w_zero, 0), bias, group=group, **geometry)
    scales = x_scale.reshape(()), _spread(w_scale, y, 1), y_scale.reshape(())
    return _requantized(y, *scales, y_zero.reshape(()))


def _spread(parameter: Term, x: Term, axis: int, block_size: int = 0) -> Term:
    """A scale or a zero point of the whole of `x`, its slices or its blocks, made to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = x.axis(axis)
    if block_size > 0:
        blocks = ceil_div(x.shape[axis], block_size)
        if parameter.shape == replaced(x.shape, axis, blocks):
            return sliced(repeated(parameter, axis, block_size), axis, slice(x.shape[axis]))
    elif is_shaped(parameter, (x.shape[axis],)):
        return along(parameter, axis, x.ndim)
    elif parameter.ndim > 1:  # one for each row or column of each matrix in a batch
        return parameter.broadcast_to(x.shape)
    part = f"block of {block_size}" if block_size else "slice"
    raise ShapeError(
        f"{parameter.type} is not one value for each {part} on axis {axis} of {x.type}"
    )


def _centred(x: Term, zero: Term | None, axis: int, block_size: int = 0) -> Term:
    if not is_integer(x.dtype) or (zero is not None and zero.dtype != x.dtype):
        raise DTypeError(f"it needs integers and a zero point of their dtype, but got {x.type}")
    wide = x.astype(INT32)
    return wide if zero is None else wide - _spread(zero, x, axis, block_size).astype(INT32)


def _requantized(y: Term, a_scale: Term, b_scale: Term, y_scale: Term, y_zero: Term) -> Term:
    factor = a_scale.astype(FLOAT32) * b_scale.astype(FLOAT32) / y_scale.astype(FLOAT32)
    return _rounded(y.astype(FLOAT32) * factor, y_zero, y_zero.dtype)


def _rounded(steps: Term, zero: Term | None, dtype: np.dtype) -> Term:
    """The nearest whole number of steps from `zero`, saturated to `dtype`."""
    bounds = np.iinfo(dtype)
    return layers.clip(_whole_steps(steps, zero), bounds.min, bounds.max).astype(dtype)


def _whole_steps(steps: Term, zero: Term | None) -> Term:
    whole = apply(Fn.RINT, layers.widened(steps))
    return whole if zero is None else whole + zero.astype(whole.dtype)
