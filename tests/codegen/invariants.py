"""What must hold of every scheduled kernel."""

from tensoregg.codegen.loops.affine import Lane
from tensoregg.codegen.loops.statements import Assign, Body, Branch, Loop, parts_of, values_in
from tensoregg.codegen.loops.values import Across, Apply, Convert, Load, Register, variables_in
from tensoregg.codegen.schedule.kernels import Routine
from tensoregg.machine.machine import Machine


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
