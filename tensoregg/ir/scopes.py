"""Builds loops and branches from bodies that use the terms around them freely.

Closing a body makes its operands of what it uses, and names its parameters and symbols in one way,
so that equal loops are one term.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tensoregg.ir import build, ops
from tensoregg.ir.build import truth
from tensoregg.ir.captures import Captures
from tensoregg.ir.control import Control, If, While
from tensoregg.ir.dims import MAX_EXTENT, Condition, Sizes, Symbol, hint, proved, symbols_in
from tensoregg.ir.dtypes import FLOAT64, INT64, is_float
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops.checks import Failure, literal
from tensoregg.ir.ops.foreign import Outside
from tensoregg.ir.term import Term

Truth: TypeAlias = Term | bool
"""A bool scalar, or a comparison of sizes."""

_serials = itertools.count()


class Scope:
    """A program or a body while it is built: the sizes that it reads, and what it checks."""

    def __init__(self, parent: "Scope | None" = None) -> None:
        self.parent = parent
        self.sizes: list[tuple[Symbol, Term]] = []
        self.checks: list[Term] = []
        self.conditions: list[tuple[Condition, str]] = []
        self._results: list[Term] = []
        self._last_call = 0
        """The position among `checks` of that of the latest outside call."""

    def size(self, term: Term, low: int = 0, high: int = MAX_EXTENT, *, likely: int = 1) -> int:
        """An integer scalar as a size. The call fails if it lies outside [low, high]."""
        name = _open_name() if self.parent else f"size{len(self.sizes)}"
        self.sizes.append((Symbol(name, low, high, likely), term.astype(INT64)))
        return self.sizes[-1][0].dim

    def check(
        self, holds: Truth, error: type[Exception], message: str, *values: Term | int
    ) -> None:
        """The call fails unless `holds`. Each `{}` in the message shows one of `values`."""
        if (condition := truth(holds)) is truth(True):
            return
        terms = (x if isinstance(x, Term) else build.size(x) for x in values)
        shown = (x.astype(FLOAT64 if is_float(x.dtype) else INT64) for x in terms)
        failure = Failure.of(error, message)
        self.checks.append(Term(ops.Check(failure.error, failure.message), condition, *shown))

    def call_outside(self, op: Outside, handle: Term, operands: Sequence[Term]) -> list[Term]:
        """Its results. It runs once, after the checks so far, even if nothing reads them."""
        earlier, scope = self.checks[self._last_call :], self.parent
        while scope:
            earlier += scope._results[-1:]
            scope = scope.parent
        *results, has_returned = Term(op, handle, *operands, *earlier).results
        self._results += [*results, has_returned]
        self._last_call = len(self.checks)
        self.check(has_returned, RuntimeError, literal(f"{op.name} did not return"))
        return results

    def initial_values(self) -> dict[Term, Term]:
        """Of what the loops that are open here carry."""
        return self.parent.initial_values() if self.parent else {}

    def loop(self, count: int | None, *, condition: Truth | None = None) -> "Loop":
        """At most `count` steps, each only if the condition holds before it."""
        return Loop(self, MAX_EXTENT if count is None else count, condition)

    def branch(self) -> "Scope":
        return Scope(self)

    def choose(
        self,
        condition: Truth,
        then: "tuple[Scope, Sequence[Term]]",
        otherwise: "tuple[Scope, Sequence[Term]]",
        *,
        known: Iterable[Term] = (),
    ) -> list[Term]:
        """The results of one of two branches. `known` terms were computed before either."""
        captures = Captures(self._known(known))
        results = dict.fromkeys(zip(then[1], otherwise[1], strict=True))
        pairs = [(a, b) for a, b in results if a is not b or not captures.is_at_hand(a)]
        scopes = then[0], otherwise[0]
        if not pairs and not any(scope.checks for scope in scopes):
            return list(then[1])
        # A term with no elements is never computed.
        filler = [] if any(a.size != 0 for a, _ in pairs) else [(truth(True), truth(True))]
        sides = list(zip(*pairs, *filler, strict=True))
        operands = captures.of(r for s, ys in zip(scopes, sides, strict=True) for r in s._roots(ys))
        bodies = [s._closed(operands, ys)[0] for s, ys in zip(scopes, sides, strict=True)]
        found = self._added(Term(If(*bodies), truth(condition), *operands))
        chosen = dict(zip(pairs, found, strict=False))
        return [chosen.get(pair, pair[0]) for pair in zip(then[1], otherwise[1], strict=True)]

    def inlined(self, body: Graph, arguments: Sequence[Term], sizes: Sizes) -> list[Term]:
        """The outputs of `body` for these arguments and sizes. Its checks join this scope's."""
        new, values = dict(zip(body.inputs, arguments, strict=True)), dict(sizes)
        for symbol, term in body.sizes:
            (value,) = rebuilt([term], new, values)
            values[symbol] = self.size(value, *symbol.given(values).parts, likely=symbol.hint)
        self.checks += rebuilt(body.checks, new, values)
        self.conditions += _conditions(body.conditions, values)
        return rebuilt(body.outputs, new, values)

    def graph(
        self,
        inputs: Iterable[Term],
        outputs: Iterable[Term],
        aliases: Mapping[int, int] | None = None,
    ) -> Graph:
        """The whole program. `aliases` gives the input that each of some outputs overwrites."""
        return Graph(
            tuple(inputs),
            tuple(outputs),
            tuple(self.sizes),
            tuple(self.conditions),
            checks=tuple(dict.fromkeys(self.checks)),
            aliases=tuple(sorted((aliases or {}).items())),
        )

    def _roots(self, outputs: Iterable[Term]) -> list[Term]:
        return [*(term for _, term in self.sizes), *self.checks, *outputs]

    def _known(self, known: Iterable[Term]) -> list[Term]:
        """Those terms, and the results of the loops and branches so far."""
        found: list[Term] = list(known)
        scope: Scope | None = self
        while scope:
            found, scope = found + scope._results, scope.parent
        return found

    def _added(self, control: Term) -> tuple[Term, ...]:
        assert isinstance(control.op, Control)
        self._results += control.results
        if any(body.checks for body in control.op.bodies):
            stored = (result for result in control.results if result.size != 0)
            self.checks.append(min(stored, key=lambda result: hint(result.size)))
        return control.results

    def _closed(
        self, inputs: Sequence[Term], outputs: Sequence[Term], index: Symbol | None = None
    ) -> tuple[Graph, list[Symbol]]:
        """The body with a parameter for each of `inputs`, and what its symbols have become."""
        new = {x: Term(ops.Parameter(f"p{i}", x.type)) for i, x in enumerate(inputs)}
        parameters, roots = tuple(new.values()), self._roots(outputs)
        own = [*([index] if index else []), *(symbol for symbol, _ in self.sizes)]
        taken = _names_in([*parameters, *postorder(roots, new.__contains__)], own)
        renamed: dict[Symbol, int] = {}
        symbols = []
        for symbol in own:
            names = (f"{'i' if symbol is index else 'n'}{k}" for k in itertools.count())
            taken.add(name := next(name for name in names if name not in taken))
            symbols.append(replace(symbol.given(renamed), name=name))
            renamed[symbol] = symbols[-1].dim
        decided = rebuilt([term for _, term in self.sizes], new, renamed)
        body = Graph(
            parameters,
            tuple(rebuilt(outputs, new, renamed)),
            tuple(zip(symbols[bool(index) :], decided, strict=True)),
            tuple(_conditions(self.conditions, renamed)),
            checks=tuple(dict.fromkeys(rebuilt(self.checks, new, renamed))),
        )
        return body, symbols


class Loop(Scope):
    """A loop's body while it is built."""

    parent: Scope

    def __init__(self, parent: Scope, count: int, condition: Truth | None) -> None:
        super().__init__(parent)
        likely = 1 if condition is not None or count == MAX_EXTENT else max(hint(count) // 2, 0)
        self._index = Symbol(_open_name(), 0, count - 1, likely)
        self._initial: dict[Term, Term] = {}
        self._flag = None if condition is None else self.carry(truth(condition))

    @property
    def index(self) -> int:
        """The number of steps before this one."""
        return self._index.dim

    def initial_values(self) -> dict[Term, Term]:
        return self.parent.initial_values() | self._initial

    def carry(self, initial: Term) -> Term:
        """A value that passes from each step to the next, as a step finds it."""
        parameter = Term(ops.Parameter(_open_name(), initial.type))
        self._initial[parameter] = initial
        return parameter

    def close(
        self, following: Sequence[Term], *, condition: Truth = True, known: Iterable[Term] = ()
    ) -> list[Term]:
        """The carried values after the loop, given each one's value after a step.

        `condition` says whether to go on, and `known` terms were computed before the loop.
        """
        wanted = [parameter for parameter in self._initial if parameter is not self._flag]
        after = dict(zip(wanted, following, strict=True))
        if self._flag is not None or truth(condition) is not truth(True):
            self._flag = self.carry(truth(True)) if self._flag is None else self._flag
            after = {self._flag: truth(condition)} | after
        steady = {x: self._initial[x] for x in wanted if after[x] is x}
        after = {x: y for x, y in after.items() if x not in steady}
        if proved(self._index.high < 0) or not (after or self.checks):
            return [self._initial[x] for x in wanted]
        if all(x.size == 0 for x in after):  # a term with no elements is never computed
            after[self.carry(truth(True))] = truth(True)
        outputs = self._without(steady, after.values())
        initial = [self._initial[x] for x in after]
        own = [self._index, *(symbol for symbol, _ in self.sizes)]
        captures = Captures(self.parent._known([*known, *steady.values(), *initial]), after, own)
        operands = captures.of(self._roots(outputs))
        body, (index, *_) = self._closed([*after, *operands], outputs, self._index)
        results: Sequence[Term]
        if self._flag is None and index.high == 0:
            results = self.parent.inlined(body, [*initial, *operands], {index: 0})
        else:
            loop = While(index, body, is_conditional=self._flag is not None)
            results = self.parent._added(Term(loop, *initial, *operands))
        final = steady | dict(zip(after, results, strict=True))
        return [final[x] for x in wanted]

    def _without(self, steady: Mapping[Term, Term], outputs: Iterable[Term]) -> list[Term]:
        """The outputs, with the carried values that never change read from outside."""
        if not steady:
            return list(outputs)
        new = dict(steady)
        self.sizes = [(symbol, rebuilt([term], new, {})[0]) for symbol, term in self.sizes]
        self.checks = rebuilt(self.checks, new, {})
        return rebuilt(list(outputs), new, {})


def reopened(term: Term, scope: Scope) -> tuple[Loop, list[Term], list[Term]]:
    """A `While` as an open loop, with its carried values before and after a step.

    The first of each list is a conditional loop's condition, which `close` takes apart.
    """
    op = term.op
    assert isinstance(op, While)
    loop = scope.loop(op.count, condition=term.args[0] if op.is_conditional else None)
    carried = [truth(True)] * op.is_conditional
    carried += map(loop.carry, term.args[op.is_conditional : op.carried])
    arguments = [*carried, *term.args[op.carried :]]
    return loop, carried, loop.inlined(op.body, arguments, {op.index: loop.index})


def _open_name() -> str:
    """A name that nothing else has. Names sort in the order of their making."""
    return f"~{next(_serials):09}"


def _names_in(terms: Iterable[Term], own: Sequence[Symbol]) -> set[str]:
    sizes = [end for symbol in own for end in symbol.parts]
    names: set[str] = set()
    for term in terms:
        sizes += term.op.dims
        if isinstance(term.op, Control):
            names |= term.op.bound_names
    return names | {symbol.name for symbol in symbols_in(sizes)}


def rebuilt(roots: Sequence[Term], new: dict[Term, Term], sizes: Sizes) -> list[Term]:
    """`roots` with these terms and sizes put in. `new` learns what each other term became."""
    for term in postorder(roots, lambda term: term in new or term.is_known):
        if term not in new and not term.is_known:
            op = term.op.specialized(sizes) if sizes else term.op
            new[term] = Term(op, *(new.get(arg, arg) for arg in term.args))
    return [new.get(root, root) for root in roots]


def _conditions(
    conditions: Iterable[tuple[Condition, str]], sizes: Sizes
) -> list[tuple[Condition, str]]:
    found = []
    for condition, cause in conditions:
        if isinstance(holds := condition.given(sizes), Condition):
            found.append((holds, cause))
        elif not holds:
            found.append((Condition(-1, ">="), cause))
    return found
