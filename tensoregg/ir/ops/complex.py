"""Between complex numbers and real ones. Only a front end sees these: `planes` removes them."""

from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dtypes import FLOAT32, FLOAT64, complex_of, is_complex, part_of
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Read, Role, Traits
from tensoregg.ir.types import TensorType


def pairs_in(array: np.ndarray) -> np.ndarray:
    """A view of complex numbers, with their two parts along a new last axis."""
    return array[..., None].view(array.real.dtype)


def complex_in(pairs: np.ndarray) -> np.ndarray:
    """The inverse of `pairs_in`. It is a view if each pair lies together."""
    together = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return together.view(complex_of(pairs.dtype))[..., 0]


@dataclass(frozen=True)
class Conversion(Op, abstract=True):
    """It is never saved, and so has no name in a file."""

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = [Read(Access.SAME, 1, 1)] * len(operands)
        return Traits.of_formula(Role.MAP, *reads, work=0, operations=0)


@dataclass(frozen=True)
class Part(Conversion, abstract=True):
    """The real parts (0) or the imaginary ones (1)."""

    index: int

    def infer(self, z: TensorType) -> TensorType:
        self.check_dtype(is_complex(z.dtype), "complex numbers", z)
        return z.with_dtype(part_of(z.dtype))

    def evaluate(self, z: np.ndarray) -> np.ndarray:
        return z.imag if self.index else z.real


@dataclass(frozen=True)
class FromParts(Conversion, abstract=True):
    def infer(self, real: TensorType, imag: TensorType) -> TensorType:
        self.check_equal([real.shape, imag.shape], "equal shapes", real, imag)
        self.check_same_dtype(real, imag)
        self.check_dtype(real.dtype in (FLOAT32, FLOAT64), "float32 or float64", real)
        return real.with_dtype(complex_of(real.dtype))

    def evaluate(self, real: np.ndarray, imag: np.ndarray) -> np.ndarray:
        return complex_in(np.stack([real, imag], -1))


@dataclass(frozen=True)
class Pairs(Conversion, abstract=True):
    """Both parts, along a new last axis."""

    def infer(self, z: TensorType) -> TensorType:
        self.check_dtype(is_complex(z.dtype), "complex numbers", z)
        return TensorType(part_of(z.dtype), (*z.shape, 2))

    def evaluate(self, z: np.ndarray) -> np.ndarray:
        return pairs_in(np.asarray(z))


@dataclass(frozen=True)
class FromPairs(Conversion, abstract=True):
    def infer(self, pairs: TensorType) -> TensorType:
        self.check_shape(pairs.shape[-1:] == (2,), "a last axis of two", pairs)
        self.check_dtype(pairs.dtype in (FLOAT32, FLOAT64), "float32 or float64", pairs)
        return TensorType(complex_of(pairs.dtype), pairs.shape[:-1])

    def evaluate(self, pairs: np.ndarray) -> np.ndarray:
        return complex_in(pairs)
