"""One file that holds a JSON document and blocks of bytes, whole or not at all."""

import json
import os
import secrets
import shutil
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, ModelError
from tensoregg.support import cold

MAGIC = b"\x89TEGG\r\n\x1a"
VERSION = 2
ALIGNMENT = 64

_START = struct.Struct("<8sI")  # the magic and the version, with which every version will start
_HEADER = struct.Struct("<8sIQQ")  # these, and the lengths of the document and of the data
_CHECKSUM = struct.Struct("<I")

Bytes = bytes | memoryview


@dataclass(frozen=True)
class Contents:
    document: Any
    data: np.ndarray


def padded(length: int) -> int:
    return length + -length % ALIGNMENT


def pieces(document: Any, blocks: Sequence[memoryview]) -> Iterator[Bytes]:
    """The file, in order. In its data, each block is `padded`."""
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    length = padded(_HEADER.size + len(text)) - _HEADER.size
    header = _HEADER.pack(MAGIC, VERSION, length, sum(padded(len(block)) for block in blocks))
    parts: list[Bytes] = [header, text.ljust(length)]
    for block in blocks:
        parts += block, bytes(padded(len(block)) - len(block))
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
        yield part
    yield _CHECKSUM.pack(checksum)


def parse(file: Bytes, name: str) -> Contents:
    """The contents, in memory of their own: a program must outlive the overwriting of its file."""
    start = _HEADER.size + _checked_header(file, name)
    (copy,) = cold.copies([memoryview(file)])
    body, (checksum,) = copy[: -_CHECKSUM.size], _CHECKSUM.unpack(copy[-_CHECKSUM.size :].data)
    if zlib.crc32(body.data) != checksum:
        raise ModelError(f"{name} is damaged: its checksum is wrong. Copy or save it again.")
    try:
        document = json.loads(body[_HEADER.size : start].tobytes().decode())
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{name} is malformed: its document is not JSON ({error})") from None
    body.flags.writeable = False
    return Contents(document, body[start:])


def _checked_header(file: Bytes, name: str) -> int:
    """The length of the document."""
    if not len(file) or not MAGIC.startswith(file[: len(MAGIC)]):
        raise ModelError(
            f"{name} is not a saved tensoregg program. "
            "Give load a file that program.save wrote; for an ONNX model, use compile."
        )
    if len(file) >= _START.size and not 1 <= (version := _START.unpack_from(file)[1]) <= VERSION:
        raise ModelError(
            f"{name} has format version {version}, but this tensoregg reads up to {VERSION}. "
            "If a newer tensoregg saved it, upgrade; if not, it is damaged."
        )
    lengths = _HEADER.unpack_from(file)[2:] if len(file) >= _HEADER.size else (0, 0)
    if len(file) != (expected := _HEADER.size + sum(lengths) + _CHECKSUM.size):
        fault = "truncated or damaged" if len(file) < expected else "damaged"
        raise ModelError(
            f"{name} is {fault}: it has {len(file):,} bytes, where its header calls for "
            f"{expected:,}. Copy or save it again."
        )
    return lengths[0]


def read(path: Path) -> Contents:
    return parse(cold.read(path, "the saved program"), str(path))


def write(path: Path, parts: Iterable[Bytes]) -> None:
    """Replace the file, or what it links to, in one step. A failure leaves it as it was."""
    target = Path(os.path.realpath(path))
    staging = target.with_name(f".tensoregg-{secrets.token_hex(8)}")
    try:
        if target.exists() and not target.is_file():
            raise ArgumentError(f"cannot save to {path}, which is not a file. Give a file's name.")
        with staging.open("xb") as file:
            try:
                if target.exists():
                    shutil.copymode(target, staging)
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
                staging.replace(target)
            finally:
                staging.unlink(missing_ok=True)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None


def as_path(path: Any, role: str) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"{role} must be a path, not {path!r:.60}")
    return Path(os.fsdecode(path))


def is_saved_program(path: str | os.PathLike[str]) -> bool:
    """Whether the file starts as a saved program does."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False
