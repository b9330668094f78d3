"""From a function's code to its source, and from that to the code that is traced."""

import __future__

import ast
import copy
import dis
import functools
import itertools
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType, TracebackType
from typing import Any

from tensoregg.frontend.numpy.control.syntax.expressions import THUNK
from tensoregg.frontend.numpy.control.syntax.statements import BLOCK, rewrite_all
from tensoregg.frontend.numpy.diagnostics import TracedGlobals

# How a method is called depends on the rest of the file, and a jump's length on much else.
_PLUMBING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "JUMP_FORWARD", "JUMP_BACKWARD"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_OTHER_CONTROL = frozenset({"UNARY_NOT", "CONTAINS_OP", "IS_OP", "PUSH_EXC_INFO"})
_KEPT_FILES, _KEPT_FUNCTIONS = 16, 1024


def is_block(code: CodeType) -> bool:
    """Whether it is a part of a function, which has been made a function of its own."""
    return THUNK in code.co_varnames


def without_blocks(error: Exception) -> Exception:
    """`error`, whose traceback has one frame for each call that the user's code made."""
    kept: list[TracebackType] = []
    trace = error.__traceback__
    while trace:
        if is_block(trace.tb_frame.f_code):
            while kept and not isinstance(kept[-1].tb_frame.f_globals, TracedGlobals):
                kept.pop()
            del kept[-1:]
        kept.append(trace)
        trace = trace.tb_next
    for outer, inner in itertools.pairwise(kept):
        outer.tb_next = inner
    return error.with_traceback(kept[0] if kept else None)


def rewritten(code: CodeType, names: dict[str, Any]) -> CodeType:
    """`code` with hooks for its control flow. As it is, if its source is missing or has changed."""
    source = "".join(linecache.getlines(code.co_filename, names))
    if code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        source = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return _rewritten(code, code.co_filename, source)


@functools.lru_cache(maxsize=_KEPT_FUNCTIONS)
def _rewritten(code: CodeType, filename: str, source: str) -> CodeType:
    if not any(
        step.opcode in _JUMPS or step.opname in _OTHER_CONTROL for step in _instructions(code)
    ):
        return code
    try:
        for statement in _parsed(source):
            first = min(x.lineno for x in [statement, *getattr(statement, "decorator_list", ())])
            spans = first <= code.co_firstlineno <= (statement.end_lineno or 0)
            if spans and (found := _counterpart(code, statement, filename)):
                return found
    except (SyntaxError, ValueError, RecursionError):  # the file is no longer, or not only, Python
        pass
    return code


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for inner in _codes_in(code) for step in dis.get_instructions(inner))


@functools.lru_cache(maxsize=_KEPT_FILES)
def _parsed(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


def _counterpart(code: CodeType, statement: ast.stmt, filename: str) -> CodeType | None:
    """The whole statement is compiled, so that closures and private names come out the same."""

    def namesakes(node: ast.stmt) -> list[CodeType]:
        flags = code.co_flags & __future__.annotations.compiler_flag
        with warnings.catch_warnings(action="ignore"):
            module = compile(ast.Module([node], []), filename, "exec", flags, dont_inherit=True)
        place = code.co_name, code.co_firstlineno
        found = (x for x in _codes_in(module) if (x.co_name, x.co_firstlineno) == place)
        return sorted((x for x in found if not is_block(x)), key=_last_column)

    # Test runners rewrite assertions as they import a file.
    asserts = (x for x in ast.walk(statement) if isinstance(x, ast.Assert))
    skipped = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    wanted, originals = _gist(code, skipped), namesakes(statement)
    matches = [i for i, original in enumerate(originals) if _gist(original, skipped) == wanted]
    if not matches:
        return None
    statement = copy.deepcopy(statement)
    rewrite_all([statement])
    news = namesakes(statement)
    # Of two lambdas on a line that differ only inside an assertion, neither is told from the other.
    is_sure = len(news) == len(originals) and (
        len(matches) == 1 or code.co_firstlineno not in skipped
    )
    if not is_sure or news[matches[0]].co_freevars != code.co_freevars:
        return None
    return _named(news[matches[0]], code.co_name)


def _codes_in(code: CodeType) -> list[CodeType]:
    found = [code]
    for outer in found:
        found += (inner for inner in outer.co_consts if isinstance(inner, CodeType))
    return found


def _last_column(code: CodeType) -> tuple[int, int, int]:
    """By which lambdas on one line stand in the same order before and after a rewrite."""
    ends = ((last or 0, end or 0) for _, last, _, end in code.co_positions())
    return *max(ends), -code.co_qualname.count("<lambda>.")


def _gist(code: CodeType, skipped: set[int]) -> list[tuple[Any, ...]]:
    """What the code does, line by line, whatever file it was compiled in."""
    gist: list[tuple[Any, ...]] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        line = step.positions and step.positions.lineno
        if line and line not in skipped and step.opname not in _PLUMBING:
            operand = None if step.opcode in _JUMPS else step.argval
            if isinstance(operand, CodeType):
                operand = _gist(operand, skipped)
            gist.append((line, step.opname.replace("METHOD", "ATTR"), type(operand), operand))
    return gist


def _named(code: CodeType, owner: str) -> CodeType:
    """With each block named as its function is."""
    name = owner if is_block(code) else code.co_name
    constants = (_named(x, name) if isinstance(x, CodeType) else x for x in code.co_consts)
    path = [part for part in code.co_qualname.split(".<locals>.") if not part.startswith(BLOCK)]
    return code.replace(
        co_name=name, co_qualname=".<locals>.".join(path), co_consts=tuple(constants)
    )
