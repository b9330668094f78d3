"""The exceptions that tensoregg raises. Each message says what, where, and what to do."""

from contextvars import ContextVar

# Where a trace gathers the refusals that are made in it, to see whether its function catches one.
noted_refusals: ContextVar[list[BaseException] | None] = ContextVar("refusals", default=None)


class Error(Exception):
    """The base of every error that tensoregg raises."""


class UnsupportedError(Error):
    """The program is valid, but tensoregg cannot compile it."""

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if (noted := noted_refusals.get()) is not None:
            noted.append(self)


class ArgumentError(Error, TypeError, ValueError):
    """A call has too many or too few arguments, or an option that makes no sense."""


class ShapeError(Error, ValueError):
    """Shapes do not fit an operator, or the program that they are passed to."""


class DTypeError(Error, TypeError):
    """Element types do not fit an operator, or the program that they are passed to."""


class OutOfRangeError(Error, IndexError):
    """An index lies outside the axis that it indexes."""

    @classmethod
    def of(cls, index: int, extent: int, place: str = "") -> "OutOfRangeError":
        complaint = f"index {index} is out of range for an axis of extent {extent}"
        return cls(f"{complaint}\n{place}" if place else complaint)


class ModelError(Error, ValueError):
    """A model file or an index expression is missing, damaged or malformed."""


class RuleError(Error):
    """A rewrite rule is malformed, raised an exception or is unsound."""


class CompilerError(Error):
    """The C compiler is missing, or cannot build what tensoregg needs."""
