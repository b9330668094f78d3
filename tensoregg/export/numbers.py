"""A function's calling convention as a C interface, with its arithmetic on numbers as terms."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeGuard

import numpy as np

from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import UnsupportedError
from tensoregg.export.interface import Check, Interface, has_value
from tensoregg.format.terms import FUNCTIONS
from tensoregg.frontend.numpy.calls.describing import Descriptions
from tensoregg.frontend.numpy.calls.operations import ARITHMETIC
from tensoregg.frontend.numpy.calls.steps import OUTPUTS, Constant, Step, Steps, Value
from tensoregg.ir import Fn, Term, apply, build, dims, ops, postorder, scalar
from tensoregg.ir.dtypes import BOOL, FLOAT64, INT64
from tensoregg.ir.ops.complex import pairs_in

_DTYPES = {"int": INT64, "float": FLOAT64}
_NUMPY_INTEGERS = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_CASTS = {"to_bool": BOOL, "to_int": INT64, "to_float": FLOAT64}
_ALIKE = "add sub mul mod neg abs lt le eq ne"
_OF_ANY = {name: FUNCTIONS[name] for name in _ALIKE.split()} | {"floordiv": Fn.FLOOR_DIV}
_MIRRORED = {"gt": Fn.LT, "ge": Fn.LE}
_MATH = """sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh
tanh asinh acosh atanh erf pow fmod hypot copysign"""
_OF_FLOATS = {f"math.{name}": FUNCTIONS[name] for name in _MATH.split()} | {"truediv": Fn.DIV}
# The steps in which a trace writes a guard on sizes.
_OF_SIZES = {name: ARITHMETIC[name] for name in ("add", "mul", "floordiv", "ge")}
_OF_SIZES |= {"max": dims.maximum, "eq": dims.equal, "ne": dims.differ}


def function_interface(steps: Steps, compiled: Compiled) -> Interface:
    """`steps` are as a file holds them, so each has a name."""
    described = Descriptions(steps)
    numbers = _Numbers(
        steps, described, dict(zip(steps.inputs, compiled.graph.inputs, strict=True))
    )
    derived = {
        x: numbers.input_for(step, x)
        for x, step in zip(compiled.graph.inputs, steps.inputs, strict=True)
    }
    checks = list(numbers.checks())
    roots = (*derived.values(), *(holds for holds, _ in checks if isinstance(holds, Term)))
    inputs = tuple(term for term in postorder(roots) if isinstance(term.op, ops.Input))
    names = {i: f"output{i}" for i in range(len(compiled.graph.outputs))}
    for step in steps.after:
        if step.name == "raise_unless" and (output := _output(step.operands[0])) is not None:
            checks.append(Check(output, str(_known(step.operands[2])).partition("\n")[0]))
            del names[output]
    names |= dict(_output_names(steps, described))
    outputs = [(name, i) for i, name in names.items()]
    parts, guards = dict(_written_parts(steps)), dims.open_among(numbers.guards.values())
    return Interface(compiled, inputs, outputs, checks, derived, parts, guards)


class _Numbers:
    """The terms for the steps whose values are numbers."""

    def __init__(self, steps: Steps, described: Descriptions, inputs: Mapping[Value, Term]) -> None:
        self._described, self._terms = described, dict[Value, Term]()
        self._computed: set[Value] = set()
        paired = {x.operands[0]: term for x, term in inputs.items() if _is_pairs(x)}
        inputs = {**inputs, **paired}
        self._required = [step.operands for step in steps.before if step.name == "require"]
        required = {x: _known(expected) for x, expected in self._required}
        kinds = {
            x.operands[0]: kind
            for x, kind in required.items()
            if isinstance(x, Step) and x.name == "type_name"
        }
        for step in steps.before:
            name, operands = step.name, step.operands
            for x in operands:
                if (term := _literal(_known(x))) is not None:
                    self._terms[x] = term
            if name == "extent" and operands[0] in inputs:
                self._terms[step] = build.size(inputs[operands[0]].shape[_known(operands[1])])
            elif name in ARITHMETIC or (
                name in ("array", "item") and operands[0] in self._computed
            ):
                self._computed.add(step)
                if all(x in self._terms for x in operands) and name in ARITHMETIC:
                    self._compute(step, name, [self._terms[x] for x in operands])
            elif name == "array" and kinds.get(operands[0]) in _NUMPY_INTEGERS and step in inputs:
                self._terms[step] = inputs[step]
            elif (term := _literal(required.get(step))) is not None and step in kinds:
                self._terms[step] = term
            elif kinds.get(step) in _DTYPES:
                self._terms[step] = build.placeholder(described[step], _DTYPES[kinds[step]], ())
        formulas = _formulas(steps, inputs)
        self.guards = {x: formulas[x] for x in formulas if required.get(x) is True}
        """The required comparisons of axes, which can be made before any kernel runs."""

    def input_for(self, value: Value, x: Term) -> Term:
        """The term for the program's input `x`, which is `value`."""
        match value:
            case Step(name="pairs", operands=(Step(name="array", operands=(number, *_)),)):
                if isinstance(number, Constant):
                    return build.constant(pairs_in(np.asarray(number.value)), x.dtype)
                if number in self._computed:
                    self._refuse(number)
                x = build.placeholder(self._described[number], x.dtype, x.shape)
            case Step(name="array", operands=(number, *_)) if self._is_number(number):
                return self._term(number).astype(x.dtype)
            case Step(name="array", operands=(Constant(array), *_)):
                return build.constant(array, x.dtype)
        self._terms[value] = x
        return x

    def checks(self) -> Iterator[Check]:
        """That each number which the trace relied on is what it was then."""
        for x, expected in self._required:
            if x in self.guards:
                continue
            if self._is_number(x) and not (actual := self._term(x)).is_constant:
                value = _known(expected.operands[0] if isinstance(expected, Step) else expected)
                yield has_value(actual, np.asarray(value), self._described[x])

    def _is_number(self, x: Value) -> bool:
        return x in self._terms or x in self._computed

    def _term(self, x: Value) -> Term:
        return self._terms[x] if x in self._terms else self._refuse(x)

    def _refuse(self, x: Value) -> NoReturn:
        raise UnsupportedError(
            f"the function cannot be exported, because Python computes "
            f"{self._described[x]} for it. Pass that value as an argument."
        )

    def _compute(self, step: Step, name: str, operands: list[Term]) -> None:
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


def _formulas(steps: Steps, inputs: Mapping[Value, Term]) -> dict[Value, Any]:
    """The size or the condition that each step is, if it depends on the inputs' axes alone."""
    found: dict[Value, Any] = {}
    for step in steps.before:
        operands = [found.get(x, _known(x)) for x in step.operands]
        if step.name == "extent" and step.operands[0] in inputs:
            found[step] = inputs[step.operands[0]].shape[operands[1]]
        elif (
            step.name in _OF_SIZES and [type(x) in (int, dims.Dim) for x in operands] == [True] * 2
        ):
            with suppress(dims.Undecided):
                found[step] = _OF_SIZES[step.name](*operands)
    return found


def _literal(value: Any) -> Term | None:
    if type(value) is int and value.bit_length() >= 64:
        return None
    return scalar(value, type(value)) if type(value) in (bool, int, float) else None


def _is_pairs(x: Value) -> TypeGuard[Step]:
    return isinstance(x, Step) and x.name == "pairs"


def _known(x: Value) -> Any:
    return x.value if isinstance(x, Constant) else None


def _output(x: Value) -> int | None:
    """The number of the program's output that `x` is, perhaps as a scalar."""
    while isinstance(x, Step) and x.name in ("item", "number", "from_pairs"):
        if x.operands[0] is OUTPUTS:
            return _known(x.operands[1])
        x = x.operands[0]
    return None


def _written_parts(steps: Steps) -> Iterator[tuple[int, Any]]:
    for step in steps.after:
        match step:
            case Step(name="item", operands=(whole, Constant((slice(), *_) as key))):
                yield from [] if (output := _output(whole)) is None else [(output, key)]


def _output_names(steps: Steps, described: Descriptions) -> Iterator[tuple[int, str]]:
    """A result goes by its key or its field, and what is stored, by where it belongs."""
    for step in steps.after:
        named: list[tuple[str, Value]] = []
        match step.name, step.operands:
            case "dict", _:
                keys = (described[key].strip("'") for key in step.operands[::2])
                named = list(zip(keys, step.operands[1::2], strict=True))
            case "record" | "named_tuple", (_, Constant(fields), *_):
                named = list(zip(fields, step.operands[2:], strict=True))
            case "set_attribute", (owner, Constant(attribute), value):
                named = [(f"new {described[owner]}.{attribute}", value)]
            case "set_item", (owner, key, value):
                part = "" if _known(key) == (...,) else f"[{described[key]}]"
                named = [(f"new {described[owner]}{part}", value)]
        yield from ((output, text) for text, x in named if (output := _output(x)) is not None)
