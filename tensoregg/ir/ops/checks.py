"""Conditions that a program tests as it runs, and the exceptions that their failures become."""

import builtins
import re
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from string import Formatter

import numpy as np

from tensoregg.errors import Error, OutOfRangeError
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64
from tensoregg.ir.ops.base import Op
from tensoregg.ir.traits import Access, Role, Traits, once_each
from tensoregg.ir.types import TensorType

# A message shows at most this many values.
MAX_VALUES = 6
# What follows this in a message is a note of the exception.
NOTE = "\f"

_OF_A_CHECK = "_is_of_a_check"
_SPECIFICATION = re.compile(r"[+ ]?0?\d{0,2},?(\.\d{1,2}[efg%]|[efg%])?")
_own_errors: "weakref.WeakValueDictionary[str, type[Exception]]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Failure:
    """An exception, as text, so that a saved program names no code."""

    error: str
    """A built-in class, and after a colon the subclass to raise if this process knows it."""
    message: str
    """With a `{}`, or a field such as `{:.3g}`, for each value."""

    @classmethod
    def of(cls, error: type[Exception], message: str) -> "Failure":
        base = next(kind for kind in error.__mro__ if _built_in(kind.__name__) is kind)
        if base is error:
            return cls(base.__name__, message)
        name = f"{base.__name__}:{error.__module__}.{error.__qualname__}"
        _own_errors[name] = error
        return cls(name, message)

    def takes(self, count: int) -> bool:
        """Whether it is well formed, and shows that many values."""
        try:
            fields = [part[1:] for part in Formatter().parse(self.message) if part[1] is not None]
        except ValueError:
            return False
        are_plain = all(
            not name and not conversion and _SPECIFICATION.fullmatch(specification or "")
            for name, specification, conversion in fields
        )
        is_known = _built_in(self.error.partition(":")[0]) is not None
        return is_known and are_plain and len(fields) == count <= MAX_VALUES

    def exception(self, values: Sequence[float]) -> Exception:
        base = _built_in(self.error.partition(":")[0])
        assert base is not None
        error = _own_errors.get(self.error) or _ours(self.error) or base
        error = OutOfRangeError if error is IndexError else error
        message, *notes = self.message.format(*values).split(NOTE)
        exception = base.__new__(error)  # a subclass's own constructor may take anything
        base.__init__(exception, message)
        vars(exception)[_OF_A_CHECK] = True
        for note in notes:
            exception.add_note(note)
        return exception


@dataclass(frozen=True)
class Check(Op):
    """True, unless its first operand is false: then the call fails, and shows the others."""

    error: str
    message: str

    saved_as = "check", "error", "message"
    varies = True

    @property
    def failure(self) -> Failure:
        return Failure(self.error, self.message)

    def infer(self, holds: TensorType, *values: TensorType) -> TensorType:
        self.check_shape(not any(x.ndim for x in (holds, *values)), "scalars", holds, *values)
        are_numbers = all(x.dtype in (INT64, FLOAT64) for x in values)
        self.check_dtype(holds.dtype == BOOL, "a bool condition", holds)
        self.check_dtype(are_numbers, "values of int64 or float64", *values)
        expectation = "a built-in exception, and a field of its message for each value"
        self.check_shape(self.failure.takes(len(values)), expectation, holds, *values)
        return holds

    def evaluate(self, holds: np.ndarray, *values: np.ndarray) -> np.ndarray:
        if not holds:
            raise self.failure.exception([value.item() for value in values])
        return holds

    def traits(self, y: TensorType, *operands: TensorType) -> Traits:
        reads = once_each(y, *operands, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


def is_of_a_check(error: Exception) -> bool:
    return _OF_A_CHECK in vars(error)


def _ours(name: str) -> type[Exception] | None:
    """One of tensoregg's own classes, by the name that `Failure.of` gives it."""
    kinds: list[type[Exception]] = [Error]
    for kind in kinds:
        kinds += kind.__subclasses__()
    own = (kind for kind in kinds if kind.__module__.startswith("tensoregg."))
    return next((x for x in own if name.endswith(f":{x.__module__}.{x.__qualname__}")), None)


def literal(text: str) -> str:
    """`text` as a part of a message that shows no value."""
    return text.replace("{", "{{").replace("}", "}}")


def _built_in(name: str) -> type[Exception] | None:
    """The built-in exception of that name, if a message is all that it takes."""
    found = getattr(builtins, name, None)
    is_plain = not name.startswith("Unicode") and not name.endswith("Group")
    return found if is_plain and isinstance(found, type) and issubclass(found, Exception) else None
