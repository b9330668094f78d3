"""Calls of every function in the table, one a line, over the arrays that `operands` makes."""

# ruff: noqa: E501
import numpy as np

# a, b, c are matrices, u, v, w vectors, t has three axes, q is square, s has no axes, e is empty.
SHAPES = {"a": (3, 4), "b": (3, 4), "c": (4, 2), "u": (3,), "v": (4,), "w": (21,), "t": (2, 3, 4)}
SHAPES |= {"q": (3, 3), "s": (), "e": (0, 4)}


def values(rng, dtype, shape, *, special):
    """Small ordinary numbers, or with `special`, the dtype's awkward ones among them."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "c":
        pairs = values(rng, np.finfo(dtype).dtype, (*shape, 2), special=special)
        return pairs.view(dtype)[..., 0]
    if dtype.kind == "f":
        plain = rng.normal(0, 2, shape)
        awkward = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -1.5]
    else:
        limits = np.iinfo(dtype)
        plain = rng.integers(max(limits.min, -9), 10, shape)
        awkward = [limits.min, limits.max, limits.max - 1, 0, 1, max(limits.min, -1)]
    plain, awkward = np.asarray(plain, dtype), np.array(awkward, dtype)
    return np.where(special & (rng.random(shape) < 0.4), rng.choice(awkward, shape), plain)


def operands(rng, dtype, *, special, extents=None):
    """The arrays of SHAPES, masks m and k for a and u, and indices i into an axis of three."""

    def sized(shape):
        return tuple((extents or {}).get(n, n) for n in shape)

    arrays = {name: values(rng, dtype, sized(SHAPES[name]), special=special) for name in SHAPES}
    masks = {
        "m": rng.random(sized((3, 4))) < 0.6,
        "k": rng.permutation(np.arange(*sized([3])) != 2),
    }
    return arrays | masks | {"i": rng.integers(-3, 3, sized([5])), "f": 0.375}


def lines(text):
    return text.strip().splitlines()


def reductions(names, calls):
    return [call.replace("F", name) for name in names.split() for call in calls]


AXES = ["F(a)", "F(t, axis=(0, 2), keepdims=True)", "F(a, -1)", "F(s)", "F(e, 0)", "F(e, 1)"]
RUNNING = ["F(a)", "F(t, axis=1)", "F(s)", "F(e, 0)"]
METHODS = ["a.F()", "t.F(1)"]

# Each is held to NumPy on ordinary and on special values.
EXPRESSIONS = [
    *reductions("np.sum np.prod np.max np.min np.amax np.amin np.any np.all np.ptp", AXES),
    *reductions("np.nansum np.nanprod np.nanmax np.nanmin np.count_nonzero", AXES),
    *reductions("np.mean np.nanmean np.var np.std np.nanvar np.nanstd", AXES),
    *reductions("np.median np.nanmedian", AXES),
    *reductions("np.cumsum np.cumprod np.nancumsum np.nancumprod", RUNNING),
    *reductions("np.argmax np.argmin np.nanargmax np.nanargmin", RUNNING),
    *reductions("sum prod max min any all mean var std cumsum cumprod argmax argmin", METHODS),
    *reductions("add maximum logical_or bitwise_xor fmin subtract", ["np.F.reduce(a, 1)"]),
    *reductions("multiply minimum logical_and fmax subtract", ["np.F.accumulate(a, 1)"]),
    *lines("""
np.sum(a, where=m, initial=1), a.sum(0, np.float32), np.max(a, 1, where=m, initial=0)
np.sum(a, 0, out=np.zeros(4)), a.var(1, ddof=1), np.std(a, 0, ddof=3)
np.argmax(a, keepdims=True), np.argmin(t, 1, keepdims=True), np.nanvar(a, 1, ddof=2)
np.cumulative_sum(a, axis=1, include_initial=True), np.cumulative_prod(v, include_initial=True)
np.logaddexp.reduce(a * 1.0, axis=None), np.logaddexp.accumulate(v * 1.0), np.hypot.reduce(a * 1.0)
np.add.reduceat(w, [0, 5, 5, 2, 20]), np.multiply.outer(u, a), np.less.outer(u, v)
np.add(a, b, out=a, where=m), np.multiply(a, 2, dtype=np.float64), np.maximum(a, v, b)
np.where(m, a, v), np.where(a, 1, b), np.where(m, 0.5, a), np.where(s, s, s), np.where(m, f, 2)
np.clip(a, 1, 3), a.clip(v, None), np.clip(a, max=2.5), np.clip(s, 0, 1), a.clip(-300, 300)
np.round(a), np.around(a, 1), np.fix(a), np.real(a), a.imag, a.conj(), a.conjugate()
np.angle(a), np.angle(s, deg=True), np.iscomplex(a), np.isreal(a)
np.nan_to_num(a), np.nan_to_num(s, nan=f, posinf=9), np.nan_to_num(b, copy=False)
np.isposinf(a), np.isneginf(a), np.isclose(a, b, atol=1), np.isclose(a, a, equal_nan=True)
np.allclose(a, a), np.array_equal(a, b), np.array_equal(a, a, equal_nan=True), np.array_equal(a, v)
np.select([m, a > 0], [a, b], 1), np.polyval(u, a), np.polyval([2, 1], s)
np.sort(a), np.sort(a, None), np.sort(t, 1), np.argsort(a, 0, kind="stable"), b.sort(0)
w.argsort(stable=True), np.lexsort((a[0], b[0])), np.partition(w, 5)[5]
w[np.argpartition(w, -2)[-2]], w[w.argpartition(0)[0]], (x := w.copy()).partition(3), x[3]
np.searchsorted(np.sort(w), a), np.sort(v).searchsorted(a, "right"), np.searchsorted(np.sort(w), s)
np.searchsorted(w, a, "right", np.argsort(w)), np.searchsorted([0, 2.5], a), np.searchsorted(e[:, 0], v)
np.digitize(a, [-1, 0, 2]), np.digitize(a, [2, 0], right=True), np.isin(a, v), np.isin(a, w, invert=True)
np.interp(a, np.arange(21) / 3 - 3, w), np.interp(s, [0, 1, 2], u, -7, f), np.interp(a, [1], [2])
np.unique(w).size, np.unique(w)[0], np.unique(w, return_counts=True)[1].max()
np.quantile(a, 0.3, method="lower"), np.percentile(t, [10, 50], 1, method="nearest")
a @ c, t @ c, v @ c, a @ v, v @ v, e @ c, np.matmul(t, t.mT), np.linalg.matmul(a, c)
np.dot(a, c), a.dot(v), np.dot(s, a), np.dot(t, t.mT), np.dot(v, v), np.inner(a, b), np.vdot(a, b)
np.tensordot(t, a), np.linalg.tensordot(a, t, axes=([0], [1])), np.tensordot(u, v, 0)
np.outer(a, u), np.linalg.outer(u, v), np.kron(a, c), np.kron(u, q), np.vecdot(a, v), np.linalg.vecdot(a, b, axis=0)
np.einsum("ij,jk", a, c), np.einsum("ii", q), np.einsum("...j,j->...", t, v), np.einsum(a, [0, 1], [1])
np.trace(a), t.trace(1, 1, 2), np.linalg.trace(t), np.diag(u), np.diag(v, -1), np.diag(a, 1), np.diagflat(c, 1)
np.tril(a), np.triu(t, 1), np.tril(v, -1), np.vander(u), np.vander(v, 2, increasing=True)
np.diff(a), np.diff(w, 3), np.diff(a, axis=0, prepend=0, append=b), np.ediff1d(a)
np.convolve(w, v), np.convolve(u, w, "same"), np.convolve(w, v, "same"), np.convolve(w, u, "valid")
np.correlate(w, v), np.correlate(v, w, "same"), np.correlate(u, v, "full"), np.correlate(w, v, "same")
a[1], a[-1, 2], a[::-1, 1::2], t[..., None, 0], a[i], a[:, i], t[0, :, i], t[i % 2, :, i], s[()], s[...]
a[[0, 2], [1, 3]], a[np.ix_(i, [3, 0])], a[i[0]], a[i[0], i[1]], a[np.eye(3, 4) > 0], e[[]], a[True]
np.take(a, i), a.take(i, 0), np.take(v, i * 3, mode="wrap"), np.take(v, i * 3, mode="clip"), np.take(a, 5)
np.take_along_axis(a, np.argsort(b, kind="stable"), 1), np.put_along_axis(b, i[:3, None], u[:, None], 1)
np.put(a, i, v), b.put([0, 5], 1), np.fill_diagonal(q, u), np.fill_diagonal(c, 1), v.fill(s)
np.copyto(a, v, where=m), np.putmask(b, m, u), np.place(w, w > 0, v)
np.add.at(u, i, w[:5]), np.maximum.at(a, (i, i), s), np.multiply.at(b, i, v)
np.choose(i % 3, [w[:5], 1, s]), (i % 2).choose([w[:5], w[5:10]])
np.unravel_index(a.argmax(), a.shape), np.ravel_multi_index((i % 3, i % 2), (3, 2))
a[np.nonzero(m)].sum(), a[m.nonzero()].size, w[np.flatnonzero(w)].sum(), np.argwhere(m).sum(0)
np.compress(k, a, 0).sum(0), np.extract(m, a).sum(), a[np.where(m)].sum()
a.T, np.transpose(t, (1, 0, 2)), t.transpose(2, 0, 1), t.mT, np.linalg.matrix_transpose(a), s.T
np.swapaxes(t, 0, 2), t.swapaxes(0, 1), np.moveaxis(t, 0, -1), np.rollaxis(t, 2)
np.squeeze(a[None]), a[:1].squeeze(0), np.expand_dims(a, (0, 2)), np.expand_dims(s, 0)
np.flip(t), np.flip(a, 1), np.flipud(a), np.fliplr(a), np.rot90(a), np.rot90(t, -1, (1, 2))
np.split(a, 2, 1), np.array_split(w, 4), np.hsplit(a, [1, 9]), np.vsplit(a, 3), np.dsplit(t, 2), np.unstack(a)
np.diagonal(a, 1), t.diagonal(0, 0, 2), np.linalg.diagonal(t), np.broadcast_to(v, (2, 4)), np.broadcast_arrays(a, s)
np.lib.stride_tricks.sliding_window_view(w, 4)[::3], np.lib.stride_tricks.sliding_window_view(a, (2, 3))
np.lib.stride_tricks.as_strided(w, (5, 3), (2 * w.itemsize, w.itemsize))
np.atleast_1d(s), np.atleast_2d(v, s), np.atleast_3d(a), a.view(), np.shape(t), np.ndim(s), np.size(a, 1)
a.reshape(2, -1), np.reshape(a.T, 12), t.reshape((4, 6), order="F"), e.reshape(2, 0), s.reshape(1)
np.ravel(a.T), a.ravel("F"), a.T.ravel("K"), a.T.flatten("A"), a.flatten(), a.flat[3:9], np.iterable(s)
q[np.diag_indices_from(q)], a[np.tril_indices_from(a)], a[np.triu_indices_from(a, 1)]
np.concatenate([a, e, b]), np.concatenate((a, v), None), np.concatenate([v, [0.5]]), np.concatenate(a)
np.stack([a, b], -1), np.hstack([s, v]), np.vstack([a, v]), np.dstack([a, b]), np.column_stack([u, a])
np.block([[a, q], [v, u]]), np.append(a, s), np.append(a, b, 0), np.r_[0, v, 1:3], np.c_[u, a]
np.delete(a, 1, 1), np.delete(w, slice(0, 21, 2)), np.insert(w, 2, 1), np.insert(a, 1, u, 1), np.insert(v, [0, 4], s)
np.tile(v, 2), np.tile(a, (2, 1, 2)), np.repeat(a, 2), a.repeat([1, 0, 2], 0), np.resize(a, (5, 5))
np.roll(a, 5), np.roll(t, (1, -1), (0, 2)), np.roll(w, i[0]), np.roll(e, 1, 0), np.roll(a, 1, (0, 1))
np.pad(a, 1), np.pad(v, (2, 0), constant_values=s), np.pad(a, ((1, 0), (2, 1)), constant_values=(1, 2))
np.pad(a, 2, "edge"), np.pad(a, (1, 9), "wrap"), np.pad(a, 5, "reflect"), np.pad(a, (2, 1), "symmetric")
np.pad(a, 1, "maximum"), np.pad(v, 1, "minimum")
np.array([s, s]), np.array([[s, 1], [0, f]]), np.array(a, ndmin=3), np.asarray(a, np.float32), np.asanyarray(v)
np.ascontiguousarray(a.T), np.asfortranarray(a), np.copy(s), a.copy(), a.astype(bool), np.astype(a, np.float64)
np.zeros_like(a), np.ones_like(a, int), np.empty_like(e), np.full_like(a, s), np.full((2, 4), v), np.empty(0)
np.zeros(a.shape), np.ones((len(a), 2), int, "F"), np.empty(len(w)).shape, np.full(a.shape, f), np.indices(a.shape)
np.arange(len(w)), np.arange(len(w), 2, -3, float), np.arange(0.5, len(v)), np.linspace(0, 1, len(w)), np.arange(s.size, len(u))
np.eye(len(a)), np.eye(*a.shape, 1, bool), np.identity(len(u), int), np.tri(*a.shape, k=len(u) - 4), np.tile(v, len(u))
np.fromiter((x for x in v), float), a.item(5), s.item(), a.tolist(), np.meshgrid(u, v), np.meshgrid(u, v, w, indexing="ij")
np.result_type(a, 1.0), np.can_cast(a, int), np.isscalar(a.sum()), np.iscomplexobj(a), np.isrealobj(a)
np.bincount(i + 3, minlength=7), np.bincount(i % 3, w[:5], 3)
np.packbits(m), np.packbits(m, 0, "little"), np.unpackbits(m.view(np.uint8), 1, 30)
np.apply_along_axis(np.sort, 0, a), np.apply_along_axis(lambda row: row.max(), 1, t)
np.fromfunction(lambda y, x: y * a + x, (3, 4)), np.piecewise(w, [w < 0, w > 3], [lambda x: x * x, 1, 7])
"""),
]

# Infinities and overflow come out of these by the order of their steps, which NumPy leaves open.
ON_ORDINARY_VALUES = lines("""
np.mean(a, where=m), a.round(-1), np.subtract.at(u, i, 1)
np.sinc(a), np.average(a), np.average(a, 0, abs(u) + 1, returned=True), np.average(t, (2, 1), abs(a.T) + 1)
np.cov(a), np.cov(v, a[0], bias=True), np.cov(w), np.cov(a, rowvar=False, ddof=0), np.corrcoef(w, w[::-1])
np.quantile(a + 0, f), np.percentile(t + 0, [5, 50, 100], (0, 2), keepdims=True), np.quantile(w + 0, 0.3, method="midpoint")
np.nanquantile(np.where(m, a, np.nan), 0.2, 0), np.nanpercentile(w + 0, 40)
np.linalg.multi_dot([u, a, c]), np.linalg.matrix_power(q, 5), np.linalg.matrix_power(q, 0)
np.cross(u, q), np.linalg.cross(q, q.T, axis=0)
np.linalg.norm(t), np.linalg.norm(a, axis=1, keepdims=True), np.linalg.norm(v, 1), np.linalg.norm(v, 3)
np.linalg.norm(a, np.inf), np.linalg.norm(a, -1), np.linalg.norm(v, -np.inf), np.linalg.norm(v, 0)
np.linalg.vector_norm(t, ord=np.inf), np.linalg.matrix_norm(t), np.linalg.matrix_norm(t, ord=1)
np.linalg.solve(q + 30 * np.eye(3, dtype=q.dtype)[::-1], a), np.linalg.solve(t @ t.mT + np.eye(3), u)
np.linalg.inv(q + 30 * np.eye(3, dtype=q.dtype)), np.linalg.det(q + 0.1), np.linalg.slogdet(q + np.eye(3) / 7)
abs(np.linalg.qr(q + 30 * np.eye(3))[1]), np.linalg.svd(a + np.eye(3, 4)).S, np.linalg.svdvals(t + np.eye(3, 4)), np.linalg.matrix_rank(q + 30 * np.eye(3))
np.linalg.pinv(a + 30 * np.eye(3, 4)), np.linalg.cond(q + 30 * np.eye(3)), np.linalg.lstsq(c + 30 * np.eye(4, 2), v)[0]
np.linalg.eigh(q + np.eye(3))[0], np.linalg.eigvalsh(q + np.eye(3)), abs(np.linalg.eig(q + 30 * np.eye(3))[0]).sum(), abs(np.linalg.eigvals(q + 30 * np.eye(3))).sum()
np.linalg.cholesky((a * 1.0) @ a.T + np.eye(3)), np.linalg.cholesky(np.diag(abs(u) + 1.0), upper=True)
np.gradient(a + 0), np.gradient(w + 0, f, edge_order=2), np.gradient(t + 0, [0, 1, 3, 7], axis=2, edge_order=2)
np.trapezoid(a), np.trapezoid(a, u, axis=0), np.trapezoid(a, b), np.trapezoid(w, dx=f), np.unwrap(w * 1.1)
np.interp(a, [0, 1, 3], u, period=4), np.pad(a + 0, 1, "mean"), np.pad(w + 0, 1, "median")
np.linspace(s, 3, 5), np.linspace(0, f, 4, False, True), np.linspace(u, 1, 2, axis=1), np.logspace(0, f, 3), np.geomspace(f, 9, 4)
np.histogram(w + 0), np.histogram(a + 0, 4, (-2, f), weights=b + 0), np.histogram(w + 0, [-3, 0, 1, 5], density=True)
(a + 0).setflags(write=False)
np.histogram_bin_edges(a + 0, 3), np.histogram2d(w + 0, w[::-1] + 0, (2, 3)), np.histogram(a[m] + 0, 3)
a[m].mean(), a[m].std(), a[k].var(0), a[k].max(0), a[k].min(1).sum(), np.median(a[m]), np.ptp(a[m] + 0)
a[m].argmax(), a[k].argmin(0), np.sort(a[m])[1], a[m][-1], a[k][:, 1].sum(), a[:, v > 0].sum(1), len(a[k])
(a[m] * b[m] + 1).sum(), a[m][a[m] > 0].sum(), (a[k] + v).mean(0), np.cumsum(a[m])[-1], np.diff(a[m]).max()
a[m] @ b[m], a[k].T @ b[k], (a[k] @ c).sum(0), np.linalg.norm(a[k], axis=1).max(), np.count_nonzero(a[m])
np.percentile(a[m] + 0, 30), np.average(a[m], weights=abs(b[m]) + 1), a[m][1:].sum(), a[m][:2].sum(), a[m][::-1][0]
np.cov(a[m], b[m]), np.corrcoef(a[m], b[m]), np.stack([a[m], b[m]], 1).sum(0), np.column_stack([u[k], q[k]]).sum(0)
np.fft.fft(a), np.fft.ifft(w, 30, norm="ortho"), np.fft.rfft(a, axis=0), np.fft.rfft(w, 12), np.fft.irfft(a), np.fft.irfft(t, 5, 1)
np.fft.hfft(v, norm="forward"), np.fft.ihfft(a), np.fft.fft2(t), np.fft.ifft2(a, (2, 6)), np.fft.rfft2(t, axes=(2, 0)), np.fft.irfft2(a)
np.fft.fftn(t), np.fft.ifftn(t, (-1, 5), (0, 1)), np.fft.rfftn(t), np.fft.irfftn(t), np.fft.fft(e), np.fft.rfft(v, 1), np.fft.irfft(v, 2)
np.fft.fftshift(a), np.fft.ifftshift(t, 1), np.polyder(v), np.polynomial.chebyshev.chebval(a, u), np.cross(q[k] + 0, q.T[k]).sum(0)
np.take(w, i[i > 0] * 9).sum(), np.interp(a, np.arange(21.0)[w > 0] - 9, w[w > 0])
a[m], a[k], a[:, v > 0].T, np.nonzero(m), np.where(m), np.argwhere(m), np.flatnonzero(a), np.compress(k, a, 0)
np.unique(a.round(), True, True, True), np.unique(a[:2] > 0, True, True, True, 1), np.unique_counts(a[m] // 2), np.union1d(a, v)
np.repeat(w[:5], i + 3), np.repeat(a, k * 2, 0), np.repeat(v, k.sum()), np.bincount(i + 3), np.bincount((i + 3)[i < 0], i[i < 0])
np.delete(w, i), np.delete(a, k, 0), a[m] * np.arange(m.sum()), np.outer(a[m], u[k]), a[m][::2], a[k].reshape(-1, 2)
np.concatenate([a[m], v]).sum(), a[k].ravel()[5], np.unique(a[m]).size, np.interp(a[m], [0, 1], [1, 3]).sum()
""")
# NumPy itself answers these, unless a size is symbolic.
OF_SIZES = "[f(len(x)) for f in (np.zeros, np.ones, np.arange, np.eye, np.identity, np.tri)], np.indices(x.shape)"
if hasattr(np, "matvec"):
    EXPRESSIONS.append("np.matvec(t, v), np.vecmat(u, t)")
