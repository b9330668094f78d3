"""What one run of a traced function gathers: its inputs, its run-time checks and its script."""

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

import numpy as np

from tensoregg.errors import Error, UnsupportedError
from tensoregg.frontend.numpy.calls.script import Script
from tensoregg.frontend.numpy.calls.steps import Value
from tensoregg.frontend.numpy.diagnostics import Line, at
from tensoregg.frontend.numpy.frames import has_unseen_handler, users_frames
from tensoregg.frontend.numpy.sizes import Sizes, symbols_of
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.ir import Shape, Term, build, dims, ops, postorder
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.ops.checks import NOTE, literal


def unhandled(what: str) -> UnsupportedError:
    """For an exception that only the running program raises, where the function would catch it."""
    return UnsupportedError(
        f"the data decides whether this raises {what}, and a compiled function cannot catch that. "
        "Test the condition with `if`, or catch it outside."
    )


@dataclass(frozen=True)
class Feed:
    """Where an input of the graph comes from."""

    variable: Value
    """How the script finds its array."""
    example: np.ndarray
    is_data: bool
    """Whether it is an array argument, on whose values a program never specialises."""


@dataclass
class Recording:
    apply: Callable[..., Any]
    """Calls a NumPy function on traced values: `apply(np.sum, x, axis=0)`."""
    follow: Callable[[Any], Callable[..., Any]] = field(init=False)
    """Gives a library's Python function as a copy that can be traced."""
    capture: Callable[[Any, Any], Any] = field(init=False)
    """Gives the stand-in for a value that each call finds at a source."""
    lend: Callable[[Any], tuple[Any, Any] | None] = field(init=False)
    """Gives the caller's object that a stand-in stands for, and its source, for use outside."""
    examples: dict[Term, Any] = field(default_factory=dict)
    """Values that terms might have in this call, where an outside function has needed them."""
    script: Script = field(default_factory=Script)
    sizes: Sizes = field(init=False)
    feeds: dict[Term, Feed] = field(default_factory=dict)
    checks: dict[Term, Error] = field(default_factory=dict)
    """A 0-d condition, and what the call raises if it is false. The root scope has each."""
    handlers: list[Callable[[], Any]] = field(default_factory=list)
    """For each `try` that is open, what gives the classes that it catches."""
    managers: list[tuple[type, ...]] = field(default_factory=list)
    """For each `with` that is open, the classes that it may swallow."""
    libraries: dict[str, Line | None] = field(default_factory=dict)
    """The functions and classes that run unseen and may draw random numbers, each with a use."""
    at_end: list[Callable[[], None]] = field(default_factory=list)
    """Checks that can be made only once the function has returned."""
    hides_numbers: bool = False
    """Whether a traced number may be one that Python would know, if it ran a loop itself."""
    paths: dict[Value, str] = field(default_factory=dict)
    """Those of the Python numbers that are inputs."""
    twinned: dict[Buffer, None] = field(default_factory=dict)
    """The buffers that have twins outside any loop or branch."""
    operations: int = 0
    """How many have been traced."""
    reads_strides: bool = False
    """Whether the function's results may depend on the strides of its arguments."""
    reads_writeable: bool = False
    """Whether they may depend on which of its arguments are read-only."""
    guesses_orders: bool = False
    asks_for_orders: bool = False
    """Whether NumPy is run to find the order in memory of a result that would be guessed."""
    is_in_call: bool = False
    """Whether the calls that are traced now are only the steps of one of the function's own."""
    reshaped: list[Buffer] = field(default_factory=list)
    """Buffers for which strides decided between a view and a copy. It shows if one is written."""
    gaps: list[Any] = field(default_factory=list)
    """Conditions on sizes that such decisions took for granted, to be guarded if strides show."""
    _pinned: set[Term] = field(default_factory=set)
    _inputs: dict[Value, Term] = field(default_factory=dict)
    _names: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.sizes = Sizes(self.script)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            with dims.asking(self.sizes):
                yield
        finally:
            _active.reset(token)

    @property
    def traces_loops(self) -> bool:
        """Whether a traced number may have come of a loop's index or of a counter."""
        return self.hides_numbers or bool(self.sizes.bodies)

    def catches(self, error: type[Exception]) -> bool:
        return any(issubclass(error, caught()) for caught in self.handlers)

    def may_catch(self, error: type[Exception]) -> bool:
        """Whether the function might go on, were `error` raised now."""
        is_swallowed = any(issubclass(error, kinds) for kinds in self.managers)
        is_unseen = any(has_unseen_handler(frame.f_code) for frame in users_frames())
        return is_swallowed or is_unseen or self.catches(error)

    def settle_twins(self) -> None:
        for buffer in self.twinned:
            buffer.settle()

    def settle_strides(self) -> bool:
        """Whether the results may depend on strides. If so, what those decided is guarded."""
        strides_show = self.reads_strides or any(buffer.is_written for buffer in self.reshaped)
        for gap in self.gaps if strides_show else ():
            if isinstance(gap, dims.Condition) and self.sizes.are_given(gap.difference) and not gap:
                raise dims.Undecided("an array is contiguous only by a coincidence of its sizes")
        return strides_show

    def add_input(self, name: str, feed: Feed, shape: Shape | None = None) -> Term:
        if name in self._names:
            name = f"{name}#{len(self.feeds)}"
        self._names.add(name)
        term = build.placeholder(name, feed.example.dtype, shape or feed.example.shape)
        self.feeds[term], self._inputs[feed.variable] = feed, term
        return term

    def input_for(self, variable: Value) -> Term | None:
        return self._inputs.get(variable)

    def is_data(self, term: Term) -> bool:
        """Whether `term` depends on the elements of an array argument, or on a loop's index."""
        if any(x not in self.feeds or self.feeds[x].is_data for x in inputs_of([term])):
            return True
        return not self.sizes.are_given(*(symbol.atom for symbol in symbols_of([term])))

    def specialise(self, term: Term) -> np.ndarray | None:
        """The value of `term` in this call, to which later calls are held. None if it is data."""
        if self.is_data(term):
            return None
        inputs = inputs_of([term])
        for x in inputs:
            if x not in self._pinned:
                self._pinned.add(x)
                self.script.require_equal(self.feeds[x].variable, self.feeds[x].example.copy())
        sizes = {symbol: operator.index(symbol.atom) for symbol in symbols_of([term])}
        return np.array(evaluate([term], {x: self.feeds[x].example for x in inputs}, sizes)[0])


def inputs_of(roots: Iterable[Term]) -> list[Term]:
    return [term for term in postorder(roots) if isinstance(term.op, ops.Input)]


_active: ContextVar[Recording | None] = ContextVar("recording", default=None)


def is_recording() -> bool:
    return _active.get() is not None


def current() -> Recording:
    if (recording := _active.get()) is None:
        raise UnsupportedError(
            "a traced array was used after its function had returned, or on another thread. "
            "Return it from the function, and use the result."
        )
    return recording


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return current().apply(function, *args, **kwargs)


def require(condition: bool, otherwise: Error) -> None:
    """As `check`, for a comparison of sizes by `>=`. A call that fails it is never compiled."""
    sizes = current().sizes
    if isinstance(condition, dims.Condition) and not sizes.are_given(condition.difference):
        if not sizes.assured(condition):
            check(build.size(condition.difference) >= 0, otherwise)
    elif not condition:
        raise otherwise


def check(condition: Term, otherwise: Error) -> None:
    """Have each call raise `otherwise`, before it stores anything, unless `condition` holds."""
    recording = current()
    if condition.is_constant and evaluate([condition])[0]:
        return
    if recording.sizes.bodies:
        fail_unless(condition, type(otherwise), literal(str(otherwise)))
    elif condition.is_constant:
        raise otherwise
    elif condition not in recording.checks:
        if not isinstance(otherwise, UnsupportedError) and recording.may_catch(type(otherwise)):
            otherwise = unhandled(f"{type(otherwise).__name__} ({otherwise})")
        error = recording.checks[condition] = at(Line.current(), otherwise)
        recording.sizes.root.check(condition, type(error), literal(str(error)))


def fail_unless(
    condition: Term | bool,
    error: type[Exception],
    message: str,
    *values: Term | int,
    raised_at: TracebackType | None = None,
) -> None:
    """A check that the program itself makes. Each `{}` in the message shows one of the values.

    The message ends in the user's line. One that the user wrote has its line as a note instead.
    """
    recording = current()
    if condition is True:
        return
    if not issubclass(error, UnsupportedError) and recording.may_catch(error):
        if (raised_at or recording.hides_numbers) and recording.catches(error):
            raise unhandled(error.__name__)  # Python may be able to run it after all
        error, message = UnsupportedError, str(unhandled(f"{error.__name__} ({message})"))
    line = Line(raised_at.tb_frame.f_code, raised_at.tb_lasti) if raised_at else Line.current()
    separator = NOTE if raised_at and not issubclass(error, Error) else "\n"
    place = f"{separator}{literal(str(line))}" if line else ""
    recording.sizes.scope.check(condition, error, message + place, *values)
