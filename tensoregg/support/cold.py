"""Memory for a model's original weights, which a compiled program keeps but does not read.

They are needed again only to compile for another shape, to explain, to save or to export. So they
live in files, from which the system brings them back on demand, and not beside the packed weights.
"""

import contextlib
import itertools
import mmap
import os
import re
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO

import numpy as np

from tensoregg.errors import ModelError

# Less than this is not worth a file descriptor.
MIN_BYTES = 4 << 20
# So much may be read before its pages are given back.
MAX_RESIDENT_BYTES = 16 << 20
_ALIGNMENT = 64
# On disk, whereas /tmp is often in memory.
_SCRATCH_FOLDER = "/var/tmp"

# What Git LFS and git-annex leave in the place of a file that has not been fetched.
_POINTER = re.compile(rb"(\xef\xbb\xbf)?version https://\S+/spec/v1\s|/annex/objects/")

_mappings: "weakref.WeakValueDictionary[int, mmap.mmap]" = weakref.WeakValueDictionary()
_resident = 0


def read(path: Path, what: str) -> memoryview:
    """The contents of a user's file, which `what` describes."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            problem = "is not a file" if path.exists() else "does not exist"
            raise ModelError(f"cannot read {what}: {path} {problem}. Check the path.")
        with path.open("rb") as file:
            contents = _mapped(file)
    except OSError as error:
        raise ModelError(f"cannot read {what}: {path}: {error.strerror}") from None
    if _POINTER.match(contents[:100]):
        raise ModelError(
            f"{what} is not in {path}, which only points to it. Fetch it, as with `git lfs pull`."
        )
    return contents


def held(path: Path) -> memoryview:
    """The contents of a file of our own, which may be removed afterwards, but never changes."""
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) >= MIN_BYTES:
            return _mapped(file)
        file.readinto(contents := np.empty(size, np.uint8).data)
    return contents


def _mapped(file: IO[bytes]) -> memoryview:
    """The contents of a file, which must not change from now on."""
    if not os.fstat(file.fileno()).st_size:
        return memoryview(b"")
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings[id(mapping)] = mapping
    return memoryview(mapping)


def copies(blocks: Sequence[memoryview]) -> list[np.ndarray]:
    """An aligned copy of each block of bytes, in a nameless file if there is room for one."""
    if sum(map(len, blocks)) >= MIN_BYTES:
        with contextlib.suppress(OSError):
            return _written(blocks)
    return [np.frombuffer(block, np.uint8).copy() for block in blocks]


def about_to_read(nbytes: int) -> None:
    """Keeps a pass over all the weights from leaving them all resident."""
    global _resident
    if _resident + nbytes > MAX_RESIDENT_BYTES:
        release()
    _resident += nbytes


def release() -> None:
    """Give back the pages that reading has brought in."""
    global _resident
    _resident = 0
    for reference in _mappings.valuerefs():
        if (mapping := reference()) is not None:
            with contextlib.suppress(OSError):  # the process may have locked its memory
                mapping.madvise(mmap.MADV_DONTNEED)


def write_blocks(blocks: Sequence[memoryview], file: IO[bytes]) -> None:
    for block in blocks:
        about_to_read(len(block))
        file.writelines([block, bytes(-len(block) % _ALIGNMENT)])
    file.flush()


def blocks_of(contents: memoryview, sizes: Sequence[int]) -> list[np.ndarray]:
    """Those that `write_blocks` wrote."""
    whole = np.frombuffer(contents, np.uint8)
    starts = itertools.accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
    return [whole[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def _written(blocks: Sequence[memoryview]) -> list[np.ndarray]:
    is_ours_to_choose = "TMPDIR" not in os.environ and os.access(_SCRATCH_FOLDER, os.W_OK)
    with tempfile.TemporaryFile(dir=_SCRATCH_FOLDER if is_ours_to_choose else None) as file:
        write_blocks(blocks, file)
        return blocks_of(_mapped(file), list(map(len, blocks)))
