"""Chooses the loop that a nest's vectors run along, and their width."""

import math
from dataclasses import replace

from tensoregg.codegen.loops.affine import Var
from tensoregg.codegen.loops.sizes import ample
from tensoregg.codegen.loops.statements import Store
from tensoregg.codegen.loops.values import Apply, Literal, Load, Register, Value
from tensoregg.codegen.lower.nests import (
    Calling,
    Contraction,
    Finding,
    Nest,
    Ordering,
    Reduction,
    Searching,
    Sorting,
)
from tensoregg.codegen.schedule.estimate import compute_cycles, extents_of
from tensoregg.codegen.schedule.turning import DIRECT_STRIDES, crosswise
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.tiles import vector_width

# In instructions: a vector from a stride of 2 or -1, or from a transposed tile; a sum across lanes.
SHUFFLED_ACCESS_WORK, ACROSS_WORK = 4, 12
# For each lane that moves by itself: at a fixed stride, or at an index of its own.
STRIDED_LANE_WORK, INDEXED_LANE_WORK = 2, 4
# A core issues twice as many scalar integer instructions as vector ones.
SCALAR_INTEGER_SHARE = 0.5
# For each element of a sort, and each halving of its row.
SORT_LEVEL_WORK = 1


def choose_lane(nest: Nest, machine: Machine) -> Nest:
    """The nest with the lane that takes the fewest instructions; of equals, the innermost."""
    if isinstance(nest, Contraction | Ordering | Finding | Calling):
        return _with_work(nest, machine)
    candidates = [*nest.axes, *(nest.inner if isinstance(nest, Reduction) else ())]
    options = [
        replace(nest, lane=var, width=vector_width(var.extent, widest(nest, var), machine))
        for var in reversed(candidates)
    ]
    extents = extents_of(nest, ample)
    priced = (_with_work(option, machine) for option in (*options, nest))
    return min(priced, key=lambda option: compute_cycles(option, machine, extents))


def _with_work(nest: Nest, machine: Machine) -> Nest:
    work = sum(_access_work(nest, access) for access in nest.accesses)
    work += sum(_arithmetic_work(value) for value in nest.values) + bool(nest.inner)
    if isinstance(nest, Sorting):
        work += SORT_LEVEL_WORK * math.log2(math.prod(ample(v.extent) for v in nest.inner) + 1)
    if isinstance(nest, Searching):
        work *= nest.loads[0].dtype.itemsize / machine.vector_bytes
    is_of_integers = not any(is_float(value.dtype) for value in nest.values)
    if isinstance(nest, Reduction) and nest.lane is None and is_of_integers:
        work *= SCALAR_INTEGER_SHARE
    if nest.lane in nest.inner:
        extents = extents_of(nest, ample)
        steps = math.prod(
            ceil_div(extents[v], nest.width if v is nest.lane else 1) for v in nest.inner
        )
        work += ACROSS_WORK / steps
    return replace(nest, work=work)


def widest(nest: Nest, var: Var | None) -> int:
    """The size of the widest element that is a vector when vectors run along `var`."""
    vectors: set[Value] = set()
    for value in nest.values:
        follows = any(operand in vectors for operand in value.operands)
        if follows or var in value.variables or isinstance(value, Register):
            vectors.add(value)
    spread = (operand for value in vectors for operand in (value, *value.operands))
    return max([nest.result.dtype.itemsize, *(value.dtype.itemsize for value in spread)])


def _access_work(nest: Nest, access: Load | Store) -> float:
    is_inner = not nest.inner or not access.index.variables.isdisjoint(nest.inner)
    frequency = 1 if is_inner else 1 / max(1, ample(math.prod(var.extent for var in nest.inner)))
    stride = access.index.stride(nest.lane) if nest.lane else 0
    if stride in (0, 1):
        return frequency
    if isinstance(access, Load) and (stride in DIRECT_STRIDES or crosswise(nest, access)):
        return frequency * SHUFFLED_ACCESS_WORK
    lanes = min(nest.width, ample(nest.lane.extent) if nest.lane else 1)
    return frequency * lanes * (INDEXED_LANE_WORK if stride is None else STRIDED_LANE_WORK)


def _arithmetic_work(value: Value) -> int:
    if isinstance(value, Apply):
        return value.fn.work
    return 0 if isinstance(value, Load | Literal | Register) else 1
