"""Rewrites `if`, `for` and `while` as calls of hooks, which are given the blocks as functions.

    if x > 0:                    def then():
        y = x                        nonlocal y
    else:                            y = x
        return 0         ->      def otherwise():
    ...                              return hooks.returning(0)
                                 return hooks.branch(x > 0, then, otherwise, dead)

A block returns None if it runs to its end, and else its jump. Every node keeps its place in the
source, and so every traceback its lines.
"""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tensoregg.frontend.numpy.control.syntax.expressions import (
    Expressions,
    hook,
    load,
    parameters,
    placed,
)
from tensoregg.frontend.numpy.control.syntax.names import (
    SCOPES,
    Function,
    Liveness,
    blocks_of,
    bound,
    mentioned,
    own_nodes,
)
from tensoregg.frontend.numpy.frames import REFLECTIVE

BLOCK = "<block"
_CONTROL = (ast.If, ast.For, ast.While)
_JUMPS = (ast.Return, ast.Break, ast.Continue)
_ITEM = "<item>"


def rewrite_all(roots: Sequence[ast.AST]) -> None:
    """Rewrites the functions that are defined in this code, and leaves the code itself."""
    for node in list(own_nodes(roots)):
        if isinstance(node, SCOPES):
            rewrite(node)


def rewrite(node: Function | ast.ClassDef) -> None:
    """Rewrites a function in place, or a class's methods, and all the functions inside."""
    outside = [*getattr(node, "decorator_list", ())]
    rewrite_all(outside + (node.body if isinstance(node, ast.ClassDef) else [node.args]))
    if isinstance(node, ast.ClassDef):
        return
    expressions = Expressions(node, rewrite)
    if isinstance(node, ast.Lambda):
        node.body = expressions.visit(node.body)
    elif not _needs_its_frame(node.body):
        body = _plainer(node.body)
        statements = None if _is_left_alone(node) else _Statements(node, body)
        body = [expressions.visit(statement) for statement in body]
        node.body = statements.function(body) if statements else body


def _needs_its_frame(body: Sequence[ast.stmt]) -> bool:
    calls = (x for x in own_nodes(body) if isinstance(x, ast.Call))
    bare = (x.func for x in calls if not x.args or getattr(x.func, "id", "") in ("eval", "exec"))
    return not REFLECTIVE.isdisjoint(mentioned(x for x in bare if isinstance(x, ast.Name)))


def _is_left_alone(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Whether it can be suspended, or jumps where a block's `return` would mean something else."""
    for node in own_nodes(function.body):
        match node:
            case ast.Yield() | ast.YieldFrom() | ast.TryStar():
                return True
            case ast.Try(body, _, orelse, final) if _may_jump(final + (body if orelse else [])):
                return True
    return isinstance(function, ast.AsyncFunctionDef)


def _may_jump(block: Sequence[ast.stmt], kinds: tuple[type, ...] = _JUMPS) -> bool:
    """Whether it may be left by `return`, `break` or `continue`."""
    for node in block:
        if isinstance(node, ast.For | ast.While):
            if _may_jump(node.body, (ast.Return,)) or _may_jump(node.orelse, kinds):
                return True
        elif isinstance(node, kinds) or any(_may_jump(inner, kinds) for inner in blocks_of(node)):
            return True
    return False


def _plainer(block: list[ast.stmt]) -> list[ast.stmt]:
    """With no `assert`, and with what follows `if c: return` as its `else`."""
    plain: list[ast.stmt] = []
    for node in reversed(block):
        for inner in blocks_of(node):
            inner[:] = _plainer(inner)
        match node:
            case ast.Assert(test, message) if __debug__:
                error = ast.Call(load("AssertionError"), [message] if message else [], [])
                node = placed(ast.If(test, [ast.Pass()], [ast.Raise(error, None)]), node)
            case ast.If(_, [*_, last], []) if isinstance(last, _JUMPS):
                node.orelse, plain = plain[::-1], []
        plain.append(node)
    return plain[::-1]


class _Statements:
    def __init__(self, function: Function, body: list[ast.stmt]) -> None:
        declared = [x for x in own_nodes(body) if isinstance(x, ast.Global | ast.Nonlocal)]
        self._globals = {n for x in declared if isinstance(x, ast.Global) for n in x.names}
        self._nonlocals = {n for x in declared for n in x.names} - self._globals
        self._locals = bound(body) - self._globals - self._nonlocals
        arguments = {x.arg for x in ast.walk(function.args) if isinstance(x, ast.arg)}
        self._liveness = Liveness(body, self._locals | arguments)
        self._origin = function
        self._numbers = itertools.count()
        self._has_blocks_that_return = False

    def function(self, body: list[ast.stmt]) -> list[ast.stmt]:
        controls = [x for x in own_nodes(body) if isinstance(x, (*_CONTROL, ast.Try))]
        if not controls:
            return body
        head: list[ast.stmt] = [ast.Global([name]) for name in self._globals]
        head += (ast.Nonlocal([name]) for name in self._nonlocals)
        # An annotation makes a variable this function's, though only its blocks assign it.
        names = (ast.Name(name, ast.Store()) for name in sorted(self._locals))
        head += (ast.AnnAssign(name, ast.Constant(None), None, 1) for name in names)
        self._has_blocks_that_return = any(_may_jump([x]) for x in controls)
        if self._has_blocks_that_return:
            whole = self._defined(head, body)
            head.append(ast.Return(hook("result", ast.Call(whole, [], []))))
        else:
            head += self._block(body)
        return [placed(statement, self._origin) for statement in head]

    def _defined(
        self, out: list[ast.stmt], block: Sequence[ast.stmt], *names: str, is_done: bool = False
    ) -> ast.expr:
        """Appends a function that runs `block`, and gives its name."""
        assigned = sorted(bound(block))
        body: list[ast.stmt] = [
            (ast.Global if name in self._globals else ast.Nonlocal)([name]) for name in assigned
        ]
        body += [ast.Global([name]) for name in sorted(self._globals - {*assigned})]
        body += (block if is_done else self._block(block)) or [ast.Pass()]
        name = f"{BLOCK} {next(self._numbers)}>"
        out.append(ast.FunctionDef(name, parameters(names), body, [], None))
        return load(name)

    def _block(self, block: Sequence[ast.stmt]) -> list[ast.stmt]:
        out: list[ast.stmt] = []
        for i, node in enumerate(block):
            new: list[ast.stmt] = []
            jumps, rest = _may_jump([node]) and bool(blocks_of(node)), block[i + 1 :]
            if isinstance(node, _CONTROL):
                call = placed(self._control(new, node), _header(node))
            elif jumps and rest and self._has_blocks_that_return:
                call = ast.Call(self._defined(new, [node]), [], [])
            else:
                out += (placed(statement, node) for statement in self._simple(node))
                continue
            if jumps and rest:
                dead = self._liveness.dead_after(block[-1])
                call = hook("then", call, self._defined(new, rest), dead)
            new.append(ast.Return(call) if jumps else ast.Expr(call))
            out += (placed(statement, _header(node)) for statement in new)
            if jumps:
                break
        return out

    def _control(self, out: list[ast.stmt], node: ast.If | ast.For | ast.While) -> ast.expr:
        dead = self._liveness.dead_after(node)
        otherwise = self._defined(out, node.orelse) if node.orelse else None
        if isinstance(node, ast.If):
            return hook("branch", node.test, self._defined(out, node.body), otherwise, dead)
        dead_in = self._liveness.dead_in(node)
        if isinstance(node, ast.For):
            take = placed(ast.Assign([node.target], load(_ITEM)), node.target)
            body = self._defined(out, [take, *node.body], _ITEM)
            return hook("for_each", _lazy(node.iter), body, otherwise, dead_in, dead)
        test = self._defined(out, [placed(ast.Return(node.test), node.test)], is_done=True)
        return hook("as_long_as", test, self._defined(out, node.body), otherwise, dead_in, dead)

    def _simple(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """A statement that is no hook's business, though the blocks in it may be."""
        for block in blocks_of(node):
            block[:] = self._block(block)
        match node:
            case ast.Global() | ast.Nonlocal() | ast.AnnAssign(ast.Name(), _, None):
                yield ast.Pass()
            case ast.AnnAssign(ast.Name() as target, _, value) if value:
                yield ast.Assign([target], value)
            case ast.Return(value) if self._has_blocks_that_return:
                yield ast.Return(hook("returning", value))
            case ast.Break() | ast.Continue():
                yield ast.Return(hook("breaking" if isinstance(node, ast.Break) else "continuing"))
            case ast.Try(body, [_, *_] as handlers):
                kinds = [handler.type or load("BaseException") for handler in handlers]
                caught = ast.Lambda(parameters([]), ast.Tuple(kinds, ast.Load()))
                node.body = [ast.With([ast.withitem(hook("trying", caught))], body)]
                yield node
            case _:
                yield node


def _header(node: ast.stmt) -> ast.AST:
    return getattr(node, "test", None) or getattr(node, "iter", node)


def _lazy(iterable: Any) -> Any:
    """The calls of a loop's header go through a hook, since `range` would ask for its values."""
    if not isinstance(iterable, ast.Call) or getattr(iterable.func, "id", None) == "globals":
        return iterable
    callee = placed(hook("lazily", iterable.func), iterable.func)
    return placed(ast.Call(callee, [*map(_lazy, iterable.args)], iterable.keywords), iterable)
