"""NumPy's order of complex numbers: by their real parts, and then by their imaginary ones.

It serves `np.linalg.eig` above all, whose results are complex here even where NumPy's are real.
"""

import math

from tensoregg.ir import Axes, Fn, Term, apply, build
from tensoregg.ir.complex import from_parts, parts
from tensoregg.ir.dtypes import INT64


def compared(fn: Fn, z: Term, w: Term) -> Term:
    """By `LT` or `LE`. Neither holds of a NaN."""
    (a, b), (c, d) = _keys(z), _keys(w)
    return (a < c) | (apply(Fn.EQ, a, c) & apply(fn, b, d))


def chosen(fn: Fn, z: Term, w: Term) -> Term:
    """The greater (`MAX`) or the lesser (`MIN`), or the first NaN."""
    is_first = compared(Fn.LE, w, z) if fn is Fn.MAX else compared(Fn.LE, z, w)
    return build.where(is_first | apply(Fn.NE, z, z), z, w)


def extreme(fn: Fn, z: Term, axes: Axes) -> Term:
    """The greatest or the least. If there is a NaN, so are both its parts."""
    first, second = _keys(z)
    best = first.reduce(fn, axes)
    is_tied = apply(Fn.EQ, first, _unsqueezed(best, z, axes))
    rest = build.where(is_tied, second, fn.identity(second.dtype)).reduce(fn, axes)
    return from_parts(best, build.where(apply(Fn.EQ, best, best), rest, math.nan))


def position(fn: Fn, z: Term, axis: int) -> Term:
    """That of the first extreme, or of the first NaN."""
    is_best = apply(Fn.EQ, z, _unsqueezed(extreme(fn, z, (axis,)), z, (axis,)))
    return build.arg_reduce(Fn.MAX, (is_best | apply(Fn.NE, z, z)).astype(INT64), axis)


def _keys(z: Term) -> tuple[Term, Term]:
    """Its parts, of which the first is NaN if either is."""
    real, imag = parts(z)
    return build.where(apply(Fn.EQ, imag, imag), real, imag), imag


def _unsqueezed(reduced: Term, z: Term, axes: Axes) -> Term:
    return reduced.reshape(1 if axis in axes else n for axis, n in enumerate(z.shape))
