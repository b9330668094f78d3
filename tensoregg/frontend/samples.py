"""Random inputs on which a program is valid."""

from collections.abc import Mapping

import numpy as np

from tensoregg.errors import OutOfRangeError, ShapeError, UnsupportedError
from tensoregg.ir import Graph, TensorType, Term, ops
from tensoregg.ir.dims import Sizes, hint, substitute
from tensoregg.ir.dtypes import BOOL, INT64, is_complex, is_float, is_integer, part_of
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.ops.complex import complex_in

# An integer input that indexes nothing is drawn from [0, this), which every integer dtype holds.
_INTEGER_LIMIT = 128
# But models take their masks as int64, and a mask that is neither 0 nor 1 leads to NaNs.
_MASK_DTYPES = (BOOL, INT64)


def sample_inputs(
    graph: Graph,
    seed: int = 0,
    sizes: Sizes | None = None,
    given: Mapping[Term, np.ndarray] | None = None,
) -> list[np.ndarray]:
    """An array for each input of `graph`. One that indexes stays within all that it indexes.

    A symbol that `sizes` lacks is at its hint, and the inputs that are `given` are copied.
    """
    rng, sizes, given = np.random.default_rng(seed), sizes or {}, given or {}

    def likely(extent: int) -> int:
        return hint(substitute(extent, sizes))

    def draw(x: Term, limit: int | None) -> np.ndarray:
        type = x.type.with_shape(tuple(map(likely, x.shape)))
        return given[x].copy() if x in given else _draw(rng, type, limit)

    uses = [use for term in graph.terms if (use := _index_use(term))]
    limits = _limits(graph, [(indices, likely(extent)) for indices, extent in uses])
    feed = {x: draw(x, limits.get(x)) for x in graph.inputs}
    masks = [x for x in feed if x.dtype in _MASK_DTYPES and x not in limits and x not in given]
    # Arithmetic on an index, as in x[i + 2], leaves it less room: narrow it until it fits.
    while limits and (fault := _fault(graph, uses, feed)):
        if isinstance(fault, ShapeError):
            if not (holed := [x for x in masks if not feed[x].all()]):
                raise fault
            # A language model may presume that its mask hides nothing.
            feed |= {x: np.ones_like(feed[x]) for x in holed}
            continue
        if max(limits.values()) <= 1:
            raise UnsupportedError(
                f"found no inputs that keep the program's indices in range: {fault}. "
                "Pass inputs of your own."
            )
        limits = {x: max(limit // 2, 1) for x, limit in limits.items()}
        feed |= {x: draw(x, limit) for x, limit in limits.items()}
    return list(feed.values())


def _index_use(term: Term) -> tuple[Term, int] | None:
    """The indices that `term` reads, and the extent that they must stay within."""
    match term.op:
        case ops.Position(extent):
            return term.args[0], extent
        case ops.Gather(axis):
            return term.args[1], term.args[0].shape[axis]
        case ops.Scatter():
            return term.args[1], term.args[0].shape[0]
    return None


def _limits(graph: Graph, uses: list[tuple[Term, int]]) -> dict[Term, int]:
    """For each integer input whose values reach an index, the least extent that they reach."""
    limits: dict[Term, int] = {}
    for indices, extent in uses:
        limits[indices] = min(extent, limits.get(indices, extent))
    for term in reversed(graph.terms):
        if (limit := limits.get(term)) is not None:
            for source in _value_sources(term):
                limits[source] = min(limit, limits.get(source, limit))
    return {x: limits[x] for x in graph.inputs if x in limits and is_integer(x.dtype)}


def _value_sources(term: Term) -> list[Term]:
    """The operands whose magnitude carries over to `term`'s."""
    match term.op:
        case ops.Position() | ops.ArgReduce() | ops.Sort(_, True) | ops.Partition(_, True):
            return []
        case ops.Gather():
            return [term.args[0]]
        case ops.Scatter():
            return [term.args[0], term.args[2]]
    return [arg for arg in term.args if arg.dtype != BOOL]


def _fault(
    graph: Graph, uses: list[tuple[Term, int]], feed: dict[Term, np.ndarray]
) -> OutOfRangeError | ShapeError | None:
    positions = tuple(Term(ops.Position(extent), indices) for indices, extent in uses)
    try:
        interpret(Graph(graph.inputs, positions, graph.sizes), list(feed.values()))
    except (OutOfRangeError, ShapeError) as error:
        return error
    return None


def _draw(rng: "np.random.Generator", type: TensorType, limit: int | None) -> np.ndarray:
    if is_complex(type.dtype):
        return complex_in(_draw(rng, TensorType(part_of(type.dtype), (*type.shape, 2)), limit))
    if is_float(type.dtype):
        drawn = np.promote_types(type.dtype, np.float32)  # NumPy draws no float16
        return rng.standard_normal(type.shape, drawn).astype(type.dtype, copy=False)
    if limit is None:
        high = 2 if type.dtype in _MASK_DTYPES else _INTEGER_LIMIT
    else:
        high = min(max(limit, 1), np.iinfo(type.dtype).max + 1)
    return rng.integers(high, size=type.shape, dtype=type.dtype)
