import pickle

import pytest

from tensoregg.errors import ArgumentError, RuleError
from tensoregg.rules import DEFAULT, RuleSet, Tensor, rule


@rule(numerics="finite", family="mine")
def double(x: Tensor):
    return x + x, x * 2


def names(rules):
    return [rule.name for rule in rules]


def test_sets_add_rules_lists_and_sets():
    assert names(DEFAULT + double) == [*names(DEFAULT), "double"]
    assert double + DEFAULT == DEFAULT + RuleSet([double]) == RuleSet([DEFAULT, double, double])


def test_names_families_and_globs_select():
    assert names(DEFAULT["winograd_*"]) == ["winograd_2x2", "winograd_4x4"]
    assert DEFAULT["winograd"] == DEFAULT["winograd_2x2", "winograd_4x4"]
    assert names((DEFAULT + double)["mine"]) == ["double"]


def test_subtraction_leaves_the_original_alone():
    smaller = DEFAULT - "winograd" - ["im2col"] - DEFAULT["square"]
    assert len(smaller) == len(DEFAULT) - 4
    assert "im2col" in DEFAULT
    assert "im2col" not in smaller
    assert DEFAULT + double - double == DEFAULT


def test_rules_pickle_as_themselves():
    assert pickle.loads(pickle.dumps(DEFAULT)) == DEFAULT


def test_precision_bars_weaker_numerics():
    allowed = {p: {r.numerics for r in DEFAULT.allowed(p)} for p in ("exact", "default", "fast")}
    assert allowed["exact"] == {"exact"}
    assert allowed["default"] == {"exact", "rounding"}
    assert allowed["fast"] == {"exact", "rounding", "finite"}


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(RuleError, match="Did you mean winograd"):
        DEFAULT - "winogard"


def test_two_rules_cannot_share_a_name():
    with pytest.raises(RuleError, match="two different rules are named double"):
        RuleSet([double, rule(numerics="exact")(double.function)])


@pytest.mark.parametrize("stranger", ["im2col", [double.function], None, [3]])
def test_anything_but_rules_is_refused(stranger):
    with pytest.raises(ArgumentError, match="is not a rule"):
        RuleSet(stranger)
