"""Each function of the table, held to NumPy over dtypes, shapes and special values."""

import ast
import itertools
import random
import warnings

import numpy as np
import pytest
from scipy import special

import tensoregg
from tensoregg.frontend.numpy.functions.table import TABLE, Entry, name_of
from tensoregg.frontend.numpy.functions.ufuncs import UFUNCS
from tensoregg.ir.dtypes import DTYPES
from tests.frontend.numpy.expressions import (
    EXPRESSIONS,
    OF_SIZES,
    ON_ORDINARY_VALUES,
    operands,
    values,
)
from tests.frontend.numpy.support import Interpreted, assert_like_numpy


def function_of(expression, arrays):
    names = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    used = {name: array for name, array in arrays.items() if name in names}
    return eval(f"lambda {', '.join(used)}: ({expression})", {"np": np}), list(used.values())


def numpy_refuses(function, args):
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            function(*(np.copy(x) if isinstance(x, np.ndarray) else x for x in args))
    except (TypeError, ValueError, IndexError, OverflowError):
        return True
    return False


def assert_alike_or_both_refuse(function, *args):
    if numpy_refuses(function, args):
        with pytest.raises(tensoregg.Error):
            Interpreted(function)(*args)
    else:
        assert_like_numpy(function, *args)


def check(expression, dtype, *, special, seed=0):
    rng = np.random.default_rng([seed, *expression.encode()])
    function, args = function_of(expression, operands(rng, dtype, special=special))
    try:
        assert_alike_or_both_refuse(function, *args)
    except BaseException as error:
        error.add_note(f"on {dtype}, {'special' if special else 'ordinary'} values: {args}")
        raise


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_a_function_gives_numpys_result(expression):
    for dtype in DTYPES:
        check(expression, dtype, special=True)
    check(expression, np.float64, special=False)


@pytest.mark.parametrize("expression", ON_ORDINARY_VALUES)
def test_a_composite_function_gives_numpys_result_on_ordinary_values(expression):
    for dtype in ("float64", "float32", "int64", "int16", "uint8"):
        check(expression, dtype, special=False)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_sample_of_the_functions_gives_numpys_results_as_one_compiled_program(dtype):
    arrays, chosen = operands(np.random.default_rng(0), dtype, special=True), []
    for expression in random.Random(dtype).sample(EXPRESSIONS, 40):
        function, args = function_of(expression, arrays)
        if not numpy_refuses(function, args):
            chosen.append(f"({expression})")
    assert len(chosen) > 30
    function, args = function_of(", ".join(chosen), arrays)
    assert_like_numpy(function, *args, traced=tensoregg.jit(function))


@pytest.mark.parametrize("extent", range(1, 30))
def test_many_short_slices_are_ranked_as_in_numpy(extent):
    x = np.random.default_rng(extent).normal(size=(200, extent))
    x[0, 0] = np.nan
    ranks = np.linspace(0, 1, extent)
    assert_like_numpy(lambda x: (np.quantile(x, ranks.tolist(), 1), np.nanmedian(x, 1)), x)


def test_the_expressions_reach_every_function_of_the_table(monkeypatch):
    reached, call = set(), Entry.__call__

    def spy(entry, *args, **kwargs):
        reached.add(entry.function)
        return call(entry, *args, **kwargs)

    monkeypatch.setattr(Entry, "__call__", spy)
    for expression in EXPRESSIONS + ON_ORDINARY_VALUES:
        check(expression, np.float64, special=False)
    traced = Interpreted(eval(f"lambda x: ({OF_SIZES})", {"np": np}))
    for extent in (2, 3):
        traced(np.ones(extent))
    assert sorted(name_of(f) for f in TABLE.keys() - reached if callable(f)) == []


@pytest.mark.parametrize("special_values", [False, True])
def test_scipys_functions_give_scipys_results(special_values):
    def f(x):
        maps = special.erf(x), special.expit(x), special.logit(x), special.xlogy(x, x[::-1])
        return maps, special.logsumexp(x, 1), special.softmax(x, 1), special.log_softmax(x, 1)

    assert_like_numpy(f, values(np.random.default_rng(0), float, (9, 3), special=special_values))


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_gives_numpys_result(ufunc):
    rng = np.random.default_rng(0)
    for dtype in DTYPES:
        shapes = [(12, 8), (8,)][: ufunc.nin]
        arrays = [values(rng, dtype, shape, special=True) for shape in shapes]
        if ufunc is np.ldexp:
            arrays[1] = np.array([0, 1, -3, 20, -140, 1030, -1080, 2**31 - 1], np.int32)
        if ufunc is np.reciprocal and dtype.kind != "f":
            arrays[0][arrays[0] == 0] = 1  # NumPy leaves the integer 1 / 0 to the CPU
        assert_alike_or_both_refuse(lambda *xs: ufunc(*xs), *arrays)


@pytest.mark.parametrize("operator", ["+", "/", "//", "**", "<", "==", "&"])
def test_operands_are_promoted_as_in_numpy(operator):
    rng = np.random.default_rng(0)
    function = eval(f"lambda x, y: (x {operator} y, y {operator} x)")
    arrays = [values(rng, dtype, (6,), special=operator != "**") for dtype in DTYPES]
    scalars = [True, 3, -2, 300, 2**63, 2.5, np.float32(2), np.int64(3), np.array(2, np.uint8)]
    for x, y in [*itertools.combinations(arrays, 2), *itertools.product(arrays, scalars)]:
        if x.dtype != bool or y is not scalars[4]:  # NumPy cannot even compare these
            assert_alike_or_both_refuse(function, x, y)
