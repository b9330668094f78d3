"""What the code that is being traced is about to do with an answer, as its frames show."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import TypeAlias

from tensoregg.frontend.numpy.diagnostics import is_users

_Span: TypeAlias = tuple[tuple[int, int], tuple[int, int]]

# The methods of `logging`, `warnings` and their like. They count only if no result is taken.
_LOGS = frozenset({"debug", "info", "warn", "warning", "error", "exception", "critical", "log"})
# These only make a part of their caller's text.
_FORMATTERS = frozenset({"__repr__", "__str__", "__format__", "<genexpr>", "<listcomp>"})
_CALLS = frozenset({"PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
_KEPT_FUNCTIONS = 256


def is_ours(frame: FrameType) -> bool:
    return (frame.f_globals.get("__name__") or "").partition(".")[0] == "tensoregg"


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
    for frame in users_frames():
        code = frame.f_code
        here = _span(*next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None)))
        if any(start <= here[0] and here[1] <= end for start, end in _messages(code)):
            return True
        is_part = any(name.startswith("<") for name in code.co_varnames)  # of a rewritten function
        if code.co_name not in _FORMATTERS and not is_part:
            return False
    return next(users_frames(), None) is None


@functools.lru_cache(maxsize=_KEPT_FUNCTIONS)
def _messages(code: CodeType) -> list[_Span]:
    """Where it prints, logs or raises. A call is the first one that holds its callee."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "PRECALL"]
    spans = [_span(*step.positions or ()) for step in steps]
    found = [x for x, step in zip(spans, steps, strict=True) if step.opname == "RAISE_VARARGS"]
    for i, step in enumerate(steps):
        prints = step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval == "print"
        if prints or (step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _LOGS):
            calls = (j for j in range(i, len(steps)) if steps[j].opname in _CALLS)
            j = next((j for j in calls if spans[j][0] < spans[i][1] < spans[j][1]), None)
            if j is not None and (prints or steps[j + 1].opname == "POP_TOP"):
                found.append(spans[j])
    return found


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
