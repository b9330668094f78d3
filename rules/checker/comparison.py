"""Whether two results are as close as a rule's numerics promise."""

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from tensoregg.ir import Fn, Term, ops, postorder
from tensoregg.ir.control import While
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.scopes import Scope
from tensoregg.rules.dsl.definition import Rule
from tensoregg.rules.dsl.numerics import Numerics

Values = Mapping[Term, np.ndarray]

# "Of the order of the original's own rounding": within this factor of an estimate of it.
TOLERANCE = 64
# The estimate is the largest change over this many runs, in each of which every step is nudged.
NUDGED_RUNS = 3
# Well-scaled values lie within this factor of one, if they are not zero.
WELL_SCALED = 2.0**10

_SUMS = ops.MatMul | ops.Conv | ops.Combine
_EXTREMA = (Fn.MAX, Fn.MIN)


class Fault(Enum):
    DIFFERENT = "the results differ"
    INACCURATE = "the results differ by more than rounding explains"
    LOST_NAN = "a NaN is lost"
    NOT_FINITE = "a finite result becomes an infinity or a NaN"
    LOST_INFINITY = "an infinity or a NaN becomes a finite result"
    TRADED = "an infinity and a NaN are traded"


def run(roots: Sequence[Term], inputs: Values, rng: np.random.Generator | None = None) -> Values:
    """The value of every term. With `rng`, each is nudged by about its rounding error."""
    values = dict(inputs)
    with np.errstate(all="ignore"):
        for term in postorder(roots, inputs.__contains__):
            if term not in inputs:
                # NumPy's last bit can depend on strides, which are no part of a term's meaning.
                operands = [_row_major(values[arg]) for arg in term.args]
                value = _row_major(term.op.evaluate(*operands))
                values[term] = value if rng is None else _nudged(term, operands, value, rng)
    return values


def _row_major(value: Any) -> Any:
    return value if isinstance(value, tuple) else np.asarray(value, order="C")


def compare(before: Term, after: Term, values: Values, inputs: Values, rule: Rule) -> Fault | None:
    """How `after` breaks its promise to equal `before`, given the values of all their terms."""
    if (straight := _unrolled(before)) is not before:
        before, values = straight, {**values, **run([straight], inputs)}
    old, new = values[before], values[after]
    numerics, trades = rule.numerics, rule.trades_infinities
    if numerics == "finite" and _has_ties(before, values):
        return None
    steps = postorder([before, after], inputs.__contains__)
    reorders = any(map(_is_float_sum, steps))
    if not is_float(old.dtype) or (numerics == "exact" and not reorders):
        either_zero = any(getattr(term.op, "fn", None) in _EXTREMA for term in steps)
        return None if _same(old, new, either_zero) else Fault.DIFFERENT

    original = [term for term in postorder([before], inputs.__contains__) if is_float(term.dtype)]
    leaves = [values[term] for term in original if term in inputs or not term.args]
    infinite = any(np.isinf(leaf).any() for leaf in leaves)
    if any(_overflows(term, values) for term in original if term not in inputs):
        return None
    if numerics == "finite" and not (all(map(_is_well_scaled, leaves)) and np.isfinite(old).all()):
        return None
    is_kept = np.isnan(new).any() if rule.skips_zeros else np.isnan(new)
    if not infinite and (np.isnan(old) & ~is_kept).any():
        return Fault.LOST_NAN
    if not (trades and any(not np.isfinite(leaf).all() for leaf in leaves)):
        if (np.isfinite(old) & ~np.isfinite(new)).any():
            return Fault.NOT_FINITE
        if (~np.isfinite(old) & np.isfinite(new)).any():
            return Fault.LOST_INFINITY
    finite = np.isfinite(old) & np.isfinite(new)
    if (error := _distance(old, new, finite)) and error > _tolerance(before, inputs, old, numerics):
        return Fault.INACCURATE
    return None if trades or _same(old[~finite], new[~finite], True) else Fault.TRADED


@lru_cache(maxsize=8)
def _unrolled(root: Term) -> Term:
    """With its counted loops written out, so that each step's rounding and overflow are seen."""
    new: dict[Term, Term] = {}
    for term in postorder([root]):
        if isinstance(op := term.op, While) and not (op.is_conditional or op.body.sizes):
            operands = [new[arg] for arg in term.args]
            for step in range(op.count):
                operands[: op.carried] = Scope().inlined(op.body, operands, {op.index: step})
            new.update(zip(term.results, operands, strict=False))
        elif term not in new:
            new[term] = Term(op, *(new[arg] for arg in term.args))
    return root if new[root] is root else _unrolled(new[root])


def _same(a: np.ndarray, b: np.ndarray, either_zero: bool) -> bool:
    if not is_float(a.dtype):
        return np.array_equal(a, b)
    equal = (a == b) & (either_zero | (np.signbit(a) == np.signbit(b)))
    return bool((equal | (np.isnan(a) & np.isnan(b))).all())


def _has_ties(term: Term, values: Values) -> bool:
    """Whether it gives the order of floats, some of which are equal or are not finite."""
    op = term.op
    if not isinstance(op, ops.ArgReduce | ops.Sort) or not is_float(term.args[0].dtype):
        return False
    keys = np.sort(values[term.args[0]], op.axis)
    return not (np.isfinite(keys).all() and np.diff(keys, axis=op.axis).all())


def _is_float_sum(term: Term) -> bool:
    match term.op:
        case ops.Reduce(fn) | ops.Scan(fn):
            return is_float(term.dtype) and fn not in _EXTREMA
    return is_float(term.dtype) and isinstance(term.op, _SUMS)


def _is_well_scaled(x: np.ndarray) -> bool:
    return bool(((x == 0) | ((abs(x) > 1 / WELL_SCALED) & (abs(x) < WELL_SCALED))).all())


def _overflows(term: Term, values: Values) -> bool:
    """Whether the term makes an infinity of finite operands, or would in some order of its sum."""
    if not term.args or not (_is_float_sum(term) or isinstance(term.op, ops.Map | ops.Cast)):
        return False
    operands = [np.nan_to_num(values[arg], nan=1, posinf=1, neginf=1) for arg in term.args]
    with np.errstate(all="ignore"):
        if isinstance(term.op, ops.Reduce) and term.op.fn is Fn.MUL:
            operands = [np.maximum(abs(x), 1 / np.where(x == 0, 1, abs(x))) for x in operands]
        return bool(np.isinf(_magnitude(term, operands)).any())


def _magnitude(term: Term, operands: Sequence[np.ndarray]) -> np.ndarray:
    """What the term's rounding error is proportional to."""
    if _is_float_sum(term):
        operands = [abs(x) for x in operands]
    return abs(term.op.evaluate(*operands))


def _nudged(
    term: Term, operands: list[np.ndarray], value: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    if not is_float(term.dtype) or not (_is_float_sum(term) or isinstance(term.op, ops.Map)):
        return value
    limits = np.finfo(term.dtype)
    step = limits.eps * _magnitude(term, operands) + limits.tiny
    nudged = (value + step * rng.choice([-2, -1, 1, 2], value.shape)).astype(value.dtype)
    return np.where(np.isfinite(nudged), nudged, value)


def _distance(a: np.ndarray, b: np.ndarray, where: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        return float(abs(a[where].astype(np.float64) - b[where]).max(initial=0))


def _tolerance(before: Term, inputs: Values, old: np.ndarray, numerics: Numerics) -> float:
    rng, eps = np.random.default_rng(0), float(np.finfo(old.dtype).eps)
    nudged = [run([before], inputs, rng)[before] for _ in range(NUDGED_RUNS)]
    rounding = max(_distance(old, other, np.isfinite(old) & np.isfinite(other)) for other in nudged)
    largest = float(abs(old[np.isfinite(old)]).max(initial=0))
    return TOLERANCE * (rounding + eps * (largest + (numerics == "finite")))
