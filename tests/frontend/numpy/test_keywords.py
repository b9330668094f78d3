"""The table's parameters, held to NumPy's signatures. None is accepted and then ignored."""

import ast
import dis
import functools
import inspect
import warnings

import numpy as np
import pytest

import tensoregg
from tensoregg.frontend.numpy.functions.table import TABLE, name_of
from tests.frontend.numpy.expressions import EXPRESSIONS, ON_ORDINARY_VALUES, operands
from tests.frontend.numpy.support import Interpreted, assert_like_numpy, assert_same
from tests.frontend.numpy.test_functions import function_of

# Whatever is passed for these, what the table gives is a result that NumPy may give.
WITHOUT_EFFECT = {
    "subok": "no subclass is traced",
    "kind": "every sort is stable",
    "stable": "every sort is stable",
    "sorted": "the order is then unspecified",
    "assume_unique": "a hint",
    "overwrite_input": "a permission",
    "optimize": "a hint",
    "out": "the table stores the result there",
}
TRIALS = {
    "order": ["'C'", "'F'", "'A'", "'K'", "'f'", "None", "'Z'"],
    "dtype": ["np.float32", "np.uint8"],
    "casting": ["'no'", "'unsafe'"],
    "copy": ["True", "False", "None"],
}
ENTRIES = [entry for entry in TABLE.values() if callable(entry.function)]


def parameters_of(function):
    try:
        return inspect.signature(function).parameters
    except ValueError:  # an older NumPy has none for what is written in C
        return {}


def test_every_parameter_is_read():
    ignored = []
    for entry in TABLE.values():
        code = entry.implementation.__code__
        loads = [x.argval for x in dis.get_instructions(code) if "LOAD_" in x.opname]
        read = {name for x in loads for name in (x if isinstance(x, tuple) else [x])}
        unread = entry.signature.parameters.keys() - read - WITHOUT_EFFECT.keys()
        ignored += [f"{name_of(entry.function)}({name})" for name in unread - {*code.co_cellvars}]
    assert ignored == []


def test_optional_parameters_have_numpys_places_and_defaults():
    wrong = []
    for entry in ENTRIES:
        theirs, ours = parameters_of(entry.function), entry.signature.parameters
        for place, (name, parameter) in enumerate(ours.items()):
            if name in theirs and (numpys := theirs[name]).default is not parameter.empty:
                are_positional = parameter.kind is numpys.kind is numpys.POSITIONAL_OR_KEYWORD
                is_moved = are_positional and [*theirs].index(name) != place
                is_unset = any(
                    x is None or x is np._NoValue for x in (numpys.default, parameter.default)
                )
                if is_moved or (not is_unset and parameter.default != numpys.default):
                    wrong.append(f"{name_of(entry.function)}({name})")
    assert wrong == []


@functools.cache
def calls():
    """For each function, its first call in the expressions that is given an array."""
    found = {}
    more = [
        "np.add(a, v), np.exp(a), np.array([a, b]), np.asarray(a), np.zeros_like(a, shape=(2, 3))"
    ]
    for text in EXPRESSIONS + ON_ORDINARY_VALUES + more:
        tree = ast.parse(text, mode="eval").body
        for call in tree.elts if isinstance(tree, ast.Tuple) else [tree]:
            if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute):
                name = ast.unparse(call.func)
                function = (
                    eval(name)
                    if name.startswith("np.") and "(" not in name
                    else getattr(np.ndarray, call.func.attr, None)
                )
                if function in TABLE or text in more:
                    found.setdefault((function, text in more), call)
    return [(function, call) for (function, _), call in found.items()]


def observed(result, first):
    """With what else a function can tell of it."""
    if not isinstance(result, np.ndarray):
        return result
    if result.flags.writeable and result.size:
        result[(0,) * result.ndim] = 1  # which shows in the argument if it is a view
    return result, result.flags.c_contiguous, result.flags.f_contiguous, first


def outcome(function, args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*(x.copy("K") if isinstance(x, np.ndarray) else x for x in args))
    except (TypeError, ValueError, tensoregg.UnsupportedError) as error:
        return error


def fault_in(text, arrays, *, with_layout):
    function, args = function_of(text, arrays)

    def watched(*args):
        return observed(function(*args), args[0]) if with_layout and args else function(*args)

    want, got = outcome(watched, args), outcome(Interpreted(watched), args)
    if isinstance(got, tensoregg.UnsupportedError):
        return None
    if isinstance(want, Exception) or isinstance(got, Exception):
        is_alike = isinstance(want, Exception) and isinstance(got, Exception)
        return None if is_alike else f"{text}: {got!r:.60}, expected {want!r:.60}"
    try:
        assert_same(got, want)
    except AssertionError as error:
        return f"{text}: {str(error).strip():.80}"
    return None


@pytest.mark.parametrize("keyword", TRIALS)
@pytest.mark.parametrize(("dtype", "order"), [("float64", "F"), ("int16", "C")])
def test_a_keyword_does_what_it_does_in_numpy(keyword, dtype, order):
    arrays = operands(np.random.default_rng(0), dtype, special=False)
    arrays |= {
        k: np.array(abs(x) * 9 + 1, order=order) for k, x in arrays.items() if k not in "mkif"
    }
    faults, tried = [], 0
    for function, call in calls():
        theirs = parameters_of(function)
        if keyword in theirs and [*theirs].index(keyword) >= len(call.args):
            others = [ast.unparse(x) for x in call.keywords if x.arg != keyword]
            given = ", ".join([*map(ast.unparse, call.args), *others])
            extra = ", dtype=np.float32" * (
                keyword == "casting"
                and "dtype" in theirs
                and "astype" not in ast.unparse(call.func)
            )
            for value in TRIALS[keyword]:
                text = (
                    f"{ast.unparse(call.func)}({given}{', ' * bool(given)}{keyword}={value}{extra})"
                )
                faults.append(fault_in(text, arrays, with_layout=keyword in ("order", "copy")))
                tried += 1
    assert tried
    assert "\n".join(filter(None, faults)) == ""


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: np.array(x, copy=np._CopyMode.IF_NEEDED) is x, np.ones(2)),
        (lambda x: np.array(x, copy=np._CopyMode.ALWAYS) is x, np.ones(2)),
        (lambda x: np.clip(x, np.float64(0), np.float64(1), dtype=np.float32), np.ones(2)),
        (lambda x: (np.quantile(x, 1), np.nanquantile(x, [0, 1])), np.array([3, 2**62 + 1])),
        (lambda x: np.mean(x, dtype=np.uint8), np.array([200, 100], np.uint8)),
        (
            lambda x: (np.logspace(0, 2, 3, base=x), np.logspace(x, 2, 2, base=x, axis=1)),
            np.arange(2.0, 5),
        ),
        (
            lambda x: np.isin(x, np.arange(20, dtype="u8") + 2**62),
            np.array([2**62 + 5, 2**62 + 99, -1]),
        ),
        (
            lambda x: np.isin(x, np.arange(20) + 2**62),
            np.array([2**62 + 1, 2**62 - 1, 2**62 + 99], "u8"),
        ),
        (lambda x: np.subtract.at(x, [0, 1, 1], np.array([3, 4, 5], "u1")), np.full(2, 100)),
        (lambda x: np.subtract.at(x, [0, 1], np.array([-128, 1], "i1")), np.full(2, 0.5)),
        (lambda x: np.subtract.at(x, [0, 0], [True, True]), np.full(2, 100)),
    ],
)
def test_an_unusual_argument_gives_numpys_result(function, argument):
    assert_like_numpy(function, argument)
