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
from types import CodeType, TracebackType
from typing import Any, NamedTuple

from tensoregg.frontend.numpy.control.syntax.statements import BLOCK, rewrite_all
from tensoregg.frontend.numpy.diagnostics import TracedGlobals
from tensoregg.frontend.numpy.frames import codes_in, is_block

# How a method is called depends on the rest of the file, and a jump's length on much else.
_PLUMBING = frozenset({"PUSH_NULL", "EXTENDED_ARG", "NOP", "JUMP_FORWARD", "JUMP_BACKWARD"})
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_OTHER_CONTROL = "UNARY_NOT", "CONTAINS_OP", "IS_OP", "PUSH_EXC_INFO"
_CONTROL = _JUMPS | {dis.opmap[name] for name in _OTHER_CONTROL}
_KEPT_FILES, _KEPT_FUNCTIONS = 16, 1024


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
    if all(_CONTROL.isdisjoint(inner.co_code[::2]) for inner in codes_in(code)):
        return code
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        for statement in _parsed(source):
            first = min(x.lineno for x in [statement, *getattr(statement, "decorator_list", ())])
            spans = first <= code.co_firstlineno <= (statement.end_lineno or 0)
            if spans and (found := _compiled(statement, filename, flags).counterpart(code)):
                return found
    except (SyntaxError, ValueError, RecursionError):  # the file is no longer, or not only, Python
        pass
    return code


@functools.lru_cache(maxsize=_KEPT_FILES)
def _parsed(source: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source).body


class _Compiled(NamedTuple):
    """A whole statement of a file, in which closures and private names come out as they did."""

    originals: list[CodeType]
    rewrites: list[CodeType]
    asserts: set[int]
    """Their lines. Test runners rewrite them as they import a file."""

    def counterpart(self, code: CodeType) -> CodeType | None:
        originals, rewrites = (_namesakes(code, codes) for codes in (self.originals, self.rewrites))
        if len(originals) != len(rewrites):
            return None
        found = [new for old, new in zip(originals, rewrites, strict=True) if self._is(old, code)]
        # Lambdas in one assertion cannot be told apart.
        is_sure = len(found) == 1 or (found and code.co_firstlineno not in self.asserts)
        is_usable = is_sure and found[0].co_freevars == code.co_freevars
        return _named(found[0], code.co_name) if is_usable else None

    def _is(self, ours: CodeType, code: CodeType) -> bool:
        return ours == code or _gist(ours, self.asserts) == _gist(code, self.asserts)


@functools.lru_cache(maxsize=_KEPT_FILES)
def _compiled(statement: ast.stmt, filename: str, flags: int) -> _Compiled:
    def codes(node: ast.stmt) -> list[CodeType]:
        with warnings.catch_warnings(action="ignore"):
            module = ast.fix_missing_locations(ast.Module([node], []))
            return codes_in(compile(module, filename, "exec", flags, dont_inherit=True))

    asserts = (x for x in ast.walk(statement) if isinstance(x, ast.Assert))
    lines = {line for x in asserts for line in range(x.lineno, (x.end_lineno or 0) + 1)}
    rewrite_all([twin := copy.deepcopy(statement)])
    return _Compiled(codes(statement), codes(twin), lines)


def _namesakes(code: CodeType, codes: list[CodeType]) -> list[CodeType]:
    place = code.co_name, code.co_firstlineno
    found = (x for x in codes if (x.co_name, x.co_firstlineno) == place and not is_block(x))
    return sorted(found, key=_last_column)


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
