"""Restates a graph in the operators and dtypes that have kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tensoregg.codegen.loops.sizes import content
from tensoregg.codegen.lower.order import partly_sorted, searching_rows, sorting_rows
from tensoregg.codegen.lower.positions import lies_within
from tensoregg.ir import Fn, Graph, Term, apply, build, ops, postorder, scalar
from tensoregg.ir.agenda import agenda
from tensoregg.ir.control import Control
from tensoregg.ir.dims import MAX_EXTENT, Dim, equal, hint, likely, proved
from tensoregg.ir.dtypes import (
    INT32,
    INT64,
    computed_in,
    is_float,
    is_narrow,
)
from tensoregg.ir.encodings import byte_factors
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.fourier import in_passes
from tensoregg.ir.fusion import is_slender, role_of
from tensoregg.ir.ops.checks import literal
from tensoregg.ir.ops.contractions import LowerMatMul
from tensoregg.ir.ops.quantized import WORD, BlockMatMul, Dequantize
from tensoregg.ir.ops.tuples import Result, TupleType
from tensoregg.ir.overwriting import in_place
from tensoregg.ir.siblings import with_siblings_joined
from tensoregg.ir.spans import Span
from tensoregg.ir.traits import Role
from tensoregg.ir.types import replaced

# A longer reduction is summed in chunks of about this many elements. That bounds its rounding
# error, and shares it among threads in a way that does not depend on how many there are.
CHUNK = 8192
# A chunk of nearly so many rows takes so many, which fill a square if they are read transposed.
MIN_CHUNK_ROWS = 16
# What chunks leave of a symbolic axis takes kernels of its own. To leave none, they may be shorter.
MAX_SHORTENING = 64
# A tiled product sums in slabs, so it is cut into chunks only if it has more than this many.
MAX_TILED_CHUNKS = 16
# Of a product of two slender matrices. Both chunks stay in cache, and their result is smaller.
SLENDER_CHUNK = 512
# With fewer input channels, finding a row for each tap costs more than a padded copy of the input.
MIN_CHANNELS_PADDED_IN_PLACE = 8


@dataclass(frozen=True)
class Legal:
    graph: Graph
    """The outputs as before, then the least and the greatest index of each check."""
    index_extents: tuple[int, ...]
    """For each check, the extent of the axis that its indices must lie within."""


def legalize(graph: Graph) -> Legal:
    graph = _with_kernels(graph)
    checks = [(term.args[0], op.extent) for term, op in _positions(graph).items()]
    extremes = [extreme for indices, _ in checks for extreme in (indices.min(), indices.max())]
    checked = replace(graph, outputs=(*graph.outputs, *extremes))
    joined = with_siblings_joined(_restated(checked, _in_chunks))
    return Legal(joined, tuple(extent for _, extent in checks))


def legalize_in_place(graph: Graph) -> Graph:
    """For a graph that must stop at a bad index. The terms to store follow its outputs."""
    graph, seen, checks = _with_kernels(graph), set[Term](), list[Term]()
    positions, written = _positions(graph), set(graph.checks)
    for root in (*(item.term for item in agenda(graph)), *graph.outputs):
        below = [term for term in postorder([root], seen.__contains__) if term not in seen]
        seen.update(below)
        checks += (_index_check(t.args[0], positions[t]) for t in below if t in positions)
        checks += (term for term in below if isinstance(term.op, ops.Check))
        checks += [root] if root in written else []
    graph = _restated(replace(graph, checks=tuple(dict.fromkeys(checks))), _in_chunks)
    # A nest with several results overwrites nothing.
    return in_place(graph if graph.aliases else with_siblings_joined(graph))


def _with_kernels(graph: Graph) -> Graph:
    graph = _restated(partly_sorted(graph), _without_fft)
    steps = _without_empty_source, _mirrored, searching_rows, _without_narrow_arithmetic
    for step in (*steps, sorting_rows, _with_positions, _padded_apart):
        graph = _restated(graph, step)
    return graph


def _positions(graph: Graph) -> dict[Term, ops.Position]:
    """Those that are found at run time."""
    folded = folded_terms(graph)
    computed = (term for term in graph.terms if term.size != 0 and term not in folded)
    return {term: term.op for term in computed if isinstance(term.op, ops.Position)}


def _index_check(indices: Term, op: ops.Position) -> Term:
    """Shifted by the extent and seen as unsigned, every bad index is above every good one."""
    extent = build.size(op.extent)
    if indices.dtype == np.uint64:
        indices = build.minimum(indices, MAX_EXTENT)
    shifted = (indices.astype(INT64) + extent).astype(np.uint64)
    worst = shifted.max() if shifted.size != 1 else shifted.reshape(())
    holds = apply(Fn.LT, worst, build.size(2 * op.extent).astype(np.uint64))
    if not proved(indices.size > 0):
        holds |= build.truth(equal(indices.size, 0))
    message = "index {} is out of range for an axis of extent {}"
    check = ops.Check("IndexError", f"{message}\n{literal(op.place)}" if op.place else message)
    return Term(check, holds, worst.astype(INT64) - extent, extent)


def _restated(graph: Graph, step: Callable[[Term], Term]) -> Graph:
    """The graph with `step` applied to each term that is computed at run time."""
    folded = folded_terms(graph)
    return graph.rewritten(lambda term: term if term in folded else step(term))


def _without_fft(term: Term) -> Term:
    return in_passes(term.op, term.args[0]) if isinstance(term.op, ops.FFT) else term


def _without_empty_source(term: Term) -> Term:
    """A reshape of nothing is empty too, though only its requirements may say so."""
    is_empty = isinstance(term.op, ops.Reshape) and term.args[0].size == 0
    return scalar(0, term.dtype, term.shape) if is_empty else term


def _mirrored(term: Term) -> Term:
    if not isinstance(term.op, ops.SymmetricMatMul):
        return term
    lower, places = Term(LowerMatMul(), *term.args), build.iota(term.shape[-1]).astype(INT32)
    return build.where(places <= places[:, None], lower, lower.mT)


def _without_narrow_arithmetic(term: Term) -> Term:
    """A narrow float is only stored: each operator works in a wider one, and rounds its result."""
    if isinstance(term.op, Result) and not isinstance(term.args[0].op, Control):
        return Term(term.op, _on_wide_operands(term.args[0])).astype(term.dtype)
    moves = role_of(term) in (Role.LEAF, Role.VIEW) or term.op == ops.Map(Fn.WHERE)
    moves = moves or isinstance(
        term.op, ops.Cast | ops.Concat | ops.Update | Dequantize | BlockMatMul
    )
    if moves or isinstance(term.type, TupleType):
        return term
    return _on_wide_operands(term).astype(term.dtype)


def _on_wide_operands(term: Term) -> Term:
    return Term(term.op, *(_widened(arg) if is_narrow(arg.dtype) else arg for arg in term.args))


def _widened(narrow: Term) -> Term:
    wide = computed_in(narrow.dtype)
    match narrow.op:
        case ops.Scalar():
            return scalar(narrow.op.value, wide, narrow.shape)
        case ops.Broadcast():
            return Term(narrow.op, narrow.args[0].astype(wide))
    return narrow.astype(wide)


def _with_positions(term: Term) -> Term:
    """Gather and Scatter read checked positions, so that no index can stray."""
    if not isinstance(op := term.op, ops.Gather | ops.Scatter):
        return term
    x, indices, *updates = term.args
    check = ops.Position(x.shape[op.axis if isinstance(op, ops.Gather) else 0])
    if lies_within(indices, check.extent):
        return term
    return Term(op, x, Term(check, indices), *updates)


def _padded_apart(term: Term) -> Term:
    """A contraction whose depth is whole words of bytes, and whose few channels need no padding."""
    if role_of(term) is not Role.TILED or isinstance(term.op, BlockMatMul):
        return term
    op, narrow = term.op, byte_factors(term)
    x, w = narrow or term.args
    depth = term.traits.summed[-1]
    low, high = (0,) * x.ndim, (0,) * x.ndim
    if isinstance(op, ops.Conv) and likely(depth < MIN_CHANNELS_PADDED_IN_PLACE):
        (low, high), none = op.padding(), (0,) * op.rank
        op = replace(op, low=none, high=none)
    if (
        narrow
        and x.shape[-1] == depth
        and (missing := (depth + WORD - 1) // WORD * WORD - depth) != 0
    ):
        high = (*high[:-1], missing)
        w = build.pad(w, (0,) * w.ndim, (*(0,) * (w.ndim - 2), missing, 0))
    return Term(op, build.pad(x, low, high).astype(term.dtype), w.astype(term.dtype))


def _in_chunks(term: Term) -> Term:
    """A sum that is longer than its hints say has its chunks within its loops, on one thread."""
    chunks = hint(math.prod(term.traits.summed)) / CHUNK
    match term.op, role_of(term):
        case ops.Reduce(fn, axes), Role.REDUCTION:
            return _reduce_in_chunks(fn, term.args[0], axes)
        case ops.MatMul(), Role.REDUCTION if chunks > 2:
            a, b = term.args
            products = a[..., None] * b[..., None, :, :]
            return _reduce_in_chunks(Fn.ADD, products, (products.ndim - 2,))
        case ops.MatMul(), Role.TILED if _joins_tables(term):
            return _multiply_in_chunks(term, SLENDER_CHUNK)
        case ops.MatMul(), Role.TILED if chunks > MAX_TILED_CHUNKS and is_float(term.dtype):
            return _multiply_in_chunks(term, CHUNK)
    return term


def _joins_tables(product: Term) -> bool:
    """Whether it is xᵀ @ y of slender matrices, with too few results to share among threads."""
    a, b = product.args
    is_small = likely(product.size * product.dtype.itemsize <= SLENDER_CHUNK**2 // 2)
    return is_small and isinstance(a.op, ops.Transpose) and is_slender(a.mT) and is_slender(b)


def _multiply_in_chunks(product: Term, length: int) -> Term:
    """`a @ b` as the sum of a batch of products, each over one chunk of the depth."""
    (a, b), last = product.args, product.ndim - 1
    (left, left_over), (right, right_over) = _cut(a, last, length), _cut(b, last - 1, length)
    total = _reduce_in_chunks(Fn.ADD, Term(product.op, left.moveaxis(-2, -3), right), (last - 1,))
    return total if left_over.size == 0 else total + Term(product.op, left_over, right_over)


def _reduce_in_chunks(fn: Fn, x: Term, axes: tuple[int, ...]) -> Term:
    extents = [hint(x.shape[axis]) for axis in axes]
    if math.prod(extents) <= 2 * CHUNK:
        return x.reduce(fn, axes)
    # Cut the innermost axis from which on the elements fill a chunk.
    cut = max(i for i in range(len(axes)) if math.prod(extents[i:]) > CHUNK)
    axis, most = axes[cut], CHUNK // math.prod(extents[cut + 1 :])
    most = MIN_CHUNK_ROWS if MIN_CHUNK_ROWS // 4 < most < MIN_CHUNK_ROWS else most
    shortest = most // (min(MAX_SHORTENING, CHUNK // 2) if isinstance(x.shape[axis], Dim) else 2)
    factor = content(x.shape[axis])
    length = next((n for n in range(most, shortest, -1) if factor % n == 0), most)
    chunks, rest = _cut(x, axis, length)
    partial = chunks.reduce(fn, [later + 1 for later in axes[cut:]])
    total = _reduce_in_chunks(fn, partial, axes[: cut + 1])
    return total if rest.size == 0 else apply(fn, total, _reduce_in_chunks(fn, rest, axes))


def _cut(x: Term, axis: int, length: int) -> tuple[Term, Term]:
    """The whole chunks of `length` along `axis`, as two axes, and what is left after them."""
    count, rest = divmod(x.shape[axis], length)
    before, after = ([*map(Span, part)] for part in (x.shape[:axis], x.shape[axis + 1 :]))
    spans = Span(count * length), Span(rest, count * length)
    whole, left_over = (x.select([*before, span, *after]) for span in spans)
    return whole.reshape(replaced(x.shape, axis, count, length)), left_over
