"""ONNX's integers of 2 and 4 bits and its floats of 8, which no term has.

Within a model, such a tensor is a term of a wider type that holds its values exactly. Only the
operators that convert it, or that move its elements, take it.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from onnx import TensorProto, helper

from tensoregg.frontend import layers
from tensoregg.ir import Fn, Term, apply, build
from tensoregg.ir.dtypes import (
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    UINT8,
    float_limits,
    is_float,
    is_signed,
    named,
)

MOVING = frozenset(
    [
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "Identity",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Transpose",
        "Unsqueeze",
    ]
)
"""The operators whose outputs are elements of their inputs."""
MEASURING = frozenset({"Shape", "Size"})


@dataclass(frozen=True)
class Format:
    name: str
    bits: int
    carrier: np.dtype

    @property
    def dtype(self) -> np.dtype:
        """As ml_dtypes has it, in a byte."""
        return helper.tensor_dtype_to_np_dtype(getattr(TensorProto, self.name.upper()))

    def converted(self, x: Term, *, saturate: bool) -> "Tiny":
        """Floats are rounded to the nearest. Integers wrap, unless they `saturate`."""
        if is_float(self.carrier):
            return Tiny(self._nearest(x, saturate).astype(self.carrier), self)
        low = -(1 << (self.bits - 1)) if is_signed(self.carrier) else 0
        high = low + (1 << self.bits) - 1
        if saturate:
            return Tiny(layers.clip(x, low, high).astype(self.carrier), self)
        if is_float(x.dtype):  # as ONNX Runtime does: the standard leaves it open
            wide = layers.widened(x)
            x = apply(Fn.COPYSIGN, apply(Fn.FLOOR, apply(Fn.ABS, wide) + 0.5), wide)
        return Tiny((((x.astype(INT32) - low) & (high - low)) + low).astype(self.carrier), self)

    def _nearest(self, x: Term, saturate: bool) -> Term:
        limits, x = float_limits(self.dtype), x if x.dtype == FLOAT64 else x.astype(FLOAT32)
        # Beside a power of two, where the logarithm may err, both steps lead to that power.
        binade = apply(Fn.FLOOR, apply(Fn.LOG2, apply(Fn.ABS, x))).astype(INT32)
        exponents = np.arange(limits.minexp, limits.maxexp + 1)
        place = layers.clip(binade, exponents[0], exponents[-1]) - exponents[0]
        step = build.gather(build.constant(2.0 ** (exponents - limits.nmant), x.dtype), place)
        y, most = apply(Fn.RINT, x / step) * step, float(limits.max)
        if saturate:
            y = layers.clip(y, -most, most)
        else:
            beyond = float(np.array(np.inf).astype(self.dtype))  # a NaN, in most of them
            y = build.where(apply(Fn.ABS, y) > most, y * beyond, y)
        return build.where(apply(Fn.EQ, y, 0), 0, y) if self.name.endswith("uz") else y


@dataclass(frozen=True)
class Tiny:
    term: Term
    format: Format

    @property
    def type(self) -> str:
        return f"{self.format.name}{list(self.term.shape)}"


Coded: TypeAlias = Term | Tiny
"""The annotation of an input that may be either."""

_FLOATS = ("float8e4m3fn", "float8e4m3fnuz", "float8e5m2", "float8e5m2fnuz")
_ALL = (
    *(Format(f"int{bits}", bits, INT8) for bits in (2, 4)),
    *(Format(f"uint{bits}", bits, UINT8) for bits in (2, 4)),
    *(Format(name, 8, named("bfloat16")) for name in _FLOATS),
)
_NUMBERS = dict(TensorProto.DataType.items())
FORMATS = {_NUMBERS[x.name.upper()]: x for x in _ALL if x.name.upper() in _NUMBERS}
"""By their element type."""


def values_of(x: Coded) -> Term:
    return x.term if isinstance(x, Tiny) else x


def kind_of(x: Coded) -> Format | np.dtype:
    return x.format if isinstance(x, Tiny) else x.dtype
