"""Which variables statements bind and read, and where their values no longer matter."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

Names: TypeAlias = frozenset[str]
Function: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NONE: Names = frozenset()


class Exits(NamedTuple):
    """Some variables, for each way in which a block can end."""

    on: Names
    continuing: Names
    breaking: Names
    returning: Names


def own_nodes(roots: Iterable[ast.AST], closed: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """The nodes under `roots`, but for those inside a `closed` one."""
    pending = list(roots)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, closed):
            pending += ast.iter_child_nodes(node)


def mentioned(roots: Iterable[ast.AST]) -> Names:
    """Every name that may be read, even by an inner function."""
    found: set[str] = set()
    for node in own_nodes(roots, ()):
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                found.add(name)
            case ast.Nonlocal(names):
                found.update(names)
    return frozenset(found)


def bound(roots: Iterable[ast.AST]) -> Names:
    """The variables that these statements assign or delete."""
    found: set[str | None] = set()
    for node in own_nodes(roots, SCOPES + _COMPREHENSIONS):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()):
                found.add(name)
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case ast.MatchMapping():
                found.add(node.rest)
            case _ if isinstance(node, _COMPREHENSIONS):
                found |= {x.target.id for x in own_nodes([node]) if isinstance(x, ast.NamedExpr)}
            case _:  # a definition, a handler or a pattern
                found.add(getattr(node, "name", None))
    return frozenset(filter(None, found))


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    """The lists of statements that stand directly in it."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    lists = (getattr(x, name, None) for x in clauses for name in ("body", "orelse", "finalbody"))
    return [block for block in lists if block]


class Liveness:
    """A variable is live at a point if its value there may yet be read."""

    def __init__(self, body: Sequence[ast.stmt], variables: Names) -> None:
        later = (x for x in own_nodes(body) if isinstance(x, (*SCOPES, ast.GeneratorExp)))
        self._variables = variables - mentioned(later)
        self._after: dict[ast.stmt, Exits] = {}
        self._in_loop: dict[ast.stmt, tuple[Names, Names]] = {}
        self._block(body, Exits(_NONE, _NONE, _NONE, _NONE), _NONE)

    def dead_after(self, statement: ast.stmt) -> tuple[Names, ...]:
        return tuple(self._variables - live for live in self._after[statement])

    def dead_in(self, loop: ast.stmt) -> tuple[Names, ...]:
        """Where a step starts, and wherever one ends without returning."""
        return tuple(self._variables - live for live in self._in_loop[loop])

    def _block(self, block: Sequence[ast.stmt], exits: Exits, always: Names) -> Names:
        live = exits.on
        for statement in reversed(block):
            after = Exits(*(names | always for names in exits._replace(on=live)))
            self._after[statement] = after
            live = self._statement(statement, after, always)
        return live

    def _statement(self, node: ast.stmt, after: Exits, always: Names) -> Names:
        match node:
            case ast.If(test, body, orelse):
                sides = (self._block(side, after, always) for side in (body, orelse))
                return mentioned([test]).union(*sides)
            case ast.For() | ast.While():
                return self._loop(node, after, always)
            case ast.With(items, body):
                return mentioned(items) | self._block(body, after, always)
            case ast.Continue():
                return after.continuing
            case ast.Break():
                return after.breaking
            case ast.Return() | ast.Raise():
                return mentioned([node]) | after.returning
            case ast.Assign(targets):
                return mentioned([node]) | (after.on - _assigned(targets))
            case ast.AnnAssign(target, _, value) if value:
                return mentioned([node]) | (after.on - _assigned([target]))
        live = mentioned([node]) | after.on
        if blocks := blocks_of(node):  # as in `try`, any part may follow any other
            live = live.union(*after)
        for block in blocks:
            self._block(block, after, live)
        return live

    def _loop(self, node: ast.For | ast.While, after: Exits, always: Names) -> Names:
        ended = self._block(node.orelse, after, always)
        header = mentioned([node.target if isinstance(node, ast.For) else node.test])
        targets = _assigned([node.target] if isinstance(node, ast.For) else [])
        head, known = ended | header, None
        while head != known:
            known, exits = head, Exits(head, head, after.on, after.returning)
            entry = self._block(node.body, exits, always) - targets
            head |= entry
        self._in_loop[node] = entry | always | (header if targets else _NONE), head | after.on
        return head | mentioned([node.iter] if isinstance(node, ast.For) else [])


def _assigned(targets: Iterable[ast.expr]) -> Names:
    """The variables that are certain to lose their old values."""
    nodes = own_nodes(targets, (ast.Subscript, ast.Attribute))
    return frozenset(node.id for node in nodes if isinstance(node, ast.Name))
