"""Saved programs, as generated C. The files in saving/version_1 must load for ever."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.machine.target import Target
from tensoregg.support import cold
from tests.programs.saving.support import model

VERSION_1 = Path(__file__).parents[1] / "version_1"
W = np.arange(6, dtype=np.float32).reshape(3, 2)
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def step(state, dt, *, gain=2):
    state["u"][1:] += dt / 2 * state["u"][:-1]
    return {"y": np.maximum(state["u"] @ W, 0) * gain, "total": float(state["u"].sum())}


@tensoregg.jit
def doubled(x):
    return x * 2


def test_a_function_of_version_1_loads():
    ours, theirs = {"u": X.copy()}, {"u": X.copy()}
    got, want = tensoregg.load(VERSION_1 / "function.tegg")(ours, 0.5), step(theirs, 0.5)
    np.testing.assert_allclose(got["y"], want["y"], 1e-6)
    np.testing.assert_allclose(ours["u"], theirs["u"], 1e-6)
    assert got["total"] == pytest.approx(want["total"])


def test_a_model_of_version_1_loads_and_takes_new_shapes():
    loaded = tensoregg.load(VERSION_1 / "model.tegg")
    for x in (X, X[:2]):
        np.testing.assert_allclose(loaded(x), np.where(x @ W > 0, x @ W, x @ W / 4), 1e-6)


def test_an_expression_of_version_1_loads_on_another_cpu_and_checks_its_indices(monkeypatch):
    monkeypatch.setattr(Target, "host", lambda: Target("portable", 16, 16))
    monkeypatch.setattr(pipeline, "optimize", None)
    loaded = tensoregg.load(VERSION_1 / "expression.tegg")
    assert max(kernel.width for kernel in loaded.kernels) <= 4
    np.testing.assert_array_equal(loaded(table=X, at=np.array([3, 0])), X[[3, 0]])
    with pytest.raises(IndexError, match="index 4"):
        loaded(X, np.array([4, 0]))


def test_loading_needs_no_search_and_no_onnx():
    script = (
        "import sys, tensoregg; from tensoregg.egraph import engine; engine.Engine.run = None\n"
        "program = tensoregg.load(sys.argv[1]); program.run(program.sample_inputs())\n"
        "print(sorted({'onnx', 'egglog', 'networkx', 'highspy'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, VERSION_1 / "model.tegg"]
    assert subprocess.check_output(command, text=True).strip() == "[]"


def test_a_loaded_program_explains_the_search_that_made_it(tmp_path, monkeypatch):
    a, b, c = (np.ones(shape, np.float32) for shape in [(64, 32), (32, 64), (64, 1)])
    program = tensoregg.compile(lambda a, b, c: a @ b @ c, a, b, c)
    original = program.explain()
    program.save(tmp_path / "chain.tegg")
    monkeypatch.setattr(pipeline, "optimize", None)
    monkeypatch.setattr("tensoregg.codegen.generate.generate", None)
    loaded = tensoregg.load(tmp_path / "chain.tegg")
    assert loaded.c_source == program.c_source
    assert loaded.explain().startswith(original.partition("\nAs NumPy")[0])
    assert loaded.explain().draw("after").dot == original.draw("after").dot
    assert "1 application of regroup_products" in loaded.explain("regroup_products")
    assert "No rule named inline_scalar led" in loaded.explain("inline_scalar")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_original_weights_are_not_resident_and_outlive_their_files(tmp_path):
    def resident_beside_the_packed():
        maps = Path("/proc/self/smaps").read_text().split("VmFlags")
        kilobytes = (
            entry.split("Rss:")[1].split()[0]
            for entry in maps
            if " r--s " in entry and ("(deleted)" in entry or "/entry-" in entry)
        )
        return list(map(int, kilobytes))

    w = np.random.default_rng(0).standard_normal((cold.MIN_BYTES // 1024, 256), np.float32)
    source = model(f"g (float[1, {len(w)}] x) => (float[1, 256] y) {{ y = MatMul(x, w) }}", w=w)
    (path := tmp_path / "model.onnx").write_bytes(source.SerializeToString())
    program, x = tensoregg.compile(path, rules=[]), np.ones((1, len(w)), np.float32)
    for _ in range(2):
        path.write_bytes(b"overwritten in place")
        assert set(resident_beside_the_packed()) == {0}
        program.save(path)
        program = tensoregg.load(path)
    np.testing.assert_allclose(program(x), x @ w, atol=1e-3)


def test_a_jitted_function_pickles_by_name_or_with_its_options():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    negated = pickle.loads(pickle.dumps(tensoregg.jit(np.negative, rules=[], target="portable")))
    np.testing.assert_array_equal(negated(X), -X)
    assert max(kernel.width for kernel in negated.kernels) <= 4


def test_a_scripts_jitted_function_goes_through_pickle_and_cloudpickle():
    script = (
        "import pickle, sys, tensoregg; from ray import cloudpickle\n"
        "@tensoregg.jit(rules=[])\ndef f(x, by=3): return x * by\n"
        "assert pickle.loads(pickle.dumps(f)).__name__ == 'f'\n"
        "sys.stdout.buffer.write(cloudpickle.dumps(f))"
    )
    tripled = pickle.loads(subprocess.check_output([sys.executable, "-c", script]))
    np.testing.assert_array_equal(tripled(X), X * 3)
