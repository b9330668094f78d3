"""Matrices of small unsigned codes, in which each block of a column has a scale and a zero point.

The codes of a column lie in int32 words. Code `4 * f + j` of a word is field `f` of its byte `j`,
so that one shift and one mask leave four neighbours as bytes, which a dot product takes at once.
"""

from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dims import is_static
from tensoregg.ir.dtypes import FLOAT32, INT8, INT32, UINT8, UINT32, is_float
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Folding, Read, Role, Traits, once_each
from tensoregg.ir.types import TensorType

# The bytes of a word, whose products one lane sums in a step.
WORD = 4
CODE_BITS = (2, 4, 8)


def code_shifts(bits: int) -> list[int]:
    """For each code of a word, its lowest bit."""
    return [8 * byte + field for field in range(0, 8, bits) for byte in range(WORD)]


@dataclass(frozen=True)
class _Coded(Op, abstract=True):
    bits: int

    @property
    def per_word(self) -> int:
        return 8 * WORD // self.bits

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    def _check_bits(self, *operands: TensorType) -> None:
        self.check_dtype(self.bits in CODE_BITS, f"codes of {CODE_BITS} bits", *operands)

    def _check_matrix(self, words: TensorType, scales: TensorType, zeros: TensorType) -> None:
        parts = words, scales, zeros
        self._check_bits(*parts)
        is_typed = words.dtype == INT32 and is_float(scales.dtype)
        self.check_dtype(is_typed, "int32 words and float scales", *parts)
        is_fixed = all(x.ndim == 2 and is_static(x.shape) and x.size > 0 for x in parts)
        self.check_shape(is_fixed, "matrices of fixed shapes", *parts)
        fits = scales.shape == zeros.shape and scales.shape[1] == words.shape[1]
        fits = fits and words.shape[0] % scales.shape[0] == 0
        self.check_shape(fits, "a scale and a zero point for each block of whole words", *parts)

    def _codes(self, words: np.ndarray, blocks: int) -> np.ndarray:
        """As float32 [blocks, block, columns]."""
        codes = np.empty((len(words), self.per_word, words.shape[1]), FLOAT32)
        for i, shift in enumerate(code_shifts(self.bits)):
            codes[:, i] = (words >> shift) & self.mask
        return codes.reshape(blocks, -1, words.shape[1])


@dataclass(frozen=True)
class Words(_Coded):
    """uint8 [..., 4 * n], with codes in order from each byte's low bits, as int32 [..., n]."""

    saved_as = "words", "bits"

    def infer(self, x: TensorType) -> TensorType:
        self._check_bits(x)
        self.check_dtype(x.dtype == UINT8, "uint8", x)
        is_whole = x.ndim > 0 and is_static(x.shape[-1:]) and x.shape[-1] % WORD == 0
        self.check_shape(is_whole, "rows of whole words", x)
        return TensorType(INT32, (*x.shape[:-1], x.shape[-1] // WORD))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        given = np.ascontiguousarray(x).view("<u4")
        words, code = np.zeros(given.shape, UINT32), np.empty(given.shape, UINT32)
        for i, shift in enumerate(code_shifts(self.bits)):
            np.right_shift(given, i * self.bits, out=code)
            code &= self.mask
            code <<= shift
            words |= code
        return words.view(INT32)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        read = Read(Access.ANY, WORD, WORD)
        return Traits.of_formula(Role.MAP, read, work=4 * self.per_word, operations=0)


@dataclass(frozen=True)
class Dequantize(_Coded):
    """(code - zero) · scale, as float32 [depth, columns].

    It takes words [depth / per_word, columns], and scales and zero points [blocks, columns].
    """

    saved_as = "dequantize", "bits"

    def infer(self, words: TensorType, scales: TensorType, zeros: TensorType) -> TensorType:
        self._check_matrix(words, scales, zeros)
        return TensorType(FLOAT32, (words.shape[0] * self.per_word, words.shape[1]))

    def evaluate(self, words: np.ndarray, scales: np.ndarray, zeros: np.ndarray) -> np.ndarray:
        values = self._codes(words, len(scales))
        values -= zeros.astype(FLOAT32)[:, None]
        values *= scales.astype(FLOAT32)[:, None]
        return values.reshape(-1, words.shape[1])

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = [Read(Access.ANY, 1, 1)] * len(operands)
        return Traits.of_formula(Role.MAP, *reads, work=5, operations=2)


@dataclass(frozen=True)
class BlockMatMul(_Coded):
    """The product of bytes and codes that are both quantized by blocks of the depth.

        y = sum over blocks of (a @ codes + offsets · zeros) · (a_scales · scales)

    The operands are three pairs, each of something for every row and something for every column:
    int8 `a` and words, float32 `a_scales` and scales, and int32 `offsets` and zero points.
    """

    saved_as = "block_matmul", "bits"

    def infer(
        self,
        a: TensorType,
        words: TensorType,
        a_scales: TensorType,
        scales: TensorType,
        offsets: TensorType,
        zeros: TensorType,
    ) -> TensorType:
        self._check_matrix(words, scales, zeros)
        left = a, a_scales, offsets
        is_typed = [x.dtype for x in left] == [INT8, FLOAT32, INT32]
        self.check_dtype(is_typed, "int8 rows, float32 scales and int32 offsets", *left)
        expectation = "rows as deep as its codes, with a scale and an offset for each block"
        self.check_shape(all(x.ndim == 2 for x in left), expectation, *left, words)
        self.check_equal([a.shape[1:], (words.shape[0] * self.per_word,)], expectation, a, words)
        blocks = a.shape[0], scales.shape[0]
        self.check_equal([a_scales.shape, offsets.shape, blocks], expectation, *left, scales)
        return TensorType(FLOAT32, (a.shape[0], words.shape[1]))

    def evaluate(self, a: np.ndarray, words: np.ndarray, *parameters: np.ndarray) -> np.ndarray:
        a_scales, scales, offsets, zeros = (x.astype(FLOAT32) for x in parameters)
        y = np.zeros((len(a), words.shape[1]), FLOAT32)
        blocks = zip(np.split(a, len(scales), 1), np.split(words, len(scales)), strict=True)
        for i, (rows, codes) in enumerate(blocks):
            exact = rows.astype(float) @ self._codes(codes, 1)[0]
            centred = (exact + np.outer(offsets[:, i].astype(float), zeros[i])).astype(FLOAT32)
            y += centred * np.outer(a_scales[:, i], scales[i])
        return y

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        depth = operands[0].shape[1]
        return Traits(
            role=Role.TILED,
            work=0,
            operations=2 * depth,
            reads=once_each(y, *operands, access=Access.ANY),
            summed=(depth,),
            choices=0,
            folding=Folding.UNLESS_LARGE,
        )
