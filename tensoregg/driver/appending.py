"""`append_in_place=True`: a result that extends an argument is written after it, in its memory.

The program that runs takes, for each such argument, a buffer with room to spare, and updates it in
place. A result is a view of the filled part. Only the newest view of a buffer may be extended, so
no earlier result ever changes. Arguments that grow alike are extended together, or all copied.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from operator import attrgetter, call, is_, itemgetter
from typing import Any, NamedTuple, NoReturn
from weakref import ref

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.egraph import Explanation
from tensoregg.ir import Graph, Shape, Term, build, ops
from tensoregg.ir.binding import bind
from tensoregg.ir.dims import Symbol, hint, substitute, symbols_in
from tensoregg.rules import Rule
from tensoregg.runtime.memory import Reserve
from tensoregg.runtime.weights import offsets

# A new buffer has this many times the room that is needed. Pages cost nothing until they are used.
GROWTH, LEAST_CAPACITY = 2, 256

# A model may have a hundred arguments, which `map` takes at a fraction of a loop's cost.
_DTYPE, _NDIM = attrgetter("dtype"), attrgetter("ndim")


class Group(NamedTuple):
    """Arguments that grow alike, and the results that extend them. They have one capacity."""

    axis: int
    before: int
    after: int
    arguments: list[int]
    results: list[int]


class _Offer(NamedTuple):
    """A group's buffers, and the newest views of them."""

    buffers: list[np.ndarray]
    axis: int
    length: int
    views: list[ref[np.ndarray]]


_newest: dict[int, _Offer] = {}
"""By the id of the first view, for as long as that lives. To take one out is to own its buffers."""


def extensions(graph: Graph) -> list[Group]:
    """The outputs that are an input and more, where the inputs' shapes say how much more."""
    groups: dict[tuple[int, int, int], Group] = {}
    free = {} if graph.aliases else {x: i for i, x in enumerate(graph.inputs)}
    for result, y in enumerate(graph.outputs):
        is_given = {*symbols_in(y.shape)} <= {*graph.symbols}
        if isinstance(y.op, ops.Concat) and y.args[0] in free and is_given:
            x, axis = y.args[0], y.op.axis
            growth = axis, x.shape[axis], y.shape[axis]
            group = groups.setdefault(growth, Group(*growth, [], []))
            group.arguments.append(free.pop(x))
            group.results.append(result)
    return list(groups.values())


class Appending(Compiled):
    """It is called as `graph` is. Its code and its explanation are those of what runs."""

    def __init__(
        self, graph: Graph, options: Options, compiler: Callable[[Graph, Options], Compiled]
    ) -> None:
        self._groups, self._compiler = extensions(graph), compiler
        self._reserve = Reserve()
        self._inner = compiler(_with_buffers(graph, self._groups), options)
        vars(self).update(vars(self._inner), graph=graph, call=self._call, call_in_place=self._call)
        self._dtypes, self._ranks = (list(map(kind, graph.inputs)) for kind in (_DTYPE, _NDIM))
        axes = [(i, axis, n) for i, x in enumerate(graph.inputs) for axis, n in enumerate(x.shape)]
        self._origins = {
            symbol: next((i, axis) for i, axis, n in axes if n == symbol.dim)
            for symbol in symbols_in(
                n for group in self._groups for n in (group.before, group.after)
            )
        }

    @cached_property
    def plain(self) -> Compiled:
        return self._compiler(self.graph, self.options)

    def explain(self, rule: Rule | str | None = None) -> Explanation:
        return self._inner.explain(rule)

    def _call(self, *arrays: Any) -> list[np.ndarray]:
        given = list(map(np.asarray, arrays))
        if list(map(_DTYPE, given)) != self._dtypes:
            return self.plain.call(*arrays)  # which converts them, or says what is wrong
        if list(map(_NDIM, given)) != self._ranks:
            self._refuse(given)
        sizes = {symbol: given[i].shape[axis] for symbol, (i, axis) in self._origins.items()}
        totals, buffers = [], given.copy()
        for group in self._groups:
            length, total = substitute(group.before, sizes), substitute(group.after, sizes)
            caches = list(map(given.__getitem__, group.arguments))
            if total < length:
                self._refuse(given)
            if not (taken := _claimed(caches, group.axis, length, total)):
                if any(cache.shape[group.axis] != length for cache in caches):
                    self._refuse(given)
                taken = _copied(caches, group.axis, total, self._reserve)
            for argument, buffer in zip(group.arguments, taken, strict=True):
                buffers[argument] = buffer
            buffers.append(np.empty((length, 0), np.uint8))
            totals.append(total)
        results = self._inner.call_in_place(*buffers)
        for group, total in zip(self._groups, totals, strict=True):
            views = _offered(list(map(results.__getitem__, group.results)), group.axis, total)
            for result, view in zip(group.results, views, strict=True):
                results[result] = view
        return results

    def _refuse(self, arrays: Sequence[np.ndarray]) -> NoReturn:
        bind(self.graph, [array.shape for array in arrays])
        raise AssertionError("the arguments were refused for no reason")


def _offered(buffers: list[np.ndarray], axis: int, length: int) -> list[np.ndarray]:
    """The views of their filled parts, which one later call may extend."""
    views = list(map(itemgetter(_first(length, axis)), buffers))
    watcher = ref(views[0], partial(_newest.pop, id(views[0])))
    _newest[id(views[0])] = _Offer(buffers, axis, length, [watcher, *map(ref, views[1:])])
    return views


def _claimed(caches: list[np.ndarray], axis: int, length: int, total: int) -> list[np.ndarray]:
    """The buffers of which they are the newest views, if those have room."""
    offer = _newest.pop(id(caches[0]), None)
    if offer and (offer.axis, offer.length, len(offer.views)) == (axis, length, len(caches)):
        are_newest = all(map(is_, map(call, offer.views), caches))
        if are_newest and offer.buffers[0].shape[axis] >= total:
            return offer.buffers
    return []


def _copied(caches: list[np.ndarray], axis: int, total: int, reserve: Reserve) -> list[np.ndarray]:
    """Into one block, in which each starts on a cache line. NumPy's arrays need not."""
    capacity = max(GROWTH * total, LEAST_CAPACITY)
    shapes = [_resized(cache.shape, axis, capacity) for cache in caches]
    starts = offsets(math.prod(shape) * x.itemsize for shape, x in zip(shapes, caches, strict=True))
    block, buffers = reserve.lend(starts[-1]), []
    for cache, shape, start in zip(caches, shapes, starts, strict=False):
        buffers.append(np.ndarray(shape, cache.dtype, block, start))
        buffers[-1][_first(cache.shape[axis], axis)] = cache
    return buffers


def _with_buffers(graph: Graph, groups: Sequence[Group]) -> Graph:
    """It has one more input for each group, which is empty and gives the length so far."""
    inputs, filled, updates = list(graph.inputs), dict[Term, Term](), dict[int, Term]()
    by_result: dict[Term, tuple[int, int, int]] = {}
    for number, group in enumerate(groups):
        capacity = Symbol(f"capacity{number}", hint=hint(group.after)).dim
        inputs.append(build.placeholder(f"filled{number}", np.uint8, (group.before, 0)))
        for argument, result in zip(group.arguments, group.results, strict=True):
            x = graph.inputs[argument]
            assert isinstance(x.op, ops.Input)
            shape = _resized(x.shape, group.axis, capacity)
            inputs[argument] = build.placeholder(x.op.name, x.dtype, shape)
            filled[x] = _start(inputs[argument], x.shape)
            by_result[graph.outputs[result]] = argument, result, group.axis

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
    aliases = tuple(sorted((result, argument) for argument, result, _ in by_result.values()))
    return replace(rewritten, inputs=tuple(inputs), outputs=outputs, aliases=aliases)


def _start(x: Term, shape: Shape) -> Term:
    return Term(ops.Slice((0,) * x.ndim, (1,) * x.ndim, shape), x)


@lru_cache(maxsize=16)
def _resized(shape: Shape, axis: int, extent: int) -> Shape:
    return *shape[:axis], extent, *shape[axis + 1 :]


@lru_cache(maxsize=16)
def _first(count: int, axis: int) -> tuple[slice, ...]:
    return *(slice(None),) * axis, slice(count)
