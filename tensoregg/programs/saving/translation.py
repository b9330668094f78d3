"""A trace's script, and plain values, as steps.

What the script reads from outside the arguments (globals, closures, classes) is read once more,
now, and becomes a literal: a saved function has no surroundings.
"""

import ast
import collections
import keyword
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.numpy.calls.script import Listing
from tensoregg.frontend.numpy.calls.steps import ARITHMETIC, ERRORS, label
from tensoregg.frontend.numpy.capture import classes, results
from tensoregg.frontend.numpy.capture.overlap import stretches
from tensoregg.ir.types import DTYPES
from tensoregg.programs.saving.archive import Writer

_INFIX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv"}
_STORES: dict[Any, str] = {
    operator.setitem: "set_item",
    list.__setitem__: "set_item",
    operator.delitem: "delete_item",
    classes.set_attribute: "set_attribute",
    delattr: "delete_attribute",
    list.extend: "extend",
}
_CALLS: dict[Any, str] = {
    len: "length",
    pow: "pow",
    getattr: "attribute",
    np.array: "array",
    np.asarray: "as_array",
    classes.items_of: "items",
} | {function: name for name, function in ARITHMETIC.items()}


def refuse(reason: str, remedy: str) -> NoReturn:
    raise UnsupportedError(f"the function cannot be saved, because {reason}. {remedy}")


class StepWriter:
    def __init__(self, writer: Writer) -> None:
        self.rows: list[list[Any]] = []
        self._writer = writer
        self._literals: dict[str, int] = {}

    def add(self, name: str, *operands: Any) -> int:
        self.rows.append([name, *operands])
        return len(self.rows) - 1

    def result(self, step: int) -> list[list[Any]]:
        """The rows, of which the last has the value of `step`."""
        if step != len(self.rows) - 1:
            self.add("item", self.add("tuple", step), self.literal(0))
        return self.rows

    def literal(
        self,
        value: Any,
        otherwise: Callable[[Any], int] | None = None,
        within: tuple[int, ...] = (),
    ) -> int:
        """The step that makes `value` anew. `otherwise` makes one for a part that has none."""

        def parts(values: Any) -> list[int]:
            return [self.literal(part, otherwise, (*within, id(value))) for part in values]

        kind = type(value) if id(value) not in within else object
        if kind in (type(None), bool, int, str):
            return self._once("value", value)
        if kind is float:
            return self._once("float", repr(value))
        if isinstance(value, np.dtype) and value in DTYPES:
            return self._once("dtype", value.name)
        if isinstance(value, np.ndarray | np.generic) and value.dtype in DTYPES:
            tensor = self._once("tensor", self._writer.tensor(np.asarray(value)))
            is_array = isinstance(value, np.ndarray)
            return self.add("array", tensor) if is_array else self.add("item", tensor, *parts([()]))
        if value is ...:
            return self.add("ellipsis")
        if kind in (slice, range):
            return self.add(kind.__name__, *parts([value.start, value.stop, value.step]))
        if kind in (tuple, list):
            return self.add(kind.__name__, *parts(value))
        if kind is dict:
            return self.add("dict", *parts(x for pair in value.items() for x in pair))
        if kind is collections.OrderedDict:
            return self.add("ordered_dict", *parts([dict(value)]))
        if classes.can_copy(kind):
            attributes, items = classes.attributes_of(value), classes.items_of(value)
            if names := _field_names(kind, items, [*attributes]):
                return self.record(kind, names, parts(items or attributes.values()))
        if otherwise is None:
            _refuse_value(type(value))
        return otherwise(value)

    def record(self, kind: type, names: Sequence[str], values: Sequence[int]) -> int:
        operation = "named_tuple" if issubclass(kind, tuple) else "record"
        return self.add(operation, self.literal(kind.__name__), self.literal((*names,)), *values)

    def _once(self, name: str, value: Any) -> int:
        if (key := repr((name, value))) not in self._literals:
            self._literals[key] = self.add(name, value)
        return self._literals[key]


def _field_names(kind: type, items: Sequence[Any], attributes: Sequence[str]) -> Sequence[str]:
    """Those of a named tuple or of a plain object; none for any other instance."""
    if issubclass(kind, tuple):
        return () if attributes else getattr(kind, "_fields", ())
    names = [kind.__name__, *attributes]
    is_plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return attributes if is_plain and not issubclass(kind, list | dict) else ()


def _refuse_value(kind: type) -> NoReturn:
    refuse(
        f"it takes, returns or stores a {kind.__name__}",
        "Use arrays, numbers and strings, in tuples, lists, dicts and dataclasses.",
    )


@dataclass(frozen=True)
class _Known:
    value: Any


class Translation:
    """One script. `parameters` names the positional arguments."""

    def __init__(self, listing: Listing, positional: Callable[[int], str], writer: Writer) -> None:
        self.parameters: list[str] = []
        """The names of the arguments that the traced call had, in its order."""
        self.has_twins = False
        """Whether it holds only where two of the arguments are one object."""
        self._positional, self._writer = positional, writer
        self._steps = StepWriter(writer)
        self._captured = dict(listing.constants)
        self._variables: dict[str, int] = {}
        self._paths: dict[int, str] = {}
        for line in listing.before:
            self._statement(ast.parse(line).body[0])
        inputs = [self._step(ast.parse(text, mode="eval").body) for text in listing.inputs]
        self._variables["outputs"] = self._steps.add("run", *inputs)
        for line in listing.after:
            self._statement(ast.parse(line).body[0])

    @property
    def rows(self) -> list[list[Any]]:
        return self._steps.rows

    def _statement(self, statement: ast.stmt) -> None:
        add = self._steps.add
        match statement:
            case ast.Assign([ast.Name(name)], value):
                is_read = "outputs" not in self._variables
                if is_read and (known := self._known(value)):
                    self._captured[name] = known.value
                else:
                    self._variables[name] = self._step(value)
            case ast.If(ast.UnaryOp(ast.Not(), condition), [ast.Return()]):
                self._require(condition)
            case ast.If(ast.UnaryOp(ast.Not(), condition), [ast.Raise(failure)]) if failure:
                error = self._value(failure)
                kind = next((n for n, cls in ERRORS.items() if isinstance(error, cls)), "argument")
                texts = map(self._steps.literal, (kind, str(error)))
                add("raise_unless", self._step(condition), *texts)
            case ast.Assign([ast.Subscript(owner, key)], value):
                self._store("set_item", owner, key, value)
            case ast.Expr(ast.Call(function, operands)) if self._value(function) in _STORES:
                self._store(_STORES[self._value(function)], *operands)
            case ast.Return(value) if value:
                self._steps.result(self._step(value))
            case _:
                self._unknown(statement)

    def _store(self, name: str, owner: ast.expr, *operands: ast.expr) -> None:
        if known := self._known(owner):
            refuse(
                f"it changes a global or captured variable, held in a {type(known.value).__name__}",
                "Pass what it changes as an argument.",
            )
        self._steps.add(name, *map(self._step, (owner, *operands)))

    def _require(self, condition: ast.expr) -> None:
        add, literal = self._steps.add, self._steps.literal
        if known := self._known(condition):
            if not known.value:
                self._stale()
            return
        match condition:
            case ast.BoolOp(
                ast.And(),
                [
                    ast.Compare(ast.Call(ast.Name("type"), [array])),
                    ast.Compare(ast.Attribute(_, "shape"), _, [shape]),
                    ast.Compare(ast.Attribute(_, "dtype"), _, [dtype]),
                ],
            ):
                native = literal(self._value(dtype).newbyteorder("="))
                add("require_array", self._step(array), native, self._step(shape))
            case ast.BoolOp(ast.And(), conditions):
                for part in conditions:
                    self._require(part)
            case ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Is()], [right]), _]):
                self._require_equal(left, right)
            case ast.Compare(ast.Call(_, [ast.Name("args" | "kwargs")])):
                pass  # which arguments there are is required by their names
            case ast.Compare(ast.List([ast.Starred(ast.Name("kwargs"))])):
                pass
            case ast.Compare(ast.Call(ast.Name("type"), [value]), [ast.Is()], [kind]):
                name = literal(self._value(kind).__name__)
                add("require", add("type_name", self._step(value)), name)
            case ast.Compare(ast.Call(f, operands), _, [found]) if self._value(f) is stretches:
                if self._value(found):
                    refuse("its arguments overlap, or have gaps that show", "Pass it copies.")
                add("require_apart", *map(self._step, operands))
            case ast.Compare(name, [ast.NotIn()], [ast.Attribute(owner, "__dict__")]):
                has = add("has_attribute", self._step(owner), self._step(name))
                add("require", has, literal(False))
            case ast.Compare(left, [ast.Is() | ast.IsNot() | ast.Eq() as relation], [right]):
                self._require_related(left, relation, right)
            case _:
                add("require", self._step(condition), literal(True))

    def _require_related(self, left: ast.expr, relation: ast.cmpop, right: ast.expr) -> None:
        if self._known(left):
            left, right = right, left
        if not self._known(right) and not isinstance(relation, ast.Eq):
            are_one = isinstance(relation, ast.Is)
            self.has_twins |= are_one
            identical = self._steps.add("identical", self._step(left), self._step(right))
            self._steps.add("require", identical, self._steps.literal(are_one))
        elif not isinstance(relation, ast.IsNot):
            self._require_equal(left, right)

    def _require_equal(self, left: ast.expr, right: ast.expr) -> None:
        add, actual = self._steps.add, self._step(left)
        if (known := self._known(right)) and (name := label(known.value)):
            add("require", add("label", actual), self._steps.literal(name))
        else:
            add("require", actual, self._step(right))

    def _step(self, node: ast.expr) -> int:
        add, literal = self._steps.add, self._steps.literal
        if known := self._known(node):
            return literal(known.value)
        match node:
            case ast.Name(name):
                return self._variables[name]
            case ast.Subscript(ast.Name("args"), position):
                return self._parameter(self._positional(self._value(position)))
            case ast.Subscript(ast.Name("kwargs"), name):
                return self._parameter(self._value(name))
            case ast.Subscript(owner, key):
                return self._part("item", self._step(owner), self._step(key))
            case ast.Attribute(owner, name) if name.startswith("__"):
                path = self._paths.get(self._step(owner))
                refuse(
                    f"its argument {path!r} is or holds a function",
                    "Let it capture the function instead, as with functools.partial.",
                )
            case ast.Attribute(owner, name):
                return self._part("attribute", self._step(owner), literal(name))
            case ast.List([ast.Starred(ast.Attribute(owner, "__dict__"))]):
                return add("attribute_names", self._step(owner))
            case ast.List([ast.Starred(mapping)]):
                return add("keys", self._step(mapping))
            case ast.Tuple(items) | ast.List(items):
                kind = "tuple" if isinstance(node, ast.Tuple) else "list"
                return add(kind, *map(self._step, items))
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                return add("dict", *(self._step(x) for pair in pairs for x in pair if x))
            case ast.BinOp(left, infix, right) if type(infix) in _INFIX:
                return add(_INFIX[type(infix)], self._step(left), self._step(right))
            case ast.Call(ast.Attribute(array, "item"), []):
                return add("number", self._step(array))
            case ast.Call(function, operands) if known := self._known(function):
                return self._call(known.value, operands)
        return self._unknown(node)

    def _call(self, function: Any, operands: Sequence[ast.expr]) -> int:
        add, literal = self._steps.add, self._steps.literal
        if function in _CALLS:
            return add(_CALLS[function], *map(self._step, operands))
        if function is results.view:
            memory, layout, writeable = operands
            place = operator.attrgetter("shape", "strides", "offset")(self._value(layout))
            return add("view", self._step(memory), *map(literal, place), self._step(writeable))
        if function is classes.rebuild:
            return self._instance(self._value(operands[0]), *operands[1:])
        if isinstance(function, type):
            _refuse_value(function)
        refuse(f"it calls {function.__name__} between its arrays", "Do that outside the function.")

    def _instance(self, kind: type, items: ast.expr, attributes: ast.expr) -> int:
        if kind is collections.OrderedDict:
            return self._steps.add("ordered_dict", self._step(items))
        rows = self._steps.rows
        held, (_, *parts) = rows[self._step(items)][1:], rows[self._step(attributes)]
        if not (names := _field_names(kind, held, [rows[key][1] for key in parts[::2]])):
            _refuse_value(kind)
        self._writer.classes[kind.__name__] = kind
        return self._steps.record(kind, names, held or parts[1::2])

    def _parameter(self, name: str) -> int:
        step = self._steps.add("parameter", name)
        self.parameters.append(name)
        self._paths[step] = name
        return step

    def _part(self, operation: str, owner: int, key: int) -> int:
        step = self._steps.add(operation, owner, key)
        self._paths[step] = self._paths.get(owner, "")
        return step

    def _known(self, node: ast.expr) -> _Known | None:
        """The value of an expression that involves neither arguments nor outputs."""
        names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
        if names & {"args", "kwargs"} or any(name in self._variables for name in names):
            return None
        return _Known(self._value(node))

    def _value(self, node: ast.expr) -> Any:
        """The text is the tracer's own, and only reads."""
        try:
            return eval(compile(ast.Expression(node), "<tensoregg call>", "eval"), self._captured)
        except Exception:
            self._stale()

    def _stale(self) -> NoReturn:
        refuse("a value that it reads has changed since it was compiled", "Compile it again.")

    def _unknown(self, node: ast.AST) -> NoReturn:
        refuse(f"a file has no step for `{ast.unparse(node)}`", "Report this to tensoregg.")
