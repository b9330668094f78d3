"""What the loops and branches of one trace share, and the blocks that are open in it."""

import contextlib
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from tensoregg.errors import UnsupportedError, noted_refusals
from tensoregg.frontend.numpy.capture.source import ListShadow, Shadow, Source
from tensoregg.frontend.numpy.recording import current
from tensoregg.frontend.numpy.sizes import Body
from tensoregg.frontend.numpy.values import journal
from tensoregg.frontend.numpy.values.buffer import Buffer
from tensoregg.frontend.numpy.values.journal import Held, Journal
from tensoregg.ir import Term
from tensoregg.ir.control import MAX_NESTING
from tensoregg.ir.dims import Condition
from tensoregg.ir.scopes import Scope


class TooDeepError(UnsupportedError):
    """No other way to trace the blocks in between would help."""


class Escaping(BaseException):
    """An error of the tracer's, on its way past the user's handlers to the block that it ends."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        if (noted := noted_refusals.get()) is not None:
            noted.append(self)  # a bare `except` catches even this


@dataclass
class Flow:
    shadows: Sequence[Shadow | ListShadow] = ()
    source_of: Callable[[Any], Source | None] = lambda value: None
    """Finds the stand-ins for the caller's objects, whose changes the shadows see."""
    rewrites: bool = True
    """Whether functions get hooks, whose frames leave less room for the user's recursion."""
    rolls: bool = True
    """Whether a loop that Python could run may become a term."""
    obstacle: Exception | None = None
    """If not, why not."""
    warned: set[tuple[str, int]] = field(default_factory=set)
    counts: list[Term] = field(default_factory=list)
    """The count, or else the test, of each loop that should need no new program for another."""
    has_fixed_bounds: bool = False
    """Whether the trace has specialised on a range's bound that an open one would not."""
    gives_numbers: bool = False
    """Whether a loop has been rolled of whose results Python would have known one."""
    spared: int = 0
    """The steps of the rolled loops that Python could have run."""
    is_testing: bool = False
    """Whether a loop's test is being traced, on whose outcome no program should specialise."""
    is_constant: bool = False
    """Whether Python is running a loop that depends on no input."""
    shown: list[Term] = field(default_factory=list)
    """The traced numbers in messages."""
    unrolled: set[Hashable] = field(default_factory=set)
    """Loops, with their counts, that it has not been worth rolling."""
    steps: Counter[Hashable] = field(default_factory=Counter)
    """How many steps of each loop have been unrolled."""
    written: dict[Hashable, list[Buffer]] = field(default_factory=dict)
    """What each loop wrote when it was last traced, and so will likely write again."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextlib.contextmanager
    def having(self, **values: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


_active: ContextVar[Flow | None] = ContextVar("flow", default=None)


def flow() -> Flow:
    """A function that runs on another thread has no trace, and so only Python's own loops."""
    return _active.get() or Flow(rolls=False)


@contextlib.contextmanager
def _forgetting_refusals() -> Iterator[None]:
    """A block that is refused leaves nothing behind, whatever it has caught on the way."""
    noted = noted_refusals.get()
    assert noted is not None
    count = len(noted)
    try:
        yield
    except (UnsupportedError, Escaping) as refusal:
        noted[count:] = [refusal, getattr(refusal, "error", refusal)]
        raise


class Region:
    """A side of a branch, or a step of a loop. What it does to older buffers is kept apart."""

    def __init__(self, scope: Scope, facts: Sequence[Condition] = ()) -> None:
        if len(current().sizes.bodies) >= MAX_NESTING - 1:
            raise TooDeepError(
                f"loops and branches on traced values nest {MAX_NESTING} deep. If a function "
                "calls itself until the data says stop, write it as a loop."
            )
        if journal.innermost() is None:
            current().settle_twins()
        self.scope, self.journal = scope, Journal()
        self.changes: dict[Buffer, Held] = {}
        """The older buffers that it has changed, as it left them."""
        self._body = Body(scope, facts)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """It may be entered again, to go on where it stopped."""
        bodies = current().sizes.bodies
        bodies.append(self._body)
        try:
            with _forgetting_refusals(), self.journal.open():
                for buffer, held in self.changes.items():
                    buffer.restore(held)
                yield
                self.changes = self.changed()
        except Escaping as escaping:
            raise escaping.error from None
        finally:
            bodies.pop()

    def changed(self) -> dict[Buffer, Held]:
        found = ((x, x.changed_from(held)) for x, held in list(self.journal.before.items()))
        return {buffer: held for buffer, held in found if held}

    def has_written(self, buffer: Buffer, held: Held | None = None) -> bool:
        held = held or self.changes.get(buffer)
        return held is not None and held.term is not self.journal.before[buffer].term

    def contents(self, buffer: Buffer) -> Term:
        """As it left them. For use outside it."""
        held = self.changes.get(buffer)
        return held.term if held and held.term is not None else buffer.contents

    def collect_debts(self, but: Container[Buffer] = ()) -> None:
        """Older buffers take in the writes to its own, which end with it."""

        def ends(writer: Buffer | None) -> bool:
            return writer is not None and not self.journal.predates(writer) and writer not in but

        for buffer in list(self.journal.before):
            if any(map(ends, buffer.debts)) and not buffer.settle():
                buffer.record([], [None])
