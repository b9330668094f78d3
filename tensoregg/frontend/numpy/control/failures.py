"""An exception in a traced branch, as a check that fails when the program takes that branch."""

import dis
import re
from typing import Any

from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.diagnostics import innermost_users
from tensoregg.frontend.numpy.recording import fail_unless
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.symbolic import real_of
from tensoregg.ir import Term
from tensoregg.ir.ops.checks import MAX_VALUES, Failure, literal

_RAISE = dis.opmap["RAISE_VARARGS"]
_FIELD = re.compile(r"<traced number (\d+)(:[^>]*)?>")


class Shown:
    """A traced number in a message, which the failing call fills in."""

    def __init__(self, term: Term) -> None:
        self._number = len(flow().shown)
        flow().shown.append(term)

    def __format__(self, specification: str) -> str:
        return f"<traced number {self._number}{':' * bool(specification)}{specification}>"

    def __repr__(self) -> str:
        return format(self)


def shown(value: Any) -> Any:
    is_number = isinstance(value, Traced) and not value.is_known and not value.ndim
    return Shown(value.term) if is_number else value


def is_raised_by_user(error: BaseException) -> bool:
    trace = innermost_users(error)
    if trace is None or trace.tb_next is not None:
        return False
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == _RAISE


def is_failure(error: Exception) -> bool:
    """Whether NumPy would raise it too. Any other may be the fault of a stand-in."""
    return is_raised_by_user(error) or isinstance(error, IndexError | ZeroDivisionError)


def values_in(error: Exception) -> list[Term]:
    return _message(error)[1]


def fail_like(error: Exception, unless: Term) -> None:
    message, values = _message(error)
    kinds = (real_of(kind) for kind in type(error).__mro__ if _takes_a_message(real_of(kind)))
    fail_unless(unless, next(kinds), message, *values, raised_at=innermost_users(error))


def _takes_a_message(kind: type) -> bool:
    defined = (base for base in kind.__mro__ if "__str__" in vars(base))
    return issubclass(kind, Exception) and all(base.__module__ == "builtins" for base in defined)


def _message(error: Exception) -> tuple[str, list[Term]]:
    values: list[Term] = []

    def field(match: re.Match[str]) -> str:
        if len(values) == MAX_VALUES:
            return "..."
        values.append(flow().shown[int(match[1])])
        wanted = f"{{{match[2] or ''}}}"
        return wanted if Failure("Exception", wanted).takes(1) else "{}"

    is_key = isinstance(error, KeyError) and len(error.args) == 1
    return _FIELD.sub(field, literal(str(error.args[0] if is_key else error))), values
