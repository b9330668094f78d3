import re
from pathlib import Path

import numpy as np

from tensoregg.format import container
from tensoregg.format.terms import FUNCTIONS, TermReader, TermWriter
from tensoregg.frontend.numpy.calls.operations import CONDITIONS, OPERATIONS
from tensoregg.ir import Fn, Graph, build, ops, scalar
from tensoregg.ir.ops.base import OPERATORS
from tests.soundness.programs import random_program

VERSION_1 = {getattr(ops, name).saved_as[0] for name in ops.__all__ if name != "Op"}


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


def test_random_programs_come_back_as_the_very_same_terms():
    writer, graphs = TermWriter(), [random_program(seed).graph for seed in range(60)]
    document = {"graphs": list(map(writer.graph, graphs))} | writer.tables
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    assert list(map(TermReader(contents).graph, contents.document["graphs"])) == graphs
    assert len({row["op"] for row in document["terms"]}) >= len(VERSION_1) - 3
