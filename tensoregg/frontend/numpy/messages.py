"""Whether the text of a traced value only goes into a message, as the user's bytecode shows."""

import contextlib
import dis
import functools
import inspect
import itertools
import math
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from tensoregg.frontend.numpy.frames import (
    KEPT_FUNCTIONS,
    REFLECTIVE,
    codes_in,
    is_block,
    is_ours,
    users_frames,
)

_Point: TypeAlias = tuple[int, int]
_Span: TypeAlias = tuple[_Point, _Point]
_Places: TypeAlias = dict[str, list[_Span]]

# The methods of `logging`, `warnings` and their like. They count only if no result is taken.
_LOGS = frozenset({"debug", "info", "warn", "warning", "error", "exception", "critical", "log"})
# These only make a part of their caller's text.
_FORMATTERS = frozenset({"__repr__", "__str__", "__format__", "<genexpr>", "<listcomp>"})
_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_F_STRING_ENDS = ("BUILD_STRING", "FORMAT_")
_STREAMS = ("stdout", "stderr")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
# A helper that logs may do so through this many others.
MAX_HELPERS = 3


class _Call(NamedTuple):
    """Of a function that a variable names."""

    callee: str
    span: _Span
    arguments: float
    """How many of the first parameters it may fill."""


def only_shows(asker: FrameType) -> bool:
    """Whether the text that `asker` makes is printed, logged or raised, and so decides nothing."""
    if is_ours(asker) and dis.opname[asker.f_code.co_code[asker.f_lasti]] not in _CALLS:
        return True  # an f-string, in one of the tracer's own complaints
    places = []
    for frame in users_frames():
        code = frame.f_code
        places += [_span(*next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None)))]
        if is_block(code):
            continue
        if any(_is_within(place, _shown(code, ())) for place in places):
            return True
        logged = _calls_that_log(code, ChainMap(frame.f_locals, frame.f_globals), MAX_HELPERS)
        if any(_is_within(place, _shown(code, logged)) for place in places):
            return True
        if code.co_name not in _FORMATTERS:
            return False
        places.clear()
    return next(users_frames(), None) is None


def _calls_that_log(code: CodeType, names: Mapping[str, Any], depth: int) -> tuple[_Span, ...]:
    """Where it calls helpers that put all that they are given into messages."""
    calls = (call for inner in codes_in(code) for call in _named_calls(inner)) if depth else ()
    return tuple(
        call.span
        for call in calls
        if isinstance(helper := names.get(call.callee), FunctionType)
        if call.arguments <= _shown_parameters(helper, depth - 1)
    )


def _shown_parameters(helper: FunctionType, depth: int) -> float:
    """How many arguments it may be given, if none may be read but by a message."""
    code, codes = helper.__code__, codes_in(helper.__code__)
    if any(REFLECTIVE.intersection(inner.co_names) for inner in codes):
        return 0
    closure = dict.fromkeys(code.co_freevars)
    for name, cell in zip(code.co_freevars, helper.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            closure[name] = cell.cell_contents
    shown = _shown(code, _calls_that_log(code, ChainMap(closure, helper.__globals__), depth))
    _, reads = _assignments_and_reads(codes)
    for i, name in enumerate(_parameters(code)):
        if not all(_is_within(at, shown) for at in reads[name]):
            return min(i, code.co_argcount)
    return math.inf


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def _shown(function: CodeType, logged: tuple[_Span, ...]) -> list[_Span]:
    """Its messages, and what it assigns to the variables that only those read."""
    codes = codes_in(function)
    messages = [*logged, *(span for code in codes for span in _messages(code))]
    if any(REFLECTIVE.intersection(code.co_names) for code in codes):
        return messages
    texts, reads = _assignments_and_reads(codes)
    names = (texts.keys() & reads.keys()) - {*function.co_freevars, *_parameters(function)}
    while True:
        shown = messages + [span for name in names for span in texts[name]]
        if not (used := {x for x in names if not all(_is_within(at, shown) for at in reads[x])}):
            return shown
        names -= used


def _parameters(code: CodeType) -> list[str]:
    named, *starred = inspect.getargs(code)
    return [*named, *filter(None, starred)]


def _assignments_and_reads(codes: Sequence[CodeType]) -> tuple[_Places, _Places]:
    """For each variable, the expressions that give it text, and where it is read."""
    texts, reads = defaultdict[str, list[_Span]](list), defaultdict[str, list[_Span]](list)
    for code in codes:
        cells = {*code.co_cellvars, *code.co_freevars}
        steps = list(dis.get_instructions(code))
        literals = {
            _span_of(x)[0] for x in steps if x.opname == "LOAD_CONST" and type(x.argval) is str
        }
        for before, last, step in zip([steps[0], *steps], steps, steps[1:], strict=False):
            if step.opname in ("STORE_FAST", "STORE_DEREF") and _makes_text(before, last, literals):
                texts[step.argval].append(_span_of(last))
            elif step.opcode in (*dis.haslocal, *dis.hasfree) and "LOAD" in step.opname:
                for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
                    if name not in cells or "DEREF" in step.opname:  # or it only makes a closure
                        reads[name].append(_span_of(step))
    return texts, reads


def _makes_text(before: dis.Instruction, last: dis.Instruction, literals: set[_Point]) -> bool:
    """Whether an expression ends in an f-string, or starts with a string, as `"%s" % x` does."""
    is_operator = last.opname == "BINARY_OP"
    if (before if is_operator else last).opname.startswith(_F_STRING_ENDS):
        return True
    return (is_operator or last.opname in _CALLS) and _span_of(last)[0] in literals


def _messages(code: CodeType) -> list[_Span]:
    """Where it prints, logs or raises."""
    steps = _steps(code)
    found = [_span_of(step) for step in steps if step.opname == "RAISE_VARARGS"]
    for i, step in enumerate(steps):
        prints = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "print"
        writes = step.argval == "write" and steps[i - 1].argval in _STREAMS
        logs = step.opname in _ATTRIBUTES and (writes or step.argval in _LOGS)
        j = _call_of(steps, i) if prints or logs else None
        if j is not None and (prints or steps[j + 1].opname == "POP_TOP"):
            found.append(_span_of(steps[j]))
    return found


def _named_calls(code: CodeType) -> Iterator[_Call]:
    steps = _steps(code)
    starts = {_span_of(step)[0] for step in steps if step.opname in _CALLS}
    for i, (step, after) in enumerate(itertools.pairwise(steps)):
        start = _span_of(step)[0]
        is_callee = step.opname.startswith(_VARIABLES) and after.opname not in _ATTRIBUTES
        if is_callee and start in starts and (j := _call_of(steps, i)) is not None:
            by_position = steps[j].opname == "CALL" and steps[j - 1].opname != "KW_NAMES"
            if _span_of(steps[j])[0] == start:
                count = steps[j].argval if by_position else math.inf
                yield _Call(step.argval, _span_of(steps[j]), count)


def _steps(code: CodeType) -> list[dis.Instruction]:
    return [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]


def _call_of(steps: Sequence[dis.Instruction], callee: int) -> int | None:
    """The first call that holds the step `callee`."""
    end = _span_of(steps[callee])[1]
    calls = (j for j in range(callee, len(steps)) if steps[j].opname in _CALLS)
    return next((j for j in calls if _span_of(steps[j])[0] < end < _span_of(steps[j])[1]), None)


def _is_within(place: _Span, spans: Sequence[_Span]) -> bool:
    return any(start <= place[0] and place[1] <= end for start, end in spans)


def _span_of(step: dis.Instruction) -> _Span:
    return _span(*step.positions or ())


def _span(*position: int | None) -> _Span:
    first, last, start, end = (x or 0 for x in position)
    return (first, start), (last, end)
