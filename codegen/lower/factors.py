"""A contraction as a product of matrices, and the layout in which its microkernel reads the second.

That layout is panel by panel, in one stream. Packing is a term like any other, so weights are
packed at compile time by constant folding, and other operands by a map that inlines their
producers.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, replace

import numpy as np

from tensoregg.codegen.loops.affine import Index, Var, flatten, loops_over
from tensoregg.codegen.loops.sizes import typical
from tensoregg.codegen.loops.values import Buffer, Convert, Load, Value, WordLoad, convert
from tensoregg.codegen.lower.elements import Elements, Indices
from tensoregg.ir import Term, build, ops
from tensoregg.ir.bytewise import WORD, byte_factors
from tensoregg.ir.dims import likely
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import Tile, choose_tile, pays_to_pack

# Packing `w.T` transposes it, which takes as long as dot products with this many rows.
MAX_DOT_PRODUCT_ROWS = 8


@dataclass(frozen=True, kw_only=True)
class Factors:
    axes: tuple[Var, ...]
    """The loops over the result. The last runs along the columns."""
    indices: Indices
    """The element of the contraction that those loops are at."""
    inner: tuple[Var, ...]
    first: Value
    second: Value
    """With `panels`, a load at the right index, from a buffer that stands in for theirs."""
    tile: Tile
    bytewise: tuple[np.dtype, np.dtype] | None
    is_folded: bool
    """Whether the second operand is known at compile time, and so is packed then."""
    panels: Term | None = None


def factorize(
    contraction: Term, elements: Elements, constants: Container[Buffer], machine: Machine
) -> Factors | None:
    """The factors for register tiles; None if dot products would be faster."""
    matrices, summed = _as_matrices(contraction, elements.buffers), contraction.traits.summed
    *batches, depth, columns = matrices.shape
    rows = contraction.size // (columns * math.prod(batches))
    axes, indices, batch = _result_loops(contraction, matrices)
    inner, steps = loops_over(summed)
    first = elements.first_factor(contraction, indices, steps)
    second = elements.at(matrices, (*batch, flatten(steps, summed), axes[-1].index))
    # A load from a constant may still depend on an input, through a gather's positions.
    is_folded = matrices.is_known and isinstance(second, Load) and second.buffer in constants
    bytewise = _byte_dtypes(contraction, first, steps[-1])
    if bytewise:
        inner, first = _first_in_words(contraction, indices, bytewise[0], elements)
        matrices = matrices.astype(bytewise[1])
    elif not is_folded and _suits_dot_products(second, inner, rows):
        return None
    splits = bytewise is not None and bytewise[0].kind + bytewise[1].kind not in machine.byte_dots
    tile = choose_tile(rows, columns, contraction.dtype.itemsize, machine, splits_bytes=splits)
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
    nbytes = depth * columns * matrices.dtype.itemsize
    must_pack = is_folded or bytewise or not _lies_in_rows(second, axes[-1])
    if must_pack or pays_to_pack(typical(rows), typical(columns), typical(nbytes), tile, machine):
        return _with_panels(factors, matrices, batch)
    return factors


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


def _suits_dot_products(second: Value, inner: tuple[Var, ...], rows: int) -> bool:
    """Whether there are few rows, and each column lies contiguous in memory."""
    along_depth = isinstance(second, Load) and any(second.index.stride(v) == 1 for v in inner[-1:])
    return along_depth and likely(rows <= MAX_DOT_PRODUCT_ROWS)


def _with_panels(factors: Factors, matrices: Term, batch: Indices) -> Factors:
    """The factors with the second read from a packed copy of `matrices`."""
    kind = WordLoad if factors.bytewise else Load
    column, width = factors.axes[-1].index, factors.tile.columns
    panels = _packed(matrices, width, kind.span)
    depth = flatten([var.index for var in factors.inner], [var.extent for var in factors.inner])
    at = flatten((*batch, column // width, depth, column % width, Index.of(0)), panels.shape)
    return replace(factors, second=kind(Buffer(panels.dtype, panels.size), at, ()), panels=panels)


def _packed(matrices: Term, width: int, word: int) -> Term:
    """[*batch, depth, columns] as [*batch, panels, depth / word, width, word], zero-padded."""
    *batch, depth, columns = matrices.shape
    panels, none = (columns + width - 1) // width, [0] * (len(batch) + 1)
    padded = build.pad(matrices, [*none, 0], [*none, panels * width - columns])
    split = padded.reshape((*batch, depth // word, word, panels, width))
    return split.transpose((*range(len(batch)), -2, -4, -1, -3))
