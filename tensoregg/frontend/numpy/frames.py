"""What the code that is being traced is about to do with an answer, as its frames show."""

import dis
import functools
import inspect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import TypeAlias

from tensoregg.frontend.numpy.diagnostics import is_users

_Point: TypeAlias = tuple[int, int]
_Span: TypeAlias = tuple[_Point, _Point]
_Places: TypeAlias = dict[str, list[_Span]]

# The methods of `logging`, `warnings` and their like. They count only if no result is taken.
_LOGS = frozenset({"debug", "info", "warn", "warning", "error", "exception", "critical", "log"})
# These only make a part of their caller's text.
_FORMATTERS = frozenset({"__repr__", "__str__", "__format__", "<genexpr>", "<listcomp>"})
_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_F_STRING_ENDS = ("BUILD_STRING", "FORMAT_")
_KEPT_FUNCTIONS = 256

# These builtins see the variables of the frame that calls them.
REFLECTIVE = frozenset({"locals", "vars", "dir", "eval", "exec"})
# The last parameter of a block. No source can spell it.
THUNK = "<thunk>"


def is_ours(frame: FrameType) -> bool:
    return (frame.f_globals.get("__name__") or "").partition(".")[0] == "tensoregg"


def is_block(code: CodeType) -> bool:
    """Whether it is a part of a function, which has been made a function of its own."""
    return THUNK in code.co_varnames


def users_frames() -> Iterator[FrameType]:
    """From the innermost."""
    frame = inspect.currentframe()
    while frame:
        if is_users(frame):
            yield frame
        frame = frame.f_back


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
        if any(_is_within(place, _shown(code)) for place in places):
            return True
        if code.co_name not in _FORMATTERS:
            return False
        places.clear()
    return next(users_frames(), None) is None


def codes_in(code: CodeType) -> list[CodeType]:
    found = [code]
    for outer in found:
        found += (inner for inner in outer.co_consts if isinstance(inner, CodeType))
    return found


@functools.lru_cache(maxsize=_KEPT_FUNCTIONS)
def _shown(function: CodeType) -> list[_Span]:
    """Its messages, and what it assigns to the variables that only those read."""
    codes = codes_in(function)
    messages = [span for code in codes for span in _messages(code)]
    if any(REFLECTIVE.intersection(code.co_names) for code in codes):
        return messages
    texts, reads = _assignments_and_reads(codes)
    parameters = function.co_varnames[: function.co_argcount + function.co_kwonlyargcount]
    names = (texts.keys() & reads.keys()) - {*function.co_freevars, *parameters}
    while True:
        shown = messages + [span for name in names for span in texts[name]]
        if not (used := {x for x in names if not all(_is_within(at, shown) for at in reads[x])}):
            return shown
        names -= used


def _assignments_and_reads(codes: Sequence[CodeType]) -> tuple[_Places, _Places]:
    """For each variable, the expressions that give it text, and where it is read."""
    texts, reads = defaultdict[str, list[_Span]](list), defaultdict[str, list[_Span]](list)
    for code in codes:
        cells = {*code.co_cellvars, *code.co_freevars}
        steps = list(dis.get_instructions(code))
        literals = {
            _span_of(x)[0] for x in steps if x.opname == "LOAD_CONST" and type(x.argval) is str
        }
        for before, last, step in zip(steps, steps[1:], steps[2:], strict=False):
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
    """Where it prints, logs or raises. A call is the first one that holds its callee."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    spans = list(map(_span_of, steps))
    found = [x for x, step in zip(spans, steps, strict=True) if step.opname == "RAISE_VARARGS"]
    for i, step in enumerate(steps):
        prints = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "print"
        if prints or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _LOGS):
            calls = (j for j in range(i, len(steps)) if steps[j].opname in _CALLS)
            j = next((j for j in calls if spans[j][0] < spans[i][1] < spans[j][1]), None)
            if j is not None and (prints or steps[j + 1].opname == "POP_TOP"):
                found.append(spans[j])
    return found


def _is_within(place: _Span, spans: Sequence[_Span]) -> bool:
    return any(start <= place[0] and place[1] <= end for start, end in spans)


def _span_of(step: dis.Instruction) -> _Span:
    return _span(*step.positions or ())


def _span(*position: int | None) -> _Span:
    first, last, start, end = (x or 0 for x in position)
    return (first, start), (last, end)


@functools.lru_cache(maxsize=_KEPT_FUNCTIONS)
def has_unseen_handler(code: CodeType) -> bool:
    """Whether it has an `except` that tells the trace nothing, as in code with no source."""
    names = [step.opname for step in dis.get_instructions(code)]
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
    catches = is_bare or not {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"}.isdisjoint(names)
    is_seen = "trying" in code.co_names
    return (catches and not is_seen) or ("suppress" in code.co_names and not _is_managed(code))


def _is_managed(code: CodeType) -> bool:
    return "managed" in code.co_names
