import math

import numpy as np
import pytest

from tests.frontend.index.harness import assert_same, imported, result, whole_numbers

X = whole_numbers(3, 4) + np.float32(0.25)
N = whole_numbers(3, 4, dtype="int32", seed=1)
FLAGS = np.int8([[0, 1, 2, 0]] * 3)


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("x[I, J] * 2 - -1", X * 2 + 1),
        ("x[I, J] + n[I, J]", X + N.astype("float32")),
        ("x[I, J].cast(`float16`) * 0.5", X.astype("float16") / 2),
        ("x[I, J].cast('float64') + 0.1", X.astype("float64") + 0.1),
        ("n[I, J] * 0.5", N.astype("float32") / 2),
        ("n[I, J] / 3 + n[I, J] % 3", N // 3 + N % 3),
        ("n[I, J] << 2 >> 1", N * 2),
        ("I * J.val() + J", np.arange(12, dtype="int32").reshape(3, 4)),
        ("x[I, J] + x.val(0) / 2", X + 1.5),
        ("x[I, J] > 0", X > 0),
        ("(x[I, J] > 0) + (n[I, J] != 0)", (X > 0).astype("int32") + (N != 0)),
        ("f[I, J] & ~(x[I, J] < 0)", (FLAGS != 0) & (X >= 0)),
        ("const(1.0).when([n[I, 0] == J], 0)", (N[:, :1] == np.arange(4)).astype("float32")),
        ("x[I, J].when(x[I, J] > 0, const(0).cast(x[I, J].dtype()))", np.maximum(X, 0)),
        ("x[I, J].when([], 0)", X),
        ("n[I, J] + const(1, `int64`)", N + np.int64(1)),
        ("x[I, J].call(`max`, [n[I, J], 1])", np.maximum(X, np.maximum(N, 1), dtype="float32")),
        ("x[I, J].call(`floor`)", np.floor(X).astype("int32")),
        ("x[I, J].call(`rceil`)", np.ceil(X)),
        ("x[I, J].call(`remainder`)", X % 1),
        ("x[I, J].call(`abs`, dtype=`int8`)", abs(X).astype("int8")),
        ("x[I, J] ** 2", X * X),
        ("x[I, J] * (1 / 3)", X * (1 / 3)),
        ("n[I, J] * (const(7) / 2)", N * 3),
        ("x[I, J] * 10 ** -5", X * 1e-5),
        ("x[I, J] * 10 ** 20 + (1 << 70)", X * 1e20 + 2.0**70),
        ("x[I, 6 / 2] + J * 0", X[:, 3:].repeat(4, 1)),
        ("x[I, J].when(other=0, conditions=J < 2)", X * (np.arange(4) < 2)),
    ],
)
def test_operators_and_dtypes(body, want):
    assert_same(result(f"y[I, J] = {body} where I in 3, J in 4", x=X, n=N, f=FLAGS), want)


@pytest.mark.parametrize(
    ("name", "meaning"),
    [
        ("exp", math.exp),
        ("tanh", math.tanh),
        ("rsqrt", lambda x: x**-0.5),
        ("sigmoid", lambda x: 1 / (1 + math.exp(-x))),
        ("normcdf", lambda x: math.erfc(-x / math.sqrt(2)) / 2),
    ],
)
def test_functions_of_integers_are_computed_in_float32(name, meaning):
    got = result(f"y[I] = (I + 1).call(`{name}`) where I in 3")
    np.testing.assert_allclose(got, np.float32([meaning(x) for x in (1, 2, 3)]), 1e-6, strict=True)


@pytest.mark.parametrize("separator", [";", "\n", ";\n"])
def test_statements_build_on_one_another(separator):
    statements = [
        "top[i] >=! x[i, j]",
        "e[i, j] = (x[i, j]\n - top[i]).call(`exp`)",
        "total[i] +=! e[i, j]",
        "y[i, j] = e[i, j] / total[i]",
    ]
    got = result(separator.join(statements) + separator, x=X)
    np.testing.assert_allclose(got, np.exp(X) / np.exp(X).sum(1, keepdims=True), 1e-6)


def test_the_outputs_are_what_no_statement_reads_and_what_is_asked_for():
    text = "t[I] +=! x[I, J]; u[I] = t[I] * 2; v[J] +=! x[I, J]"
    assert imported(text, x=X).output_names == ("u", "v")
    assert imported(text, ["t"], x=X).output_names == ("t", "u", "v")


def test_a_result_that_is_listed_among_the_inputs_is_no_input():
    assert imported("y[I, J] = x[I, J]", x=X, y=X).input_names == ("x",)
    assert imported("x[I, J] = x[I, J] + 1", x=X).input_names == ("x",)


def test_a_scatter_writes_rows_into_a_copy():
    rows, updates, want = np.int32([2, 0]), whole_numbers(2, 4), X.copy()
    want[rows] = updates
    assert_same(result("x[r[B], J] =. u[B, J]", x=X, r=rows, u=updates), want)


def test_a_scatter_combines_the_values_that_meet():
    counts = result("h[n[I, J] + 4] +=. 1", h=np.zeros(9, "int64"), n=N)
    assert_same(counts, np.bincount(N.ravel() + 4, minlength=9))


def test_a_scatter_may_compute_its_indices():
    got = result("y[J // 2, I, J % 2] =. x[I, J]", y=np.zeros((2, 3, 2), "float32"), x=X)
    assert_same(got, X.reshape(3, 2, 2).transpose(1, 0, 2))
    assert_same(result("x[I, J] >=. n[I, J]", x=X, n=N), np.maximum(X, N, dtype="float32"))


def test_a_tensors_extent_is_a_python_number():
    assert_same(result("y[I] +=! x[I, J] * (1 / x.val(1))", x=X), X.mean(1))
    assert_same(result("t[I, J] = x[I, J]; y[I] = t[I, t.val(0) / 2]", x=X), X[:, 1])


def test_conditions_reduce_by_all_and_by_any():
    flags = np.int8([[1, 2], [1, 0], [0, 0]])
    assert_same(result("y[N] &=! f[N, C]", f=flags), flags.all(1))
    assert_same(result("t[N, C] = f[N, C]\ny[N] |=! t[N, C] > 0", f=flags), flags.any(1))
