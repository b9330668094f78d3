"""A new user's first steps, as the README gives them."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx

from benchmarks.networks import Builder
from tensoregg.cli import main

ROOT = Path(__file__).parent.parent


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```$"
    return re.findall(pattern, (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)


def test_the_readme_takes_a_model_from_a_file_to_standalone_c(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    builder = Builder()
    features = builder.conv_norm("image", 3, 8, 3, 2)
    model = builder.model((1, 3, 224, 224), builder.classifier(features, 8))
    model.graph.input[0].name = "image"
    onnx.save(model, "model.onnx")
    names = {"__name__": "readme"}
    exec("\n".join(blocks("python")), names)
    x, w, a, b = (names[name] for name in "xwab")
    np.testing.assert_allclose(names["y"], x @ w + 0.5 * (x @ a @ b), rtol=1e-4)
    assert "matmul(x, %" in capsys.readouterr().out
    for line in blocks("sh")[-1].splitlines():
        assert not main(shlex.split(line)[1:])
    assert {"model.tegg", "model_c", "report.html"} <= {path.name for path in tmp_path.iterdir()}
