"""Writes docs/reference/rule-catalogue.md: python -m tests.rules.catalogue"""

import inspect
from pathlib import Path

from tensoregg.rules import DEFAULT

PAGE = Path(__file__).parents[2] / "docs/reference/rule-catalogue.md"
HEADER = """\
# Rule catalogue

The {count} rules of `tensoregg.rules.DEFAULT`, by family. [Rules](rules.md) explains numerics and
phases. A dagger (†) marks a rule that may trade an infinity for a NaN or the reverse, or carry
either to neighbouring elements.

`python -m tests.rules.catalogue` generates this page.
"""


def catalogue():
    lines = [HEADER.format(count=len(DEFAULT))]
    for family in DEFAULT.families:
        rules = [rule for rule in DEFAULT if rule.family == family]
        topic = inspect.getdoc(inspect.getmodule(rules[0].function))
        lines += [f"## {family}", "", topic, "", "| Rule | Numerics | Phase | Identity |"]
        lines += ["| --- | --- | --- | --- |", *map(_row, rules), ""]
    return "\n".join(lines)


def _row(rule):
    identity = " ".join(rule.description.split()).replace("|", r"\|").replace("~", r"\~")
    dagger = " †" * rule.trades_infinities
    return f"| `{rule.name}` | {rule.numerics}{dagger} | {rule.phase} | {identity} |"


if __name__ == "__main__":
    PAGE.write_text(catalogue(), encoding="utf-8")
