"""What a program must compute, and how closely.

Results that every precision fixes are compared bit for bit. For the others, the program is run
again with each step nudged by its rounding error, and the spread of those runs is the tolerance.
No nudge carries a promised value across an edge, so there the result must stay finite.
"""

from functools import cache

import numpy as np

from tensoregg.ir import Fn, ops, postorder
from tensoregg.ir.elementwise import COMPARISONS
from tensoregg.ir.training import is_learned_layer

ROUNDINGS = {Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT}
STEPS = COMPARISONS | ROUNDINGS | {Fn.SIGN, Fn.FLOOR_DIV, Fn.MOD, Fn.FMOD}
# These jump too, but the optimizer does not promise to keep their operands' last bits.
JUMPS = {Fn.COPYSIGN, Fn.ATAN2}
ARITHMETIC = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.SQRT}
NEVER_ROUNDS = STEPS | {Fn.NEG, Fn.ABS, Fn.MAX, Fn.MIN, Fn.WHERE, Fn.COPYSIGN, Fn.ROUNDED}
# Sums with weights of their own, which are not whole numbers.
WEIGHTED = ops.Combine | ops.FFT
# For each function with an edge, the operand that meets it, and at what magnitude.
EDGES = {
    **dict.fromkeys((Fn.SQRT, Fn.LOG, Fn.LOG2, Fn.LOG10, Fn.POW), (0, 0)),
    **dict.fromkeys((Fn.ASIN, Fn.ACOS, Fn.ATANH, Fn.ACOSH), (0, 1)),
    Fn.DIV: (1, 0),
}

NUDGE_ULPS, TOLERANCE = 4, 8
# A few values that are subtracted may all be nudged alike by chance, so a fault is tried on more.
FIRST_PAIRS, MOST_PAIRS = 2, 6


def fn_of(term):
    return getattr(term.op, "fn", None)


def is_step(term):
    """Whether a change in an operand's last bit can change the term's value by much more."""
    jumps = isinstance(term.op, ops.Map) and term.op.fn in STEPS | JUMPS
    return jumps or (term.dtype.kind != "f" and any(x.dtype.kind == "f" for x in term.args))


def is_sum(term):
    if isinstance(term.op, ops.Reduce | ops.Scan | ops.Scatter):
        return term.dtype.kind == "f" and term.op.fn in (Fn.ADD, Fn.MUL)
    return term.dtype.kind == "f" and isinstance(term.op, ops.MatMul | ops.Conv | WEIGHTED)


def rounds(term):
    is_map = isinstance(term.op, ops.Map) and term.op.fn not in NEVER_ROUNDS
    return is_sum(term) or (is_map and term.dtype.kind == "f")


def may_move(term, precision):
    """Whether the term's own operator may round otherwise than the interpreter, before a step."""
    fixed = ARITHMETIC if precision == "exact" else {Fn.DIV}
    return rounds(term) and not (isinstance(term.op, ops.Map) and term.op.fn in fixed)


def is_promised(term, values, precision):
    """Whether the term's own operator gives the interpreter's bits, where it feeds an edge."""
    if is_sum(term) and fn_of(term) is not Fn.MUL and not isinstance(term.op, WEIGHTED):
        floats = {x: abs(values[x]) for x in term.args if x.dtype.kind == "f"}
        is_whole = all((x == np.floor(x)).all() for x in floats.values())
        bound = 2 ** np.finfo(term.dtype).nmant
        return is_whole and bool((evaluate(term, values | floats) < bound).all())
    return not may_move(term, "exact") and (precision == "exact" or not is_learned_layer(term))


def extremum_taken_off(term):
    """For `y - y.max(axes)` and its like, the reduction."""
    if not (isinstance(term.op, ops.Map) and term.op.fn is Fn.SUB and term.size):
        return None
    y, top = term.args
    while isinstance(top.op, ops.Broadcast | ops.Reshape):
        top = top.args[0]
    if not (isinstance(top.op, ops.Reduce) and top.op.fn in (Fn.MAX, Fn.MIN) and top.args == (y,)):
        return None
    restored = y.reduce(top.op.fn, top.op.axes, keepdims=True).broadcast_to(y.shape)
    return top.op if restored is term.args[1] else None


def evaluate(term, values):
    op, operands = term.op, [values[x] for x in term.args]
    if isinstance(op, ops.Reduce) and op.fn is Fn.ADD and term.size and not term.is_constant:
        # Sums are held to NumPy's pairwise one, which it uses along the last axis only.
        rows = np.moveaxis(operands[0], op.axes, range(-len(op.axes), 0))
        rows = rows.reshape((*term.shape, rows.size // term.size))
        op, operands = ops.Reduce(Fn.ADD, (term.ndim,)), [rows]
    with np.errstate(all="ignore"):
        return np.asarray(op.evaluate(*(np.array(x, order="C") for x in operands)))


class Oracle:
    def __init__(self, roots, inputs, precision, *, skips_zeros=False):
        self.precision, self.values, self.skips_zeros = precision, dict(inputs), skips_zeros
        self._sparse = cache(lambda: Oracle(roots, inputs, precision, skips_zeros=True))
        self.terms = [term for term in postorder(roots) if term not in inputs]
        self.inexact, self.either_zero, self.unpromised = set(), set(), set()
        for term in self.terms:
            self.values[term] = self._evaluated(term, self.values)
            if term.dtype.kind != "f":
                continue
            if self.unpromised.intersection(term.args) or not is_promised(
                term, self.values, precision
            ):
                self.unpromised.add(term)
            moves = may_move(term, precision) if precision == "exact" else rounds(term)
            if moves or self.inexact.intersection(term.args):
                self.inexact.add(term)
            if fn_of(term) in (Fn.MAX, Fn.MIN) or self.either_zero.intersection(term.args):
                self.either_zero.add(term)
        self.nudged = []
        self._nudge(FIRST_PAIRS)

    def _evaluated(self, term, values):
        value, is_product = evaluate(term, values), isinstance(term.op, ops.MatMul)
        return _skipping_zeros(term, values, value) if self.skips_zeros and is_product else value

    def _nudge(self, pairs):
        """Opposite nudges in pairs, so that one of each pair crosses any edge that is near."""
        seeds = range(len(self.nudged) // 2, pairs)
        self.nudged += [self._nudged(seed, sign) for seed in seeds for sign in (1, -1)]

    def complaint(self, term, got, *, zero_signs=True):
        """What is wrong with `got` as the value of `term`, if anything."""
        want = self.values[term]
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            return f"{got.dtype}{got.shape} in place of {term.type}"
        if not zero_signs:
            got = np.where((got == 0) & (want == 0), want, got)
        with np.errstate(all="ignore"):
            wrong = (
                self._inaccurate(term, got) if term in self.inexact else self._unequal(term, got)
            )
        if not wrong.any():
            return None
        if len(self.nudged) < 2 * MOST_PAIRS:
            self._nudge(MOST_PAIRS)
            return self.complaint(term, got)
        if self.precision != "exact" and term in self.inexact:
            self._sparse()._nudge(MOST_PAIRS)
            with np.errstate(all="ignore"):
                wrong &= self._sparse()._inaccurate(term, got)
            if not wrong.any():
                return None
        at = tuple(np.argwhere(wrong)[0].tolist())
        return f"{wrong.sum()} of {want.size} wrong, first at {at}: {got[at]!r}, not {want[at]!r}"

    def _unequal(self, term, got):
        want = self.values[term]
        if term.dtype.kind != "f":
            return np.asarray(got != want)
        signs_matter = self.precision == "exact" and term not in self.either_zero
        flipped = signs_matter & (np.signbit(got) != np.signbit(want))
        return np.asarray(((got != want) | flipped) & ~(np.isnan(got) & np.isnan(want)))

    def _inaccurate(self, term, got):
        want = self.values[term].astype(np.float64)
        runs = np.array([run[term] for run in self.nudged], np.float64)
        steady = np.isfinite(want) & np.isfinite(runs).all(0)
        limits = np.finfo(term.dtype)
        spread = abs(runs - want).max(where=steady, initial=0)
        floor = float(limits.eps) * abs(want).max(where=steady, initial=0) + float(limits.tiny)
        wrong = steady & ~(abs(got - want) <= TOLERANCE * (spread + floor))
        if self.precision != "exact" and self._may_spread_nans(term):
            wrong &= ~np.isnan(got)
        if (lost := np.isnan(want) & np.isnan(runs).all(0) & ~np.isnan(got)).any():
            wrong |= lost & np.isnan(self._lucky()[term])
        if fn_of(term) is Fn.SQRT and term not in self.unpromised:
            wrong |= (want == 0) & (got != 0)
        if top := extremum_taken_off(term):
            nearest = top.fn.ufunc.reduce(got, top.axes, keepdims=True)
            wrong |= steady.all(top.axes, keepdims=True) & (nearest != 0)
        wrong |= np.isinf(want) & (runs == want).all(0) & (got != want)
        return np.asarray(wrong)

    def _lucky(self):
        """A run without the NaNs of rounding, one or another of which a reduction always meets."""
        values = dict(self.values)
        for term in filter(self.inexact.__contains__, self.terms):
            value = self._evaluated(term, values)
            if fn_of(term) in EDGES:
                for run in self.nudged:
                    value = np.where(np.isnan(value), run[term], value)
            values[term] = value
        return values

    def _may_spread_nans(self, term):
        """Winograd's tiles and a transposed convolution's phases carry a NaN to its neighbours."""
        convs = [t for t in postorder([term]) if isinstance(t.op, ops.Conv) and t.dtype.kind == "f"]
        return any(np.isnan(self.values[x]).any() for conv in convs for x in conv.args)

    def _nudged(self, seed, sign):
        rng, values = np.random.default_rng(seed), dict(self.values)
        for term in self.terms:
            if term in self.inexact and not is_step(term):
                value = self._evaluated(term, self._operands_this_side(term, values))
                if rounds(term) or isinstance(term.op, ops.Cast):
                    noise = sign * rng.choice([-1, -0.5, 0.5, 1], value.shape)
                    with np.errstate(all="ignore"):
                        moved = value + noise * _rounding_error(term, values, value)
                        value = np.where(np.isfinite(value), moved, value).astype(term.dtype)
                values[term] = value
        return values

    def _operands_this_side(self, term, values):
        """The nudged operands, but as written wherever a nudge has moved one on or over an edge."""
        operands = {x: values[x] for x in term.args}
        if isinstance(term.op, ops.Map) and term.op.fn in EDGES:
            position, edge = EDGES[term.op.fn]
            if (x := term.args[position]) not in self.unpromised:
                both = self.values[x], values[x]
                written, nudged = (np.sign(abs(v) - edge if edge else v) for v in both)
                operands[x] = np.where(written == nudged, values[x], self.values[x])
        return operands


def _skipping_zeros(term, values, value):
    """A constant's zeros need not carry a NaN through a product, unless it would be lost."""
    a, b = term.args
    if a.is_constant == b.is_constant or not np.isnan(value).any():
        return value
    known, x = (a, b) if a.is_constant else (b, a)
    weighs, nans = values[known] != 0, np.isnan(values[x])
    if not weighs.any(-2 if known is a else -1).all():
        return value
    rest = evaluate(term, values | {x: np.where(nans, 0, values[x])})
    return np.where(weighs @ nans if known is a else nans @ weighs, value, rest)


def _rounding_error(term, values, value):
    limits, size = np.finfo(term.dtype), abs(value)
    if (is_sum(term) or fn_of(term) in (Fn.ADD, Fn.SUB)) and not extremum_taken_off(term):
        floats = {x: abs(values[x]) if x.dtype.kind == "f" else values[x] for x in term.args}
        size = sum(floats.values()) if fn_of(term) is Fn.SUB else abs(evaluate(term, floats))
        size = np.where(np.isfinite(size), size, abs(value))
    if isinstance(term.op, ops.Conv | ops.FFT):  # a transform spreads its error, as Winograd's do
        size = size.max(where=np.isfinite(size), initial=0)
    ulps = 1 if term.dtype == np.float16 else NUDGE_ULPS
    if is_sum(term) and fn_of(term) is Fn.MUL:
        ulps += np.sqrt(term.args[-1].size / max(term.size, 1))
    return ulps * float(limits.eps) * size.astype(np.float64) + float(limits.tiny)
