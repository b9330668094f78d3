"""Compiled NumPy functions: what `jit` and `compile` make of a Python function."""

import contextlib
import functools
import operator
import sys
import types
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.driver.tuning import build
from tensoregg.errors import ArgumentError, Error, UnsupportedError
from tensoregg.export.interface import Interface
from tensoregg.export.numbers import function_interface
from tensoregg.frontend import samples
from tensoregg.frontend.numpy import paths
from tensoregg.frontend.numpy.calls.describing import Mismatch, mismatch
from tensoregg.frontend.numpy.calls.steps import Finish, Guard, Steps
from tensoregg.frontend.numpy.capture.axes import OpenAxes
from tensoregg.frontend.numpy.outside import refuse_to_store
from tensoregg.frontend.numpy.recording import is_recording
from tensoregg.frontend.numpy.trace import Trace, Tracer
from tensoregg.ir import Graph
from tensoregg.ir.build import placeholder
from tensoregg.ir.dims import Undecided, closed_by
from tensoregg.ir.ops.checks import is_of_a_check
from tensoregg.programs.program import Program
from tensoregg.programs.saving.archive import Reader, Writer
from tensoregg.programs.saving.functions import Examples, Parameters, SavedFunction
from tensoregg.programs.saving.listing import Listing, listing_of
from tensoregg.programs.variants import Variant, Variants

# The first with which pickle finds `a.b` without pickling `a`.
_DOTTED_NAMES_PROTOCOL = 4


@dataclass(frozen=True, slots=True)
class _Body:
    """What answers a call that a guard has admitted."""

    finish: Finish
    steps: Steps
    compiled: Compiled
    closing: str

    @classmethod
    def guarded(cls, steps: Steps, compiled: Compiled, closing: str = "") -> tuple[Guard, "_Body"]:
        guard, finish = steps.compile(compiled.call_in_place)
        return guard, cls(finish, steps, compiled, closing)

    def bound(self, admitted: tuple[Any, ...]) -> tuple[Compiled, Sequence[np.ndarray]]:
        return self.compiled, admitted[: len(self.steps.inputs)]


class _CompiledFunction:
    """A function and its variants: one for each kind of call that needs another trace."""

    def __init__(self, tracer: Tracer, options: Options) -> None:
        self._tracer = tracer
        self._options = options
        self._variants = Variants[Guard, _Body]()
        self._fallback = ""
        """How a stage has failed on symbols, if one has. It would only be slow to fail again."""

    @property
    def __traced__(self) -> Callable[..., Any]:
        """What stands for this function inside another one that is being traced."""
        return self._tracer.function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        latest = self._variants.latest
        if latest is not None and (admitted := latest.guard(args, kwargs)) is not None:
            return latest.program.finish(admitted)
        if is_recording():
            return self.__traced__(*args, **kwargs)
        body, admitted = self._variants.select(self._traced, args, kwargs)
        return body.finish(admitted)

    def _traced(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Guard, _Body]:
        trace = self._tracer.trace(args, kwargs, static=bool(self._fallback))
        return self._built_or_static(trace, args, kwargs)

    def _built_or_static(
        self, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Guard, _Body]:
        """`trace`, or if some stage cannot do without a size's value, the call's static trace."""
        try:
            return self._built(trace)
        except Undecided as error:
            self._fallback = closed_by(error)
            return self._built(self._tracer.trace(args, kwargs, static=True))

    def _built(self, trace: Trace) -> tuple[Guard, _Body]:
        """Traces that differ only in their steps share one program."""
        others = (variant.program.compiled for variant in self._variants.table)
        twin = next((x for x in others if x.graph.digest == trace.graph.digest), None)
        compiled = twin or build(trace.graph, self._options)
        return _Body.guarded(trace.steps, compiled, self._fallback or trace.closing)

    def _closing(self) -> str:
        return self._variants.latest.program.closing if self._variants.latest else ""

    def _compiled(self) -> Compiled:
        if self._variants.latest is None:
            raise ArgumentError("the function has not been compiled yet. Call it first.")
        return self._variants.latest.program.compiled

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        return _Body.bound(*self._variants.select(self._traced, args, kwargs))


class Jitted(_CompiledFunction):
    """A function that is compiled when it is called, for the dtypes and shapes that it meets.

    An axis that changes becomes a symbol, and further sizes need no new program.

    `c_source`, `kernels`, `explain` and `profile` describe the variant that was used last.
    """

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        function = _source(function)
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
    profile, audit = Program.profile, Program.audit
    to_numpy, to_onnx = Program.to_numpy, Program.to_onnx

    def _interface(self) -> Interface:
        compiled, latest = self._compiled(), self._variants.latest
        assert latest is not None
        refuse_to_store(compiled.graph)
        name_at = Parameters.of(self._tracer.signature).name_at
        return function_interface(listing_of(latest.program.steps, name_at).steps, compiled)


class _NamedProgram(Program):
    """What a function's program does the same way whether it was compiled or loaded."""

    _graph: Graph
    _examples: Examples

    def run(self, feed: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """Arrays go by their paths, as `layers[0].w`. A number left out keeps its example value."""
        if not isinstance(feed, Mapping):
            raise ArgumentError(f"run takes a dict of inputs by name, not a {type(feed).__name__}")
        types = self._examples.types
        known = dict.fromkeys([*types, *self._examples.args, *self._examples.kwargs])
        missing = [path for path in types if not any(map(path.startswith, _stems(feed, path)))]
        if missing or feed.keys() - known:
            complaint = f"lacks {missing}" if missing else f"has {[*feed.keys() - known]}"
            raise ArgumentError(f"the feed {complaint}. The inputs are {[*known]}.")
        args, kwargs = self._arguments(feed)
        return paths.named_outputs(self(*args, **kwargs))

    def sample_inputs(self, seed: int = 0) -> dict[str, np.ndarray]:
        types = self._examples.types
        arrays = {path: placeholder(path, t.dtype, t.shape) for path, t in types.items()}
        graph = self._graph.specialized({symbol: symbol.hint for symbol in self._graph.symbols})
        inputs = tuple(dict.fromkeys([*arrays.values(), *graph.inputs]))
        drawn = samples.sample_inputs(replace(graph, inputs=inputs), seed)
        return dict(zip(arrays, drawn, strict=False))

    def _required(self) -> Sequence[str]:
        return list(self._examples.types)

    def _arguments(self, feed: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        args = [paths.replaced(x, name, feed) for name, x in self._examples.args.items()]
        kwargs = {name: paths.replaced(x, name, feed) for name, x in self._examples.kwargs.items()}
        return args, kwargs

    @abstractmethod
    def _stored(self) -> SavedFunction:
        """The calling convention as a file holds it."""

    def _saved(self, writer: Writer) -> dict[str, Any]:
        return self._stored().write(writer)

    @classmethod
    def _restored(cls, reader: Reader) -> Program:
        return LoadedFunction(reader)

    def _interface(self) -> Interface:
        listing, compiled = self._stored().variants[0]
        return function_interface(listing.steps, compiled)

    def _settings(self) -> Mapping[str, int]:
        """A loop's count is an input from the first call. Until it has changed, it is a setting."""
        if len(self._stored().variants) > 1:
            return {}
        return paths.integers({**self._examples.args, **self._examples.kwargs})


class FunctionProgram(_CompiledFunction, _NamedProgram):
    """A function compiled for the types of the arrays among some examples, but for open axes."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        options: Options,
    ) -> None:
        tracer, kwargs = _tracer_for(function, kwargs)
        super().__init__(tracer, options)
        trace = _first_trace(tracer, args, kwargs)
        self._variants.add(self._built_or_static, trace, args, kwargs)
        self._graph, self._tracer.required_types = trace.graph, trace.argument_types
        blanks = dict.fromkeys(trace.argument_types)
        names = self._tracer.positional_names(args, kwargs)
        self._examples = Examples(
            {n: paths.replaced(x, n, blanks) for n, x in zip(names, args, strict=True)},
            {n: paths.replaced(x, n, blanks) for n, x in kwargs.items()},
            trace.argument_types,
        )

    def _stored(self) -> SavedFunction:
        """The variants that a file can hold. If none is for ordinary arguments, one is traced."""
        parameters, stored = Parameters.of(self._tracer.signature), []

        def listed(body: _Body) -> tuple[Listing, Compiled]:
            return listing_of(body.steps, parameters.name_at), body.compiled

        for variant in self._variants.by_use():
            refuse_to_store(variant.program.compiled.graph)
            with contextlib.suppress(UnsupportedError):
                stored.append(listed(variant.program))
        if all(listing.has_twins for listing, _ in stored):
            feed = {path: np.zeros(x.shape, x.dtype) for path, x in self._examples.types.items()}
            ordinary = self._variants.add(self._traced, *self._arguments(feed))
            stored.insert(0, listed(ordinary.program))
        return SavedFunction(parameters, self._examples, stored)


class LoadedFunction(_NamedProgram):
    """A saved function. With no Python to trace, it has only the variants that were saved."""

    def __init__(self, reader: Reader) -> None:
        self._function = SavedFunction.read(reader)
        self._options, self._examples = reader.options, self._function.examples
        self._graph = self._compiled().graph
        self._variants = Variants(self._variant(*saved) for saved in self._function.variants)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        body, admitted = self._select(args, kwargs)
        try:
            return body.finish(admitted)
        except (Error, MemoryError):
            raise
        except Exception as error:
            if is_of_a_check(error):
                raise
            raise ArgumentError(f"a step of the saved function raises {error!r}") from None

    def _variant(self, listing: Listing, compiled: Compiled) -> Variant[Any, _Body]:
        guard, body = _Body.guarded(listing.steps, compiled)

        def guard_by_name(named: dict[str, Any]) -> tuple[Any, ...] | None:
            fitted = self._function.parameters.adapted(named, listing.arguments)
            return None if fitted is None else guard((), fitted)

        return Variant(guard_by_name, body)

    def _select(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[_Body, Any]:
        named = self._function.parameters.bind(args, kwargs)
        return self._variants.find(named) or self._refuse(named)

    def _refuse(self, named: dict[str, Any]) -> NoReturn:
        """For the reason of the variant that came closest."""
        misses = []
        for listing, _ in self._function.variants:
            if (fitted := self._function.parameters.adapted(named, listing.arguments)) is None:
                complaint = (
                    f"the call has the arguments ({', '.join(named)}), but the program was saved "
                    f"for ({', '.join(listing.arguments)})"
                )
                misses.append(Mismatch(-1, ArgumentError, complaint))
            else:
                misses.append(mismatch(listing.steps, fitted))
        closest = max(misses, key=lambda miss: miss.progress)
        raise closest.kind(
            f"{closest.complaint}. A saved function answers only the kinds of call that it had "
            "met when it was saved."
        )

    def _compiled(self) -> Compiled:
        return self._function.variants[0][1]

    def _bound(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Compiled, Sequence[np.ndarray]]:
        return _Body.bound(*self._select(args, kwargs))

    def _stored(self) -> SavedFunction:
        return self._function


def _renamed(function: Any, qualified_name: str) -> types.FunctionType:
    code, names, cells = function.__code__, function.__globals__, function.__closure__
    twin = types.FunctionType(code, names, function.__name__, function.__defaults__, cells)
    twin.__qualname__, twin.__kwdefaults__ = qualified_name, function.__kwdefaults__
    vars(twin).update(vars(function))
    return twin


def _stems(feed: Mapping[str, Any], path: str) -> list[str]:
    """The beginnings that a path has if `feed` gives its array, or an argument that holds it."""
    return [path] if path in feed else [f"{name}{step}" for name in feed for step in "[."]


def function_graph(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Graph:
    """The function as a graph. Its outputs are the result's arrays, then the changed arguments."""
    tracer, kwargs = _tracer_for(function, kwargs)
    return _first_trace(tracer, args, kwargs).graph


def _tracer_for(
    function: Callable[..., Any], keywords: Mapping[str, Any]
) -> tuple[Tracer, Mapping[str, Any]]:
    """And the keywords that are the function's. `shapes` is one only if it has that parameter."""
    tracer, rest = Tracer(_source(function), snapshots={}), dict(keywords)
    if tracer.signature is None or "shapes" not in tracer.signature.parameters:
        tracer.axes = OpenAxes(rest.pop("shapes", None))
    return tracer, rest


def _first_trace(tracer: Tracer, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Trace:
    trace = tracer.trace(args, kwargs)
    if unknown := [path for path in tracer.axes.declared if path not in trace.argument_types]:
        raise ArgumentError(
            f"shapes names {unknown[0]!r}, which is no array that the function takes. "
            f"Its arrays are {[*trace.argument_types]}."
        )
    return trace


def _source(function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function):
        raise ArgumentError(f"expected a function to compile, but got {type(function).__name__}")
    return function.__traced__ if isinstance(function, _CompiledFunction) else function
