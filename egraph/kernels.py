"""The arithmetic of each operator, as generated code performs it."""

import math

from tensoregg.egraph.rates import Rates
from tensoregg.ir import Term, ops
from tensoregg.ir.elementwise import accumulator
from tensoregg.ir.fusion import role_of, work_of
from tensoregg.ir.roles import Role, keeps_rows, reduced_shape
from tensoregg.ir.types import ceil_div

# Instructions for an element that moves alone, not in a vector.
SCALAR_MOVE = 3.0
# Instructions for an element of a scan, a scatter or an arg-reduction, and for a step of a sort.
SERIAL_STEP, SORT_STEP = 4.0, 12.0
# Instructions to add up the lanes of a vector.
ACROSS_LANES = 12.0
# Instructions that a view adds to a kernel, whatever its size. The shorter program wins a tie.
VIEW_SETUP = 8.0
# Multiply-adds that it costs to start a tile's accumulator and to drain it.
TILE_TURNAROUND = 4.0
# With fewer rows than this, a tile waits for its loads.
FULL_TILE_ROWS = 4
# Instructions to pack a vector of a contraction's second operand at run time.
PACKING = 6.0
# How much slower a microkernel is whose rows are not contiguous.
STRIDED_TILE = 1.5


def seconds(term: Term, rates: Rates) -> float:
    match role_of(term):
        case Role.LEAF:
            return 0.0
        case Role.TILED:
            return rates.shared(_tiled(term, rates))
        case Role.VIEW:
            instructions = VIEW_SETUP + _view(term, rates)
        case Role.MAP:
            instructions = _map(term, rates)
        case Role.REDUCTION:
            instructions = _reduction(term, rates)
        case Role.OPAQUE:
            instructions = _serial(term)
    return rates.shared(instructions * rates.instruction)


def _lanes(term: Term, rates: Rates) -> int:
    return rates.lanes(max(accumulator(x.dtype).itemsize for x in (term, *term.args)))


def _row(term: Term) -> int:
    """The extent along which vectors run."""
    return next((extent for extent in reversed(term.shape) if extent > 1), 1)


def _vectors(term: Term, lanes: int) -> float:
    """The vectors that cover `term`, if none spans two rows."""
    return term.size / _row(term) * ceil_div(_row(term), lanes)


def _summed(term: Term) -> int:
    return math.prod(reduced_shape(term.op, [arg.type for arg in term.args]))


def _view(term: Term, rates: Rates) -> float:
    x = term.args[0]
    match op := term.op:
        case ops.Transpose() if not keeps_rows(op, x.type):
            return term.size * SCALAR_MOVE
        case ops.Slice(steps=(*_, step)) if step != 1:
            return term.size * SCALAR_MOVE
        case ops.Gather(axis=axis) if axis == x.ndim - 1:
            return term.size * SCALAR_MOVE
        case ops.Windows(axes=(*_, axis), strides=(*_, step)) if axis == x.ndim - 1 and step > 1:
            return term.size * SCALAR_MOVE
        case ops.Pad() | ops.Gather():
            return term.size / rates.lanes(term.dtype.itemsize)
    return 0.0


def _map(term: Term, rates: Rates) -> float:
    lanes = _lanes(term, rates)
    match op := term.op:
        case ops.Conv() if not op.channels_last and op.strides[-1] > 1:
            return term.size * _summed(term) * SCALAR_MOVE
        case ops.Conv() | ops.MatMul() | ops.Reduce():
            return _vectors(term, lanes) * max(1, _summed(term)) * 2  # a load, and its use
    return term.size / lanes * work_of(term)


def _reduction(term: Term, rates: Rates) -> float:
    lanes, summed, x = _lanes(term, rates), _summed(term), term.args[0]
    match op := term.op:
        case ops.Reduce() if x.ndim - 1 not in op.axes:
            return _vectors(term, lanes) * summed * 2
        case ops.Conv():
            return _vectors(term, lanes) * summed * 3
    rows = summed / _row(x)
    return term.size * (max(1, rows) * ceil_div(_row(x), lanes) * len(term.args) + ACROSS_LANES)


def _serial(term: Term) -> float:
    size = max(term.size, *(arg.size for arg in term.args))
    if isinstance(term.op, ops.Sort):
        return size * SORT_STEP * math.log2(term.shape[term.op.axis] + 1)
    return size * SERIAL_STEP


def _tiled(term: Term, rates: Rates) -> float:
    """One core's seconds for a contraction, as batches of [rows, depth] @ [depth, columns]."""
    lanes, depth, weights = _lanes(term, rates), _summed(term), term.args[1]
    is_strided = False
    if isinstance(op := term.op, ops.Conv):
        batches, columns = op.groups, term.shape[op.channel_axis] // op.groups
        is_strided = not op.channels_last
    else:
        batches, columns = math.prod(term.shape[:-2]), term.shape[-1]
    rows = term.size // (batches * columns)
    accumulators = batches * max(rows, FULL_TILE_ROWS) * ceil_div(columns, lanes)
    time = accumulators * (depth + TILE_TURNAROUND) * rates.fma
    if is_strided:
        time = time * STRIDED_TILE + term.size * SCALAR_MOVE * rates.instruction
    if not weights.is_constant:
        time += _vectors(weights, lanes) * PACKING * rates.instruction
    return time
