"""Operators that compute each element from a few elements of their operands."""

import math
from dataclasses import dataclass

import numpy as np

from tensoregg.ir.dtypes import BOOL, computed_in, is_complex, is_float
from tensoregg.ir.elementwise import Fn, convert
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Read, Role, Traits, share
from tensoregg.ir.types import TensorType, replaced

# Winograd's filters are megabytes. Taken so many elements at a time, their sums stay in cache.
_RUN = 4096


@dataclass(frozen=True)
class Map(Op):
    """An elementwise function of operands that all have one shape."""

    fn: Fn

    saved_as = "map", "function"

    @property
    def label(self) -> str:
        return repr(self.fn)

    def infer(self, *operands: TensorType) -> TensorType:
        self.check_shape(len(operands) == self.fn.arity, f"{self.fn.arity} operands", *operands)
        self.check_equal((x.shape for x in operands), "equal shapes", *operands)
        if self.fn is Fn.WHERE:
            self.check_dtype(operands[0].dtype == BOOL, "a bool condition", *operands)
            operands = operands[1:]
        self.check_same_dtype(*operands)
        x = operands[0]
        if not self.fn.takes(x.dtype):
            self.check_real(x)
        self.check_dtype(self.fn.takes(x.dtype), "another kind of element", *operands)
        return x.with_dtype(self.fn.result_dtype(x.dtype))

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return self.fn.meaning(*operands)

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = [Read(Access.SAME, 1, 1)] * len(operands)
        return Traits.of_formula(Role.MAP, *reads, work=self.fn.work, operations=1)


@dataclass(frozen=True)
class Cast(Op):
    """Each element in another dtype; see `elementwise.convert`."""

    dtype: np.dtype

    saved_as = "cast", "dtype"

    def infer(self, x: TensorType) -> TensorType:
        if self.dtype != BOOL and not is_complex(self.dtype):
            self.check_real(x)
        return x.with_dtype(self.dtype)

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        return convert(x, self.dtype)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        return Traits.of_formula(Role.MAP, Read(Access.SAME, 1, 1), work=1, operations=0)


@dataclass(frozen=True)
class Combine(Op):
    """Linear combinations along a short axis, on which y[i] = sum over j of matrix[i][j] * x[j].

    The coefficients reach C as literals, and a zero one drops its element, even a NaN. This is
    how Winograd's transforms are one term each, where slices and sums would be a hundred.
    """

    axis: int
    matrix: tuple[tuple[float, ...], ...]

    saved_as = "combine", "axis", "matrix"

    def infer(self, x: TensorType) -> TensorType:
        self.check_axes((self.axis,), x)
        self.check_dtype(is_float(x.dtype), "floats", x)
        expectation = f"a matrix with a column for each element of axis {self.axis}"
        self.check_shape(len(self.matrix) > 0, expectation, x)
        self.check_equal([(x.shape[self.axis],), *((len(r),) for r in self.matrix)], expectation, x)
        return x.with_shape(replaced(x.shape, self.axis, len(self.matrix)))

    def evaluate(self, x: np.ndarray) -> np.ndarray:
        outer, inner = math.prod(x.shape[: self.axis]), math.prod(x.shape[self.axis + 1 :])
        parts = np.ascontiguousarray(x, computed_in(x.dtype))
        parts = parts.reshape(outer, x.shape[self.axis], inner)
        rows = np.zeros((outer, len(self.matrix), inner), parts.dtype)
        used = [(i, j, c) for i, row in enumerate(self.matrix) for j, c in enumerate(row) if c]
        for start in range(0, inner, _RUN):
            run = slice(start, start + _RUN)
            for i, j, coefficient in used:
                rows[:, i, run] += coefficient * parts[:, j, run]
        shape = replaced(x.shape, self.axis, len(self.matrix))
        return rows.reshape(shape).astype(x.dtype, copy=False)

    def traits(self, y: TensorType, x: TensorType) -> Traits:
        products = sum(c != 0 for row in self.matrix for c in row) / len(self.matrix)
        read = Read(Access.MIXED, share(x, y), x.shape[self.axis])
        return Traits.of_formula(Role.MAP, read, work=math.ceil(products), operations=products)

    def shown(self) -> list[str]:
        return [f"axis={self.axis}"]
