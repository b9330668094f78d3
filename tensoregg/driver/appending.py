"""`append_in_place=True`: a result that extends an argument is written after it, in its memory.

The program that runs takes, for each such argument, a buffer with room to spare, and updates it in
place. A result is a view of the filled part. Only the newest view of a buffer may be extended, so
no earlier result ever changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.egraph import Explanation
from tensoregg.ir import Graph, Shape, Term, build, ops
from tensoregg.ir.binding import bind
from tensoregg.ir.dims import Symbol, hint, substitute, symbols_in
from tensoregg.rules import Rule

# A new buffer has this many times the room that is needed. Pages cost nothing until they are used.
GROWTH, LEAST_CAPACITY = 2, 256

_newest = WeakValueDictionary[int, np.ndarray]()
"""The results that may be extended, by their ids. To take one out is to own its buffer."""


class Extension(NamedTuple):
    argument: int
    result: int
    axis: int


Groups = dict[tuple[int, int], list[Extension]]
"""By their lengths before and after. The buffers of a group have one capacity."""


def extensions(graph: Graph) -> Groups:
    """The outputs that are an input and more, where the inputs' shapes say how much more."""
    groups: Groups = {}
    free = {} if graph.aliases else {x: i for i, x in enumerate(graph.inputs)}
    for result, y in enumerate(graph.outputs):
        is_given = {*symbols_in(y.shape)} <= {*graph.symbols}
        if isinstance(y.op, ops.Concat) and y.args[0] in free and is_given:
            x, axis = y.args[0], y.op.axis
            lengths = x.shape[axis], y.shape[axis]
            groups.setdefault(lengths, []).append(Extension(free.pop(x), result, axis))
    return groups


class Appending(Compiled):
    """It is called as `graph` is. Its code and its explanation are those of what runs."""

    def __init__(
        self, graph: Graph, options: Options, compiler: Callable[[Graph, Options], Compiled]
    ) -> None:
        self._groups, self._compiler = extensions(graph), compiler
        self._inner = compiler(_with_buffers(graph, self._groups), options)
        vars(self).update(vars(self._inner), graph=graph, call=self._call, call_in_place=self._call)
        self._kinds = [(x.dtype, x.ndim) for x in graph.inputs]
        axes = [(i, axis, n) for i, x in enumerate(graph.inputs) for axis, n in enumerate(x.shape)]
        self._origins = {
            symbol: next((i, axis) for i, axis, n in axes if n == symbol.dim)
            for symbol in symbols_in(length for pair in self._groups for length in pair)
        }

    @cached_property
    def plain(self) -> Compiled:
        return self._compiler(self.graph, self.options)

    def explain(self, rule: Rule | str | None = None) -> Explanation:
        return self._inner.explain(rule)

    def _call(self, *arrays: Any) -> list[np.ndarray]:
        given = list(map(np.asarray, arrays))
        if [(x.dtype, x.ndim) for x in given] != self._kinds:
            return self.plain.call(*arrays)  # which converts them, or says what is wrong
        sizes = {symbol: given[i].shape[axis] for symbol, (i, axis) in self._origins.items()}
        totals = []
        for lengths, group in self._groups.items():
            length, total = (substitute(n, sizes) for n in lengths)
            if total < length or any(given[x].shape[axis] != length for x, _, axis in group):
                bind(self.graph, [np.shape(x) for x in arrays])  # raises
            _take_buffers(given, group, total)
            given.append(np.empty((length, 0), np.uint8))
            totals.append(total)
        results = self._inner.call_in_place(*given)
        for group, total in zip(self._groups.values(), totals, strict=True):
            for _, y, axis in group:
                results[y] = view = results[y][_first(total, axis)]
                _newest[id(view)] = view
        return results


def _take_buffers(arrays: list[np.ndarray], group: Sequence[Extension], total: int) -> None:
    """Puts in each argument's place a buffer that starts with it, and that nobody else extends."""
    capacity = 0
    for argument, _, axis in group:
        array = arrays[argument]
        buffer: Any = array.base if _newest.pop(id(array), None) is array else None
        if not capacity:
            has_room = buffer is not None and buffer.ndim > axis and buffer.shape[axis] >= total
            capacity = buffer.shape[axis] if has_room else max(GROWTH * total, LEAST_CAPACITY)
        shape = _resized(array.shape, axis, capacity)
        if buffer is None or buffer.shape != shape:
            buffer = np.empty(shape, array.dtype)
            buffer[_first(array.shape[axis], axis)] = array
        arrays[argument] = buffer


def _with_buffers(graph: Graph, groups: Groups) -> Graph:
    """It has one more input for each group, which is empty and gives the length so far."""
    inputs, filled, updates = list(graph.inputs), dict[Term, Term](), dict[int, Term]()
    for number, ((length, total), group) in enumerate(groups.items()):
        capacity = Symbol(f"capacity{number}", hint=hint(total)).dim
        inputs.append(build.placeholder(f"filled{number}", np.uint8, (length, 0)))
        for argument, _, axis in group:
            x = graph.inputs[argument]
            assert isinstance(x.op, ops.Input)
            shape = _resized(x.shape, axis, capacity)
            inputs[argument] = build.placeholder(x.op.name, x.dtype, shape)
            filled[x] = _start(inputs[argument], x.shape)
    members = [member for group in groups.values() for member in group]
    by_result = {graph.outputs[member.result]: member for member in members}

    def rewrite(old: Term, new: Term) -> Term:
        if old not in by_result:
            return filled.get(old, new)
        argument, result, axis = by_result[old]
        starts = _resized((0,) * old.ndim, axis, old.args[0].shape[axis])
        update = ops.Update(starts, (1,) * old.ndim)
        updates[result] = Term(update, inputs[argument], build.concatenate(new.args[1:], axis))
        return _start(updates[result], old.shape)

    rewritten = graph.mapped(rewrite)
    outputs = tuple(updates.get(i, y) for i, y in enumerate(rewritten.outputs))
    aliases = tuple(sorted((member.result, member.argument) for member in members))
    return replace(rewritten, inputs=tuple(inputs), outputs=outputs, aliases=aliases)


def _start(x: Term, shape: Shape) -> Term:
    return Term(ops.Slice((0,) * x.ndim, (1,) * x.ndim, shape), x)


@lru_cache(maxsize=16)
def _resized(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


@lru_cache(maxsize=16)
def _first(count: int, axis: int) -> tuple[slice, ...]:
    return *(slice(None),) * axis, slice(count)
