"""np.linalg past the sizes that are unrolled, against NumPy."""

import numpy as np
import pytest
from numpy import linalg

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.ir import Graph, Term, build
from tensoregg.ir.interpreter import interpret
from tensoregg.ir.ops.foreign import ROUTINES, Lapack, Solve

RNG = np.random.default_rng(0)
A, B, TALL = (RNG.standard_normal(shape) for shape in [(2, 19, 19), (19, 3), (7, 4)])


def everything(a, b, tall):
    gram = a @ a.mT
    values, vectors = linalg.eigh(gram, "U")
    u, s, vt = linalg.svd(tall.T, full_matrices=False)
    return [
        *(linalg.solve(a, b), linalg.solve(a[0], b[:, 0]), linalg.inv(a), linalg.det(a)),
        *(*linalg.slogdet(a), linalg.cholesky(gram), linalg.cholesky(gram[0], upper=True)),
        *(*linalg.qr(tall), *linalg.qr(tall, "complete"), linalg.qr(tall.T, "r")),
        *(values, abs(vectors), linalg.eigvalsh(a), s, u * s @ vt, abs(linalg.svd(tall).Vh)),
        *(*linalg.lstsq(tall, b[:7]), *linalg.lstsq(tall.T, b[:4, 0]), linalg.pinv(tall)),
        *(linalg.pinv(gram, hermitian=True), linalg.matrix_rank(tall @ tall.T), linalg.cond(a)),
        *(linalg.norm(tall, 2), linalg.norm(a, "nuc", (1, 2))),
    ]


def assert_all_close(got, want):
    for i, (x, y) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_allclose(x, y, 1e-7, 1e-9, strict=True, err_msg=f"result {i}")


def test_each_function_gives_numpys_results_and_says_that_lapack_makes_them(tmp_path):
    program = tensoregg.compile(everything, A, B, TALL, rules=[])
    assert_all_close(program(A, B, TALL), everything(A, B, TALL))
    assert "lapack_getrf" in program.explain()
    assert any("lapack_gelsd" in kernel.operators for kernel in program.kernels)
    program.save(tmp_path / "saved.tegg")
    assert_all_close(tensoregg.load(tmp_path / "saved.tegg")(-A, B, TALL), everything(-A, B, TALL))


def test_a_bad_matrix_raises_as_in_numpy_at_any_size():
    def function(a, b):
        return linalg.solve(a, b), linalg.cholesky(a), linalg.svdvals(b[None])

    program = tensoregg.compile(
        function, np.eye(20), np.ones(20), shapes={"a": ("n", "n"), "b": ("n",)}
    )
    for n in 0, 1, 33:
        a, b = np.eye(n) * 4, np.ones(n)
        assert_all_close(program(a, b), function(a, b))
    for bad, message in [((a * 0, b), "Singular"), ((-a, b), "definite"), ((a, b * np.nan), "SVD")]:
        with pytest.raises(linalg.LinAlgError, match=message):
            program(*bad)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_product_with_an_inverse_is_a_solve(dtype):
    a, b = (RNG.standard_normal((200, 200)) + 30 * np.eye(200)).astype(dtype), np.ones(200, dtype)
    optimized = tensoregg.optimize(lambda a, b: linalg.inv(a) @ b, a, b).graph
    assert [term.size for term in optimized.terms if isinstance(term.op, Solve)] == [200]
    np.testing.assert_allclose(interpret(optimized, [a, b])[0], linalg.solve(a, b), 1e-4)


def test_every_routine_in_c_means_what_it_does_in_numpy_for_real_and_complex_matrices():
    arrays, outputs = {}, []
    for is_complex, (m, n) in [(False, (5, 3)), (True, (3, 5)), (True, (0, 2))]:

        def given(x, is_complex=is_complex):
            array = np.stack([x.real, x.imag], -1) if is_complex else x.real
            term = build.placeholder(f"x{len(arrays)}", array.dtype, array.shape)
            arrays[term] = array
            return term

        z = RNG.standard_normal((2, m, n)) + 1j * RNG.standard_normal((2, m, n))
        gram = z.conj().mT @ z + np.eye(n)
        others = given(z[..., :2]), build.constant([1e-12] * 2)
        for name, routine in ROUTINES.items():
            square = gram if name in ("potrf", "syevd", "syevd_v") else gram + np.tri(n, k=-1) * 9
            x = given(z if routine.operands[0] == "Tmn" else square)
            results = Term(Lapack(name, is_complex), x, *others * (name == "gelsd")).results
            outputs += results
            if name == "getrf":
                for sides in (z.mT, np.tile(z.mT, 7)):  # few go to LAPACK, and many do not
                    outputs += (
                        Term(Solve(is_complex, is_transposed), given(sides), *results[:2])
                        for is_transposed in (False, True)
                    )
    graph, given = Graph(tuple(arrays), tuple(outputs)), list(arrays.values())
    assert_all_close(
        pipeline.build(graph, Options.of(rules=[])).call(*given), interpret(graph, given)
    )
