"""Fourier transforms and mel filters. A complex number is a last axis of extent two."""

import numpy as np

from tensoregg.errors import ShapeError
from tensoregg.frontend import layers
from tensoregg.frontend.onnx.limits import TABLE
from tensoregg.frontend.onnx.table import Flag, operator
from tensoregg.frontend.onnx.tensors import dtype_of
from tensoregg.ir import Term, build, fourier

# A real frame up to this long is multiplied by the basis: a row of two vectors, in one pass.
_SHORT_FRAME = 32


@operator("DFT")
def fourier_transform(
    x: Term, length: int | None = None, axis: int = -2, *, inverse: Flag, onesided: Flag
) -> Term:
    if x.shape[-1:] not in ((1,), (2,)) or x.axis(axis) == x.ndim - 1:
        raise ShapeError(f"{x.type} is not a real or complex signal along axis {axis}")
    signal, axis = layers.widened(x), x.axis(axis)
    if length is None:
        length = int(2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis])
    if length < 1:
        raise ShapeError(f"the length of a transform must be positive, not {length}")
    TABLE.check(length, "points of a Fourier transform")
    if onesided and inverse:
        y = fourier.irfft(fourier.resized(signal, -1, 2), axis, length)[..., None]
    elif onesided and x.shape[-1] == 1:
        y = fourier.rfft(fourier.resized(signal[..., 0], axis, length), axis)
    else:
        pairs = fourier.resized(fourier.resized(signal, -1, 2), axis, length)
        y = fourier.fft(pairs, axis, inverse=bool(inverse))
        y = fourier.resized(y, axis, length // 2 + 1) if onesided else y
    return (y * (1 / length) if inverse else y).astype(x.dtype)


@operator("STFT")
def short_time_transform(
    signal: Term,
    step: int,
    window: Term | None = None,
    length: int | None = None,
    *,
    onesided: Flag,
) -> Term:
    signal = signal[..., None] if signal.ndim == 2 else signal  # as PyTorch's exporter writes it
    if signal.ndim != 3:
        raise ShapeError(f"it needs a signal of shape [batch, samples, 1 or 2], not {signal.type}")
    if length is None:
        length = int(signal.shape[1] if window is None else window.size)
    frames = build.windows(signal, [1], [length], [step]).mT
    frames = frames if window is None else frames * window.reshape((length, 1))
    if signal.shape[2] == 1 and length <= _SHORT_FRAME:
        return _by_basis(frames[..., 0], length // 2 + 1 if onesided else length)
    return fourier_transform(frames, inverse=0, onesided=onesided)


def _by_basis(frames: Term, bins: int) -> Term:
    """The first bins of each row's transform.

    In a steady signal this leaves rounding errors, as ONNX Runtime does, where an FFT cancels to
    exact zeros. Vocoders count on that: they find a phase as atan(imaginary / real).
    """
    rows, length = layers.widened(frames), frames.shape[-1]
    angles = np.outer(np.arange(length), np.arange(bins)) * (-2 * np.pi / length)
    basis = np.stack([np.cos(angles), np.sin(angles)], -1).reshape(length, -1)
    pairs = rows @ build.constant(basis, rows.dtype)
    return pairs.reshape((*frames.shape[:-1], bins, 2)).astype(frames.dtype)


@operator("MelWeightMatrix")
def mel_weights(
    bands: int, length: int, rate: int, lowest: float, highest: float, *, output_datatype: int
) -> Term:
    """Triangular filters, whose corners are evenly spaced in mels and lie on whole bins."""
    TABLE.check(bands * (length // 2 + 1), "mel weights")
    low, high = np.log10(1 + np.array([lowest, highest]) / 700)
    hertz = 700 * (10 ** np.linspace(low, high, bands + 2, endpoint=False) - 1)
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (
        (bins - left) / np.maximum(peak - left, 1),
        (right - bins) / np.maximum(right - peak, 1),
    )
    weights = np.select([bins < peak, bins > peak], [rising, falling], 1).clip(0)
    return build.constant(weights, dtype_of(output_datatype))
