import random

import numpy as np
import pytest

from tensoregg.errors import DTypeError, ShapeError
from tensoregg.ir import Term, interpreter, ops, scalar
from tensoregg.ir.build import constant, iota
from tensoregg.rules import as_scalar, compact, peak, value_of
from tensoregg.rules.checker.choices import Choices
from tensoregg.rules.checker.operators import Operators
from tensoregg.rules.dsl.constants import normalized
from tests.rules.support import noise


@pytest.mark.parametrize("seed", range(4))
def test_structure_gives_the_same_values_as_evaluation(seed):
    operators = Operators(Choices(random.Random(seed)), (0, 1, 1, 1, 2, 3, 4))
    for _ in range(100):
        c = noise(*operators.tensor_type().shape)
        for _ in range(6):
            kind = operators.choices.pick([ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice])
            try:
                c = Term(operators.operator(kind, c.type), c) + operators.choices.below(2)
            except (ShapeError, DTypeError):
                continue
        want = interpreter.value_of(c)
        np.testing.assert_array_equal(value_of(c), want, strict=True)
        np.testing.assert_array_equal(interpreter.value_of(normalized(c)), want, strict=True)


def test_a_repeated_vector_is_compact_through_views_and_arithmetic():
    c = (noise(8, 1, 1).broadcast_to((2, 8, 50, 50)) * 2).moveaxis(1, -1).reshape((5000, 8))
    assert compact(c).shape == (1, 8)


@pytest.mark.parametrize(
    "c",
    [
        constant(np.full((300, 300), 2, "float32")),
        constant([2, 2], "int8").astype("float32").broadcast_to((10**6, 10**6, 2)),
        (iota(5) - iota(5) + 2).astype("float32"),
        constant(np.ones((200, 200), "float32")) * 2,
    ],
)
def test_equal_elements_make_a_scalar(c):
    assert as_scalar(c) is scalar(2, "float32", c.shape)


def test_a_vast_computed_constant_is_never_evaluated():
    ramp = iota(10**12).astype("float32")
    assert as_scalar(ramp) is None
    assert peak(ramp * 2) == pytest.approx(2e12)
    assert peak(1 / ramp) == np.inf


def test_one_different_bit_is_no_scalar():
    late = np.zeros(100_000)
    late[-1] = -0.0
    assert as_scalar(constant(late)) is None


def test_the_peak_of_large_weights_is_bounded_without_evaluating_them(monkeypatch):
    w, s = noise(200, 200), noise(200)
    exact = abs(interpreter.value_of(w * s)).max()
    monkeypatch.setattr(ops.Map, "evaluate", None)
    assert exact <= peak(w * s) <= 4 * exact
