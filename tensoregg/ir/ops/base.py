"""What every operator is, and the checks that their type rules share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.ir.types import Axes, TensorType


@dataclass(frozen=True)
class Op:
    """An operator. Its fields are its attributes; its operands belong to the term.

    It is no `ABC`: that would triple the time of every `match` on an operator.
    """

    @abstractmethod
    def infer(self, *operands: Any, **_: Any) -> TensorType:
        """The result's type, from the operands' types. Raises ShapeError or DTypeError."""

    @abstractmethod
    def evaluate(self, *operands: Any, **_: Any) -> np.ndarray:
        """The operator's meaning, in NumPy. The result may be a view of an operand."""

    @property
    def label(self) -> str:
        """The operator's name in listings and messages."""
        return type(self).__name__.lower()

    def check_shape(self, holds: bool, expectation: str, *operands: TensorType) -> None:
        if not holds:
            raise ShapeError(self._complaint(expectation, operands))

    def check_dtype(self, holds: bool, expectation: str, *operands: TensorType) -> None:
        if not holds:
            raise DTypeError(self._complaint(expectation, operands))

    def check_same_dtype(self, *operands: TensorType) -> None:
        self.check_dtype(len({x.dtype for x in operands}) == 1, "operands of one dtype", *operands)

    def check_axes(self, axes: Axes, x: TensorType) -> None:
        valid = list(axes) == sorted(set(axes)) and all(0 <= axis < x.ndim for axis in axes)
        self.check_shape(valid, f"ascending axes of its operand, not {axes}", x)

    def _complaint(self, expectation: str, operands: tuple[TensorType, ...]) -> str:
        return f"{self.label} needs {expectation}, but got {' and '.join(map(str, operands))}"
