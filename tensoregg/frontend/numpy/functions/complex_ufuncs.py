"""The ufuncs of complex numbers, from their parts. A zero's sign picks the side of a branch cut."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from tensoregg.frontend.numpy.functions.complex_order import chosen, compared
from tensoregg.ir import Fn, Term, apply, ops, scalar
from tensoregg.ir.build import maximum, minimum, where
from tensoregg.ir.complex import conjugate, from_parts, imag, parts, real
from tensoregg.ir.interpreter import evaluate

# NumPy multiplies for a whole exponent below this.
_MAX_MULTIPLIED = 100
# Beyond this real part, tanh is ±1 in double precision, and its formula would soon overflow.
_TANH_SATURATES = 22

_abs, _copysign, _equal = (partial(apply, fn) for fn in (Fn.ABS, Fn.COPYSIGN, Fn.EQ))


def _magnitude(z: Term) -> Term:
    return apply(Fn.HYPOT, *parts(z))


def _scaled(z: Term, factor: float) -> Term:
    return from_parts(real(z) * factor, imag(z) * factor)


def _shifted(z: Term, shift: float) -> Term:
    return from_parts(real(z) + shift, imag(z))


def _times(large: Term, small: Term) -> Term:
    """A product in which an exact zero wins over an infinity."""
    return where(_equal(small, 0), small * _copysign(1, large), large * small)


def _exp(z: Term) -> Term:
    size, y = apply(Fn.EXP, real(z)), imag(z)
    return from_parts(size * apply(Fn.COS, y), _times(size, apply(Fn.SIN, y)))


def _expm1(z: Term) -> Term:
    x, y = parts(z)
    half = apply(Fn.SIN, y / 2)
    return from_parts(apply(Fn.EXPM1, x) * apply(Fn.COS, y) - 2 * half * half, imag(_exp(z)))


def _log(z: Term) -> Term:
    """Near the unit circle, log |z| = log1p(|z|² - 1) / 2 keeps the digits that |z| rounds away."""
    x, y = parts(z)
    large, small, size = maximum(_abs(x), _abs(y)), minimum(_abs(x), _abs(y)), _magnitude(z)
    near = apply(Fn.LOG1P, (large - 1) * (large + 1) + small * small) / 2
    is_near = (size > 0.5) & (size < 2)
    return from_parts(where(is_near, near, apply(Fn.LOG, size)), apply(Fn.ATAN2, y, x))


def _sqrt(z: Term) -> Term:
    x, y = parts(z)
    large = apply(Fn.SQRT, _abs(x) / 2 + _magnitude(z) / 2)
    is_edge = _equal(large, 0) | _equal(_abs(y), math.inf)
    small = where(is_edge, large, _abs(y) / (2 * large))
    return from_parts(where(x < 0, small, large), _copysign(where(x < 0, large, small), y))


def _power(z: Term, exponent: Term) -> Term:
    literal = _literal(exponent)
    if literal == 0.5:
        return _sqrt(z)
    if literal is not None and literal in range(1 - _MAX_MULTIPLIED, _MAX_MULTIPLIED):
        return _whole_power(z, int(literal.real))
    at_zero = where(real(exponent) > 0, 0, scalar(complex(math.nan, math.nan), z.dtype))
    return where(_equal(exponent, 0), 1, where(_equal(z, 0), at_zero, _exp(exponent * _log(z))))


def _literal(x: Term) -> complex | None:
    while isinstance(x.op, ops.Broadcast | ops.Reshape):
        x = x.args[0]
    return complex(evaluate([x])[0].item()) if x.is_known and x.size == 1 else None


def _whole_power(z: Term, n: int) -> Term:
    power = z if n else scalar(1, z.dtype, z.shape)
    for bit in f"{abs(n):b}"[1:]:
        power = power * power * z if bit == "1" else power * power
    return 1 / power if n < 0 else power


def _sinh(z: Term) -> Term:
    x, y = parts(z)
    return from_parts(
        apply(Fn.SINH, x) * apply(Fn.COS, y), _times(apply(Fn.COSH, x), apply(Fn.SIN, y))
    )


def _cosh(z: Term) -> Term:
    x, y = parts(z)
    return from_parts(
        apply(Fn.COSH, x) * apply(Fn.COS, y), _times(apply(Fn.SINH, x), apply(Fn.SIN, y))
    )


def _tanh(z: Term) -> Term:
    x, y = minimum(maximum(real(z), -_TANH_SATURATES), _TANH_SATURATES), imag(z)
    sinh, cos = apply(Fn.SINH, x), apply(Fn.COS, y)
    divisor = sinh * sinh + cos * cos
    return from_parts(sinh * apply(Fn.COSH, x) / divisor, apply(Fn.SIN, y) * cos / divisor)


def _roots(z: Term) -> tuple[Term, ...]:
    """The parts of sqrt(1 - z) and of sqrt(1 + z), of which Kahan makes the inverse functions."""
    return *parts(_sqrt(_shifted(-z, 1))), *parts(_sqrt(_shifted(z, 1)))


def _arcsin(z: Term) -> Term:
    a, b, c, d = _roots(z)
    return from_parts(apply(Fn.ATAN2, real(z), a * c - b * d), apply(Fn.ASINH, a * d - b * c))


def _arccos(z: Term) -> Term:
    a, b, c, d = _roots(z)
    return from_parts(2 * apply(Fn.ATAN2, a, c), apply(Fn.ASINH, c * b - d * a))


def _arccosh(z: Term) -> Term:
    x, y = parts(_arccos(z))
    return from_parts(_abs(y), _copysign(x, imag(z)))


def _arctanh(z: Term) -> Term:
    x, y = parts(z)
    distance = apply(Fn.HYPOT, 1 - _abs(x), y)
    size = apply(Fn.LOG1P, 4 * _abs(x) / distance / distance) / 4
    return from_parts(_copysign(size, x), apply(Fn.ATAN2, 2 * y, (1 - x) * (1 + x) - y * y) / 2)


def _turned(z: Term) -> Term:
    """i z"""
    return from_parts(-imag(z), real(z))


def _across(meaning: Callable[[Term], Term]) -> Callable[[Term], Term]:
    """-i f(i z), which takes a hyperbolic function to a circular one, and back."""
    return lambda z: -_turned(meaning(_turned(z)))


def _sign(z: Term) -> Term:
    size = where(_equal(z, 0), 1, _magnitude(z))
    return from_parts(real(z) / size, imag(z) / size)


COMPLEX_UFUNCS: dict[np.ufunc, Callable[..., Term]] = {
    np.less: partial(compared, Fn.LT),
    np.less_equal: partial(compared, Fn.LE),
    np.greater: lambda z, w: compared(Fn.LT, w, z),
    np.greater_equal: lambda z, w: compared(Fn.LE, w, z),
    np.maximum: partial(chosen, Fn.MAX),
    np.minimum: partial(chosen, Fn.MIN),
    np.absolute: _magnitude,
    np.conjugate: conjugate,
    np.reciprocal: lambda z: 1 / z,
    np.sign: _sign,
    np.rint: lambda z: from_parts(*(apply(Fn.RINT, x) for x in parts(z))),
    np.sqrt: _sqrt,
    np.power: _power,
    np.float_power: _power,
    np.exp: _exp,
    np.exp2: lambda z: _exp(_scaled(z, math.log(2))),
    np.expm1: _expm1,
    np.log: _log,
    np.log2: lambda z: _scaled(_log(z), 1 / math.log(2)),
    np.log10: lambda z: _scaled(_log(z), 1 / math.log(10)),
    np.log1p: lambda z: _log(_shifted(z, 1)),
    np.sinh: _sinh,
    np.cosh: _cosh,
    np.tanh: _tanh,
    np.sin: _across(_sinh),
    np.cos: lambda z: _cosh(_turned(z)),
    np.tan: _across(_tanh),
    np.arcsin: _arcsin,
    np.arccos: _arccos,
    np.arctan: _across(_arctanh),
    np.arcsinh: _across(_arcsin),
    np.arccosh: _arccosh,
    np.arctanh: _arctanh,
}
