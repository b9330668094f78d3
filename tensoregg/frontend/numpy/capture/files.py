"""`np.load` and its like. Each call reads the file, whose arrays are then captured ones."""

import os
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.frontend.numpy.recording import current, is_recording
from tensoregg.frontend.numpy.values.symbolic import StandIn, static

READERS = np.load, np.loadtxt, np.genfromtxt, np.fromfile
_REMEDY = "Pass the array in, or mark the step with tensoregg.outside."


class Reader(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        read, name = self.__real__, f"np.{self.__real__.__name__}"
        args, kwargs = static((args, kwargs), f"an argument of {name}", "Read the file outside.")
        file = args[0] if args else kwargs.get("file", kwargs.get("fname"))
        if not is_recording() or isinstance(file, list):  # which holds the lines themselves
            return read(*args, **kwargs)
        is_written = kwargs.get("mmap_mode", args[1:] and args[1]) in ("r+", "w+")
        if is_written or not isinstance(file, str | os.PathLike):
            raise UnsupportedError(f"{name} can only read a file by its path. {_REMEDY}")
        try:
            recording, contents = current(), _contents(read, args, kwargs)
        except Exception as error:
            if current().may_catch(type(error)):
                message = f"{name} failed ({error}), and a later call would not try again."
                raise UnsupportedError(f"{message} {_REMEDY}") from None
            raise
        variable = recording.script.let(_contents, read, args, kwargs)
        found = recording.capture(contents, Source(variable, f"{name}({os.fspath(file)!r})"))
        return _Archive(found) if isinstance(contents, dict) else found


class _Archive(dict[str, Any]):
    """What `np.load` makes of an .npz file."""

    @property
    def files(self) -> list[str]:
        return [*self]

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass


def _contents(read: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = read(*args, **kwargs)
    if not isinstance(found, np.lib.npyio.NpzFile):
        return found
    with found:
        return dict(found)
