"""What a rule may ask about the structure of a matrix, or of a batch of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tensoregg.ir import Fn, Term, build, ops
from tensoregg.ir.dims import hint, is_static, proved
from tensoregg.ir.dtypes import INT64, is_signed
from tensoregg.ir.types import long_axes
from tensoregg.rules.dsl.constants import SMALL, compact, normalized, unrepeated, value_of
from tensoregg.rules.dsl.support import MAX_POSITION, Support, support_of
from tensoregg.rules.dsl.syntax import applies
from tensoregg.rules.dsl.uses import written_out

# A question is answered from so many of the terms that a matrix is made of.
MAX_TERMS = 64
# A matrix is listed by its entries if no row has more.
MAX_ENTRIES = 9


class OneHot(NamedTuple):
    positions: Term
    """For each row, the column of its one."""
    is_valid: Term | None
    """Where this is false, a row is all zeros."""


class Entries(NamedTuple):
    fill: float
    """The number that most of the matrix holds."""
    columns: np.ndarray
    """For each row, those in which it may differ. A row with fewer is made up with any others."""
    values: np.ndarray


def structure_of(x: Term) -> "Structure":
    """What is known of the last two axes of `x` from how it is made. Nothing is evaluated."""
    return Structure(written_out(x))


@dataclass(frozen=True)
class Structure:
    """An answer of False or None means only that nothing shows otherwise."""

    _term: Term

    @cached_property
    def _support(self) -> Support | None:
        return support_of(self._term)

    @cached_property
    def band(self) -> tuple[int, int] | None:
        """The first and the last diagonal that are not all zeros. The main one is 0."""
        if (support := self._support) is None:
            return _open_band(self._term)
        if not support.area:
            return None
        (rows,) = np.nonzero(support.starts < support.stops)
        return int((support.starts[rows] - rows).min()), int((support.stops[rows] - rows).max()) - 1

    @property
    def is_zero(self) -> bool:
        return _number(self._term) == 0 or (self._support is not None and not self._support.area)

    @property
    def is_diagonal(self) -> bool:
        return self.band == (0, 0) and self._term.shape[-2] == self._term.shape[-1]

    @property
    def is_identity(self) -> bool:
        return self.is_diagonal and self.is_mask

    @property
    def is_lower_triangular(self) -> bool:
        return self.band is not None and proved(self.band[1] <= 0)

    @property
    def is_upper_triangular(self) -> bool:
        return self.band is not None and proved(self.band[0] >= 0)

    @property
    def is_mask(self) -> bool:
        """Whether it is all ones within its `band`, as `np.tri` and `np.eye` are."""
        if self._support is None or self.band is None:
            return self.band is not None
        if not self._support.is_solid:
            return False
        rows, (low, high) = np.arange(len(self._support.starts)), self.band
        starts, stops = (np.clip(rows + k, 0, self._support.columns) for k in (low, high + 1))
        return self._support.area == (stops - starts).sum()

    @property
    def blocks(self) -> tuple[int, ...] | None:
        """The sizes of the square blocks along the diagonal, outside which it is zero."""
        if (support := self._support) is None or len(support.starts) != support.columns:
            return None
        cuts = np.arange(1, support.columns)
        above = np.maximum.accumulate(support.stops)[:-1]
        below = np.minimum.accumulate(support.starts[::-1])[::-1][1:]
        ends = [0, *cuts[(above <= cuts) & (below >= cuts)], support.columns]
        return tuple(np.diff(ends).tolist()) if len(ends) > 2 else None

    @property
    def is_symmetric(self) -> bool:
        """But for rounding, as x.T @ (w[:, None] * x) is."""
        pending = [self._term]
        for x in pending:
            if x.ndim < 2 or x.shape[-2] != x.shape[-1] or len(pending) > MAX_TERMS:
                return False
            match x.op:
                case ops.MatMul():
                    a, b = x.args
                    if _mirrors(_unscaled(a, -2), _unscaled(b, -1)):
                        continue
                    # p @ m @ pᵀ is if m is. A scale on one side would not commute with m.
                    is_nested = isinstance(a.op, ops.MatMul)
                    if not (is_nested and _mirrors(_oriented(a.args[0]), _oriented(b))):
                        return False
                    pending.append(a.args[1])
                case ops.Map(Fn.ADD | Fn.MUL) if _mirrors(*map(_oriented, x.args)):
                    pass
                case _ if isinstance(x.op, ops.Scalar) or Structure(x).is_diagonal:
                    pass
                case ops.Map() | ops.Cast():
                    pending += x.args
                case _:
                    return False
        return True

    @property
    def rank(self) -> int:
        """A bound on it, which is low for a sum of a few thin products."""
        full, total = min(self._term.shape[-2:], key=hint), 0
        pending = [self._term]
        for term in pending:
            x = _oriented(term)[0]
            varying = [arg for arg in x.args if not _is_line(arg)]
            if _is_line(x) or (applies(x, Fn.MUL) and not varying):
                total += 1
            elif isinstance(x.op, ops.MatMul):
                total += x.args[0].shape[-1]
            elif len(pending) > MAX_TERMS:
                return full
            elif applies(x, Fn.ADD, Fn.SUB, Fn.NEG):
                pending += x.args
            elif applies(x, Fn.MUL) and len(varying) == 1:
                pending += varying
            else:
                return full
        return min(full, total, key=hint)

    @property
    def is_kronecker(self) -> bool:
        """Whether it is the Kronecker product of two matrices, as `np.kron` makes it."""
        x = self._term
        product = x.args[0] if isinstance(x.op, ops.Reshape) else x
        if x.ndim != 2 or not applies(product, Fn.MUL) or product.ndim != 4:
            return False
        p, q, r, s = product.shape
        shapes = {unrepeated(arg).shape for arg in product.args}
        return x.shape[0] == p * q and shapes == {(p, 1, r, 1), (1, q, 1, s)}

    @property
    def selection(self) -> np.ndarray | None:
        """If each row is a one at a fixed position, as in a permutation, those positions."""
        support = self._support
        if support is None or not support.is_solid or (support.stops - support.starts != 1).any():
            return None
        return support.starts

    @property
    def entries(self) -> Entries | None:
        """Those of stored data, if all but a few in each row are one finite number."""
        x, is_turned = _oriented(self._term)
        while (
            isinstance(x.op, ops.Reshape | ops.Broadcast) and x.args[0].shape[-2:] == x.shape[-2:]
        ):
            x = x.args[0]
        if not isinstance(x.op, ops.Constant) or x.ndim != 2 or not x.size:
            return None
        data = x.op.data.T if is_turned else x.op.data
        # Dense weights are told by the start of one row, and are not read.
        numbers, counts = np.unique(data[0, : 4 * MAX_ENTRIES], return_counts=True)
        fill = numbers[counts.argmax()]
        if counts.sum() - counts.max() > MAX_ENTRIES or not np.isfinite(fill):
            return None
        is_fill = data == fill
        if not 0 < (most := data.shape[1] - is_fill.sum(1).min()) <= MAX_ENTRIES:
            return None
        columns = np.argsort(is_fill, axis=1, kind="stable")[:, :most]
        return Entries(fill.item(), columns, np.take_along_axis(data, columns, 1))

    @property
    def is_one_hot(self) -> bool:
        """Whether each row has at most one element, which is a one, wherever data may put it."""
        return one_hot_of(self._term) is not None


def one_hot_of(x: Term) -> OneHot | None:
    """For eye[i], i[..., None] == arange(n) in any dtype, zeros[arange(m), i] = 1 and constants."""
    while isinstance(x.op, ops.Cast):
        x = x.args[0]
    match x.op, x.args:
        case ops.Gather(0), (table, i) if table.ndim == 2 and Structure(table).is_identity:
            return OneHot(build.position(i, x.shape[-1]), None)
        case ops.Map(Fn.EQ), (a, b) if x.ndim and is_signed(a.dtype):
            classes, chosen = (a, b) if _is_arange(a) else (b, a)
            if _is_arange(classes) and (core := unrepeated(chosen)).shape[-1] == 1:
                i = core.broadcast_to((*x.shape[:-1], 1)).reshape(x.shape[:-1]).astype(INT64)
                is_valid = (i >= 0) & (i < x.shape[-1])
                return OneHot(build.where(is_valid, i, 0), is_valid)
        case ops.Reshape(), (flat,) if x.ndim == 2 and (columns := _marked(flat, *x.shape)):
            return OneHot(columns, None)
    positions = Structure(x).selection if x.ndim == 2 else None
    return None if positions is None else OneHot(build.constant(positions), None)


def _marked(flat: Term, rows: int, columns: int) -> Term | None:
    """Where a one is written in each row of zeros, if that is how the matrix `flat` is made."""
    if flat.op != ops.Scatter(None) or not is_static([rows, columns]):
        return None
    zeros, places, ones = flat.args
    numbers = [_number(normalized(x)) if x.is_constant else None for x in (zeros, ones)]
    if numbers != [0, 1] or not applies(places, Fn.ADD):
        return None
    starts, chosen = sorted(places.args, key=lambda arg: not arg.is_constant)
    is_checked = isinstance(chosen.op, ops.Position) and chosen.op.extent == columns
    if is_checked and starts.is_constant and starts.size == rows:
        return chosen if (value_of(starts) == np.arange(rows) * columns).all() else None
    return None


def _open_band(x: Term) -> tuple[int, int] | None:
    """The band of ones that compares rows' numbers with columns', where their counts are open."""
    if x.ndim < 2 or is_static(shape := x.shape[-2:]):
        return None
    while x.args and x.args[0].shape[-2:] == shape and not applies(x, Fn.EQ, Fn.LE, Fn.LT):
        is_choice = applies(x, Fn.WHERE) and [_number(y) for y in x.args[1:]] == [1, 0]
        if not is_choice and not isinstance(x.op, ops.Cast | ops.Broadcast | ops.Reshape):
            return None
        x = x.args[0]
    if not applies(x, Fn.EQ, Fn.LE, Fn.LT):
        return None
    left, right = map(_numbering, x.args)
    if left is None or right is None or left[0] == right[0]:
        return None
    gap = right[1] - left[1] - applies(x, Fn.LT)
    if applies(x, Fn.EQ):
        return (gap, gap) if left[0] == -1 else (-gap, -gap)
    return (1 - shape[0], gap) if left[0] == -1 else (-gap, shape[1] - 1)


def _numbering(x: Term) -> tuple[int, int] | None:
    """The axis, -2 or -1, along which `x` counts up, and the number that it starts from."""
    core, start = unrepeated(x), 0
    if (axes := long_axes(core.shape)) not in ((x.ndim - 2,), (x.ndim - 1,)):
        return None
    while not isinstance(core.op, ops.Iota):
        if applies(core, Fn.ADD) and isinstance(step := _number(core.args[1]), int):
            start += step
        elif not isinstance(core.op, ops.Reshape):
            return None
        core = core.args[0]
    return (axes[0] - x.ndim, start) if abs(start) <= MAX_POSITION else None


def _number(x: Term) -> float | None:
    return x.op.value.item() if isinstance(x.op, ops.Scalar) else None


def _is_arange(x: Term) -> bool:
    if _numbering(x) == (-1, 0):
        return True
    if not x.is_constant or type(count := x.shape[-1]) is not int or count > SMALL * SMALL:
        return False
    core = compact(x)
    return core.size == core.shape[-1] == count and (value_of(core) == np.arange(count)).all()


def _is_line(x: Term) -> bool:
    """Whether it is one row or one column, repeated."""
    return 1 in unrepeated(x).shape[-2:]


def _oriented(x: Term) -> tuple[Term, bool]:
    """A term, and whether `x` is its transpose or the term itself."""
    is_turned = False
    while x.ndim > 1 and x.op == ops.Transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)):
        x, is_turned = x.args[0], not is_turned
    return x, is_turned


def _unscaled(factor: Term, outer: int) -> tuple[Term, bool]:
    """The same for a product's factor, less any scale that does not vary along its `outer` axis."""
    x, is_turned = _oriented(factor)
    while applies(x, Fn.MUL):
        axis = -3 - outer if is_turned else outer
        scaled = [arg for arg in x.args if unrepeated(arg).shape[axis] != 1]
        if len(scaled) != 1:
            break
        x, turns = _oriented(scaled[0])
        is_turned ^= turns
    return x, is_turned


def _mirrors(a: tuple[Term, bool], b: tuple[Term, bool]) -> bool:
    return a[0] is b[0] and a[1] != b[1]
