"""Loops, branches, checks and updates in place, as C."""

import pytest

from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tests import loops


def built(graph, threads=2):
    return pipeline.build(graph, Options.of(rules=[], threads=threads))


@pytest.mark.parametrize("case", loops.CASES, ids=lambda case: case.__name__)
def test_generated_code_agrees_with_numpy(case):
    graph, reference, arguments = case()
    loops.expect_same(built(graph).call_in_place, reference, arguments)
