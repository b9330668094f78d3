import pickle
import re
import shutil
from xml.etree import ElementTree

import pytest

from tensoregg.egraph import drawing
from tensoregg.egraph.report import duration
from tensoregg.errors import ArgumentError, Error
from tensoregg.rules import Tensor, require, rule
from tests.egraph.support import (
    bracket_left,
    bracket_right,
    count_up,
    drop_unit_factor,
    optimized,
    tensor,
)

RULES = [bracket_left, bracket_right, count_up, drop_unit_factor]
A, B, C = tensor("a", 256, 256), tensor("b", 256, 256), tensor("c", 256, 16)

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


@pytest.fixture(scope="module")
def result():
    return optimized((A @ B @ C) * 2, RULES)


def test_it_shows_both_programs_the_costs_the_rules_and_the_stop(result):
    before, after = result.explain().split("After:")
    assert "matmul(a, b)" in before and "matmul(b, c)" in after
    assert re.search(r"Estimated time: [\d.]+ .s -> [\d.]+ .s", after)
    assert "bracket_right x1" in after and "saturated after" in after
    assert "bracket_left" not in after


def test_it_tells_what_became_of_each_rule(result):
    assert "1 application led to the result" in result.explain(bracket_right)
    assert "found no match" in result.explain("count_up")
    assert "already had" in result.explain("bracket_left")
    declined = result.explain("drop_unit_factor")
    assert "a guard declined" in declined and "the factor is not one" in declined


def test_a_name_may_select_several_rules(result):
    both = [result.explain(bracket_left), result.explain(bracket_right)]
    assert result.explain("bracket_*").splitlines() == both


def test_a_rule_barred_by_precision_says_so():
    result = optimized(A @ B @ C, RULES, precision="exact")
    assert result.graph.outputs == (A @ B @ C,)
    assert 'barred by precision="exact"' in result.explain("bracket_right")


def test_a_rule_that_lost_says_by_how_much():
    good, bad = optimized(A @ (B @ C), RULES), optimized(A @ B @ C, [])
    margin = bad.report.cost_before / good.report.cost_after - 1
    assert "lost on cost" in good.explain("bracket_left")
    assert f"({margin:.2%})" in good.explain("bracket_left")


def test_a_rule_that_applied_only_within_a_losing_form_is_priced_with_that_form():
    @rule(numerics="exact", phase="lower")
    def negate_squares(x: Tensor, y: Tensor):
        def negated():
            require(x.shape == y.shape, "the factors differ in shape")
            return (-x) @ (-y)

        return x @ y, negated

    result = optimized(A @ (B @ C), [bracket_left, negate_squares])
    forced = optimized((-A) @ (-B) @ C, []).report.cost_before
    assert f"takes an estimated {duration(forced)}" in result.explain(negate_squares)


def test_an_unknown_rule_gets_a_suggestion(result):
    with pytest.raises(ArgumentError, match="Did you mean bracket_left"):
        result.explain("braket_left")
    with pytest.raises(ArgumentError, match="a rule set or a name"):
        result.explain(3)


def test_it_prints_and_pickles_as_its_text(result):
    explanation = result.explain()
    assert repr(explanation) == str(explanation) == pickle.loads(pickle.dumps(explanation))


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]


@needs_graphviz
def test_both_programs_and_the_egraph_are_drawn(result, tmp_path):
    explanation = result.explain()
    assert texts(explanation.draw("before").svg()).count("matmul") == 2
    assert texts(explanation.draw("egraph").svg()).count("by bracket_right") == 2
    assert explanation._repr_html_().count("<svg") == 2
    explanation.draw().save(tmp_path / "after.png")
    assert (tmp_path / "after.png").read_bytes().startswith(b"\x89PNG")


@needs_graphviz
def test_a_name_is_drawn_as_text():
    name = 'a"]; <b> &lt; \\N \\'
    assert name in texts(optimized(-tensor(name, 2), []).explain().draw().svg())


def test_a_large_drawing_says_what_it_leaves_out(result, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_NODES", 3)
    for what in ("before", "egraph"):
        assert "more nodes are not shown" in result.explain().draw(what).dot


def test_without_graphviz_only_the_source_can_be_had(result, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    picture = result.explain().draw()
    with pytest.raises(Error, match="Install Graphviz"):
        picture.svg()
    picture.save(tmp_path / "after.dot")
    assert (tmp_path / "after.dot").read_text().startswith("digraph")
    assert result.explain()._repr_html_() is None
