"""A table whose elements a product also holds, as a tied embedding does, is read from its panels.

Models spell the tie in many ways, or store two copies, so it is found by the elements' values.
"""

from typing import NamedTuple

import numpy as np

from tensoregg.codegen.loops.affine import Index
from tensoregg.codegen.loops.values import Buffer, Load, Value, convert
from tensoregg.codegen.lower.elements import Elements
from tensoregg.codegen.lower.factors import factorize
from tensoregg.codegen.lower.panels import Panels
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.fusion import role_of
from tensoregg.ir.interpreter import value_of
from tensoregg.ir.traits import Role
from tensoregg.machine.machine import Machine

# A smaller table is not worth the comparison, nor its slower look-ups.
MIN_TIED = 1 << 12
# The rows that are compared at once.
_ROWS = 256


class Tie(NamedTuple):
    """The rows of a table are the columns of `panels`."""

    panels: Panels
    dtype: np.dtype

    def read(self, buffer: Buffer, wanted: Load) -> Value:
        """What `wanted` would load of the table, from the panels in `buffer`."""
        depth = self.panels.matrices.shape[0]
        at: Index = self.panels.read((), wanted.index % depth, wanted.index // depth).index
        return convert(self.dtype, wanted.moved(buffer, at, wanted.conditions))


def ties(graph: Graph, folded: set[Term], machine: Machine) -> dict[Term, Tie]:
    live = [term for term in graph.terms if term not in folded]
    others = {x for term in live if not _is_look_up(term) for x in term.args}
    tables = {term.args[0] for term in live if _is_look_up(term)} & (folded - others)
    large = [table for table in tables if table.ndim == 2 and table.size >= MIN_TIED]
    products = [t for t in live if role_of(t) is Role.TILED and t.ndim == 2 and t.args[1].is_known]
    return {
        table: Tie(panels, table.dtype)
        for table in large
        for product in products
        if product.shape[1] == table.shape[0]
        for panels in _panels_of(product, machine)
        if panels.span == 1 and _holds(panels.matrices.mT, table)
    }


def _is_look_up(term: Term) -> bool:
    return term.op == ops.Gather(0)


def _panels_of(product: Term, machine: Machine) -> tuple[Panels, ...]:
    buffers = {arg: Buffer(arg.dtype, arg.size) for arg in product.args}
    factors = factorize(product, Elements(buffers, ()), [buffers[product.args[1]]], machine)
    return factors.panels if factors and factors.is_folded else ()


def _holds(rows: Term, table: Term) -> bool:
    """Whether the elements of `rows`, in the table's dtype, have the bits of the table's."""
    is_alike = rows.dtype == table.dtype or (is_float(rows.dtype) and is_float(table.dtype))
    if rows.shape != table.shape or not is_alike:
        return False
    ours, theirs, bits = value_of(rows), value_of(table), f"u{table.dtype.itemsize}"
    runs = (slice(start, start + _ROWS) for start in range(0, len(ours), _ROWS))
    return all(
        np.array_equal(ours[run].astype(table.dtype).view(bits), theirs[run].view(bits))
        for run in runs
    )
