"""Where a matrix may differ from some number, worked out from how it is made.

No constant is evaluated: stored data is looked at, and a mask of positions is reasoned about.
"""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from tensoregg.ir import Fn, Term, ops, postorder
from tensoregg.ir.dims import is_static
from tensoregg.ir.dtypes import BOOL, is_float, is_signed
from tensoregg.ir.elementwise import COMPARISONS
from tensoregg.rules.dsl.constants import compact, value_of
from tensoregg.rules.dsl.syntax import applies

# A mask of positions is made of few terms, and of numbers so small that no sum of them wraps.
MAX_MASK_TERMS, MAX_POSITION = 32, 2**24

_KEEP_ZERO = frozenset({Fn.NEG, Fn.ABS, Fn.SQRT, Fn.TANH, Fn.SIN, Fn.ERF, Fn.EXPM1, Fn.LOG1P})


@dataclass(frozen=True, eq=False)
class Support:
    """In each matrix of a batch, row i holds the fill outside columns [starts[i], stops[i])."""

    starts: np.ndarray
    stops: np.ndarray
    columns: int
    is_solid: bool = False
    """Whether it holds one, or the truth value that is not the fill, everywhere within them."""

    @classmethod
    def of(cls, starts: np.ndarray, stops: np.ndarray, columns: int, is_solid: bool) -> "Support":
        """An empty row runs from the end to the start, so that it widens no hull."""
        is_empty = starts >= stops
        ends = np.where(is_empty, columns, starts), np.where(is_empty, 0, stops)
        return cls(*ends, columns, is_solid)

    @classmethod
    def uniform(cls, x: Term, *, is_empty: bool, is_solid: bool = False) -> "Support":
        (rows, columns), zeros = x.shape[-2:], np.zeros(x.shape[-2], np.int64)
        return cls.of(zeros, np.full(rows, 0 if is_empty else columns), columns, is_solid)

    @property
    def area(self) -> int:
        return int(np.maximum(self.stops - self.starts, 0).sum())

    @property
    def reaches_all_rows(self) -> bool:
        return bool((self.starts < self.stops).all())

    @property
    def reaches_all_columns(self) -> bool:
        ends, is_used = np.zeros(self.columns + 1, np.int64), self.starts < self.stops
        np.add.at(ends, self.starts[is_used], 1)
        np.add.at(ends, self.stops[is_used], -1)
        return bool(ends[:-1].cumsum().all())

    def of_rows(self, rows: range) -> range:
        """The columns that hold all that is in these rows."""
        taken = np.asarray(rows)
        return range(int(self.starts[taken].min()), int(self.stops[taken].max()))

    def transposed(self) -> "Support":
        columns = np.arange(self.columns)
        starts = np.searchsorted(np.maximum.accumulate(self.stops), columns, "right")
        stops = np.searchsorted(np.minimum.accumulate(self.starts[::-1])[::-1], columns, "right")
        turned = Support.of(starts, stops, len(self.starts), False)
        return replace(turned, is_solid=self.is_solid and turned.area == self.area)


_Question: TypeAlias = tuple[Term, float]
_Analysis: TypeAlias = Generator[_Question, "Support | None", "Support | None"]
"""It yields what it needs to know of operands. None stands for a matrix with no known support."""

_known: WeakKeyDictionary[Term, dict[tuple[float, bool], Support | None]] = WeakKeyDictionary()


def support_of(x: Term, fill: float = 0, *, finite: bool = False) -> Support | None:
    """The support of `x` in its last two axes, if anything is known of it.

    A zero of structure absorbs what it multiplies, and -∞ what is added to it. Unless `finite`,
    that is assumed only where a NaN that it would absorb is also met within the support.
    """
    stack, answer = [((x, fill), _analysis(x, fill, finite))], None
    while stack:
        (term, number), analysis = stack[-1]
        answers = _known.setdefault(term, {})
        try:
            if (number, finite) not in answers:
                question = analysis.send(answer)
                stack.append((question, _analysis(*question, finite)))
                answer = None
                continue
        except StopIteration as stop:
            answers[number, finite] = stop.value
        answer = answers[number, finite]
        stack.pop()
    return answer


def _analysis(x: Term, fill: float, finite: bool) -> _Analysis:
    if x.ndim < 2 or not all(type(n) is int and n > 0 for n in x.shape[-2:]):
        return None
    match op := x.op:
        case ops.Scalar():
            is_solid = x.dtype == BOOL or op.value == 1
            return Support.uniform(x, is_empty=op.value == fill, is_solid=is_solid)
        case ops.Constant():
            return _inspected(op.data, fill)
        case ops.Map(fn):
            return (yield from _of_map(x, fn, fill, finite))
        case ops.Cast() if fill == 0 and (x.dtype != BOOL or x.args[0].dtype == BOOL):
            return (yield x.args[0], fill)
        case ops.Reshape() | ops.Broadcast() if x.args[0].shape[-2:] == x.shape[-2:]:
            return (yield x.args[0], fill)
        case ops.Transpose(order) if min(order[-2:]) == x.ndim - 2:
            inner = yield x.args[0], fill
            return inner.transposed() if inner and order[-1] < order[-2] else inner
        case ops.Slice(starts=(*_, top, left), steps=(*_, 1, 1)) if type(top + left) is int:
            if inner := (yield x.args[0], fill):
                rows, columns = slice(top, top + x.shape[-2]), x.shape[-1]
                ends = (np.clip(at[rows] - left, 0, columns) for at in (inner.starts, inner.stops))
                return Support.of(*ends, columns, inner.is_solid)  # type: ignore[call-arg]
        case ops.Pad(low, high) if _is_filled_with(x.args[1], fill) and is_static(low + high):
            return _padded(x, (yield x.args[0], fill), *low[-2:])
        case ops.Concat(axis) if axis >= x.ndim - 2:
            parts = []
            for part in x.args:
                parts.append((yield part, fill))
            return _joined(x, parts, is_side_by_side=axis == x.ndim - 1) if any(parts) else None
    return None


def _of_map(x: Term, fn: Fn, fill: float, finite: bool) -> _Analysis:
    a, b = x.args[0], x.args[-1]
    is_bool, is_masked = x.dtype == BOOL, fill == -math.inf
    if fn in COMPARISONS:
        return _of_comparison(x, fn, bool(fill)) if x.is_constant else None
    if fn is Fn.ROUNDED:
        return (yield a, fill)
    if fn is Fn.NOT and is_bool:
        return (yield a, not fill)
    if fn in (Fn.AND, Fn.OR) and is_bool:
        combine = _meet if bool(fill) == (fn is Fn.OR) else _hull
        return combine((yield a, fill), (yield b, fill))
    if fn is Fn.WHERE:
        chosen = _meet((yield a, False), (yield x.args[1], fill))
        return _hull(chosen, _meet((yield a, True), (yield b, fill)))
    if fill == 0 and (fn in _KEEP_ZERO or fn is Fn.EXP):
        return _hollow((yield a, -math.inf if fn is Fn.EXP else 0))
    if fill == 0 and fn in (Fn.ADD, Fn.SUB, Fn.MAX, Fn.MIN):
        first = yield a, 0
        return first and _hollow(_hull(first, (yield b, 0)))
    if (fn, fill) in ((Fn.MUL, 0), (Fn.ADD, -math.inf)):
        first = _absorbing((yield a, fill), b, finite)
        return _hollow(_meet(first, _absorbing((yield b, fill), a, finite)))
    if (fn, fill) in ((Fn.DIV, 0), (Fn.SUB, -math.inf)):
        return _hollow(_absorbing((yield a, fill), b, finite)) if _is_repeated(b) else None
    if is_masked and fn in (Fn.MUL, Fn.DIV) and isinstance(b.op, ops.Scalar):
        return _hollow((yield a, fill)) if 0 < float(b.op.value) < math.inf else None
    return None


def _absorbing(support: Support | None, other: Term, finite: bool) -> Support | None:
    """`support`, if no NaN of `other` can lie wholly outside it."""
    if support is None or finite or not is_float(other.dtype) or other.is_constant:
        return support
    while isinstance(other.op, ops.Map) and len(varying := _varying(other)) == 1:
        (other,) = varying
    while isinstance(other.op, ops.Reshape) and other.args[0].shape[-2:] == other.shape[-2:]:
        other = other.args[0]
    fills_lines = isinstance(other.op, ops.MatMul) or _is_repeated(other)
    is_met = fills_lines and support.reaches_all_rows and support.reaches_all_columns
    return support if is_met else None


def _varying(x: Term) -> set[Term]:
    return {arg for arg in x.args if not arg.is_constant}


def _is_repeated(x: Term) -> bool:
    is_stretched = isinstance(x.op, ops.Broadcast) and 1 in x.args[0].shape[-2:]
    return is_stretched or isinstance(x.op, ops.Scalar)


def _hollow(support: Support | None) -> Support | None:
    return support and replace(support, is_solid=False)


def _meet(a: Support | None, b: Support | None) -> Support | None:
    if a is None or b is None:
        return _hollow(a or b)
    starts, stops = np.maximum(a.starts, b.starts), np.minimum(a.stops, b.stops)
    return Support.of(starts, stops, a.columns, a.is_solid and b.is_solid)


def _hull(a: Support | None, b: Support | None) -> Support | None:
    if a is None or b is None:
        return None
    if not (a.area and b.area):
        return a if a.area else b
    return Support(np.minimum(a.starts, b.starts), np.maximum(a.stops, b.stops), a.columns)


def _is_filled_with(x: Term, fill: float) -> bool:
    return isinstance(x.op, ops.Scalar) and x.op.value == fill


def _padded(x: Term, inner: Support | None, top: int, left: int) -> Support:
    inner = inner or Support.uniform(x.args[0], is_empty=False)
    rows = top, x.shape[-2] - top - len(inner.starts)
    starts, stops = (np.pad(at + left, rows) for at in (inner.starts, inner.stops))
    return Support.of(starts, stops, x.shape[-1], False)


def _joined(x: Term, parts: list[Support | None], *, is_side_by_side: bool) -> Support:
    known = [
        support or Support.uniform(part, is_empty=False)
        for support, part in zip(parts, x.args, strict=True)
    ]
    if not is_side_by_side:
        starts, stops = zip(*((part.starts, part.stops) for part in known), strict=True)
        return Support(np.concatenate(starts), np.concatenate(stops), x.shape[-1])
    whole, left = Support.uniform(x, is_empty=True), 0
    for part in known:
        moved = Support.of(part.starts + left, part.stops + left, x.shape[-1], False)
        whole, left = _hull(whole, moved) or whole, left + part.columns
    return whole


def _inspected(data: np.ndarray, fill: float) -> Support | None:
    """Dense weights are told by their corners, and are not read."""
    if not any((data[..., i, j] == fill).all() for i in (0, -1) for j in (0, -1)):
        return None
    matrices, columns = data.reshape(-1, *data.shape[-2:]), data.shape[-1]
    differs = (matrices != fill).any(0)
    stops = np.where(differs.any(1), columns - differs[:, ::-1].argmax(1), 0)
    support = Support.of(differs.argmax(1), stops, columns, False)
    ones = np.count_nonzero(matrices == (not fill if data.dtype == BOOL else 1))
    return replace(support, is_solid=ones == support.area * len(matrices))


def _of_comparison(x: Term, fn: Fn, fill: bool) -> Support | None:
    """A comparison of row[i] + column[j] with zero, or of its magnitude with a bound."""
    a, b = x.args
    if not is_signed(a.dtype) or a.dtype.itemsize < 4 or len(postorder([x])) > MAX_MASK_TERMS:
        return None
    if fill:  # the support of what is false
        fn = {Fn.EQ: Fn.NE, Fn.NE: Fn.EQ, Fn.LT: Fn.LE, Fn.LE: Fn.LT}[fn]
        a, b = b, a
    is_strict = fn is Fn.LT
    if applies(a, Fn.ABS) and fn in (Fn.LT, Fn.LE):
        return _within(a.args[0] - b, -a.args[0] - b, is_strict=is_strict)
    if fn is Fn.NE:
        return None
    return _within(a - b, *[b - a] * (fn is Fn.EQ), is_strict=is_strict)


def _within(*differences: Term, is_strict: bool) -> Support | None:
    """Where all of `differences` are below zero, or at it."""
    support = Support.uniform(differences[0], is_empty=False, is_solid=True)
    for difference in differences:
        if (lines := _separated(difference)) is None:
            return None
        bounds, column = -lines[0] - is_strict, lines[1]
        rises, count = (np.diff(column) >= 0).all(), len(column)
        if not rises and (np.diff(column) > 0).any():
            return None
        found = np.searchsorted(column if rises else column[::-1], bounds, "right")
        ends = (found * 0, found) if rises else (count - found, found * 0 + count)
        support = _meet(support, Support.of(*ends, count, True)) or support
    return support


def _separated(x: Term) -> tuple[np.ndarray, np.ndarray] | None:
    """The vectors of which the integers `x` are the outer sum."""
    rows, columns = (np.zeros(n, np.int64) for n in x.shape[-2:])
    pending = [(x, 1)]
    while pending:
        term, sign = pending.pop()
        core = compact(term)
        if core.size == max(core.shape[-2:]):
            values = value_of(core).reshape(-1).astype(np.int64)
            if abs(values).max() > MAX_POSITION:
                return None
            line = columns if core.shape[-1] > 1 else rows
            line += sign * values
        elif isinstance(term.op, ops.Map) and term.op.fn in (Fn.ADD, Fn.SUB, Fn.NEG):
            signs = {Fn.ADD: (1, 1), Fn.SUB: (1, -1), Fn.NEG: (-1,)}[term.op.fn]
            pending += zip(term.args, (sign * s for s in signs), strict=True)
        else:
            return None
    return rows, columns
