"""What every operator is, and the checks that their type rules share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from tensoregg.errors import DTypeError, ShapeError, UnsupportedError
from tensoregg.ir.dims import Dim, Sizes, Undecided, equal, possible, substitute
from tensoregg.ir.dtypes import is_complex
from tensoregg.ir.traits import Traits
from tensoregg.ir.types import Axes, Shape, TensorType

OPERATORS: "dict[str, type[Op]]" = {}
"""Every operator, by its name in a saved file. A subclass of one passes for it."""

# Attributes that the label or the result's type already shows.
_SHOWN_ELSEWHERE = frozenset({"shape", "dtype", "type"})
_FIELD_NAMES: dict[type, tuple[str, ...]] = {}


@dataclass(frozen=True)
class Op:
    """An operator. Its fields are its attributes; its operands belong to the term.

    It is no `ABC`: that would triple the time of every `match` on an operator.
    """

    saved_as: ClassVar[tuple[str, ...]]
    """Its name in a saved file, and then each field's. These never change."""
    varies: ClassVar[bool] = False
    """Whether its term is no constant even if all its operands are."""

    def __init_subclass__(cls, *, abstract: bool = False) -> None:
        for name in () if abstract else ("infer", "evaluate", "traits", "saved_as"):
            if getattr(cls, name, None) is getattr(Op, name, None):
                _refuse(cls, f"the operator {cls.__name__} must define `{name}`")
                return
        if "saved_as" in vars(cls) and OPERATORS.setdefault(cls.saved_as[0], cls) is not cls:
            raise TypeError(f"{cls.__name__} is saved as {cls.saved_as[0]!r}, which is taken")

    @abstractmethod
    def infer(self, *operands: Any, **_: Any) -> TensorType:
        """The result's type, from the operands' types. Raises ShapeError or DTypeError."""

    @abstractmethod
    def evaluate(self, *operands: Any, **_: Any) -> Any:
        """Its meaning in NumPy: an array, which may be a view of an operand, or a tuple of them."""

    @abstractmethod
    def traits(self, *types: Any, **_: Any) -> Traits:
        """How it behaves in a kernel, from the type of the result and then of each operand."""

    def requires(self, *operands: Any, **_: Any) -> Iterator[bool]:
        """The comparisons of sizes that must hold. `infer` rejects only those that never do."""
        return iter(())

    @property
    def dims(self) -> tuple[int, ...]:
        """The symbolic integers among its attributes."""
        values = [getattr(self, name) for name in _field_names(self.__class__)]
        return tuple([x for value in values for x in _parts(value) if isinstance(x, Dim)])

    def specialized(self, sizes: Sizes) -> Self:
        """With these values for symbols."""
        if not self.dims:
            return self
        return replace(self, **{f.name: _given(getattr(self, f.name), sizes) for f in fields(self)})

    def evaluate_at(self, sizes: Sizes, *operands: np.ndarray) -> Any:
        """Its meaning, with these values for symbols."""
        return (self.specialized(sizes) if sizes else self).evaluate(*operands)

    @property
    def label(self) -> str:
        """The operator's name in listings and messages."""
        return type(self).__name__.lower()

    def shown(self) -> list[str]:
        """The attributes that its label and type leave unsaid, for a listing."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        if "fn" in values and self.label.endswith(repr(values["fn"])):
            del values["fn"]
        return [f"{name}={x!r}" for name, x in values.items() if name not in _SHOWN_ELSEWHERE]

    def check_shape(self, holds: bool, expectation: str, *operands: TensorType) -> None:
        if not possible(holds):
            raise ShapeError(self._complaint(expectation, operands))

    def check_required(self, expectation: str, *operands: TensorType) -> None:
        self.check_shape(all(map(possible, self.requires(*operands))), expectation, *operands)

    def check_equal(self, shapes: Iterable[Shape], expectation: str, *operands: TensorType) -> None:
        """Extents that must be equal must be the same polynomial, since loops run over either."""
        first, *others = dict.fromkeys(shapes)
        for other in others:
            may_be = len(other) == len(first) and all(map(possible, map(equal, first, other)))
            self.check_shape(may_be, expectation, *operands)
        if others:
            with suppress(Undecided):  # an oracle learns that they are equal, and can unify them
                all(all(map(equal, first, other)) for other in others)
            raise Undecided(self._complaint(expectation, operands))

    def check_dtype(self, holds: bool, expectation: str, *operands: TensorType) -> None:
        if not holds:
            raise DTypeError(self._complaint(expectation, operands))

    def check_real(self, x: TensorType) -> None:
        if is_complex(x.dtype):
            raise DTypeError(
                f"{self.label} needs real numbers, but got {x}. Take .real, .imag or abs first."
            )

    def check_same_dtype(self, *operands: TensorType) -> None:
        self.check_dtype(len({x.dtype for x in operands}) == 1, "operands of one dtype", *operands)

    def check_axes(self, axes: Axes, x: TensorType) -> None:
        valid = list(axes) == sorted(set(axes)) and all(0 <= axis < x.ndim for axis in axes)
        self.check_shape(valid, f"ascending axes of its operand, not {axes}", x)

    def _complaint(self, expectation: str, operands: tuple[TensorType, ...]) -> str:
        return f"{self.label} needs {expectation}, but got {' and '.join(map(str, operands))}"


def _refuse(operator: Any, complaint: str) -> None:
    """Ours at once. A user's when it is applied, since the first release let it be defined."""
    if operator.__module__.startswith("tensoregg."):
        raise TypeError(complaint)

    def infer(*_: object) -> NoReturn:
        raise UnsupportedError(f"{complaint}. Make one of your own with @tensoregg.rules.operator.")

    operator.infer = infer


def _field_names(operator: Any) -> tuple[str, ...]:
    if operator not in _FIELD_NAMES:
        _FIELD_NAMES[operator] = tuple(field.name for field in fields(operator))
    return _FIELD_NAMES[operator]


def _parts(attribute: object) -> tuple[object, ...]:
    if isinstance(attribute, TensorType):
        return attribute.shape
    return attribute if isinstance(attribute, tuple) else (attribute,)


def _given(attribute: Any, sizes: Sizes) -> Any:
    if isinstance(attribute, TensorType):
        return attribute.with_shape(_given(attribute.shape, sizes))
    if isinstance(attribute, tuple):
        return tuple(substitute(part, sizes) for part in attribute)
    return substitute(attribute, sizes)
