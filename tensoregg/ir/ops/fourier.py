"""The discrete Fourier transform. A complex number is a last axis of extent two."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensoregg.ir.dims import hint, is_static
from tensoregg.ir.dtypes import FLOAT32, FLOAT64
from tensoregg.ir.ops.complex import complex_in, pairs_in
from tensoregg.ir.ops.foreign import Foreign
from tensoregg.ir.types import TensorType

# A pass holds two strips of this many complex vectors on its stack.
MAX_RADIX = 512
# Beyond this radix, those strips outgrow the first cache.
CACHED_RADIX = 128
# The transforms that a pass makes side by side, in double precision.
_LANES = 8
# In operations for each element: a pass over memory, and a step of a pass that has left the cache.
_PASS, _SPILLED_STEP = 40, 4


@dataclass(frozen=True)
class FFT(Foreign):
    """y[k] = sum over j of x[j] exp(-2 pi i j k / n), along an axis. The inverse has +, and no 1/n.

    `radices` say only how it is computed: by one Stockham pass for each. If their product is not n,
    it is the length of the convolution that Bluestein's method makes of the transform.
    """

    axis: int
    inverse: bool
    radices: tuple[int, ...]

    saved_as = "fft", "axis", "inverse", "radices"

    def infer(self, x: TensorType) -> TensorType:
        self.check_dtype(x.dtype in (FLOAT32, FLOAT64), "float32 or float64", x)
        is_signal = 0 <= self.axis < x.ndim - 1 and x.shape[-1] == 2
        self.check_shape(is_signal and is_static([x.shape[self.axis]]), "a static signal", x)
        n, length = x.shape[self.axis], math.prod(self.radices)
        fit = all(1 < r <= MAX_RADIX for r in self.radices) and (length == n or 2 * n - 1 <= length)
        self.check_shape(fit and length <= 4 * n, f"a length that suits {self.radices}", x)
        return x

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return pairs_in(_transform(complex_in(x), self.axis, self.inverse))

    def operations(self, *operands: TensorType) -> int:
        (x,), length = operands, math.prod(self.radices)
        n = x.shape[self.axis]
        count = max(hint(x.size), 0) // (2 * n) * length
        passes = sum(pass_operations(radix, count) for radix in self.radices)
        return passes if length == n else 2 * passes + 2 * _PASS * count


@dataclass(frozen=True)
class StockhamPass(Foreign, abstract=True):
    """y[b, p, k, q] = twiddles[k, p] times the transform of x[b, :, p, q], at k.

    Only legalization makes one, so it is never saved. Its other operands are the radix's roots of
    unity and the twiddles, both of the forward transform.
    """

    inverse: bool

    def infer(self, x: TensorType, roots: TensorType, twiddles: TensorType) -> TensorType:
        batch, radix, rest, done, _ = x.shape
        return x.with_shape((batch, rest, radix, done, 2))

    def evaluate(self, x: np.ndarray, roots: np.ndarray, twiddles: np.ndarray) -> np.ndarray:
        factors = complex_in(twiddles).conj() if self.inverse else complex_in(twiddles)
        y = _transform(complex_in(x), 1, self.inverse) * factors[..., None]
        return pairs_in(y.swapaxes(1, 2))

    def operations(self, *operands: TensorType) -> int:
        return _PASS * operands[0].size

    @property
    def label(self) -> str:
        return "fft_pass"


def _transform(z: np.ndarray, axis: int, inverse: bool) -> np.ndarray:
    y = np.fft.ifft(z, axis=axis, norm="forward") if inverse else np.fft.fft(z, axis=axis)
    return y.astype(z.dtype, copy=False)


def pass_operations(radix: int, count: int) -> int:
    """For `count` elements. A lane with no transform to make takes its time all the same."""
    steps = sum(2 * p + _SPILLED_STEP * (radix > CACHED_RADIX) for p in small_factors(radix))
    return radix * max(count // radix, _LANES) * (_PASS + steps)


@cache
def small_factors(n: int) -> tuple[int, ...]:
    """The prime factors that a radix may hold, greatest first."""
    found = []
    for p in range(2, min(n, MAX_RADIX) + 1):
        while n % p == 0:
            found.append(p)
            n //= p
    return tuple(reversed(found))
