"""`np.fft`. A program specialises on the length of each axis that it transforms."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from tensoregg.errors import ArgumentError, DTypeError
from tensoregg.frontend.numpy.functions.table import Out, implements
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.ir import Term, fourier
from tensoregg.ir.complex import conjugate, from_pairs, pairs
from tensoregg.ir.dtypes import FLOAT64, complex_of, computed_in, is_complex, is_inexact

Transform: TypeAlias = Callable[[Term, int | None, int, str | None], Term]

# The power of the length that divides a forward transform. The inverse has what is left of one.
_POWERS = {None: 0, "backward": 0, "ortho": 0.5, "forward": 1}


def _length(n: int) -> int:
    if (length := operator.index(n)) < 1:
        raise ArgumentError(f"a Fourier transform needs at least one point, not {length}")
    return length


def _scaled(y: Term, n: int, norm: str | None, *, inverse: bool) -> Term:
    if norm not in _POWERS:
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    power = 1 - _POWERS[norm] if inverse else _POWERS[norm]
    return y * math.pow(n, -power) if power else y


def _inexact(x: Term) -> Term:
    return x.astype(computed_in(x.dtype) if is_inexact(x.dtype) else FLOAT64)


def _pairs(x: Term) -> Term:
    return pairs(x.astype(complex_of(_inexact(x).dtype)))


def _fft(x: Term, n: int | None, axis: int, norm: str | None, inverse: bool = False) -> Term:
    n = _length(x.shape[axis] if n is None else n)
    y = fourier.fft(fourier.resized(_pairs(x), axis, n), axis, inverse=inverse)
    return from_pairs(_scaled(y, n, norm, inverse=inverse))


def _ifft(x: Term, n: int | None, axis: int, norm: str | None) -> Term:
    return _fft(x, n, axis, norm, inverse=True)


def _rfft(x: Term, n: int | None, axis: int, norm: str | None, inverse: bool = False) -> Term:
    if is_complex(x.dtype):
        raise DTypeError(f"this transform needs real numbers, but got {x.type}. Take .real first.")
    n = _length(x.shape[axis] if n is None else n)
    y = fourier.rfft(fourier.resized(_inexact(x), axis, n), axis)
    return from_pairs(_scaled(y, n, norm, inverse=inverse))


def _irfft(x: Term, n: int | None, axis: int, norm: str | None, inverse: bool = True) -> Term:
    n = _length(2 * (x.shape[axis] - 1) if n is None else n)
    y = _scaled(fourier.irfft(_pairs(x), axis, n), n, norm, inverse=inverse)
    return y.astype(x.dtype) if x.dtype == np.float16 else y


def _hfft(x: Term, n: int | None, axis: int, norm: str | None) -> Term:
    return _irfft(conjugate(x), n, axis, norm, inverse=False)


def _ihfft(x: Term, n: int | None, axis: int, norm: str | None) -> Term:
    return conjugate(_rfft(x, n, axis, norm, inverse=True))


@implements(np.fft.fft, transform=_fft)
@implements(np.fft.ifft, transform=_ifft)
@implements(np.fft.rfft, transform=_rfft)
@implements(np.fft.irfft, transform=_irfft)
@implements(np.fft.hfft, transform=_hfft)
@implements(np.fft.ihfft, transform=_ihfft)
def along_one_axis(
    a: Traced,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    out: Out = None,
    *,
    transform: Transform,
) -> Term:
    return transform(a.term, n, normalize_axis_index(axis, a.ndim), norm)


@implements(np.fft.fftn, last=_fft, others=_fft)
@implements(np.fft.ifftn, last=_ifft, others=_ifft)
@implements(np.fft.rfftn, last=_rfft, others=_fft)
@implements(np.fft.irfftn, last=_irfft, others=_ifft)
def along_axes(
    a: Traced,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    out: Out = None,
    *,
    last: Transform,
    others: Transform,
) -> Term:
    named = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
    axes = [normalize_axis_index(axis, a.ndim) for axis in named]
    if s is not None and len(s) != len(axes):
        raise ArgumentError(f"the shape {s} and the axes {named} have different lengths")
    y, steps = a.term, []
    for i, axis in enumerate(axes):
        n = None if s is None else a.extents[axis] if s[i] == -1 else s[i]
        steps.append((last if i == len(axes) - 1 else others, n, axis))
    for transform, n, axis in steps if last is _irfft else reversed(steps):
        y = transform(y, n, axis, norm)
    return y


@implements(np.fft.fft2, last=_fft, others=_fft)
@implements(np.fft.ifft2, last=_ifft, others=_ifft)
@implements(np.fft.rfft2, last=_rfft, others=_fft)
@implements(np.fft.irfft2, last=_irfft, others=_ifft)
def along_two_axes(
    a: Traced,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    out: Out = None,
    *,
    last: Transform,
    others: Transform,
) -> Term:
    return along_axes(a, s, axes, norm, last=last, others=others)
