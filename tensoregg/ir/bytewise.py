"""Contractions of 8-bit factors, which the term language spells as int32 on casts."""

from tensoregg.errors import ShapeError
from tensoregg.ir import ops
from tensoregg.ir.dtypes import INT8, INT32, UINT8
from tensoregg.ir.term import Term

# The bytes whose products one lane sums in a step.
WORD = 4

_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Windows, ops.Gather)


def as_bytes(term: Term) -> Term | None:
    """The int8 or uint8 term that `term` is a cast of, with any views in between."""
    views = []
    while isinstance(term.op, _VIEWS):
        views.append(term)
        term = term.args[0]
    if term.op != ops.Cast(INT32) or term.args[0].dtype not in (INT8, UINT8):
        return None
    narrow = term.args[0]
    try:
        for view in reversed(views):
            narrow = Term(view.op, narrow, *view.args[1:])
    except ShapeError:  # a twin for pricing, at hints that its program does not take
        return None
    return narrow


def byte_factors(term: Term) -> tuple[Term, Term] | None:
    """The 8-bit operands of a matmul or a channels-last convolution, if both are such."""
    op = term.op
    if not (isinstance(op, ops.MatMul) or (isinstance(op, ops.Conv) and op.channels_last)):
        return None
    a, b = map(as_bytes, term.args)
    return None if a is None or b is None else (a, b)
