"""Help for kernels over arrays that the caches cannot hold."""

from dataclasses import replace

from tensoregg.codegen.loops.affine import Bindings, Var
from tensoregg.codegen.loops.sizes import typical
from tensoregg.codegen.loops.statements import Prefetch
from tensoregg.codegen.loops.values import Load, walk
from tensoregg.codegen.lower.nests import Contraction, Nest, remembered
from tensoregg.ir.dims import is_static, likely
from tensoregg.machine.machine import Machine

# An output that fills this share of the last cache is written past it, which spares reading it.
STREAMED_SHARE = 0.5
# A block is fetched ahead only if it will wait in this share of the second-level cache.
AHEAD_SHARE = 0.125


def streamed(nest: Nest, machine: Machine) -> Nest:
    """A nest whose results the program never reads, with streaming stores if they are large."""
    is_large = typical(nest.result.nbytes) >= STREAMED_SHARE * machine.l3_bytes
    fills_lines = nest.width * nest.result.dtype.itemsize == machine.vector_bytes
    if type(nest) is not Nest or nest.lane is None or not (is_large and fills_lines):
        return nest
    # Rows of whole vectors keep every store aligned: a line must not be streamed in part.
    is_aligned = nest.lane.extent % nest.width == 0 or (
        len(nest.axes) == 1 and not is_static([nest.lane.extent])
    )
    if not is_aligned or len(nest.stores) > len(nest.results) or nest.guards:
        return nest
    return replace(nest, stores=tuple(replace(store, streams=True) for store in nest.stores))


def next_block(nest: Nest, onward: Bindings, machine: Machine) -> list[Prefetch]:
    """Prefetches of what the next block reads first, while this one is busy with what it has.

    `onward` moves the nest's variables on by one block.
    """
    fetches = {}
    for read in nest.loads:
        stride = read.index.substitute(onward) - read.index
        nbytes = 0 if stride.terms else typical(stride.constant * read.dtype.itemsize)
        is_short = 0 < nbytes <= AHEAD_SHARE * machine.l2_bytes
        if is_short and _is_far(read, machine) and nest.lane and read.index.stride(nest.lane) == 1:
            fetches[read.buffer] = Prefetch(read.buffer, read.index + stride)
    return list(fetches.values())


@remembered
def far_rows(nest: Contraction, rows: Var, machine: Machine) -> list[Load]:
    """What an epilogue reads a piece of each row of, in steps that no prefetcher follows."""
    values = [] if nest.has_lookups else walk(store.value for store in nest.stores)
    reads = (x for x in values if isinstance(x, Load) and _is_far(x, machine))
    return [x for x in reads if rows in x.index.variables and x.index.stride(nest.axes[-1]) == 1]


def _is_far(read: Load, machine: Machine) -> bool:
    return likely(read.buffer.nbytes > machine.l2_bytes * machine.threads)
