"""Values that are needed at import, because they decide a shape or a branch."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tensoregg.errors import ArgumentError
from tensoregg.frontend.onnx.limits import PROBES, TABLE
from tensoregg.ir import Term, build, ops, postorder
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.interpreter import evaluate, value_of

# The most elements of a shape, a list of axes or a list of pads. Larger constants stay terms, to
# be evaluated after the rules have rearranged them, or never.
_SHAPE_SIZED = 64

Oracle = Callable[[Term], np.ndarray]
"""Gives the value that a term has in the call for which a model is being specialised."""


class UndecidedError(ArgumentError):
    """The model cannot be imported until it is called."""


def folded(term: Term) -> Term:
    """`term` as one constant, if it is a step of shape arithmetic."""
    if not (term.is_constant and term.args) or _is_large(term):
        return term
    if is_float(term.dtype) and term.size > 1:  # weights, whose structure rules may want
        return term
    if any(map(_is_large, postorder([term], _is_large))):
        return term
    return build.constant(value_of(term))


def _is_large(term: Term) -> bool:
    return term.size > _SHAPE_SIZED


@dataclass
class Knowledge:
    """Finds the values of terms, and asks `oracle` for those that the inputs decide.

    The imported graph is then right for every call in which the oracle's answers are the same.
    """

    oracle: Oracle | None
    _found: dict[Term, np.ndarray] = field(default_factory=dict)
    _probes: int = 0

    def value(self, term: Term) -> np.ndarray:
        if isinstance(term.op, ops.Constant):
            return term.op.data
        if term not in self._found:
            self._found[term] = self._find(term)
        return self._found[term]

    def _find(self, term: Term) -> np.ndarray:
        steps = [t for t in postorder([term], self._found.__contains__) if t not in self._found]
        inputs = {step: step.op.name for step in steps if isinstance(step.op, ops.Input)}
        names = " and ".join(map(repr, inputs.values()))
        if inputs and self.oracle is None:
            raise UndecidedError(f"the value of the input {names} decides a shape or a branch")
        if self.oracle is None or all(map(_is_setting, inputs)):
            largest = max(step.size for step in steps if step.args or step is term)
            TABLE.check(largest, "elements, computed to find a shape,")
            self._found |= {x: self.oracle(x) for x in inputs if self.oracle}
            return evaluate([term], self._found)[0]
        self._probes += bool(term.args)
        PROBES.check(self._probes, f"shapes and branches that the data in {names} decide")
        return self.oracle(term)


def _is_setting(x: Term) -> bool:
    """Whether an input is a shape or a switch, which calls repeat, rather than data."""
    return not is_float(x.dtype) and x.ndim <= 1 and not _is_large(x)
