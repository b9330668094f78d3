"""A model's file that the cache has seen is not read again, unless it has changed."""

import os
import shutil

import numpy as np
import onnx
import pytest

import tensoregg
from tensoregg.errors import ModelError
from tensoregg.ir.interpreter import interpret
from tensoregg.machine.target import Target
from tensoregg.programs import apart, remembered
from tests.frontend.onnx.support import floats, parsed

X, W, B = floats(2, 300), floats(300, 60, seed=1), floats(60, seed=2)


@pytest.fixture(params=[False, True], ids=["inner weights", "external data"])
def write(request, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(remembered, "SETTLING_NS", -(10**9))

    def write(w):
        text = "(float[n, 300] x) => (float[n, 60] y) { p = MatMul(x, w) y = Add(p, b) }"
        (tmp_path / "data").unlink(missing_ok=True)
        path = tmp_path / "model.onnx"
        model = parsed(text, w=w, b=B)
        onnx.save(model, path, save_as_external_data=request.param, location="data")
        return path

    return write


def compiled(path, **options):
    return tensoregg.compile(path, shapes={"n": 2}, rules=[], target="portable", **options)


def check(program, w):
    np.testing.assert_allclose(program(X), X @ w + B, atol=1e-3)


def test_a_second_program_reads_no_model_and_outlives_it_and_the_cache(write, monkeypatch):
    check(compiled(path := write(W)), W)
    with monkeypatch.context() as patch:
        patch.setattr("tensoregg.frontend.onnx.reader.model_of", None)
        patch.setattr(remembered, "general", None)
        program = compiled(path)
    check(program, W)
    write(-W)
    shutil.rmtree(path.with_name("cache"))
    program.save(saved := path.with_name("saved.tegg"))
    check(tensoregg.load(saved, target="portable"), W)


def test_other_shapes_are_imported_from_the_copy(write, monkeypatch):
    path = write(W)
    first = remembered.origin_of(path).general({"x": (3, 300)}).graph
    monkeypatch.setattr("tensoregg.frontend.onnx.files.opened", None)
    assert remembered.origin_of(path).general({"x": (3, 300)}).graph == first
    graph = remembered.origin_of(path).general({"x": (2, 300)}).graph
    np.testing.assert_allclose(interpret(graph, [X])[0], X @ W + B, atol=1e-3)


def test_one_changed_weight_is_seen(write):
    changed = W.copy()
    changed[-7, 3] += 100
    for w in W, changed, changed:
        path = write(w)
        for _ in range(2):
            graph = remembered.origin_of(path).general({"x": (2, 300)}).graph
            np.testing.assert_allclose(interpret(graph, [X])[0], X @ w + B, atol=1e-3)


@pytest.mark.parametrize("write", [True], indirect=True)
def test_external_data_that_changes_or_goes_is_noticed(write):
    data = (path := write(W)).with_name("data")
    for w in W, -W:
        data.unlink()
        data.write_bytes(w.tobytes())
        graph = remembered.origin_of(path).general({"x": (2, 300)}).graph
        np.testing.assert_allclose(interpret(graph, [X])[0], X @ w + B, atol=1e-3)
    data.unlink()
    with pytest.raises(ModelError, match="does not exist"):
        compiled(path)


def test_a_file_that_has_just_changed_is_not_remembered(write, monkeypatch):
    monkeypatch.setattr(remembered, "SETTLING_NS", 10**12)
    remembered.origin_of(path := write(W)).general({"x": (2, 300)})
    assert not [*path.with_name("cache").glob("*/*")]


@pytest.mark.parametrize("write", [False], indirect=True)
def test_a_large_model_is_compiled_by_another_process(write, monkeypatch):
    monkeypatch.setattr(apart, "MIN_TERMS", 0)
    monkeypatch.setattr("tensoregg.driver.pipeline.optimize", None)
    monkeypatch.setattr("tensoregg.driver.pipeline.generated_for", None)
    # For this CPU the other process would measure speeds, which the tests replace.
    target = "avx2" if Target.named("neon").runs_here else "neon"
    assert "matmul" in tensoregg.compile(write(W), rules=[], target=target).kernels[0].operators


@pytest.mark.parametrize("write", [False], indirect=True)
def test_a_path_that_cannot_be_sent_to_another_process_is_compiled_here(write, monkeypatch):
    monkeypatch.setattr(apart, "MIN_TERMS", 0)
    (entry,) = (x for x in os.scandir(write(W).parent) if x.name == "model.onnx")
    check(compiled(entry), W)
