"""`program.audit`: the error on given data, and where it comes from."""

import math

import numpy as np
import pytest

import tensoregg
from tensoregg import nn
from tensoregg.driver import pipeline
from tensoregg.driver.audit import audit
from tensoregg.driver.options import Options
from tensoregg.frontend import quantized
from tensoregg.ir import Graph, build
from tensoregg.ir.scopes import Scope

rng = np.random.default_rng(0)


def test_it_names_winograd_for_an_outlier_and_its_advice_works():
    w, image = (rng.standard_normal(shape, "f4") for shape in [(32, 32, 3, 3), (1, 32, 16, 16)])
    program = tensoregg.compile(lambda x: nn.conv(x, w, padding=1), image, threads=1)
    assert not program.audit(image).loses_digits
    image[0, 0, 5, 5] = 1e8
    found = program.audit(image)
    assert found.loses_digits
    assert found.rules
    assert all(name.startswith("winograd") and name in str(found) for name in found.rules)
    rules = eval(found.option.removeprefix("rules="))
    safe = tensoregg.compile(lambda x: nn.conv(x, w, padding=1), image, threads=1, rules=rules)
    assert not safe.audit(image).loses_digits


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="no float is wider than float64")
def test_a_loop_in_float64_is_measured_against_a_wider_run():
    x = build.placeholder("x", "f8", [64])
    loop = Scope().loop(20)
    graph = Graph((x,), tuple(loop.close([loop.carry(x) * 1.1 + 0.3])))
    (errors,) = audit(pipeline.build(graph, Options.of(threads=1)), [rng.random(64)]).outputs
    assert 0 < errors.compiled < 1e-14
    assert 0 < errors.written < 1e-14


def test_lapack_and_python_get_their_operands_as_written():
    erf = tensoregg.outside(np.vectorize(math.erf, ["f4"]))
    a, b = rng.standard_normal((40, 40)), rng.random(40, "f4")
    program = tensoregg.compile(lambda a, b: np.linalg.solve(a, erf(b * 3) * a[0]), a, b, threads=1)
    (errors,) = program.audit(a, b).outputs
    assert 0 < errors.compiled < 1e-4


def test_quantized_weights_are_decoded_as_written():
    x, codes = build.placeholder("x", "f4", [2, 32]), rng.integers(16, size=(8, 32), dtype="u1")
    scales, zeros = build.constant(rng.random((8, 1), "f4")), build.constant(np.ones((8, 1), "u1"))
    w = quantized.Matrix.of(quantized.packed(build.constant(codes), 4), scales, zeros, 4)
    program = pipeline.build(Graph((x,), (x @ w.values,)), Options.of(threads=1))
    (errors,) = audit(program, [rng.random((2, 32), "f4")]).outputs
    assert 0 < errors.compiled < 1e-6


def test_a_program_that_draws_random_numbers_is_refused():
    noise, x = tensoregg.outside(lambda x: x + rng.random(4)), np.ones(4)
    with pytest.raises(tensoregg.UnsupportedError, match="another result at each call"):
        tensoregg.compile(lambda x: noise(x * 3), x, threads=1).audit(x)
