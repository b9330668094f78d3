import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tensoregg.cli import main
from tensoregg.profiling import profiler

LAYERS = """
import numpy as np

print("noise from the user's file")

def scaled(x, target, axis=0):
    return (x * target).sum(axis)

def broken(x):
    raise KeyError("missing")

def unsupported(x):
    return np.packbits(x)
"""


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capsys):
    """Runs a command line, given as one string or as its words."""

    def run(*words):
        status = main(words[0].split() if len(words) == 1 else words)
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture
def write_model():
    def write(path, given="x", made="y"):
        """made = relu(given)², over [batch, 4]."""
        nodes = [
            helper.make_node("Relu", [given], ["r"], name=given),
            helper.make_node("Mul", ["r", "r"], [made], name=made),
        ]
        ends = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", 4])]
            for name in (given, made)
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(
            helper.make_model(helper.make_graph(nodes, given, *ends), opset_imports=opsets), path
        )

    return write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, write_model):
    """The working folder, with model.onnx, layers.py and x.npy in it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(profiler, "MAX_RUNS", 3)
    write_model("model.onnx")
    Path("layers.py").write_text(LAYERS)
    np.save("x.npy", np.random.default_rng(0).standard_normal((3, 4), np.float32))
