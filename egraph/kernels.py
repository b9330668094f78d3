"""The arithmetic of each operator, as generated code performs it. Counts are of instructions."""

import math
from itertools import groupby

from tensoregg.ir import Term, ops
from tensoregg.ir.dtypes import FLOAT64, computed_in, is_float
from tensoregg.ir.encodings import IN_PAIRS, as_bytes, byte_kinds, narrow_weights
from tensoregg.ir.fusion import role_of
from tensoregg.ir.ops.foreign import OPERATIONS_PER_STEP, Foreign
from tensoregg.ir.ops.quantized import WORD, BlockMatMul
from tensoregg.ir.ops.tuples import SortPairs
from tensoregg.ir.overwriting import UpdateInPlace
from tensoregg.ir.traits import Access, Role
from tensoregg.ir.types import ceil_div
from tensoregg.machine.machine import Machine
from tensoregg.machine.rates import Rates
from tensoregg.machine.tiles import (
    Tile,
    choose_tile,
    pays_to_pack,
    spare_registers,
    splits_bytes,
    sums_in_pairs,
)

# For an element that moves in a transposed tile, alone, or alone and with its index divided out.
TURNED_MOVE, SCALAR_MOVE, RAGGED_MOVE = 1.5, 2.5, 8.0
# For a vector of a `Combine`, whose results go to as many distant rows.
SCATTERED_ROWS = 10.0
# For a vector that is shuffled together from a stride of 2 or -1.
SHUFFLE = 3.0
# For an element of a scan or a scatter, and for a vector of a sort each time that it is halved.
SERIAL_STEP, SORT_STEP = 4.0, 18.0
# A partition takes as long as a sort whose rows are this many times the places that it gets right.
PARTITION_REACH = 16
# For a vector of an arg-reduction, which is two reductions and a comparison.
ARG_REDUCTION = 12.0
# For one product or element of an unrolled sum, with its share of loads.
TAP = 2.0
# The same for a window that slides along the lanes, so that its loads are unaligned and masked.
SLIDING_TAP = 3.0
# To add up the lanes of a vector.
ACROSS_LANES = 10.0
# For a step of a sum that has no other beside it to hide its latency.
ADD_LATENCY = 5.0
# How much longer a sum takes whose elements lie in many separate runs.
SCATTERED_SUM = 3.0
# For a view, whatever its size, so that the shorter program wins a tie.
VIEW_SETUP = 8.0
# To pack a vector of a contraction's second operand at run time.
PACKING = 10.0
# To store a vector of a symmetric product once more, from itself or from its mirror image.
MIRRORING = 40.0
# How much longer the polynomial of a float64 function is than a float32 one's.
DOUBLE_POLYNOMIAL = 1.6

# In multiply-adds: to start a tile's accumulator and to drain it.
TILE_TURNAROUND = 4.0
# How much slower a tile is that has strided rows, or multiplies wide integers.
STRIDED_TILE, INTEGER_TILE = 1.2, 1.25
# In multiply-adds: to add the sum of one quantized block to its total.
BLOCK_TURNAROUND = 3.0
# In multiply-adds: to sum four products of bytes by pairs, with a usual share of extra steps.
PAIRED_DOT = 2.3
# For each byte that narrow weights are decoded into.
DECODING = 1.5 / 64
# The share of its weights' journey from memory that a contraction's arithmetic can hide.
PREFETCHED = 0.8


def seconds(term: Term, rates: Rates) -> float:
    match role_of(term):
        case Role.LEAF:
            return 0.0
        case Role.TILED:
            return _tiled(term, rates)
        case Role.VIEW:
            instructions = VIEW_SETUP + _view(term, rates)
        case _ if isinstance(term.op, ops.Reduce) and term.args[0].size > term.size:
            instructions = _reduce(term, term.op, rates)
        case Role.MAP | Role.REDUCTION if term.traits.summed:
            instructions = _sum(term, rates)
        case Role.OPAQUE:
            instructions = _opaque(term, rates)
        case _:
            instructions = _map(term, rates)
    return instructions * rates.instruction / rates.machine.threads


def data_of(constant: Term) -> Term:
    """What a kernel really reads of a constant: the smallest term under its views and casts."""
    narrow = narrow_weights(constant)
    views = [narrow.parts[0] if narrow else as_bytes(constant) or constant]
    while isinstance(views[-1].op, ops.Broadcast | ops.Reshape | ops.Transpose | ops.Slice):
        views.append(views[-1].args[0])
    if isinstance(views[-1].op, ops.Scalar):
        return views[-1]
    return min(views, key=lambda view: view.size)


def reads_in_place(term: Term, machine: Machine) -> bool:
    """Whether `term` is a contraction that wants its second operand in memory, to pack none."""
    if role_of(term) is not Role.TILED or term.args[1].is_constant:
        return False
    if byte_kinds(term) or _is_channels_first(term):
        return False
    _, rows, columns = _matrices(term)
    depth, itemsize = math.prod(term.traits.summed), computed_in(term.dtype).itemsize
    return not pays_to_pack(rows, depth, columns, columns, itemsize, _tile(term, machine), machine)


def _lanes(term: Term, rates: Rates) -> int:
    return rates.lanes(max(computed_in(x.dtype).itemsize for x in (term, *term.args)))


def _row(term: Term) -> int:
    """The extent along which vectors run."""
    return next((extent for extent in reversed(term.shape) if extent > 1), 1)


def _vectors(term: Term, lanes: int) -> float:
    """The vectors that cover `term`, if none spans two rows."""
    return term.size / _row(term) * ceil_div(_row(term), lanes)


def _view(term: Term, rates: Rates) -> float:
    x, vectors = term.args[0], term.size / rates.lanes(term.dtype.itemsize)
    match term.op:
        case ops.Transpose() if isinstance(x.op, ops.Windows):
            return _patches(term, x.op, rates)
        case ops.Transpose() if not term.traits.keeps_rows:
            return term.size * TURNED_MOVE
        case ops.Slice(steps=(*_, step)) if step != 1:
            return _strided(term, step, vectors)
        case ops.Windows(axes=(*_, axis), strides=(*_, step)) if axis == x.ndim - 1 and step > 1:
            return _strided(term, step, vectors)
        case ops.Gather(axis=axis) if axis == x.ndim - 1:
            return term.size * SCALAR_MOVE
        case ops.Pad() | ops.Gather():
            return vectors / 2
    return 0.0


def _patches(term: Term, windows: ops.Windows, rates: Rates) -> float:
    """A transpose of windows, which put their own axes after the image's."""
    assert isinstance(term.op, ops.Transpose)
    last = term.ndim - len(windows.axes) - 1
    if last not in windows.axes and term.op.permutation[-1:] == (last,):
        return 0.0
    is_ragged = windows.strides[-1:] != (1,) or _row(term) % rates.lanes(term.dtype.itemsize)
    return term.size * (RAGGED_MOVE if is_ragged else SCALAR_MOVE)


def _strided(term: Term, step: int, vectors: float) -> float:
    return vectors * SHUFFLE if step in (2, -1) else term.size * TURNED_MOVE


def _map(term: Term, rates: Rates) -> float:
    work: float = term.traits.work
    if any(read.access is Access.MIXED for read in term.traits.reads):
        work += SCATTERED_ROWS
    elif term.dtype == FLOAT64 and isinstance(term.op, ops.Map) and work > SHUFFLE:
        work *= DOUBLE_POLYNOMIAL
    return term.size / _lanes(term, rates) * work


def _sum(term: Term, rates: Rates) -> float:
    """An untiled contraction, with lanes along its results or along what it sums."""
    lanes, summed, x = _lanes(term, rates), math.prod(term.traits.summed), term.args[0]
    taps = _vectors(term, lanes) * max(1, summed)
    match op := term.op:
        case ops.Conv(channels_last=False):
            return taps * (SLIDING_TAP + (SHUFFLE if op.strides[-1] > 1 else 0))
        case ops.Conv() if op.groups > 1 or x.shape[-1] == 1:
            return taps * TAP
        case ops.MatMul() if isinstance(x.op, ops.Reshape) and _slides(x.args[0]):
            return taps * TAP
    along = term.size * (summed / _row(x) * ceil_div(_row(x), lanes) + ACROSS_LANES)
    return min(along, taps * TAP + term.size * summed * TURNED_MOVE)


def _slides(x: Term) -> bool:
    """Whether it is windows of which each lies one element after the one before."""
    if not isinstance(op := x.op, ops.Windows):
        return False
    return dict(zip(op.axes, op.strides, strict=True)).get(x.args[0].ndim - 1, 1) == 1


def _reduce(term: Term, op: ops.Reduce, rates: Rates) -> float:
    lanes, x = _lanes(term, rates), term.args[0]
    is_weighted = isinstance(x.op, ops.Map) and any(map(_slides, x.args))
    if role_of(term) is Role.MAP or isinstance(x.op, ops.Windows) or is_weighted:
        return _vectors(term, lanes) * math.prod(term.traits.summed) * TAP
    # Neighbouring axes that are both reduced, or both kept, are walked as one.
    long = [(axis in op.axes, extent) for axis, extent in enumerate(x.shape) if extent > 1]
    runs = [(k, math.prod(n for _, n in run)) for k, run in groupby(long, lambda pair: pair[0])]
    is_along, row = runs[-1]
    vectors = x.size / max(1, row) * ceil_div(row, lanes)
    if sum(is_reduced for is_reduced, _ in runs) > 1:
        vectors *= SCATTERED_SUM
    if is_along:
        return vectors + term.size * ACROSS_LANES
    return vectors * max(1.0, ADD_LATENCY / ceil_div(row, lanes))


def _opaque(term: Term, rates: Rates) -> float:
    x = term.args[0]
    vectors = x.size / rates.lanes(x.dtype.itemsize)
    match op := term.op:
        case ops.Sort() | SortPairs():
            return _sort(x, x.shape[op.axis], rates, positions=term.type != x.type)
        case ops.Partition():
            placed = min(sum(op.counts) * PARTITION_REACH, x.shape[op.axis])
            return _sort(x, placed, rates, positions=op.positions)
        case Foreign():  # on one thread
            operations = op.operations(*(arg.type for arg in term.args))
            return operations / OPERATIONS_PER_STEP * rates.machine.threads
        case ops.ArgReduce():
            return vectors * ARG_REDUCTION
        case ops.Scan() if op.axis == x.ndim - 1:
            return x.size * SERIAL_STEP
        case UpdateInPlace():
            return _vectors(term.args[1], _lanes(term, rates))
        case ops.Scatter():
            return _vectors(term.args[2], _lanes(term, rates)) * SERIAL_STEP + term.args[1].size
    return vectors * TAP


def _sort(x: Term, placed: int, rates: Rates, *, positions: bool) -> float:
    """Positions are sorted as 64-bit words, and no key is narrower than 32 bits."""
    vectors = x.size / rates.lanes(8 if positions else max(x.dtype.itemsize, 4))
    return vectors * SORT_STEP * math.log2(max(placed, 0) + 1)


def _matrices(term: Term) -> tuple[int, int, int]:
    """A tiled contraction's batches, rows and columns."""
    if isinstance(op := term.op, ops.Conv):
        batches, columns = op.groups, term.shape[op.channel_axis] // op.groups
    else:
        batches, columns = math.prod(term.shape[:-2]), term.shape[-1]
    return batches, term.size // (batches * columns), columns


def _is_channels_first(term: Term) -> bool:
    return isinstance(term.op, ops.Conv) and not term.op.channels_last


def _tile(term: Term, machine: Machine) -> Tile:
    (_, rows, columns), itemsize = _matrices(term), computed_in(term.dtype).itemsize
    spare = spare_registers(_kinds(term, machine), machine)
    in_blocks = isinstance(term.op, BlockMatMul)
    return choose_tile(rows, columns, itemsize, machine, spare=spare, in_blocks=in_blocks)


def _kinds(term: Term, machine: Machine) -> str | None:
    """The kinds of a product's bytes, as its microkernel will likely multiply them."""
    kinds = byte_kinds(term)
    return IN_PAIRS if term.args[1].is_known and sums_in_pairs(kinds, machine) else kinds


def _tiled(term: Term, rates: Rates) -> float:
    """In seconds, unlike the others."""
    machine, lanes, second = rates.machine, _lanes(term, rates), term.args[1]
    step = _matrices(term)[0] * _tile(term, machine).cycles * machine.speeds.fmas_per_cycle
    steps = _steps(term, machine) * (0.5 if isinstance(term.op, ops.SymmetricMatMul) else 1)
    is_packed = not (second.is_constant or reads_in_place(term, machine))
    instructions = _vectors(second, lanes) * PACKING if is_packed else 0.0
    if isinstance(term.op, ops.SymmetricMatMul):
        instructions += _vectors(term, lanes) * MIRRORING
    if narrow_weights(second):
        instructions += second.type.nbytes * DECODING
    if _is_channels_first(term):
        steps, instructions = steps * STRIDED_TILE, instructions + term.size * SCALAR_MOVE
    time = step * (steps + TILE_TURNAROUND) * rates.fma + instructions * rates.instruction
    time = time / machine.threads
    fetching = rates.load_weights(data_of(second).type.nbytes) if second.is_constant else 0.0
    return time - PREFETCHED * min(time, fetching)


def _steps(term: Term, machine: Machine) -> float:
    """The time to make one accumulator's sum, in multiply-adds."""
    *taps, run = term.traits.summed
    if kinds := _kinds(term, machine):
        blocks = term.args[2].shape[1] if isinstance(term.op, BlockMatMul) else 0
        dots = math.prod(taps) * ceil_div(run, WORD)
        each = PAIRED_DOT if kinds == IN_PAIRS else WORD if splits_bytes(kinds, machine) else 1
        return dots * each + blocks * BLOCK_TURNAROUND
    return math.prod(taps) * run * (1 if is_float(term.dtype) else INTEGER_TILE)
