import subprocess
import sys

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.rules import Tensor, rule

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)


def scaled(x):
    return np.maximum(x * 2, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads must be"),
        ({"threads": 1.5}, "threads must be"),
        ({"precision": "high"}, "precision must be one of"),
        ({"limits": 5}, "tensoregg.Limits"),
        ({"target": "gpu"}, "no target 'gpu'"),
        ({"thread": 2}, "no option 'thread'"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(tensoregg.Error, match=message):
        tensoregg.jit(**options)


def test_what_is_no_program_is_refused():
    with pytest.raises(tensoregg.Error, match="cannot compile a ndarray"):
        tensoregg.compile(X)
    with pytest.raises(tensoregg.Error, match="only a function takes example arguments"):
        tensoregg.compile("model.onnx", X)
    with pytest.raises(tensoregg.Error, match="no option 'shape' for a model"):
        tensoregg.compile("model.onnx", shape={})


def test_a_missing_compiler_is_an_error_that_says_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(tensoregg.Error, match=r"no-such-compiler.*Install gcc or clang"):
        tensoregg.compile(scaled, X)


def test_a_program_shows_its_c_its_kernels_and_its_rules():
    a, b, c = (np.ones(shape, np.float32) for shape in [(200, 100), (100, 200), (200, 3)])
    program = tensoregg.compile(lambda a, b, c: a @ b @ c, a, b, c)
    np.testing.assert_allclose(program(a, b, c), a @ b @ c)
    assert all(f"KERNEL {kernel.name}(" in program.c_source for kernel in program.kernels)
    (fired, *_) = tensoregg.optimize(lambda a, b, c: a @ b @ c, a, b, c).report.rules
    assert fired in program.explain()


def test_a_second_compile_comes_from_the_cache(monkeypatch):
    first = tensoregg.compile(scaled, X)
    monkeypatch.setattr(pipeline, "optimize", None)
    monkeypatch.setattr("tensoregg.codegen.generate.generate", None)
    second = tensoregg.compile(scaled, X)
    assert second.kernels == first.kernels
    np.testing.assert_array_equal(second(X), scaled(X))


def test_the_cache_does_not_mistake_one_rule_for_another_of_its_name():
    def compiled_with(factor):
        @rule(numerics="finite")
        def deliberately_wrong(x: Tensor):
            return x**x, lambda: x * factor

        return tensoregg.compile(lambda x: x**x, X, rules=[deliberately_wrong], precision="fast")

    for factor in (2, 3):
        np.testing.assert_array_equal(compiled_with(factor)(X), X * factor)


def test_importing_tensoregg_imports_nothing_heavy():
    heavy = "{'egglog', 'onnx', 'networkx', 'highspy', 'torch'}"
    script = f"import sys, tensoregg; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_an_expression_without_indices_is_not_taken_for_a_path():
    with pytest.raises(tensoregg.Error, match=r"y = a \+ a"):
        tensoregg.compile("y = a + a", a=np.ones(3))


@pytest.mark.parametrize("name", ["target", "precision", "threads", "rules"])
def test_an_array_under_an_options_name_is_explained(name):
    with pytest.raises(tensoregg.Error, match=f"'{name}' is the name of an option"):
        tensoregg.compile(lambda x, **rest: x - rest[name], X, **{name: X})


def test_a_decorator_keeps_rules_that_a_generator_gave():
    decorate = tensoregg.jit(rules=(rule for rule in tensoregg.rules.DEFAULT))
    rescaled = decorate(lambda x: x * 3 * 5)
    np.testing.assert_allclose(rescaled(X), X * 15, rtol=1e-6)
    assert "led to the result" in rescaled.explain("merge_scales")
