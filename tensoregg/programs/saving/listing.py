"""A trace's steps, as the rows that mean the same where the function is gone.

A saved function has no surroundings. What the steps read from outside the arguments (globals,
closures, classes) is read once more, now, and becomes a literal. A class goes by its name.
"""

import collections
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tensoregg.frontend.numpy.calls import steps
from tensoregg.frontend.numpy.calls.operations import ERRORS, OPERATIONS, label
from tensoregg.frontend.numpy.calls.steps import ARGS, KWARGS, Constant, Step, Steps, Value
from tensoregg.frontend.numpy.capture import classes, overlap, results
from tensoregg.programs.saving.rows import (
    Rows,
    RowWriter,
    field_names,
    read_steps,
    refuse,
    refuse_value,
)

_STORES: dict[Any, str] = {
    operator.setitem: "set_item",
    list.__setitem__: "set_item",
    operator.delitem: "delete_item",
    classes.set_attribute: "set_attribute",
    delattr: "delete_attribute",
    list.extend: "extend",
}
_NAMES = {function: name for name, function in OPERATIONS.items()} | _STORES
_NAMES |= {getattr: "attribute", steps.EXTENT: "extent", overlap.stretches: "require_apart"}
_OVERLAP = "its arguments overlap, or have gaps that show", "Pass it copies."


@dataclass
class Listing:
    arguments: list[str]
    """The names of the arguments that the traced call had, in its order."""
    rows: Rows
    classes: dict[str, type]
    """Those of the records in its result, by name."""
    has_twins: bool = False
    """Whether it holds only where two of the arguments are one object."""

    @cached_property
    def steps(self) -> Steps:
        return read_steps(self.rows, self.classes)


def listing_of(recorded: Steps, name_at: Callable[[int], str]) -> Listing:
    """`name_at` names a positional argument."""
    lister = _Lister(name_at)
    for step in recorded.before:
        lister.before(step)
    lister.positions[steps.OUTPUTS] = lister.add("run", *map(lister.row, recorded.inputs))
    for step in recorded.after:
        lister.after(step)
    lister.result(lister.row(recorded.result))
    return lister.listing


class _Lister(RowWriter):
    def __init__(self, name_at: Callable[[int], str]) -> None:
        super().__init__()
        self.listing = Listing([], self.rows, {})
        self.positions: dict[Value, int] = {}
        self._name_at = name_at
        self._captured: dict[Value, Constant] = {}

    def row(self, x: Value) -> int:
        known = self._known(x)
        return self.literal(known.value) if known else self.positions[x]

    def before(self, step: Step) -> None:
        if all(map(self._known, step.operands)):
            self._captured[step] = Constant(self._evaluate(step))
        elif step.is_condition:
            self._condition(step)
        elif step.operands[0] in (ARGS, KWARGS):
            self.listing.arguments.append(name := self._argument(step))
            self.positions[step] = self.add("parameter", name)
        else:
            self._operation(step)

    def after(self, step: Step) -> None:
        if step.function in _STORES and (owner := self._known(step.operands[0])):
            refuse(
                f"it changes a global or captured variable, held in a {type(owner.value).__name__}",
                "Pass what it changes as an argument.",
            )
        if step.function not in _NAMES and all(map(self._known, step.operands)):
            self.positions[step] = self.literal(self._evaluate(step))
        else:
            self._operation(step)

    def _operation(self, step: Step) -> None:
        add, row, literal = self.add, self.row, self.literal
        match step.function, step.operands:
            case function, (_, Constant(name)) if function is getattr and name.startswith("__"):
                refuse(
                    f"its argument {self._argument(step)!r} is or holds a function",
                    "Let it capture the function instead, as with functools.partial.",
                )
            case function, _ if function in _NAMES:
                position = add(_NAMES[function], *map(row, step.operands))
            case results.view, (memory, Constant(layout), writeable):
                place = map(literal, (layout.shape, layout.strides, layout.offset))
                position = add("view", row(memory), *place, row(writeable))
            case results.raise_unless, (holds, Constant(error)):
                kind = next((n for n, cls in ERRORS.items() if isinstance(error, cls)), "argument")
                position = add("raise_unless", row(holds), literal(kind), literal(str(error)))
            case classes.rebuild, (Constant(cls), items, attributes):
                position = self._instance(cls, items, attributes)
            case overlap.memory_around, _:
                refuse(*_OVERLAP)
            case type() as cls, _:
                refuse_value(cls)
            case _:
                name = step.function.__name__
                refuse(f"it calls {name} between its arrays", "Do that outside the function.")
        self.positions[step] = position

    def _condition(self, step: Step) -> None:
        add, row, literal = self.add, self.row, self.literal
        match step.function, step.operands:
            case _, (steps.ARGS | steps.KWARGS, *_):
                pass  # which arguments there are is required by their names
            case steps.IS_ARRAY, (array, _, Constant(dtype), shape):
                add("require_array", row(array), literal(dtype.newbyteorder("=")), row(shape))
            case steps.HAS_TYPE, (x, Constant(kind)):
                add("require", add("type_name", row(x)), literal(kind.__name__))
            case steps.HAS_KEYS, (mapping, keys):
                add("require", add("keys", row(mapping)), row(keys))
            case _, (Step(overlap.stretches), Constant(stretches)):
                if stretches:
                    refuse(*_OVERLAP)
            case _:
                self._relation(step.function, *step.operands)

    def _relation(self, relation: Callable[..., Any], left: Value, right: Value) -> None:
        """Identity, its opposite, or equality. Against a captured value, identity is equality."""
        add, row, literal = self.add, self.row, self.literal
        left, right = (right, left) if self._known(left) else (left, right)
        if (known := self._known(right)) is None:
            are_one = relation is operator.is_
            self.listing.has_twins |= are_one
            add("require", add("identical", row(left), row(right)), literal(are_one))
        elif relation is not operator.is_not:
            if name := label(known.value):
                add("require", add("label", row(left)), literal(name))
            else:
                add("require", row(left), row(right))

    def _instance(self, kind: type, items: Value, attributes: Value) -> int:
        if kind is collections.OrderedDict:
            return self.add("ordered_dict", self.row(items))
        (_, *held), (_, *parts) = self.rows[self.row(items)], self.rows[self.row(attributes)]
        if not (names := field_names(kind, [self.rows[key][1] for key in parts[::2]])):
            refuse_value(kind)
        self.listing.classes[kind.__name__] = kind
        return self.record(kind, names, held if issubclass(kind, tuple) else parts[1::2])

    def _argument(self, step: Step) -> str:
        """The name of the argument from which `step` reads."""
        while isinstance(owner := step.operands[0], Step):
            step = owner
        key = step.operands[1]
        assert isinstance(key, Constant)
        return self._name_at(key.value) if owner is ARGS else key.value

    def _known(self, x: Value) -> Constant | None:
        """The value of what involves neither arguments nor outputs."""
        return x if isinstance(x, Constant) else self._captured.get(x)

    def _evaluate(self, step: Step) -> Any:
        try:
            value = step.function(*(x.value for x in map(self._known, step.operands) if x))
        except Exception:
            _refuse_stale()
        return _refuse_stale() if step.is_condition and not value else value


def _refuse_stale() -> NoReturn:
    refuse("a value that it reads has changed since it was compiled", "Compile it again.")
