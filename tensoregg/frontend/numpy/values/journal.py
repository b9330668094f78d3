"""What a branch or a loop's step does to the buffers that are older than it, so as to undo it."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tensoregg.ir import Term

if TYPE_CHECKING:
    from tensoregg.frontend.numpy.values.buffer import Buffer

clock = itertools.count()


class Held(NamedTuple):
    """All of a buffer that can change."""

    term: Term | None
    known: tuple[np.ndarray, bytes] | None
    """In place of a term: the memory that NumPy works on, and its elements."""
    written: tuple[slice, ...] | None
    twins: "Mapping[Buffer, Term | None]"
    debts: "tuple[Buffer | None, ...]"


class Journal:
    def __init__(self) -> None:
        self.parent = _innermost.get()
        self.opened = next(clock)
        self.before: dict[Buffer, Held] = {}
        """Each older buffer that has been touched, as it was found."""

    @contextlib.contextmanager
    def open(self) -> Iterator[None]:
        """On the way out, the older buffers are again as they were."""
        token = _innermost.set(self)
        try:
            yield
        finally:
            _innermost.reset(token)
            for buffer, held in self.before.items():
                buffer.restore(held)

    def predates(self, buffer: "Buffer") -> bool:
        return buffer.born < self.opened

    @property
    def terms(self) -> list[Term]:
        """What was computed before the block, and has been read in it."""
        return [held.term for held in self.before.values() if held.term is not None]


_innermost: ContextVar[Journal | None] = ContextVar("journal", default=None)


def innermost() -> Journal | None:
    return _innermost.get()


def note(buffer: "Buffer") -> None:
    """Comes before anything reads or changes a buffer."""
    journal, held = _innermost.get(), None
    while journal and journal.predates(buffer) and buffer not in journal.before:
        journal.before[buffer] = held = held or buffer.held
        journal = journal.parent
