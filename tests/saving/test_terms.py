import re
from pathlib import Path

import numpy as np

from tensoregg.ir import Fn, ops
from tensoregg.saving import container, steps
from tensoregg.saving.terms import FUNCTIONS, OPERATORS, TermReader, TermWriter
from tests.soundness.programs import random_program

LEAVES = {ops.Op, ops.Input, ops.Constant, ops.Scalar}


def test_every_operator_and_function_has_a_name_in_the_format():
    assert {kind for kind, _ in OPERATORS.values()} | LEAVES == {
        getattr(ops, n) for n in ops.__all__
    }
    assert set(FUNCTIONS.values()) == set(Fn)


def test_the_manual_lists_every_name_in_the_format():
    manual = (Path(__file__).parents[2] / "docs" / "saving.md").read_text()
    words = {
        word for code in re.findall(r"`([^`]+)`", manual) for word in re.split("[ ,\n]+", code)
    }
    attributes = {name for _, named in OPERATORS.values() for name in named}
    operations = {name.removeprefix("math.") for name in steps.OPERATIONS}
    assert {*OPERATORS, *attributes, *FUNCTIONS, *operations} - words == set()


def test_random_programs_come_back_as_the_very_same_terms():
    writer, graphs = TermWriter(), [random_program(seed).graph for seed in range(60)]
    document = {"graphs": list(map(writer.graph, graphs))} | writer.tables
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    assert list(map(TermReader(contents).graph, contents.document["graphs"])) == graphs
    assert len({row["op"] for row in document["terms"]}) >= len(OPERATORS)
    assert contents.data.dtype == np.uint8
