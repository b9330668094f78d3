"""Tensors of small codes, whose blocks each have a scale and a zero point, as terms."""

import math
from typing import NamedTuple, Self

import numpy as np

from tensoregg.frontend.positions import padded, repeated, sliced
from tensoregg.ir import Fn, Term, apply, build, ops, scalar
from tensoregg.ir.dtypes import FLOAT32, INT8, INT32, UINT8, is_signed
from tensoregg.ir.encodings import MIN_ENCODED, narrowest
from tensoregg.ir.ops.quantized import CODE_BITS, WORD, BlockMatMul, Dequantize, Words, code_shifts

# The magnitude that the largest element of a block of activations is quantized to.
PEAK = 127


class Matrix(NamedTuple):
    """The operands of a `Dequantize`."""

    words: Term
    scales: Term
    zeros: Term
    bits: int

    @classmethod
    def of(cls, data: Term, scales: Term, zeros: Term, bits: int) -> Self:
        """From a row for each column: of bytes that hold codes, of scales and of zero points."""
        turned = zeros.mT
        if isinstance(zeros.op, ops.Scalar):
            turned = scalar(zeros.op.value, zeros.dtype, turned.shape)
        return cls(Term(Words(bits), data).mT, narrowest(scales).mT, turned, bits)

    @property
    def values(self) -> Term:
        return Term(Dequantize(self.bits), self.words, self.scales, self.zeros)

    def times_bytes(self, rows: Term) -> Term:
        """`rows @ values`, after each block of a row is quantized to bytes about zero."""
        count, zeros = self.scales.shape[0], self.zeros
        blocks = rows.reshape((rows.shape[0], count, rows.shape[1] // count))
        peaks = apply(Fn.ABS, blocks).max(2)
        inverse = build.where(apply(Fn.EQ, peaks, 0), 0, PEAK / peaks)
        codes = apply(Fn.RINT, blocks * inverse[..., None]).astype(INT8)
        sums, weight = codes.astype(INT32).sum(2), -1
        if isinstance(zeros.op, ops.Scalar):  # the offsets can take the whole correction
            weight, zeros = -int(zeros.op.value), scalar(1, UINT8, zeros.shape)
        left = codes.reshape(rows.shape), peaks / PEAK, sums * weight
        pairs = zip(left, (self.words, self.scales, zeros), strict=True)
        return Term(BlockMatMul(self.bits), *(x for pair in pairs for x in pair))


def weights(
    x: Term, scales: Term, zeros: Term | None, bits: int, axis: int, block: int
) -> Term | None:
    """What `decoded` gives, in a form that a product keeps narrow; None if `x` has no such form."""
    is_large = x.is_known and x.ndim == 2 and x.size >= MIN_ENCODED
    zeros = scalar(0, x.dtype, scales.shape) if zeros is None else zeros
    if not is_large or bits not in CODE_BITS or not (scales.is_known and zeros.is_known):
        return None
    # A ragged last block is whole blocks of a smaller size.
    depth = x.shape[axis := x.axis(axis)]
    if (size := math.gcd(depth, block)) * bits % (8 * WORD):
        return None

    def by_columns(each: Term) -> Term:
        turned = each.broadcast_to(scales.shape).moveaxis(axis, 1)
        return repeated(turned, 1, block // size)[:, : depth // size]

    steps = by_columns(scales)
    if isinstance(zeros.op, ops.Scalar):
        centres = scalar(int(zeros.op.value) + bias_of(x, bits), UINT8, steps.shape)
    else:
        centres = by_columns(unsigned(zeros, bits))
    data = packed(unsigned(x, bits).moveaxis(axis, 1), bits)
    return Matrix.of(data, steps, centres, bits).values.moveaxis(0, axis)


def bias_of(x: Term, bits: int) -> int:
    """What makes codes of the integers in `x`, none of which is then negative."""
    return 1 << (bits - 1) if is_signed(x.dtype) else 0


def unsigned(x: Term, bits: int) -> Term:
    return x.astype(UINT8) + bias_of(x, bits) if is_signed(x.dtype) else x


def unpacked(data: Term, bits: int) -> Term:
    """The codes in bytes, from the low bits up, along the last axis."""
    return _fields(data, list(range(0, 8, bits)), bits)


def packed(codes: Term, bits: int) -> Term:
    """The reverse of `unpacked`."""
    count = 8 // bits
    data = codes[..., ::count]
    for i in range(1, count):
        data |= apply(Fn.SHL, codes[..., i::count], i * bits)
    return data


def gathered(data: Term, indices: Term, bits: int) -> Term:
    """`unpacked(data)[indices]`, read from the words that a product with `data` would read."""
    length = data.shape[-1]
    words = build.gather(Term(Words(bits), padded(data, -1, 0, -length % WORD)), indices)
    return _fields(words, code_shifts(bits), bits)[..., : length * 8 // bits]


def decoded(codes: Term, scales: Term, zeros: Term, axis: int, block: int) -> Term:
    """(codes - zeros) · scales in float32, with one of each of those for a block along `axis`."""
    axis = codes.axis(axis)

    def spread(x: Term) -> Term:
        whole = repeated(x.astype(FLOAT32).broadcast_to(scales.shape), axis, block)
        return sliced(whole, axis, slice(codes.shape[axis]))

    return (codes.astype(FLOAT32) - spread(zeros)) * spread(scales)


def _fields(x: Term, shifts: list[int], bits: int) -> Term:
    if shifts == [0]:
        return x
    fields = apply(Fn.SHR, x[..., None], build.constant(np.array(shifts), x.dtype))
    return (fields & (1 << bits) - 1).reshape((*x.shape[:-1], x.shape[-1] * len(shifts)))
