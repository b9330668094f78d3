"""An operator that a user has defined in C.

A term names its definition by a hash, so a saved file holds none of the C, and runs none that the
process which loads it has not defined itself.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensoregg.errors import RuleError, UnsupportedError
from tensoregg.ir.dims import extent, hint
from tensoregg.ir.ops.foreign import OPERATIONS_PER_STEP, Foreign
from tensoregg.ir.types import Shape, TensorType


@dataclass(frozen=True)
class Definition:
    """Its functions take the operands in order, and the integer settings by name."""

    name: str
    operands: tuple[str, ...]
    settings: tuple[str, ...]
    meaning: Callable[..., Any]
    type: Callable[..., Any]
    operations: Callable[..., int] | None
    c: str | None

    @property
    def digest(self) -> str:
        text = repr((self.name, self.operands, self.settings, self.c))
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def named(self, settings: Sequence[int]) -> dict[str, int]:
        return dict(zip(self.settings, settings, strict=True))

    def infer(self, operands: Sequence[TensorType], settings: Sequence[int]) -> TensorType:
        match self.type(*operands, **self.named(settings)):
            case TensorType() as result:
                return result
            case (dtype, tuple() | list() as shape):
                return TensorType(np.dtype(dtype), tuple(map(extent, shape)))
            case other:
                raise RuleError(f"the type of {self.name} must be (dtype, shape), not {other!r}")

    def evaluate(self, operands: Sequence[np.ndarray], settings: Sequence[int]) -> np.ndarray:
        result = np.asarray(self.meaning(*operands, **self.named(settings)))
        types = list(map(TensorType.of, operands))
        if TensorType.of(result) != (declared := self.infer(types, settings)):
            raise RuleError(
                f"the operator {self.name} gives {TensorType.of(result)} for "
                f"{' and '.join(map(str, types))}, but its type says {declared}. Correct either."
            )
        return result


DEFINITIONS: dict[str, Definition] = {}
"""By their digests."""


@dataclass(frozen=True)
class Defined(Foreign):
    name: str
    digest: str
    settings: tuple[int, ...]
    dtype: np.dtype
    shape: Shape

    saved_as = "defined", "name", "digest", "sizes", "dtype", "shape"

    @property
    def definition(self) -> Definition:
        if self.digest not in DEFINITIONS:
            raise UnsupportedError(
                f"the program uses an operator named {self.name!r}, which is not defined here, or "
                "has other C. Import the module that defines it first."
            )
        return DEFINITIONS[self.digest]

    def infer(self, *operands: TensorType) -> TensorType:
        definition = self.definition
        counts = len(definition.operands), len(definition.settings)
        self.check_shape((len(operands), len(self.settings)) == counts, "all its arguments")
        result = definition.infer(operands, self.settings)
        is_declared = result == TensorType(self.dtype, self.shape)
        self.check_shape(is_declared, "operands that give its type", *operands)
        return result

    def evaluate(self, *operands: np.ndarray) -> np.ndarray:
        return self.definition.evaluate(operands, self.settings)

    def operations(self, *operands: TensorType) -> int:
        """The user's C is taken to be scalar, so each of its operations is a whole step."""
        likely = [x.with_shape(tuple(map(hint, x.shape))) for x in operands]
        if count := self.definition.operations:
            steps = int(count(*likely, **self.definition.named(list(map(hint, self.settings)))))
        else:
            steps = sum(x.size for x in likely) + hint(TensorType(self.dtype, self.shape).size)
        return steps * OPERATIONS_PER_STEP

    @property
    def label(self) -> str:
        return self.definition.name

    def shown(self) -> list[str]:
        return [f"{name}={n}" for name, n in self.definition.named(self.settings).items()]
