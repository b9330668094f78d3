"""What the code that is being traced is about to do with an answer, as its frames show."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType, FrameType

from tensoregg.frontend.numpy.diagnostics import is_users

KEPT_FUNCTIONS = 256

# These builtins see the variables of the frame that calls them.
REFLECTIVE = frozenset({"locals", "vars", "dir", "eval", "exec"})
# The last parameter of a block. No source can spell it.
THUNK = "<thunk>"
# Nor this global, through which rewritten code calls the tracer.
HOOKS = "<hooks>"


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


def codes_in(code: CodeType) -> list[CodeType]:
    found = [code]
    for outer in found:
        found += (inner for inner in outer.co_consts if isinstance(inner, CodeType))
    return found


@functools.lru_cache(maxsize=KEPT_FUNCTIONS)
def has_unseen_handler(code: CodeType) -> bool:
    """Whether it has an `except` that tells the trace nothing, as in code with no source."""
    names = [step.opname for step in dis.get_instructions(code)]
    is_bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(names)
    catches = is_bare or not {"CHECK_EXC_MATCH", "CHECK_EG_MATCH"}.isdisjoint(names)
    is_seen = "trying" in code.co_names
    return (catches and not is_seen) or ("suppress" in code.co_names and not _is_managed(code))


def _is_managed(code: CodeType) -> bool:
    return "managed" in code.co_names
