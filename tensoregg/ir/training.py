"""Tells constants that were learned from those that someone chose.

A sum of products with chosen weights, such as a mask, a stencil or a selection, is often exact.
With learned weights only its zeros are, and after a learned bias nothing is.
"""

from weakref import WeakKeyDictionary

import numpy as np

from tensoregg.ir import ops
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.graph import postorder
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Role

# Learned weights are at least so many, and have at least so many magnitudes among them.
MIN_WEIGHTS, MIN_MAGNITUDES = 16, 8
# Chosen numbers are often multiples of this, and their products are then exact.
ROUND = 2.0**-8
# A sample is a few runs of elements, since the rest of a large constant may not be in memory.
RUNS, RUN_LENGTH = 4, 256

_learned_elements: WeakKeyDictionary[Term, int] = WeakKeyDictionary()


def are_learned_weights(c: Term) -> bool:
    return c.is_constant and _count_learned(c) >= MIN_WEIGHTS


def is_learned_layer(term: Term) -> bool:
    """Whether it adds a learned bias to a product with learned weights, or divides such a sum.

    That is how a quantized network rescales a layer.
    """
    if term.op == ops.Map(Fn.DIV) and term.args[1].is_constant:
        term = term.args[0]
    if not isinstance(term.op, ops.Map) or term.op.fn not in (Fn.ADD, Fn.SUB):
        return False
    x, bias = sorted(term.args, key=lambda arg: arg.is_constant)
    if x.is_constant or not bias.is_constant or not _count_learned(bias):
        return False
    has_gains = False
    while _is_affine(x):
        is_learned = any(map(are_learned_weights, x.args))
        if is_learned and isinstance(x.op, ops.MatMul | ops.Conv):
            return True
        # Gains alone may be a table of units, unless they follow a normalization.
        if len(varying := [arg for arg in x.args if not arg.is_constant]) > 1:
            return has_gains and any(map(_is_root, varying))
        has_gains, x = has_gains or is_learned, varying[0]
    return False


def _is_root(term: Term) -> bool:
    """Whether it is a root, or its reciprocal, give or take constants, as a deviation is."""
    while not (isinstance(term.op, ops.Map) and term.op.fn in (Fn.SQRT, Fn.POW)):
        varying = [arg for arg in term.args if not arg.is_constant]
        is_step = isinstance(term.op, ops.Map | ops.Cast) or term.traits.role is Role.VIEW
        if not is_step or len(varying) != 1:
            return False
        (term,) = varying
    return True


def _is_affine(term: Term) -> bool:
    """Whether it is a step that rules or front ends put between a layer's weights and its bias."""
    if isinstance(term.op, ops.Map):
        return term.op.fn in (Fn.MUL, Fn.DIV)
    views = ops.Reshape | ops.Transpose | ops.Slice
    return isinstance(term.op, views | ops.Cast | ops.Combine | ops.MatMul | ops.Conv)


def _count_learned(c: Term) -> int:
    """The size of the largest learned array that the constant is made from."""
    if c not in _learned_elements:
        terms = postorder([c])
        is_scaled = any(term.op == ops.Map(Fn.MUL) for term in terms)
        arrays = (term.op.data for term in terms if isinstance(term.op, ops.Constant))
        sizes = (data.size for data in arrays if _is_irregular(data, is_scaled=is_scaled))
        _learned_elements[c] = max(sizes, default=0)
    return _learned_elements[c]


def _is_irregular(data: np.ndarray, *, is_scaled: bool) -> bool:
    """Quantized weights are whole numbers until they are scaled."""
    if data.size < 2:
        return False
    flat = data.reshape(-1)
    step = max(RUN_LENGTH, flat.size // RUNS)
    runs = [flat[start : start + RUN_LENGTH] for start in range(0, flat.size, step)]
    sample = abs(np.concatenate(runs).astype(np.float64))
    magnitudes = np.unique(sample[np.isfinite(sample) & (sample > 0)])
    is_round = not (magnitudes % ROUND).any() and not (is_scaled and data.dtype.kind in "iu")
    return not is_round and magnitudes.size >= min(MIN_MAGNITUDES, data.size)
