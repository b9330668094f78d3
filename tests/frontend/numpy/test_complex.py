"""Complex numbers, held to NumPy: what is not refused is right."""

import ast
import cmath
import contextlib

import numpy as np
import pytest

import tensoregg
from tensoregg.frontend.numpy.functions.complex_ufuncs import COMPLEX_UFUNCS
from tests.frontend.numpy.expressions import EXPRESSIONS, ON_ORDINARY_VALUES, operands, values
from tests.frontend.numpy.support import Interpreted, assert_like_numpy, assert_same
from tests.frontend.numpy.test_functions import function_of, numpy_refuses


def drawn(*shape, dtype=complex):
    return values(np.random.default_rng(shape), dtype, shape, special=False)


def test_every_function_of_the_table_is_right_or_refuses():
    arrays, answered = operands(np.random.default_rng(0), complex, special=False), 0
    for line in EXPRESSIONS + ON_ORDINARY_VALUES:
        tree = ast.parse(line, mode="eval").body
        for call in map(ast.unparse, tree.elts if isinstance(tree, ast.Tuple) else [tree]):
            function, args = function_of(call, arrays)
            if any(map(np.iscomplexobj, args)) and not numpy_refuses(function, args):
                with contextlib.suppress(tensoregg.Error):
                    assert_like_numpy(function, *args)
                    answered += 1
    assert answered > 350


@pytest.mark.parametrize("ufunc", [*COMPLEX_UFUNCS, np.divide], ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_is_numpys_on_both_sides_of_its_branch_cuts(ufunc):
    parts = [0.0, -0.0, 0.3, -0.3, 2.5, -2.5]
    z = np.array([complex(x, y) for x in parts for y in parts if x or y])
    for dtype in (np.complex64, np.complex128):
        assert_like_numpy(ufunc, *[z.astype(dtype), drawn(len(z), dtype=dtype)][: ufunc.nin])


def test_zeros_and_extremes_come_out_as_in_numpy():
    def f(z, huge, odd):
        powers = z**0, z**2.5, z**-3, z**0.5, np.sqrt(z), np.sign(z), np.log(z).real, np.tanh(huge)
        skipped = np.nansum(odd[:2]), np.nanmean(odd[:2]), np.nan_to_num(odd[:2])
        return powers, huge / huge, abs(huge), np.isnan(odd), np.isinf(odd), skipped

    odd = np.array([1 + 1j, complex(1, np.nan), complex(1, np.inf)])
    assert_like_numpy(f, np.array([0, -4, 1j]), np.array([1e300 + 1e300j]), odd)


def mixed(z, w, x, c):
    total, count = 0j, 0
    for item in z[0]:
        total += item * c if abs(item) > 1 else item.conjugate()
    while abs(w).max() > 0.01:
        w, count = w * (0.3 + 0.4j), count + 1
    z.real[1] = x
    z.imag *= 2
    z[z.real > 1] **= 2
    z[[0, 2], 1] += c
    made = np.zeros(len(x), np.complex64)
    made.imag = x
    cuts = np.sqrt(-1.0 * (x + 0j)), np.log(x + 0j), np.sqrt(-(x + 0j))
    products = z @ w, w @ z.T, z @ x, z @ z.conj().T
    return total, count, made, cuts, products, np.exp(1j * x) / w, complex(x[0], c.imag)


def test_loops_writes_and_python_numbers_compile_and_save(tmp_path):
    args = drawn(3, 40), drawn(40), drawn(40).real.copy(), 0.5 - 2j
    program = tensoregg.compile(mixed, *args)
    assert_like_numpy(mixed, *args, traced=program)
    program.save(tmp_path / "mixed")
    assert_like_numpy(mixed, *args[:3], 3j, traced=tensoregg.load(tmp_path / "mixed"))
    assert program.sample_inputs()["z"].dtype == complex


def test_one_trace_serves_every_size_and_every_python_number():
    def f(z, c):
        z[1:] *= c
        return z.mean(0), z.T @ z, z[z.imag > 0]

    traced = Interpreted(f)
    for n in range(4, 9):
        assert_like_numpy(f, drawn(n, 3), complex(n, 1), traced=traced)
    assert len(traced.graphs) == 2


def test_strided_and_overlapping_arguments_and_views_of_the_parts():
    def f(a, b):
        a += b
        a.view(float)[::3] = 7
        return a.real.copy().view(complex), b.view(float)

    memory = [drawn(9), drawn(9)]
    assert_same(Interpreted(f)(memory[0][1:], memory[0][:-1]), f(memory[1][1:], memory[1][:-1]))
    assert_same(*memory)
    assert_like_numpy(lambda z: z * 2, drawn(6, 4).T[::2])


def test_an_outside_function_takes_and_returns_complex_numbers():
    def f(z):
        return tensoregg.outside(np.sort)(z * 1j) + tensoregg.outside(cmath.exp)(z[0])

    assert_like_numpy(f, drawn(5), traced=tensoregg.jit(f))


def test_complex_numbers_are_ordered_by_one_part_and_then_the_other():
    def f(z):
        w, places = z[::-1], (z.argmax(1), z.argmin(0), np.argsort(z, None, kind="stable"))
        tests = z < w, z <= w, z > 0, z >= w
        return tests, places, np.maximum(z, w), np.minimum(z, 0), z.max(1), z.min(0), np.sort(z)

    z = np.random.default_rng(0).choice([-np.inf, -1, 0, 1], (6, 12)).view(complex)
    assert_like_numpy(f, z)
    z[0, 1], z[3, 2] = complex(0, np.nan), complex(np.nan, 0)
    assert_like_numpy(f, z)


def test_principal_components_by_eig():
    def components(x):
        values, vectors = np.linalg.eig(np.cov(x.T))
        return (x @ vectors[:, values.argsort()[::-1][:2]]).real ** 2, (values > 0).all()

    assert_like_numpy(components, drawn(30, 4, dtype=float))


@pytest.mark.parametrize("function", [np.median, lambda z: z.astype(float), lambda z: float(z[0])])
def test_what_needs_real_numbers_says_so(function):
    with pytest.raises(tensoregg.Error, match=r"needs real numbers.*\.real"):
        Interpreted(function)(drawn(3))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_linear_algebra_takes_complex_matrices(dtype):
    def f(a, b):
        la, h = np.linalg, a @ a.conj().T + np.eye(5, dtype=a.dtype)
        (q, r), (u, s, vh), (w, v) = la.qr(b), la.svd(a), la.eigh(h, "U")
        whole = q @ r, u * s @ vh, v * w @ v.conj().T, la.cholesky(h, upper=True)
        solved = la.solve(a.real, b), la.solve(a, b.real), la.inv(a), la.lstsq(b, a), la.pinv(b)
        return whole, solved, la.det(a), la.slogdet(a), la.norm(a, 2), la.pinv(h, hermitian=True)

    assert_like_numpy(f, drawn(5, 5, dtype=dtype), drawn(5, 3, dtype=dtype))


def test_eigenvalues_of_a_general_matrix_are_complex():
    def f(a):
        w, v = np.linalg.eig(a)
        return v * w @ np.linalg.inv(v), np.sort(abs(np.linalg.eigvals(a)))

    a = drawn(6, 6).real.copy()
    assert_like_numpy(f, a, traced=tensoregg.jit(f))
    assert_like_numpy(f, drawn(4, 4, dtype=np.complex64))
    assert Interpreted(np.linalg.eigvals)(np.eye(2)).dtype == complex
    with pytest.raises(np.linalg.LinAlgError, match="infs or NaNs"):
        Interpreted(f)(a * np.nan)
