"""The radices of a Fourier transform, and long convolutions as products of spectra."""

import math
from dataclasses import replace
from itertools import islice

from tensoregg.rules.dsl import *

# With fewer taps, a direct sum is always quicker.
MIN_LONG_KERNEL = 128
# Below this prime factor, a transform is always quicker than Bluestein's two longer ones.
MIN_LARGE_PRIME = 29


_TRANSFORMS = [
    Example("mn42", lambda x: fourier.fft(x.reshape((x.shape[0], 4 * x.shape[1], 2)), 1)),
    Example("n3m2", lambda x: fourier.fft(x.reshape((3 * x.shape[0], -1, 2)), 0, inverse=True)),
]


@rule(numerics="rounding", trades_infinities=True, phase="lower", examples=_TRANSFORMS)
def fft_in_more_passes(fft: ops.FFT, x: Tensor) -> Rewrite:
    """Smaller radices fill more lanes and less cache, for one more pass over memory."""

    def regrouped() -> Tensor:
        plans = list(islice(fourier.groupings(math.prod(fft.radices)), 2))
        require(plans[0] == fft.radices and len(plans) > 1, "it has no further plan")
        return apply(replace(fft, radices=plans[1]), x)

    return apply(fft, x), regrouped


@rule(numerics="rounding", trades_infinities=True, phase="lower", examples=_TRANSFORMS)
def fft_by_bluestein(fft: ops.FFT, x: Tensor) -> Rewrite:
    """A transform is a convolution with a chirp, at any length that is about twice its own."""

    def convolved() -> Tensor:
        n = x.shape[fft.axis]
        require(math.prod(fft.radices) == n, "it is a convolution already")
        prefer(max(fourier.small_factors(n), default=1) >= MIN_LARGE_PRIME, "its primes are small")
        plans = list(islice(fourier.groupings(fourier.smooth_length(2 * n - 1)), 2))
        rivals = [replace(fft, radices=radices) for radices in plans]
        return apply(min(rivals, key=lambda rival: rival.operations(x.type)), x)

    return apply(fft, x), convolved


def _filtered(x: Tensor, w: Tensor, low: int, high: int) -> Tensor:
    return apply(ops.Conv((1,), (1,), (low,), (high,), x.shape[1], False), x, w)


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="plan",
    examples=[
        Example("nc9 c14", lambda x, w: _filtered(x, w, 0, 0)),
        Example("n17 115", lambda x, w: _filtered(x, w, 4, 2)),
    ],
)
def convolution_by_fft(conv: ops.Conv, x: Tensor, w: Tensor) -> Rewrite:
    """A long filter along one axis is a product of spectra.

    A transform would spread one NaN over every result. So what is not finite is left out of it, and
    only the sums that would have met it are NaN.
    """

    def multiplied() -> Tensor:
        (taps, *_), inputs, outputs = conv.filter_shape(w.shape)
        require(conv.strides == conv.dilations == (1,), "it is not a dense filter along one axis")
        require(inputs == 1 and outputs == conv.groups, "it mixes or multiplies channels")
        require(x.dtype.name in ("float32", "float64"), "it is not in float32 or float64")
        signal = pad(x, *conv.padding()).moveaxis(conv.spatial_axes[0], -1)
        length = signal.shape[-1]
        require(type(length) is type(taps) is int and taps > 0, "its lengths are not known")
        prefer(min(taps, length - taps) >= MIN_LONG_KERNEL, "the kernel or the result is short")
        kernel = (w.moveaxis(0, -1) if conv.channels_last else w).reshape((1, outputs, taps))
        # What wraps around the end of a circular sum must fall on padding.
        least = max(length - min(conv.low + conv.high), taps, length - taps + 1)
        n = 2 * fourier.smooth_length((least + 1) // 2)
        sums = _circular(where(_is_finite(signal), signal, 0), kernel, n)[..., : length - taps + 1]
        spoilt = _meets(~_is_finite(signal), taps)
        return where(spoilt, math.nan, sums).moveaxis(-1, conv.spatial_axes[0])

    return apply(conv, x, w), multiplied


def _is_finite(x: Tensor) -> Tensor:
    return apply(Fn.ABS, x) < math.inf


def _circular(signal: Tensor, kernel: Tensor, n: int) -> Tensor:
    """y[i] = sum over j of signal[(i + j) % n] kernel[j], from the first n samples."""
    left, right = (fourier.rfft(fourier.resized(x, 2, n), 2) for x in (signal, kernel))
    conjugate = fourier.paired(right[..., 0] * (1 / n), right[..., 1] * (-1 / n))
    return fourier.irfft(fourier.product(left, conjugate), 2, n)


def _meets(marks: Tensor, taps: int) -> Tensor:
    """Whether each window of `taps` elements holds a mark."""
    counts = pad(apply(ops.Scan(Fn.ADD, 2), marks.astype("int32")), (0, 0, 1), (0, 0, 0))
    return apply(Fn.NE, counts[..., taps:], counts[..., :-taps])
