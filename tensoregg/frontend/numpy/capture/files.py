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


class Reader(StandIn):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        read, name = self.__real__, f"np.{self.__real__.__name__}"
        args, kwargs = static((args, kwargs), f"an argument of {name}", "Read the file outside.")
        file = args[0] if args else kwargs.get("file", kwargs.get("fname"))
        if not is_recording() or not isinstance(file, str | os.PathLike):
            return read(*args, **kwargs)  # what is open can be read only once
        if kwargs.get("mmap_mode", args[1:] and args[1]) in ("r+", "w+"):
            raise UnsupportedError(f"{name} cannot map a file for writing. Pass the array in.")
        recording, contents = current(), _contents(read, args, kwargs)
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
