"""Fourier transforms of pairs: how one is planned, and its expansion into Stockham passes.

None is normalised: an inverse after a forward one multiplies by the length.
"""

import math
from collections.abc import Iterator

import numpy as np

from tensoregg.ir import build
from tensoregg.ir.dtypes import complex_of
from tensoregg.ir.ops.complex import pairs_in
from tensoregg.ir.ops.fourier import FFT, MAX_RADIX, StockhamPass
from tensoregg.ir.ops.fourier import small_factors as small_factors
from tensoregg.ir.term import Term, scalar
from tensoregg.ir.types import replaced


def fft(x: Term, axis: int, *, inverse: bool = False) -> Term:
    """In the fewest passes. Rules offer other plans."""
    axis = x.axis(axis)
    n = int(x.shape[axis])
    length = n if has_radices(n) else smooth_length(2 * n - 1)
    radices = next(groupings(length))
    return Term(FFT(axis, inverse, radices), resized(x, axis, n)) if radices else x


def rfft(x: Term, axis: int) -> Term:
    """The first half of the transform of real numbers, as pairs."""
    axis = x.axis(axis)
    half, is_odd = divmod(n := int(x.shape[axis]), 2)
    if is_odd:
        return resized(fft(resized(x[..., None], -1, 2), axis), axis, half + 1)
    # Even and odd samples are the two parts of a signal half as long.
    z = fft(x.reshape(replaced(x.shape, axis, half, 2)).moveaxis(axis + 1, -1), axis)
    closed = build.concatenate([z, _cut(z, axis, slice(1))], axis)
    turns = -1j * _roots(np.arange(half + 1), n)
    return _mixed(closed, _cut(closed, axis, slice(None, None, -1)), turns, axis) * 0.5


def irfft(x: Term, axis: int, n: int) -> Term:
    """The n real numbers whose transform starts with `x`, times n."""
    axis, (half, is_odd) = x.axis(axis), divmod(n, 2)
    x, bins = resized(x, axis, half + 1), np.arange(half + 1)
    # The first bin, and the middle one if there is one, are real and have no mirror image.
    is_mirrored = _along(build.constant((bins > 0) & (2 * bins < n)), axis, x.ndim - 1)
    real, imag = x[..., 0], build.where(is_mirrored, x[..., 1], 0)
    if is_odd:
        doubled = paired(build.where(is_mirrored, real + real, real), imag + imag)
        return fft(resized(doubled, axis, n), axis, inverse=True)[..., 0]
    x, turns = paired(real, imag), 1j * _roots(-bins[:-1], n)
    z = _mixed(_cut(x, axis, slice(half)), _cut(x, axis, slice(half, 0, -1)), turns, axis)
    y = fft(z, axis, inverse=True).moveaxis(-1, axis + 1)
    return y.reshape(replaced(x.shape[:-1], axis, n))


def _mixed(z: Term, mirror: Term, turns: np.ndarray, axis: int) -> Term:
    """(z + conj(mirror)) + turns (z - conj(mirror))"""
    a, b, c, d = z[..., 0], z[..., 1], mirror[..., 0], mirror[..., 1]
    cos, sin = _planes(turns, z, axis)
    return paired(a + c + (cos * (a - c) - sin * (b + d)), b - d + (cos * (b + d) + sin * (a - c)))


def paired(real: Term, imag: Term) -> Term:
    return build.concatenate([real[..., None], imag[..., None]], -1)


def product(z: Term, w: Term) -> Term:
    """Of pairs that broadcast together."""
    return _times(z, w[..., 0], w[..., 1])


def resized(x: Term, axis: int, n: int) -> Term:
    """Cut short, or filled up with zeros."""
    axis = x.axis(axis)
    if x.shape[axis] == 0:
        return scalar(0, x.dtype, replaced(x.shape, axis, n))
    if x.shape[axis] >= n:
        return _cut(x, axis, slice(n)).reshape(replaced(x.shape, axis, n))
    none = (0,) * x.ndim
    return build.pad(x, none, replaced(none, axis, n - x.shape[axis])).reshape(
        replaced(x.shape, axis, n)
    )


def has_radices(n: int) -> bool:
    return math.prod(small_factors(n)) == n


def smooth_length(least: int) -> int:
    """The first length from `least` on that has no prime factor but 2, 3 and 5."""
    odd = (3**i * 5**j for i in range(4) for j in range(3))
    return min(n << (-(-least // n) - 1).bit_length() for n in odd)


def groupings(n: int) -> Iterator[tuple[int, ...]]:
    """Radices whose product is n and which are about equal, for more and more passes."""
    factors = small_factors(n)
    for count in range(bool(factors), len(factors) + 1):
        radices = [1] * count
        for factor in factors:
            radices[radices.index(min(radices))] *= factor
        if max(radices, default=1) <= MAX_RADIX:
            yield tuple(sorted(radices))


def in_passes(op: FFT, x: Term) -> Term:
    n, length = x.shape[op.axis], math.prod(op.radices)
    if length == n:
        return _stockham(x, op.axis, op.radices, inverse=op.inverse)
    # Bluestein: 2jk = j² + k² - (k - j)², so the transform is a convolution with a chirp.
    chirp = _roots((-1 if op.inverse else 1) * (np.arange(n) ** 2 % (2 * n)), 2 * n)
    kernel = np.concatenate([chirp, np.zeros(length - 2 * n + 1), chirp[:0:-1]]).conj()
    spread = resized(_times(x, *_planes(chirp, x, op.axis)), op.axis, length)
    spectrum = _stockham(spread, op.axis, op.radices, inverse=False)
    filtered = _times(spectrum, *_planes(np.fft.fft(kernel) / length, x, op.axis))
    convolved = _stockham(filtered, op.axis, op.radices, inverse=True)
    return _times(resized(convolved, op.axis, n), *_planes(chirp, x, op.axis))


def _stockham(x: Term, axis: int, radices: tuple[int, ...], *, inverse: bool) -> Term:
    """Each pass takes the slowest digit of what is left of the index, and makes it the fastest."""
    batch, done = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 : -1])
    y, rest = x, x.shape[axis]
    for radix in radices:
        rest, digits = rest // radix, np.arange(radix)
        tables = _roots(digits, radix), _roots(np.outer(digits, np.arange(rest)), radix * rest)
        constants = (build.constant(pairs_in(t.astype(complex_of(x.dtype)))) for t in tables)
        y = Term(StockhamPass(inverse), y.reshape((batch, radix, rest, done, 2)), *constants)
        done *= radix
    return y.reshape(x.shape)


def _roots(powers: np.ndarray, n: int) -> np.ndarray:
    """exp(-2 pi i powers / n). Whole quarter turns are exact."""
    quarters, rest = np.divmod(4 * powers + n // 2, n)
    return np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp((rest - n // 2) * (-0.5j * np.pi / n))


def _planes(table: np.ndarray, like: Term, axis: int) -> tuple[Term, ...]:
    """The parts of complex numbers, which run along one axis of the pairs `like`."""
    parts = (build.constant(part, like.dtype) for part in (table.real, table.imag))
    return tuple(_along(part, axis, like.ndim - 1) for part in parts)


def _times(z: Term, c: Term, d: Term) -> Term:
    a, b = z[..., 0], z[..., 1]
    return paired(a * c - b * d, a * d + b * c)


def _along(vector: Term, axis: int, ndim: int) -> Term:
    return vector.reshape(replaced((1,) * ndim, axis, vector.size))


def _cut(x: Term, axis: int, part: slice) -> Term:
    return x[(*[slice(None)] * axis, part)]
