import numpy as np
import pytest

from tensoregg.ir import Fn, TensorType, apply
from tensoregg.ir.build import constant
from tensoregg.ir.dtypes import DTYPES
from tensoregg.ir.interpreter import value_of


def mapped(fn, dtype, *operands):
    return value_of(apply(fn, *(constant(x, dtype) for x in operands))).tolist()


@pytest.mark.parametrize("fn", [fn for fn in Fn if fn is not Fn.WHERE], ids=repr)
def test_a_function_gives_the_type_that_it_promises(fn):
    for dtype in (dtype for dtype in DTYPES if dtype.kind in fn.kinds):
        for shape in [(), (0,), (2, 3)]:
            term = apply(fn, *[constant(np.ones(shape, dtype))] * fn.arity)
            assert TensorType.of(value_of(term)) == term.type


@pytest.mark.parametrize(
    ("fn", "want"),
    [
        (Fn.FLOOR_DIV, [-4, -4, 0, -128]),
        (Fn.MOD, [1, -1, 0, 0]),
        (Fn.TRUNC_DIV, [-3, -3, 0, -128]),
        (Fn.FMOD, [-1, 1, 0, 0]),
    ],
)
def test_integer_division_never_traps(fn, want):
    assert mapped(fn, "int8", [-7, 7, 5, -128], [2, -2, 0, -1]) == want


def test_an_overlong_shift_shifts_every_bit_out():
    assert mapped(Fn.SHL, "int8", [1, 1, 1], [7, 8, -1]) == [-128, 0, 0]
    assert mapped(Fn.SHR, "int8", [-64, 64, -64], [8, 8, -1]) == [-1, 0, -1]


def test_an_integer_to_a_negative_power_truncates():
    assert mapped(Fn.POW, "int32", [2, 1, -1, -1, 3], [-1, -5, -3, -2, 4]) == [0, 1, -1, 1, 81]


def test_a_broadcast_exponent_of_a_half_is_not_a_square_root():
    assert mapped(Fn.POW, "float32", [-np.inf, 4], 0.5) == [np.inf, 2]


@pytest.mark.parametrize("fn", [Fn.MAX, Fn.MIN])
def test_max_and_min_keep_a_nan_on_either_side(fn):
    assert np.isnan(mapped(fn, "float32", [np.nan, 1], [1, np.nan])).all()


@pytest.mark.parametrize(
    ("value", "dtype", "want"),
    [
        (-1.9, "int32", -1),
        (300.0, "uint8", 44),
        (-1.0, "uint32", 2**32 - 1),
        (np.nan, "int32", -(2**31)),
        (np.inf, "int64", -(2**63)),
        (1e10, "int16", 0),
        (1.5 * 2**63, "uint64", 3 * 2**62),
        (np.nan, "bool", True),
    ],
)
def test_a_float_becomes_the_same_integer_on_every_machine(value, dtype, want):
    assert value_of(constant(value).astype(dtype)).item() == want
