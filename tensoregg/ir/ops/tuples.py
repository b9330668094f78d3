"""Terms with several results. Each result is stored, and only `Result` takes such an operand."""

from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dims import hint
from tensoregg.ir.ops.base import Op
from tensoregg.ir.ops.reductions import Sort
from tensoregg.ir.traits import Access, Folding, Read, Role, Traits, once_each
from tensoregg.ir.types import TensorType


@dataclass(frozen=True, slots=True, repr=False)
class TupleType(TensorType):
    """Its dtype and shape are its largest part's, since cost models ask them of every term."""

    parts: tuple[TensorType, ...]

    @classmethod
    def holding(cls, *parts: TensorType) -> "TupleType":
        largest = max(parts, key=lambda part: hint(part.size))
        return cls(largest.dtype, largest.shape, parts)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for part in self.parts)

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.parts))})"


@dataclass(frozen=True)
class Result(Op):
    """One result of a term that has several."""

    index: int

    saved_as = "result", "index"

    def infer(self, x: TensorType) -> TensorType:
        parts = x.parts if isinstance(x, TupleType) else ()
        self.check_shape(0 <= self.index < len(parts), f"a tuple with a result {self.index}", x)
        return parts[self.index]

    def evaluate(self, x: tuple[np.ndarray, ...]) -> np.ndarray:
        return x[self.index]

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        read = Read(Access.ANY, 1, 1)
        return Traits.of_copy(Role.LEAF, read, choices=0, folding=Folding.WITH_OPERAND)


@dataclass(frozen=True)
class Tuple(Op):
    """Operands of one shape, computed side by side in one nest."""

    saved_as = ("tuple",)

    def infer(self, *parts: TensorType) -> TupleType:
        self.check_shape(len(parts) > 0, "an operand")
        self.check_equal((part.shape for part in parts), "equal shapes", *parts)
        return TupleType.holding(*parts)

    def evaluate(self, *parts: np.ndarray) -> tuple[np.ndarray, ...]:
        return parts

    def traits(self, y: TensorType, *parts: TensorType) -> Traits:
        reads = once_each(y, *parts, access=Access.SAME)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


@dataclass(frozen=True)
class SortPairs(Op):
    """Both kinds of `Sort` in one pass: the elements, and where they were."""

    axis: int

    saved_as = "sort_pairs", "axis"

    def infer(self, x: TensorType) -> TupleType:
        return TupleType.holding(x, Sort(self.axis, positions=True).infer(x))

    def evaluate(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        order = Sort(self.axis, positions=True).evaluate(x)
        return np.take_along_axis(x, order, self.axis), order

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return Sort(self.axis, positions=True).traits(y, x)
