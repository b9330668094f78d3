"""The search for matches that get past a rule's guards."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from tensoregg.errors import DTypeError, Error, RuleError, ShapeError
from tensoregg.ir import Term, postorder
from tensoregg.ir.dims import Sizes, Symbol, Undecided, hint
from tensoregg.ir.graph import specialized
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.examples import Example, operands_of
from tensoregg.rules.checker.operators import Operators, Wanted
from tensoregg.rules.dsl.definition import Declined, Rule
from tensoregg.rules.dsl.example import Example as Given
from tensoregg.rules.dsl.guards import ignoring_profit
from tensoregg.rules.dsl.uses import planning

# Equal extents let a pattern's axes fit each other; unequal ones tell one axis from another.
EXTENTS = ((1, 2, 3), (2, 3), (2,), (3,), (2, 3, 4, 5), (1, 2, 4, 6), (3, 4, 5, 7), (0, 1, 2, 3))
MAX_ELEMENTS = 5000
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
        operators = Operators(choices, choices.pick(self.extents))
        if self.rule.examples and choices.below(4):
            return self._in_example(choices.pick(self.rule.examples), operators)
        query, example = choices.pick(self.queries), Example(operators, self.prefix)
        wanted = operators.tensor_type()
        try:
            roots = [example.fill(query.roots[0], Wanted(wanted))]
            roots += [example.fill(root, Wanted(roots[0].type)) for root in query.roots[1:]]
        except (ShapeError, DTypeError, Undecided):
            return None
        if any(hint(term.size) > MAX_ELEMENTS for term in postorder(roots)):
            return None
        with ignoring_profit():
            after = self.rule.rewrite(query, roots)
        if after is None:
            return None
        return Trial(tuple(choices.made), tuple(roots), after, example.inputs)

    def _in_example(self, given: Given, operators: Operators) -> Trial | None:
        """The match nearest to the result, in one of the rule's own examples."""
        inputs = operands_of(given, operators, self.prefix)
        try:
            result = given.function(*inputs)
        except (Error, OverflowError, TypeError):  # it does not take this dtype, or these extents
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

    def _next_script(self) -> Script:
        rng = self.rng
        if not self._scripts or rng.random() < 1 / 3:
            return ()
        # The rarer an outcome, the further it is likely to have got.
        pools = list(self._scripts.values())
        weights = [1 / len(pool) for pool in pools]
        fired = self._scripts.get(None) if rng.random() < 1 / 2 else None
        script = list(rng.choice(fired or rng.choices(pools, weights)[0]))
        for _ in range(rng.randint(1, 3)):
            script[rng.randrange(len(script))] = rng.randrange(1000)
        return tuple(script)
