"""Fourier transforms and long convolutions, held to NumPy."""

import numpy as np
import pytest

import tensoregg
from tensoregg.ir import build, fourier
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.ops.complex import pairs_in
from tests.export.support import make, run
from tests.export.test_portable import by_runtime, function_in
from tests.frontend.numpy.support import Interpreted, assert_like_numpy
from tests.frontend.numpy.test_complex import drawn


@pytest.mark.parametrize("n", [2, 3, 12, 61, 509, 521, 1000, 2 * 521, 4096, 3**7])
@pytest.mark.parametrize("inverse", [False, True])
def test_the_passes_of_a_plan_make_the_transform(n, inverse):
    z = drawn(2, n, 3)
    term = fourier.fft(build.constant(np.stack([z.real, z.imag], -1)), 1, inverse=inverse)
    got = evaluate([fourier.in_passes(term.op, *term.args)])[0]
    want = np.fft.ifft(z, axis=1) * n if inverse else np.fft.fft(z, axis=1)
    np.testing.assert_allclose(got[..., 0] + 1j * got[..., 1], want, 0, 1e-13 * n)


@pytest.mark.parametrize("n", range(1, 12))
def test_real_transforms_are_numpys_at_odd_and_even_lengths(n):
    def f(x, z):
        return np.fft.rfft(x, n), np.fft.rfft(x, n, 0), np.fft.irfft(z, n), np.fft.hfft(z, n, 0)

    assert_like_numpy(f, drawn(7, 8).real.copy(), drawn(4, 5))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_compiled_passes_take_every_radix_and_every_layout_of_lanes(dtype):
    def f(long, prime, grid, rows):
        of_real = np.fft.irfft(np.fft.rfft(long.real) * 2j)
        return np.fft.fft(long), np.fft.ifft(prime), np.fft.fft2(grid), np.fft.ifft(rows), of_real

    shapes = [(2**11 * 15,), (521,), (1026, 33), (37, 14)]
    args = [drawn(*shape, dtype=dtype) for shape in shapes]
    for got, want in zip(tensoregg.jit(f)(*args), f(*args), strict=True):
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got, want, 0, 20 * np.finfo(dtype).eps * abs(want).max())


def test_a_saved_transform_in_a_loop_takes_any_batch(tmp_path):
    def f(z, steps):
        for _ in range(steps):
            z = np.fft.ifft(np.fft.fft(z) * np.exp(0.1j * np.fft.fftfreq(z.shape[1])))
        return z

    tensoregg.compile(f, drawn(5, 24), 50, shapes={"z": ("n", 24)}).save(tmp_path / "f")
    loaded = tensoregg.load(tmp_path / "f")
    for batch in (0, 1, 19):
        assert_like_numpy(f, drawn(batch, 24), 70, traced=loaded)


def test_exports_take_complex_arrays_as_pairs(tmp_path):
    def f(z, c):
        return np.fft.ifft(np.fft.fft(z, axis=0) * c)

    z, c = drawn(6, 20), 2 - 1j
    program = tensoregg.compile(f, z, c)
    feed, want = {"z": pairs_in(z), "c": np.array([2.0, -1.0])}, pairs_in(f(z, c))
    program.export(tmp_path, target="portable")
    make(tmp_path)
    np.testing.assert_allclose(run(tmp_path, [*feed.values()], [want])[0], want, atol=1e-12)
    np.testing.assert_allclose(function_in(program.to_numpy())(*feed.values()), want, atol=1e-12)
    np.testing.assert_allclose(*by_runtime(program.to_onnx(), feed), want, atol=1e-4)


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (lambda z: np.fft.fft(z, 0), "at least one point"),
        (lambda z: np.fft.fft(z, norm="unit"), "norm must be"),
        (lambda z: np.fft.rfft(z), "needs real numbers"),
        (lambda z: np.fft.fftn(z, (2, 2), (0,)), "different lengths"),
    ],
)
def test_a_bad_transform_is_refused(function, complaint):
    with pytest.raises(tensoregg.Error, match=complaint):
        Interpreted(function)(drawn(4))


def test_a_long_convolution_is_a_product_of_spectra_that_spreads_no_nan():
    x, h = drawn(6000).real.copy(), drawn(3000).real.copy()
    program = tensoregg.compile(lambda x, h: np.convolve(x, h), x, h)
    assert "fft_float64" in program.c_source
    assert_like_numpy(np.convolve, x, h, traced=program)
    x[4000] = np.nan
    assert_like_numpy(np.convolve, x, h, traced=program)
    h[5] = np.nan
    assert_like_numpy(np.convolve, x, h, traced=program)
