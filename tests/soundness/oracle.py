"""What a program must compute, and how closely.

Results that every precision fixes are compared bit for bit. For the others, the program is run
again with each step nudged by its rounding error, and the spread of those runs is the tolerance.
"""

import numpy as np

from tensoregg.ir import Fn, ops, postorder
from tensoregg.ir.elementwise import COMPARISONS

ROUNDINGS = {Fn.FLOOR, Fn.CEIL, Fn.TRUNC, Fn.RINT}
STEPS = COMPARISONS | ROUNDINGS | {Fn.SIGN, Fn.FLOOR_DIV, Fn.MOD, Fn.FMOD}
# These jump too, but the optimizer does not promise to keep their operands' last bits.
JUMPS = {Fn.COPYSIGN, Fn.ATAN2}
ARITHMETIC = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.SQRT}
NEVER_ROUNDS = STEPS | {Fn.NEG, Fn.ABS, Fn.MAX, Fn.MIN, Fn.WHERE, Fn.COPYSIGN}

NUDGE_ULPS, TOLERANCE = 4, 8


def fn_of(term):
    return getattr(term.op, "fn", None)


def is_step(term):
    """Whether a change in an operand's last bit can change the term's value by much more."""
    jumps = isinstance(term.op, ops.Map) and term.op.fn in STEPS | JUMPS
    return jumps or (term.dtype.kind != "f" and any(x.dtype.kind == "f" for x in term.args))


def is_sum(term):
    if isinstance(term.op, ops.Reduce | ops.Scan | ops.Scatter):
        return term.dtype.kind == "f" and term.op.fn in (Fn.ADD, Fn.MUL)
    return term.dtype.kind == "f" and isinstance(term.op, ops.MatMul | ops.Conv | ops.Combine)


def rounds(term):
    is_map = isinstance(term.op, ops.Map) and term.op.fn not in NEVER_ROUNDS
    return is_sum(term) or (is_map and term.dtype.kind == "f")


def may_move(term, precision):
    """Whether the term's own operator may round otherwise than the interpreter, before a step."""
    fixed = ARITHMETIC if precision == "exact" else {Fn.DIV}
    return rounds(term) and not (isinstance(term.op, ops.Map) and term.op.fn in fixed)


def evaluate(term, values):
    with np.errstate(all="ignore"):
        return np.asarray(term.op.evaluate(*(np.array(values[x], order="C") for x in term.args)))


class Oracle:
    def __init__(self, roots, inputs, precision):
        self.precision, self.values = precision, dict(inputs)
        self.terms = [term for term in postorder(roots) if term not in inputs]
        self.inexact, self.either_zero = set(), set()
        for term in self.terms:
            self.values[term] = evaluate(term, self.values)
            if term.dtype.kind != "f":
                continue
            moves = may_move(term, precision) if precision == "exact" else rounds(term)
            if moves or self.inexact.intersection(term.args):
                self.inexact.add(term)
            if fn_of(term) in (Fn.MAX, Fn.MIN) or self.either_zero.intersection(term.args):
                self.either_zero.add(term)
        # Opposite nudges in pairs, so that one of each pair crosses any edge that is near.
        self.nudged = [self._nudged(seed, sign) for seed in range(2) for sign in (1, -1)]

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
        wrong |= np.isnan(want) & np.isnan(runs).all(0) & ~np.isnan(got)
        wrong |= np.isinf(want) & (runs == want).all(0) & (got != want)
        return np.asarray(wrong)

    def _may_spread_nans(self, term):
        """Winograd's tiles and a transposed convolution's phases carry a NaN to its neighbours."""
        convs = [t for t in postorder([term]) if isinstance(t.op, ops.Conv) and t.dtype.kind == "f"]
        return any(np.isnan(self.values[x]).any() for conv in convs for x in conv.args)

    def _nudged(self, seed, sign):
        rng, values = np.random.default_rng(seed), dict(self.values)
        for term in self.terms:
            if term in self.inexact and not is_step(term):
                value = evaluate(term, values)
                if rounds(term) or isinstance(term.op, ops.Cast):
                    noise = sign * rng.choice([-1, -0.5, 0.5, 1], value.shape)
                    with np.errstate(all="ignore"):
                        moved = value + noise * _rounding_error(term, values, value)
                        value = np.where(np.isfinite(value), moved, value).astype(term.dtype)
                values[term] = value
        return values


def _rounding_error(term, values, value):
    limits, size = np.finfo(term.dtype), abs(value)
    if is_sum(term) or fn_of(term) in (Fn.ADD, Fn.SUB):
        floats = {x: abs(values[x]) if x.dtype.kind == "f" else values[x] for x in term.args}
        size = sum(floats.values()) if fn_of(term) is Fn.SUB else abs(evaluate(term, floats))
        size = np.where(np.isfinite(size), size, abs(value))
    if isinstance(term.op, ops.Conv):  # Winograd's error is spread over a tile
        size = size.max(where=np.isfinite(size), initial=0)
    ulps = 1 if term.dtype == np.float16 else NUDGE_ULPS
    if is_sum(term) and fn_of(term) is Fn.MUL:
        ulps += np.sqrt(term.args[-1].size / max(term.size, 1))
    return ulps * float(limits.eps) * size.astype(np.float64) + float(limits.tiny)
