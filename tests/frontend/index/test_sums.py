import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tensoregg.ir import ops
from tensoregg.ir.build import conv
from tests.frontend.index.harness import assert_same, imported, operators, result, whole_numbers

A, B = whole_numbers(4, 5), whole_numbers(5, 6)


@pytest.mark.parametrize(
    ("body", "want"),
    [
        ("a[N, K] * b[K, M]", A @ B),
        ("b[K, M] * 0.5 * a[N, K]", A @ B / 2),
        ("a[N, K] * b[K, M] * a[N, 0]", A @ B * A[:, :1]),
        ("a[N, K] * b[K, M] + b[0, M] * 5 / K.val()", A @ B + 5 * B[0]),
        ("(a[N, K] - 1) * b[K, M].call(`abs`)", (A - 1) @ abs(B)),
        ("a[N, K] * b[K, J] * b[L, J] * b[L, M]", A @ B @ B.T @ B),
        ("a[N, K].cast(`int32`) * b[K, M].cast(`int8`)", (A @ B).astype("int32")),
    ],
)
def test_a_sum_of_products_is_a_matmul(body, want):
    text = f"y[N, M] +=! {body}"
    assert_same(result(text, a=A, b=B), want)
    assert ops.MatMul in operators(text, a=A, b=B)


def test_a_narrow_product_wraps_before_it_is_widened():
    a, c = np.full(3, 100, "int8"), np.ones(3, "float32")
    assert_same(result("y[] +=! a[K] * a[K] * c[K]", a=a, c=c), (a * a * c).sum())


def test_a_padded_strided_convolution_is_one_bare_conv():
    h, w = "H * 2 + R - 1", "W + S * 2 - 2"
    text = (
        f"y[N, F, H, W] +=! x[N, C, {h}, {w}].when([0 <= {h} < 7, 0 <= {w} < 8], 0.0)"
        " * k[F, C, R, S] where H in 4, W in 8"
    )
    graph = imported(text, x=whole_numbers(2, 3, 7, 8), k=whole_numbers(5, 3, 3, 3)).graph
    expected = conv(*graph.inputs, strides=(2, 1), dilations=(1, 2), low=(1, 2), high=(1, 2))
    assert graph.outputs == (expected,)


@pytest.mark.parametrize(
    ("text", "kernel", "subscripts"),
    [
        ("y[N, F, H, W] +=! x[N, C, H + R, W + S] * k[R, S, C, F]", (3, 2, 4, 5), "rscf->nfhw"),
        ("y[N, C, H, W] +=! k[C, R, S] * x[N, C, H + R, W + S]", (4, 3, 2), "crs->nchw"),
        ("y[H, W, C, N] +=! x[N, C, H + R, W + S] * k[R, S]", (3, 2), "rs->hwcn"),
        ("y[N, C, F, H, W] +=! x[N, C, H + R, W + S] * k[F, C, R, S]", (2, 4, 3, 2), "fcrs->ncfhw"),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_convolutions_of_any_layout_are_convs(text, kernel, subscripts, channels_last):
    x, k = whole_numbers(2, 4, 6, 7), whole_numbers(*kernel)
    want = np.einsum(f"nchwrs,{subscripts}", sliding_window_view(x, (3, 2), (2, 3)), k)
    text += " where H in 4, W in 6"
    if channels_last:
        x, text = x.transpose(0, 2, 3, 1), text.replace("C, H + R, W + S", "H + R, W + S, C")
    assert_same(result(text, x=x, k=k), want)
    assert ops.Conv in operators(text, x=x, k=k)


def test_groups_and_fused_axes_written_with_division_are_still_a_conv():
    x, k = whole_numbers(1, 6, 8), whole_numbers(4, 9)
    text = "y[N, F, P] +=! x[N, F // 2 * 3 + T // 3, P + T % 3] * k[F, T] where P in 6"
    patches = sliding_window_view(x, 3, 2).reshape(2, 3, 6, 3)
    want = np.einsum("gcpt,gfct->gfp", patches, k.reshape(2, 2, 3, 3)).reshape(1, 4, 6)
    assert_same(result(text, x=x, k=k), want)
    assert ops.Conv in operators(text, x=x, k=k)


def test_a_flipped_kernel_is_a_true_convolution():
    x, k = whole_numbers(9), whole_numbers(3)
    text = "y[P] +=! x[P - T].when([0 <= P - T < 9], 0) * k[T] where P in 11"
    assert_same(result(text, x=x, k=k), np.convolve(x, k))


def test_padding_that_is_not_zero_stays_padding():
    x, k = whole_numbers(9), whole_numbers(3)
    text = "y[P] +=! x[P + T - 1].when([0 <= P + T - 1 < 9], 2) * k[T] where P in 9"
    assert_same(result(text, x=x, k=k), np.correlate(np.pad(x, 1, constant_values=2), k))


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("y[N] +=! a[N, K]", A.sum(1)),
        ("y[K] >=! a[N, K]", A.max(0)),
        ("y[] <=! a[N, K]", A.min()),
        ("y[N] *=! a[N, K]", A.prod(1)),
        ("y[N] +=! a[N, K] > 0", (A > 0).sum(1, "int32")),
        ("y[N] +=! a[N, 0] + 0 * K where K in 3", 3 * A[:, 0]),
        ("y[N] +=! a[N, 0] * K.val() where K in 3", 9 * A[:, 0]),
        (
            "y[N, P] >=! a[N, 2 * P + T] where P in 2, T in 3",
            np.c_[A[:, :3].max(1), A[:, 2:].max(1)],
        ),
        ("y[N] +=! a[N, K] * a[N, K] where K in 0", np.zeros(4, "float32")),
        ("y[N] >=! a[N, K + 9] where K in 0", np.full(4, -np.inf, "float32")),
        ("y[N] +=! a[N, K] where N in 0", np.zeros(0, "float32")),
    ],
)
def test_axes_that_the_result_lacks_are_reduced(text, want):
    assert_same(result(text, a=A), want)
