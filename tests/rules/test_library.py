"""Every built-in rule is sound, and is written as a user could have written it."""

import inspect
import re
from pathlib import Path

import pytest

from tensoregg.rules import DEFAULT, check
from tests.rules.catalogue import catalogue

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("rule", DEFAULT, ids=lambda rule: rule.name)
def test_rule_passes_the_checker(rule):
    assert not check(rule, matches=20).undeclared_trade


def test_rules_use_only_the_public_language():
    for module in {inspect.getmodule(rule.function) for rule in DEFAULT}:
        imported = set(re.findall(r"from (tensoregg\S*) import", inspect.getsource(module)))
        assert imported <= {"tensoregg.rules.dsl", "tensoregg.rules.conditions"}, module


def test_every_rule_states_its_identity():
    assert [rule.name for rule in DEFAULT if not rule.description] == []


def test_the_catalogue_is_current():
    page = (DOCS / "rule-catalogue.md").read_text(encoding="utf-8")
    assert page == catalogue(), "run: python -m tests.rules.catalogue > docs/rule-catalogue.md"


def test_the_code_in_the_manual_runs():
    namespace = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", (DOCS / "rules.md").read_text("utf-8"), re.S):
        exec(block, namespace)
    assert "program" in namespace
