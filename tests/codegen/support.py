"""Compiles graphs, and holds the results to NumPy's."""

import numpy as np

from tensoregg.codegen.lower.legalize import legalize
from tensoregg.codegen.lower.stages import lower
from tensoregg.codegen.schedule.kernels import schedule
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Graph, build, ops, postorder
from tensoregg.ir.interpreter import interpret
from tests.codegen.invariants import validate

TOLERANCE = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}

RULES = []
"""None, unless a test uses the fixture `with_and_without_rules`."""


def given(name, *shape, dtype="float32"):
    return build.placeholder(name, dtype, shape)


def random_array(shape, dtype="float32", seed=0):
    rng, dtype = np.random.default_rng([seed, *shape]), np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    return np.asarray(values > 0 if dtype.kind == "b" else values, dtype)


def weights(*shape, dtype="float32"):
    return build.constant(random_array(shape, dtype, seed=99))


def graph_of(*outputs):
    inputs = [term for term in postorder(outputs) if isinstance(term.op, ops.Input)]
    return Graph(tuple(sorted(inputs, key=lambda term: term.op.name)), outputs)


def arguments_for(graph):
    return [random_array(x.shape, x.dtype, seed) for seed, x in enumerate(graph.inputs)]


def kernels_of(graph, machine):
    return list(schedule(lower(legalize(graph).graph, machine, "default"), machine))


def compiled(*outputs, threads=2, **options):
    options = Options.of(rules=RULES, threads=threads, **options)
    program = pipeline.build(graph_of(*outputs), options)
    for kernel in kernels_of(program.best, options.machine):
        validate(kernel.routine, options.machine)
    return program


def check(*outputs, arguments=None, **options):
    """Compiles `outputs`, asserts that they are what NumPy computes, and returns the program."""
    program = compiled(*outputs, **options)
    arguments = arguments or arguments_for(program.graph)
    results = zip(program.call(*arguments), interpret(program.graph, arguments), strict=True)
    for i, (got, want) in enumerate(results):
        assert_close(got, want, f"output {i}")
    return program


def assert_close(got, want, label=""):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), label
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want, label)
        return
    tolerance = TOLERANCE[want.dtype.name]
    scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    np.testing.assert_allclose(got, want, tolerance, tolerance * scale, err_msg=label)
