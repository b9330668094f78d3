"""The ufuncs. NumPy chooses each call's dtypes; the table says what is computed in them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, ShapeError
from tensoregg.frontend.numpy.functions.complex_ufuncs import COMPLEX_UFUNCS
from tensoregg.frontend.numpy.functions.table import destination, refuse
from tensoregg.frontend.numpy.recording import check
from tensoregg.frontend.numpy.values.array import Traced, as_term, is_weak
from tensoregg.frontend.numpy.values.buffer import spread
from tensoregg.frontend.numpy.values.hazards import is_finite
from tensoregg.frontend.numpy.values.layout import same_shape
from tensoregg.frontend.numpy.values.operands import operand
from tensoregg.frontend.numpy.values.orders import common_order
from tensoregg.frontend.numpy.values.symbolic import static
from tensoregg.ir import Fn, Term, apply, ops, scalar
from tensoregg.ir.build import maximum, minimum, where
from tensoregg.ir.complex import imag, real
from tensoregg.ir.dtypes import (
    BOOL,
    FLOAT64,
    INT64,
    UINT8,
    UINT64,
    computed_in,
    is_complex,
    is_float,
    is_inexact,
    is_signed,
)
from tensoregg.ir.elementwise import logic_on_bools
from tensoregg.ir.term import common_shape, integers

Meaning = Callable[..., Any]


def _map(fn: Fn) -> Meaning:
    return lambda *xs: apply(logic_on_bools(fn, xs[0].dtype), *xs)


def _or_unchanged(fn: Fn) -> Meaning:
    """For a function that does nothing to the kinds of element that `fn` does not take."""
    return lambda x: apply(fn, x) if fn.takes(x.dtype) else x


def _or_complex(of_reals: Meaning, of_complex: Meaning) -> Meaning:
    return lambda *xs: (of_complex if is_complex(xs[0].dtype) else of_reals)(*xs)


def _widened(meaning: Meaning) -> Meaning:
    """For a function of several steps, which on float16 rounds only once."""
    return lambda *xs: meaning(*(x.astype(computed_in(x.dtype)) for x in xs)).astype(xs[0].dtype)


def _comparison(fn: Fn, *, reflected: bool = False) -> Meaning:
    def compare(a: Term, b: Term) -> Term:
        a, b = (b, a) if reflected else (a, b)
        if a.dtype == b.dtype:
            return apply(fn, a, b)
        # int64 against uint64: a negative one is the lesser, and else both fit uint64.
        negative, stand_ins = (a < 0, (0, 1)) if a.dtype == INT64 else (b < 0, (1, 0))
        unsigned = apply(fn, a.astype(UINT64), b.astype(UINT64))
        return where(negative, bool(fn.meaning(*stand_ins)), unsigned)

    return compare


def _logical(fn: Fn) -> Meaning:
    return lambda *xs: apply(fn, *(x.astype(BOOL) for x in xs))


def is_nan(x: Term) -> Term:
    return apply(Fn.NE, x, x) if is_inexact(x.dtype) else scalar(False, BOOL, x.shape)


def is_infinite(x: Term) -> Term:
    if is_complex(x.dtype):
        return is_infinite(real(x)) | is_infinite(imag(x))
    if not is_float(x.dtype):
        return scalar(False, BOOL, x.shape)
    return apply(Fn.EQ, apply(Fn.ABS, x), math.inf)


def _power(base: Term, exponent: Term) -> Term:
    if is_signed(base.dtype):
        message = "integers to negative integer powers are not allowed. Make the base a float."
        check((exponent >= 0).reduce(Fn.AND), ArgumentError(message))
    match exponent.op:
        case ops.Scalar(value=2):
            return base * base
        case ops.Scalar(value=0.5):
            return apply(Fn.SQRT, base)
        case ops.Scalar(value=-1):
            return 1 / base
    return base**exponent


def _reciprocal(x: Term) -> Term:
    return 1 / x if is_float(x.dtype) else (1 / x.astype(FLOAT64)).astype(x.dtype)


def _ignoring_nan(meaning: Meaning) -> Meaning:
    return lambda a, b: where(is_nan(a), b, where(is_nan(b), a, meaning(a, b)))


def _log_add(a: Term, b: Term, *, exp: Fn, per_nat: float) -> Term:
    """log(exp(a) + exp(b)). Equal operands stand apart, since inf - inf is NaN."""
    lesser_share = apply(exp, -apply(Fn.ABS, a - b))
    unequal = maximum(a, b) + apply(Fn.LOG1P, lesser_share) * per_nat
    return where(apply(Fn.EQ, a, b), a + math.log(2) * per_nat, unequal)


def _heaviside(x: Term, at_zero: Term) -> Term:
    return where(apply(Fn.EQ, x, 0), at_zero, where(is_nan(x), x, (x > 0).astype(x.dtype)))


def _modf(x: Term) -> tuple[Term, Term]:
    whole = apply(Fn.TRUNC, x)
    return apply(Fn.COPYSIGN, where(is_infinite(x), 0, x - whole), x), whole


def _ldexp(x: Term, exponent: Term) -> Term:
    """2 ** exponent may overflow where the result does not, so it is applied in thirds."""
    bounded = minimum(maximum(exponent, -2200), 2200).astype(FLOAT64)
    third = apply(Fn.TRUNC, bounded / 3)
    step, rest = apply(Fn.EXP2, third), apply(Fn.EXP2, bounded - 2 * third)
    return (x.astype(FLOAT64) * step * step * rest).astype(x.dtype)


def _magnitude(x: Term) -> Term:
    """|x| of integers, as unsigned ones, so that even the least integer has one."""
    return apply(Fn.ABS, x).astype(f"u{x.dtype.itemsize}")


def _gcd(x: Term, y: Term) -> Term:
    a, b = _magnitude(x), _magnitude(y)
    # Lamé: Euclid's algorithm takes at most log(n) / log(golden ratio) steps, and one to swap.
    for _ in range(math.ceil(8 * x.dtype.itemsize * 1.4405) + 1):
        a, b = where(apply(Fn.EQ, b, 0), a, b), a % b
    return a.astype(x.dtype)


def _lcm(x: Term, y: Term) -> Term:
    divisor = _gcd(x, y).astype(f"u{x.dtype.itemsize}")
    return (_magnitude(x) // divisor * _magnitude(y)).astype(x.dtype)


def _bit_count(x: Term) -> Term:
    """Bits are summed in pairs, nibbles and bytes; a product then gathers the bytes' sums."""
    bits = _magnitude(x)
    ones = int(np.iinfo(bits.dtype).max) // 0xFF
    bits = bits - ((bits >> 1) & (0x55 * ones))
    bits = (bits & (0x33 * ones)) + ((bits >> 2) & (0x33 * ones))
    bits = (bits + (bits >> 4)) & (0x0F * ones)
    return ((bits * ones) >> (8 * x.dtype.itemsize - 8)).astype(UINT8)


UFUNCS: dict[np.ufunc, Meaning] = {
    **{fn.meaning: _map(fn) for fn in Fn if isinstance(fn.meaning, np.ufunc)},
    np.fmax: _ignoring_nan(_map(Fn.MAX)),
    np.fmin: _ignoring_nan(_map(Fn.MIN)),
    np.absolute: _or_unchanged(Fn.ABS),
    np.fabs: _map(Fn.ABS),
    np.floor: _or_unchanged(Fn.FLOOR),
    np.ceil: _or_unchanged(Fn.CEIL),
    np.trunc: _or_unchanged(Fn.TRUNC),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: _map(Fn.POW),
    np.divmod: lambda a, b: (a // b, a % b),
    np.modf: _modf,
    np.ldexp: _ldexp,
    np.heaviside: _heaviside,
    np.logaddexp: _widened(partial(_log_add, exp=Fn.EXP, per_nat=1)),
    np.logaddexp2: _widened(partial(_log_add, exp=Fn.EXP2, per_nat=1 / math.log(2))),
    **dict.fromkeys([np.deg2rad, np.radians], _widened(lambda x: x * (math.pi / 180))),
    **dict.fromkeys([np.rad2deg, np.degrees], _widened(lambda x: x * (180 / math.pi))),
    np.gcd: _gcd,
    np.lcm: _lcm,
    np.bitwise_count: _bit_count,
    np.isnan: is_nan,
    np.isinf: is_infinite,
    np.isfinite: is_finite,
    np.signbit: lambda x: apply(Fn.COPYSIGN, 1, x) < 0,
    np.logical_and: _logical(Fn.AND),
    np.logical_or: _logical(Fn.OR),
    np.logical_xor: _logical(Fn.XOR),
    np.logical_not: _logical(Fn.NOT),
}
_COMPARISONS: dict[np.ufunc, Meaning] = {
    np.equal: _comparison(Fn.EQ),
    np.not_equal: _comparison(Fn.NE),
    np.less: _comparison(Fn.LT),
    np.less_equal: _comparison(Fn.LE),
    np.greater: _comparison(Fn.LT, reflected=True),
    np.greater_equal: _comparison(Fn.LE, reflected=True),
}
UFUNCS |= _COMPARISONS
UFUNCS |= {ufunc: _or_complex(UFUNCS[ufunc], x) for ufunc, x in COMPLEX_UFUNCS.items()}

# By name, since SciPy is not imported unless the user has imported it.
SCIPY_UFUNCS: dict[str, Meaning] = {
    "erf": _map(Fn.ERF),
    "expit": lambda x: 1 / (1 + apply(Fn.EXP, -x)),
    "logit": lambda x: apply(Fn.LOG, x / (1 - x)),
    "xlogy": lambda x, y: where(apply(Fn.EQ, x, 0) & ~is_nan(y), 0, x * apply(Fn.LOG, y)),
}


def meaning_of(ufunc: np.ufunc) -> Meaning | None:
    return UFUNCS.get(ufunc) or SCIPY_UFUNCS.get(ufunc.__name__)


def call_ufunc(
    ufunc: np.ufunc,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
    subok: bool = True,
    **unknown: Any,
) -> Any:
    if unknown:
        raise refuse(f"the argument {next(iter(unknown))!r} of a ufunc", "Use dtype= or out=.")
    if not ufunc.nin <= len(args) <= ufunc.nargs:
        raise ArgumentError(f"np.{ufunc.__name__} takes {ufunc.nin} operands, not {len(args)}")
    operands = [operand(x) for x in args[: ufunc.nin]]
    given = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    outs = [x if x is None else destination(x) for x in given]
    outs += [None] * (ufunc.nout - len(outs))
    terms = loop_operands(ufunc, operands, outs, static(dtype, "a dtype"), casting)
    mask = None if where is True else as_term(where, BOOL)
    shape = common_shape(*(integers(x.shape) for x in (*terms, *outs, mask) if x is not None))
    if (meaning := meaning_of(ufunc)) is None:
        raise refuse(f"the ufunc {ufunc.__name__}")
    found = meaning(*(spread(x, shape) for x in terms))
    layout = common_order(shape, *operands, order=order)
    results = tuple(
        _delivered(term, target, mask, layout)
        for term, target in zip(found if ufunc.nout > 1 else [found], outs, strict=True)
    )
    return results if ufunc.nout > 1 else results[0]


def loop_operands(
    ufunc: np.ufunc, operands: list[Any], outs: list[Traced | None], dtype: Any, casting: Any
) -> list[Term]:
    """The operands, in the dtypes of the loop that NumPy would choose."""
    kinds = [x.__class__ if is_weak(x) else x.dtype for x in operands]
    given = [BOOL if kind is bool else kind for kind in kinds]
    given += [None if out is None else out.dtype for out in outs]
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout
    try:
        dtypes = list(ufunc.resolve_dtypes(tuple(given), **options)[: ufunc.nin])
    except TypeError as error:
        raise DTypeError(f"{error}. Convert an operand first, with .astype(...).") from None
    if ufunc in _COMPARISONS and dtypes[0].kind in "iuO":
        if not all(map(_surely_fits, operands, dtypes)):
            return [_widest(x) for x in operands]
    elif ufunc.__name__.startswith("logical_"):
        return [as_term(x) for x in operands]
    return list(map(as_term, operands, dtypes))


def _surely_fits(x: Any, dtype: np.dtype) -> bool:
    """A comparison, alone among the ufuncs, takes a Python integer beyond the array's range."""
    if not is_weak(x):
        return True
    return type(x) in (bool, int) and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max


def _widest(x: Any) -> Term:
    term = as_term(x)
    return term if term.dtype == UINT64 else term.astype(INT64)


def _delivered(term: Term, out: Traced | None, mask: Term | None, order: Any) -> Traced:
    if out is None:
        return Traced.result(term if mask is None else where(mask, term, 0), order)
    if not same_shape(out.extents, term.shape):
        raise ShapeError(f"out has shape {out.shape}, but the result has shape {term.shape}")
    out.store(term if mask is None else where(mask, term.astype(out.dtype), out.term))
    return out
