"""Sets of rules, which add, subtract and select by name."""

import difflib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import TypeAlias

from tensoregg.errors import ArgumentError, RuleError
from tensoregg.ir.precision import Precision
from tensoregg.rules.dsl.definition import Rule
from tensoregg.rules.dsl.retired import former_names

Rules: TypeAlias = "Rule | Iterable[Rules]"
Selection: TypeAlias = "str | Rule | Iterable[Selection]"


class RuleSet:
    """Rules in order, no two with one name. A name selects a rule or a family, and may be a glob.

    DEFAULT + my_rule,  DEFAULT - "winograd_*",  DEFAULT["scalars", "regroup_products"]
    """

    def __init__(self, rules: Rules = ()) -> None:
        self._rules: dict[str, Rule] = {}
        for rule in _flattened(rules):
            if not isinstance(rule, Rule):
                raise ArgumentError(
                    f"{rule!r} is not a rule. Decorate a function with @rule(numerics=...), "
                    "or select built-in rules by name with DEFAULT[name]."
                )
            if self._rules.setdefault(rule.name, rule) is not rule:
                raise RuleError(
                    f"two different rules are named {rule.name}. "
                    f'Rename one, or take the other out first: rules - "{rule.name}".'
                )

    def __iter__(self) -> Iterator[Rule]:
        return iter(self._rules.values())

    def __len__(self) -> int:
        return len(self._rules)

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            return any(item == name for rule in self for _, name in _names(rule))
        return isinstance(item, Rule) and self._rules.get(item.name) is item

    def __setstate__(self, state: dict[str, dict[str, Rule]]) -> None:
        """In an old pickle, several names may now stand for one rule."""
        self._rules = {rule.name: rule for rule in state["_rules"].values()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RuleSet) and self._rules == other._rules

    def __hash__(self) -> int:
        return hash(frozenset(self))

    def __repr__(self) -> str:
        return f"<RuleSet of {len(self)}: {', '.join(self.families)}>"

    def __add__(self, other: Rules) -> "RuleSet":
        return RuleSet([self, other])

    def __radd__(self, other: Rules) -> "RuleSet":
        return RuleSet([other, self])

    def __sub__(self, selection: Selection) -> "RuleSet":
        dropped = self._select(selection)
        return RuleSet(rule for rule in self if rule not in dropped)

    def __getitem__(self, selection: Selection) -> "RuleSet":
        kept = self._select(selection)
        return RuleSet(rule for rule in self if rule in kept)

    @property
    def families(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(rule.family for rule in self))

    def allowed(self, precision: Precision) -> "RuleSet":
        """The rules whose numerics `precision` allows."""
        return RuleSet(rule for rule in self if rule.allowed(precision))

    def _select(self, selection: Selection) -> set[Rule]:
        chosen: set[Rule] = set()
        for item in _flattened(selection):
            chosen.update([item] if isinstance(item, Rule) else self._named(str(item)))
        return chosen

    def _named(self, name: str) -> list[Rule]:
        found = [r for r in self if any(fnmatchcase(n, name) for pair in _names(r) for n in pair)]
        if not found:
            close = difflib.get_close_matches(name, [*self._rules, *self.families])
            hint = f"Did you mean {' or '.join(close)}?" if close else f"It is {self!r}."
            raise RuleError(f"this rule set has no rule or family named {name!r}. {hint}")
        return found


def _names(rule: Rule) -> list[tuple[str, str]]:
    """Its family and its name, and those of the rules that it replaces."""
    return [(rule.family, rule.name), *former_names(rule.name)]


def _flattened(items: object) -> Iterator[object]:
    if isinstance(items, RuleSet):
        yield from items
    elif not isinstance(items, Rule | str) and isinstance(items, Iterable):
        for item in items:
            yield from _flattened(item)
    else:
        yield items
