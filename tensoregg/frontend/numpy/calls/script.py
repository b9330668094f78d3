"""The steps around one graph, recorded as the trace goes along."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tensoregg.frontend.numpy.calls.steps import HAS_TYPE, Constant, Given, Step, Steps, Value, same


class Script:
    """An operand is a value that one of these methods returned. Anything else is a constant."""

    def __init__(self) -> None:
        self._constants: dict[Hashable, Constant] = {}
        self._before: dict[Hashable, Step] = {}
        self._after: list[Step] = []

    def constant(self, value: object) -> Constant:
        key = (type(value), value) if _is_literal(value) else id(value)
        return self._constants.setdefault(key, Constant(value))

    def let(self, function: Callable[..., Any], *operands: Any) -> Step:
        """A value that is found before the graph runs, once however often it is asked for."""
        return self._once(Step(function, self._values(operands)))

    def require(self, function: Callable[..., Any], *operands: Any) -> None:
        self._once(Step(function, self._values(operands), is_condition=True))

    def require_type(self, x: Value, kind: type) -> None:
        self.require(HAS_TYPE, x, kind)

    def require_equal(self, x: Value, value: object) -> None:
        """Require the same type too, and for a float, the same bits."""
        if value is None or type(value) is bool:
            self.require(operator.is_, x, value)
        elif _is_literal(value):
            self.require_type(x, type(value))
            self.require(operator.eq, x, value)
        else:
            self.require(same, x, value)

    def then(self, function: Callable[..., Any], *operands: Any) -> Step:
        """A step that follows the graph."""
        self._after.append(Step(function, self._values(operands)))
        return self._after[-1]

    def steps(self, inputs: Sequence[Value], result: Value) -> Steps:
        return Steps([*self._before.values()], inputs, self._after, result)

    def _once(self, step: Step) -> Step:
        return self._before.setdefault((step.function, step.operands, step.is_condition), step)

    def _values(self, operands: Sequence[Any]) -> tuple[Value, ...]:
        return tuple(
            x if type(x) in (Constant, Given, Step) else self.constant(x) for x in operands
        )


def _is_literal(value: Any) -> bool:
    """Whether `value` is a number that `==` tells from all others of its type."""
    return type(value) is int or (type(value) is float and 0 < abs(value) < math.inf)
