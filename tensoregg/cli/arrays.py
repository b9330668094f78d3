"""Arrays from and to .npy and .npz files. Nothing is ever unpickled."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tensoregg.errors import ArgumentError

_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK"
# What NumPy and zipfile raise on a damaged, encrypted or oddly compressed file.
_UNREADABLE = (
    ValueError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, np.ndarray]:
    """The arrays that the `--input` arguments give, for a program whose inputs have `names`.

    An .npy without a name goes to the input that it is called after, or else to the next free one.
    """
    named: list[tuple[str, np.ndarray]] = []
    unnamed: list[np.ndarray] = []
    for name, path in map(_name_and_path, arguments):
        match _read(path), name:
            case dict(archive), None:
                named += archive.items()
            case dict(), _:
                raise ArgumentError(f"{path} names its own arrays. Write --input {path}.")
            case np.ndarray() as array, None if path.stem not in names:
                unnamed.append(array)
            case np.ndarray() as array, _:
                named.append((name or path.stem, array))
    feed: dict[str, np.ndarray] = {}
    for name, array in named:
        if feed.setdefault(name, array) is not array:
            raise ArgumentError(f"the input {name!r} is given twice. Leave one out.")
    free = [name for name in names if name not in feed]
    if len(unnamed) > len(free):
        raise ArgumentError(f"there are more arrays than inputs. The inputs are {list(names)}.")
    return feed | dict(zip(free, unnamed, strict=False))


def write_outputs(path: Path, outputs: Mapping[str, np.ndarray]) -> None:
    if path.suffix == ".npy":
        if len(outputs) != 1:
            raise ArgumentError(
                f"an .npy holds one array, and the outputs are {list(outputs)}. Write an .npz."
            )
        (array,) = outputs.values()
        np.save(path, array, allow_pickle=False)
        return
    # Not np.savez, which would take an output called "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _name_and_path(argument: str) -> tuple[str | None, Path]:
    """Both may hold an =, so the longest ending that is a file is the path."""
    cuts = [i for i, character in enumerate(argument) if character == "="]
    if not cuts or os.path.exists(argument):  # noqa: PTH110, never raises
        return None, Path(argument)
    cut = next((i for i in cuts if os.path.exists(argument[i + 1 :])), cuts[-1])  # noqa: PTH110
    return argument[:cut], Path(argument[cut + 1 :])


def _read(path: Path) -> np.ndarray | dict[str, np.ndarray]:
    with path.open("rb") as file:
        if not file.peek().startswith((_NPY_MAGIC, _ZIP_MAGIC)):
            raise ArgumentError(f"{path} is neither an .npy nor an .npz. Write it with np.save.")
        try:
            loaded = np.load(file, allow_pickle=False)
            contents = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except _UNREADABLE as error:
            raise ArgumentError(
                f"{path} is damaged, or holds Python objects ({error}). Save plain arrays again."
            ) from None
    for array in contents.values() if isinstance(contents, dict) else [contents]:
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            raise ArgumentError(f"{path} holds something other than arrays of real numbers.")
    return contents
