"""A few random programs. `python -m tests.soundness.fuzz` runs as many as there is time for."""

import pytest

from tensoregg.ir import Fn, ops
from tensoregg.ir.dtypes import DTYPES
from tensoregg.rules import Tensor, rule
from tests.soundness.fuzz import failures
from tests.soundness.open_programs import open_program
from tests.soundness.programs import random_program
from tests.soundness.sharing import sharing_kernels


@pytest.mark.parametrize(
    ("comparison", "seeds"),
    [("optimized", range(60)), ("written", range(60, 75)), ("compiled", range(75, 90))],
)
def test_random_programs_agree_with_the_interpreter(comparison, seeds):
    assert "\n\n".join(failures(comparison, seeds)) == ""


def test_random_programs_with_open_sizes_agree_with_the_interpreter():
    assert "\n\n".join(failures("optimized", range(8, 14), kind="open")) == ""


def test_harsh_programs_keep_the_contract_at_each_precision():
    assert "\n\n".join(failures("compiled", range(1), kind="harsh")) == ""
    with sharing_kernels():
        assert "\n\n".join(failures("compiled", range(1, 4), kind="harsh")) == ""


def test_the_programs_reach_every_operator_and_dtype():
    graphs = [random_program(seed).graph for seed in range(150)]
    graphs += [open_program(seed).graph for seed in range(30)]
    assert any(graph.sizes for graph in graphs)
    terms = [term for graph in graphs for term in graph.terms]
    reached = {type(term.op).__name__ for term in terms}
    assert set(ops.__all__) - reached == {"Op", "Check", "Parameter"}
    assert {term.dtype for term in terms} == set(DTYPES)
    assert len({term.op.fn for term in terms if isinstance(term.op, ops.Map)}) > 0.8 * len(Fn)
    assert {0, 1, 7, 17, 67} <= {extent for term in terms for extent in term.shape}
    assert any(len(graph.outputs) > 2 for graph in graphs)


def test_a_slightly_wrong_rule_is_found_and_named():
    @rule(numerics="rounding")
    def slightly_wrong(x: Tensor, y: Tensor):
        return x - y, lambda: x + -y * (1.001 if x.dtype.kind == "f" else 1)

    assert "by slightly_wrong" in next(failures("optimized", range(40), rules=[slightly_wrong]))
