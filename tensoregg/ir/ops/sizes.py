"""Operators that pass between sizes and data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dtypes import BOOL, INT64
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Role, Traits, once_each
from tensoregg.ir.types import TensorType


@dataclass(frozen=True)
class Size(Op):
    """A symbolic integer, which may be negative, as an int64 scalar."""

    value: int

    saved_as = "size", "value"

    def infer(self) -> TensorType:
        return TensorType(INT64, ())

    def evaluate(self) -> np.ndarray:
        return np.array(self.value, INT64)

    def traits(self, y: TensorType) -> Traits:
        return Traits.of_formula(Role.MAP, work=0, operations=0)


@dataclass(frozen=True)
class Nonzero(Op):
    """The row-major positions of a mask's first `count` true elements, and zeros if it has fewer.

    For all of them, `count` is a symbol that `Graph.sizes` sets to the mask's sum.
    """

    count: int

    saved_as = "nonzero", "count"

    def infer(self, mask: TensorType) -> TensorType:
        self.check_dtype(mask.dtype == BOOL, "a bool mask", mask)
        return TensorType(INT64, (self.count,))

    def requires(self, mask: TensorType) -> Iterator[bool]:
        yield self.count >= 0

    def evaluate(self, mask: np.ndarray) -> np.ndarray:
        found = np.flatnonzero(mask)[: self.count].astype(INT64)
        return np.pad(found, (0, self.count - len(found)))

    def traits(self, y: TensorType, mask: TensorType) -> Traits:
        reads = once_each(y, mask, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)
