"""Every built-in rule is sound, and is written as a user could have written it."""

import inspect
import re

import pytest

from tensoregg.rules import DEFAULT, check
from tests.rules.catalogue import PAGE, catalogue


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
    assert PAGE.read_text(encoding="utf-8") == catalogue(), "run: python -m tests.rules.catalogue"
