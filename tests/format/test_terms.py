import re
from pathlib import Path

import numpy as np
import pytest

from tensoregg.errors import ModelError
from tensoregg.format import container, fields
from tensoregg.format.terms import FUNCTIONS, TermReader, TermWriter
from tensoregg.frontend.numpy.calls.operations import CONDITIONS, OPERATIONS
from tensoregg.ir import Fn, Graph, build, scalar
from tensoregg.ir.dims import Symbol
from tensoregg.ir.ops.base import OPERATORS
from tests import loops
from tests.soundness.open_programs import open_program
from tests.soundness.programs import random_program

VERSION_1 = {
    *("input", "constant", "scalar", "iota", "map", "cast", "combine", "reshape", "broadcast"),
    *("transpose", "slice", "update", "pad", "concat", "windows", "position", "gather", "scatter"),
    *("reduce", "arg_reduce", "scan", "sort", "matmul", "conv"),
}


def test_the_manual_lists_every_name_in_the_format():
    manual = (Path(__file__).parents[2] / "docs/reference/file-format.md").read_text()
    words = {
        word
        for code in re.findall(r"`([^`]+)`", manual.rpartition("```")[2])
        for word in re.split("[ ,\n]+", code)
    }
    ours = [op for op in OPERATORS.values() if op.__module__.startswith("tensoregg.")]
    attributes = {name for operator in ours for name in operator.saved_as}
    operations = {name.removeprefix("math.") for name in OPERATIONS | CONDITIONS}
    assert {*attributes, *FUNCTIONS, *operations} - words == set()


def every_operator():
    """No two attributes of one operator are equal, so that they cannot change places unnoticed."""
    x, at = build.placeholder("x", "float32", (2, 4, 9)), build.placeholder("at", "int32", (3,))
    w = build.constant(np.arange(12).reshape(2, 2, 3), "float32")
    geometry = {"strides": [2], "dilations": [3], "low": [1], "high": [4], "groups": 2}
    outputs = [
        build.conv(x, w, **geometry) - scalar(-0.0, "float32"),
        build.combine(x, 0, [[1, 0.1]]).astype("int8").transpose([1, 2, 0]).reshape([-1]),
        build.update(x, [range(2), range(1, 4, 2), range(9)], x[:1, 3:0:-2]),
        build.concatenate([build.pad(x, [0, 1, 0], [0, 2, 0], 7), x], 1),
        build.windows(x, [2], [3], [4], [1]).sum([0, 3]),
        build.gather(x, build.position(at, 9), 2) @ w.mT,
        build.scatter(at, build.iota(3), at, Fn.MAX) ^ build.scatter(at, at, at),
        build.sort(build.arg_reduce(Fn.MIN, build.scan(Fn.MUL, x, 2), 1), 0, positions=True),
    ]
    return Graph((x, at), tuple(outputs))


def test_every_operator_of_version_1_keeps_its_meaning():
    contents = container.read(Path(__file__).parents[1] / "version_1" / "operators.bin")
    assert {row["op"] for row in contents.document["terms"]} == VERSION_1
    assert TermReader(contents).graph(contents.document["graph"]) == every_operator()


def masked():
    n = Symbol("n", 1, hint=9).dim
    x, count = build.placeholder("x", "bool", (n,)), Symbol("count", 0, n // 2)
    found = build.nonzero(x[1::2], count.dim)
    return Graph((x,), (found[0],), ((count, x[1::2].astype("int64").sum()),), ((n < 99, "it"),))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda d: d["graph"].update(sizes=[]), "before it has a value"),
        (lambda d: d["graph"]["sizes"][0].__setitem__(1, d["graph"]["outputs"][0]), "before it"),
        (lambda d: d["graph"]["sizes"][0].__setitem__(1, 0), "no int64 scalar"),
        (lambda d: d["extents"][0].update(range=[-1, 5]), "may be negative"),
        (lambda d: d["extents"].append({"sum": [[1] + [0] * 99]}), "too intricate"),
        (lambda d: d["terms"][1].update(steps=[[0]]), "not of the type int"),
    ],
)
def test_sizes_that_make_no_sense_are_refused(damage, complaint):
    writer = TermWriter()
    document = {"graph": writer.graph(masked())} | writer.tables
    damage(document)
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    with pytest.raises(ModelError, match=complaint), fields.reading("file"):
        TermReader(contents).graph(document["graph"])


def test_random_programs_come_back_as_the_very_same_terms():
    writer, graphs = TermWriter(), [random_program(seed).graph for seed in range(60)]
    graphs += [open_program(seed).graph for seed in range(12)] + [masked()]
    document = {"graphs": list(map(writer.graph, graphs))} | writer.tables
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    assert list(map(TermReader(contents).graph, contents.document["graphs"])) == graphs
    assert len({row["op"] for row in document["terms"]}) >= len(VERSION_1) - 3


def read_back(graph, edit=lambda document: None):
    writer = TermWriter()
    document = {"graph": writer.graph(graph)} | writer.tables
    edit(document)
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "the file")
    with fields.reading("the file"):
        return TermReader(contents).graph(contents.document["graph"])


@pytest.mark.parametrize("case", loops.CASES, ids=lambda case: case.__name__)
def test_loops_come_back_as_they_were(case):
    graph = case()[0]
    assert read_back(graph) == graph


def test_a_body_cannot_use_a_size_that_nothing_reads():
    def forget_sizes(document):
        next(row for row in document["terms"] if row["op"] == "while")["body"]["sizes"] = []

    with pytest.raises(ModelError, match="before it has a value"):
        read_back(loops.sparse_product()[0], forget_sizes)
