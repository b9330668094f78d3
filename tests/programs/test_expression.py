import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ArgumentError, ShapeError, UnsupportedError

A = np.arange(12, dtype="float32").reshape(3, 4)
B = np.arange(20, dtype="float32").reshape(4, 5)


@pytest.fixture(scope="module")
def matmul():
    return tensoregg.compile("y[N, M] +=! a[N, K] * b[K, M]", a=A, b=B)


def test_inputs_go_by_position_or_by_name(matmul):
    for result in (matmul(A, B), matmul(A, b=B), matmul.run({"b": B, "a": A})["y"]):
        np.testing.assert_array_equal(result, A @ B, strict=True)


def test_a_wrong_call_is_explained(matmul):
    with pytest.raises(ArgumentError, match=r"inputs are \(a, b\)"):
        matmul(A, c=B)
    with pytest.raises(ArgumentError, match=r"inputs are \(a, b\)"):
        matmul(A, B, B)
    with pytest.raises(ShapeError, match=r"\bb\b"):
        matmul(A, A)
    with pytest.raises(ArgumentError, match="a dict of inputs"):
        matmul.run([A, B])
    with pytest.raises(ArgumentError, match="b cannot be made an array"):
        matmul(A, [[1], [2, 3]])


def test_a_misspelt_option_is_not_taken_for_an_input():
    with pytest.raises(ArgumentError, match=r"'thread' is no tensor .* threads"):
        tensoregg.compile("y[N] +=! a[N, K]", a=A, thread=1)


def test_a_traced_function_takes_the_expression_into_its_own_program(matmul):
    fused = tensoregg.jit(lambda b, a: np.sqrt(matmul(b + 1, a)))
    np.testing.assert_allclose(fused(A, B), np.sqrt((A + 1) @ B), rtol=1e-6)
    with pytest.raises(ShapeError, match=r"a is float32\[4, 5\]"):
        fused(B, B)


def test_antares_arguments_give_a_program_whose_samples_and_indices_are_checked():
    program = tensoregg.einstein_v2(
        "rows[N, T, D] = input0[input1[N, T], D]; output0[N, T] >=! rows[N, T, D]",
        input_dict={"input0": {"dtype": "float32", "shape": [50, 8]}, "input1": "int32[6, 7]"},
        extra_outputs=["rows"],
        threads=1,
    )
    table, ids = program.sample_inputs().values()
    rows, greatest = program(table, ids)
    np.testing.assert_array_equal(rows, table[ids])
    np.testing.assert_array_equal(greatest, table[ids].max(-1))
    ids[3, 2] = 50
    with pytest.raises(IndexError, match=r"index 50 .* extent 50"):
        program(table, ids)


def test_a_padded_convolution_is_one_vector_kernel():
    program = tensoregg.einstein_v2(
        "y[N, P, F] +=! x[N, P + T - 1, C].when([0 <= P + T - 1 < 20], 0.0) * w[T, C, F]"
        " where P in 20",
        {"x": "float32[2, 20, 16]", "w": "float32[3, 16, 32]"},
    )
    x, w = program.sample_inputs().values()
    padded = np.pad(x, [(0, 0), (1, 1), (0, 0)])
    want = sum(padded[:, tap : tap + 20] @ w[tap] for tap in range(3))
    np.testing.assert_allclose(program(x, w), want, atol=1e-4)
    (kernel,) = program.kernels
    assert "contraction" in kernel.kind and kernel.width > 1


@pytest.mark.parametrize(
    ("description", "kind"),
    [
        ({"dtype": "float32"}, ArgumentError),
        ({"dtype": "real", "shape": [3]}, ArgumentError),
        ({"dtype": "float32", "shape": ["N:3"]}, ArgumentError),
        ("float32(3)", ArgumentError),
        (A, ArgumentError),
        ({"dtype": "float32", "shape": [-3]}, ShapeError),
        ("complex64[3]", UnsupportedError),
    ],
)
def test_a_bad_description_names_its_input(description, kind):
    with pytest.raises(kind, match="'input0'"):
        tensoregg.einstein_v2("y[N] = input0[N]", {"input0": description})
