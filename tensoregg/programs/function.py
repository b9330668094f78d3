"""Compiled NumPy functions: what `jit` and `compile` make of a Python function."""

import contextlib
import functools
import operator
import sys
import types
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.tuning import build
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.export.interface import Interface
from tensoregg.export.numbers import function_interface
from tensoregg.frontend import samples
from tensoregg.frontend.numpy import paths
from tensoregg.frontend.numpy.calls.script import MISS, Entry, Listing
from tensoregg.frontend.numpy.recording import is_recording
from tensoregg.frontend.numpy.trace import Trace, Tracer
from tensoregg.ir import Graph, TensorType
from tensoregg.ir.build import placeholder
from tensoregg.programs.program import Program
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.functions import (
    Examples,
    Parameters,
    SavedFunction,
    Variant,
    function_row,
    translated,
)
from tensoregg.support.locks import Lock

# A function keeps this many variants, and then forgets the one that it used longest ago.
MAX_VARIANTS = 64
# A new variant misses the very call that made it only if another thread changes what it reads.
_MAX_ATTEMPTS = 3
# The first with which pickle finds `a.b` without pickling `a`.
_DOTTED_NAMES_PROTOCOL = 4
_UNSTEADY = (
    "a value that the function reads changes while it is being compiled. "
    "Pass that value as an argument."
)


class _Variant(NamedTuple):
    entry: Entry
    compiled: Compiled
    digest: str
    listing: Listing


class _Intercepted(Exception):
    """Raised in place of running a graph, with the arrays that it was to be given."""


def _intercept(*arrays: np.ndarray) -> NoReturn:
    raise _Intercepted(*arrays)


class _CompiledFunction:
    """A function and its variants: one for each kind of call that needs another trace."""

    def __init__(self, tracer: Tracer, options: Options) -> None:
        self._tracer = tracer
        self._options = options
        self._variants: tuple[_Variant, ...] = ()
        self._latest: Entry = lambda args, kwargs: MISS
        self._lock = Lock()

    @property
    def __traced__(self) -> Callable[..., Any]:
        """What stands for this function inside another one that is being traced."""
        return self._tracer.function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self._latest(args, kwargs)
        return result if result is not MISS else self._call_another(args, kwargs)

    def _call_another(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if is_recording():
            return self.__traced__(*args, **kwargs)
        for _ in range(_MAX_ATTEMPTS + 1):
            variants = self._variants
            for variant in variants:
                if (result := variant.entry(args, kwargs)) is not MISS:
                    self._prefer(variant)
                    return result
            with self._lock:
                if not {*map(id, self._variants)} - {*map(id, variants)}:
                    self._add(self._tracer.trace(args, kwargs))
        raise UnsupportedError(_UNSTEADY)

    def _add(self, trace: Trace) -> Compiled:
        digest = trace.graph.digest
        twins = (variant.compiled for variant in self._variants if variant.digest == digest)
        compiled = next(twins, None) or build(trace.graph, self._options)
        self._prefer(_Variant(trace.entry(compiled.call), compiled, digest, trace.listing))
        return compiled

    def _prefer(self, variant: _Variant) -> None:
        others = (other for other in self._variants if other is not variant)
        self._variants, self._latest = (variant, *others)[:MAX_VARIANTS], variant.entry

    def _compiled(self) -> Compiled:
        if not self._variants:
            raise ArgumentError("the function has not been compiled yet. Call it first.")
        return self._variants[0].compiled

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        with self._lock:
            trace = self._tracer.trace(args, kwargs)
            compiled = self._add(trace)
        try:
            trace.entry(_intercept)(args, kwargs)
        except _Intercepted as call:
            return compiled, call.args
        raise UnsupportedError(_UNSTEADY)


class Jitted(_CompiledFunction):
    """A function that is compiled when it is called, once for each set of shapes and dtypes.

    `c_source`, `kernels`, `explain` and `profile` describe the variant that was used last.
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(Tracer(function, returns_views=True), options)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> str | tuple[Any, ...]:
        """Like a function, it is pickled by its name if that leads back to it."""
        name, function = getattr(self, "__qualname__", ""), self.__traced__
        with contextlib.suppress(KeyError, AttributeError):
            if operator.attrgetter(name)(sys.modules[self.__module__]) is self:
                is_script = self.__module__ == "__main__" and isinstance(
                    function, types.FunctionType
                )
                if not is_script or protocol < _DOTTED_NAMES_PROTOCOL:
                    return name
                # Ray's and Dask's workers cannot import a script, so cloudpickle must be given the
                # function itself. Plain pickle needs a name for that, which is not ours.
                function = vars(self).setdefault("source", _renamed(function, f"{name}.source"))
        return Jitted, (function, self._options)

    def __repr__(self) -> str:
        return f"tensoregg.jit({self.__traced__!r})"

    c_source, kernels, explain = Program.c_source, Program.kernels, Program.explain
    profile = Program.profile


class _NamedProgram(Program):
    """What a function's program does the same way whether it was compiled or loaded."""

    _graph: Graph
    _types: Mapping[str, TensorType]
    """The arrays among the arguments, by their paths."""
    _args: Mapping[str, Any]
    _kwargs: Mapping[str, Any]
    """With `_args`, the example arguments by name, with None for each array."""

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Arrays go by their paths, as `layers[0].w`. A number left out keeps its example value."""
        if not isinstance(feed, Mapping):
            raise ArgumentError(f"run takes a dict of inputs by name, not a {type(feed).__name__}")
        known = dict.fromkeys([*self._types, *self._args, *self._kwargs])
        missing = [
            path for path in self._types if not any(map(path.startswith, _stems(feed, path)))
        ]
        if missing or feed.keys() - known:
            complaint = f"lacks {missing}" if missing else f"has {[*feed.keys() - known]}"
            raise ArgumentError(f"the feed {complaint}. The inputs are {[*known]}.")
        args, kwargs = self._arguments(feed)
        return paths.named_outputs(self(*args, **kwargs))

    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        arrays = {path: placeholder(path, t.dtype, t.shape) for path, t in self._types.items()}
        inputs = tuple(dict.fromkeys([*arrays.values(), *self._graph.inputs]))
        drawn = samples.sample_inputs(Graph(inputs, self._graph.outputs), seed)
        return dict(zip(arrays, drawn, strict=False))

    def _required(self) -> Sequence[str]:
        return list(self._types)

    def _arguments(self, feed: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args = [paths.replaced(x, name, feed) for name, x in self._args.items()]
        kwargs = {name: paths.replaced(x, name, feed) for name, x in self._kwargs.items()}
        return args, kwargs

    @abstractmethod
    def _stored(self) -> tuple[Parameters, list[Variant]]:
        """The calling convention as a file holds it."""

    def _saved(self, writer: Writer) -> dict[str, Any]:
        parameters, variants = self._stored()
        examples = Examples(self._args, self._kwargs, self._types)
        return function_row(parameters, examples, variants, writer)

    @classmethod
    def _restored(cls, reader: Reader) -> Program:
        return LoadedFunction(reader)

    def _interface(self) -> Interface:
        _, (variant, *_) = self._stored()
        return function_interface(variant.steps, variant.compiled)


class FunctionProgram(_CompiledFunction, _NamedProgram):
    """A function compiled for the shapes and dtypes of the arrays among some example arguments."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: Options,
    ) -> None:
        super().__init__(Tracer(_source(function), snapshots={}), options)
        trace = self._tracer.trace(args, kwargs)
        self._add(trace)
        self._types = self._tracer.required_types = trace.argument_types
        self._graph = trace.graph
        blanks = dict.fromkeys(self._types)
        names = self._tracer.positional_names(args, kwargs)
        self._args = {n: paths.replaced(x, n, blanks) for n, x in zip(names, args, strict=True)}
        self._kwargs = {n: paths.replaced(x, n, blanks) for n, x in kwargs.items()}

    def _stored(self) -> tuple[Parameters, list[Variant]]:
        def retraced() -> tuple[Listing, Compiled]:
            feed = {path: np.zeros(x.shape, x.dtype) for path, x in self._types.items()}
            with self._lock:
                trace = self._tracer.trace(*self._arguments(feed))
                return trace.listing, self._add(trace)

        parameters = Parameters.of(self._tracer.signature)
        variants = [(variant.listing, variant.compiled) for variant in self._variants]
        return parameters, translated(parameters, variants, retraced, self._options)


class LoadedFunction(_NamedProgram):
    """A saved function. With no Python to trace, it has only the variants that were saved."""

    def __init__(self, reader: Reader) -> None:
        self._function, self._options = SavedFunction(reader), reader.options
        examples = self._function.examples
        self._args, self._kwargs, self._types = examples.args, examples.kwargs, examples.types
        self._graph = self._compiled().graph

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        variant, values = self._function.start(args, kwargs)
        return variant.steps.finish(values, variant.compiled.call(*variant.steps.inputs(values)))

    def _compiled(self) -> Compiled:
        return self._function.variants[0].compiled

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        variant, values = self._function.start(args, kwargs)
        return variant.compiled, variant.steps.inputs(values)

    def _stored(self) -> tuple[Parameters, list[Variant]]:
        return self._function.parameters, self._function.variants


def _renamed(function: Any, qualified_name: str) -> types.FunctionType:
    code, names, cells = function.__code__, function.__globals__, function.__closure__
    twin = types.FunctionType(code, names, function.__name__, function.__defaults__, cells)
    twin.__qualname__, twin.__kwdefaults__ = qualified_name, function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _stems(feed: Mapping[str, Any], path: str) -> list[str]:
    """The beginnings that a path has if `feed` gives its array, or an argument that holds it."""
    return [path] if path in feed else [f"{name}{step}" for name in feed for step in "[."]


def jit(function: Callable[..., Any], options: Options) -> Jitted:
    return Jitted(_source(function), options)


def function_graph(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Graph:
    """The function as a graph. Its outputs are the result's arrays, then the changed arguments."""
    return Tracer(_source(function), snapshots={}).trace(args, kwargs).graph


def _source(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise ArgumentError(f"expected a function to compile, but got {type(function).__name__}")
    return function.__traced__ if isinstance(function, _CompiledFunction) else function
