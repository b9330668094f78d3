"""Restates sorts and arg-reductions as their kernels take them."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from tensoregg.ir import Fn, Graph, Term, apply, build, ops, scalar
from tensoregg.ir.dims import hint, proved
from tensoregg.ir.dtypes import BOOL, INT32, INT64, UINT8, computed_in, is_float
from tensoregg.ir.ops.tuples import Result, SortPairs
from tensoregg.ir.spans import Span
from tensoregg.ir.types import replaced

# Shorter rows are searched side by side, or while they are still in registers.
MIN_SEARCHED_ROW = 128
# With fewer rows than this, threads share each one, in pieces of so many bytes.
MIN_SHARED_ROWS, PIECE_BYTES = 8, 1 << 16
# The kernels that join the pieces take as long as about this many of them.
MIN_PIECES = 8


def partly_sorted(graph: Graph) -> Graph:
    """The graph with a partition for each sort of which only slices are read, as by a median."""
    readers: dict[Term, list[ops.Op | None]] = defaultdict(list)
    for term in graph.terms:
        for sort in (x for x in term.args if isinstance(x.op, ops.Sort)):
            readers[sort].append(term.op)
    for root in readers.keys() & set(graph.roots):
        readers[root].append(None)

    def partitioned(old: Term, term: Term) -> Term:
        slices = [reader for reader in readers.get(old, ()) if isinstance(reader, ops.Slice)]
        if not slices or len(slices) < len(readers[old]) or term.size == 0:
            return term
        op = term.op
        assert isinstance(op, ops.Sort)
        spans = (reader.spans[op.axis] for reader in slices)
        wanted = [(span.least, span.greatest + 1) for span in spans]
        return build.partition(term.args[0], op.axis, wanted, positions=op.positions)

    return graph.mapped(partitioned) if readers else graph


def sorting_rows(term: Term) -> Term:
    """A sort runs along the last axis, on keys of 32 bits or more unless it counts them."""
    is_pair = isinstance(term.op, Result) and isinstance(term.args[0].op, SortPairs)
    sort = term.args[0] if is_pair else term
    op = sort.op
    if not isinstance(op, ops.Sort | ops.Partition | SortPairs) or isinstance(term.op, SortPairs):
        return term
    x = sort.args[0].moveaxis(op.axis, -1)
    if x.dtype.itemsize < INT32.itemsize and not _is_counted(op, x):
        x = x.astype(INT32)
    found = Term(replace(op, axis=x.ndim - 1), x)
    return (Term(term.op, found) if is_pair else found).astype(term.dtype).moveaxis(-1, op.axis)


def _is_counted(op: ops.Sort | ops.Partition | SortPairs, x: Term) -> bool:
    """Whether only values are wanted, of a row as large as a count for each integer of its type."""
    if isinstance(op, SortPairs) or op.positions or x.dtype.kind not in "iu":
        return False
    return proved(x.shape[-1] * x.dtype.itemsize >= INT64.itemsize << 8 * x.dtype.itemsize)


def searching_rows(term: Term) -> Term:
    """An arg-reduction has a kernel for long rows along the last axis."""
    if not isinstance(op := term.op, ops.ArgReduce):
        return term
    x = term.args[0]
    x, extent = x.astype(UINT8 if x.dtype == BOOL else computed_in(x.dtype)), x.shape[op.axis]
    if any(n != 1 for n in x.shape[op.axis + 1 :]) or proved(extent < MIN_SEARCHED_ROW):
        return _by_reductions(op, x)
    rows, length = x.reshape((term.size, extent)), PIECE_BYTES // x.dtype.itemsize
    if hint(term.size) < MIN_SHARED_ROWS and hint(extent) >= MIN_PIECES * length:
        return _in_pieces(op.fn, rows, length).reshape(term.shape)
    return build.arg_reduce(op.fn, x.reshape((*term.shape, extent)), -1)


def _by_reductions(op: ops.ArgReduce, x: Term) -> Term:
    """The first position that holds the extreme, or a NaN: two reductions, both in vectors."""
    found = apply(Fn.EQ, x, x.reduce(op.fn, op.axis, keepdims=True))
    if is_float(x.dtype):
        found |= apply(Fn.NE, x, x)
    extent = x.shape[op.axis]
    dtype = INT32 if proved(extent <= np.iinfo(INT32).max) else INT64
    positions = build.iota(extent).astype(dtype)
    positions = positions.reshape(replaced((1,) * x.ndim, op.axis, extent))
    return build.where(found, positions, scalar(extent, dtype)).min(op.axis).astype(INT64)


def _in_pieces(fn: Fn, rows: Term, length: int) -> Term:
    """The best of each piece, and then the best of those. The last piece is never empty."""
    count, extent = rows.shape
    pieces = (extent - 1) // length
    whole = rows.select([Span(count), Span(pieces * length)]).reshape((count, pieces, length))
    rest = rows.select([Span(count), Span(extent - pieces * length, pieces * length)])
    found = [build.arg_reduce(fn, whole, 2), build.arg_reduce(fn, rest, 1)[:, None]]
    places = build.concatenate(found, 1) + build.iota(pieces + 1) * length
    best = build.arg_reduce(fn, _taken(rows, places), 1)
    return _taken(places, best[:, None])


def _taken(rows: Term, places: Term) -> Term:
    """rows[i, places[i, j]]. The bounds never bind, and spare the check of each index."""
    flat = build.iota(rows.shape[0])[:, None] * rows.shape[1] + places
    flat = build.minimum(build.maximum(flat, 0), rows.size - 1)
    return build.gather(rows.reshape((rows.size,)), flat)
