"""Operators with no operands."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from tensoregg.errors import ArgumentError
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Folding, Role, Traits
from tensoregg.ir.types import TensorType
from tensoregg.support import cold


@dataclass(frozen=True)
class Input(Op):
    """An argument of the program."""

    name: str
    type: TensorType

    saved_as = "input", "name"
    varies = True

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> np.ndarray:
        raise ArgumentError(f"input {self.name!r} has no value")

    def traits(self, y: TensorType) -> Traits:
        return Traits.of_copy(Role.LEAF, choices=0, folding=Folding.NEVER)


@dataclass(frozen=True)
class Parameter(Input):
    """An argument of the body of a loop or a branch."""

    saved_as = "parameter", "name"


@dataclass(frozen=True)
class Constant(Op):
    """A known array, named by a hash of its bits."""

    digest: str
    type: TensorType
    data: np.ndarray = field(compare=False, repr=False)

    saved_as = "constant", "tensor"

    @classmethod
    def of(cls, data: np.ndarray) -> "Constant":
        """The constant that holds `data`, which must be row-major and must never change."""
        cold.about_to_read(data.nbytes)
        digest = hashlib.sha256(data.reshape(-1).view(np.uint8).data).hexdigest()
        return cls(digest[:32], TensorType.of(data), data)

    def infer(self) -> TensorType:
        return self.type

    def evaluate(self) -> np.ndarray:
        return self.data

    def traits(self, y: TensorType) -> Traits:
        return Traits.of_copy(Role.LEAF, choices=0, folding=Folding.ALWAYS)

    def shown(self) -> list[str]:
        return [f"#{self.digest[:6]}"]


@dataclass(frozen=True)
class Scalar(Op):
    """One number at every position of a shape. It reaches C as a literal.

    The number is held as its bits, so that -0.0 differs from 0.0 and a NaN equals itself.
    """

    bits: int
    type: TensorType

    saved_as = "scalar", "bits"

    @classmethod
    def of(cls, value: np.generic, shape: tuple[int, ...]) -> "Scalar":
        return cls(int(value.view(f"u{value.itemsize}")), TensorType(value.dtype, shape))

    @property
    def value(self) -> np.generic:
        dtype = self.type.dtype
        return np.dtype(f"u{dtype.itemsize}").type(self.bits).view(dtype)

    def infer(self) -> TensorType:
        return self.type

    def requires(self) -> Iterator[bool]:
        return (extent >= 0 for extent in self.type.shape)

    def evaluate(self) -> np.ndarray:
        return np.broadcast_to(self.value, self.type.shape)

    def traits(self, y: TensorType) -> Traits:
        return replace(Traits.of_copy(Role.MAP, choices=0, folding=Folding.NEVER), work=0)

    def shown(self) -> list[str]:
        return [str(self.value)]


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, ..., extent - 1, as int64."""

    extent: int

    saved_as = "iota", "extent"

    def infer(self) -> TensorType:
        return TensorType(INT64, (self.extent,))

    def requires(self) -> Iterator[bool]:
        yield self.extent >= 0

    def evaluate(self) -> np.ndarray:
        return np.arange(self.extent, dtype=INT64)

    def traits(self, y: TensorType) -> Traits:
        return Traits.of_formula(Role.MAP, work=1, operations=0)
