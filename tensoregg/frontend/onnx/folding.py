"""Values that are needed at import, because they decide a shape or a branch.

All that an import takes for granted goes into its graph, which turns away any call that breaks it.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensoregg.frontend.onnx.formulas import Formulas, Opaque, Ratio, is_large, is_number
from tensoregg.frontend.onnx.limits import GUESSES, TABLE
from tensoregg.frontend.onnx.signature import UndecidedError
from tensoregg.frontend.onnx.symbols import LIKELY_LENGTH, solution
from tensoregg.frontend.positions import stacked
from tensoregg.ir import Fn, Graph, Term, apply, build, dims, ops, postorder
from tensoregg.ir.binding import bind, check
from tensoregg.ir.dims import MAX_EXTENT, Condition, Dim, Symbol, Undecided
from tensoregg.ir.dtypes import BOOL, INT64, is_float
from tensoregg.ir.interpreter import evaluate, value_of
from tensoregg.ir.scopes import Scope

Feed = Mapping[str, np.ndarray]

_CAUSE = "the program"
# What a call's interpretation keeps for the next question, by the elements of each term.
_MAX_KEPT = 2**18


@dataclass
class _Oracle:
    guess: Callable[[Condition], bool]
    measure: Callable[[int], int]

    def holds(self, condition: Condition) -> bool:
        return self.guess(condition)

    def value(self, size: int) -> int:
        return self.measure(size)


class Knowledge:
    """Answers one import's questions about values and sizes, and notes what it answered.

    With a `feed`, the answers are right for that call. With none, they are guesses. A size that
    data decides becomes a symbol, or if `specialises`, keeps the value that it has in the call.
    """

    def __init__(
        self,
        feed: Feed | None = None,
        *,
        specialises: bool = False,
        aliases: Mapping[str, int] | None = None,
    ) -> None:
        self.settings: dict[Term, np.ndarray] = {}
        """The inputs whose values the graph is specialised to."""
        self.conditions: list[Condition] = []
        self.scope = Scope()
        self._feed, self._specialises, self._aliases = feed, specialises, aliases or {}
        self._inputs: tuple[Term, ...] = ()
        self._given: set[Symbol] = set()
        self._actual: dict[Symbol, int] = {}
        self._measured: dict[Term, np.ndarray] = {}
        self._found: dict[Term, np.ndarray] = {}
        self._named: dict[Opaque, int] = {}
        self._guesses = 0
        self._is_in_body = False
        self._certain = Formulas(_proved, _cheap_value, self._named)
        self._assumed = Formulas(self._holds, self.value, self._named)

    @property
    def sizes(self) -> dict[Symbol, Term]:
        """The symbols that data decides."""
        return dict(self.scope.sizes)

    @contextmanager
    def about(self, inputs: tuple[Term, ...]) -> Iterator[None]:
        """The import of a model with these inputs."""
        self._inputs, self._given = inputs, set(Graph(inputs, ()).symbols)
        if self._feed is not None:
            self._measured = dict(zip(inputs, self._feed.values(), strict=True))
            self._actual = bind(Graph(inputs, ()), [x.shape for x in self._feed.values()])
        with dims.asking(_Oracle(self._guess, self._actual_size)):
            yield

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        """A body may run many times or never, so nothing may be required of the data in it."""
        outer, self._is_in_body = self._is_in_body, scope is not self.scope
        try:
            yield
        finally:
            self._is_in_body = outer

    def is_settled(self, term: Term) -> bool:
        """Whether it is the same in every step of a loop, and depends on no data."""
        steps = postorder([term])
        inputs = (step for step in steps if isinstance(step.op, ops.Input))
        return not self._varies(steps) and all(map(is_setting, inputs))

    def graph(self, outputs: tuple[Term, ...]) -> Graph:
        conditions = tuple((condition, _CAUSE) for condition in dict.fromkeys(self.conditions))
        graph = self.scope.graph(self._inputs, outputs)
        return replace(graph, conditions=graph.conditions + conditions)

    def folded(self, term: Term) -> Term:
        """`term` as one constant, or as a list of sizes, if it is a step of shape arithmetic."""
        if not term.args or is_large(term) or not term.size:
            return term
        if is_float(term.dtype) and term.size > 1:  # weights, whose structure rules may want
            return term
        if term.is_known:
            return term if (value := _cheap_value(term)) is None else build.constant(value)
        elements = self._certain.of(term)
        if all(is_number(x) or isinstance(x, Dim) for x in elements.flat):
            return listed(list(elements.flat), term.dtype).reshape(term.shape)
        return term

    def value(self, term: Term) -> np.ndarray:
        if isinstance(term.op, ops.Constant):
            return term.op.data
        if term not in self._found:
            self._found[term] = self._find(_static(term))
        return self._found[term]

    def extents(self, term: Term) -> tuple[int, ...]:
        """The elements of a tensor of integers, as sizes."""
        if term.is_known or self._specialises or is_large(term := _static(term)):
            return tuple(self.value(term).reshape(-1).tolist())
        elements = self._assumed.of(term).flat
        return tuple(self._signed(x) if isinstance(x, Opaque) else x for x in elements)

    def count(self, term: Term, most: int, scope: Scope) -> int:
        """The value of an int64 scalar that lies in [0, most], as a size."""
        if isinstance(formula := self._certain.of(term).item(), int | Dim):
            return formula
        if scope is not self.scope:
            return scope.size(term, high=most, likely=min(dims.hint(most), LIKELY_LENGTH))
        if term.is_known or self._specialises:
            return int(self.value(term))
        return self._symbol(term, most)

    def expects(self, condition: bool) -> bool:
        """Whether to build only for sizes that meet a condition, as usual ones do."""
        if not isinstance(condition, Condition):
            return condition
        if not {*dims.symbols_in([condition.difference])} <= self._given:
            return False
        return (self._feed is None or condition.given(self._actual)) and self._assume(condition)

    def presumes(self, holds: Term) -> bool:
        """Whether to build only for data of which a bool is true, as it is of usual data."""
        if holds.is_known:
            return bool(self.value(holds))
        if self._is_in_body or (self._feed is not None and not self._measure(holds)):
            return False
        self._require(holds)
        return True

    def _find(self, term: Term) -> np.ndarray:
        if not term.is_known and not is_large(term):
            elements = self._assumed.of(term)
            if not any(isinstance(x, Opaque | Ratio) for x in elements.flat):
                settle = self._holds if term.dtype == BOOL else _settled
                return np.array(list(map(settle, elements.flat)), term.dtype).reshape(term.shape)
        steps = [t for t in postorder([term], self._found.__contains__) if t not in self._found]
        if self._varies(steps):
            raise Undecided("a value that varies in a loop decides a shape")
        inputs = {step: step.op.name for step in steps if isinstance(step.op, ops.Input)}
        names = " and ".join(map(repr, inputs.values())) or "the open sizes"
        is_static = not any(step.op.dims for step in steps)
        if (inputs or not is_static) and self._feed is None:
            subject = f"the input {names}" if inputs else "a function of the open sizes"
            raise UndecidedError(f"the value of {subject} decides a shape or a branch")
        if is_static and all(map(is_setting, inputs)):
            largest = max(step.size for step in steps if step.args or step is term)
            TABLE.check(largest, "elements, computed to find a shape,")
            self.settings |= {x: self._measured[x].copy() for x in inputs}
            self._found |= self.settings
            return evaluate([term], self._found)[0]
        self._guesses += 1
        GUESSES.check(self._guesses, f"shapes and branches that the data in {names} decide")
        value = np.array(self._measure(term))
        self._require(build.has_value(term, value))
        return value

    def _signed(self, element: Opaque) -> int:
        """A symbol is never negative, so the sign is guessed. -1 and "no end" stay as they are."""
        if element not in self._named:
            term = element.term.astype(INT64)
            actual = 0 if self._feed is None else int(self._measure(term))
            if actual == -1 or abs(actual) > MAX_EXTENT:
                self._require(apply(Fn.EQ, term, actual))
                self._named[element] = actual
            else:
                size = self._symbol(term) if actual >= 0 else -self._symbol(-term, low=2)
                self._named[element] = size
        return self._named[element]

    def _symbol(self, term: Term, most: int = MAX_EXTENT, low: int = 0) -> int:
        symbol = next((s for s, known in self.sizes.items() if known is term), None)
        if symbol is None:
            self._refuse_in_body()
            hint = max(low, min(dims.hint(most), LIKELY_LENGTH))
            symbol = Symbol(f"#{len(self.sizes)}", low, most, hint)
            if self._feed is not None:
                self._actual[symbol] = int(self._measure(term))
            self.scope.sizes.append((symbol, term))
        alias = self._aliases.get(symbol.name, symbol.dim)
        bound = {*self._given, *self.sizes}
        is_usable = bound.issuperset(dims.symbols_in([alias])) and self._is_equal(symbol, alias)
        return alias if is_usable else symbol.dim

    def _is_equal(self, symbol: Symbol, size: int) -> bool:
        holds = dims.equal(symbol.dim, size)
        return self._assume(holds) if isinstance(holds, Condition) else holds

    def _require(self, holds: Term) -> None:
        """As a size whose range is one value, which a run checks before it goes on."""
        self._symbol(holds.astype(INT64), 1, low=1)

    def _measure(self, term: Term) -> np.ndarray:
        self._refuse_in_body()
        check(self.graph((term,)), self._actual)
        steps = postorder([term], self._measured.__contains__)
        kept = [x for x in steps if x is term or dims.substitute(x.size, self._actual) <= _MAX_KEPT]
        self._measured.update(zip(kept, evaluate(kept, self._measured, self._actual), strict=True))
        return self._measured[term]

    def _holds(self, condition: Any) -> bool:
        if not isinstance(condition, Condition):
            return bool(condition)
        self._refuse_varying(condition.difference)
        holds = dims.likely(condition) if self._feed is None else condition.given(self._actual)
        return self._assume(condition if holds else condition.opposite) and holds

    def _assume(self, condition: Condition) -> bool:
        self._refuse_varying(condition.difference)
        self.conditions.append(condition)
        return True

    def _guess(self, condition: Condition) -> bool:
        """Extents that an operator compares are meant to be equal, unless that empties an axis."""
        is_guess = self._feed is None and condition.relation != ">="
        if not (is_guess and (solved := solution(condition.difference))):
            return self._holds(condition)
        holds = (solved[1] in (0, 1)) == (condition.relation == "!=")
        return self._assume(condition if holds else condition.opposite) and holds

    def _varies(self, steps: list[Term]) -> bool:
        has_parameter = any(isinstance(step.op, ops.Parameter) for step in steps)
        return has_parameter or self._has_own_symbol([n for step in steps for n in step.op.dims])

    def _has_own_symbol(self, sizes: list[int]) -> bool:
        """Whether any is a symbol of a loop or a branch."""
        return bool(sizes) and not {*dims.symbols_in(sizes)} <= {*self._given, *self.sizes}

    def _refuse_varying(self, size: int) -> None:
        if self._has_own_symbol([size]):
            raise Undecided(f"the size {size} varies in a loop")

    def _refuse_in_body(self) -> None:
        if self._is_in_body:
            raise Undecided("data decides a shape in a loop or a branch")

    def _actual_size(self, size: int) -> int:
        self._refuse_varying(size)
        if self._feed is None:
            raise UndecidedError(f"the value of the size {size} is needed")
        value = dims.substitute(size, self._actual)
        self._assume(Condition(size - value, "=="))
        return value


def listed(values: list[Any], dtype: np.dtype = INT64) -> Term:
    """Numbers and sizes as a vector."""
    if dims.is_static(values):
        return build.constant(values, dtype)
    return stacked([build.size(value) for value in values], 0).astype(dtype)


def is_setting(x: Term) -> bool:
    """Whether an input is a shape or a switch, which calls repeat, rather than data."""
    return not is_float(x.dtype) and x.ndim <= 1 and not is_large(x)


def _static(term: Term) -> Term:
    return term.reshape(map(operator.index, term.shape))


def _settled(number: Any) -> Any:
    return operator.index(number) if isinstance(number, Dim) else number


def _proved(condition: Any) -> bool:
    if isinstance(condition, Condition):
        raise Undecided(f"whether {condition} is not known")
    return bool(condition)


def _cheap_value(term: Term) -> np.ndarray | None:
    return None if any(map(is_large, postorder([term], is_large))) else value_of(term)
