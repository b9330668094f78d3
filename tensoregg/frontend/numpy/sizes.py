"""The symbols of one trace: where each gets its value, and what the trace takes them to satisfy.

A symbol is *given* if the script can read it before the graph runs: it is an axis of an array, or
an integer among the arguments. A question about those is answered as in this call, and becomes a
guard. Any other symbol, a loop's index or a size that data decides, has no one value to go by.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tensoregg.errors import ShapeError
from tensoregg.frontend.numpy.calls.script import Script
from tensoregg.frontend.numpy.calls.steps import Value, tuple_of
from tensoregg.frontend.numpy.diagnostics import Line
from tensoregg.ir import Graph, Shape, Term, build, dims
from tensoregg.ir.dims import Atom, Condition, Dim, Excess, Quotient, Symbol, Undecided
from tensoregg.ir.graph import specialized
from tensoregg.ir.ops.checks import literal
from tensoregg.ir.scopes import Scope


@dataclass(eq=False)
class Body:
    """A loop's step or a side of a branch, while it is traced."""

    scope: Scope
    facts: Sequence[Condition]
    """What holds in it, by the condition of its branch."""
    sizes: dict[Term, int] = field(default_factory=dict)


@dataclass
class Sizes:
    script: Script
    are_open: bool = False
    """Whether an axis or an integer that changes becomes a symbol."""
    solved: dict[str, int] = field(default_factory=dict)
    """What symbols, by name, have turned out to equal. The next run uses that in their place."""
    closings: dict[str, None] = field(default_factory=dict)
    """Where this run or an earlier one needed the value of a size, in words."""
    decided: dict[Symbol, Term] = field(default_factory=dict)
    """The symbols that no axis binds, each with the int64 scalar that is its value."""
    root: Scope = field(default_factory=Scope)
    bodies: list[Body] = field(default_factory=list)
    """Those that are open, the innermost last."""
    _variables: dict[Symbol, Value] = field(default_factory=dict)
    _by_term: dict[Term, int] = field(default_factory=dict)
    _guards: dict[Condition, None] = field(default_factory=dict)
    _usual: dict[Symbol, int] = field(default_factory=dict)

    @property
    def scope(self) -> Scope:
        return self.bodies[-1].scope if self.bodies else self.root

    @property
    def facts(self) -> list[Condition]:
        return [fact for body in self.bodies for fact in body.facts]

    def given(self, name: str, value: int, variable: Value, usual: int = 0) -> int:
        """The size that the script finds as `variable`. It has been as large as `usual`."""
        if (known := self.solved.get(name)) is not None and self.are_given(known):
            return known if dims.hint(known) == value else value
        symbol = Symbol(name, hint=value)
        self._variables.setdefault(symbol, variable)
        self._usual[symbol] = max(value, usual)
        return symbol.dim

    def of_integer(self, value: int, variable: Value, term: Term) -> int:
        """A Python integer as a size. `term` is the same number, as an input of the graph."""
        if term not in self._by_term:
            sign = -1 if value < 0 else 1
            magnitude = variable if sign > 0 else self.script.let(operator.neg, variable)
            size = self.given(f"size{len(self._by_term)}", abs(value), magnitude)
            symbol = dims.as_symbol(size)
            if symbol and self._variables[symbol] is magnitude:
                self.decided[symbol] = term if sign > 0 else -term
                self._require(operator.ge, magnitude, symbol.low)
                self._require(operator.le, magnitude, symbol.high)
            else:
                self._require(operator.eq, magnitude, self.variable(size))
            self._by_term[term] = sign * size
        return self._by_term[term]

    def of_data(self, term: Term, high: int = dims.MAX_EXTENT, hint: int | None = None) -> int:
        """The value of an int64 scalar as a size. A call fails unless it lies in [0, high]."""
        for known in (self._by_term, *(body.sizes for body in self.bodies)):
            if term in known:
                return known[term]
        usual = max(dims.hint(high), 0) if hint is None else hint
        if self.bodies:
            self.bodies[-1].sizes[term] = size = self.scope.size(term, 0, high, likely=usual)
            return size
        place = f"_line{line.number}" if (line := Line.current()) else ""  # for errors
        symbol = Symbol(f"size{len(self._by_term)}{place}", 0, high, usual)
        self.decided[symbol], self._by_term[term] = term, symbol.dim
        return symbol.dim

    def are_given(self, *sizes: int) -> bool:
        return all(symbol in self._variables for symbol in dims.symbols_in(sizes))

    def assured(self, condition: bool) -> bool:
        """Whether `a >= b` can be relied on, under a guard if need be. If not, nothing is noted."""
        if not isinstance(condition, Condition):
            return condition
        if self.bodies and dims.implied(condition, self.facts):
            return True
        least = self._at_worst(condition.difference)
        return least is not None and dims.likely(least >= 0) and bool(least >= 0)

    def holds(self, condition: Condition) -> bool:
        """Sizes that an operation needs equal are taken to be, which the call then checks."""
        if self.are_given(condition.difference):
            answer = dims.likely(condition)
            self._guard(condition if answer else condition.opposite)
            return answer
        if condition.relation == "==":
            self._check_equal(condition)
            return True
        if condition.relation == ">=":
            for answer, claim in ((True, condition), (False, condition.opposite)):
                if self.assured(claim):  # type: ignore[arg-type]
                    return answer
        raise _undecided("a comparison of sizes")

    def value(self, size: int) -> int:
        if not self.are_given(size):
            raise _undecided("a size")
        place = f":\n{line}" if (line := Line.current()) else "."
        self.closings[f"Each value of {size} is compiled anew, since a step needs it{place}"] = None
        self._guard(Condition(size - dims.hint(size), "=="))
        return dims.hint(size)

    def variable(self, size: Any) -> Any:
        """How the script computes a size, or a condition, whose symbols are given."""
        let = self.script.let
        if isinstance(size, Condition):
            constant = dict(size.difference.terms).get((), 0)  # type: ignore[attr-defined]
            return let(
                dims.RELATIONS[size.relation], self.variable(size.difference - constant), -constant
            )
        if not isinstance(size, Dim):
            return size
        products = (
            functools.reduce(
                functools.partial(let, operator.mul),
                [*map(self._atom, monomial), *([c] if c != 1 or not monomial else [])],
            )
            for monomial, c in size.terms
        )
        return functools.reduce(functools.partial(let, operator.add), products)

    def variables(self, sizes: Shape) -> Any:
        """As `variable`, of several."""
        if dims.is_static(sizes):
            return sizes
        return self.script.let(tuple_of, *map(self.variable, sizes))

    def graph(self, inputs: list[Term], outputs: list[Term], aliases: Mapping[int, int]) -> Graph:
        """Its symbols have the ranges that the guards leave them."""
        checks = list(dict.fromkeys(self.root.checks))
        decided = self.needed_by([*checks, *outputs])
        narrowed = {symbol: self._narrowed(symbol) for symbol in self._variables}
        values = {old: new.dim for old, new in narrowed.items() if new != old}
        terms = (*inputs, *decided.values(), *checks, *outputs)
        terms = specialized(terms, values) if values else terms
        symbols = (narrowed.get(symbol) or symbol.given(values) for symbol in decided)
        sizes = tuple(zip(symbols, terms[len(inputs) :], strict=False))
        rest = terms[len(inputs) + len(sizes) :]
        return Graph(
            terms[: len(inputs)],
            rest[len(checks) :],
            sizes,
            checks=rest[: len(checks)],
            aliases=tuple(sorted(aliases.items())),
        )

    def needed_by(self, roots: list[Term]) -> dict[Symbol, Term]:
        """The part of `decided` that it takes to compute `roots`."""
        needed = set(symbols_of(roots)) if self.decided else set()
        for symbol, term in reversed(self.decided.items()):
            if symbol in needed:
                needed.update(symbols_of([term]), dims.symbols_in(symbol.parts))
        return {symbol: term for symbol, term in self.decided.items() if symbol in needed}

    def _at_worst(self, size: int) -> int | None:
        """A size of given symbols that `size` is never below, if the others' ends lead to one."""
        while isinstance(size, Dim) and not self.are_given(size):
            atom = next(a for a in reversed(size.atoms) if not self.are_given(*_symbolic(a)))
            if not isinstance(atom, Symbol):
                return None
            low, high = (dims.substitute(size, {atom: end}) for end in atom.parts)
            slope = _slope(size, atom)
            if not dims.proved(slope >= 0) and not dims.proved(slope <= 0):
                return None
            size = low if dims.proved(slope >= 0) else high
        return size

    def _atom(self, atom: Atom) -> Any:
        match atom:
            case Excess(operand):
                return self.script.let(max, self.variable(operand), 0)
            case Quotient(dividend, divisor):
                return self.script.let(operator.floordiv, *map(self.variable, (dividend, divisor)))
        return self._variables[atom]

    def _check_equal(self, condition: Condition) -> None:
        """The operation's terms may require less: a view has none, and a reshape only counts."""
        place = f"\n{literal(str(line))}" if (line := Line.current()) else ""
        message = "this step needs two sizes to be equal, but the data make them differ by {}"
        distance = dims.maximum(condition.difference, -condition.difference)
        self.scope.check(build.truth(condition), ShapeError, message + place, distance)

    def _guard(self, condition: Condition) -> None:
        if condition not in self._guards:
            self._guards[condition] = None
            self.script.require_equal(self.variable(condition), True)
            if condition.relation == "==":
                self._solve(condition.difference)

    def _require(self, relation: Any, left: Value, right: Any) -> None:
        self.script.require_equal(self.script.let(relation, left, right), True)

    def _solve(self, zero: int) -> None:
        """For an integer before an axis, and for the later of two, so that the rest is at hand."""
        earlier = {s: self.solved[s.name] for s in self._variables if s.name in self.solved}
        zero = dims.substitute(zero, earlier)
        present = [symbol for symbol in self._variables if symbol in dims.symbols_in([zero])]
        if not present:
            return
        symbol = max(reversed(present), key=self.decided.__contains__)
        slope = _slope(zero, symbol)
        if slope in (1, -1) or (len(present) == 1 and not isinstance(slope, Dim)):
            value = symbol.atom - zero // slope if len(present) > 1 else symbol.hint
            for name, size in self.solved.items():
                self.solved[name] = dims.substitute(size, {symbol: value})
            self.solved.setdefault(symbol.name, value)

    def _narrowed(self, symbol: Symbol) -> Symbol:
        low, high = symbol.low, symbol.high
        for guard in self._guards:
            slope = _slope(guard.difference, symbol)
            rest = guard.difference - slope * symbol.atom
            if not dims.is_static((slope, rest)):
                continue
            if guard.relation == ">=" and slope > 0:
                low = max(low, -(rest // slope))
            elif guard.relation == ">=":
                high = min(high, rest // -slope)
            elif guard.relation == "!=" and slope * low + rest == 0:
                low += 1
        high = max(high, low + 1)  # a symbol of one value would be no symbol, and bind no axis
        return replace(symbol, low=low, high=high, hint=min(self._usual[symbol], high))


def symbols_of(roots: list[Term]) -> tuple[Symbol, ...]:
    """The symbols on which the values or the shapes of `roots` depend."""
    return dims.symbols_in(size for term in Graph((), tuple(roots)).terms for size in term.op.dims)


def _slope(size: int, symbol: Symbol) -> int:
    return dims.substitute(size, {symbol: symbol.atom + 1}) - size


def _symbolic(atom: Atom) -> tuple[int, ...]:
    return (atom.atom,) if isinstance(atom, Symbol) else atom.parts


def _undecided(what: str) -> Undecided:
    return Undecided(
        f"this step needs to know {what} that depends on the data in the function's arguments, or "
        "on the index of a loop, and is not known while it is compiled. Keep the array's "
        "shape, with np.where(mask, x, fill), or move this step out of the compiled function."
    )
