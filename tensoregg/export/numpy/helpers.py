"""The source of the functions that a program may need and NumPy lacks, by name."""

IMPORTS = {
    "b85decode": "from base64 import b85decode",
    "bfloat16": "from ml_dtypes import bfloat16",
    "erf": "from scipy.special import erf",
    "scipy": "import scipy.linalg",
    "sliding_window_view": "from numpy.lib.stride_tricks import sliding_window_view",
}

HELPERS = {
    "conv": """
def conv(x, w, strides, dilations, padding, groups):
    rank, kernel = len(strides), w.shape[2:]
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilations)]
    padded = np.pad(x, [(0, 0), (0, 0), *padding])
    steps = [slice(None, None, step) for step in (1, 1, *strides, *dilations)]
    windows = sliding_window_view(padded, spans, range(2, 2 + rank))[tuple(steps)]
    summed = [1, *range(-rank, 0)]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups))
    parts = [np.tensordot(a, b, (summed, summed)) for a, b in pairs]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)
""",
    "fft_of_pairs": """
def fft_of_pairs(x, axis, inverse):
    z = x[..., 0] + 1j * x[..., 1]
    y = np.fft.ifft(z, axis=axis, norm="forward") if inverse else np.fft.fft(z, axis=axis)
    return np.stack([y.real, y.imag], -1)
""",
    "first_true": """
def first_true(mask, count):
    found = np.flatnonzero(mask)[:count]
    return np.pad(found, (0, count - len(found)))
""",
    "lu_factor": """
def lu_factor(stack):
    factors, pivots = zip(*map(scipy.linalg.lu_factor, stack))
    return np.array(factors).mT, np.array(pivots, np.int64)
""",
    "lu_solve": """
def lu_solve(b, factors, pivots, transposed):
    x = np.empty(b.shape)
    for i in np.ndindex(b.shape[:-2]):
        lu = factors[i].T, pivots[i]
        x[i] = scipy.linalg.lu_solve(lu, b[i], int(transposed), check_finite=False)
    return x
""",
    "trunc_divide": """
def trunc_divide(a, b):
    return (a - np.fmod(a, b)) // b
""",
    "unpacked": """
def unpacked(text, dtype, shape):
    return np.frombuffer(b85decode(text), dtype).reshape(shape)
""",
}
