"""Cuts a map that joins differently laid out parts into boxes, each with vectors of its own."""

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.values import Load
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.lanes import choose_lane
from tensoregg.codegen.schedule.turning import DIRECT_STRIDES
from tensoregg.ir.dims import is_static
from tensoregg.machine.machine import Machine

# Each box has code of its own, which so few elements do not repay.
MAX_REGIONS, MIN_REGION_SIZE = 24, 512


def regions(nest: Nest, machine: Machine) -> list[Nest]:
    """Nests that do the map's work between them. Each chooses among no transposed parts."""
    most, done, pending = min(MAX_REGIONS, _size(nest) // MIN_REGION_SIZE), list[Nest](), [nest]
    while pending and len(done) + len(pending) <= most:
        if halves := _halves(box := pending.pop()):
            pending += reversed(halves)
        else:
            done.append(box)
    return [nest] if pending or len(done) < 2 else [choose_lane(box, machine) for box in done]


def _size(nest: Nest) -> int:
    return nest.result.size if nest.is_static and not nest.has_lookups else 0


def _halves(nest: Nest) -> list[Nest]:
    """The nest on each side of its outermost choice, if one of its parts is transposed."""
    parts = [read for read in nest.loads if read.conditions]
    if len({read.conditions for read in parts}) < 2 or not any(_is_turned(x, nest) for x in parts):
        return []
    for guard in nest.guards:
        axis = next((var for var in nest.axes if guard.index is var.index), None)
        edges = [guard.start, guard.stop]
        if (
            axis
            and is_static(edges)
            and (edge := next((e for e in edges if 0 < e < axis.extent), 0))
        ):
            return [_within(nest, axis, 0, edge), _within(nest, axis, edge, axis.extent)]
    return []


def _is_turned(read: Load, nest: Nest) -> bool:
    *outer, last = (read.index.stride(var) for var in nest.axes or [Var.fresh(1)])
    return last not in DIRECT_STRIDES and 1 in outer


def _within(nest: Nest, axis: Var, start: int, stop: int) -> Nest:
    part = Var.fresh(stop - start)
    return nest.rebound({axis: part.index + start}, {axis: [part] if part.extent != 1 else []})
