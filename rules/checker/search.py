"""The search for matches that get past a rule's guards."""

import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice, product
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, DTypeError, Error, RuleError, ShapeError
from tensoregg.ir import TensorType, Term, postorder
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.dims import Sizes, Symbol, Undecided, hint
from tensoregg.ir.graph import specialized
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.examples import Example, operands_of
from tensoregg.rules.checker.operators import Operators, Wanted
from tensoregg.rules.checker.values import MAX_ELEMENTS, random_constant, random_scalar
from tensoregg.rules.dsl.constants import normalized
from tensoregg.rules.dsl.definition import Declined, Rule
from tensoregg.rules.dsl.example import Example as Given
from tensoregg.rules.dsl.guards import ignoring_profit
from tensoregg.rules.dsl.pattern import Variable
from tensoregg.rules.dsl.spelling import Spelling
from tensoregg.rules.dsl.uses import planning

# Equal extents let a pattern's axes fit each other; unequal ones tell one axis from another.
EXTENTS = ((1, 2, 3), (2, 3), (2,), (3,), (2, 3, 4, 5), (1, 2, 4, 6), (3, 4, 5, 7), (0, 1, 2, 3))
# Past these, a count overflows a byte, and a loop over tiles or runs takes a second step.
LONG_EXTENTS = (300, 37, 1100, 130)
EXAMPLE_ATTEMPTS = 200

# A rule that is given open sizes must hold for all their values: zero, one, equal and unequal.
SYMBOLS = Symbol("n", hint=4), Symbol("m", hint=5), Symbol("k", low=1, hint=6)
_N, _M, _K = (symbol.dim for symbol in SYMBOLS)
OPEN_EXTENTS = ((_N, 2, 3), (_N, _M, _K), (1, 2, _N, _K))
SIZES = (0, 1, 2, 3, 5)

Script = tuple[int, ...]


@dataclass(frozen=True)
class Trial:
    """A match of a rule's pattern, and what the rule makes of it."""

    script: Script
    before: tuple[Term, ...]
    after: tuple[Term, ...] | Declined
    inputs: dict[Term, Wanted]
    given: dict[Term, np.ndarray] = field(default_factory=dict)
    """The values of the inputs, if the author gave them."""


class Search:
    """Makes random matches, and varies those that reached a new guard or got past them all."""

    def __init__(
        self,
        rule: Rule,
        seed: int,
        extents: Sequence[Sequence[int]] = EXTENTS + OPEN_EXTENTS,
        prefix: str = "",
    ) -> None:
        self.rule, self.extents, self.prefix = rule, extents, prefix
        self.queries = rule.queries((1, 2, 3))
        self.rng = random.Random(seed)
        self.reasons: Counter[str] = Counter()
        self.long: int | None = None
        """The extent that takes the place of the largest in each draw, if one does."""
        self._scripts: dict[str | None, list[Script]] = {}

    def rewrites(self, attempts: int) -> Iterator[Trial]:
        """The different matches that the rule rewrites, among this many attempts."""
        seen: set[tuple[Term, ...]] = set()
        for _ in range(attempts):
            trial = self.trial(Choices(self.rng, self._next_script()))
            if trial is None or trial.before in seen:
                continue
            seen.add(trial.before)
            reason = trial.after.reason if isinstance(trial.after, Declined) else None
            self._scripts.setdefault(reason, []).append(trial.script)
            if reason is None:
                yield trial
            else:
                self.reasons[reason] += 1

    def long_rewrites(self, attempts: int) -> Iterator[Trial]:
        """Matches with a long axis: those that were rewritten so far, stretched and varied."""
        seen: set[tuple[Term, ...]] = set()
        for self.long in islice(cycle(LONG_EXTENTS), attempts):
            trial = self.trial(Choices(self.rng, self._next_script(fired_share=1)))
            if trial and isinstance(trial.after, tuple) and trial.before not in seen:
                seen.add(trial.before)
                if any(self.long in term.shape for term in postorder(trial.before)):
                    yield trial
        self.long = None

    def unused_examples(self) -> Iterator[Given]:
        """Those of the rule's examples in which it rewrites nothing, however they are drawn."""
        for given in self.rule.examples:
            draws = (Choices(self.rng) for _ in range(EXAMPLE_ATTEMPTS))
            trials = (self._in_example(given, Operators(c, c.pick(EXTENTS))) for c in draws)
            if not any(trial and isinstance(trial.after, tuple) for trial in trials):
                yield given

    def trial(self, choices: Choices) -> Trial | None:
        """A match with values for its open sizes, if its pattern takes them."""
        match = self.match(choices)
        if match is None or all(term.is_static for term in (*match.before, *match.inputs)):
            return match
        sizes = {symbol: max(choices.pick(SIZES), symbol.low) for symbol in SYMBOLS}
        return self._specialized(replace(match, script=tuple(choices.made)), sizes)

    def match(self, choices: Choices) -> Trial | None:
        extents = choices.pick(self.extents)
        operators = Operators(choices, (*extents[:-1], self.long) if self.long else extents)
        if self.rule.examples and choices.below(4):
            return self._in_example(choices.pick(self.rule.examples), operators)
        if spelling := self.rule.spelling:
            return self._spelled(spelling, operators)
        query, example = choices.pick(self.queries), Example(operators, self.prefix)
        wanted = operators.tensor_type()
        try:
            roots = [example.fill(query.roots[0], Wanted(wanted))]
            roots += [example.fill(root, Wanted(roots[0].type)) for root in query.roots[1:]]
        except (ShapeError, DTypeError, Undecided):
            return None
        if self._is_too_large(roots):
            return None
        with ignoring_profit():
            after = self.rule.rewrite(query, roots)
        if after is None:
            return None
        return Trial(tuple(choices.made), tuple(roots), after, example.inputs)

    def given(self, arguments: Mapping[str, Any]) -> Trial:
        """The match in which the rule's variables have the author's values."""
        rule, values, bound = self.rule, {}, {}
        if not isinstance(arguments, Mapping) or arguments.keys() != rule.variables.keys():
            raise ArgumentError(
                f"an example of {rule.name} is a dict with a value for each of "
                f"{', '.join(rule.variables)}"
            )
        for name, variable in rule.variables.items():
            bound[name] = value = arguments[name]
            if isinstance(variable, Variable) and variable.kind == "any":
                value = np.asarray(value)
                bound[name] = placeholder(name, value.dtype, value.shape)
                values[bound[name]] = value
            elif isinstance(variable, Variable):
                term = constant(value)
                bound[name] = normalized(term) if variable.kind == "scalar" else term
        side = rule.run(rule.function, **bound)[0]
        roots = tuple(side) if isinstance(side, tuple | list) else (side,)
        after = self._rewritten(roots) or Declined("it does not have the form of the pattern")
        if isinstance(after, Declined):
            shown = ", ".join(f"{name}={value}" for name, value in bound.items())
            raise RuleError(
                f"rule {rule.name} does not rewrite its example {shown}: {after.reason}"
            )
        return Trial((), roots, after, {x: Wanted(x.type) for x in values}, values)

    def _spelled(self, spelling: Spelling, operators: Operators) -> Trial | None:
        """A pattern in NumPy is called on tensors of random types, in the hope that they fit."""
        choices, dtype, inputs = operators.choices, operators.dtype(), {}
        arguments = spelling.attributes(choices.pick)
        try:
            for name, variable in spelling.variables.items():
                if isinstance(variable, Variable):
                    own = operators.tensor_type((2, 1, 2, 1, 2, 0, 3))
                    tensor = own if choices.one_in(8) else TensorType(dtype, own.shape)
                    if variable.kind == "any":
                        arguments[name] = placeholder(self.prefix + name, tensor.dtype, own.shape)
                        inputs[arguments[name]] = Wanted(tensor)
                    elif variable.kind == "scalar":
                        arguments[name] = random_scalar(tensor, choices)
                    else:
                        arguments[name] = random_constant(Wanted(tensor), choices)
            roots = spelling.roots(arguments)
        except Exception:  # NumPy has errors of many kinds for what does not fit
            return None
        after = None if self._is_too_large(roots) else self._rewritten(roots)
        return Trial(tuple(choices.made), roots, after, inputs) if after else None

    def _rewritten(self, roots: Sequence[Term]) -> tuple[Term, ...] | Declined | None:
        with ignoring_profit():
            return next(filter(None, (self.rule.rewrite(q, roots) for q in self.queries)), None)

    def _in_example(self, given: Given, operators: Operators) -> Trial | None:
        """The match nearest to the result, in one of the rule's own examples."""
        inputs = operands_of(given, operators, self.prefix)
        if self._is_too_large(list(inputs)):
            return None
        try:
            result = self.rule.run(given.function, *inputs)
        except (Error, IndexError, OverflowError, TypeError, ValueError):
            return None  # this dtype or extent does not fit
        if self._is_too_large([result]):
            return None
        script, declined = tuple(operators.choices.made), None
        with ignoring_profit(), planning([result]) as program:
            for term, query in product(reversed(program.terms), self.queries):
                after = None if term.is_constant else self.rule.rewrite(query, (term,))
                if isinstance(after, tuple):
                    return Trial(script, (term,), after, inputs)
                if after and not declined:
                    declined = Trial(script, (term,), after, inputs)
        return declined

    def _is_too_large(self, roots: Sequence[Term]) -> bool:
        return any(hint(term.size) > MAX_ELEMENTS for term in postorder(roots))

    def _specialized(self, trial: Trial, sizes: Sizes) -> Trial | None:
        try:
            before = specialized(trial.before, sizes)
            inputs = specialized(trial.inputs, sizes)
        except ShapeError:
            return None
        wanted = {
            x: w.specialized(sizes) for x, w in zip(inputs, trial.inputs.values(), strict=True)
        }
        if isinstance(after := trial.after, Declined):
            return Trial(trial.script, before, after, wanted)
        try:
            return Trial(trial.script, before, specialized(after, sizes), wanted)
        except ShapeError as error:
            values = ", ".join(f"{symbol} = {value}" for symbol, value in sizes.items())
            raise RuleError(
                f"rule {self.rule.name} replaces {trial.before} with {after}, which does not "
                f"take {values}: {error}"
            ) from None

    def _next_script(self, fired_share: float = 1 / 2) -> Script:
        rng = self.rng
        if not self._scripts or rng.random() < 1 / 3:
            return ()
        # The rarer an outcome, the further it is likely to have got.
        pools = list(self._scripts.values())
        weights = [1 / len(pool) for pool in pools]
        fired = self._scripts.get(None) if rng.random() < fired_share else None
        script = list(rng.choice(fired or rng.choices(pools, weights)[0]))
        for _ in range(rng.randint(1, 3)):
            script[rng.randrange(len(script))] = rng.randrange(1000)
        return tuple(script)
