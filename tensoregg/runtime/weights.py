"""A program's constants: evaluated one at a time into a file, and read back as one block."""

import weakref
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from tensoregg.ir import Term
from tensoregg.ir.interpreter import value_of
from tensoregg.runtime.memory import allocate

# Variants of one model, for other shapes, share their weights while any of them is alive.
_loaded: "weakref.WeakValueDictionary[str, np.ndarray]" = weakref.WeakValueDictionary()


def write_weights(weights: Mapping[int, Term], path: Path) -> None:
    with path.open("wb") as file:
        for offset, term in weights.items():
            file.seek(offset)
            file.write(np.ascontiguousarray(value_of(term)).data)


def read_weights(path: Path, nbytes: int, digest: str) -> np.ndarray:
    """The file, copied into huge pages: weights stream through the caches on every call."""
    block = _loaded.get(digest)
    if block is None:
        block, filled = allocate(nbytes), 0
        with path.open("rb", buffering=0) as file:
            while count := file.readinto(block[filled:].data):
                filled += count
        _loaded[digest] = block
    return block
