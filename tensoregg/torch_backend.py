"""The `torch.compile` backend named "tensoregg", for inference.

Dynamo captures a graph. For each set of shapes, AOTAutograd makes it a pure function of ATen
operators, and takes care of the writes and aliases around that function, which we compile.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException

from tensoregg.driver import tuning
from tensoregg.driver.options import Options
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.frontend import aten
from tensoregg.ir import Graph, Term, build
from tensoregg.ir.types import inverse
from tensoregg.programs.variants import MAX_VARIANTS, Variants

# Each holds a copy of the weights, and every change to a weight leaves a stale one behind.
MAX_FROZEN_VARIANTS = 16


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
    weights = [i for i, x in enumerate(example_inputs) if freeze and _is_weight(x)]
    return _Captured(module, Options.of(**settings), weights).call


class _Captured:
    """A captured graph, compiled for each set of shapes and frozen weights that it meets."""

    def __init__(self, module: Any, options: Options, weights: Sequence[int]) -> None:
        self._module, self._options = module, options
        limit = MAX_FROZEN_VARIANTS if weights else MAX_VARIANTS
        self._variants = Variants[Callable[..., Any], Callable[..., Any]](limit=limit)
        # Dynamo hands over a Python float that changes as a tensor, and reads it with `.item()`.
        self._is_boxed = [
            bool(node.users) and all(user.target == "item" for user in node.users)
            for node in module.graph.find_nodes(op="placeholder")
        ]
        self._frozen = [i for i in weights if not self._is_boxed[i]]
        # Only `as_strided` can tell where in its storage a tensor starts.
        self._sees_offsets = any("as_strided" in str(node.target) for node in module.graph.nodes)
        examples = (node.meta["example_value"] for node in module.graph.output_node().args[0])
        self._has_gradient = [isinstance(y, torch.Tensor) and y.requires_grad for y in examples]

    def call(self, *given: Any) -> Any:
        pairs = zip(given, self._is_boxed, strict=True)
        args = [aten.as_array(x).flat[0] if is_boxed else x for x, is_boxed in pairs]
        versions = tuple((args[i].data_ptr(), args[i]._version) for i in self._frozen)
        tensors = [x for x in args if isinstance(x, torch.Tensor)]
        offsets = tuple(x.storage_offset() for x in tensors) if self._sees_offsets else ()
        key = (*map(_signature, args), _overlaps(tensors), offsets, versions)
        function, _ = self._variants.select(self._trace, key, args)
        try:
            results = function(*(x.detach() for x in tensors))
        except (DataDependentOutputException, DynamicOutputShapeException) as error:
            raise UnsupportedError(
                f"{error.func} makes a Python number or a shape out of a tensor's values. "
                "Leave out `fullgraph=True`, and PyTorch will run that step itself."
            ) from None
        if not any(self._has_gradient):
            return results
        learned = [x for x in tensors if x.requires_grad]
        pairs = zip(results, self._has_gradient, strict=True)
        return [_NoBackward.apply(y.detach, *learned) if has else y for y, has in pairs]

    def _trace(
        self, key: Hashable, args: Sequence[Any]
    ) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """A guard, and the function of tensors that is compiled at its first call."""
        places = [i for i, x in enumerate(args) if isinstance(x, torch.Tensor)]
        numbers = [None if i in places else x for i, x in enumerate(args)]
        # Holding a weight's memory keeps another weight from getting its address, and so its key.
        frozen = {places.index(i): aten.as_array(args[i]) for i in self._frozen}

        def function(*tensors: Any) -> Any:
            given = dict(zip(places, tensors, strict=True))
            return self._module(*(given.get(i, x) for i, x in enumerate(numbers)))

        compiler = partial(_compile, options=self._options, frozen=frozen)
        traced = aot_function(function, compiler, decompositions=aten.decompositions())
        return (lambda other, _: other == key or None), traced


def _compile(
    module: Any, examples: Sequence[Any], *, options: Options, frozen: Mapping[int, Any]
) -> Callable[..., Any]:
    """A function from tensors to tensors, for a pure graph of ATen operators."""
    types = [aten.type_of(x) for x in examples]
    passed = [i for i in range(len(examples)) if i not in frozen]
    inputs = {i: build.placeholder(f"input{i}", types[i].dtype, types[i].shape) for i in passed}
    constants = {i: build.constant(array) for i, array in frozen.items()}
    terms = inputs | constants
    outputs = aten.import_graph(module, [terms[i] for i in range(len(examples))])
    # A result is laid out in memory as PyTorch would have it, since a later `view` may rely on it.
    nodes = module.graph.output_node().args[0]
    orders = {
        i: nodes[i].meta["val"].dim_order() for i, y in enumerate(outputs) if isinstance(y, Term)
    }
    stored = tuple(outputs[i].transpose(order) for i, order in orders.items())
    compiled = tuning.build(Graph(tuple(inputs.values()), stored), options)
    restores = {i: inverse(order) for i, order in orders.items()}

    def run(*tensors: Any) -> list[Any]:
        results = list(outputs)  # those that are no terms are numbers, the same in every call
        arrays = compiled.call(*(tensors[i].numpy() for i in passed))
        for (i, restore), array in zip(restores.items(), arrays, strict=True):
            results[i] = torch.from_numpy(array.transpose(restore))
        return results

    return make_boxed_func(run)


def _is_weight(x: Any) -> bool:
    """Whether `x` is a module's parameter or buffer, and counts the changes made to it."""
    is_static = isinstance(x, torch.nn.Parameter) or hasattr(x, "_dynamo_static_input_type")
    return is_static and not x.is_inference()


def _signature(x: Any) -> Hashable:
    return (x.shape, x.stride(), x.dtype) if isinstance(x, torch.Tensor) else repr(x)


def _overlaps(tensors: Sequence[Any]) -> Hashable:
    """Which tensors may share elements, and how: a write to one then changes the other."""
    by_storage = defaultdict(list)
    for i, x in enumerate(tensors):
        by_storage[x.untyped_storage().data_ptr()].append(i)
    return tuple(
        (i, j, tensors[i].storage_offset(), tensors[j].storage_offset())
        for places in by_storage.values()
        for i, j in itertools.combinations(places, 2)
        if np.may_share_memory(aten.as_array(tensors[i]), aten.as_array(tensors[j]))
    )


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
