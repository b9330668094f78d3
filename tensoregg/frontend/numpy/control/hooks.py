"""What a rewritten function calls in place of its control flow. A condition that Python knows
takes Python's own way at once."""

import functools
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from tensoregg.frontend.numpy.control import failures, handlers, loops, sequences
from tensoregg.frontend.numpy.control.branches import after, split
from tensoregg.frontend.numpy.control.conditions import truth_of
from tensoregg.frontend.numpy.control.flow import flow
from tensoregg.frontend.numpy.control.jumps import ONWARD, Block, Dead, Jump, Missing, Way, negated
from tensoregg.frontend.numpy.control.rolling import Loop
from tensoregg.frontend.numpy.control.watching import watched
from tensoregg.frontend.numpy.recording import current, is_recording
from tensoregg.frontend.numpy.values.array import Traced
from tensoregg.frontend.numpy.values.symbolic import Symbolic, real_of
from tensoregg.ir import Term

Thunk = Callable[[], Any]
# A traced number is looked for among no more of Python's than this, each by a comparison.
_MAX_COMPARED = 64

shown, trying, managed = failures.shown, handlers.trying, handlers.managed
breaking, continuing = partial(Jump.by, Way.BREAK), partial(Jump.by, Way.CONTINUE)
returning = partial(Jump.by, Way.RETURN)


def result(jump: Jump | None) -> Any:
    """What a function returns, given the jump that ends it."""
    return None if jump is None or jump.value is Missing.DEAD else jump.value


def then(jump: Jump | None, rest: Block, dead: Dead) -> Jump | None:
    return rest() if jump is None else after(jump, rest, dead)


def branch(test: Any, body: Block, otherwise: Block | None, dead: Dead) -> Jump | None:
    if isinstance(flag := truth_of(test, may_wait=False), Term):
        return split(flag, body, otherwise or _nothing, dead, [body, otherwise])
    return body() if flag else otherwise() if otherwise else None


def choice(test: Any, yes: Thunk, no: Thunk) -> Any:
    return _chosen(truth_of(test), yes, no, [yes, no])


def both(first: Any, second: Thunk) -> Any:
    return _chosen(truth_of(first), second, lambda: first, [second])


def either(first: Any, second: Thunk) -> Any:
    return _chosen(truth_of(first), lambda: first, second, [second])


def truth(value: Any) -> Any:
    return Traced.python(flag) if isinstance(flag := truth_of(value), Term) else flag


def negation(value: Any) -> Any:
    return Traced.python(negated(flag)) if isinstance(flag := truth_of(value), Term) else not flag


def is_among(item: Any, items: Any) -> Any:
    if isinstance(items, Traced):
        return truth((items == item).any())
    is_number = isinstance(item, Traced) and not item.ndim and not item.is_known
    if is_number and type(items) in (tuple, list, set, frozenset, range):
        numbers = list(items) if len(items) <= _MAX_COMPARED else [None]
        if all(isinstance(x, int | float | np.number) for x in numbers):
            return truth(functools.reduce(operator.or_, (item == x for x in numbers), False))
    return item in items


def raised(value: Any) -> Any:
    """An argument of an exception. One that the function may catch keeps its value."""
    is_for_caller = is_recording() and current().sizes.bodies and not current().handlers
    return shown(value) if is_for_caller else value


def lazily(function: Any) -> Callable[..., Any]:
    return partial(sequences.call, function) if is_recording() else function


def for_each(items: Any, body: Block, otherwise: Block | None, inside: Dead, dead: Dead) -> Jump:
    def step(item: Any) -> Jump:
        return _stepped(body(item), otherwise)

    within = _within(inside, dead)
    if sequence := sequences.counted(items):
        loop = Loop(lambda i: step(sequence.item(i)), sequence.count, [body], inside[0], within)
        return _finished(loops.run(loop), otherwise, dead)
    return _finished(loops.over(items, step, body, within), otherwise, dead)


def as_long_as(test: Thunk, body: Block, otherwise: Block | None, inside: Dead, dead: Dead) -> Jump:
    def tested() -> Jump:
        with flow().having(is_testing=flow().rolls and not flow().is_constant):
            flag = truth_of(test())
        if isinstance(flag, Term):
            return Jump.of({Way.ON: flag, Way.END: negated(flag)})
        return ONWARD if flag else loops.ENDED

    def step(index: int) -> Jump:
        return after(_stepped(body(), otherwise), tested, within, [test])

    within = _within(inside, dead)
    loop = Loop(step, None, [body, test], inside[0], within)
    return _finished(loops.run(loop, tested()), otherwise, dead)


def unrolled(items: Iterable[Any], place: tuple[int, int]) -> Iterable[Any]:
    """Those of a comprehension."""
    is_long = isinstance(items, range | Traced)
    return watched(items, place, "it is a comprehension.") if is_long else items


def identical(a: Any, b: Any) -> Any:
    """`a is b`. There is one True and one False, and one real thing behind its stand-ins."""
    if isinstance(a, Symbolic) or isinstance(b, Symbolic):
        is_truth = a.__class__ is b.__class__ and a.__class__ in (bool, np.bool_)
        if is_truth:
            return truth(a == b)
    sources = flow().source_of(a), flow().source_of(b)
    if a is not b and sources[0] and sources[1] and a.__class__ is b.__class__:
        current().script.require(operator.is_not, sources[0].variable, sources[1].variable)
    return real_of(a) is real_of(b)


def matched(subject: Any) -> Any:
    """That of a `match` with a case for True or False, which are found by identity."""
    if type(subject) is tuple:
        return tuple(map(matched, subject))
    return bool(subject) if isinstance(subject, Symbolic) and isinstance(subject, bool) else subject


def _nothing() -> None:
    pass


def _chosen(flag: Term | bool, yes: Thunk, no: Thunk, reach: list[Thunk]) -> Any:
    if not isinstance(flag, Term):
        return yes() if flag else no()
    return split(flag, lambda: returning(yes()), lambda: returning(no()), None, reach).value


def _stepped(jump: Jump | None, otherwise: Block | None) -> Jump:
    """Only a loop with an `else` needs to tell `break` from its end."""
    jump = (jump or ONWARD).turned(Way.CONTINUE, Way.ON)
    return jump if otherwise else jump.turned(Way.BREAK, Way.END)


def _within(inside: Dead, dead: Dead) -> Dead:
    return tuple(dead[way] if way is Way.RETURN else inside[1] for way in Way)


def _finished(jump: Jump, otherwise: Block | None, dead: Dead) -> Jump:
    """How the statement ends, given how its steps have."""
    jump = jump.turned(Way.END, Way.ON).turned(Way.BREAK, Way.END)
    if otherwise:
        jump = after(jump, otherwise, (*dead, dead[Way.ON]))
    return jump.turned(Way.END, Way.ON)
