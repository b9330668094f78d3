"""A program's constants, each evaluated once and shared by all the programs that read it.

A weight is known by the digest of its term. A large one has a cache entry of its own, and is in
memory once. The small ones lie together in the entry of their program.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensoregg.ir import Graph, Term
from tensoregg.ir.interpreter import value_of
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.memory import allocate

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


def offsets(sizes: Iterable[int]) -> list[int]:
    """Where each of the blocks starts if they lie end to end, and then where the last ends."""
    return list(accumulate((nbytes + -nbytes % _ALIGNMENT for nbytes in sizes), initial=0))


def write_weights(terms: Sequence[Term], path: Path) -> None:
    """Their values at `offsets`, evaluated one at a time."""
    *starts, end = offsets(term.type.nbytes for term in terms)
    with path.open("wb") as file:
        for start, term in zip(starts, terms, strict=True):
            file.seek(start)
            file.write(np.ascontiguousarray(value_of(term)).view(np.uint8).data)
        file.truncate(end)


def store_weights(terms: Iterable[Term], folder: Path, version: str) -> list[Weight]:
    """The small ones in `folder`, and each of the others in the cache unless it is there."""
    known = [(Weight.of(term), term) for term in terms]
    write_weights([term for weight, term in known if not weight.is_shared], folder / _FILE)
    for weight in (weight for weight, _ in known if weight.is_shared):
        _entry(weight, lambda wanted: dict(known)[wanted], version)
    return [weight for weight, _ in known]


def load_weights(
    weights: Sequence[Weight], folder: Path, term_of: Callable[[Weight], Term], version: str
) -> list[np.ndarray]:
    """The bytes of each. `term_of` is asked only for those that the cache has evicted.

    What is new goes into one block of huge pages: weights stream through the caches on every call.
    """
    shared = {w.digest: _loaded.get(w.digest) for w in weights if w.is_shared}
    new = [w for w in dict.fromkeys(weights) if w.is_shared and shared[w.digest] is None]
    own = [w for w in weights if not w.is_shared]
    starts = offsets(w.nbytes for w in own + new)
    block = allocate(starts[-1])
    views = [block[i : i + w.nbytes] for i, w in zip(starts, own + new, strict=False)]
    _fill(block[: starts[len(own)]], folder)
    for weight, view in zip(new, views[len(own) :], strict=True):
        _fill(view, _entry(weight, term_of, version))
        shared[weight.digest] = _loaded[weight.digest] = view
    unshared = iter(views)
    return [next(unshared) if (x := shared.get(w.digest)) is None else x for w in weights]


def _entry(weight: Weight, term_of: Callable[[Weight], Term], version: str) -> Path:
    key = repr(("weight", version, weight.digest))
    return Cache.default().entry(key, lambda to: write_weights([term_of(weight)], to / _FILE))


def _fill(block: np.ndarray, folder: Path) -> None:
    filled = 0
    with (folder / _FILE).open("rb", buffering=0) as file:
        while count := file.readinto(block[filled:].data):
            filled += count
