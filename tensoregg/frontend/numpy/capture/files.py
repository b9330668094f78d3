"""`np.load` and its like. Each call reads the file, whose arrays are then captured ones."""

import contextlib
import hashlib
import io
import os
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from tensoregg.errors import Error, UnsupportedError
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.frontend.numpy.diagnostics import Line, at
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
        is_named = isinstance(file, str | os.PathLike)
        if is_written or not (is_named or (args and _is_at_start(file))):
            raise _unrepeatable(name)
        try:
            recording, contents = current(), _contents(read, args, kwargs)
        except Exception as error:
            if current().may_catch(type(error)):
                message = f"{name} failed ({error}), and a later call would not try again."
                raise UnsupportedError(f"{message} {_REMEDY}") from None
            raise
        if is_named:
            path, variable = file, recording.script.let(_contents, read, args, kwargs)
        else:
            path, coding = file.name, {x: getattr(file, x, None) for x in ("encoding", "errors")}
            opener = partial(open, path, file.mode, **coding)
            variable = recording.script.let(_reopened, opener, read, args[1:], kwargs)
            refusal = at(Line.current(), _unrepeatable(name))
            recording.at_end.append(partial(_require_closed, weakref.ref(file), refusal))
        what = f"{name}({os.fspath(path)!r})"
        changed = UnsupportedError(f"the function changes or removes the file of {what}. {_REMEDY}")
        refusal = at(Line.current(), changed)
        recording.at_end.append(partial(_require_same, path, _digest(path), refusal))
        found = recording.capture(contents, Source(variable, what))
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


def _reopened(
    opener: Callable[[], IO[Any]],
    read: Callable[..., Any],
    others: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    with opener() as file:
        return _contents(read, (file, *others), kwargs)


def _is_at_start(file: Any) -> bool:
    """Whether it is a plain file, opened by its name for reading, and still unread."""
    raw: Any = getattr(getattr(file, "buffer", file), "raw", None)
    is_plain = type(raw) is io.FileIO and isinstance(raw.name, str | os.PathLike)
    return is_plain and not raw.closed and raw.mode == "rb" and raw.seekable() and raw.tell() == 0


def _unrepeatable(reader: str) -> UnsupportedError:
    return UnsupportedError(
        f"{reader} can only read a file by its path, or from the start of one that the function "
        f"opens and closes. {_REMEDY}"
    )


def _require_closed(reference: Callable[[], IO[Any] | None], refusal: Error) -> None:
    """A file that outlives a call is not opened by the next, which would read on from here."""
    if (file := reference()) and not file.closed:
        file.seek(0)
        raise refusal


def _require_same(path: Any, digest: bytes | None, refusal: Error) -> None:
    """A call reads its files before all else, and never writes them."""
    if _digest(path) != digest:
        raise refusal


def _digest(path: Any) -> bytes | None:
    with contextlib.suppress(OSError), Path(os.fsdecode(path)).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
    return None
