"""`to_numpy` and `to_onnx`: NumPy and ONNX Runtime run what they give."""

import numpy as np
import onnx
import pytest

import tensoregg
from tensoregg.export.numpy.source import source_of
from tensoregg.export.onnx.model import model_of
from tensoregg.export.portable import channels_first
from tensoregg.ir.interpreter import interpret
from tests.frontend.onnx.support import by_runtime, floats, parsed
from tests.soundness import looping
from tests.soundness.oracle import Oracle
from tests.soundness.programs import random_program


def function_in(source):
    exec(source, names := {})
    return names["program"]


def as_list(results):
    return list(results) if isinstance(results, tuple) else [results]


@pytest.mark.parametrize("first", [0, 80, 120])
def test_the_source_of_a_random_program_computes_it(first):
    for seed in range(first, first + 40):
        (call,) = random_program(seed).calls
        source = source_of(channels_first(call.graph), ()).module
        with np.errstate(all="ignore"):
            results = as_list(function_in(source)(*(x.copy() for x in call.arguments)))
        oracle = Oracle(call.graph.outputs, call.inputs, "default")
        for term, result in zip(call.graph.outputs, results, strict=True):
            assert (np.shape(result), np.asarray(result).dtype) == (term.shape, term.dtype), source
            assert not oracle.complaint(term, np.asarray(result), zero_signs=False), (seed, source)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_run_in_numpy_and_in_onnx_runtime(seed):
    graph, numbers = looping.program([seed], False), np.random.default_rng(seed)
    arguments = [np.array(numbers.integers(-99, 99, x.shape)) for x in graph.inputs]
    expected, given = interpret(graph, arguments), [x.copy() for x in arguments]
    with np.errstate(all="ignore"):
        results = function_in(source_of(graph, ()).module)(*given)
    np.testing.assert_equal(as_list(results), expected)
    np.testing.assert_equal(given, arguments)
    model = model_of(graph, [f"y{i}" for i in range(len(expected))])
    feed = {x.name: array for x, array in zip(model.graph.input, arguments, strict=True)}
    np.testing.assert_equal(list(by_runtime(model, feed)), expected)


def scores(a, b, v):
    z = (a @ b - b @ a) @ v
    return np.exp(z - z.max()) / np.exp(z - z.max()).sum(), np.sort(z)[::-1][1:] * 2


def test_the_optimized_program_is_what_is_given_and_its_sizes_stay_open():
    shapes = {"a": ("n", "n"), "b": ("n", "n"), "v": ("n",)}
    program = tensoregg.compile(scores, floats(64, 64), floats(64, 64), floats(64), shapes=shapes)
    source, model = program.to_numpy(), program.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    assert "a @ b" not in source
    assert "As NumPy:\n  def program(a, b, v):" in program.explain()
    feed = {"a": floats(9, 9), "b": floats(9, 9, seed=1), "v": floats(9, seed=2)}
    for results in function_in(source)(**feed), by_runtime(model, feed):
        for result, expected in zip(results, scores(**feed), strict=True):
            np.testing.assert_allclose(result, expected, atol=1e-4)


def test_a_jitted_function_gives_its_latest_variant_with_its_checks():
    @tensoregg.jit
    def inverse(x, scale):
        if not (x > 0).all():
            raise ValueError("it must be positive")
        return np.log(np.exp(scale / x))

    inverse(x := abs(floats(4096)) + 1, 2.0)
    function = function_in(inverse.to_numpy())
    np.testing.assert_allclose(function(x=x, scale=3.0), 3 / x, rtol=1e-5)
    with pytest.raises(ValueError, match="it must be positive"):
        function(x=-x, scale=3.0)
    assert 'With precision="fast":\n  An estimated' in inverse.explain()


def test_both_refuse_the_sizes_that_the_program_would():
    text = """(float[n] x, int64[1] k) => (y, z) {
        head = Slice(x, zero, three)  y = ReduceMean(head)  z, places = TopK(x, k)
    }"""
    model = parsed(text, zero=np.array([0]), three=np.array([3]))
    program = tensoregg.compile(model)
    function, model = function_in(program.to_numpy()), program.to_onnx()
    y, z = function(np.float32([1, 2, 6, 9]), np.array([2]))
    assert (y.tolist(), z.tolist()) == ([3], [9, 6])
    with pytest.raises(ValueError, match="needs n >= 3"):
        function(floats(2), np.array([2]))
    with pytest.raises(ValueError, match="this program needs"):
        function(floats(4), np.array([5]))
    assert by_runtime(model, {"x": np.float32([1, 2, 6]), "k": np.array([0])})[0].tolist() == [3]
    with pytest.raises(Exception, match="needs n >= 3"):
        by_runtime(model, {"x": floats(2), "k": np.array([2])})
