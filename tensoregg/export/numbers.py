"""A function's calling convention as a C interface, with its arithmetic on numbers as terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import UnsupportedError
from tensoregg.export.interface import Check, Interface, has_value
from tensoregg.format.terms import FUNCTIONS
from tensoregg.frontend.numpy.calls.steps import ARITHMETIC, Steps
from tensoregg.ir import Fn, Term, apply, build, postorder, scalar
from tensoregg.ir.types import BOOL, FLOAT64, INT64

_DTYPES = {"int": INT64, "float": FLOAT64}
_CASTS = {"to_bool": BOOL, "to_int": INT64, "to_float": FLOAT64}
_ALIKE = "add sub mul mod neg abs lt le eq ne"
_OF_ANY = {name: FUNCTIONS[name] for name in _ALIKE.split()} | {"floordiv": Fn.FLOOR_DIV}
_MIRRORED = {"gt": Fn.LT, "ge": Fn.LE}
_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
tanh asinh acosh atanh erf pow fmod hypot copysign"""
_OF_FLOATS = {f"math.{name}": FUNCTIONS[name] for name in _MATH.split()} | {"truediv": Fn.DIV}


def function_interface(steps: Steps, compiled: Compiled) -> Interface:
    assert steps.run is not None
    numbers = _Numbers(steps)
    derived = {
        x: numbers.input_for(step, x)
        for x, step in zip(compiled.graph.inputs, steps.rows[steps.run][1:], strict=True)
    }
    checks = list(numbers.checks())
    roots = (*derived.values(), *(holds for holds, _ in checks if isinstance(holds, Term)))
    inputs = tuple(term for term in postorder(roots) if not term.args and not term.is_constant)
    names = {i: f"output{i}" for i in range(len(compiled.graph.outputs))}
    for name, *operands in steps.rows[steps.run + 1 :]:
        if name == "raise_unless" and (output := _output(steps, operands[0])) is not None:
            checks.append(Check(output, str(steps.known.get(operands[2])).partition("\n")[0]))
            del names[output]
    names |= dict(_output_names(steps))
    return Interface(compiled, inputs, [(n, i) for i, n in names.items()], checks, derived)


class _Numbers:
    """The terms for the steps whose values are numbers."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._terms = steps, dict[int, Term]()
        self._computed: set[int] = set()
        rows, known = steps.rows[: steps.run], steps.known
        required = {row[1]: known.get(row[2]) for row in rows if row[0] == "require"}
        kinds = {rows[i][1]: kind for i, kind in required.items() if rows[i][0] == "type_name"}
        for i, (name, *operands) in enumerate(rows):
            if (term := _literal(known.get(i))) is not None:
                self._terms[i] = term
            elif name in ARITHMETIC or (
                name in ("array", "item") and operands[0] in self._computed
            ):
                self._computed.add(i)
                if all(j in self._terms for j in operands) and name in ARITHMETIC:
                    self._compute(i, name, [self._terms[j] for j in operands])
            elif (term := _literal(required.get(i))) is not None and i in kinds:
                self._terms[i] = term
            elif kinds.get(i) in _DTYPES:
                self._terms[i] = build.placeholder(steps.describe(i), _DTYPES[str(kinds[i])], ())

    def input_for(self, step: int, x: Term) -> Term:
        """The term for the program's input `x`, which is the value of `step`."""
        name, *operands = self._steps.rows[step]
        if name == "array" and (operands[0] in self._terms or operands[0] in self._computed):
            return self._term(operands[0]).astype(x.dtype)
        if name == "array" and operands[0] in self._steps.known:
            return build.constant(self._steps.known[operands[0]], x.dtype)
        self._terms[step] = x
        return x

    def checks(self) -> Iterator[Check]:
        """That each number which the trace relied on is what it was then."""
        for name, *operands in self._steps.rows[: self._steps.run]:
            if name == "require" and (operands[0] in self._terms or operands[0] in self._computed):
                actual, (_, *source) = self._term(operands[0]), self._steps.rows[operands[1]]
                known = self._steps.known
                value = known[operands[1]] if operands[1] in known else known[source[0]]
                if not actual.is_constant:
                    yield has_value(actual, np.asarray(value), self._steps.describe(operands[0]))

    def _term(self, step: int) -> Term:
        if step not in self._terms:
            raise UnsupportedError(
                f"the function cannot be exported, because Python computes "
                f"{self._steps.describe(step)} for it. Pass that value as an argument."
            )
        return self._terms[step]

    def _compute(self, step: int, name: str, operands: list[Term]) -> None:
        is_float = name in _OF_FLOATS or any(x.dtype == FLOAT64 for x in operands)
        promoted = [x.astype(FLOAT64 if is_float else INT64) for x in operands]
        fn = (_OF_ANY | _OF_FLOATS | ({"pow": Fn.POW} if is_float else {})).get(name)
        if name in _CASTS:
            self._terms[step] = operands[0].astype(_CASTS[name])
        elif name in _MIRRORED:
            self._terms[step] = apply(_MIRRORED[name], *reversed(promoted))
        elif name in ("min", "max") and len(promoted) == 2:
            # Python keeps the first unless the second beats it, which a NaN never does.
            first, second = promoted
            is_beaten = second < first if name == "min" else second > first
            self._terms[step] = apply(Fn.WHERE, is_beaten, second, first)
        elif fn is not None and fn.arity == len(promoted):
            self._terms[step] = apply(fn, *promoted)


def _literal(value: Any) -> Term | None:
    if type(value) is int and value.bit_length() >= 64:
        return None
    return scalar(value, type(value)) if type(value) in (bool, int, float) else None


def _output(steps: Steps, step: int) -> int | None:
    """The number of the program's output that a step gives, perhaps as a scalar."""
    while (row := steps.rows[step])[0] in ("item", "number"):
        if (step := row[1]) == steps.run:
            return steps.known[row[2]]
    return None


def _output_names(steps: Steps) -> Iterator[tuple[int, str]]:
    """A result goes by its key or its field, and what is stored, by where it belongs."""
    for name, *operands in steps.rows[steps.run :]:
        named: list[tuple[str, int]] = []
        if name == "dict":
            named = list(zip(map(steps.describe, operands[::2]), operands[1::2], strict=True))
        elif name in ("record", "named_tuple"):
            named = list(zip(steps.known[operands[1]], operands[2:], strict=True))
        elif name in ("set_item", "set_attribute"):
            owner, key = map(steps.describe, operands[:2])
            part = f".{steps.known[operands[1]]}" if name == "set_attribute" else f"[{key}]"
            is_whole = steps.known.get(operands[1]) == (...,)
            named = [(f"new {owner}{'' if is_whole else part}", operands[2])]
        for text, step in named:
            if (output := _output(steps, step)) is not None:
                yield output, text.strip("'") if name == "dict" else text
