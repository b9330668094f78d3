"""Loads a compiled library and calls it."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, OutOfRangeError, ShapeError
from tensoregg.ir import TensorType
from tensoregg.ir.dims import Sizes
from tensoregg.ir.types import Shape
from tensoregg.machine.layout import Layout
from tensoregg.runtime import library
from tensoregg.runtime.memory import Arena, ResultPool, allocate
from tensoregg.runtime.sizing import Measures, Sizing
from tensoregg.runtime.status import watched

# How many sets of sizes a program remembers the arithmetic for.
REMEMBERED_SIZES = 128

Maker = Callable[[], np.ndarray]
_UNUSED: Maker = np.empty(0).view
# A model may have a hundred arguments, which `map` takes at a fraction of a loop's cost.
_DTYPE, _SHAPE, _IS_WRITABLE = map(attrgetter, ("dtype", "shape", "flags.carray"))
_USUAL_CALL = """
def call(*arrays):
    try:
        [{xs}] = arrays
        pointers = not library.has_lost_threads{fits} and [{given}]
        arena = pointers and arenas.pop()
    except (AttributeError, TypeError, ValueError, BufferError, IndexError):
        pointers = None
    if not pointers:
        return any_call(*arrays)
    [{ys}] = results = [{made}]
    run([*pointers, {new}], weights, arena, threads)
    arenas.append(arena)
    return results
"""


class Executable:
    """A loaded program. Threads may call it at once: each call borrows an arena of its own."""

    def __init__(
        self,
        path: Path,
        layout: Layout,
        inputs: Mapping[str, TensorType],
        weights: Sequence[np.ndarray],
    ) -> None:
        self._library = library.Library(path)
        self._run, self._pointer = self._library.run, library.pointer_maker()
        if layout.failures is not None:
            self._run = watched(self._run, layout.failures)
        self._layout, self._inputs = layout, dict(inputs)
        # NumPy's own instance of a dtype, which arrays have, compares the fastest.
        self._types = [(np.dtype(x.dtype.type), x.shape) for x in inputs.values()]
        self._overwritten = [x for _, x in layout.aliases]
        self._overwritten_dtypes = [self._types[x][0] for x in self._overwritten]
        self._plans = _Plans(layout, inputs) if layout.segments else None
        self._makers = [
            _UNUSED if i in dict(layout.aliases) else ResultPool(x).maker(x.shape)
            for i, x in enumerate(layout.outputs)
            if not self._plans
        ]
        self._weights, self._weights_pointer = weights, library.pointer_table(weights)
        self._arenas: list[Any] = []
        self._latest: tuple[int, ...] = ()

    @property
    def latest_sizes(self) -> Sizes:
        """The values of the symbols in the last call that ended."""
        return dict(zip(self._layout.symbols, self._latest, strict=False))

    def function(self, *, in_place: bool = False) -> Callable[..., list[np.ndarray]]:
        """What to call. With `in_place`, an aliased output is the argument, if it can be."""
        if self._layout.aliases:
            return partial(self._with_aliases, in_place)
        return self.__call__ if self._plans or self._layout.index_extents else self._written_out()

    def _written_out(self) -> Callable[..., list[np.ndarray]]:
        """The usual call with its loops unrolled, which spares a small program a sixth."""
        xs = [f"x{i}" for i in range(len(self._types))]
        ys = [f"y{i}" for i in range(len(self._makers))]
        source = _USUAL_CALL.format(
            xs=", ".join(xs),
            ys=", ".join(ys),
            fits="".join(f" and {x}.dtype is dtype_{x} and {x}.shape == shape_{x}" for x in xs),
            made=", ".join(f"make_{y}()" for y in ys),
            given=", ".join(f"pointer({x})" for x in xs),
            new=", ".join(f"pointer({y})" for y in ys),
        )
        names: dict[str, Any] = {"arenas": self._arenas, "library": library, "any_call": self}
        names |= {"pointer": self._pointer, "run": self._run, "weights": self._weights_pointer}
        names["threads"] = self._layout.threads
        names |= {f"make_{y}": make for y, make in zip(ys, self._makers, strict=True)}
        for x, (dtype, shape) in zip(xs, self._types, strict=True):
            names |= {f"dtype_{x}": dtype, f"shape_{x}": shape}
        exec(source, names)
        return names.pop("call")

    def _with_aliases(self, in_place: bool, *arrays: Any) -> list[np.ndarray]:
        given, aliases = list(arrays), self._layout.aliases
        is_complete = len(given) == len(self._types)
        targets = list(map(given.__getitem__, self._overwritten)) if is_complete else []
        if not (in_place and _are_writable(targets, self._overwritten_dtypes)):
            conformed = self._conformed(arrays)
            for x in self._overwritten:
                if not (in_place and _are_writable([given[x]], [self._types[x][0]])):
                    given[x] = conformed[x].copy()
        results = self(*given)
        for y, x in aliases:
            results[y] = given[x]
        return results

    def __call__(self, *arrays: Any) -> list[np.ndarray]:
        if self._plans:
            return self._in_segments(self._plans, arrays)
        try:
            is_plain = [(array.dtype, array.shape) for array in arrays] == self._types
            pointers = list(map(self._pointer, arrays if is_plain else self._conformed(arrays)))
        except (AttributeError, TypeError, ValueError, BufferError):
            pointers = list(map(self._pointer, self._conformed(arrays)))
        results = [make() for make in self._makers]
        pointers += map(self._pointer, results)
        try:
            arena = self._arenas.pop()
        except IndexError:
            arena = self._pointer(allocate(self._layout.arena_bytes))
        threads = 1 if library.has_lost_threads else self._layout.threads
        self._run(pointers, self._weights_pointer, arena, threads)
        self._arenas.append(arena)
        if extents := self._layout.index_extents:
            _check_indices(results[-2 * len(extents) :], extents)
            del results[-2 * len(extents) :]
        return results

    def _in_segments(self, plans: "_Plans", arrays: Sequence[Any]) -> list[np.ndarray]:
        """A call of a program with symbols."""
        try:
            is_plain = list(map(_DTYPE, arrays)) == plans.dtypes
            plan = plans.first(tuple(map(_SHAPE, arrays))) if is_plain else None
            inputs = list(map(self._pointer, arrays))
        except (AttributeError, TypeError, ValueError, BufferError):
            plan = None
        if plan is None:
            arrays = self._conformed(arrays)
            plan = plans.first(tuple(map(_SHAPE, arrays)))
            inputs = list(map(self._pointer, arrays))
        try:
            arenas = self._arenas.pop()
        except IndexError:
            arenas = [Arena(self._pointer) for _ in self._layout.segments]
        results, outputs, earlier = [*plans.unmade], [*plans.nowhere], list[Any]()
        threads = 1 if library.has_lost_threads else self._layout.threads
        try:
            for number, arena in enumerate(arenas):
                if number:
                    plan = plans.after(plan, results)
                for i, make in plan.makers:
                    results[i] = result = make()
                    outputs[i] = self._pointer(result)
                memory = arena.holding(plan.measures.arena_bytes)
                self._run(
                    [*inputs, *outputs, plan.sizes, *earlier],
                    self._weights_pointer,
                    memory,
                    threads,
                )
                earlier.append(memory)
                if extents := plan.measures.index_extents:
                    _check_indices(results[plans.count :], extents)
        finally:
            self._arenas.append(arenas)
        self._latest = plan.values
        return results[: plans.count]

    def _conformed(self, arrays: Sequence[Any]) -> list[np.ndarray]:
        """The arguments, row-major, or an error that says how one differs from what is expected."""
        if len(arrays) != len(self._inputs):
            raise ArgumentError(
                f"the program takes {len(self._inputs)} array(s) ({', '.join(self._inputs)}), "
                f"but was given {len(arrays)}"
            ) from None
        conformed = []
        for (name, expected), given in zip(self._inputs.items(), arrays, strict=True):
            array = np.asarray(given)
            if array.dtype.newbyteorder("=") != expected.dtype:
                raise DTypeError(
                    f"input {name!r} is {array.dtype}, but the program was compiled for "
                    f"{expected.dtype}. Use .astype(np.{expected.dtype}), or compile again."
                ) from None
            if not self._plans and array.shape != expected.shape:
                raise ShapeError(
                    f"input {name!r} has shape {array.shape}, but the program was compiled for "
                    f"{expected.shape}. Reshape it, or compile again for the new shape."
                ) from None
            conformed.append(np.asarray(array, expected.dtype, order="C"))
        return conformed


class _Plan(NamedTuple):
    """A segment, ready to run with some values of the symbols so far."""

    number: int
    values: tuple[int, ...]
    sizes: Any
    """A pointer to the number and the values."""
    measures: Measures
    makers: list[tuple[int, Maker]]


class _Plans:
    """Makes a program's plans, and remembers the latest."""

    def __init__(self, layout: Layout, inputs: Mapping[str, TensorType]) -> None:
        self._layout, self._sizing = layout, Sizing(layout, inputs)
        self.dtypes = [x.dtype for x in inputs.values()]
        self._pools = list(map(ResultPool, layout.outputs))
        self._pointer = library.pointer_maker()
        first = len(layout.outputs) - len(layout.decided)
        self._places = {symbol: i for i, symbol in enumerate(layout.decided, first)}
        self.count = first - 2 * len(layout.index_extents)
        self.unmade = [np.empty(0)] * len(layout.outputs)
        self.nowhere = list(map(self._pointer, self.unmade))
        # Through a proxy, so that a program that is dropped is freed at once.
        self.first = lru_cache(REMEMBERED_SIZES)(partial(_Plans._first, weakref.proxy(self)))
        self._later = lru_cache(REMEMBERED_SIZES)(partial(_Plans._measured, weakref.proxy(self)))

    def after(self, plan: _Plan, results: Sequence[np.ndarray]) -> _Plan:
        """The plan of the next segment, with the sizes that the `results` so far have decided."""
        number = plan.number + 1
        found = (results[self._places[s]].item() for s in self._layout.segments[number].symbols)
        return self._later(number, (*plan.values, *found))

    def _measured(self, number: int, values: tuple[int, ...]) -> _Plan:
        return self._plan(number, values, self._sizing.measured(number, values))

    def _first(self, shapes: tuple[Shape, ...]) -> _Plan:
        return self._plan(0, *self._sizing.bound(shapes))

    def _plan(self, number: int, values: tuple[int, ...], measures: Measures) -> _Plan:
        makers = [(i, self._maker(i, shape)) for i, shape in measures.outputs.items()]
        sizes = self._pointer(np.array((number, *values), np.int64))
        return _Plan(number, values, sizes, measures, makers)

    def _maker(self, position: int, shape: Shape) -> Maker:
        output, check = self._layout.outputs[position], position - self.count
        if 0 <= check < 2 * len(self._layout.index_extents):
            # Until a segment finds the extremes, they say that there are no indices.
            return np.array(1 - check % 2, output.dtype).copy
        return self._pools[position].maker(shape)


def _are_writable(arrays: Sequence[Any], dtypes: list[np.dtype]) -> bool:
    are_arrays = all(map(isinstance, arrays, repeat(np.ndarray)))
    return are_arrays and list(map(_DTYPE, arrays)) == dtypes and all(map(_IS_WRITABLE, arrays))


def _check_indices(extremes: Sequence[np.ndarray], extents: Sequence[int | None]) -> None:
    for i, extent in enumerate(extents):
        least, greatest = extremes[2 * i].item(), extremes[2 * i + 1].item()
        if extent is not None and least <= greatest and (least < -extent or greatest >= extent):
            raise OutOfRangeError.of(greatest if -extent <= least < extent else least, extent)
