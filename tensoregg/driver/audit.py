"""Measures a program's rounding error on given data, and finds the rules that it comes from."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.driver.pipeline import Compiled
from tensoregg.errors import UnsupportedError
from tensoregg.ir import Graph, TensorType, Term, ops
from tensoregg.ir.control import Control, graphs_in
from tensoregg.ir.dtypes import FLOAT64, float_limits, is_float
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.ops.foreign import Foreign, Outside
from tensoregg.ir.ops.quantized import BlockMatMul, Dequantize
from tensoregg.ir.ops.tuples import TupleType
from tensoregg.rules import DEFAULT

# An error this many times that of the program as written is a loss of digits. Winograd's, on
# ordinary images, is several times a plain convolution's.
LOSS = 32
# As written, a program may happen to get every integer right. This share may always differ.
FEW = 1e-6

# These have no wider form, so they get their operands as written.
_OF_FIXED_PRECISION = Foreign | Dequantize | BlockMatMul


@dataclass(frozen=True)
class Errors:
    """Of one output. For floats, the largest error of an element, relative to its magnitude plus
    the output's typical one. For others, the share of elements that are wrong.
    """

    type: TensorType
    written: float
    compiled: float

    @property
    def loses_digits(self) -> bool:
        dtype = self.type.dtype
        least = float(float_limits(dtype).eps) if is_float(dtype) else FEW / LOSS
        return self.compiled > LOSS * max(self.written, least)


@dataclass(frozen=True, repr=False)
class Audit:
    outputs: tuple[Errors, ...]
    rules: tuple[str, ...] = ()
    """The rules without which no digits are lost."""
    option: str | None = None
    """The option of `compile` that avoids the loss."""

    @property
    def loses_digits(self) -> bool:
        return any(output.loses_digits for output in self.outputs)

    def __repr__(self) -> str:
        lines = ["Error against a run in higher precision:"]
        lines += (
            f"  output {i}, {x.type}: {x.written:.1e} as written, {x.compiled:.1e} compiled"
            + " (digits lost)" * x.loses_digits
            for i, x in enumerate(self.outputs)
        )
        return "\n".join([*lines, self._verdict()])

    def _verdict(self) -> str:
        if not self.loses_digits:
            return "The compiled program is about as accurate as the program as written."
        if self.rules:
            return (
                f"Digits are lost by {' and '.join(self.rules)}. Compile with {self.option}, "
                'or with precision="exact".'
            )
        if self.option:
            return f"Digits are lost by fused multiply-adds. Compile with {self.option}."
        return (
            "Digits are lost by the order of a sum or the last bit of a math function, which no "
            "option fixes. Subtract any large mean first, or compute in float64."
        )


def audit(compiled: Compiled, arrays: Sequence[np.ndarray]) -> Audit:
    results = compiled.call(*arrays)  # first, since it checks the arguments
    graph, options = compiled.graph, compiled.options
    written = interpret(graph, arrays)
    _require_repeatable(graph, arrays, written)
    true = interpret(_widened(graph), list(map(_wider, arrays)))

    def measured(results: Sequence[np.ndarray]) -> Audit:
        return Audit(tuple(map(_errors, results, written, true)))

    @cache
    def trial(changed: Options) -> tuple[Compiled, bool]:
        other = pipeline.build(graph, changed)
        return other, measured(other.call(*arrays)).loses_digits

    found = measured(results)
    if not found.loses_digits:
        return found
    if rules := _blamed(compiled, lambda names: trial(_without(options, names))):
        listed = repr(rules[0] if len(rules) == 1 else list(rules)).replace("'", '"')
        given = "tensoregg.rules.DEFAULT" if options.rules == DEFAULT else "rules"
        return replace(found, rules=rules, option=f"rules={given} - {listed}")
    is_avoidable = not trial(replace(options, precision="exact"))[1]
    return replace(found, option='precision="exact"' if is_avoidable else None)


def _require_repeatable(
    graph: Graph, arrays: Sequence[np.ndarray], written: Sequence[np.ndarray]
) -> None:
    """Runs that draw other random numbers cannot be compared."""
    calls = [x.op for inner in graphs_in(graph) for x in inner.terms if isinstance(x.op, Outside)]
    again = interpret(graph, arrays) if calls else written
    if any(x.tobytes() != y.tobytes() for x, y in zip(written, again, strict=True)):
        raise UnsupportedError(
            f"the program cannot be audited: {' or '.join(dict.fromkeys(x.name for x in calls))} "
            "gives another result at each call. Call it apart, and pass its result in."
        )


def _blamed(
    compiled: Compiled, without: Callable[[Sequence[str]], tuple[Compiled, bool]]
) -> tuple[str, ...]:
    """As few rules as end the loss. Where one is taken out, another may take its place."""
    rounding = {rule.name for rule in compiled.options.rules if rule.numerics != "exact"}
    blamed: list[str] = []
    loses = True
    while loses:
        if not (used := [name for name in compiled.found.rules if name in rounding]):
            return ()
        blamed += used
        compiled, loses = without(blamed)
    for name in reversed(blamed):
        if (rest := [other for other in blamed if other != name]) and not without(rest)[1]:
            blamed = rest
    return tuple(blamed)


def _without(options: Options, names: Sequence[str]) -> Options:
    return replace(options, rules=options.rules - list(names))


def _errors(got: np.ndarray, written: np.ndarray, true: np.ndarray) -> Errors:
    if true.shape != written.shape:  # data decides the size, and the precision has changed it
        true = written
    return Errors(TensorType.of(written), *(_error(x, written, true) for x in (written, got)))


def _error(got: np.ndarray, written: np.ndarray, true: np.ndarray) -> float:
    if got.shape != true.shape:
        return math.inf
    if not is_float(got.dtype):
        return float(np.count_nonzero(got != true)) / max(got.size, 1)
    if (np.isfinite(written) & ~np.isfinite(got)).any():
        return math.inf
    counted = np.isfinite(written) & np.isfinite(true)
    got, true = got[counted].astype(true.dtype), true[counted]
    typical = np.median(abs(true[true != 0])) if true.any() else 1
    return float((abs(got - true) / (abs(true) + typical)).max(initial=0))


def _widened(graph: Graph) -> Graph:
    """The graph with float64 for every float. The interpreter carries wider arguments through."""
    new: dict[Term, Term] = {}
    for term in (*graph.inputs, *graph.terms):
        op, args = term.op, [new[x] for x in term.args]
        is_real = is_float(term.dtype) and not isinstance(term.type, TupleType)
        match op:
            case Control():
                op = op.with_bodies(list(map(_widened, op.bodies)))
            case ops.Input() if is_real:
                op = replace(op, type=op.type.with_dtype(FLOAT64))
            case ops.Cast() if is_real:
                new[term] = args[0].astype(FLOAT64)
                continue
            case _ if isinstance(op, _OF_FIXED_PRECISION):
                args = [Term(ops.Cast(x.dtype), new[x]) for x in term.args]
        wide = Term(op, *args)
        new[term] = wide.astype(FLOAT64) if is_real else wide
    wide_graph = graph.with_roots(map(new.__getitem__, graph.roots))
    return replace(wide_graph, inputs=tuple(map(new.__getitem__, graph.inputs)))


def _wider(array: np.ndarray) -> np.ndarray:
    if not is_float(array.dtype):
        return array
    return array.astype(np.longdouble if array.dtype == FLOAT64 else FLOAT64)
