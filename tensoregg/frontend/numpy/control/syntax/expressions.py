"""Rewrites the expressions that branch: `and`, `or`, `not`, `in`, `a if c else b`, `a < b < c`.

Each becomes a call of a hook, and what Python might not evaluate becomes a lambda.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from tensoregg.frontend.numpy.control.syntax.names import Function, own_nodes
from tensoregg.frontend.numpy.frames import HOOKS, THUNK

# What would mean something else inside a lambda.
_OF_THEIR_FRAME = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)

_Node = TypeVar("_Node", bound=ast.AST)


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def hook(name: str, *operands: Any) -> ast.Call:
    """An operand that is no node is a constant."""
    nodes = [x if isinstance(x, ast.expr) else ast.Constant(x) for x in operands]
    return ast.Call(ast.Attribute(load(HOOKS), name, ast.Load()), nodes, [])


def parameters(names: Sequence[str]) -> ast.arguments:
    """The last marks the function as one that the user did not write."""
    return ast.arguments([], [*map(ast.arg, names)], ast.arg(THUNK), [], [], None, [])


def placed(node: _Node, origin: ast.AST) -> _Node:
    """`node`, whose new parts stand where `origin` does."""
    parts: list[ast.AST] = [node]
    for part in parts:
        if part is node or not hasattr(part, "lineno"):
            parts += ast.iter_child_nodes(part)
        if not hasattr(part, "lineno"):
            ast.copy_location(part, origin)
    return node


def _thunk(body: ast.expr, *names: str) -> ast.expr:
    return ast.Lambda(parameters(names), body)


class Expressions(ast.NodeTransformer):
    """For the code of one function. `inner` rewrites a function or a class that it defines."""

    def __init__(self, function: Function, inner: Callable[[Any], None]) -> None:
        positional = [*function.args.posonlyargs, *function.args.args]
        self._receiver = positional[0].arg if positional else None
        self._inner = inner
        self._is_message = False

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, Function | ast.ClassDef):
            self._inner(node)
            return node
        new = super().visit(node)
        return node if new is node else placed(new, node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        name = "both" if isinstance(node.op, ast.And) else "either"
        if not _can_wait(node.values[1:]):
            return node
        return functools.reduce(lambda b, a: hook(name, a, _thunk(b)), reversed(node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        if not isinstance(node.op, ast.Not):
            self.generic_visit(node)
            return node
        return hook("negation", self.visit(_as_test(node.operand)))

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self._with_test(node)
        if not _can_wait([node.body, node.orelse]):
            return node
        return hook("choice", node.test, _thunk(node.body), _thunk(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(item, [ast.In()], [items]):
                return hook("is_among", item, items)
            case ast.Compare(item, [ast.NotIn()], [items]):
                return hook("negation", hook("is_among", item, items))
            case ast.Compare(_, _, [ast.Constant(None)]):
                return node
            case ast.Compare(left, [ast.Is() | ast.IsNot() as op], [right]):
                same = hook("identical", left, right)
                return same if isinstance(op, ast.Is) else hook("negation", same)
        if len(node.ops) == 1 or not _can_wait(node.comparators[1:]):
            return node
        names = [f"<operand {i}>" for i in range(len(node.ops))]
        chain: ast.expr = ast.Compare(load(names[-1]), node.ops[-1:], node.comparators[-1:])
        for i in reversed(range(len(node.ops) - 1)):
            link = ast.Compare(load(names[i]), [node.ops[i]], [load(names[i + 1])])
            bound = _thunk(hook("both", link, _thunk(chain)), names[i + 1])
            chain = ast.Call(bound, [node.comparators[i]], [])
        return ast.Call(_thunk(chain, names[0]), [node.left], [])

    def visit_Call(self, node: ast.Call) -> ast.expr:
        match node:
            case ast.Call(ast.Name("print")):
                return _showing(self._in_message(node))
            case ast.Call(ast.Attribute(ast.Constant(str()), "format")) if self._is_message:
                return _showing(self._in_message(node))
            case ast.Call(ast.Name("super"), [], []) if self._receiver:
                node.args = [load("__class__"), load(self._receiver)]
                return placed(node, node)
        self.generic_visit(node)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.comprehension:
        self.generic_visit(node)
        if not node.is_async:
            place = node.iter.lineno, node.iter.col_offset
            node.iter = placed(hook("unrolled", node.iter, place), node.iter)
        return node

    def visit_Match(self, node: ast.Match) -> ast.Match:
        self.generic_visit(node)
        patterns = (x for case in node.cases for x in ast.walk(case.pattern))
        if any(isinstance(x, ast.MatchSingleton) and x.value is not None for x in patterns):
            node.subject = placed(hook("matched", node.subject), node.subject)
        return node

    def visit_With(self, node: ast.With) -> ast.With:
        self.generic_visit(node)
        for item in node.items:
            item.context_expr = placed(hook("managed", item.context_expr), item.context_expr)
        return node

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        if isinstance(self._in_message(node).exc, ast.Call):
            _showing(cast(ast.Call, node.exc), "raised")
        return node

    def _in_message(self, node: _Node) -> _Node:
        was_message, self._is_message = self._is_message, True
        self.generic_visit(node)
        self._is_message = was_message
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        if not self._is_message:
            return node
        return ast.FormattedValue(hook("shown", node.value), node.conversion, node.format_spec)

    def _with_test(self, node: ast.If | ast.While | ast.IfExp) -> ast.AST:
        node.test = _as_test(node.test)
        return self.generic_visit(node)

    visit_If = visit_While = _with_test


def _showing(call: ast.Call, name: str = "shown") -> ast.Call:
    """A call that makes text of its arguments, and so is given fields for traced numbers."""
    call.args = [x if isinstance(x, ast.Starred) else hook(name, x) for x in call.args]
    return placed(call, call)


def _as_test(node: ast.expr) -> ast.expr:
    """Where only its truth matters, the operands of `and` need no type in common."""
    if isinstance(node, ast.BoolOp):
        node.values = [placed(hook("truth", _as_test(value)), value) for value in node.values]
    return node


def _can_wait(nodes: Sequence[ast.expr]) -> bool:
    return not any(isinstance(node, _OF_THEIR_FRAME) for node in own_nodes(nodes))
