"""Products of quantized tensors, computed on their bytes.

A quantized tensor is (bytes + offset) · scale. Scales and offsets move out of the product, which
leaves sums of products of bytes: a CPU makes four of those for each one of floats.
"""

import math
from dataclasses import replace

import numpy as np

from tensoregg.rules.conditions import is_float, prefer_streamed, require_invariant
from tensoregg.rules.dsl import *

INT32, FLOAT32 = np.dtype("int32"), np.dtype("float32")


@rule(numerics="rounding", phase="explore")
def conv_of_bytes(conv: ops.Conv, x: Tensor, real: np.dtype, w: Constant) -> Rewrite:
    """conv(float(x), q · s) = float(conv(x, q)) · s, for bytes x and q."""
    return apply(conv, x.astype(real), w), lambda: _integer_conv(conv, x, 0, w)


@rule(numerics="rounding", phase="explore")
def conv_of_offset_bytes(
    conv: ops.Conv, x: Tensor, z: Scalar, real: np.dtype, w: Constant
) -> Rewrite:
    """conv(float(x + z), q · s) = float(conv(x + z, q)) · s"""
    pattern = apply(conv, (x.astype(INT32) + z).astype(real), w)
    return pattern, lambda: _integer_conv(conv, x, int(number_of(z)), w)


@rule(numerics="rounding", phase="explore")
def matmul_of_bytes(x: Tensor, real: np.dtype, w: Constant) -> Rewrite:
    """float(x) @ (q · s) = float(x @ q) · s, for bytes x and q."""
    return x.astype(real) @ w, lambda: _integer_matmul(x, 0, w)


@rule(numerics="rounding", phase="explore")
def matmul_of_offset_bytes(x: Tensor, z: Scalar, real: np.dtype, w: Constant) -> Rewrite:
    """float(x + z) @ (q · s) = float((x + z) @ q) · s"""
    pattern = (x.astype(INT32) + z).astype(real) @ w
    return pattern, lambda: _integer_matmul(x, int(number_of(z)), w)


def _scaled_bytes(like: Tensor) -> Tensor:
    q = constant(np.arange(like.size).reshape(like.shape) % 7 - 3, "int8").astype(FLOAT32)
    return q * constant(np.linspace(0.3, 2, like.shape[1]), FLOAT32)


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="lower",
    examples=[Example("mk kn", lambda a, w: a.astype(FLOAT32) @ _scaled_bytes(w))],
)
def scale_after_narrow_weights(a: Tensor, w: Constant) -> Rewrite:
    """a @ (q · s) = (a @ q) · s, for a scale of each column, so that q can stay narrow."""

    def scaled() -> Tensor:
        prefer_streamed(w)
        require(w.dtype == FLOAT32 and w.op != ops.Cast(FLOAT32), "the weights have no scale")
        q, scale = _unscaled(w)
        require(q.dtype == INT32 or q.dtype.itemsize <= 2, "the weights are not narrow")
        scale = require_invariant(scale, (w.ndim - 2,), "the scale varies down a column")
        narrow = _narrowed(q).args[0] if q.dtype == INT32 else q
        return (a @ narrow.astype(FLOAT32)) * scale

    return a @ w, scaled


@rule(numerics="exact", phase="explore")
def offset_after_conv(conv: ops.Conv, x: Tensor, z: Scalar, w: Tensor) -> Rewrite:
    """conv(x + z, w) = conv(x, w) + z · sum(w), where x is padded with -z."""
    pattern = apply(conv, x.astype(INT32) + z, w)
    return pattern, lambda: _conv_then_offset(conv, x, int(number_of(z)), w)


@rule(numerics="exact", phase="explore")
def offset_after_matmul(x: Tensor, z: Scalar, w: Tensor) -> Rewrite:
    """(x + z) @ w = x @ w + z · sum(w)"""
    pattern = (x.astype(INT32) + z) @ w
    return pattern, lambda: _matmul_then_offset(x, scalar(number_of(z), INT32), w)


@rule(numerics="exact", phase="explore")
def zero_point_after_matmul(x: Tensor, zero: Tensor, shape: Shape, w: Tensor) -> Rewrite:
    """(x - zero) @ w = x @ w - zero · sum(w), for a zero point that is found at run time."""

    def corrected() -> Tensor:
        require(zero.shape[-1] == 1, "the zero point varies along a row")
        return _matmul_then_offset(x, -zero, w)

    return (x.astype(INT32) - zero.broadcast_to(shape)) @ w, corrected


@rule(numerics="exact", phase="explore")
def zero_point_after_conv(
    conv: ops.Conv, x: Tensor, zero: Tensor, ones: Shape, shape: Shape, w: Tensor
) -> Rewrite:
    """conv(x - zero, w) = conv(x, w) - zero · sum(w), where x is padded with a run-time zero."""

    def corrected() -> Tensor:
        require(_is_bytes(x) and zero.dtype == x.dtype, "the zero point is no byte of the operand")
        require(zero.size == 1, "there are several zero points")
        fill = zero.reshape(())
        return _unpadded_conv(conv, x, fill, w) - _filter_sums(conv, w) * fill.astype(INT32)

    centre = zero.astype(INT32).reshape(ones).broadcast_to(shape)
    return apply(conv, x.astype(INT32) - centre, w), corrected


@rule(numerics="exact", phase="explore")
def weight_zero_point_after_conv(conv: ops.Conv, x: Tensor, w: Constant) -> Rewrite:
    """conv(x, q - zero) = conv(x, q) - zero · the sum of x under the kernel"""

    def corrected() -> Tensor:
        _prefer_bytes(x)
        require(conv.groups == 1, "it is grouped")
        q, zero = _bytes_and_zero(w)
        require(zero is not None, "the weights have no zero point")
        assert zero is not None
        zero = require_invariant(zero, _summed_axes(conv, w), "the zero point varies in a filter")
        if q.dtype == x.dtype:  # CPUs multiply unsigned bytes by signed ones
            q, offset = _flipped(q)
            zero = zero - offset
        pixels = pad(x.astype(INT32).sum(conv.channel_axis, keepdims=True), *conv.padding())
        windows = apply(conv.windows(conv.filter_shape(w.shape)[0]), pixels)
        sums = windows.sum(tuple(range(x.ndim, windows.ndim)))
        return apply(conv, x.astype(INT32), q.astype(INT32)) - sums * _per_output(conv, zero)

    return apply(conv, x.astype(INT32), w), corrected


@rule(numerics="exact", phase="explore")
def weight_zero_point_after_matmul(x: Tensor, w: Constant) -> Rewrite:
    """x @ (q - zero) = x @ q - sum(x) · zero"""

    def corrected() -> Tensor:
        _prefer_bytes(x)
        q, zero = _bytes_and_zero(w)
        product = x.astype(INT32) @ q.astype(INT32)
        if zero is None:
            return product
        zero = require_invariant(zero, (w.ndim - 2,), "the zero point varies down a column")
        return product - x.astype(INT32).sum(-1, keepdims=True) * zero

    return x.astype(INT32) @ w, corrected


@rule(numerics="exact", phase="explore")
def conv_weights_to_bytes(conv: ops.Conv, x: Tensor, w: Constant) -> Rewrite:
    """Integer weights that a byte holds, once their zero point is taken off, are bytes."""

    def narrowed() -> Tensor:
        _prefer_bytes(x)
        return apply(conv, x.astype(INT32), _narrowed(w))

    return apply(conv, x.astype(INT32), w), narrowed


@rule(numerics="exact", phase="lower")
def flip_sign_for_matmul(x: Tensor, w: Tensor) -> Rewrite:
    """A signed byte is an unsigned one less 128. Each CPU multiplies only some pairs of kinds."""

    def flipped() -> Tensor:
        other, z = _flipped(x)
        return _matmul_then_offset(other, scalar(z, INT32), w)

    return x.astype(INT32) @ w, flipped


@rule(numerics="exact", phase="lower")
def flip_sign_for_conv(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """The same change between signed and unsigned bytes, before a convolution."""

    def flipped() -> Tensor:
        prefer(conv.channels_last, "bytes are multiplied four at a time only with channels last")
        return _conv_then_offset(conv, *_flipped(x), w)

    return apply(conv, x.astype(INT32), w), flipped


@rule(numerics="exact", phase="explore")
def transpose_bytes(x: Tensor, p: Axes) -> Rewrite:
    """Transpose bytes before they are widened."""

    def narrow() -> Tensor:
        _prefer_bytes(x)
        return x.transpose(p).astype(INT32)

    return x.astype(INT32).transpose(p), narrow


@rule(numerics="exact", phase="explore")
def reshape_integers(x: Tensor, wide: np.dtype, shape: Shape) -> Rewrite:
    """Reshape integers before they are widened, so that a product sees what they were."""

    def narrow() -> Tensor:
        _prefer_widened(x, wide)
        return x.reshape(shape).astype(wide)

    return x.astype(wide).reshape(shape), narrow


@rule(numerics="exact", phase="explore")
def reshape_quantized(op: ops.Map, x: Tensor, wide: np.dtype, y: Tensor, shape: Shape) -> Rewrite:
    """Reshape integers before they are widened and then offset or scaled."""

    def narrow() -> Tensor:
        _prefer_widened(x, wide)
        prefer(
            (op.fn in (Fn.ADD, Fn.SUB) and wide == INT32) or isinstance(y.op, ops.Scalar),
            "it is no offset or scale",
        )
        return apply(op, x.reshape(shape).astype(wide), y.reshape(shape))

    return apply(op, x.astype(wide), y).reshape(shape), narrow


def _is_bytes(x: Tensor) -> bool:
    return kind_of(x.dtype) in "iu" and x.dtype.itemsize == 1


def _prefer_bytes(x: Tensor) -> None:
    prefer(_is_bytes(x), "the operand is not made of bytes")


def _prefer_widened(x: Tensor, wide: np.dtype) -> None:
    prefer(
        _is_bytes(x) or (x.dtype, kind_of(wide)) == (INT32, "f"),
        "the operand is not quantized",
    )


def _flipped(x: Tensor) -> tuple[Tensor, int]:
    """Bytes of the other kind, and the offset that gives `x` back."""
    require(_is_bytes(x), "the operand is not made of bytes")
    if kind_of(x.dtype) == "i":
        return x.astype(np.uint8) ^ 128, -128
    return (x ^ 128).astype(np.int8), 128


def _integer_conv(conv: ops.Conv, x: Tensor, z: int, w: Tensor) -> Tensor:
    q, scale = _dequantized(x, z, w, _summed_axes(conv, w))
    product = _conv_then_offset(conv, x, z, _narrowed(q))
    return product.astype(w.dtype) * _per_output(conv, scale)


def _integer_matmul(x: Tensor, z: int, w: Tensor) -> Tensor:
    q, scale = _dequantized(x, z, w, (w.ndim - 2,))
    product = _matmul_then_offset(x, scalar(z, INT32), q) if z else x.astype(INT32) @ q
    return product.astype(w.dtype) * scale


def _conv_then_offset(conv: ops.Conv, x: Tensor, z: int, w: Tensor) -> Tensor:
    require(_is_bytes(x), "the operand is not made of bytes")
    if z == 0:
        return apply(conv, x.astype(INT32), w)
    require(np.iinfo(x.dtype).min <= -z <= np.iinfo(x.dtype).max, "no byte stands for zero")
    return _unpadded_conv(conv, x, -z, w) + _filter_sums(conv, w) * z


def _unpadded_conv(conv: ops.Conv, x: Tensor, fill: Tensor | int, w: Tensor) -> Tensor:
    unpadded = replace(conv, low=(0,) * conv.rank, high=(0,) * conv.rank)
    return apply(unpadded, pad(x, *conv.padding(), fill).astype(INT32), w)


def _filter_sums(conv: ops.Conv, w: Tensor) -> Tensor:
    return _per_output(conv, w.sum(_summed_axes(conv, w)))


def _matmul_then_offset(x: Tensor, z: Tensor, w: Tensor) -> Tensor:
    _prefer_bytes(x)
    return x.astype(INT32) @ w + w.sum(-2, keepdims=True) * z


def _summed_axes(conv: ops.Conv, w: Tensor) -> Axes:
    return other_axes(w.ndim, (w.ndim - 1 if conv.channels_last else 0,))


def _per_output(conv: ops.Conv, values: Tensor) -> Tensor:
    return values.reshape((values.size, *(1,) * (0 if conv.channels_last else conv.rank)))


def _dequantized(x: Tensor, z: int, w: Tensor, summed: Axes) -> tuple[Tensor, Tensor]:
    """The int32 tensor and the compact scale whose product is `w`, for sums with x + z."""
    require(_is_bytes(x) and is_float(w), "the operand is not made of bytes")
    q, scale = _unscaled(w)
    require(kind_of(q.dtype) in "iu", "the weights are not quantized")
    depth = math.prod(q.shape[axis] for axis in summed)
    require(depth * (256 + abs(z)) * peak(q) < 2**31, "the sums could overflow int32")
    return q.astype(INT32), require_invariant(scale, summed, "the scale varies within a sum")


def _unscaled(w: Tensor) -> tuple[Tensor, Tensor]:
    """What the constant `w` is a cast of, but for a scale; and that scale."""
    path = [w]
    while isinstance(w.op, ops.Transpose | ops.Reshape) or w.op == ops.Map(Fn.MUL):
        path.append(w := max(w.args, key=lambda factor: compact(factor).size))
    require(isinstance(w.op, ops.Cast), "the weights are not quantized")
    q, scale = w.args[0], scalar(1, w.dtype, w.shape)
    for inner, outer in zip(path[::-1], path[-2::-1], strict=False):
        if isinstance(outer.op, ops.Map):
            scale = scale * outer.args[outer.args[0] is inner]
        else:
            q, scale = apply(outer.op, q), apply(outer.op, scale)
    return q, scale


def _bytes_and_zero(w: Tensor) -> tuple[Tensor, Tensor | None]:
    """For views of a constant q - zero: q as bytes and, unless it is 0, the zero point."""
    views = []
    while isinstance(w.op, ops.Transpose | ops.Reshape):
        views.append(w.op)
        w = w.args[0]
    wide, zero = w.args if w.op == ops.Map(Fn.SUB) else (w, scalar(0, INT32, w.shape))
    core = wide.args[0] if isinstance(wide.op, ops.Broadcast) else wide
    q = core.args[0] if isinstance(core.op, ops.Cast) else core
    q = q.broadcast_to(wide.shape) if _is_bytes(q) else _as_bytes(wide)
    for view in reversed(views):
        q, zero = apply(view, q), apply(view, zero)
    return q, None if as_scalar(zero) is scalar(0, INT32, zero.shape) else zero


def _narrowed(w: Tensor) -> Tensor:
    """The constant `w` as a cast of bytes."""
    q, zero = _bytes_and_zero(w)
    return (q if zero is None else _as_bytes(w)).astype(INT32)


def _as_bytes(w: Tensor) -> Tensor:
    """The constant `w` as signed bytes, or failing that as unsigned ones."""
    values = value_of(compact(w))
    low, high = values.min(initial=0), values.max(initial=0)
    fitting = [d for d in (np.int8, np.uint8) if np.iinfo(d).min <= low and high <= np.iinfo(d).max]
    require(fitting, "no byte holds the weights")
    return w.astype(fitting[0])
