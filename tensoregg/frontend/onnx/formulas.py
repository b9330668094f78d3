"""The elements of shape arithmetic, as formulas in the sizes.

An exporter computes a shape with ordinary operators on small tensors. Here each element of such a
tensor is followed on its own, so that one which data decides does not hide its neighbours.
"""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial, reduce
from typing import Any, TypeAlias

import numpy as np

from tensoregg.ir import Fn, Term, dims, ops, postorder
from tensoregg.ir.dims import Condition, Dim, Undecided
from tensoregg.ir.dtypes import BOOL, is_float

# The most elements of a shape, a list of axes or a list of pads. Larger constants stay terms, to
# be evaluated after the rules have rearranged them, or never.
_SHAPE_SIZED = 64
# A factor with more digits than this, such as 0.7, makes a product that floats round.
_MAX_NUMERATOR = 2**10

_MOVES = ops.Reshape, ops.Transpose, ops.Broadcast, ops.Slice, ops.Concat, ops.Update
_ON_INTEGERS: dict[Fn, Callable[..., Any]] = {
    Fn.ADD: operator.add,
    Fn.SUB: operator.sub,
    Fn.MUL: operator.mul,
    Fn.NEG: operator.neg,
    Fn.MAX: dims.maximum,
    Fn.MIN: dims.minimum,
    Fn.ABS: lambda a: dims.maximum(a, -a),
    Fn.EQ: dims.equal,
    Fn.NE: dims.differ,
    Fn.LT: operator.lt,
    Fn.LE: operator.le,
}
_DIVISIONS = {Fn.FLOOR_DIV: 0, Fn.TRUNC_DIV: 0, Fn.MOD: 1, Fn.FMOD: 1}


@dataclass(frozen=True)
class Opaque:
    """An element that only a run can compute."""

    whole: Term
    offset: int

    @property
    def term(self) -> Term:
        return self.whole.reshape((-1,))[self.offset]


@dataclass(frozen=True)
class Ratio:
    """A float: the exact quotient, rounded at most once. The divisor is positive."""

    dividend: int
    divisor: int = 1

    @property
    def is_exact(self) -> bool:
        return not isinstance(self.divisor, Dim) and self.divisor.bit_count() == 1


Element: TypeAlias = bool | int | float | Condition | Ratio | Opaque


def is_large(term: Term) -> bool:
    return not term.type.is_static or term.size > _SHAPE_SIZED


def is_number(element: Element) -> bool:
    return not isinstance(element, Dim | Condition | Ratio | Opaque)


@dataclass
class Formulas:
    """Finds the elements of terms that are not large."""

    holds: Callable[[Any], bool]
    """Decides a comparison of sizes, or raises `Undecided`."""
    value: Callable[[Term], np.ndarray | None]
    """Of a term that `is_known`, if it is worth finding."""
    named: Mapping[Opaque, int]
    """The elements that stand for a size by now."""
    _found: dict[Term, np.ndarray] = field(default_factory=dict)

    def of(self, term: Term) -> np.ndarray:
        """An array of `Element`s."""
        for step in postorder([term], self._is_leaf):
            if step not in self._found:
                self._found[step] = self._elements(step)
        return self._found[term]

    def _is_leaf(self, term: Term) -> bool:
        return term in self._found or term.is_known or not _is_followed(term)

    def _elements(self, term: Term) -> np.ndarray:
        if term.is_known and (value := self.value(term)) is not None:
            return value.astype(object)
        found: Any = None
        if isinstance(term.op, ops.Size):
            found = term.op.value
        elif not self._is_leaf(term):
            found = self._computed(term, [self._found[arg] for arg in term.args])
        elements = np.empty(term.shape, object)
        elements[...] = found
        for offset, element in enumerate(elements.flat):
            if element is None:
                elements.flat[offset] = Opaque(term, offset)
        return elements

    def _computed(self, term: Term, operands: list[np.ndarray]) -> Any:
        match term.op:
            case ops.Map() | ops.Cast():
                return np.frompyfunc(partial(self._element, term), len(operands), 1)(*operands)
            case ops.Reduce(fn, axes) if term.args[0].size:
                rows = np.moveaxis(operands[0], axes, range(len(axes))).reshape(-1, term.size)
                step = partial(self._element, Term(ops.Map(fn), term, term))
                return reduce(np.frompyfunc(step, 2, 1), rows).reshape(term.shape)
            case ops.Gather() | ops.Position() | ops.Scatter(None):
                place = int(not isinstance(term.op, ops.Position))
                if not all(map(is_number, operands[place].flat)):
                    return None
                operands[place] = operands[place].astype(term.args[place].dtype)
        return None if isinstance(term.op, ops.Reduce) else term.op.evaluate(*operands)

    def _element(self, term: Term, *given: Element | None) -> Element | None:
        """What the map or the cast `term` makes of these operands, if a formula says it."""
        operands: list[Any] = [self.named.get(x, x) if isinstance(x, Opaque) else x for x in given]
        if all(x is not None and is_number(x) for x in operands):
            arrays = map(np.array, operands, (arg.dtype for arg in term.args))
            with np.errstate(all="ignore"):
                return term.op.evaluate(*arrays).item()
        fn, unknown = getattr(term.op, "fn", None), (Opaque, type(None))
        try:
            if fn is Fn.WHERE and not isinstance(operands[0], unknown):
                return operands[1] if self.holds(operands[0]) else operands[2]
            if any(isinstance(x, unknown) for x in operands):
                return None
            if term.args[0].dtype == BOOL:
                return self._element(term, *map(self.holds, operands))
            if is_float(term.args[0].dtype):
                return self._held(self._of_floats(fn, term.dtype, operands), term.dtype)
            return self._held(self._of_integers(fn, term.dtype, *operands), term.dtype)
        except Undecided:
            return None

    def _of_integers(self, fn: Fn | None, dtype: np.dtype, a: int, *others: int) -> Element | None:
        if fn is None:
            return Ratio(a) if is_float(dtype) else dims.differ(a, 0) if dtype == BOOL else a
        if fn in _DIVISIONS and self.holds(others[0] > 0):
            floors = fn in (Fn.FLOOR_DIV, Fn.MOD) and not isinstance(others[0], Dim)
            return divmod(a, others[0])[_DIVISIONS[fn]] if floors or self.holds(a >= 0) else None
        return _ON_INTEGERS[fn](a, *others) if fn in _ON_INTEGERS else None

    def _of_floats(self, fn: Fn | None, dtype: np.dtype, operands: list[Any]) -> Element | None:
        """A rounded quotient is good only for rounding to an integer, which it cannot upset."""
        a, b = _ratio(operands[0]), _ratio(operands[-1])
        if a is None or b is None:
            return None
        if fn in (Fn.FLOOR, Fn.CEIL) and (a.is_exact or self.holds(a.dividend >= 0)):
            return Ratio((a.dividend + (a.divisor - 1 if fn is Fn.CEIL else 0)) // a.divisor)
        if fn is None and not is_float(dtype) and dtype != BOOL:
            is_floor = a.divisor == 1 or self.holds(a.dividend >= 0)
            return a.dividend // a.divisor if is_floor else None
        if not (a.is_exact and b.is_exact):
            return None
        if fn is None:
            return a if is_float(dtype) else None
        if fn is Fn.MUL:
            return Ratio(a.dividend * b.dividend, a.divisor * b.divisor)
        divisor = max(a.divisor, b.divisor)
        left, right = (x.dividend * (divisor // x.divisor) for x in (a, b))
        if fn is Fn.DIV:
            return Ratio(left, right) if self.holds(right > 0) else None
        if fn not in _ON_INTEGERS:
            return None
        result = _ON_INTEGERS[fn](*(left, right)[: fn.arity])
        return result if dtype == BOOL else Ratio(result, divisor)

    def _held(self, element: Any, dtype: np.dtype) -> Element | None:
        """`element`, if the dtype has all its digits. No tensor has a size that int64 lacks."""
        if element is None or dtype == BOOL or (dtype == np.int64 and isinstance(element, Dim)):
            return element
        if isinstance(element, Ratio):
            digits, high = element.dividend, 2 ** (np.finfo(dtype).nmant + 1)
            low = -high
        else:
            digits, low, high = element, int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        return element if self.holds(digits >= low) and self.holds(digits <= high) else None


def _is_followed(term: Term) -> bool:
    kinds = *_MOVES, ops.Map, ops.Cast, ops.Reduce, ops.Gather, ops.Position
    is_kind = isinstance(term.op, kinds) or term.op == ops.Scatter(None)
    return is_kind and not term.op.dims and not any(map(is_large, term.args))


def _ratio(number: Ratio | float) -> Ratio | None:
    if isinstance(number, Ratio):
        return number
    if not np.isfinite(number):
        return None
    dividend, divisor = Fraction(number).as_integer_ratio()
    is_short = divisor == 1 or max(abs(dividend), divisor) <= _MAX_NUMERATOR
    return Ratio(dividend, divisor) if is_short else None
