"""Schedules a plain map."""

from collections.abc import Sequence

from tensoregg.codegen.loops.affine import Bindings, Var
from tensoregg.codegen.loops.statements import Assign, Body, Prefetch, Store
from tensoregg.codegen.loops.values import Register, Substitution, Value
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.schedule.jamming import jammed, long_chain
from tensoregg.codegen.schedule.threads import shared
from tensoregg.codegen.schedule.tiling import Tiling, tiled, with_borders
from tensoregg.codegen.schedule.turning import turned, turned_axis
from tensoregg.ir.dims import likely, proved

# Beyond the private caches, prefetchers get going only on runs of about a kilobyte.
LARGE_BYTES, LONG_RUN_BYTES, RUNS_TOGETHER = 1 << 19, 1024, 4


def schedule_map(nest: Nest, part: Var, ahead: Sequence[Prefetch] = ()) -> Body:
    """`ahead` are prefetches, in the nest's variables, to issue with each vector."""
    return map_in_tiles(nest, shared(map_tilings(nest), part), ahead)


def map_tilings(nest: Nest) -> list[Tiling]:
    """A map's loops, the outermost first."""
    across = turned_axis(nest)
    axes, copies = (nest.axes, {across: nest.width}) if across else _in_reading_order(nest)
    if nest.lane and not copies and long_chain(nest):
        copies = {nest.lane: 2}
    tilings = [
        Tiling(axis, nest.width if axis is nest.lane else 1, copies.get(axis, 1)) for axis in axes
    ]
    return with_borders(tilings, nest)


def map_in_tiles(nest: Nest, tilings: Sequence[Tiling], ahead: Sequence[Prefetch] = ()) -> Body:
    chain = long_chain(nest)

    def tile(positions: list[Bindings]) -> Body:
        preparation, views = _in_turns(nest, chain, positions) if chain else turned(nest, positions)
        fetches = (Prefetch(p.buffer, v.index(p.index).first_lane) for v in views for p in ahead)
        return (*preparation, *fetches, *stores_at(nest, views))

    return tiled(tilings, tile)


def stores_at(nest: Nest, substitutions: list[Substitution]) -> tuple[Store, ...]:
    return tuple(
        new for s in substitutions for store in nest.stores for new in store.substituted(s)
    )


def _in_turns(
    nest: Nest, chain: Sequence[Value], positions: list[Bindings]
) -> tuple[Body, list[Substitution]]:
    """Each of `chain` at every position before the next, and the views that read the results."""
    body, known = [], [dict[Value, Value]() for _ in positions]
    for value in chain:
        for at, results in zip(positions, known, strict=True):
            register = Register.fresh(value.dtype, nest.width)
            body.append(Assign(register, Substitution(at, results)(value)))
            results[value] = register
    return tuple(body), list(map(Substitution, positions, known))


def _in_reading_order(nest: Nest) -> tuple[Sequence[Var], dict[Var, int]]:
    """The order of the loops, and which of them take several positions at once.

    Where a map only rearranges short runs of a large array, as packing does, it writes a few runs
    together and then follows the reads, so that both sides move through memory in long strides.
    """
    if len(nest.axes) > 2 and len(nest.loads) == 1 and likely(nest.result.nbytes > LARGE_BYTES):
        (*outer, written_next, run), (source,) = nest.axes, nest.loads
        read_next = next((axis for axis in outer if source.index.stride(axis) == run.extent), None)
        is_short = proved(run.extent * source.dtype.itemsize < LONG_RUN_BYTES)
        if read_next and run is nest.lane and is_short:
            outer.remove(read_next)
            return (*outer, written_next, read_next, run), {written_next: RUNS_TOGETHER}
    return nest.axes, jammed(nest)
