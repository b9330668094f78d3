"""Products that skip the zeros of a band, a triangle, a block or a mask, or half of a symmetry."""

import math
from functools import reduce

import numpy as np

from tensoregg.rules.conditions import is_float, unrepeated
from tensoregg.rules.dsl import *

# A band is multiplied diagonal by diagonal if it has at most this many.
MAX_DIAGONALS = 9
# Fewer columns than this are a panel or two, and fewer steps take less time than the mirroring.
MIN_MIRRORED = 64
# The mildest number with which models mask their scores, where they avoid infinities.
MASKING = -1e4


def _band(like: Tensor, low: int, high: int) -> Tensor:
    rows, columns = like.shape[-2:]
    return constant(np.tri(rows, columns, high, bool) & ~np.tri(rows, columns, low - 1, bool))


def _ones(like: Tensor, low: int, high: int) -> Tensor:
    return _band(like, low, high).astype(like.dtype)


def _numbers(x: Tensor) -> Tensor:
    return apply(ops.Iota(x.shape[0]))


def _attention(s: Tensor, v: Tensor) -> Tensor:
    z = where(_band(s, -1, 0), apply(Fn.TANH, s), -math.inf if s.dtype.kind == "f" else 0)
    e = _shifted_exp(z)
    return (e / e.sum(-1, keepdims=True)) @ v


def _shifted_exp(z: Tensor) -> Tensor:
    return exp(z - z.max(-1, keepdims=True))


def _blocks(a: Tensor, b: Tensor) -> Tensor:
    (m, k), (n, p) = a.shape, b.shape
    top = concatenate([a, scalar(0, a.dtype, (m, p))], 1)
    return concatenate([top, concatenate([scalar(0, a.dtype, (n, k)), b], 1)], 0)


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("nn nk", lambda a, x: _ones(a, -9, 0) @ x),
        Example("nn bkn", lambda a, x: x @ _ones(a, -9, -1).broadcast_to((x.shape[0], *a.shape))),
        Example("nn kn", lambda a, x: x @ _ones(a, 0, 9)),
        Example("nk", lambda x: (_numbers(x) < _numbers(x)[:, None] + 1).astype(x.dtype) @ x),
    ],
)
def triangle_to_scan(a: Tensor, b: Tensor) -> Rewrite:
    """A triangle of ones times x is the running sum of x."""

    def running() -> Tensor:
        if structure_of(a).is_mask:
            return _running_sum(a, b)
        require(structure_of(b).is_mask, "neither factor is a band of ones")
        return _running_sum(b.mT, a.mT).mT

    return a @ b, running


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("mn nk", lambda a, x: where(_band(a, -1, 1), a, 0) @ x),
        Example("bnn bkn", lambda a, x: x @ where(_band(a, 0, 2), a, 0)),
    ],
)
def multiply_by_diagonals(a: Tensor, b: Tensor) -> Rewrite:
    """A narrow band times x is a sum of shifts of x, each scaled by one diagonal."""

    def shifted() -> Tensor:
        if _is_narrow_band(a):
            return _by_diagonals(a, b)
        require(_is_narrow_band(b), "neither factor is a narrow band")
        return _by_diagonals(b.mT, a.mT).mT

    return a @ b, shifted


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("bnk bkn bnp", lambda q, k, v: where(_band(q @ k, -9, 0), q @ k, 0) @ v),
        Example("nk np", lambda q, v: where(_numbers(q) <= _numbers(q)[:, None], q @ q.mT, 0) @ v),
        Example("nk kn np", lambda q, k, v: where(_band(q @ k, -9, 0), 0, q @ k) @ v),
        Example("n1 1n np", lambda q, k, v: (q * k * _ones(q * k, 0, 9)) @ v),
    ],
)
def causal_product_in_chunks(masked: Tensor, v: Tensor) -> Rewrite:
    """tril(q @ k) @ v is the same within each chunk of rows, plus q @ (all earlier k @ v)."""
    return masked @ v, lambda: _triangle_times(masked, v)


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("bnk bkn", lambda q, k: where(_band(q @ k, -9, 0), q @ k, 0).sum(2)),
        Example("n1 1n", lambda q, k: where(_band(q * k, -9, 0), k, 0).sum(0)),
    ],
)
def sum_under_triangle(masked: Tensor, axes: Axes) -> Rewrite:
    """The sum of each row of tril(q @ k) is q times the running sum of k."""

    def running() -> Tensor:
        is_of_lines = masked.ndim > 1 and axes in ((masked.ndim - 1,), (masked.ndim - 2,))
        require(is_of_lines, "it is no sum of rows or of columns")
        q, k, is_lower, is_strict = _under_triangle(masked)
        require(not is_strict, "the diagonal is left out")
        if axes != (masked.ndim - 1,):
            q, k, is_lower = k.mT, q.mT, not is_lower
        order = slice(None, None, 1 if is_lower else -1)
        sums = apply(ops.Scan(Fn.ADD, q.ndim - 2), k.mT[..., order, :])[..., order, :]
        return (q * sums).sum(-1)

    return masked.sum(axes), running


@rule(
    numerics="exact",
    phase="plan",
    examples=[
        Example("bnn", lambda x: where(_band(x, -9, 0), x[:, :1], Fn.MAX.identity(x.dtype)).max(2)),
        Example("nn", lambda x: where(_band(x, 0, 9), x[:1], Fn.MIN.identity(x.dtype)).min(1)),
    ],
)
def extreme_under_triangle(fn: Fn, mask: Tensor, x: Tensor, fill: Scalar, axes: Axes) -> Rewrite:
    """The greatest in each row of a triangle, whose rows repeat x, is the running maximum of x."""

    def running() -> Tensor:
        is_of_rows = fn in (Fn.MAX, Fn.MIN) and axes == (x.ndim - 1,) and x.ndim > 1
        require(is_of_rows and number_of(fill) == fn.identity(x.dtype), "it is no masked extreme")
        row, n, structure = unrepeated(x), x.shape[-1], structure_of(mask)
        require(row.shape[-2:] == (1, n) and x.shape[-2] == n, "it is no square of one row")
        require(structure.is_mask and structure.band in ((1 - n, 0), (0, n - 1)), "no triangle")
        order = slice(None, None, 1 if structure.band == (1 - n, 0) else -1)
        extremes = apply(ops.Scan(fn, x.ndim - 2), row[..., 0, order])[..., order]
        return extremes.broadcast_to(x.shape[:-1])

    return where(mask, x, fill).reduce(fn, axes), running


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        Example("bnn", lambda s: _shifted_exp(where(_band(s, -9, 0), apply(Fn.TANH, s), -3e4))),
        Example("nn", lambda s: _shifted_exp(apply(Fn.TANH, s) + (_ones(s, -1, 1) - 1) * 1e4)),
    ],
)
def mask_with_infinity(z: Tensor, peaks: Tensor) -> Rewrite:
    """Under a softmax, a constant mask of -10⁴ or less is one of -∞, if the scores are far smaller.

    What it hides can then be skipped.
    """

    def masked() -> Tensor:
        require(
            z.ndim > 1 and peaks is z.max(-1, keepdims=True).broadcast_to(z.shape), "no softmax"
        )
        return _shifted_exp(_with_infinities(z))

    return exp(z - peaks), masked


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("4n", lambda x: constant(np.eye(4)[[1, 2, 0, 3, 1]], x.dtype) @ x),
        Example("n4", lambda x: x @ constant(np.eye(4)[[1, 2, 0, 3]], x.dtype)),
    ],
)
def permute_by_gather(a: Tensor, b: Tensor) -> Rewrite:
    """A permutation matrix only moves rows or columns."""

    def moved() -> Tensor:
        rows, columns = (structure_of(x).selection for x in (a, b))
        if rows is not None and len(set(rows)) == a.shape[-1]:
            return gather(b, constant(rows), -2)
        is_permutation = columns is not None and len(set(columns)) == b.shape[-1] == b.shape[-2]
        require(is_permutation, "neither factor is a permutation")
        return gather(a, constant(np.argsort(np.asarray(columns))), -1)

    return a @ b, moved


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("4n", lambda x: constant(np.eye(4) - 0.25, x.dtype) @ x),
        Example("n4", lambda x: x @ constant(np.diag([3, 0, 2, 5]) - np.eye(4)[::-1], x.dtype)),
    ],
)
def multiply_by_entries(a: Tensor, b: Tensor) -> Rewrite:
    """A constant with a few entries in each row weighs the rows that they pick, wherever they are.

    If its other entries are one smaller number, as in a centring matrix, that weighs a sum.
    """

    def picked_rows() -> Tensor:
        require(a.is_constant != b.is_constant, "neither factor is a constant")
        return _by_entries(a, b) if a.is_constant else _by_entries(b.mT, a.mT).mT

    return a @ b, picked_rows


_SPARSE = [
    Example("bnk bkn bnp", lambda q, k, v: _attention(q @ k, v)),
    Example("mk np kq pq", lambda a, b, x, y: _blocks(a, b) @ concatenate([x, y], 0)),
    Example("km mn", lambda x, a: x @ where(_band(a, 0, 9), a, 0)),
    Example("nk kn np", lambda q, k, v: (q @ k * _ones(q @ k, -1, 1)) @ v),
]


@rule(numerics="rounding", trades_infinities=True, skips_zeros=True, phase="plan", examples=_SPARSE)
def multiply_in_strips(a: Tensor, b: Tensor) -> Rewrite:
    """Each strip of a's rows meets only the columns in which it is not zero.

    So a block, a band or a mask of -∞ under a softmax is never computed where it is empty.
    """
    return a @ b, lambda: in_strips(a, b, finite=False)


@rule(
    numerics="finite",
    phase="plan",
    examples=[
        *_SPARSE,
        Example("mn nk", lambda a, x: (a * _ones(a, -9, -1)) @ x),
        Example("m2 5k", lambda a, x: pad(a, (1, 2), (2, 1)) @ x),
    ],
)
def multiply_in_strips_only(a: Tensor, b: Tensor) -> Rewrite:
    """The same where some elements are then never read, and a NaN among them is lost."""
    return a @ b, lambda: in_strips(a, b, finite=True)


@rule(
    numerics="rounding",
    trades_infinities=True,
    skips_zeros=True,
    phase="plan",
    examples=[
        Example("bnk bkn", lambda q, k: (q @ k * _ones(q @ k, -1, 1)).sum(2)),
        Example("nn", lambda a: where(_band(a, 0, 1), -a, Fn.MAX.identity(a.dtype)).max(1)),
    ],
)
def reduce_in_strips(fn: Fn, x: Tensor, axes: Axes) -> Rewrite:
    """The same for the sum or the maximum of each row of a masked matrix."""

    def by_strips() -> Tensor:
        require(axes == (x.ndim - 1,) and fn in (Fn.ADD, Fn.MAX), "it is no sum or maximum of rows")
        return reduced_in_strips(fn, x, finite=False)

    return x.reduce(fn, axes), by_strips


@rule(
    numerics="rounding",
    trades_infinities=True,
    phase="lower",
    examples=[
        Example("bnk", lambda x: x @ x.mT),
        Example("kn k", lambda x, w: (x.mT * w) @ x),
        Example("nk kk", lambda x, s: x @ (s + s.mT) @ x.mT),
    ],
)
def mirror_symmetric_product(a: Tensor, b: Tensor) -> Rewrite:
    """Of a symmetric product such as xᵀ @ x, what lies above the diagonal mirrors the rest."""

    def mirrored() -> Tensor:
        prefer(min(map(hint, b.shape[-2:])) >= MIN_MIRRORED, "it is too small")
        require(is_float(a) and structure_of(a @ b).is_symmetric, "it is not known to be symmetric")
        return apply(ops.SymmetricMatMul(), a, b)

    return a @ b, mirrored


def _shifted(x: Tensor, first: int, count: int) -> Tensor:
    """`count` rows of x from `first`, with zeros for those that it lacks."""
    low, high = max(-first, 0), first + count - x.shape[-2]
    before, after = ((*(0,) * (x.ndim - 2), n, 0) for n in (low, 0 if proved(high <= 0) else high))
    spans = [*map(Span, x.shape[:-2]), Span(count, first + low), Span(x.shape[-1])]
    return pad(x, before, after).select(spans)


def _with_infinities(z: Tensor) -> Tensor:
    """The scores, of which no row may be wholly masked, since its softmax would become NaN."""
    if applies(z, Fn.ROUNDED):
        return apply(z.op, _with_infinities(z.args[0]))
    is_choice = applies(z, Fn.WHERE) and z.args[0].is_constant
    is_taken_off = applies(z, Fn.SUB) and z.args[1].is_constant
    require(is_choice or is_taken_off or applies(z, Fn.ADD), "nothing is masked")
    mask, scores = sorted(z.args[-2:], key=lambda part: not part.is_constant)
    require(mask.is_constant and mask.type.is_static, "the mask is no constant")
    require(not _may_be_masked(scores), "another mask may hide the rest of a row")
    numbers = value_of(compact(-mask if is_taken_off else mask))
    if is_choice:
        require((numbers <= MASKING).all(), "what is chosen is no mask")
        numbers = np.where(value_of(compact(z.args[0])) == (mask is z.args[1]), numbers, 0)
    is_hidden = numbers <= MASKING
    require((numbers > MASKING / 2).any(-1).all(), "a row is wholly masked")
    prefer(np.isfinite(numbers[is_hidden]).any(), "no finite number masks")
    if is_choice:
        return where(constant(is_hidden), -math.inf, scores)
    return scores + constant(np.where(is_hidden, -math.inf, numbers), z.dtype)


def _may_be_masked(scores: Tensor) -> bool:
    """Whether anything but unary maps and views lies between them and a product."""
    while scores.args and not isinstance(scores.op, ops.MatMul):
        varying = [x for x in scores.args if not isinstance(x.op, ops.Scalar)]
        if len(varying) != 1 or applies(scores, Fn.WHERE):
            return True
        (scores,) = varying
    return False


def _running_sum(ones: Tensor, x: Tensor) -> Tensor:
    (rows, columns), (low, high) = ones.shape[-2:], structure_of(ones).band or (0, 0)
    is_lower = proved(low <= 1 - rows)
    require(is_lower or proved(high >= columns - 1), "the band is no triangle")
    if not is_lower:
        x, high = x[..., ::-1, :], columns - rows - low
    sums = apply(ops.Scan(Fn.ADD, x.ndim - 2), x)
    if high == -1 and rows == columns:  # the row of zeros keeps any NaN of the last element
        sums = concatenate([sums[..., -1:, :] * 0, sums[..., :-1, :]], -2)
    else:
        require(rows + high == columns, "its longest row leaves out a part of x, or is repeated")
        sums = _shifted(sums, high, rows)
    return sums if is_lower else sums[..., ::-1, :]


def _is_narrow_band(a: Tensor) -> bool:
    band = structure_of(a).band
    return band is not None and band[1] - band[0] < MAX_DIAGONALS


def _by_diagonals(band: Tensor, x: Tensor) -> Tensor:
    (*batch, rows, columns), (low, high) = band.shape, structure_of(band).band or (0, 0)
    require(low <= 0 and rows + high >= columns, "some of x is never read")
    prefer(MAX_DIAGONALS * (high - low + 1) <= columns, "the band is most of the matrix")
    flat, terms = band.reshape((*batch, rows * columns)), []
    for offset in range(low, high + 1):
        first, end = max(-offset, 0), min(rows, columns - offset)
        diagonal = flat[..., first * columns + first + offset :: columns + 1][..., : end - first]
        scaled = diagonal[..., None] * x[..., first + offset : end + offset, :]
        terms.append(_shifted(scaled, -first, rows))
    return sum(terms[1:], terms[0])


def _by_entries(matrix: Tensor, x: Tensor) -> Tensor:
    entries = structure_of(matrix).entries
    require(entries and is_float(x), "it is not known to have few entries")
    assert entries is not None
    fill, columns, values = entries
    prefer(MAX_DIAGONALS * columns.shape[1] <= x.shape[-2], "the entries are most of the matrix")
    weights = values - fill
    require(fill or len(np.unique(columns)) == x.shape[-2], "some of x is never read")
    require((abs(values) >= abs(fill)).all(), "taking the rows off their sum would cancel")
    first, *rest = (
        gather(x, constant(picks), -2) * constant(weight[:, None])
        for picks, weight in zip(columns.T, weights.T, strict=True)
    )
    total = sum(rest, first)
    return total + x.sum(-2, keepdims=True) * fill if fill else total


def _triangle_times(masked: Tensor, v: Tensor) -> Tensor:
    q, k, is_lower, is_strict = _under_triangle(masked)
    (*batch, n, depth), width = q.shape, v.shape[-1]
    prefer(n >= 4 * hint(depth), "the matrix is no larger than its factors")
    # The work within chunks grows with their length, and that between them shrinks.
    balanced = 2 ** round(math.log2(max(hint(depth * width), 4)) / 2)
    length, order = min(balanced, hint(n) // 2 + 1), slice(None, None, 1 if is_lower else -1)
    count = -(-n // length)

    def chunked(x: Tensor) -> Tensor:
        padded = _shifted(x[..., order, :], 0, count * length)
        return padded.reshape((*batch, count, length, x.shape[-1]))

    rows, columns, values = chunked(q), chunked(k.mT).mT, chunked(v)
    mask = constant(np.tri(length, k=-is_strict, dtype=bool))
    within = where(mask, rows @ columns, 0) @ values
    updates = (columns @ values).reshape((*batch, count, depth * width))
    earlier = _shifted(apply(ops.Scan(Fn.ADD, len(batch)), updates), -1, count)
    total = within + rows @ earlier.reshape((*batch, count, depth, width))
    return _shifted(total.reshape((*batch, count * length, width)), 0, n)[..., order, :]


def _under_triangle(masked: Tensor) -> tuple[Tensor, Tensor, bool, bool]:
    """For a half of q @ k: q, k, whether it is the lower, and whether it lacks the diagonal."""
    parts = masked.args
    match masked.op:
        case ops.Map(Fn.WHERE) if structure_of(parts[2]).is_zero:
            mask, product = parts[:2]
        case ops.Map(Fn.WHERE) if structure_of(parts[1]).is_zero:
            mask, product = ~parts[0], parts[2]
        case ops.Map(Fn.MUL):
            mask, product = sorted(parts, key=lambda part: not part.is_constant)
        case _:
            mask = product = masked
    require(mask is not masked and masked.shape[-2] == masked.shape[-1], "it is no masked square")
    n, structure = masked.shape[-1], structure_of(mask)
    # A product with the mask would keep a NaN of the row that a strict triangle never reads.
    gaps = (0, 1) if applies(masked, Fn.WHERE) else (0,)
    halves = {(1 - n, -gap): (True, bool(gap)) for gap in gaps}
    halves |= {(gap, n - 1): (False, bool(gap)) for gap in gaps}
    require(structure.is_mask and structure.band in halves, "the mask is no triangle")
    assert structure.band is not None
    q, k = _factors(product)
    require(q.shape[-1] != 0, "the product sums nothing")
    return q, k, *halves[structure.band]


def _factors(x: Tensor) -> tuple[Tensor, Tensor]:
    """Those of a matrix product, of an outer product, or of one row or column that is repeated."""
    if isinstance(x.op, ops.MatMul):
        return x.args[0], x.args[1]
    *batch, n, _ = x.shape
    lines = [unrepeated(y) for y in (x.args if applies(x, Fn.MUL) else [x])]
    columns, rows = [y for y in lines if y.shape[-1] == 1], [y for y in lines if y.shape[-1] != 1]
    require(all(y.shape[-2] == 1 for y in rows), "what is masked is no product")
    q, k = (reduce(Tensor.__mul__, side, scalar(1, x.dtype)) for side in (columns, rows))
    return q.broadcast_to((*batch, n, 1)), k.broadcast_to((*batch, 1, n))
