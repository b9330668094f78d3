"""The `torch.compile` backend named "tensoregg", for inference.

Dynamo captures a graph. AOTAutograd makes it a pure function of ATen operators, and takes care of
the writes and aliases around that function, which we compile. Symbolic sizes stay symbolic.
"""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._functorch.aot_autograd import aot_function, aot_module_simplified, make_boxed_func
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
)
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tensoregg.driver import tuning
from tensoregg.driver.options import Options
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.frontend import aten
from tensoregg.ir import Graph, Term, build, dims
from tensoregg.ir.dtypes import INT64
from tensoregg.ir.scopes import Scope
from tensoregg.programs.variants import MAX_VARIANTS, Variants

# Each holds a copy of the weights, and every change to a weight leaves a stale one behind.
MAX_FROZEN_VARIANTS = 16

_Guard = Callable[[Any, Sequence[Any]], bool | None]
_Function = Callable[[Sequence[Any]], Any]


def backend(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` holds those of `tensoregg.compile`, and `freeze`, to make weights constants."""
    if mode is not None:
        raise ArgumentError(f"tensoregg has no mode {mode!r}. Pass `options`, or neither.")
    settings = dict(options or {})
    freeze = settings.pop("freeze", False)
    weights = [i for i, x in enumerate(example_inputs) if freeze and aten.is_weight(x)]
    return _Captured(module, Options.of(**settings), weights).call


class _Captured:
    """A captured graph, compiled for each set of frozen weights, and of sizes if it has to be."""

    def __init__(self, module: Any, options: Options, weights: Sequence[int]) -> None:
        self._module, self._options = module, options
        limit = MAX_FROZEN_VARIANTS if weights else MAX_VARIANTS
        self._variants = Variants[_Guard, _Function](limit=limit)
        # Dynamo hands over a Python float that changes as a tensor, and reads it with `.item()`.
        self._is_boxed = [
            bool(node.users) and all(user.target == "item" for user in node.users)
            for node in module.graph.find_nodes(op="placeholder")
        ]
        self._frozen = [i for i in weights if not self._is_boxed[i]]
        # Only `as_strided` can tell where in its storage a tensor starts.
        self._sees_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
        self._results = [node.meta["example_value"] for node in module.graph.output_node().args[0]]
        self._has_gradient = [
            isinstance(y, torch.Tensor) and y.requires_grad for y in self._results
        ]
        self._examples = [
            x.meta["example_value"] for x in module.graph.find_nodes(op="placeholder")
        ]
        # Dynamo has run the graph on its examples, which show what that does to the arguments.
        tensors = {i: x for i, x in enumerate(self._examples) if isinstance(x, torch.Tensor)}
        self._written = {i for i, x in tensors.items() if x.is_inference() or x._version}
        self._learning = [i for i in sorted(self._written) if tensors[i].grad_fn is not None]
        self._opens = bool(aten.symbolic_places(self._examples)) and not self._sees_offsets
        self._opened_at: list[tuple[int, ...]] = []

    def call(self, *given: Any) -> Any:
        pairs = zip(given, self._is_boxed, strict=True)
        args = [aten.as_array(x).flat[0] if is_boxed else x for x, is_boxed in pairs]
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        offsets = tuple(x.storage_offset() for x in tensors) if self._sees_offsets else ()
        numbers = tuple(repr(x) for x in itertools.compress(args, self._is_boxed))
        key = (aten.overlaps(args), numbers, offsets)
        function, _ = self._variants.select(self._trace, key, args)
        try:
            results = function([x.detach() if isinstance(x, torch.Tensor) else x for x in args])
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise UnsupportedError(
                f"{error.func} makes a Python number or a shape out of a tensor's values. "
                "Leave out `fullgraph=True`, and PyTorch will run that step itself."
            ) from None
        if not (any(self._has_gradient) or self._learning):
            return results
        learned = [x for x in tensors if x.requires_grad]
        for i in self._learning:
            _Overwritten.apply(args[i], *learned)
        pairs = zip(results, self._has_gradient, strict=True)
        return [_NoBackward.apply(y.detach, *learned) if has else y for y, has in pairs]

    def _trace(self, key: tuple[Any, ...], args: Sequence[Any]) -> tuple[_Guard, _Function]:
        frozen, (admits, function) = aten.Frozen(self._frozen, args), self._traced(key, args)
        return lambda key, args: (admits(key, args) and frozen.holds(args)) or None, function

    def _traced(self, key: tuple[Any, ...], args: Sequence[Any]) -> tuple[_Guard, _Function]:
        overlaps = key[0]
        if any(offsets is None and {i, j} & self._written for i, j, offsets in overlaps):
            raise UnsupportedError(
                "the function writes to an argument whose memory another argument shares, "
                "through a storage of its own. Pass a clone of one of them."
            )
        if self._opens and not overlaps:
            with contextlib.suppress(Exception):  # the fixed trace raises it again if it is real
                return self._open(key, args)
            self._opens = False
        return self._fixed(key, args)

    def _fixed(self, key: Hashable, args: Sequence[Any]) -> tuple[_Guard, _Function]:
        """For the shapes of this call. It is compiled when it first runs."""
        places = [i for i, x in enumerate(args) if isinstance(x, torch.Tensor)]
        part, compiler = self._part(places, args, None)
        table = aten.decompositions()
        if any(node.target is torch.ops.higher_order.while_loop for node in self._nodes()):
            # PyTorch traces a loop only where sizes can be symbolic, even if none is.
            mode = FakeTensorMode(shape_env=ShapeEnv())
            fakes = [mode.from_tensor(args[i].detach(), static_shapes=True) for i in places]
            traced = aot_module_simplified(_Module(part), fakes, compiler, decompositions=table)
        else:
            traced = aot_function(part, compiler, decompositions=table)
        expected = key, list(map(_signature, args))
        return (
            lambda key, args: (key, list(map(_signature, args))) == expected or None,
            lambda args: traced(*(args[i] for i in places)),
        )

    def _nodes(self) -> Iterator[Any]:
        """Those of its branches and loops too."""
        graphs = (x.graph for x in self._module.modules() if isinstance(x, torch.fx.GraphModule))
        return (node for graph in graphs for node in graph.nodes)

    def _open(self, expected: Hashable, args: Sequence[Any]) -> tuple[_Guard, _Function]:
        """For all the sizes that dynamo's own guards and the opening's admit."""
        opening = aten.Opening(self._examples, self._results, args, self._opened_at)
        self._opened_at.append(opening.values(args))
        places = [i for i in range(len(args)) if not self._is_boxed[i]]
        part, compiler = self._part(places, args, opening)
        fakes = [opening.fakes[i] for i in places]
        traced = aot_module_simplified(
            _Module(part), fakes, compiler, decompositions=aten.decompositions()
        )

        def guard(key: Hashable, args: Sequence[Any]) -> bool | None:
            return (key == expected and opening.admits(opening.values(args))) or None

        def function(args: Sequence[Any]) -> list[Any]:
            results = list(traced(*(args[i] for i in places)))
            for position in opening.views:
                results[position] = opening.view(position, args)
            return results

        return guard, function

    def _part(
        self, places: list[int], args: Sequence[Any], opening: aten.Opening | None
    ) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The graph as a function of the arguments at `places`, and its compiler."""
        frozen = {places.index(i): aten.as_array(args[i]) for i in self._frozen}
        compiler = partial(_compile, options=self._options, frozen=frozen, opening=opening)
        rest = [None if i in places else x for i, x in enumerate(args)]
        omitted = opening.views if opening else ()

        def function(*some: Any) -> Any:
            given = dict(zip(places, some, strict=True))
            results = self._module(*(given.get(i, x) for i, x in enumerate(rest)))
            return [None if i in omitted else y for i, y in enumerate(results)]

        return function, compiler


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _compile(
    module: Any,
    examples: Sequence[Any],
    *,
    options: Options,
    frozen: Mapping[int, Any],
    opening: aten.Opening | None,
) -> Callable[..., Any]:
    """A function from tensors and integers to such, for a pure graph of ATen operators."""
    symbols = opening.symbols if opening else {}
    terms: list[Any] = list(examples)
    inputs: dict[int, Term] = {}
    results, root = aten.Results(module, symbols), Scope()
    with dims.assuming() as conditions:
        for i, x in enumerate(examples):
            if i in frozen:
                terms[i] = build.constant(frozen[i])
            elif isinstance(x, torch.Tensor):
                given = aten.type_of(x, symbols)
                terms[i] = inputs[i] = build.placeholder(f"input{i}", given.dtype, given.shape)
        stored = results.stored(aten.import_graph(module, terms, symbols, root, results.nodes))
    if opening:
        opening.conditions += dict.fromkeys(conditions)
    places = {symbols[examples[i].node.expr]: i for i in aten.symbolic_places(examples)}
    # A symbol that is no tensor's axis is an input of its own.
    axes = Graph(tuple(inputs.values()), ()).symbols
    loose = {s: build.placeholder(s.name, INT64, ()) for s in places if s not in axes}
    if loose.keys() & dims.symbols_in(n for x in inputs.values() for n in x.shape):
        raise dims.Undecided("an axis depends on an integer that is no axis")
    graph = Graph((*inputs.values(), *loose.values()), stored, tuple(loose.items()))
    compiled = tuning.build(replace(graph, checks=tuple(root.checks)), options)

    def run(*args: Any) -> list[Any]:
        sizes = {symbol: args[i] for symbol, i in places.items()}
        integers = (np.array(sizes[symbol], INT64) for symbol in loose)
        arrays = compiled.call(*(aten.viewed(args[i]) for i in inputs), *integers)
        return results.made(arrays, sizes)

    return make_boxed_func(run)


def _signature(x: Any) -> Hashable:
    return (x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else repr(x)


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Ties a result to the parameters, so that training fails rather than skipping them."""

    @staticmethod
    def forward(context: Any, result: Callable[[], Any], *learned: Any) -> Any:
        return result()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise UnsupportedError(
            "the tensoregg backend compiles inference, and computes no gradients. "
            "Train with another backend."
        )


class _Overwritten(_NoBackward):
    """Does the same for an argument that was written, whose old history no longer holds."""

    @staticmethod
    def forward(context: Any, result: Any, *learned: Any) -> Any:
        context.mark_dirty(result)
        return result
