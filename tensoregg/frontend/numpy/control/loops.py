"""A loop is rolled if it can be. Its first steps may be peeled, and else Python runs them all."""

import operator
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Any

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.control import failures, rolling
from tensoregg.frontend.numpy.control.branches import after, split
from tensoregg.frontend.numpy.control.conditions import decided
from tensoregg.frontend.numpy.control.flow import TooDeepError, flow
from tensoregg.frontend.numpy.control.jumps import ONWARD, Block, Dead, Jump, Way
from tensoregg.frontend.numpy.control.rolling import Loop
from tensoregg.frontend.numpy.control.state import Mismatch
from tensoregg.frontend.numpy.control.watching import LONG, watched
from tensoregg.frontend.numpy.control.weighing import MAX_CONSTANT_STEPS, Weight
from tensoregg.frontend.numpy.recording import current
from tensoregg.ir import build, dims

ENDED = Jump.by(Way.END)
# A variable may start as None, be a number after one step, and have its dtype after two.
_MAX_PEELED = 2
# A loop that Python ran before is left to it for this many steps, before it is tried again.
_PATIENCE = 64
# Loops of this many steps in all are unrolled, if Python turns out to need a number from them.
MAX_SPARED = 4096


def run(loop: Loop, jump: Jump = ONWARD, done: int = 0, peeled: int = 0) -> Jump:
    """The steps from the index `done` on, unless `jump` has ended the loop."""
    if Way.ON not in jump.ways or (loop.count is not None and dims.proved(loop.count <= done)):
        return jump.turned(Way.ON, Way.END)
    if _is_pythons(loop, jump, done):
        patience = MAX_CONSTANT_STEPS if flow().is_constant else _PATIENCE
        return _unrolled(loop, jump, done, patience if flow().rolls else None, flow().obstacle)
    try:
        return _rolled(loop, jump, done, may_peel=peeled < _MAX_PEELED)
    except _NotWorthRolling as verdict:
        flow().unrolled.add((loop.key, loop.count))
        is_constant = verdict.is_constant
        obstacle = None
    except Exception as error:
        if isinstance(error, TooDeepError | RecursionError) and current().sizes.bodies:
            raise
        obstacle = error
    if obstacle is None:
        with flow().having(is_constant=is_constant):
            return _unrolled(loop, jump, done, MAX_CONSTANT_STEPS)
    if peeled < _MAX_PEELED and (isinstance(obstacle, Mismatch) or failures.is_failure(obstacle)):
        return _peeled(loop, jump, done, peeled)
    if not current().sizes.bodies:  # else the fault may lie with the index of an outer loop
        flow().unrolled.add((loop.key, loop.count))
    return _unrolled(loop, jump, done, None, obstacle)


def over(items: Iterable[Any], step: Callable[[Any], Jump], body: Block, dead: Dead) -> Jump:
    """A loop whose items only Python can give."""
    jump, guarded = ONWARD, 0
    for item in watched(items, id(body.__code__), "its items are objects of Python's."):
        if len(jump.ways) > 1 and (guarded := guarded + 1) > LONG and not isinstance(items, Sized):
            raise UnsupportedError(
                "the data decides when this loop ends, and its iterator may never. Loop over a "
                "range, an array or itertools.count() instead."
            )
        jump = after(jump, partial(step, item), dead, [body, _holding(item)])
        if Way.ON not in jump.ways:
            break
    return jump.turned(Way.ON, Way.END)


def _holding(item: Any) -> Block:
    """A block by which the item is among what a step can reach."""
    return lambda: item


class _NotWorthRolling(Exception):
    def __init__(self, *, is_constant: bool) -> None:
        self.is_constant = is_constant


def _is_pythons(loop: Loop, jump: Jump, done: int) -> bool:
    """Whether Python can run the loop, and it is known that it should."""
    if loop.count is None:
        if len(jump.ways) > 1 and (flow().rolls or current().is_data(jump.flag(Way.ON))):
            return False
        is_small = done < _PATIENCE
    elif not dims.is_static([loop.count]):
        return not flow().rolls and current().sizes.are_given(loop.count)
    elif loop.count - done <= 1:
        return True
    else:
        is_small = loop.count <= _PATIENCE
    was_unrolled = is_small and (loop.key, loop.count) in flow().unrolled
    return was_unrolled or (flow().is_constant and done < MAX_CONSTANT_STEPS) or not flow().rolls


def _rolled(loop: Loop, jump: Jump, done: int, *, may_peel: bool) -> Jump:
    recording, spared = current(), flow().spared
    sizes, was_hiding = recording.sizes, recording.hides_numbers
    is_known = sizes.are_given(loop.count) if loop.count is not None else len(jump.ways) == 1
    try:
        recording.hides_numbers |= is_known
        step = rolling.settled(loop, jump, done)
    finally:
        recording.hides_numbers = was_hiding
        inner, flow().spared = flow().spared - spared, spared
        if not sizes.bodies:
            flow().written.clear()
    if may_peel and not step.is_exact:
        raise Mismatch("a variable changes its type.")
    weight = Weight(step)
    steps = weight.steps or (LONG if step.count is None else dims.hint(step.count))
    if weight.is_unbounded and (is_known or was_hiding) and steps <= MAX_SPARED:
        raise UnsupportedError("a step makes an array whose size nothing bounds.")
    if not (weight.is_short and weight.fuses):
        flow().counts.append(
            step.jump.flag(Way.ON) if step.count is None else build.size(step.count)
        )
    is_constant = weight.is_constant and done < MAX_CONSTANT_STEPS
    if is_constant or weight.is_short:
        raise _NotWorthRolling(is_constant=is_constant)
    if is_known:
        # Unrolled, a step that may not run is a branch, and each costs more than the one before.
        flow().spared += steps * max(inner, steps if weight.is_ended_by_data else 1)
        flow().gives_numbers |= weight.gives_numbers
        if not sizes.bodies:
            recording.hides_numbers = flow().gives_numbers and flow().spared <= MAX_SPARED
    return step.close()


def _peeled(loop: Loop, jump: Jump, done: int, peeled: int) -> Jump:
    """One step as it is, and then the loop."""

    def steps() -> Jump:
        return run(loop, loop.step(done), done + 1, peeled + 1)

    def if_any() -> Jump:
        has_steps = loop.count is None or loop.count > done
        if isinstance(has_steps, dims.Condition) and not current().sizes.are_given(loop.count):
            return split(build.truth(has_steps), steps, lambda: ENDED, loop.dead, loop.reach)
        return steps() if has_steps else ENDED

    return after(_specialised(jump), if_any, loop.dead, loop.reach)


def _unrolled(
    loop: Loop, jump: Jump, done: int, patience: int | None, obstacle: Exception | None = None
) -> Jump:
    """After `patience` steps, or once data decides it, a `while` is tried again."""
    if isinstance(loop.count, dims.Dim) and not current().sizes.are_given(loop.count):
        raise _refusal(obstacle)
    count = None if loop.count is None else operator.index(loop.count)
    indices: Iterable[int] = range(done, dims.MAX_EXTENT if count is None else count)
    if obstacle:
        indices = watched(iter(indices) if count is None else indices, loop.key, _reason(obstacle))
    for index in indices:
        jump = _specialised(jump) if count is None else jump
        if Way.ON not in jump.ways:
            break
        if count is None and (len(jump.ways) > 1 or index - done == patience):
            if index == done:
                raise _refusal(obstacle)
            return run(loop, jump, index)
        jump = after(jump, partial(loop.step, index), loop.dead, loop.reach)
    return jump.turned(Way.ON, Way.END)


def _specialised(jump: Jump) -> Jump:
    """With the outcome that a test has in this call, unless data decides it."""
    if len(jump.ways) == 1 or (goes_on := decided(jump.flag(Way.ON))) is None:
        return jump
    return ONWARD if goes_on else jump.without(Way.ON)


def _refusal(obstacle: Exception | None) -> Exception:
    if obstacle is None or isinstance(obstacle, Mismatch):
        return UnsupportedError(
            f"how many steps this loop takes is not known while it is compiled, and {obstacle}"
        )
    return obstacle


def _reason(obstacle: Exception) -> str:
    if isinstance(obstacle, Mismatch):
        return str(obstacle)
    first = str(obstacle).partition("\n")[0].partition(", which depends on")[0]
    if isinstance(obstacle, UnsupportedError):
        return f"Python has to run it: {first.rstrip('.')}."
    return f"Python has to run it: a traced step gives {type(obstacle).__name__}: {first}"
