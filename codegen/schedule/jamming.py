"""Computes neighbours together where they share loads, or hide each other's latency."""

import itertools
import math

from tensoregg.codegen.loops.affine import Index, Var
from tensoregg.codegen.loops.sizes import ample, typical
from tensoregg.codegen.loops.values import Apply, Load, Value, walk
from tensoregg.codegen.lower.nests import Nest, remembered
from tensoregg.codegen.schedule.turning import crosswise, turned_axis

# Worth it if two neighbours spare this share of their loads, and each has this many.
MIN_SHARED_LOADS, MIN_LOADS = 0.2, 4
# How many to take: the first of these that divides the axis, and else the first.
COPIES = (4, 7, 5, 6)
MAX_JAMMED_VALUES = 500
# Dot products of this many vectors or more, and so few values, run so many abreast along an axis.
MIN_DOT_VECTORS, MAX_DOT_VALUES, DOTS_ABREAST = 16, 16, 4
# A core looks no further ahead than a chain of this many instructions. So in a map of this many
# vectors, and of so few values, two take turns at each function that is this costly.
LONG_CHAIN, MANY_VECTORS, MAX_CHAINED_VALUES, COSTLY = 60, 4096, 80, 13


def jammed(nest: Nest, unrolled: Var | None = None) -> dict[Var, int]:
    """The axis along which neighbours share most, and how many to take; or nothing.

    The body holds a copy for each value of `unrolled`.
    """
    vectors = [read for read in nest.loads if nest.lane in read.index.variables]
    steps = [{unrolled: Index.of(i)} for i in range(unrolled.extent)] if unrolled else [{}]

    def loads(axis: Var, copies: int) -> int:
        places = itertools.product(steps, range(copies), vectors)
        return len(
            {(r.buffer, r.index.substitute({**at, axis: axis.index + i})) for at, i, r in places}
        )

    candidates = [axis for axis in reversed(nest.axes) if axis is not nest.lane]
    if not candidates or len(nest.values) * len(steps) * COPIES[0] > MAX_JAMMED_VALUES:
        return {}
    alone, best = loads(candidates[0], 1), min(candidates, key=lambda axis: loads(axis, 2))
    if alone < MIN_LOADS or loads(best, 2) > 2 * alone * (1 - MIN_SHARED_LOADS):
        return {}
    return {best: next((n for n in COPIES if best.extent % n == 0), COPIES[0])}


def side_by_side(nest: Nest, registers: int) -> dict[Var, int]:
    """How many long dot products to take along each axis that one of the factors does not have.

    They share that factor's loads, and memory serves several streams faster than one.
    """
    assert nest.lane is not None
    values = walk(nest.operands)
    is_long = typical(nest.lane.extent) >= MIN_DOT_VECTORS * nest.width
    if not is_long or len(values) > MAX_DOT_VALUES or nest.guards or turned_axis(nest):
        return {}
    vectors = [x for x in values if isinstance(x, Load) and nest.lane in x.variables]
    copies, room = {}, registers // 2
    for axis in nest.axes[:-3:-1]:
        if any(axis not in read.variables for read in vectors):
            copies[axis] = min(DOTS_ABREAST, room, ample(axis.extent))
            room //= copies[axis]
    return copies


@remembered
def long_chain(nest: Nest) -> list[Value]:
    """A large map's costly functions, in order, if each vector would wait for one after another."""
    if nest.lane is None or len(nest.values) > MAX_CHAINED_VALUES or nest.guards:
        return []
    if math.prod(typical(axis.extent) for axis in nest.axes) < MANY_VECTORS * nest.width:
        return []
    values, depth = walk(store.value for store in nest.stores), dict[Value, int]()
    applied = (x for x in values if isinstance(x, Apply) and nest.lane in x.variables)
    costly: dict[Value, int] = {x: x.fn.work for x in applied if x.fn.work >= COSTLY}
    for x in values:
        depth[x] = costly.get(x, 0) + max(map(depth.__getitem__, x.operands), default=0)
    is_long = len(costly) > 1 and max(depth.values()) >= LONG_CHAIN
    return [*costly] if is_long and not turned_axis(nest) else []


def sharing_turns(nest: Nest) -> dict[Var, int]:
    """An axis along which results read the same transposed tiles, as points do those of centres."""
    reads = [read for read in nest.loads if crosswise(nest, read)]
    if not reads or len(nest.values) > MAX_DOT_VALUES or nest.guards:
        return {}
    free = (var for var in reversed(nest.axes) if all(var not in x.variables for x in reads))
    return {axis: min(DOTS_ABREAST * 2, ample(axis.extent)) for axis in itertools.islice(free, 1)}
