"""Text to statements. Python's parser reads the expressions; nothing is ever evaluated."""

import ast
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from tensoregg.errors import DTypeError, Error, ModelError
from tensoregg.frontend.index import literals, tree
from tensoregg.frontend.index.tree import Node, Place
from tensoregg.ir import Fn, Term
from tensoregg.ir.dtypes import DTYPES

_REDUCERS = {"": None, "+": Fn.ADD, "*": Fn.MUL, ">": Fn.MAX, "<": Fn.MIN, "&": Fn.AND, "|": Fn.OR}
_ASSIGNMENT = re.compile(r"([+*<>]|[&|](?==!)|)=(!|\.(?!\d))?")
_WHERE = re.compile(r"\bwhere\b")
# A statement ends at a semicolon, or at the end of a line if the next one assigns.
_BOUNDARY = re.compile(r";|\n(?=[ \t]*\w+\[[^=\n;]*\][ \t]*(?:[+*]?=(?!=)|[<>&|]=!))")
_NO_INDICES = re.compile(r"(?<=\w)\[( *)\]")
_STRANGER = re.compile(r"[^\t\n\r -~]|[#\\]")

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "pow", ast.LShift: "<<", ast.RShift: ">>", ast.USub: "neg",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.BitAnd: "&", ast.BitOr: "|", ast.Invert: "~",
}  # fmt: skip


@dataclass(frozen=True)
class _Method:
    parameters: tuple[str, ...]
    """By Antares' names."""
    usage: str


_METHODS = {
    "cast": _Method(("output_dtype",), "x.cast(`float32`) or x.cast(y[N].dtype())"),
    "call": _Method(("func_name", "others", "output_dtype"), "x.call(`exp`) or x.call(`max`, [y])"),
    "when": _Method(
        ("conditions", "other", "merge_op"),
        "x.when([condition, ...], otherwise), with merge_op=`any` if one condition is enough",
    ),
    "val": _Method(
        ("dim",), "K.val() for the extent of an axis, or x.val(0) for that of a tensor's dimension"
    ),
}
_SYNONYMS = {"dtype": "output_dtype", "otherwise": "other", "axis": "dim"}
_DTYPES = {dtype.name: dtype for dtype in DTYPES}
_EXAMPLE = "A statement looks like `y[N, M] +=! a[N, K] * b[K, M]`."


def parse(text: str, tensors: Mapping[str, Term]) -> Iterator[tree.Statement]:
    """Each statement is read when it is asked for, and may measure the `tensors` there are then."""
    if stranger := _STRANGER.search(text):
        raise Place(text, *stranger.span()).error(
            ModelError, f"{stranger[0]!r} has no meaning in an index expression", "Take it out."
        )
    cuts = [(0, 0), *(match.span() for match in _BOUNDARY.finditer(text)), (len(text), 0)]
    places = [_trimmed(text, start, stop) for (_, start), (stop, _) in itertools.pairwise(cuts)]
    if not any(map(str, places)):
        raise ModelError(f"the index expression is empty. {_EXAMPLE}")
    return (_statement(place, tensors) for place in places if str(place))


def _statement(place: Place, tensors: Mapping[str, Term]) -> tree.Statement:
    def reader(start: int, stop: int) -> _Reader:
        return _Reader(_trimmed(text, start, stop), tensors)

    text, start, stop = place.text, place.start, place.stop
    if not (sign := _ASSIGNMENT.search(text, start, stop)):
        raise place.error(ModelError, "this statement has no `=`, `+=!`, `>=!` or `<=!`", _EXAMPLE)
    target = reader(start, sign.start()).expression()
    if not isinstance(target, tree.Element):
        raise target.place.error(ModelError, f"cannot assign to `{target.place}`", _EXAMPLE)
    where = _WHERE.search(text, sign.end(), stop)
    value = reader(sign.end(), where.start() if where else stop).expression()
    ranges = tuple(reader(where.end(), stop).ranges()) if where else ()
    return tree.Statement(target, _REDUCERS[sign[1]], sign[2] == ".", value, ranges)


def _trimmed(text: str, start: int, stop: int) -> Place:
    piece = text[start:stop]
    blank = len(piece) - len(piece.lstrip()) if piece.strip() else 0
    return Place(text, start + blank, start + blank + len(piece.strip()))


@dataclass(frozen=True)
class _Reader:
    """Translates the Python expression at `place` into our tree."""

    place: Place
    tensors: Mapping[str, Term]
    is_count: bool = False
    """Whether it reads an index or an extent, in which `x.val(0) / 2` rounds down."""

    def expression(self) -> Node:
        return self._node(self._python())

    def ranges(self) -> Iterator[tree.Range]:
        for item in _items(self._python()):
            match item:
                case ast.Compare(ast.Name(name) as axis, [ast.In()], [extent]):
                    count = replace(self, is_count=True)._node(extent)
                    yield tree.Range(tree.Variable(self._at(axis), name), count)
                case _:
                    raise self._refusal(item, "is no range", "Write `where HO in 30, WO in 30`.")

    def _python(self) -> ast.expr:
        # Character for character, so that Python's columns are ours. It reads x[] as x().
        text, start, stop = self.place.text, self.place.start, self.place.stop
        source = text[start:stop].translate(str.maketrans("`\n\r\t", '"   '))
        source = _NO_INDICES.sub(lambda match: f"({match[1]})", source)
        if not source:
            raise self.place.error(ModelError, "an expression is missing here", _EXAMPLE)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source, mode="eval").body
        except SyntaxError as error:
            column = min(start + error.offset, stop) - 1 if error.offset else stop - 1
            complaint = f"cannot read this expression: {error.msg}"
            raise Place(text, column, column + 1).error(ModelError, complaint, _EXAMPLE) from None

    def _node(self, python: ast.expr) -> Node:
        at = self._at(python)
        match python:
            case ast.Constant(int() | float() as value):
                return tree.Number(at, value)
            case ast.Name(name):
                return tree.Variable(at, name)
            case ast.Subscript(ast.Name(name), indices):
                return tree.Element(at, name, replace(self, is_count=True)._nodes(indices))
            case ast.Call(ast.Name(name), [], []) if str(at).endswith("]"):
                return tree.Element(at, name, ())
            case ast.UnaryOp(ast.UAdd(), operand):
                return self._node(operand)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._operation(python, _OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._operation(python, _OPERATORS[type(op)], left, right)
            case ast.Compare(first, ops, rest) if all(type(op) in _OPERATORS for op in ops):
                pairs = itertools.pairwise(map(self._node, (first, *rest)))
                names = (_OPERATORS[type(op)] for op in ops)
                return _chain(at, "&", list(map(tree.Call, itertools.repeat(at), names, pairs)))
            case ast.Call(ast.Name("const"), [number], []):
                return self._node(number)
            case ast.Call(ast.Name("const"), [number, to], []) | ast.Call(
                ast.Name("const"), [number], [ast.keyword("dtype", to)]
            ):
                return tree.Cast(at, self._node(number), self._dtype(to))
            case ast.Call(ast.Attribute(subject, method)) if method in _METHODS:
                return self._method(python, subject, method)
        raise self._refusal(
            python,
            "is not part of the language",
            "Use elements such as x[N, K], axes, numbers, arithmetic, comparisons, & | ~, "
            "const(...), .cast(...), .call(...), .when(...) and .val().",
        )

    def _operation(self, python: ast.expr, function: str, *operands: ast.expr) -> Node:
        at, nodes = self._at(python), tuple(map(self._node, operands))
        numbers = [node.value for node in nodes if isinstance(node, tree.Number)]
        # const(7) / 2 is 3, but x.val(0) is a number like any other.
        calls = [x.func for x in operands if isinstance(x, ast.Call)]
        is_bare = not any(self.is_count or isinstance(call, ast.Name) for call in calls)
        if is_bare and len(numbers) == len(nodes) and function in literals.OPERATORS:
            return literals.folded(at, function, *numbers)
        return tree.Call(at, function, nodes)

    def _method(self, call: ast.Call, subject: ast.expr, method: str) -> Node:
        at = self._at(call)
        match method, subject, _arguments(call, _METHODS[method].parameters):
            case "val", ast.Name(name), [None]:
                return tree.Extent(at, name, None)
            case "val", ast.Name(name), [ast.Constant(int(dimension))]:
                if name in self.tensors and dimension < self.tensors[name].ndim:
                    return tree.Number(at, self.tensors[name].shape[dimension])
                return tree.Extent(at, name, dimension)
            case "cast", _, [ast.expr() as to]:
                return tree.Cast(at, self._node(subject), self._dtype(to))
            case "call", _, [ast.Constant(str(function)), others, dtype]:
                operands = (self._node(subject), *(self._nodes(others) if others else ()))
                result = tree.Call(at, function, operands)
                return tree.Cast(at, result, self._dtype(dtype)) if dtype else result
            case "when", _, [
                ast.expr() as tests,
                ast.expr() as otherwise,
                None | ast.Constant("all"),
            ]:
                parts = [c for test in self._nodes(tests) for c in tree.operands_of(test, "&")]
                return tree.When(at, self._node(subject), tuple(parts), self._node(otherwise))
            case "when", _, [ast.expr() as tests, ast.expr() as otherwise, ast.Constant("any")] if (
                _items(tests)
            ):
                either = _chain(self._at(tests), "|", list(self._nodes(tests)))
                return tree.When(at, self._node(subject), (either,), self._node(otherwise))
        raise self._refusal(call, "has the wrong arguments", f"Write {_METHODS[method].usage}.")

    def _dtype(self, python: ast.expr) -> np.dtype | Node:
        match python:
            case ast.Constant(str(name)) if name in _DTYPES:
                return _DTYPES[name]
            case ast.Call(ast.Attribute(subject, "dtype"), [], []):
                return self._node(subject)
        at = self._at(python)
        remedy = f"Put one of these in backquotes: {', '.join(_DTYPES)}."
        raise at.error(DTypeError, f"{at} is not a dtype that tensoregg supports", remedy)

    def _nodes(self, python: ast.expr) -> tuple[Node, ...]:
        return tuple(map(self._node, _items(python)))

    def _at(self, python: ast.expr) -> Place:
        start = self.place.start
        return Place(
            self.place.text, start + python.col_offset, start + (python.end_col_offset or 0)
        )

    def _refusal(self, python: ast.expr, complaint: str, remedy: str) -> Error:
        at = self._at(python)
        return at.error(ModelError, f"`{at}` {complaint}", remedy)


def _arguments(call: ast.Call, parameters: tuple[str, ...]) -> list[ast.expr | None] | None:
    """An argument or None for each parameter. None if some argument fits no parameter."""
    given = dict(zip(parameters, call.args, strict=False))
    given |= {_SYNONYMS.get(str(k.arg), str(k.arg)): k.value for k in call.keywords}
    if len(given) != len(call.args) + len(call.keywords) or not given.keys() <= set(parameters):
        return None
    return [given.get(name) for name in parameters]


def _items(python: ast.expr) -> list[ast.expr]:
    return python.elts if isinstance(python, ast.Tuple | ast.List) else [python]


def _chain(at: Place, operator: str, operands: list[Node]) -> Node:
    return reduce(lambda a, b: tree.Call(at, operator, (a, b)), operands)
