"""Holds the body or the C of a user's operator to its meaning, in the calls that a rule makes."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from tensoregg.errors import RuleError
from tensoregg.ir import Graph, Term, postorder
from tensoregg.ir.build import placeholder
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.ops.defined import Defined
from tensoregg.rules.checker.comparison import TOLERANCE, Values
from tensoregg.rules.dsl.operators import BODIES, Call
from tensoregg.rules.dsl.stages import STAGES

# Each takes a run of the C compiler, so they go to calls that differ most.
MAX_BUILDS = 12
# An operator may round otherwise than its meaning, so it is not asked about extremes.
MODERATE = 2.0**-12, 2.0**12


class Implementations:
    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._built: dict[Term, Callable[..., Sequence[np.ndarray]]] = {}
        self._kinds: set[object] = set()

    def check(self, roots: Sequence[Term], values: Values, *, is_special: bool) -> None:
        """A special match is compiled even if a like one was, and others have used every build."""
        for term in postorder(roots):
            if call := BODIES.get(term):
                self._compare("body", call, values, values[term])
            elif isinstance(op := term.op, Defined) and self._is_built(term, is_special):
                (got,) = self._built[term](*(values[x] for x in term.args))
                self._compare("C", Call(op.definition, term.args, op.settings), values, got)

    def _is_built(self, term: Term, is_special: bool) -> bool:
        largest = max(x.size for x in term.args)
        kind = term.op.label, term.args[0].dtype, min(largest, 2), is_special and largest > 100
        has_room = len(self._built) < MAX_BUILDS * (1 + is_special)
        if kind not in self._kinds and term not in self._built and has_room:
            self._kinds.add(kind)
            inputs = [placeholder(f"x{i}", x.dtype, x.shape) for i, x in enumerate(term.args)]
            self._built[term] = STAGES.compiled(Graph(tuple(inputs), (Term(term.op, *inputs),)))
        return term in self._built

    def _compare(self, what: str, call: Call, values: Values, got: np.ndarray) -> None:
        definition, operands = call.definition, [values.get(x) for x in call.operands]
        arrays = [x for x in operands if x is not None and _is_moderate(x)]
        if len(arrays) < len(operands):
            return
        with np.errstate(all="ignore"):
            wanted = definition.evaluate(arrays, call.settings)
            agrees = _agrees(got, wanted, arrays)
        if not agrees:
            given = dict(zip(definition.operands, arrays, strict=True))
            shown = given | definition.named(call.settings) | {"meaning": wanted, what: got}
            lines = "".join(f"\n  {name}: {value!r}" for name, value in shown.items())
            raise RuleError(f"the {what} of {definition.name} differs from its meaning.{lines}")
        self.calls[definition.name] += 1


def _is_moderate(x: np.ndarray) -> bool:
    sizes = abs(x[np.isfinite(x) & (x != 0)]) if is_float(x.dtype) else np.empty(0)
    return bool(((sizes > MODERATE[0]) & (sizes < MODERATE[1])).all())


def _agrees(got: np.ndarray, wanted: np.ndarray, operands: Sequence[np.ndarray]) -> bool:
    if not is_float(wanted.dtype):
        return np.array_equal(got, wanted)
    scale = max(abs(x[np.isfinite(x)].astype(float)).max(initial=0) for x in (wanted, *operands))
    roundings = TOLERANCE * max(x.size for x in operands) ** 0.5
    error = min(roundings * float(np.finfo(wanted.dtype).eps), 0.1) * scale
    return np.allclose(got.astype(float), wanted.astype(float), 0, error, equal_nan=True)
