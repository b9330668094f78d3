"""The part that each operator plays in a kernel."""

from tensoregg.ir import ops
from tensoregg.ir.traits import Role as Role
from tensoregg.ir.types import TensorType


def keeps_rows(op: ops.Op, operand: TensorType) -> bool:
    is_view = isinstance(op, ops.Reshape | ops.Transpose)
    return is_view and op.traits(op.infer(operand), operand).keeps_rows
