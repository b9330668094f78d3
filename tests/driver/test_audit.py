"""`program.audit`: the error on given data, and where it comes from."""

import numpy as np
import pytest

import tensoregg
from tensoregg import nn
from tensoregg.driver import pipeline
from tensoregg.driver.audit import audit
from tensoregg.driver.options import Options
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
