"""Indices that lie within their axis by construction, and so need no check."""

from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dims import proved
from tensoregg.ir.dtypes import INT64


def lies_within(indices: Term, extent: int) -> bool:
    """Whether every element is in [0, extent), whatever the data."""
    while isinstance(indices.op, ops.Reshape):
        indices = indices.args[0]
    match indices.op:
        case ops.Position(checked):
            return checked == extent
        case ops.Nonzero(count):
            return proved(count <= indices.args[0].size) and proved(indices.args[0].size <= extent)
        case ops.Sort(axis, positions=True) | ops.Partition(axis, positions=True):
            return proved(indices.shape[axis] <= extent)
        case ops.Map(Fn.MIN) if indices.dtype == INT64:
            return any(
                _is_between(bound, 0, extent - 1) and _is_raised_to_zero(other)
                for other, bound in (indices.args, indices.args[::-1])
            )
    return False


def _is_raised_to_zero(x: Term) -> bool:
    return x.op == ops.Map(Fn.MAX) and any(_is_between(bound, 0, 0) for bound in x.args)


def _is_between(x: Term, low: int, high: int) -> bool:
    """Whether `x` is a literal or a size in [low, high]."""
    while isinstance(x.op, ops.Reshape | ops.Broadcast):
        x = x.args[0]
    if not isinstance(x.op, ops.Scalar | ops.Size):
        return False
    value = x.op.value if isinstance(x.op, ops.Size) else int(x.op.value)
    return proved(value >= low) and proved(value <= high)
