"""Whether the text of a traced value only goes into a message, as the user's bytecode shows.

Places in the code are known by their spans in the source, which its rewriting keeps.
"""

import contextlib
import dis
import functools
import inspect
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.frames import (
    HOOKS,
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
_STREAMS = ("stdout", "stderr")
# These only make a part of their caller's text.
_FORMATTERS = frozenset({"__repr__", "__str__", "__format__", "<genexpr>", "<listcomp>"})
# The methods by which a container keeps what it is given.
_KEEPING = frozenset({"add", "append", "appendleft", "extend", "insert", "setdefault", "update"})
_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_F_STRING_ENDS = ("BUILD_STRING", "FORMAT_")
_VARIABLES = ("LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_PLACEHOLDER = re.compile(r"<traced (\w+\[.*?\]|number \d.*?)>")
# A helper that logs may do so through this many others.
MAX_HELPERS = 3


class _Call(NamedTuple):
    callee: dis.Instruction
    """The step that loads it, as a variable or an attribute."""
    span: _Span
    arguments: float
    """How many of the first parameters it may fill."""


class _Shown(NamedTuple):
    spans: Sequence[_Span]
    keepers: Sequence[_Span]
    """What would keep text on its way into a message."""

    def holds(self, place: _Span) -> bool:
        keepers = [x for x in self.keepers if x != place and _is_within(place, x)]
        around = (span for span in self.spans if _is_within(place, span))
        return any(not any(x != span and _is_within(x, span) for x in keepers) for span in around)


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
        if any(map(_shown(code, raised := _raises(code)).holds, places)):
            return True
        logged = _calls_that_log(code, frame.f_locals, frame.f_globals, MAX_HELPERS)
        if any(map(_shown(code, raised + logged).holds, places)):
            return True
        if code.co_name not in _FORMATTERS:
            return False
        places.clear()
    return next(users_frames(), None) is None


def refuse_kept(text: str) -> None:
    """A message that is kept would lack its traced values, in every call."""
    if found := _PLACEHOLDER.search(text):
        raise UnsupportedError(
            f"the function keeps a message that shows {found[0]} in place of the value. "
            "Keep the value itself, or mark the step with tensoregg.outside."
        )


def _calls_that_log(
    function: CodeType, variables: Mapping[str, Any], module: Mapping[str, Any], depth: int
) -> tuple[_Span, ...]:
    """Where it calls helpers that put all that they are given into messages."""
    codes = codes_in(function)
    stores = Counter(x.argval for code in codes for x in _steps(code) if "STORE_" in x.opname)
    stores.update(name for code in codes if not is_block(code) for name in _parameters(code))

    def helper_of(callee: dis.Instruction) -> Any:
        if callee.opname == "LOAD_GLOBAL":
            return None if stores[callee.argval] else module.get(callee.argval)
        is_settled = callee.opname not in _ATTRIBUTES and stores[callee.argval] <= 1
        return variables.get(callee.argval) if is_settled else None

    return tuple(
        call.span
        for code in (codes if depth else ())
        for call in _named_calls(code)
        if isinstance(helper := helper_of(call.callee), FunctionType)
        if call.arguments <= _shown_parameters(helper, depth - 1)
    )


def _shown_parameters(helper: FunctionType, depth: int) -> float:
    """How many arguments it may be given, if none may be read but to be printed or logged."""
    code, codes, closure = helper.__code__, codes_in(helper.__code__), {}
    if any(REFLECTIVE.intersection(inner.co_names) for inner in codes):
        return 0
    for name, cell in zip(code.co_freevars, helper.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # it has no value yet
            closure[name] = cell.cell_contents
    shown = _shown(code, _calls_that_log(code, closure, helper.__globals__, depth))
    _, reads = _assignments_and_reads(codes)
    for i, name in enumerate(_parameters(code)):
        if not all(map(shown.holds, reads[name])):
            return min(i, code.co_argcount)
    return math.inf


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def _shown(function: CodeType, others: tuple[_Span, ...]) -> _Shown:
    """What it prints and logs, the `others`, and what it assigns to variables only those read."""
    codes = codes_in(function)
    messages = [*others, *(span for code in codes for span in _messages(code))]
    keepers = [span for code in codes for span in _keepers(code)]
    if any(REFLECTIVE.intersection(code.co_names) for code in codes):
        return _Shown(messages, keepers)
    texts, reads = _assignments_and_reads(codes)
    names = (texts.keys() & reads.keys()) - {*function.co_freevars, *_parameters(function)}
    while True:
        shown = _Shown(messages + [span for name in names for span in texts[name]], keepers)
        if not (used := {x for x in names if not all(map(shown.holds, reads[x]))}):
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


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def _raises(function: CodeType) -> tuple[_Span, ...]:
    steps = (step for code in codes_in(function) for step in _steps(code))
    return tuple(_span_of(step) for step in steps if step.opname == "RAISE_VARARGS")


def _messages(code: CodeType) -> Iterator[_Span]:
    """Where it prints or logs."""
    steps = _steps(code)
    for i, step in enumerate(steps):
        prints = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "print"
        writes = step.argval == "write" and steps[i - 1].argval in _STREAMS
        logs = step.opname in _ATTRIBUTES and (writes or step.argval in _LOGS)
        j = _call_of(steps, i) if prints or logs else None
        if j is not None and (prints or steps[j + 1].opname == "POP_TOP"):
            yield _span_of(steps[j])


def _keepers(code: CodeType) -> Iterator[_Span]:
    """Where it adds to a container, yields, or names a value with `:=`."""
    yield from (call.span for call in _named_calls(code) if call.callee.argval in _KEEPING)
    for step, after in itertools.pairwise(_steps(code)):
        is_named = step.opname == "COPY" and after.opname.startswith("STORE_")
        if is_named or (step.opname == "YIELD_VALUE" and code.co_name not in _FORMATTERS):
            yield _span_of(step)


def _named_calls(code: CodeType) -> Iterator[_Call]:
    """Those that the user wrote, and whose callee ends in a name."""
    steps = _steps(code)
    hooked = {_span_of(step) for step in steps if step.argval == HOOKS}
    latest: dict[_Point, dis.Instruction] = {}  # of the expression that starts there
    for before, step in itertools.pairwise(steps):
        start, _ = span = _span_of(step)
        callee = latest.get(start)
        if step.opname in _CALLS and callee and span not in hooked:
            by_position = step.opname == "CALL" and before.opname != "KW_NAMES"
            yield _Call(callee, span, step.argval if by_position else math.inf)
        if step.opname.startswith(_VARIABLES + _ATTRIBUTES):
            latest[start] = step
        elif step.opname in _CALLS or step.opname.startswith("BINARY_"):
            latest.pop(start, None)


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def _steps(code: CodeType) -> tuple[dis.Instruction, ...]:
    return tuple(step for step in dis.get_instructions(code) if step.opname != "PRECALL")


def _call_of(steps: Sequence[dis.Instruction], callee: int) -> int | None:
    """The first call that holds the step `callee`."""
    end = _span_of(steps[callee])[1]
    calls = (j for j in range(callee, len(steps)) if steps[j].opname in _CALLS)
    return next((j for j in calls if _span_of(steps[j])[0] < end < _span_of(steps[j])[1]), None)


def _is_within(place: _Span, span: _Span) -> bool:
    return span[0] <= place[0] and place[1] <= span[1]


def _span_of(step: dis.Instruction) -> _Span:
    return _span(*step.positions or ())


def _span(*position: int | None) -> _Span:
    first, last, start, end = (x or 0 for x in position)
    return (first, start), (last, end)
