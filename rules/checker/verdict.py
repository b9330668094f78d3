"""Checking a rule: both sides are run on many matches, and a difference is made small."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from tensoregg.errors import ArgumentError, OutOfRangeError, RuleError
from tensoregg.ir import Graph, Term, ops, postorder
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.printer import listing
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.comparison import Fault, Values, compare, run
from tensoregg.rules.checker.coverage import Coverage
from tensoregg.rules.checker.implementations import Implementations
from tensoregg.rules.checker.search import LONG_EXTENTS, Script, Search, Trial
from tensoregg.rules.checker.values import Data, array
from tensoregg.rules.dsl.definition import Declined, Rule
from tensoregg.rules.dsl.symbolic import is_ours

ATTEMPTS_A_MATCH, MIN_ATTEMPTS = 30, 5_000
# One match with a long axis is added for every so many.
MATCHES_A_LONG_ONE = 10
# A smaller example has fewer elements to be wrong in, so it gets several sets of values.
SHRINKING_SEEDS = 4


@dataclass(frozen=True)
class Checked:
    """What the checker tried, without finding a counterexample."""

    rule: str
    matches: int
    undeclared_trade: bool
    """Whether the rule traded an infinity for a NaN without `trades_infinities=True`."""
    coverage: Coverage = field(default_factory=Coverage, repr=False, compare=False)

    def __str__(self) -> str:
        advice = " It trades infinities and NaNs: declare trades_infinities=True."
        verdict = f"{self.rule} holds on {self.matches} matches.{advice * self.undeclared_trade}"
        return f"{verdict}\n{textwrap.indent(str(self.coverage), '  ')}"


@dataclass(frozen=True)
class Counterexample:
    fault: Fault
    before: Term
    after: Term
    values: Values
    trial: Trial

    def __str__(self) -> str:
        leaves = [t for t in postorder([self.before]) if isinstance(t.op, ops.Input | ops.Constant)]
        sections = {
            "pattern": _program(self.before),
            "replacement": _program(self.after),
            **{f"{_name(leaf)}: {leaf.type}": _shown(self.values[leaf]) for leaf in leaves},
            "the pattern gives": _shown(self.values[self.before]),
            "the replacement gives": _shown(self.values[self.after]),
        }
        return "\n".join(f"  {k}\n{textwrap.indent(v, '    ')}" for k, v in sections.items())


def check(
    rule: Rule, *, matches: int = 200, seed: int = 0, examples: Iterable[Mapping[str, Any]] = ()
) -> Checked:
    """Run both sides of `rule` on up to `matches` random matches, each with awkward values.

    Each of `examples` is one more match: an array or an attribute for each of the rule's variables.

    Raises:
        RuleError: with the smallest counterexample that was found, or if nothing matched.
    """
    if not isinstance(rule, Rule) or not isinstance(matches, int) or matches < 1:
        raise ArgumentError(
            f"check needs one rule and a positive number of matches, not {rule!r} and {matches!r}. "
            "Decorate a function with @rule(numerics=...); check a rule set one rule at a time."
        )
    search, traded = Search(rule, seed), False
    implementations = None if is_ours(rule.function.__module__) else Implementations()
    coverage, long = Coverage(declined=search.reasons), -(-matches // MATCHES_A_LONG_ONE)
    trials = chain(
        map(search.given, [examples] if isinstance(examples, Mapping) else examples),
        islice(search.rewrites(max(matches * ATTEMPTS_A_MATCH, MIN_ATTEMPTS)), matches),
        islice(search.long_rewrites(long * ATTEMPTS_A_MATCH), long),
    )
    for number, trial in enumerate(trials, 1):
        coverage.add(trial.before, "given" if trial.given else "long" if search.long else "small")
        for found in _differences(rule, trial, seed + number, implementations):
            if _is_unsound(rule, found):
                smallest = _shrunk(search, found)
                raise RuleError(
                    f'rule {rule.name} is not "{rule.numerics}": {smallest.fault.value}.\n'
                    f"{smallest}\n"
                    "Correct it, guard it with require(...), or declare weaker numerics."
                )
            traded = True
    if not coverage.counts:
        reasons = "".join(f"\n    {n} times: {why}" for why, n in search.reasons.most_common())
        raise RuleError(
            f"rule {rule.name} could not be checked: "
            + (f"its guards declined every match.{reasons}" if reasons else "nothing matched it.")
            + "\nMost matches are small: write a guard that is about speed with prefer, or give "
            "examples."
        )
    search.long = None
    coverage.operators.update(implementations.calls if implementations else ())
    for given in search.unused_examples():
        raise RuleError(
            f"rule {rule.name} rewrites nothing in its example {given.axes!r}, at "
            f"line {given.function.__code__.co_firstlineno}. Call the example to see what it gives."
        )
    return Checked(rule.name, coverage.counts["small"], traded, coverage)


def _is_unsound(rule: Rule, found: Counterexample) -> bool:
    return found.fault is not Fault.TRADED or rule.numerics == "exact"


def _differences(
    rule: Rule, trial: Trial, seed: int, implementations: Implementations | None = None
) -> Iterator[Counterexample]:
    if isinstance(trial.after, Declined):
        return
    for inputs in _inputs(rule, trial, np.random.default_rng(seed)):
        try:
            values = run([*trial.before, *trial.after], inputs)
        except OutOfRangeError as error:
            if _is_in_range(trial, inputs):
                raise RuleError(f"in the replacement of rule {rule.name}, {error}") from None
            continue
        if implementations:
            is_long = any(x.size > LONG_EXTENTS[-1] for x in inputs)
            implementations.check(trial.after, values, is_special=is_long or bool(trial.given))
        for before, after in zip(trial.before, trial.after, strict=True):
            fault = compare(before, after, values, inputs, rule)
            if fault:
                yield Counterexample(fault, before, after, values, trial)


def _inputs(rule: Rule, trial: Trial, rng: np.random.Generator) -> Iterator[Values]:
    if trial.given:
        yield trial.given
    for data in Data:
        # At the limits, any change in the order of operations overflows somewhere.
        if data is not Data.LIMITS or rule.numerics == "exact" or not _has_floats(trial):
            yield {term: array(wanted, data, rng) for term, wanted in trial.inputs.items()}


def _has_floats(trial: Trial) -> bool:
    return any(is_float(term.dtype) for term in trial.inputs)


def _is_in_range(trial: Trial, inputs: Values) -> bool:
    try:
        run(trial.before, inputs)
    except OutOfRangeError:
        return False
    return True


def _shrunk(search: Search, found: Counterexample) -> Counterexample:
    """Simplify the choices that made `found`, while that gives a smaller counterexample."""
    tried: set[Script] = set()
    while True:
        for script in _simpler(found.trial.script):
            if script in tried:
                continue
            tried.add(script)
            trial = search.trial(Choices(None, script))
            if trial and _size(trial) < _size(found.trial) and (better := _first(search, trial)):
                found = better
                break
        else:
            return found


def _first(search: Search, trial: Trial) -> Counterexample | None:
    found = (c for seed in range(SHRINKING_SEEDS) for c in _differences(search.rule, trial, seed))
    return next((c for c in found if _is_unsound(search.rule, c)), None)


def _size(trial: Trial) -> tuple[int, int]:
    return sum(term.size + term.ndim for term in postorder(trial.before)), sum(trial.script)


def _simpler(script: Script) -> Iterator[Script]:
    for i, choice in enumerate(script):
        yield script[:i]
        yield script[:i] + script[i + 1 :]
        for lower in range(min(choice, 8)):
            yield (*script[:i], lower, *script[i + 1 :])
            yield (*script[:i], lower, *script[i + 2 :])
            yield (*script[:i], lower, *[0] * (len(script) - i))


def _program(root: Term) -> str:
    inputs = tuple(term for term in postorder([root]) if isinstance(term.op, ops.Input))
    return "\n".join(listing(Graph(inputs, (root,))).splitlines()[len(inputs) :])


def _name(leaf: Term) -> str:
    assert isinstance(leaf.op, ops.Input | ops.Constant)
    return leaf.op.name if isinstance(leaf.op, ops.Input) else f"#{leaf.op.digest[:6]}"


def _shown(values: np.ndarray) -> str:
    return np.array2string(values, floatmode="unique", separator=", ")
