"""Operators whose positions are data. As in NumPy, a negative index counts from the end."""

from dataclasses import dataclass

import numpy as np

from tensoregg.errors import OutOfRangeError
from tensoregg.ir.dtypes import INT64, is_integer
from tensoregg.ir.elementwise import REDUCERS, Fn
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Folding, Read, Role, Traits, once_each
from tensoregg.ir.types import TensorType, replaced


@dataclass(frozen=True)
class Position(Op):
    """Indices as int64 positions in [0, extent). One that is out of range is an IndexError.

    Gather and Scatter do this themselves. It stands alone where the indices of several axes are
    checked before they are combined into one.
    """

    extent: int
    place: str = ""
    """Where in the user's source the indices are used, for the error."""

    saved_as = "position", "extent", "place"

    def infer(self, indices: TensorType) -> TensorType:
        self.check_dtype(is_integer(indices.dtype), "integer indices", indices)
        return indices.with_dtype(INT64)

    def evaluate(self, indices: np.ndarray) -> np.ndarray:
        outside = (indices < -self.extent) | (indices >= self.extent)
        if outside.any():
            raise OutOfRangeError.of(int(indices[outside][0]), self.extent, self.place)
        signed = indices.astype(INT64)
        return np.where(signed < 0, signed + self.extent, signed)

    def shown(self) -> list[str]:
        return [f"extent={self.extent}"]

    def traits(self, y: TensorType, indices: TensorType) -> Traits:
        reads = once_each(y, indices, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


@dataclass(frozen=True)
class Gather(Op):
    """`np.take(x, indices, axis)`."""

    axis: int

    saved_as = "gather", "axis"

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        self.check_dtype(is_integer(indices.dtype), "integer indices", x, indices)
        return x.with_shape(replaced(x.shape, self.axis, *indices.shape))

    def evaluate(self, x: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return np.take(x, Position(x.shape[self.axis]).evaluate(indices), self.axis)

    def traits(self, y: TensorType, x: TensorType, indices: TensorType) -> Traits:
        reads = Read(Access.ANY if self.axis else Access.ROWS, 1, 1), Read(Access.POSITIONS, 1, 1)
        return Traits.of_copy(Role.VIEW, *reads, choices=0, folding=Folding.UNLESS_LARGE)


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of x in which, for each i in order, x[indices[i]] = fn(x[indices[i]], updates[i]).

    With no `fn`, the update replaces the element, and the last of equal indices wins.
    """

    fn: Fn | None

    saved_as = "scatter", "function"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        self.check_same_dtype(x, updates)
        self.check_dtype(is_integer(indices.dtype), "integer indices", indices)
        if self.fn is not None:
            valid = self.fn in REDUCERS and self.fn.takes(x.dtype)
            self.check_dtype(valid, f"elements that {self.fn!r} can reduce", x)
        expectation, operands = "1-D indices and a row of updates for each", (x, indices, updates)
        self.check_shape(x.ndim > 0 and indices.ndim == 1, expectation, *operands)
        self.check_equal([updates.shape, indices.shape + x.shape[1:]], expectation, *operands)
        return x

    def evaluate(self, x: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        result, positions = x.copy(), Position(len(x)).evaluate(indices)
        if self.fn is None:
            result[positions] = np.ascontiguousarray(updates)
        else:
            self.fn.ufunc.at(result, positions, updates)
        return result

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = once_each(y, *operands, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)
