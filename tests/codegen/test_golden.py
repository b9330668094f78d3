"""The C of a few small programs, kept to be read. UPDATE_GOLDEN=1 rewrites the files."""

import os
from pathlib import Path

import pytest

from tensoregg.codegen.emit.entry import TEAM_HEADERS
from tensoregg.codegen.emit.support import header
from tensoregg.codegen.generate import generate
from tensoregg.ir import Fn, apply, build
from tensoregg.machine.target import Target
from tests.codegen.support import check, given, graph_of, weights

TARGET = Target("portable", 16, 16)


def dense_layer():
    return build.maximum(given("x", 8, 32) @ weights(32, 8) + weights(8), 0)


def softmax():
    x = given("x", 256, 64)
    e = apply(Fn.EXP, x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


@pytest.mark.parametrize("program", [dense_layer, softmax])
def test_the_generated_kernels_are_the_ones_on_file_and_are_right(program):
    text = generate(graph_of(program()), TARGET, 2, "default").source.text
    kernels = text[text.index("\n// float32[") + 1 :]
    kernels = kernels.replace("\n".join(map(header, ["clock.h", *TEAM_HEADERS])), "")
    path = Path(__file__).with_name("golden") / f"{program.__name__}.c"
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(kernels)
    assert kernels == path.read_text()
    check(program(), target="portable")
