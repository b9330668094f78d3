"""A program's constants, each evaluated once and shared by all the programs that read it.

A weight is known by the digest of its term. A large one has a cache entry of its own, and is in
memory once. The small ones lie together in the entry of their program.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensoregg.ir import Graph, Term
from tensoregg.ir.slabs import value_in_slabs
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.cores import usable_cores
from tensoregg.runtime.memory import allocate
from tensoregg.support.errands import alongside

# A copy of less than this costs less than a folder of its own.
MIN_SHARED_BYTES = 1 << 16
_ALIGNMENT = 64
_FILE = "weights.bin"

_loaded: "weakref.WeakValueDictionary[str, np.ndarray]" = weakref.WeakValueDictionary()


class Weight(NamedTuple):
    digest: str
    nbytes: int

    @classmethod
    def of(cls, term: Term) -> "Weight":
        return cls(Graph((), (term,)).digest, term.type.nbytes)

    @property
    def is_shared(self) -> bool:
        return self.nbytes >= MIN_SHARED_BYTES


Blocks = dict[Weight, np.ndarray]


def offsets(sizes: Iterable[int]) -> list[int]:
    """Where each of the blocks starts if they lie end to end, and then where the last ends."""
    return list(accumulate((nbytes + -nbytes % _ALIGNMENT for nbytes in sizes), initial=0))


def write_weights(terms: Sequence[Term], path: Path) -> None:
    """Their values at `offsets`, evaluated one at a time."""
    *starts, end = offsets(term.type.nbytes for term in terms)
    with path.open("wb") as file:
        for start, term in zip(starts, terms, strict=True):
            file.seek(start)
            file.write(np.ascontiguousarray(value_in_slabs(term)).view(np.uint8).data)
        file.truncate(end)


def store_small_weights(terms: Iterable[Term], folder: Path) -> list[Weight]:
    """Names them all, for `load_weights`."""
    known = [(Weight.of(term), term) for term in terms]
    write_weights([term for weight, term in known if not weight.is_shared], folder / _FILE)
    return [weight for weight, _ in known]


@contextmanager
def packing(terms: Iterable[Term], version: str, held: Blocks) -> Iterator[None]:
    """Evaluates the large ones meanwhile. While they are `held`, to load them costs nothing."""
    known = {Weight.of(term): term for term in terms if term.type.nbytes >= MIN_SHARED_BYTES}
    blocks, new = _blocks(known)
    with _for_each(new, partial(_fetch, blocks, known.__getitem__, version)):
        yield
    held |= blocks


def load_weights(
    weights: Sequence[Weight], folder: Path, term_of: Callable[[Weight], Term], version: str
) -> list[np.ndarray]:
    """The bytes of each. `term_of` is asked only for those that the cache has evicted."""
    shared, new = _blocks(weight for weight in weights if weight.is_shared)
    with _for_each(new, partial(_recall, shared, version)):
        whole, own = _allocated([weight for weight in weights if not weight.is_shared])
        with (folder / _FILE).open("rb") as file:
            file.readinto(whole.data)
    for weight in new:
        if _loaded.get(weight.digest) is not shared[weight]:
            _fetch(shared, term_of, version, weight)
    unshared = iter(own)
    return [shared[weight] if weight.is_shared else next(unshared) for weight in weights]


def _blocks(weights: Iterable[Weight]) -> tuple[Blocks, list[Weight]]:
    """The memory of each, and those whose memory is new and still to be filled."""
    found = {weight: _loaded.get(weight.digest) for weight in weights}
    new = [weight for weight, block in found.items() if block is None]
    fresh = zip(new, _allocated(new)[1] if new else (), strict=True)
    return {w: block for w, block in (*found.items(), *fresh) if block is not None}, new


def _allocated(weights: Sequence[Weight]) -> tuple[np.ndarray, list[np.ndarray]]:
    """One block of huge pages, since weights stream through the caches on every call, in parts."""
    starts = offsets(weight.nbytes for weight in weights)
    whole = allocate(starts[-1])
    return whole, [whole[i : i + w.nbytes] for i, w in zip(starts, weights, strict=False)]


@contextmanager
def _for_each(weights: Sequence[Weight], act: Callable[[Weight], object]) -> Iterator[None]:
    largest_first = sorted(weights, key=lambda weight: -weight.nbytes)
    nbytes, cores = sum(weight.nbytes for weight in weights), usable_cores() if weights else 1
    with alongside((partial(act, weight) for weight in largest_first), nbytes, cores):
        yield


def _recall(blocks: Blocks, version: str, weight: Weight) -> bool:
    """Whether the cache has it."""
    if is_found := Cache.default().read(_key(weight, version), blocks[weight]):
        _loaded[weight.digest] = blocks[weight]
    return is_found


def _fetch(blocks: Blocks, term_of: Callable[[Weight], Term], version: str, weight: Weight) -> None:
    """From the cache, or else evaluated, and put there."""
    if not _recall(blocks, version, weight):
        term, block = term_of(weight), blocks[weight]
        np.copyto(block.view(term.dtype).reshape(term.shape), value_in_slabs(term))
        Cache.default().keep(_key(weight, version), partial(_write, block))
        _loaded[weight.digest] = block


def _write(block: np.ndarray, folder: Path) -> None:
    (folder / _FILE).write_bytes(block.data)


def _key(weight: Weight, version: str) -> str:
    return repr(("weight", version, weight.digest))
