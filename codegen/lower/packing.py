"""The layout in which a microkernel reads its second operand: panel by panel, in one stream.

Packing is a term like any other, so weights are packed at compile time by constant folding, and
other operands by a map kernel that inlines their producers.
"""

from collections.abc import Container

from tensoregg.codegen.loops.affine import Index, Var, flatten
from tensoregg.codegen.loops.values import Load, Value
from tensoregg.codegen.tiles import Tile
from tensoregg.ir import Term, build, ops
from tensoregg.ir.machine import Machine
from tensoregg.ir.types import ceil_div


def as_matrices(contraction: Term, stored: Container[Term]) -> Term:
    """The second operand as [*batch, depth, columns]. A batch extent of one serves every batch."""
    w = contraction.args[1]
    if isinstance(op := contraction.op, ops.Conv):
        filters = w if op.channels_last else w.transpose((*range(2, w.ndim), 1, 0))
        columns = filters.shape[-1] // op.groups
        return filters.reshape((-1, op.groups, columns)).moveaxis(1, 0)
    is_repeated = isinstance(w.op, ops.Broadcast) and w.args[0].shape[-2:] == w.shape[-2:]
    return w.args[0] if is_repeated and w not in stored else w


def pack(matrices: Term, width: int) -> Term:
    """[*batch, depth, columns] as [*batch, panels, depth, width], padded with zeros."""
    *leading, columns = matrices.shape
    panels, none = ceil_div(columns, width), [0] * len(leading)
    padded = build.pad(matrices, [*none, 0], [*none, panels * width - columns])
    return padded.reshape((*leading, panels, width)).moveaxis(-2, -3)


def packed_offset(panels: Term, batch: tuple[Index, ...], depth: Index, column: Index) -> Index:
    width = panels.shape[-1]
    return flatten((*batch, column // width, depth, column % width), panels.shape)


def pays_to_pack(
    element: Value, column: Var, matrices: Term, rows: int, tile: Tile, machine: Machine
) -> bool:
    """Whether a copy costs less than reading an operand where it lies, once for each row tile."""
    if not isinstance(element, Load) or element.conditions or element.index.stride(column) != 1:
        return True
    depth, columns = matrices.shape[-2:]
    is_small = depth * columns * matrices.dtype.itemsize <= machine.l1_bytes // 2
    return rows > tile.rows and columns > tile.columns and not is_small
