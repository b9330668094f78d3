"""The functions that a map applies to each element, and the meaning of a cast."""

import math
from collections.abc import Callable
from enum import Enum

import numpy as np

from tensoregg.ir.dtypes import (
    BOOL,
    INT32,
    INT64,
    UINT32,
    UINT64,
    extremes,
    is_float,
    is_integer,
    is_signed,
    kind_of,
)

# The dtype kinds that a function accepts, in NumPy's letters.
_FLOAT, _INTEGER, _NUMBER, _BITS, _ANY = "f", "iu", "iuf", "biu", "biuf"


def _erf(x: np.ndarray) -> np.ndarray:
    return np.vectorize(math.erf, otypes=[np.float64])(x).astype(x.dtype)


def _trunc_div(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a - np.fmod(a, b)) // b


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    if not is_signed(base.dtype):
        # NumPy turns a zero-stride exponent of 0.5 into sqrt, which differs at -0.0 and -inf.
        exponents = np.array(exponent, ndmin=1)
        power = np.power(np.array(base, ndmin=1), exponents).reshape(base.shape)
        return np.where(exponent == 2, base * base, power)  # as NumPy's `x**2` is
    # NumPy refuses a negative integer exponent. Ours truncates: only 1 and -1 survive it.
    reciprocal = np.where(np.abs(base) == 1, np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


class Fn(Enum):
    """An elementwise function. Its operands share one dtype, save the condition of `WHERE`.

    Integers wrap, an integer divided by zero is zero, and a shift by a negative count or by the
    width or more shifts every bit out. `MAX` and `MIN` keep a NaN; between zeros of opposite
    sign they may give either.
    """

    __hash__ = object.__hash__  # an Enum's own is written in Python, and every map is hashed

    # meaning, number of operands, dtype kinds, vector instructions (roughly) an application
    ADD = np.add, 2, _NUMBER, 1
    SUB = np.subtract, 2, _NUMBER, 1
    MUL = np.multiply, 2, _NUMBER, 1
    DIV = np.divide, 2, _FLOAT, 7
    FLOOR_DIV = np.floor_divide, 2, _NUMBER, 43
    MOD = np.remainder, 2, _NUMBER, 23
    TRUNC_DIV = _trunc_div, 2, _INTEGER, 26
    FMOD = np.fmod, 2, _NUMBER, 14
    POW = _power, 2, _NUMBER, 150
    MAX = np.maximum, 2, _NUMBER, 2
    MIN = np.minimum, 2, _NUMBER, 2
    NEG = np.negative, 1, _NUMBER, 1
    ABS = np.absolute, 1, _NUMBER, 1
    SIGN = np.sign, 1, _NUMBER, 4
    COPYSIGN = np.copysign, 2, _FLOAT, 1
    FLOOR = np.floor, 1, _FLOAT, 1
    CEIL = np.ceil, 1, _FLOAT, 1
    TRUNC = np.trunc, 1, _FLOAT, 1
    RINT = np.rint, 1, _FLOAT, 1
    SQRT = np.sqrt, 1, _FLOAT, 13
    CBRT = np.cbrt, 1, _FLOAT, 1800
    HYPOT = np.hypot, 2, _FLOAT, 20
    EXP = np.exp, 1, _FLOAT, 16
    EXP2 = np.exp2, 1, _FLOAT, 14
    EXPM1 = np.expm1, 1, _FLOAT, 29
    LOG = np.log, 1, _FLOAT, 16
    LOG2 = np.log2, 1, _FLOAT, 14
    LOG10 = np.log10, 1, _FLOAT, 16
    LOG1P = np.log1p, 1, _FLOAT, 26
    SIN = np.sin, 1, _FLOAT, 27
    COS = np.cos, 1, _FLOAT, 30
    TAN = np.tan, 1, _FLOAT, 36
    ASIN = np.arcsin, 1, _FLOAT, 77
    ACOS = np.arccos, 1, _FLOAT, 76
    ATAN = np.arctan, 1, _FLOAT, 44
    ATAN2 = np.arctan2, 2, _FLOAT, 49
    SINH = np.sinh, 1, _FLOAT, 34
    COSH = np.cosh, 1, _FLOAT, 25
    TANH = np.tanh, 1, _FLOAT, 25
    ASINH = np.arcsinh, 1, _FLOAT, 78
    ACOSH = np.arccosh, 1, _FLOAT, 60
    ATANH = np.arctanh, 1, _FLOAT, 48
    ERF = _erf, 1, _FLOAT, 19
    EQ = np.equal, 2, _ANY, 1
    NE = np.not_equal, 2, _ANY, 1
    LT = np.less, 2, _ANY, 1
    LE = np.less_equal, 2, _ANY, 1
    AND = np.bitwise_and, 2, _BITS, 1
    OR = np.bitwise_or, 2, _BITS, 1
    XOR = np.bitwise_xor, 2, _BITS, 1
    NOT = np.invert, 1, _BITS, 1
    SHL = np.left_shift, 2, _INTEGER, 1
    SHR = np.right_shift, 2, _INTEGER, 1
    WHERE = np.where, 3, _ANY, 1
    ROUNDED = np.positive, 1, _FLOAT, 0  # the operand, once it is rounded: see `roundings.py`

    def __init__(
        self, meaning: Callable[..., np.ndarray], arity: int, kinds: str, work: int
    ) -> None:
        self.meaning = meaning
        self.arity = arity
        self.kinds = kinds
        self.work = work

    def __repr__(self) -> str:
        return self.name.lower()

    def __reduce_ex__(self, protocol: object) -> tuple:
        return getattr, (Fn, self.name)  # pickled by name, which outlasts the rest

    @property
    def ufunc(self) -> np.ufunc:
        """The meaning of one of `REDUCERS`, which has `reduce`, `accumulate` and `at`."""
        assert isinstance(self.meaning, np.ufunc)
        return self.meaning

    def takes(self, dtype: np.dtype) -> bool:
        return self in OF_COMPLEX if kind_of(dtype) == "c" else kind_of(dtype) in self.kinds

    def result_dtype(self, operand: np.dtype) -> np.dtype:
        return BOOL if self in COMPARISONS else operand

    def identity(self, dtype: np.dtype) -> np.generic:
        """The result of reducing no elements with this function, one of `REDUCERS`."""
        match self:
            case Fn.MUL:
                return dtype.type(1)
            case Fn.AND:
                return ~dtype.type(0)
            case Fn.MAX:
                return extremes(dtype)[0]
            case Fn.MIN:
                return extremes(dtype)[1]
        return dtype.type(0)


COMPARISONS = frozenset({Fn.EQ, Fn.NE, Fn.LT, Fn.LE})
REDUCERS = frozenset({Fn.ADD, Fn.MUL, Fn.MAX, Fn.MIN, Fn.AND, Fn.OR, Fn.XOR})
OF_COMPLEX = frozenset({Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG, Fn.EQ, Fn.NE, Fn.WHERE})
COMMUTATIVE = REDUCERS | {Fn.EQ, Fn.NE, Fn.HYPOT}


_LOGIC = {Fn.ADD: Fn.OR, Fn.MAX: Fn.OR, Fn.MUL: Fn.AND, Fn.MIN: Fn.AND}


def logic_on_bools(fn: Fn, dtype: np.dtype) -> Fn:
    """`fn`, or on bools the logic that NumPy, PyTorch and ONNX all mean by it."""
    return _LOGIC.get(fn, fn) if dtype == BOOL else fn


def convert(x: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`x.astype(dtype)`, with one answer on every machine where NumPy leaves it to the CPU.

    A float is truncated to a signed carrier, int32 if that holds the whole of `dtype` and int64
    if not, which then wraps into `dtype`. A NaN, or a value outside the carrier, becomes the
    carrier's minimum; but a value that uint64 holds reaches it exactly.
    """
    if not is_float(x.dtype) or not is_integer(dtype):
        return x.astype(dtype)
    carrier = INT64 if dtype in (INT64, UINT32, UINT64) else INT32
    lowest = float(np.iinfo(carrier).min)
    whole = np.trunc(x.astype(np.float64))
    if dtype == UINT64:
        whole = np.where((whole >= 2.0**63) & (whole < 2.0**64), whole - 2.0**64, whole)
    return np.where(np.abs(whole) < -lowest, whole, lowest).astype(carrier).astype(dtype)
