"""ONNX Runtime's weights of 2, 4 and 8 bits, in blocks that each have a scale and a zero point."""

import math
from typing import Literal, TypeAlias

from tensoregg.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from tensoregg.frontend import quantized
from tensoregg.frontend.onnx.table import operator
from tensoregg.frontend.onnx.tiny import Coded, Tiny, kind_of, values_of
from tensoregg.frontend.positions import is_shaped, padded
from tensoregg.ir import Shape, Term, build, scalar
from tensoregg.ir.dims import equal, is_static
from tensoregg.ir.dtypes import FLOAT32, UINT8, is_float
from tensoregg.ir.types import ceil_div, replaced

Bits: TypeAlias = Literal[2, 4, 8]
MIN_BLOCK = 16
# The least accuracy that a model may ask for: its activations are quantized to bytes.
BYTE_ACCURACY = 4


@operator(
    "com.microsoft.MatMulNBits",
    note="`accuracy_level=4` quantizes the input by blocks. The other levels compute in float32.",
)
def matmul_of_codes(
    a: Term,
    b: Term,
    scales: Term,
    zeros: Term | None = None,
    groups: Term | None = None,
    bias: Term | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: Bits = 4,
    accuracy_level: Literal[0, 1, 2, 3, 4] = 0,
) -> Term:
    _check_block(block_size)
    if min(K, N) <= 0:
        raise ModelError(f"K={K} and N={N} must be positive")
    if not is_float(a.dtype) or scales.dtype != a.dtype or b.dtype != UINT8:
        raise DTypeError("it needs uint8 weights, and an input and scales of one float type")
    if a.ndim == 0 or not equal(a.shape[-1], K):
        raise ShapeError(f"the input must have rows of K={K} elements, but is {a.type}")
    blocks = ceil_div(K, block_size)
    data = _sized("the weights", b, N, blocks, block_size * bits // 8).reshape((N, -1))
    scales = _sized("the scales", scales, N, blocks)
    if zeros is None or zeros.dtype == UINT8:
        zeros = _zero_points(zeros, scales.shape, bits)
    elif zeros.dtype == a.dtype:
        zeros = _sized("the zero points", zeros, N, blocks)
    else:
        raise DTypeError(f"the zero points must be uint8 or {a.dtype}, but are {zeros.type}")
    rows = a.astype(FLOAT32).reshape((a.size // K, K))
    if groups is not None:
        y = rows @ _in_groups(data, scales, zeros, _sized("g_idx", groups, groups.size), K, bits).mT
    else:
        matrix = quantized.Matrix.of(data, scales, zeros, bits)
        rows = padded(rows, 1, 0, blocks * block_size - K)
        in_bytes = accuracy_level == BYTE_ACCURACY and zeros.dtype == UINT8
        y = matrix.times_bytes(rows) if in_bytes else rows @ matrix.values
    y = y if bias is None else y + _sized("the bias", bias, N).astype(FLOAT32)
    return y.astype(a.dtype).reshape((*a.shape[:-1], N))


@operator("com.microsoft.GatherBlockQuantized")
def gather_of_codes(
    data: Coded,
    indices: Term,
    scales: Term,
    zeros: Coded | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Term:
    _check_block(block_size)
    x, centres = values_of(data), None if zeros is None else values_of(zeros)
    taken, cut = x.axis(gather_axis), x.axis(quantize_axis)
    if not is_float(scales.dtype) or (zeros is not None and kind_of(zeros) != kind_of(data)):
        raise DTypeError("it needs float scales, and zero points of the data's type")
    if not is_static(x.shape):
        raise UnsupportedError(f"the data must have a fixed shape, but are {data.type}")
    is_in_rows = taken == 0 and cut == x.ndim - 1 > 0
    if isinstance(data, Tiny) and data.format.bits == bits == 4:
        shape = replaced(x.shape, cut, ceil_div(x.shape[cut], block_size))
        centres = scalar(0, x.dtype, shape) if centres is None else centres
    elif isinstance(data, Tiny) or x.dtype != UINT8:
        raise DTypeError(f"the data must be uint8, or int4 or uint4 with bits=4, not {data.type}")
    elif is_in_rows:
        shape = replaced(x.shape, cut, ceil_div(x.shape[-1] * 8 // bits, block_size))
        centres = _zero_points(centres, shape, bits)
    else:
        raise ModelError("uint8 data must be gathered on the first axis, in rows of blocks")
    _check_shape("the scales", scales, shape)
    _check_shape("the zero points", centres, shape)
    if not isinstance(data, Tiny):
        codes = quantized.gathered(x, indices, bits)
    elif is_in_rows and x.shape[-1] % 2 == 0:
        table = quantized.packed(quantized.unsigned(x, bits), bits)
        codes = quantized.gathered(table, indices, bits) - quantized.bias_of(x, bits)
    else:
        codes = build.gather(x, indices, taken)
    if taken == cut:
        indices = build.position(indices, x.shape[cut]) // block_size
    steps, centres = (build.gather(each, indices, taken) for each in (scales, centres))
    if taken == cut:
        y = (codes.astype(FLOAT32) - centres.astype(FLOAT32)) * steps.astype(FLOAT32)
    else:
        y = quantized.decoded(codes, steps, centres, cut - x.ndim * (cut > taken), block_size)
    return y.astype(scales.dtype)


def _zero_points(packed: Term | None, shape: Shape, bits: int) -> Term:
    """Each row of them fills whole bytes. By default they are the middle code."""
    if packed is None:
        return scalar(1 << (bits - 1), UINT8, shape)
    rows = _sized("the zero points", packed, *shape[:-1], ceil_div(shape[-1] * bits, 8))
    return quantized.unpacked(rows, bits)[..., : shape[-1]]


def _in_groups(data: Term, scales: Term, zeros: Term, groups: Term, depth: int, bits: int) -> Term:
    """Weights [N, K] for which `groups` names the block of each position in the depth."""
    if groups.size < depth:
        raise ShapeError(f"g_idx must have an element for each of K={depth}, but is {groups.type}")
    steps, centres = (build.gather(x.astype(FLOAT32), groups[:depth], 1) for x in (scales, zeros))
    return (quantized.unpacked(data, bits)[:, :depth].astype(FLOAT32) - centres) * steps


def _check_block(size: int) -> None:
    if size < MIN_BLOCK or size.bit_count() != 1:
        raise ModelError(f"block_size={size} must be a power of two, and at least {MIN_BLOCK}")


def _check_shape(what: str, x: Term, shape: Shape) -> None:
    if not is_shaped(x, shape):
        raise ShapeError(f"{what} must have the shape {shape}, but are {x.type}")


def _sized(what: str, x: Term, *shape: int) -> Term:
    """`x` in a shape, of which it may have merged the axes, as older exporters do."""
    merges = [shape, (shape[0], x.size // shape[0]), (x.size,)] if shape[0] else [shape]
    is_merged = any(is_shaped(x, merged) for merged in merges)
    if not is_merged or not equal(x.size, math.prod(shape)):
        raise ShapeError(f"{what} must have the shape {shape}, not {x.shape}")
    return x.reshape(shape)
