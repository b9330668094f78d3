"""The operands that a contraction reads in fewer bits than it computes in.

Terms spell such an operand by what widens it: a cast, or a `Dequantize`. Cost, fusion and code
generation all ask here what lies under it, so that what is priced is what is stored.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from tensoregg.errors import Error
from tensoregg.ir import ops
from tensoregg.ir.dtypes import FLOAT32, INT8, INT32, UINT8, is_narrow, named
from tensoregg.ir.graph import postorder
from tensoregg.ir.ops.quantized import BlockMatMul, Dequantize
from tensoregg.ir.term import Term
from tensoregg.support import cold

# In the order of preference: the first is the cheaper to test for.
NARROW_FLOATS = ("bfloat16", "float16")
# By the type that a contraction computes in, the types that its factors may be stored in.
STORED_AS = {INT32: ("int8", "uint8"), FLOAT32: ("int8", "uint8", *NARROW_FLOATS)}
# Fewer weights stay in cache as floats, where decoding them would only take time.
MIN_ENCODED = 1 << 16
# More kinds of dot product, which `codegen/simd/dots.py` describes.
IN_HALVES, OF_HALVES, IN_PAIRS = "in_halves", "of_halves", "up"

_VIEWS = (ops.Reshape, ops.Transpose, ops.Slice, ops.Broadcast, ops.Windows, ops.Gather)
# The elements that are tested at once. Most weights that do not fit fail among the first.
_RUN = 1 << 14
_fitting: WeakKeyDictionary[Term, dict[str, bool]] = WeakKeyDictionary()


class Encoded(NamedTuple):
    parts: tuple[Term, ...]
    """The narrow elements; or the words, the scales and the zero points."""
    blocks: Dequantize | None = None
    depth_axis: int = 0
    """The axis along which its blocks lie."""
    rounded: np.dtype | None = None
    """The narrow float that its decoded blocks are rounded to."""

    @property
    def nbytes(self) -> int:
        return sum(x.type.nbytes for x in self.parts if not isinstance(x.op, ops.Scalar))


def as_bytes(term: Term) -> Term | None:
    """The int8 or uint8 term that the int32 `term` is a cast of, with any views in between."""
    found = _encoded(term) if term.dtype == INT32 else None
    return found.parts[0] if found and found.parts[0].dtype in (INT8, UINT8) else None


def byte_factors(term: Term) -> tuple[Term, Term] | None:
    """The 8-bit operands of a matmul or a channels-last convolution, if both are such."""
    op = term.op
    if not (isinstance(op, ops.MatMul) or (isinstance(op, ops.Conv) and op.channels_last)):
        return None
    a, b = map(as_bytes, term.args)
    return None if a is None or b is None else (a, b)


def byte_kinds(term: Term) -> str | None:
    """For a product of bytes, each factor's kind: "i" or "u", or "s" for small codes below 16."""
    if isinstance(term.op, BlockMatMul):
        return "iu" if term.op.bits == 8 else "is"
    factors = byte_factors(term)
    return factors and "".join(x.dtype.kind for x in factors)


def narrow_weights(term: Term) -> Encoded | None:
    """What a microkernel would decode into the float constant `term`, if it stays narrow."""
    is_large = term.is_known and term.size >= MIN_ENCODED
    return _encoded(term) if is_large and (term.dtype == FLOAT32 or is_narrow(term.dtype)) else None


def narrowest(term: Term) -> Term:
    """A float32 constant in a narrower float that holds all its bits; failing that, as it is.

    Only data are asked about, under any views: arithmetic on weights is not evaluated.
    """
    if term.dtype != FLOAT32 or not term.is_known:
        return term
    moves = (*_VIEWS, ops.Concat)
    parts = postorder([term], lambda x: x.dtype != FLOAT32 or not isinstance(x.op, moves))
    data = [x for x in parts if x.dtype == FLOAT32 and not isinstance(x.op, moves)]
    fitting = (name for name in NARROW_FLOATS if all(_fits(x, name) for x in data))
    return next((term.astype(named(name)) for name in fitting), term)


def _fits(term: Term, name: str) -> bool:
    if not isinstance(term.op, ops.Constant):
        return False
    if name not in (known := _fitting.setdefault(term, {})):
        cold.about_to_read(term.type.nbytes)
        flat = term.op.data.reshape(-1)
        runs = (flat[start : start + _RUN] for start in range(0, flat.size, _RUN))
        with np.errstate(all="ignore"):
            pairs = ((run, run.astype(named(name)).astype(FLOAT32)) for run in runs)
            known[name] = all(a.tobytes() == b.tobytes() for a, b in pairs)
    return known[name]


def _encoded(term: Term) -> Encoded | None:
    found: dict[Term, Encoded | None] = {}
    for part in postorder([term], lambda part: not _passes_through(part)):
        try:
            found[part] = _from_operands(part, [found.get(arg) for arg in part.args])
        except Error:  # a twin for pricing, at hints that its program does not take
            return None
    return found[term]


def _passes_through(term: Term) -> bool:
    if isinstance(term.op, ops.Cast):
        return term.is_constant
    return isinstance(term.op, _VIEWS) or (isinstance(term.op, ops.Concat) and term.is_constant)


def _from_operands(term: Term, operands: list[Encoded | None]) -> Encoded | None:
    op, x = term.op, next(iter(operands), None)
    match op:
        case Dequantize():
            return Encoded(term.args, op)
        case ops.Cast(dtype) if x and x.blocks and is_narrow(dtype) and x.rounded is None:
            return x._replace(rounded=dtype)
        case ops.Cast(dtype) if x and x.blocks and dtype == FLOAT32:
            return x
        case ops.Cast(dtype) if term.args[0].dtype.name in STORED_AS.get(dtype, ()):
            return Encoded(term.args)
        case ops.Concat():
            return _joined(op, operands)
        case ops.Transpose((1, 0)) if x and x.blocks:
            turned = tuple(Term(op, part) for part in x.parts)
            return x._replace(parts=turned, depth_axis=1 - x.depth_axis)
        case _ if isinstance(op, _VIEWS) and x and not x.blocks:
            return Encoded((Term(op, x.parts[0], *term.args[1:]),))
    return None


def _joined(op: ops.Concat, operands: list[Encoded | None]) -> Encoded | None:
    """Matrices side by side, if they are encoded alike."""
    pieces = [x for x in operands if x]
    kinds = {(x[1:], *(part.dtype for part in x.parts)) for x in pieces}
    if len(pieces) < len(operands) or len(kinds) != 1:
        return None
    if (first := pieces[0]).blocks and op.axis == first.depth_axis:
        return None
    columns = zip(*(x.parts for x in pieces), strict=True)
    return first._replace(parts=tuple(Term(op, *parts) for parts in columns))
