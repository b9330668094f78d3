"""A contraction as a product of matrices, and the values that its microkernel multiplies."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensoregg.codegen.loops.affine import Index, Var, flatten, loops_over
from tensoregg.codegen.loops.sizes import ample, planned_matrix, typical
from tensoregg.codegen.loops.values import (
    Buffer,
    Convert,
    Dot,
    Literal,
    Load,
    MultiplyAdd,
    Register,
    Substitution,
    Value,
    WordLoad,
    apply,
    centred,
    convert,
    field_of,
    literal,
    walk,
)
from tensoregg.codegen.lower.elements import Elements, Indices
from tensoregg.codegen.lower.pairs import without_saturation
from tensoregg.codegen.lower.panels import Panels
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dims import Dim, likely, symbols_in
from tensoregg.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8
from tensoregg.ir.encodings import (
    IN_HALVES,
    IN_PAIRS,
    OF_HALVES,
    Encoded,
    byte_factors,
    byte_kinds,
    narrow_weights,
)
from tensoregg.ir.ops.contractions import LowerMatMul
from tensoregg.ir.ops.quantized import WORD, BlockMatMul
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import (
    MAX_DOT_PRODUCT_ROWS,
    MAX_UNPACKED_TILES,
    Tile,
    choose_tile,
    pays_to_pack,
    spare_registers,
    sums_in_pairs,
)

# A transposed panel of this depth, which is the widest head of an attention, stays near the core.
MAX_TURNED_DEPTH = 256
# A panel that crosses the diagonal computes half of a square in vain, so it is a narrow one.
LOWER_VECTORS = 3


@dataclass(frozen=True, kw_only=True)
class Factors:
    axes: tuple[Var, ...]
    """The loops over the result. The last runs along the columns."""
    indices: Indices
    """The element of the contraction that those loops are at."""
    inner: tuple[Var, ...]
    first: Value
    second: Value
    """With `panels`, a value in loads from their stand-ins."""
    tile: Tile
    bytewise: str | None
    is_folded: bool
    """Whether the second operand is known at compile time, and so is packed then."""
    panels: tuple[Panels, ...] = ()
    others: tuple[Value, ...] = ()
    """The operands that follow the two factors: see `nests.Contraction`."""


def factorize(
    contraction: Term, elements: Elements, constants: Container[Buffer], machine: Machine
) -> Factors | None:
    """The factors for register tiles; None if dot products would be faster."""
    if isinstance(contraction.op, BlockMatMul):
        return _of_blocks(contraction, contraction.op, elements, machine)
    matrices, summed = _as_matrices(contraction, elements.buffers), contraction.traits.summed
    *batches, depth, columns = matrices.shape
    rows = contraction.size // (columns * math.prod(batches))
    axes, indices, batch = _result_loops(contraction, matrices)
    inner, steps = loops_over(summed)
    first = elements.first_factor(contraction, indices, steps)
    second = elements.at(matrices, (*batch, flatten(steps, summed), axes[-1].index))
    # A load from a constant may still depend on an input, through a gather's positions.
    is_folded = matrices.is_known and isinstance(second, Load) and second.buffer in constants
    bytewise = None
    if dtypes := _byte_dtypes(contraction, first, steps[-1]):
        inner, first = _first_in_words(contraction, indices, dtypes[0], elements)
        matrices, bytewise = matrices.astype(dtypes[1]), dtypes[0].kind + dtypes[1].kind
    elif not is_folded and _suits_dot_products(second, inner, rows):
        return None
    spare = spare_registers(bytewise, machine)
    itemsize, is_lower = contraction.dtype.itemsize, isinstance(contraction.op, LowerMatMul)
    covered = LOWER_VECTORS * machine.vector_bytes // itemsize if is_lower else columns
    tile = choose_tile(rows, covered, itemsize, machine, spare=spare)
    factors = Factors(
        axes=axes,
        indices=indices,
        inner=inner,
        first=first,
        second=second,
        tile=tile,
        bytewise=bytewise,
        is_folded=is_folded,
    )
    if is_folded and sums_in_pairs(bytewise, machine):
        tile = choose_tile(rows, columns, WORD, machine, spare=spare_registers(IN_PAIRS, machine))
        if paired := _in_pairs(replace(factors, tile=tile, bytewise=IN_PAIRS), matrices, batch):
            return paired
    narrow = narrow_weights(matrices) if is_folded else None
    if narrow and not narrow.blocks:
        return _with_panels(factors, narrow.parts[0], batch)
    if narrow and narrow.depth_axis == 0:
        return _decoding(factors, contraction, narrow, elements)
    is_few = not (is_folded or bytewise) and _may_be_few(rows, columns)
    if is_few and can_turn(second, inner, axes[-1], tile.width):
        return factors  # each panel is transposed just before its use
    if is_folded or bytewise:
        return _with_panels(factors, matrices, batch)
    if _lies_in_rows(second, axes[-1]) and not _repays_packing(factors, rows, depth, machine):
        return factors
    packed, as_row = _with_panels(factors, matrices, batch), Substitution({axes[-1]: indices[-2]})
    # The panels of xᵀ @ x hold both factors. Those of xᵀ @ x[:, :n] lack the later rows.
    if indices[-2].lies_within(0, columns) and as_row(second) is first:
        return replace(packed, first=as_row(packed.second))
    return packed


def _as_matrices(contraction: Term, stored: Container[Term]) -> Term:
    """The second operand as [*batch, depth, columns]. A batch extent of one serves every batch."""
    w = contraction.args[1]
    if isinstance(op := contraction.op, ops.Conv):
        filters = w if op.channels_last else w.transpose((*range(2, w.ndim), 1, 0))
        columns = filters.shape[-1] // op.groups
        return filters.reshape((math.prod(filters.shape[:-1]), op.groups, columns)).moveaxis(1, 0)
    is_repeated = isinstance(w.op, ops.Broadcast) and w.args[0].shape[-2:] == w.shape[-2:]
    return w.args[0] if is_repeated and w not in stored else w


def _result_loops(contraction: Term, matrices: Term) -> tuple[tuple[Var, ...], Indices, Indices]:
    """The loops, the contraction's indices in them, and the batch indices of `matrices`."""
    op, column = contraction.op, Var.fresh(matrices.shape[-1])
    channel = op.channel_axis if isinstance(op, ops.Conv) else contraction.ndim - 1
    extents = list(contraction.shape)
    groups = extents.pop(channel) // column.extent
    axes, (*indices, group) = loops_over([*extents, groups])
    indices.insert(channel, group * column.extent + column.index)
    batch = [
        i if n != 1 else Index.of(0) for i, n in zip(indices, matrices.shape[:-2], strict=False)
    ]
    return (*axes, column), tuple(indices), (group,) if isinstance(op, ops.Conv) else tuple(batch)


def _byte_dtypes(contraction: Term, first: Value, step: Index) -> tuple[np.dtype, np.dtype] | None:
    """The dtypes of 8-bit factors, if the first lies in whole words along the depth."""
    narrow = byte_factors(contraction)
    if not narrow or contraction.traits.summed[-1] % WORD != 0 or not isinstance(first, Convert):
        return None
    (channel,), read = step.variables, first.operand
    if not isinstance(read, Load) or any(channel in c.variables for c in read.conditions):
        return None
    word, byte = Var.fresh(channel.extent // WORD), Var.fresh(WORD)
    words = read.index.substitute({channel: word.index * WORD + byte.index})
    return (read.dtype, narrow[1].dtype) if words.stride(byte) == 1 else None


def _first_in_words(
    contraction: Term, indices: Indices, dtype: np.dtype, elements: Elements
) -> tuple[tuple[Var, ...], Value]:
    """The loops over a depth that goes a word at a time, and the first factor's word in them."""
    *taps, channels = contraction.traits.summed
    inner, (*at_tap, word) = loops_over((*taps, channels // WORD))
    byte = convert(dtype, elements.first_factor(contraction, indices, (*at_tap, word * WORD)))
    assert isinstance(byte, Load)
    return inner, WordLoad(byte.buffer, byte.index, byte.conditions)


def _lies_in_rows(second: Value, column: Var) -> bool:
    """Whether a microkernel can read the second operand where it is."""
    return isinstance(second, Load) and not second.conditions and second.index.stride(column) == 1


def _repays_packing(factors: Factors, rows: int, depth: int, machine: Machine) -> bool:
    """Where the matrix may outgrow its hints, so may any rows that are not hinted to be a few."""
    (index,), columns, tile = factors.second.indices, factors.axes[-1].extent, factors.tile
    k, n = planned_matrix(depth, columns)
    may_grow = n > typical(columns) and typical(rows) > MAX_UNPACKED_TILES * tile.rows
    stride = index.stride(factors.inner[-1]) if factors.inner else None
    m, pitch = (ample if may_grow else typical)(rows), n if stride is None else typical(stride)
    return pays_to_pack(m, k, n, pitch, factors.second.dtype.itemsize, tile, machine)


def _suits_dot_products(second: Value, inner: tuple[Var, ...], rows: int) -> bool:
    """Whether there are few rows, and each column lies contiguous in memory."""
    along_depth = isinstance(second, Load) and any(second.index.stride(v) == 1 for v in inner[-1:])
    return along_depth and likely(rows <= MAX_DOT_PRODUCT_ROWS)


def can_turn(second: Value, inner: tuple[Var, ...], column: Var, width: int) -> bool:
    """Whether the second operand lies along a short depth, in whole squares of `width`."""
    if len(inner) != 1 or width == 1 or isinstance((depth := inner[0]).extent, Dim):
        return False
    values = walk([second])
    reads = [value for value in values if isinstance(value, Load)]
    return (
        depth.extent <= MAX_TURNED_DEPTH
        and depth.extent % width == 0
        and any(x.index.stride(depth) == 1 and x.index.stride(column) not in (0, 1) for x in reads)
        and all(x.index.stride(depth) in (0, 1) for x in reads)
        and all(x.index.stride(column) is not None and not x.conditions for x in reads)
        and all(value.dtype.itemsize <= second.dtype.itemsize for value in values)
    )


def _may_be_few(rows: int, columns: int) -> bool:
    """Whether the rows may be too few to repay packing, as new queries are beside cached keys."""
    along = set(symbols_in([columns]))
    return isinstance(rows, Dim) and not (along and along <= set(symbols_in([rows])))


def _with_panels(factors: Factors, matrices: Term, batch: Indices) -> Factors:
    """The factors with the second read from a packed copy of `matrices`."""
    panels = Panels(matrices, factors.tile.columns, WORD if factors.bytewise else 1)
    read = panels.read(batch, _step(factors), factors.axes[-1].index)
    return replace(factors, second=convert(factors.second.dtype, read), panels=(panels,))


def _step(factors: Factors) -> Index:
    return flatten([var.index for var in factors.inner], [var.extent for var in factors.inner])


def _in_pairs(factors: Factors, matrices: Term, batch: Indices) -> Factors | None:
    """The factors with weights whose pairs cannot saturate, and what was spilled from those."""
    tile, step, column = factors.tile, _step(factors), factors.axes[-1].index
    if (found := without_saturation(matrices, tile)) is None:
        return None
    factors = _with_panels(factors, found[0], batch)
    if (spills := found[1]) is None:
        return factors
    counts, steps = Panels(spills.counts, 1), Panels(spills.steps, tile.vectors)
    weights = Panels(spills.weights, tile.columns, WORD)
    reads = (
        counts.read(batch, Index.of(0), column // tile.columns),
        steps.read(batch, step, column // tile.width),
        weights.read(batch, step, column),
    )
    return replace(factors, panels=(*factors.panels, counts, steps, weights), others=reads)


def _decoding(factors: Factors, product: Term, weights: Encoded, elements: Elements) -> Factors:
    """The factors with the second decoded from packed words, scales and zero points."""
    assert weights.blocks is not None
    op, (words, scales, _) = weights.blocks, weights.parts
    inner, (block, word, field, byte) = loops_over(
        (*_steps(words, scales), op.per_word // WORD, WORD)
    )
    step = block * _steps(words, scales)[1] + word
    first = elements.first_factor(
        product, factors.indices, (step * op.per_word + field * WORD + byte,)
    )
    panels, (read, scale, zero) = _packed_parts(weights.parts, factors, step, block)
    code = centred(read, byte * 8 + field * op.bits, op.mask, zero)
    value = apply(Fn.MUL, code, convert(FLOAT32, scale))
    second = convert(FLOAT32, convert(weights.rounded or FLOAT32, value))
    return replace(factors, inner=inner, first=first, second=second, panels=panels)


def _of_blocks(product: Term, op: BlockMatMul, elements: Elements, machine: Machine) -> Factors:
    """Each block is a product of bytes, whose sum then joins the total."""
    a, words, a_scales, scales, offsets, _ = product.args
    axes, (row, _), _ = _result_loops(product, words)
    inner, (block, word, field) = loops_over((*_steps(words, scales), op.per_word // WORD))
    step, bytewise = block * _steps(words, scales)[1] + word, byte_kinds(product)
    spare = spare_registers(bytewise, machine)
    factors = Factors(
        axes=axes,
        indices=(row, axes[-1].index),
        inner=inner,
        first=_word_at(elements, a, row, step * op.per_word + field * WORD),
        second=literal(0, INT32),
        tile=choose_tile(*product.shape, WORD, machine, spare=spare, in_blocks=True),
        bytewise=bytewise,
        is_folded=all(x.is_known for x in product.args[1::2]),
    )
    panels, (read, scale, zero) = _packed_parts(product.args[1::2], factors, step, block)
    offset, partial = elements.at(offsets, (row, block)), Register.fresh(INT32)
    is_added = isinstance(zero, Literal) and zero.scalar.value == 1
    start = offset if is_added else literal(0, INT32)
    total: Value = partial
    if not machine.byte_dots and _fits_halves(op, a.shape[1] // scales.shape[0]):
        both = literal(1 << 16 | 1, INT32)
        start, total = literal(0, INT32), Dot(OF_HALVES, partial, both, start)
        bytewise = IN_HALVES
    exact = convert(FLOAT32, total)
    if not is_added:
        exact = MultiplyAdd(convert(FLOAT32, offset), convert(FLOAT32, zero), exact)
    unit = apply(Fn.MUL, elements.at(a_scales, (row, block)), convert(FLOAT32, scale))
    mask = int.from_bytes([op.mask] * WORD, signed=True)
    return replace(
        factors,
        second=field_of(read, field * op.bits, mask),
        panels=panels,
        bytewise=bytewise,
        others=(start, partial, exact, unit),
    )


def _fits_halves(op: BlockMatMul, block: int) -> bool:
    """Whether an int16 holds the sum of half of a block's products."""
    return block // 2 * op.mask * -np.iinfo(INT8).min <= np.iinfo(INT16).max


def _steps(words: Term, scales: Term) -> tuple[int, int]:
    """The number of blocks, and the words in each."""
    return scales.shape[0], words.shape[0] // scales.shape[0]


def _word_at(elements: Elements, a: Term, row: Index, step: Index) -> Value:
    """Four bytes of a row, in one load if they lie side by side."""
    byte = Var.fresh(WORD)
    read = elements.at(a, (row, step + byte.index))
    if isinstance(read, Load) and not read.conditions and read.index.stride(byte) == 1:
        return WordLoad(read.buffer, read.index - byte.index, ())
    codes = (convert(INT32, convert(UINT8, elements.at(a, (row, step + i)))) for i in range(WORD))
    placed = (apply(Fn.SHL, code, literal(8 * i, INT32)) for i, code in enumerate(codes))
    return reduce(lambda low, high: apply(Fn.OR, low, high), placed)


def _packed_parts(
    parts: Sequence[Term], factors: Factors, step: Index, block: Index
) -> tuple[tuple[Panels, ...], list[Value]]:
    """The panels of words, scales and zero points, and an element of each."""
    panels, values = list[Panels](), list[Value]()
    for part, at in zip(parts, (step, block, block), strict=True):
        if isinstance(part.op, ops.Scalar) and values:
            values.append(literal(part.op.value, part.dtype))
        else:
            panels.append(Panels(part, factors.tile.columns))
            values.append(panels[-1].read((), at, factors.axes[-1].index))
    return tuple(panels), values
