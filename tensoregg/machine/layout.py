"""What generated code expects of whoever calls it."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from tensoregg.ir.dims import Condition, Dim, Excess, Quotient, Symbol, symbols_in
from tensoregg.ir.dtypes import named
from tensoregg.ir.ops.checks import MAX_VALUES, Failure
from tensoregg.ir.types import TensorType

ENTRY_POINT = (
    "void tensoregg_run(void *const *arguments, void *const *weights, char *arena, int threads)"
)

# What a loader puts in a library's `tensoregg_lapack`, in order.
LAPACK_ROUTINES = (
    "dgetrf", "dtrsm", "dpotrf", "dgeqrf", "dorgqr", "dsyevd", "dgeev", "dgesdd", "dgelsd",
    "zgetrf", "ztrsm", "zpotrf", "zgeqrf", "zungqr", "zheevd", "zgeev", "zgesdd", "zgelsd",
)  # fmt: skip

# A cache line, and the widest vector.
ALIGNMENT = 64
# Threads' scratch lies a page apart, where one core's prefetcher leaves another's lines alone.
PAGE = 4096
# The int64s of a `struct status`: a code, the values of a failure, a function and a time.
STATUS_WORDS = MAX_VALUES + 3


@dataclass(frozen=True)
class Segment:
    """The kernels that can run once `symbols` are known, and their arena.

    It holds the slots, each rounded up to `ALIGNMENT`, and from the next `PAGE` on the scratch of
    each thread, rounded up to a `PAGE`. Each is as large as the largest of its sizes, or is empty.
    """

    symbols: tuple[Symbol, ...]
    slots: tuple[tuple[int, ...], ...]
    scratch: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    """`arguments` points at each input and then at each output, all row-major.

    A program with symbols is called once for each segment. Its `arguments` go on with the int64s
    [the segment's number, the values of `symbols` so far], and then the earlier segments' arenas.
    An output's pointer is needed from the first segment that knows its shape.
    """

    outputs: tuple[TensorType, ...]
    """The results, the least and the greatest index of each check, and the `decided` sizes."""
    index_extents: tuple[int, ...]
    """For each check, the extent that its indices must lie within for the results to count.

    Where there are no indices, the least is above the greatest.
    """
    weight_bytes: int
    arena_bytes: int
    """Of a program with no symbols."""
    threads: int
    """The most that can be kept busy, and that the arena has scratch for."""
    segments: tuple[Segment, ...] = ()
    """None, if the program has no symbols. The first's symbols are extents of the inputs."""
    decided: tuple[Symbol, ...] = ()
    """The symbols of the later segments. Each is output by an earlier one."""
    requirements: tuple[tuple[Condition, str], ...] = ()
    """What must hold, like the symbols' ranges, before a segment that knows its symbols runs."""

    failures: tuple[tuple[Failure, str], ...] | None = None
    """Of a program that may stop early, its checks, each with "q" or "d" for each value it shows.

    Its `arguments` then begin with a `struct status`.
    """
    aliases: tuple[tuple[int, int], ...] = ()
    """The outputs that are written over an input, which must overlap no other, and that input."""

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return tuple(symbol for segment in self.segments for symbol in segment.symbols)

    def segment_knowing(self, sizes: Iterable[int]) -> int:
        """The number of the first segment that has the values of all the symbols in `sizes`."""
        numbers = {s: i for i, segment in enumerate(self.segments) for s in segment.symbols}
        return max((numbers.get(s, len(self.segments)) for s in symbols_in(sizes)), default=0)

    def to_json(self) -> Any:
        return _encoded(self)

    @staticmethod
    def from_json(data: Any) -> "Layout":
        return _decoded(data)


_RECORDS = {
    k.__name__: k
    for k in (Failure, Layout, Segment, TensorType, Condition, Symbol, Quotient, Excess)
}


def _encoded(part: Any) -> Any:
    if isinstance(part, Dim):
        return {"Dim": _encoded(part.terms)}
    if isinstance(part, np.dtype):
        return {"dtype": part.name}
    if type(part).__name__ in _RECORDS:
        return {type(part).__name__: [_encoded(getattr(part, f.name)) for f in fields(part)]}
    return list(map(_encoded, part)) if isinstance(part, tuple) else part


def _decoded(data: Any) -> Any:
    if not isinstance(data, dict):
        return tuple(map(_decoded, data)) if isinstance(data, list) else data
    ((kind, parts),) = data.items()
    if kind in _RECORDS:
        return _RECORDS[kind](*_decoded(parts))
    return Dim(_decoded(parts)) if kind == "Dim" else named(parts)
