import ml_dtypes
import numpy as np
import pytest

import tensoregg as te
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Fn, Graph, TensorType, apply, build, dtypes
from tensoregg.ir.interpreter import interpret
from tensoregg.rules import Tensor, exp, rule

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("dtype", [*dtypes.DTYPES, np.dtype("U3"), np.dtype(complex)], ids=str)
def test_the_predicates_agree_with_numpy_on_its_own_types(dtype):
    assert dtypes.is_float(dtype) == np.issubdtype(dtype, np.floating)
    assert dtypes.is_integer(dtype) == np.issubdtype(dtype, np.integer)
    assert dtypes.is_signed(dtype) == np.issubdtype(dtype, np.signedinteger)
    assert dtypes.is_unsigned(dtype) == np.issubdtype(dtype, np.unsignedinteger)
    assert dtypes.is_narrow(dtype) == (dtype == np.float16)
    assert dtypes.storage(dtype).itemsize == dtype.itemsize


@pytest.mark.parametrize("dtype", [np.clongdouble, ">f4", "V2", ml_dtypes.float8_e4m3fn], ids=str)
def test_no_term_has_a_type_outside_the_table(dtype):
    with pytest.raises(te.UnsupportedError, match="are not supported"):
        TensorType(np.dtype(dtype), (2,))


def test_terms_of_bfloat16_are_optimized_and_compiled():
    rng = np.random.default_rng(0)
    # Small whole numbers, so that a sum in float32 is exact in any order.
    a, w = (rng.integers(-40, 40, shape).astype(BFLOAT16) for shape in [(5, 37), (37, 19)])
    wide, x = a.astype(np.float32), build.placeholder("x", BFLOAT16, a.shape)
    cases = {
        x / 3 * x + 0.1: a / BFLOAT16.type(3) * a + BFLOAT16.type(0.1),
        apply(Fn.SQRT, apply(Fn.ABS, x)): np.sqrt(abs(a)),
        build.where(x < 0, x, 1.5): np.where(a < 0, a, BFLOAT16.type(1.5)),
        x @ build.constant(w): (wide @ w.astype(np.float32)).astype(BFLOAT16),
        x.sum(1): wide.sum(1).astype(BFLOAT16),
        x.max(0): a.max(0),
        x.astype(np.int8): a.astype(np.int8),
    }
    graph = Graph((x,), tuple(cases))
    for results in (interpret(graph, [a]), pipeline.build(graph, Options.of()).call(a)):
        for got, want in zip(results, cases.values(), strict=True):
            assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())


def test_a_program_that_a_rule_gave_bfloat16_is_saved_and_loaded(tmp_path):
    @rule(numerics="rounding")
    def round_instead(x: Tensor):
        return exp(x), lambda: x.astype(BFLOAT16).astype(x.dtype)

    x = np.arange(6, dtype=np.float32) / 7
    te.compile(lambda x: np.exp(x), x, rules=[round_instead]).save(tmp_path / "program")
    loaded = te.load(tmp_path / "program")
    np.testing.assert_array_equal(loaded(x), x.astype(BFLOAT16).astype(np.float32))


def test_a_function_takes_and_gives_bfloat16(tmp_path):
    def function(x):
        y = np.maximum(x * np.full(3, 1.5, BFLOAT16), x[::-1])
        return y, y.astype(np.float32).sum().astype(BFLOAT16), y[0] * 2

    x = np.array([1.25, -3, 700], BFLOAT16)
    program = te.compile(function, x)
    results = program(x)
    program.save(tmp_path / "saved")
    for got, again, want in zip(results, te.load(tmp_path / "saved")(x), function(x), strict=True):
        assert got.dtype == again.dtype == want.dtype
        np.testing.assert_array_equal([got, again], [want, want])
