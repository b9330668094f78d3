"""Sorts, partitions and arg-reductions, at lengths on both sides of every change of method."""

import numpy as np
import pytest

from tensoregg.ir import Fn, build
from tensoregg.ir.dims import Symbol
from tests.codegen.support import check, compiled, given, kernels_of, random_array

n = Symbol("n", hint=1000).dim
LENGTHS = [*range(1, 20), 31, 33, 64, 65, 127, 129, 256, 257, 700, 5000, 40_000]


def rows(length, dtype):
    """Distinct, tied, nearly tied, rising, falling, all alike, and with the special floats."""
    x = random_array((length,), dtype)
    bits = np.dtype(f"u{x.itemsize}")
    near = (x[0].view(bits) ^ (np.arange(length)[::-1] % 77).astype(bits)).view(x.dtype)
    found = [x, np.resize(x[:5], length), near, np.sort(x), np.sort(x)[::-1], x[:1].repeat(length)]
    for special in [-0.0, 0.0], [np.nan, np.inf, -np.nan, -np.inf, 0.0, -0.0]:
        found.append(x.copy())
        if x.dtype.kind == "f":
            found[-1][1::3] = np.resize(special, found[-1][1::3].size)
    return np.stack(found)


def assert_same_bits(got, want):
    assert got.dtype == want.dtype and got.tobytes() == want.tobytes()


@pytest.mark.parametrize(("dtype", "target"), [("float64", None), ("float32", "portable")])
def test_sorts_are_stable_and_partitions_agree_with_them(dtype, target):
    x, k = given("x", 8, n, dtype=dtype), n // 3
    sorts = (build.sort(x, 1, positions=p) for p in (False, True))
    parts = (build.partition(x, 1, [(k, k + 1), (n - 1, n)], positions=p) for p in (False, True))
    program = compiled(*sorts, *parts, target=target)
    assert program.call(np.ones((8, 0), dtype))[0].size == 0
    for length in LENGTHS:
        values = rows(length, dtype)
        keys, order, parted, places = program.call(values)
        assert_same_bits(order, np.argsort(values, kind="stable"))
        assert_same_bits(keys, np.take_along_axis(values, order, 1))
        for side in np.s_[:, : length // 3], np.s_[:, length // 3, None], np.s_[:, -1:], np.s_[:]:
            assert_same_bits(np.sort(places[side]), np.sort(order[side]))
            assert_same_bits(*(np.sort(y[side].view(f"u{y.itemsize}")) for y in (parted, keys)))


def test_narrow_and_unsigned_keys_sort_along_any_axis():
    xs = [given(dtype, 3, 13, dtype=dtype) for dtype in ("bool", "int8", "uint32", "float16")]
    check(*(build.sort(x, axis, positions=bool(axis)) for x in xs for axis in (0, 1)))


@pytest.mark.parametrize(
    ("dtype", "length", "target"),
    [("int8", 2049, None), ("uint8", 2048, "portable"), ("int16", 2**18 + 3, None)],
)
def test_long_rows_of_narrow_integers_are_counted(dtype, length, target):
    x, values = given("x", 8, length, dtype=dtype), rows(length, dtype)
    values[6, :2] = np.iinfo(dtype).max, np.iinfo(dtype).min
    program = compiled(*(build.sort(x, 1, positions=p) for p in (False, True)), target=target)
    keys, order = program.call(values)
    assert "sort_by_counting" in program.c_source
    assert_same_bits(keys, np.sort(values))
    assert_same_bits(order, np.argsort(values, kind="stable"))


def test_a_sort_that_is_only_sliced_puts_only_those_places_in_order():
    ranked = build.sort(given("x", 2, 900, dtype="int32"), 1)
    program = check(ranked[:, 449] + ranked[:, 450], ranked[:, :-4:-1])
    nests = (nest for k in kernels_of(program.best, program.options.machine) for nest in k.nests)
    (sort,) = (nest for nest in nests if nest.kind == "sort")
    assert sorted(sort.wanted) == [(449, 450), (450, 451), (897, 900)]


def test_sorts_that_become_alike_each_keep_the_places_that_they_are_read_at():
    x = given("x", 900, 5, dtype="int32")
    columns = build.partition(x, 1, [(3, 4)])[:, 3], build.sort(x, 1)[:, 3]
    check(build.sort(columns[0], 0)[0], build.sort(columns[1], 0)[-1])


@pytest.mark.parametrize(("dtype", "target"), [("float32", None), ("int8", "portable")])
def test_arg_reductions_of_long_rows_find_the_first_extreme_or_the_first_nan(dtype, target):
    x, y = given("x", 8, n, dtype=dtype), given("y", Symbol("m", hint=10**6).dim, dtype=dtype)
    found = (build.arg_reduce(fn, z, -1) for z in (x, y) for fn in (Fn.MAX, Fn.MIN))
    program = compiled(*found, target=target)
    for length in (*LENGTHS, 2**16, 2**17 + 1):
        values = rows(length, dtype)
        for row in values:
            wanted = (find(z, -1) for z in (values, row) for find in (np.argmax, np.argmin))
            assert list(map(np.ndarray.tolist, program.call(values, row))) == [
                positions.tolist() for positions in wanted
            ]
