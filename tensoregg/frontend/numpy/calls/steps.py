"""A function's calling convention as steps, and the Python that they compile to.

The steps read the arguments, require what the trace relied on, run the program, store what the
function stored and build its result. Being straight-line code, they cost about a microsecond.
Values and functions reach that code through its namespace, and are never part of its text.
"""

import keyword
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any


@dataclass(frozen=True, eq=False)
class Given:
    """A value that the steps are handed."""

    name: str


ARGS, KWARGS, OUTPUTS = Given("args"), Given("kwargs"), Given("outputs")


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """`function(*operands)`."""

    function: Callable[..., Any]
    operands: tuple["Value", ...]
    is_condition: bool = False
    """Whether a call is turned away unless the step's value is true."""
    name: str = ""
    """The function's name in the file from which the step was read."""


Value: TypeAlias = Constant | Given | Step
Guard: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]
Finish: TypeAlias = Callable[[tuple[Any, ...]], Any]


@dataclass(frozen=True)
class Steps:
    before: Sequence[Step]
    """They change nothing. If one raises, the call is turned away."""
    inputs: Sequence[Value]
    after: Sequence[Step]
    """They may read `OUTPUTS`, the list of the program's results."""
    result: Value

    def compile(self, run: Callable[..., Sequence[np.ndarray]]) -> tuple[Guard, Finish]:
        """The steps as two functions, given what runs the program.

        The guard takes `args` and `kwargs`, and returns None for a call that the steps do not
        describe. Otherwise it returns the program's inputs, followed by what else `finish` needs.
        """
        code, before = _Code(), set(self.before)
        later = [*(x for step in self.after for x in step.operands), self.result]
        kept = code.listed([*self.inputs, *dict.fromkeys(x for x in later if x in before)])
        lines = [
            "def guard(args, kwargs):",
            "    try:",
            *(f"        {code.statement(step)}" for step in self.before),
            f"        return ({kept})",
            "    except Exception:",
            "        return None",
            "def finish(kept):",
            f"    ({kept}) = kept",
            f"    outputs = run({code.listed(self.inputs)})",
            *(f"    {code.statement(step)}" for step in self.after),
            f"    return {code.name(self.result)}",
        ]
        names = {**code.constants, "run": run, "same": same}
        exec(compile("\n".join(lines), "<tensoregg call>", "exec"), names)
        return names.pop("guard"), names.pop("finish")


@dataclass(frozen=True)
class Inline:
    """A function given as an expression, since that is three times as fast as a call."""

    arity: int
    template: str

    def __call__(self, *values: Any) -> Any:
        if len(values) != self.arity:
            raise TypeError(f"expected {self.arity} operand(s), but got {len(values)}")
        return eval(self.template.format(*(f"x[{i}]" for i in range(self.arity))), {"x": values})


KEYS = Inline(1, "[*{0}]")
NUMBER = Inline(1, "{0}.item()")
PARTS = {"real": Inline(1, "{0}.real"), "imag": Inline(1, "{0}.imag")}
ATTRIBUTE_NAMES = Inline(1, "[*{0}.__dict__]")
HAS_ATTRIBUTE = Inline(2, "{1} in {0}.__dict__")
EXTENT = Inline(2, "{0}.shape[{1}]")
HAS_TYPE = Inline(2, "type({0}) is {1}")
HAS_LENGTHS = Inline(4, "len({0}) == {1} and len({2}) == {3}")
HAS_KEYS = Inline(2, "[*{0}] == {1}")
LACKS = Inline(2, "{1} not in {0}")
IS_ARRAY = Inline(
    4, "type({0}) is {1} and {0}.shape == {3} and ({0}.dtype is {2} or {0}.dtype == {2})"
)


def tuple_of(*items: Any) -> tuple[Any, ...]:
    return items


def list_of(*items: Any) -> list[Any]:
    return list(items)


def dict_of(*parts: Any) -> dict[Any, Any]:
    """Of keys and values in turn."""
    return dict(zip(parts[::2], parts[1::2], strict=True))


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


_BINARY: dict[Callable[..., Any], str] = {
    operator.add: "{0} + {1}",
    operator.sub: "{0} - {1}",
    operator.mul: "{0} * {1}",
    operator.truediv: "{0} / {1}",
    operator.floordiv: "{0} // {1}",
    operator.eq: "{0} == {1}",
    operator.ne: "{0} != {1}",
    operator.ge: "{0} >= {1}",
    operator.le: "{0} <= {1}",
    operator.is_: "{0} is {1}",
    operator.is_not: "{0} is not {1}",
    operator.getitem: "{0}[{1}]",
    same: "{0} is {1} or same({0}, {1})",
}


class _Code:
    """The text of steps, over names of its own making."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self._names: dict[Value, str] = {x: x.name for x in (ARGS, KWARGS, OUTPUTS)}

    def name(self, x: Value) -> str:
        name = self._names.setdefault(x, f"v{len(self._names)}")
        if isinstance(x, Constant):
            self.constants[name] = x.value
        return name

    def listed(self, values: Sequence[Value]) -> str:
        return "".join(f"{self.name(x)}, " for x in values)

    def statement(self, step: Step) -> str:
        if step.is_condition:
            return f"if not ({self._expression(step)}): return None"
        return f"{self.name(step)} = {self._expression(step)}"

    def _expression(self, step: Step) -> str:
        function, names = step.function, list(map(self.name, step.operands))
        match function, step.operands:
            case Inline(arity, template), _ if len(names) == arity:
                return template.format(*names)
            case _, (_, _) if function in _BINARY:
                return _BINARY[function].format(*names)
            # A file's steps have a `getattr` of their own, so no name of a file's is spelled.
            case _, (_, Constant(name)) if function is getattr and _is_plain(name):
                return f"{names[0]}.{name}"
        if function is dict_of and len(names) % 2 == 0:
            return f"{{{', '.join(map('{}: {}'.format, names[::2], names[1::2]))}}}"
        listed = self.listed(step.operands)
        if function in (tuple_of, list_of):
            return f"({listed})" if function is tuple_of else f"[{listed}]"
        return f"{self.name(Constant(function))}({listed})"


def _is_plain(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
