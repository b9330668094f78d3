"""The Python that stands around one compiled graph, written as the trace goes along.

It reads what the function read, gives up if anything differs that the trace relied on, runs the
graph, and stores and returns what the function did. Being straight-line code, it costs about a
microsecond. The user's values are its constants, and never part of its text.
"""

import keyword
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

MISS = object()
"""What a script returns, having changed nothing, for a call that its trace does not describe."""

Runner: TypeAlias = Callable[..., Sequence[np.ndarray]]
Entry: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class Listing(NamedTuple):
    """A script's text. To be saved, each kind of line needs a case in `saving.translation`."""

    constants: dict[str, Any]
    before: Sequence[str]
    inputs: Sequence[str]
    after: Sequence[str]


class Script:
    """Expressions are strings, over the names that `constant` and `let` return."""

    def __init__(self) -> None:
        self._constants: dict[str, Any] = {"MISS": MISS}
        self._variables: dict[str, str] = {}
        self._before: dict[str, None] = {}
        self._after: list[str] = []

    def constant(self, value: object) -> str:
        if _is_literal(value):
            return f"({value!r})"
        name = f"c{id(value):x}"
        self._constants[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"

    def attribute(self, owner: str, name: str) -> str:
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return f"{owner}.{name}" if is_plain else f"getattr({owner}, {self.constant(name)})"

    def let(self, expression: str) -> str:
        """A variable for `expression`, evaluated before the graph runs. If it raises, we miss."""
        if expression not in self._variables:
            self._variables[expression] = f"v{len(self._variables)}"
            self._before[f"{self._variables[expression]} = {expression}"] = None
        return self._variables[expression]

    def require(self, condition: str) -> None:
        self._before[f"if not ({condition}): return MISS"] = None

    def require_identical(self, expression: str, value: object) -> None:
        self.require(f"{expression} is {self.constant(value)}")

    def require_type(self, expression: str, kind: type) -> None:
        self.require_identical(f"type({expression})", kind)

    def require_equal(self, expression: str, value: object) -> None:
        """Require the same type too, and for a float, the same bits."""
        expected = self.constant(value)
        if value is None or type(value) is bool:
            self.require_identical(expression, value)
        elif _is_literal(value):
            self.require_type(expression, type(value))
            self.require(f"{expression} == {expected}")
        else:
            self.require(f"{expression} is {expected} or {self.call(same, expression, expected)}")

    def then(self, statement: str) -> None:
        """Add a statement that follows the graph, whose results are the list `outputs`."""
        self._after.append(statement)

    def then_let(self, expression: str) -> str:
        name = f"r{len(self._after)}"
        self.then(f"{name} = {expression}")
        return name

    def listing(self, inputs: Sequence[str]) -> Listing:
        return Listing(self._constants, [*self._before], inputs, self._after)

    def entry(self, run: Runner, inputs: Sequence[str]) -> Entry:
        """The script as a function of `args` and `kwargs`, given what runs the graph."""
        lines = [
            "def entry(args, kwargs):",
            "    try:",
            *(f"        {line}" for line in self._before),
            "    except Exception:",
            "        return MISS",
            f"    outputs = run({', '.join(inputs)})",
            *(f"    {line}" for line in self._after),
        ]
        names = {**self._constants, "run": run}
        exec(compile("\n".join(lines), "<tensoregg call>", "exec"), names)
        return names.pop("entry")


def _is_literal(value: Any) -> bool:
    """Whether `value` is a number that its repr spells, and that `==` tells from all others."""
    if type(value) is float:
        return 0 < abs(value) < math.inf
    return type(value) is int and value.bit_length() <= 64


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and by which a NaN equals itself."""
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray | np.generic):
        return a.dtype == b.dtype and a.shape == b.shape and a.tobytes() == b.tobytes()
    if isinstance(a, dict):
        return same([*a], [*b]) and same([*a.values()], [*b.values()])
    if isinstance(a, tuple | list):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, float | complex):
        return repr(a) == repr(b)
    return bool(a is b or a == b)
