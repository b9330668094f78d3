"""ONNX Runtime's weights of 2, 4 and 8 bits, in blocks that each have a scale and a zero point."""

import math
from typing import Literal, TypeAlias

from tensoregg.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from tensoregg.frontend import quantized
from tensoregg.frontend.onnx.table import operator
from tensoregg.frontend.positions import is_shaped, padded, sliced
from tensoregg.ir import Term, build, scalar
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
    if zeros is not None and zeros.dtype == UINT8:
        packed = _sized("the zero points", zeros, N, ceil_div(blocks * bits, 8))
        zeros = quantized.unpacked(packed, bits)[:, :blocks]
    elif zeros is not None:
        zeros = _sized("the zero points", zeros, N, blocks)
    else:
        zeros = scalar(1 << (bits - 1), UINT8, scales.shape)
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
    data: Term,
    indices: Term,
    scales: Term,
    zeros: Term | None = None,
    *,
    bits: Bits = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Term:
    _check_block(block_size)
    taken, cut = data.axis(gather_axis), data.axis(quantize_axis)
    if not is_float(scales.dtype) or (zeros is not None and zeros.dtype != data.dtype):
        raise DTypeError("it needs float scales, and zero points of the data's type")
    if data.dtype != UINT8:
        raise DTypeError(f"the data must be uint8, int4 or uint4, but are {data.type}")
    if taken != 0 or cut != data.ndim - 1 or cut == 0 or not is_static(data.shape):
        raise UnsupportedError("uint8 data must be gathered on the first axis, in rows of blocks")
    length = data.shape[-1] * 8 // bits
    blocks = ceil_div(length, block_size)
    _check_shape("the scales", scales, replaced(data.shape, cut, blocks))
    codes = quantized.gathered(data, indices, bits)
    if zeros is None:
        centres = scalar(1 << (bits - 1), UINT8)
    else:
        _check_shape(
            "the zero points", zeros, replaced(data.shape, cut, ceil_div(blocks * bits, 8))
        )
        centres = sliced(quantized.unpacked(build.gather(zeros, indices), bits), -1, slice(blocks))
    steps = build.gather(scales, indices)
    return quantized.decoded(codes, steps, centres, -1, block_size).astype(scales.dtype)


def _in_groups(data: Term, scales: Term, zeros: Term, groups: Term, depth: int, bits: int) -> Term:
    """Weights [N, K] for which `groups` names the block of each position in the depth."""
    if groups.size < depth:
        raise ShapeError(f"g_idx must have an element for each of K={depth}, but is {groups.type}")
    steps, centres = (build.gather(x.astype(FLOAT32), groups[:depth], 1) for x in (scales, zeros))
    return (quantized.unpacked(data, bits)[:, :depth].astype(FLOAT32) - centres) * steps


def _check_block(size: int) -> None:
    if size < MIN_BLOCK or size.bit_count() != 1:
        raise ModelError(f"block_size={size} must be a power of two, and at least {MIN_BLOCK}")


def _check_shape(what: str, x: Term, shape: tuple[int, ...]) -> None:
    if not is_shaped(x, shape):
        raise ShapeError(f"{what} must have the shape {shape}, but are {x.type}")


def _sized(what: str, x: Term, *shape: int) -> Term:
    """`x` in a shape, of which it may have merged the axes, as older exporters do."""
    merges = [shape, (shape[0], x.size // shape[0]), (x.size,)] if shape[0] else [shape]
    is_merged = any(is_shaped(x, merged) for merged in merges)
    if not is_merged or not equal(x.size, math.prod(shape)):
        raise ShapeError(f"{what} must have the shape {shape}, not {x.shape}")
    return x.reshape(shape)
