"""One call of a function, traced: from its arguments to a graph, and the steps that call it."""

import contextlib
import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.frontend.numpy import dispatch
from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.calls.script import Script
from tensoregg.frontend.numpy.calls.steps import ARGS, KWARGS, Steps, Value
from tensoregg.frontend.numpy.capture.arrays import Arrays
from tensoregg.frontend.numpy.capture.axes import OpenAxes
from tensoregg.frontend.numpy.capture.chance import Rerun
from tensoregg.frontend.numpy.capture.loans import Loans
from tensoregg.frontend.numpy.capture.mirror import Mirror
from tensoregg.frontend.numpy.capture.overlap import Stretch, stretches
from tensoregg.frontend.numpy.capture.results import Results
from tensoregg.frontend.numpy.capture.source import Source
from tensoregg.frontend.numpy.control.flow import Escaping, Flow
from tensoregg.frontend.numpy.control.handlers import refusals_stand
from tensoregg.frontend.numpy.control.loops import MAX_SPARED
from tensoregg.frontend.numpy.control.syntax.code import without_blocks
from tensoregg.frontend.numpy.diagnostics import located
from tensoregg.frontend.numpy.recording import Recording, inputs_of
from tensoregg.ir import Graph, TensorType, postorder
from tensoregg.ir.dims import closed_by
from tensoregg.ir.dtypes import is_complex, is_float
from tensoregg.ir.ops.complex import pairs_in
from tensoregg.ir.planes import in_real_terms


@dataclass(frozen=True)
class Trace:
    graph: Graph
    argument_types: dict[str, TensorType]
    """The arrays among the arguments, by their paths."""
    steps: Steps
    counts: frozenset[str] | None
    """The paths of the integer inputs that count the steps of loops. None if it has no loops."""
    has_fixed_bounds: bool
    closing: str
    """Why sizes that should be open are not, if any are not."""


@dataclass
class Tracer:
    """Traces one function, call after call."""

    function: Callable[..., Any]
    snapshots: dict[str, np.ndarray] | None = None
    """If given, it gathers the captured arrays, which are then constants and not inputs."""
    returns_views: bool = False
    """Whether a result that is a view of an argument is one for real, and no output."""
    required_types: dict[str, TensorType] = field(default_factory=dict)
    """Arguments, by their paths, that are refused unless they are arrays of these types."""
    axes: OpenAxes = field(default_factory=OpenAxes)
    _history: dict[tuple[str, bool], Any] = field(default_factory=dict)
    _warned: set[tuple[str, int]] = field(default_factory=set)

    def trace(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, static: bool = False
    ) -> Trace:
        """The most general trace that succeeds. With `static`, no argument gives a symbol."""
        trace = self._general(args, kwargs, static=static)
        return trace if static else self._with_open_counts(trace, args, kwargs)

    def _with_open_counts(
        self, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Trace:
        """An integer argument that counts a loop's steps is an input from the first.

        Only a trace in which it is one shows that. One that equals an extent of an argument is
        left as it is, since it will hardly change without that.
        """
        extents = {extent for x in trace.argument_types.values() for extent in x.shape}
        seen = {key: x for key, x in self._history.items() if key[1] and type(x) is int}
        wanted = {key for key, x in seen.items() if x not in extents}
        while trace.counts is not None and (wanted or trace.has_fixed_bounds):
            self._history |= dict.fromkeys(wanted)
            counts: Collection[str] = ()
            with contextlib.suppress(Exception):
                opened = self._settled(args, kwargs, are_open=True)
                counts = opened.counts or ()
                if all(path in counts for path, _ in wanted):
                    return opened
            if not wanted:
                break
            self._history |= seen
            wanted = {key for key in wanted if key[0] in counts}
        return trace

    def _general(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, static: bool) -> Trace:
        if static or not (self._history or self.axes.may_be_open):
            return self._static(args, kwargs)
        try:
            return self._settled(args, kwargs, are_open=True)
        except Exception as error:  # the static trace raises it again if it is real
            closing = closed_by(error)
        return replace(self._static(args, kwargs), closing=closing)

    def _static(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Trace:
        if self._history:
            with contextlib.suppress(Exception):
                return self._settled(args, kwargs, are_open=False)
            self._history.clear()  # the fault may lie with a number that has become an input
        return self._settled(args, kwargs, are_open=False)

    def _settled(self, args: Sequence[Any], kwargs: Mapping[str, Any], *, are_open: bool) -> Trace:
        """A run changes nothing, so it is repeated if it proves one of its assumptions wrong."""
        assumed: tuple[Stretch, ...] = ()
        written: set[int] = set()
        solved: dict[str, int] = {}
        closings: dict[str, None] = {}
        strides_show = False
        obstacle: Exception | None = None
        rerun: Rerun | None = None
        while True:
            recording, known = Recording(dispatch.call), len(solved)
            flow = Flow(rolls=obstacle is None, obstacle=obstacle, warned=self._warned)
            flow.rewrites = not isinstance(obstacle, RecursionError)
            recording.sizes.are_open, recording.sizes.solved = are_open, solved
            recording.sizes.closings = closings
            recording.reads_strides = recording.asks_for_orders = strides_show
            arrays = Arrays(recording, assumed, self.snapshots, self.required_types, self.axes)
            try:
                with recording.active(), flow.active():
                    results, returned = self._run(recording, flow, arrays, args, kwargs)
                    strides_show |= recording.settle_strides()
            except Exception as error:
                if recording.reads_strides and not strides_show:  # they may have been the cause
                    strides_show, given = True, [x.array for x in arrays.inputs]
                    actual = () if assumed else stretches(given, (), strides_show)
                    if actual or recording.guesses_orders:
                        assumed = assumed or actual
                        continue
                if len(solved) == known:
                    if obstacle or not _may_lie_with_loops(error, recording, flow):
                        raise (obstacle or error) from None
                    obstacle = error
                    continue
            if len(solved) > known or (strides_show and recording.guesses_orders):
                continue
            if self.snapshots and (arrays.changes_constants or results.replaces_captured):
                self.snapshots = None
                continue
            written |= {i for i, x in enumerate(arrays.inputs) if x.traced.buffer.is_written}
            numbers = tuple(sorted(i for i in written if i < len(arrays.inputs)))
            actual = stretches([x.array for x in arrays.inputs], numbers, strides_show)
            if actual == assumed:
                _require_stretches(recording.script, arrays, numbers, strides_show, actual)
                trace = _trace_of(recording, flow, arrays, results, returned)
                if rerun:
                    rerun.check(trace.graph, trace.steps, recording.libraries)
                if rerun or not recording.libraries:
                    return trace
                rerun = Rerun(trace.graph, trace.steps)
            assumed = actual

    def _run(
        self,
        recording: Recording,
        flow: Flow,
        arrays: Arrays,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[Results, Value]:
        script, function = recording.script, self.function
        own_package = (getattr(function, "__module__", None) or "").partition(".")[0]
        mirror = Mirror(script, arrays, self._history, own_package)
        loans = Loans(mirror)
        recording.follow, recording.capture, recording.lend = mirror.follow, mirror.of, loans.lend
        flow.shadows, flow.source_of = mirror.shadows, mirror.source_of
        script.require(steps.HAS_LENGTHS, ARGS, len(args), KWARGS, len(kwargs))
        positional = [
            mirror.of(value, Source(script.let(operator.getitem, ARGS, i), name, is_argument=True))
            for i, (name, value) in enumerate(
                zip(self.positional_names(args, kwargs), args, strict=True)
            )
        ]
        if self._takes_any_keyword:
            script.require(steps.HAS_KEYS, KWARGS, [*kwargs])
        keywords = {
            name: mirror.of(value, Source(script.let(operator.getitem, KWARGS, name), name, True))
            for name, value in kwargs.items()
        }
        copy = mirror.of(function, Source(script.constant(function), "function", is_argument=False))
        results = Results(recording, mirror, returns_views=self.returns_views)
        try:
            with refusals_stand():
                result = copy(*positional, **keywords)
        except (Exception, Escaping) as raised:
            error = raised.error if isinstance(raised, Escaping) else raised
            if (ours := located(without_blocks(error))) is raised:
                raise
            raise ours from None
        loans.settle()
        for check in recording.at_end:
            check()
        return results, results.finish(result)

    @property
    def signature(self) -> inspect.Signature | None:
        try:
            return inspect.signature(self.function, follow_wrapped=False)
        except (TypeError, ValueError):  # some functions written in C have none
            return None

    @property
    def _takes_any_keyword(self) -> bool:
        """If it does, it can see the order of its keywords."""
        parameters = self.signature.parameters.values() if self.signature else ()
        return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)

    def positional_names(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
        if (signature := self.signature) is None:
            return [f"args[{i}]" for i in range(len(args))]
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            name = getattr(self.function, "__name__", "function")
            raise ArgumentError(f"{error}: call it as {name}{signature}") from None
        names: list[str] = []
        for name, parameter in signature.parameters.items():
            is_variadic = parameter.kind is parameter.VAR_POSITIONAL
            names += [f"{name}[{i}]" for i in range(len(args))] if is_variadic else [name]
        return names[: len(args)]


def _require_stretches(
    script: Script,
    arrays: Arrays,
    written: tuple[int, ...],
    strides_show: bool,
    expected: tuple[Stretch, ...],
) -> None:
    if strides_show or (written and len(arrays.inputs) > 1):
        variables = script.let(steps.tuple_of, *(x.source.variable for x in arrays.inputs))
        actual = script.let(stretches, variables, written, strides_show)
        script.require(operator.eq, actual, expected)


def _may_lie_with_loops(error: Exception, recording: Recording, flow: Flow) -> bool:
    """Whether the function might be traced with its loops unrolled, and that is soon tried."""
    could_help = flow.gives_numbers or bool(recording.twinned)
    is_refusal = isinstance(error, UnsupportedError) and could_help and flow.spared > 0
    return (is_refusal or isinstance(error, RecursionError)) and flow.spared <= MAX_SPARED


def _counts_among(recording: Recording, flow: Flow) -> frozenset[str] | None:
    """The paths of the integers from which the counts and tests of loops are computed."""
    if not flow.counts:
        return None
    sizes = recording.sizes.needed_by(flow.counts).values()
    below = postorder([*flow.counts, *sizes], lambda x: x.ndim > 0 or is_float(x.dtype))
    found = [recording.feeds[x].variable for x in below if x in recording.feeds]
    for variable in found:
        found += (x for x in getattr(variable, "operands", ()) if x not in found)
    return frozenset(recording.paths[x] for x in found if x in recording.paths)


def _trace_of(
    recording: Recording, flow: Flow, arrays: Arrays, results: Results, returned: Value
) -> Trace:
    sizes = recording.sizes
    roots = [*sizes.root.checks, *results.outputs]
    used = {*inputs_of([*sizes.needed_by(roots).values(), *roots]), *results.aliases.values()}
    if not used <= recording.feeds.keys():
        raise UnsupportedError(
            "the function uses a traced array that is left over from another compilation. "
            "Return that array from its function instead of storing it."
        )
    feeds = {
        x: feed
        for x, feed in recording.feeds.items()
        if feed.is_data or x in used or not x.type.is_static
    }
    aliases = {output: [*feeds].index(x) for output, x in results.aliases.items()}
    arrays_fed = [
        recording.script.let(pairs_in, feed.variable) if is_complex(x.dtype) else feed.variable
        for x, feed in feeds.items()
    ]
    return Trace(
        in_real_terms(sizes.graph(list(feeds), results.outputs, aliases)),
        {
            x.source.path: TensorType(x.traced.dtype, x.array.shape)
            for x in arrays.inputs
            if x.source.is_argument
        },
        recording.script.steps(arrays_fed, returned),
        _counts_among(recording, flow),
        flow.has_fixed_bounds,
        "\n".join(sizes.closings),
    )
