"""Turns the way that a call ended into an exception: a check that failed, or Ctrl-C."""

import struct
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from tensoregg.ir.ops.checks import MAX_VALUES, Failure
from tensoregg.runtime import foreign, library

Run = Callable[[list[Any], Any, Any, int], None]

# `struct status`: its code, the values of a failure, `is_interrupted` and `due`.
_STATUS = struct.Struct(f"q{8 * MAX_VALUES}xQq")
_CODE = struct.Struct("q")

_raised: list[BaseException] = []


def watched(run: Run, failures: Sequence[tuple[Failure, str]]) -> Run:
    """`run`, with a status before its arguments. Each failure has the format of its values."""
    pointer, is_interrupted = library.pointer_maker(), _asker()[1]
    blanks = _STATUS.pack(0, 0, 0), _STATUS.pack(0, is_interrupted, 0)

    def run_and_raise(arguments: list[Any], weights: Any, arena: Any, threads: int) -> None:
        # Only the main thread handles signals.
        status = bytearray(blanks[threading.get_ident() == threading.main_thread().ident])
        run([pointer(status), *arguments], weights, arena, threads)
        (code,) = _CODE.unpack_from(status)
        if code < 0:
            raise _raised.pop()
        if code:
            if error := vars(foreign.raised).pop("error", None):
                raise error
            failure, kinds = failures[code - 1]
            raise failure.exception(struct.unpack_from(kinds, status, _CODE.size))

    return run_and_raise


@cache
def _asker() -> tuple[Any, int]:
    """A C function that says whether a signal's handler has raised, and its address.

    Python runs the handlers of pending signals as it enters any function.
    """
    return library.callback(lambda: 0, _raised.append)
