"""Index expressions imported, optimized, and run by the interpreter."""

import numpy as np

from tensoregg.frontend.index import import_expression
from tensoregg.ir import TensorType
from tests.support import interpret_optimized


def whole_numbers(*shape, dtype="float32", seed=0):
    """Small enough that their sums of products are exact, in any order."""
    return np.random.default_rng((seed, *shape)).integers(-4, 5, shape).astype(dtype)


def imported(text, extra_outputs=(), **arrays):
    types = {name: TensorType.of(array) for name, array in arrays.items()}
    return import_expression(text, types, extra_outputs)


def result(text, run=interpret_optimized, /, **arrays):
    program = imported(text, **arrays)
    (output,) = run(program.graph, [arrays[name] for name in program.input_names])
    return output


def operators(text, **arrays):
    return {type(term.op) for term in imported(text, **arrays).graph.terms}


def assert_same(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
