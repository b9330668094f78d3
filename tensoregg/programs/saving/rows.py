"""Steps as a file holds them: rows of a name, and a datum or the positions of earlier rows."""

import collections
import functools
import keyword
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from tensoregg.errors import UnsupportedError
from tensoregg.format.fields import entry, expect, typed
from tensoregg.frontend.numpy.calls.operations import CONDITIONS, IMMUTABLES, OPERATIONS, record
from tensoregg.frontend.numpy.calls.steps import KWARGS, OUTPUTS, Constant, Step, Steps, Value
from tensoregg.frontend.numpy.capture import classes
from tensoregg.ir.dtypes import is_element, named

Rows = list[list[Any]]
"""In memory, a tensor's row holds its array. In a file, it holds the tensor's number."""


def with_tensors(rows: Any, convert: Callable[[Any], Any]) -> Rows:
    """From one form of `Rows` to the other."""
    return [
        ["tensor", *map(convert, row[1:])] if typed(row, list)[0] == "tensor" else row
        for row in typed(rows, list)
    ]


def read_steps(rows: Rows, record_classes: Mapping[str, type]) -> Steps:
    """Whatever the rows say, the steps call only the functions of `operations`."""
    functions = OPERATIONS | CONDITIONS
    for kind in ("record", "named_tuple"):
        functions[kind] = functools.partial(record, record_classes, kind == "named_tuple")
    values: list[Value] = []
    for row in rows:
        if (value := _leaf(row)) is None:
            name, operands = row[0], tuple(entry(values, i) for i in row[1:])
            is_sound = not any(isinstance(x, Step) and x.is_condition for x in operands)
            expect(is_sound, "a step takes a condition for a value")
            known = [x.value for x in operands if isinstance(x, Constant)]
            if name == "run":
                value = OUTPUTS
            elif name in IMMUTABLES and len(known) == len(operands):
                value = Constant(IMMUTABLES[name](*known))
            else:
                value = Step(functions[name], operands, name in CONDITIONS, name)
        values.append(value)
    expect(values.count(OUTPUTS) == 1, "a variant does not run its program once")
    run = values.index(OUTPUTS)
    before, after = ([x for x in xs if isinstance(x, Step)] for xs in (values[:run], values[run:]))
    is_late = any(step.is_condition or KWARGS in step.operands for step in after)
    expect(not is_late, "a variant examines its arguments after it has run")
    return Steps(before, [values[i] for i in rows[run][1:]], after, values[-1])


def _leaf(row: list[Any]) -> Value | None:
    match row:
        case ["value", None | int() | str() as value] | ["tensor", value]:
            return Constant(value)
        case ["float", str(text)]:
            return Constant(float(text))
        case ["complex", str(real), str(imag)]:
            return Constant(complex(float(real), float(imag)))
        case ["dtype", name]:
            return Constant(named(name))
        case ["parameter", str(name)]:
            return Step(operator.getitem, (KWARGS, Constant(name)), name="parameter")
    return None


_BUILDING = {
    "value",
    "float",
    "complex",
    "dtype",
    "tensor",
    "array",
    "item",
    "ellipsis",
    "slice",
    "range",
}
_BUILDING |= {"tuple", "list", "dict", "ordered_dict", "record", "named_tuple"}


def read_value(rows: Rows) -> Any:
    """What rows that only build a value build. Loading does no arithmetic, which has no bound."""
    expect(all(row[0] in _BUILDING for row in rows), "a value has a step that builds nothing")
    guard, _ = read_steps([*rows, ["run", len(rows) - 1]], {}).compile(list)
    built = guard((), {})
    expect(built is not None, "the steps of a value do not build one")
    return typed(built, tuple)[0]


def refuse(reason: str, remedy: str) -> NoReturn:
    raise UnsupportedError(f"the function cannot be saved, because {reason}. {remedy}")


class RowWriter:
    def __init__(self) -> None:
        self.rows: Rows = []
        self._literals: dict[str, int] = {}

    def add(self, name: str, *operands: Any) -> int:
        self.rows.append([name, *operands])
        return len(self.rows) - 1

    def result(self, step: int) -> Rows:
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
        if kind is complex:
            return self.add("complex", repr(value.real), repr(value.imag))
        if isinstance(value, np.dtype) and is_element(value):
            return self._once("dtype", value.name)
        if isinstance(value, np.ndarray | np.generic) and is_element(value.dtype):
            tensor = self.add("tensor", np.asarray(value))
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
            if names := field_names(kind, [*attributes]):
                return self.record(kind, names, parts(items or attributes.values()))
        if otherwise is None:
            refuse_value(type(value))
        return otherwise(value)

    def record(self, kind: type, names: Sequence[str], values: Sequence[int]) -> int:
        operation = "named_tuple" if issubclass(kind, tuple) else "record"
        return self.add(operation, self.literal(kind.__name__), self.literal((*names,)), *values)

    def _once(self, name: str, value: Any) -> int:
        if (key := repr((name, value))) not in self._literals:
            self._literals[key] = self.add(name, value)
        return self._literals[key]


def field_names(kind: type, attributes: Sequence[str]) -> Sequence[str]:
    """Those of a named tuple or of a plain object; none for any other instance."""
    if issubclass(kind, tuple):
        return () if attributes else getattr(kind, "_fields", ())
    names = [kind.__name__, *attributes]
    is_plain = all(name.isidentifier() and not keyword.iskeyword(name) for name in names)
    return attributes if is_plain and not issubclass(kind, list | dict) else ()


def refuse_value(kind: type) -> NoReturn:
    refuse(
        f"it takes, returns or stores a {kind.__name__}",
        "Use arrays, numbers and strings, in tuples, lists, dicts and dataclasses.",
    )
