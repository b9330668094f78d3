"""Checks on scheduled kernels."""

from functools import lru_cache

from tensoregg.codegen.loops.affine import Index, Lane
from tensoregg.codegen.loops.statements import (
    Assign,
    Body,
    Branch,
    Loop,
    Store,
    flattened,
    parts_of,
    values_in,
)
from tensoregg.codegen.loops.values import Across, Apply, Convert, Load, Register, variables_in
from tensoregg.codegen.schedule.kernels import Routine
from tensoregg.codegen.simd.memory import MAX_SHUFFLED_STRIDE
from tensoregg.machine.machine import Machine


@lru_cache(maxsize=64)
def inner_width(routine: Routine) -> int:
    """The fewest lanes in any innermost loop. Lanes that move one by one count as one."""
    loops = [s for s in flattened(routine.body) if isinstance(s, Loop)]
    innermost = [s.body for s in loops if not any(isinstance(i, Loop) for i in flattened(s.body))]
    widths = []
    for body in innermost or [routine.body]:
        statements = list(flattened(body))
        widths += [s.register.width for s in statements if isinstance(s, Assign)]
        widths += [_moved_together(s.index) for s in statements if isinstance(s, Store)]
        loads = (v for v in values_in(body) if isinstance(v, Load) and v.index.lane)
        widths += [_moved_together(read.index) for read in loads]
    return min(widths, default=1)


def _moved_together(index: Index) -> int:
    lane = index.lane
    stride = lane and index.stride(lane)
    return lane.width if lane and stride and abs(stride) <= MAX_SHUFFLED_STRIDE else 1


def validate(routine: Routine, machine: Machine) -> None:
    """Asserts that variables and registers are in scope, and that every vector fits the machine."""
    _check_scope(routine.body, {routine.part.serial}, set())
    for value in values_in(routine.body):
        widths = {operand.lanes for operand in value.operands} - {1}
        assert len(widths) <= 1, f"{value} mixes vectors of {widths} lanes"
        if isinstance(value, Load | Apply | Convert | Across):
            widest = max(part.dtype.itemsize for part in (value, *value.operands))
            assert value.lanes * widest <= machine.vector_bytes, f"{value} fits no register"


def _check_scope(body: Body, bound: set[int], registers: set[Register]) -> None:
    registers = set(registers)
    for statement in body:
        used = {v.serial for v in variables_in(*parts_of(statement)) if not isinstance(v, Lane)}
        assert used <= bound, f"{used - bound} used outside its loop"
        match statement:
            case Loop():
                _check_scope(statement.body, bound | {statement.var.serial}, registers)
            case Branch():
                _check_scope(statement.then, bound, registers)
                _check_scope(statement.otherwise, bound, registers)
            case _:
                read = {v for v in values_in([statement]) if isinstance(v, Register)}
                assert read <= registers, f"{read - registers} read before it is assigned"
                if isinstance(statement, Assign):
                    registers.add(statement.register)
