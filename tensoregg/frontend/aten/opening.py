"""The arguments of a graph that dynamo left open, as fake tensors to be traced with symbols.

Dynamo has closed its own record of assumptions by the time that a graph is first called, so the
symbols are made anew, and what is assumed of them from then on is guarded here.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tensoregg.ir.dims import MAX_EXTENT, Condition, Symbol, Undecided

# PyTorch reasons as if no symbolic size were less.
_LEAST = 2
# SymPy is slow to evaluate, so its answers are kept for so many sets of sizes.
_KEPT_ANSWERS = 4096


def symbolic_places(examples: Sequence[Any]) -> list[int]:
    """The arguments that give dynamo's symbols their values. It passes each one as an integer."""
    places = {
        x.node.expr: i
        for i, x in reversed(list(enumerate(examples)))
        if isinstance(x, torch.SymInt) and x.node.expr.is_Symbol
    }
    return sorted(places.values())


class _View(NamedTuple):
    base: int
    """The position of the argument, from whose own offset this one counts."""
    shape: Sequence[Any]
    strides: Sequence[Any]
    offset: Any


def _views(examples: Sequence[Any], results: Sequence[Any]) -> Iterator[tuple[int, _View]]:
    for (i, y), (base, x) in itertools.product(enumerate(results), enumerate(examples)):
        are_tensors = isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor)
        if are_tensors and x.untyped_storage() is y.untyped_storage():
            if x.dtype != y.dtype:
                raise Undecided("a result is a view of an argument's bits")
            yield i, _View(base, y.shape, y.stride(), y.storage_offset() - x.storage_offset())


class Opening:
    def __init__(
        self,
        examples: Sequence[Any],
        results: Sequence[Any],
        args: Sequence[Any],
        earlier: Sequence[Sequence[int]],
    ) -> None:
        """`examples` and `results` are dynamo's, and `args` those of a call.

        Sizes that are equal in it, and in the `values` of each earlier call, become one symbol.
        Dynamo gives every cache of a language model its own, and no layer would be like the next.
        """
        self.views = dict(_views(examples, results))
        """The results, by position, that are views of an argument."""
        self.conditions: list[Condition] = []
        """What the import has assumed of our symbols."""
        self.admits = functools.lru_cache(_KEPT_ANSWERS)(self._admits)
        self._placed = functools.lru_cache(_KEPT_ANSWERS)(self._place)
        self._env, self._places = ShapeEnv(), symbolic_places(examples)
        self._hints = [args[i] for i in self._places]
        histories = list(zip(self._hints, *earlier, strict=True))
        places = dict(zip(histories, self._places, strict=True))
        created = {history: self._created(place, history[0]) for history, place in places.items()}
        self._theirs = [created[history] for history in histories]
        old = (examples[i].node.expr for i in self._places)
        self._renamed = dict(zip(old, self._theirs, strict=True))
        with FakeTensorMode(shape_env=self._env, allow_non_fake_inputs=True):
            self.fakes = list(map(self._fake, examples, args))

    @functools.cached_property
    def symbols(self) -> dict[Any, Symbol]:
        """Ours for each of theirs, within the range that PyTorch's own tracing has left it."""
        found = {}
        for i, (symbol, hint) in enumerate(zip(self._theirs, self._hints, strict=True)):
            if symbol.is_Symbol:
                bounds = self._env.var_to_range[symbol]
                low, high = int(bounds.lower), int(min(bounds.upper, MAX_EXTENT))
                found[symbol] = Symbol(f"s{i}", low, max(high, low + 1), hint)
        return found

    def values(self, args: Sequence[Any]) -> tuple[int, ...]:
        return tuple(args[i] for i in self._places)

    def sizes(self, values: Sequence[int]) -> dict[Symbol, int]:
        pairs = zip(self._theirs, values, strict=True)
        return {self.symbols[symbol]: value for symbol, value in pairs if symbol.is_Symbol}

    def view(self, position: int, args: Sequence[Any]) -> Any:
        """One of `views`. AOTAutograd would take its strides from our result, which is dense."""
        base = args[self.views[position].base]
        shape, strides, offset = self._placed(position, self.values(args))
        return base.as_strided(shape, strides, base.storage_offset() + offset)

    def _place(self, position: int, values: tuple[int, ...]) -> tuple[list[int], list[int], int]:
        known = dict(zip(self._renamed, map(sympy.Integer, values), strict=True))

        def value(size: Any) -> int:
            return int(size.node.expr.xreplace(known)) if isinstance(size, torch.SymInt) else size

        _, shape, strides, offset = self.views[position]
        return list(map(value, shape)), list(map(value, strides)), value(offset)

    def _admits(self, values: tuple[int, ...]) -> bool:
        theirs = dict(zip(self._theirs, map(sympy.Integer, values), strict=True))
        pairs, sizes = zip(self._theirs, values, strict=True), self.sizes(values)
        return (
            all((theirs[symbol] if symbol.is_Symbol else symbol) == n for symbol, n in pairs)
            and all(symbol.low <= value <= symbol.high for symbol, value in sizes.items())
            and all(guard.expr.xreplace(theirs) for guard in self._env.guards)
            and all(condition.given(sizes) for condition in self.conditions)
        )

    def _created(self, place: int, value: int) -> Any:
        if not _LEAST <= value <= MAX_EXTENT:
            return sympy.Integer(value)
        return self._env.create_symbol(value, ConstantSource(f"size{place}"), DimDynamic.DYNAMIC)

    def _fake(self, example: Any, actual: Any) -> Any:
        if not isinstance(actual, torch.Tensor):
            return self._integer(example, actual)
        shape = list(map(self._integer, example.shape, actual.shape))
        strides = list(map(self._integer, example.stride(), actual.stride()))
        return torch.empty_strided(shape, strides, dtype=actual.dtype, device=actual.device)

    def _integer(self, example: Any, actual: Any) -> Any:
        if not isinstance(example, torch.SymInt):
            return actual
        renamed = {symbol: self._renamed[symbol] for symbol in example.node.expr.free_symbols}
        return self._env.create_symintnode(example.node.expr.xreplace(renamed), hint=actual)
