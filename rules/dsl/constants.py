"""What a rule may ask about a constant, answered from its structure wherever that is enough.

Weights are large and most rewrites of them lose on cost, so they are not evaluated here.
"""

import math
from weakref import WeakKeyDictionary

import numpy as np

from tensoregg.errors import OutOfRangeError, RuleError
from tensoregg.ir import Fn, Term, interpreter, ops, postorder, scalar
from tensoregg.ir.build import constant
from tensoregg.ir.dtypes import INT8, UINT8, is_float, is_narrow
from tensoregg.ir.spans import Span
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import axis_groups
from tensoregg.rules.dsl.shapes import picked

# Evaluating this many elements takes microseconds, and it covers any vector of channels.
SMALL = 2**14
# A computed constant this large, such as a grid of indices, may never be meant to exist in memory.
HUGE = 2**26
# The first few elements show that most weights are not uniform.
_GLANCE = 64

_ELEMENTWISE = (ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Map, ops.Cast)
# None stands for the term itself, which its own entry would keep alive.
_cores: WeakKeyDictionary[Term, Term | None] = WeakKeyDictionary()
_peaks: WeakKeyDictionary[Term, float] = WeakKeyDictionary()


def value_of(c: Term) -> np.ndarray:
    """The elements of a constant."""
    if not c.is_constant:
        raise RuleError(f"{c.type} depends on an input, so it has no value. Annotate it Constant.")
    return np.broadcast_to(interpreter.value_of(compact(c)), c.shape)


def number_of(s: Term) -> int | float:
    """The one value of a scalar."""
    if not isinstance(s.op, ops.Scalar):
        raise RuleError(f"{s.type} is not known to hold one number. Annotate it Scalar.")
    return s.op.value.item()


def compact(c: Term) -> Term:
    """The constant `c` with extent one on each axis along which it is only repeated."""
    if c not in _cores:
        for term in postorder([c], lambda t: t in _cores or not isinstance(t.op, _ELEMENTWISE)):
            if term not in _cores:
                core = _core(term, [_cores.get(arg) or arg for arg in term.args])
                _cores[term] = None if core is term else core
    return _cores[c] or c


def unrepeated(x: Term) -> Term:
    """The same for any term whose making is known, as in the phase "plan"."""
    return compact(x) if x.is_constant else x.args[0] if isinstance(x.op, ops.Broadcast) else x


def as_scalar(c: Term) -> Term | None:
    """The scalar that equals the constant `c`, if all its elements have the same bits."""
    core = compact(c)
    if core.size == 0:
        return scalar(0, c.dtype, c.shape)
    if not _is_cheap(core) and not all(map(_may_be_uniform, postorder([core]))):
        return None
    values = _evaluated(core)
    if values is None or not _is_uniform(values):
        return None
    return Term(ops.Scalar.of(values.flat[0], c.shape))


def normalized(c: Term) -> Term:
    """One spelling for the constants that rules reach by different routes."""
    core = compact(c)
    if _is_cheap(core) and (values := _evaluated(core)) is not None:
        if values.size and _is_uniform(values):
            return Term(ops.Scalar.of(values.flat[0], c.shape))
        # Quantized weights keep their spelling, which is how a product knows that they are bytes.
        if not any(map(_widens_bytes, _elementwise_terms(core))):
            core = constant(values)
    return core.broadcast_to(c.shape)


def peak(c: Term) -> float:
    """The largest magnitude in the constant `c`; for a large product or sum, a bound on it."""
    if (core := compact(c)) not in _peaks:
        for term in postorder([core], lambda t: t in _peaks or _is_cheap_leaf(t)):
            if term not in _peaks:
                _peaks[term] = _peak(term)
    return _peaks[core]


def _elementwise_terms(c: Term) -> list[Term]:
    return postorder([c], lambda term: not isinstance(term.op, _ELEMENTWISE))


def _core(term: Term, cores: list[Term]) -> Term:
    match term.op:
        case ops.Scalar() as number:
            return Term(ops.Scalar.of(number.value, tuple(int(n != 0) for n in term.shape)))
        case ops.Broadcast():
            return cores[0]
        case ops.Map() | ops.Cast():
            shape = common_shape(*(core.shape for core in cores))
            return Term(term.op, *(core.broadcast_to(shape) for core in cores))
        case ops.Transpose(order):
            return _transposed(cores[0], order)
        case ops.Slice() as op:
            axes = zip(cores[0].shape, op.spans, strict=True)
            return cores[0].select(Span(n) if n <= 1 else span for n, span in axes)
        case ops.Reshape(shape) if term.size != 0:
            return _reshaped_core(cores[0], term.args[0].shape, shape)
    return term


def _transposed(core: Term, order: tuple[int, ...]) -> Term:
    narrow = core.args[0] if _widens_bytes(core) else core
    if isinstance(inner := narrow.op, ops.Transpose):
        narrow, order = narrow.args[0], picked(inner.permutation, order)
    return narrow.transpose(order).astype(core.dtype)


def _reshaped_core(core: Term, old: tuple[int, ...], new: tuple[int, ...]) -> Term:
    before, after = [1] * len(old), [1] * len(new)
    for ours, theirs in axis_groups(old, new):
        if any(core.shape[axis] > 1 for axis in ours):
            before[ours[0] : ours[-1] + 1] = old[ours[0] : ours[-1] + 1]
            after[theirs[0] : theirs[-1] + 1] = new[theirs[0] : theirs[-1] + 1]
    core = core.broadcast_to(before)
    narrow = core.args[0] if _widens_bytes(core) else core
    narrow = narrow.args[0] if isinstance(narrow.op, ops.Reshape) else narrow
    return narrow.reshape(after).astype(core.dtype)


def _widens_bytes(term: Term) -> bool:
    return isinstance(term.op, ops.Cast) and term.args[0].dtype in (INT8, UINT8)


def _is_cheap(c: Term) -> bool:
    return c.size <= SMALL and all(term.size <= SMALL for term in postorder([c]))


def _is_cheap_leaf(c: Term) -> bool:
    return not c.args or _is_cheap(c)


def _may_be_uniform(term: Term) -> bool:
    if isinstance(term.op, ops.Constant):
        return _is_uniform(term.op.data)
    return not isinstance(term.op, ops.Iota)


def _evaluated(c: Term) -> np.ndarray | None:
    if any(term.size > HUGE and not isinstance(term.op, ops.Constant) for term in postorder([c])):
        return None
    try:
        return interpreter.value_of(c)
    except OutOfRangeError:  # the program's own fault, which is reported when it is compiled
        return None


def _is_uniform(values: np.ndarray) -> bool:
    bits = values.view(f"u{values.itemsize}")
    return values.size == 0 or all(
        (part == bits.flat[0]).all() for part in (bits.flat[:_GLANCE], bits)
    )


def _keeps_magnitudes(old: np.dtype, new: np.dtype) -> bool:
    return np.can_cast(old, new) or (not is_float(old) and is_float(new) and not is_narrow(new))


def _peak(term: Term) -> float:
    if not _is_cheap_leaf(term):
        peaks = [_peaks[arg] for arg in term.args]
        match term.op:
            case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Slice() | ops.Gather():
                return peaks[0]
            case ops.Cast(dtype) if _keeps_magnitudes(term.args[0].dtype, dtype):
                return peaks[0]
            case ops.Concat() | ops.Pad() | ops.Map(Fn.ADD | Fn.SUB):
                return sum(peaks)
            case ops.Map(Fn.MUL):
                return math.prod(peaks)
            case ops.MatMul():
                return math.prod(peaks) * term.args[0].shape[-1]
            case ops.Combine(matrix=matrix):
                return peaks[0] * max(sum(map(abs, row)) for row in matrix)
    if isinstance(term.op, ops.Iota):
        return max(term.op.extent - 1, 0)
    values = _evaluated(term)
    if values is None:
        return math.inf
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))
