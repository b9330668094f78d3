"""Which terms of a program belong to a sum of products, and where each such region ends."""

from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.dims import hint
from tensoregg.ir.dtypes import BOOL, is_float, is_narrow
from tensoregg.rules.dsl.constants import (
    SMALL,
    as_scalar,
    compact,
    number_of,
    peak,
    unrepeated,
    value_of,
)
from tensoregg.rules.dsl.numerics import MODERATE
from tensoregg.rules.dsl.parts import SMALL_SHARE
from tensoregg.rules.dsl.pinning import Pinned
from tensoregg.rules.dsl.structure import structure_of
from tensoregg.rules.dsl.syntax import applies
from tensoregg.rules.dsl.uses import Uses

# A whole power up to this is so many factors.
MAX_POWER = 32


class Regions:
    """With `finite`, more operators are linear, and any sum may be taken apart."""

    def __init__(self, uses: Uses, finite: bool) -> None:
        self.finite = finite
        self._rounded: set[Term] = set()
        """The terms that hold a product's rounding error in every element."""
        self._summing: set[Term] = set()
        """The linear terms with a sum in them."""
        self._linear: set[Term] = set()
        for term in uses.terms:
            if not term.is_constant and not is_view(term) and self._admits(term):
                self._add(term)
        self.readers: dict[Term, list[Term | None]] = {}
        """Each term's users, with those of its views in their place."""
        self._needed: set[Term] = set()
        """The terms whose every element is computed, however their users are regrouped."""
        for term in reversed(uses.terms):
            users = uses.users[term]
            through = (self.readers[user] if user and is_view(user) else [user] for user in users)
            self.readers[term] = readers = [reader for some in through for reader in some]
            if any(self._needs_whole(reader, term) for reader in readers):
                self._needed.add(term)

    def is_linear(self, term: Term) -> bool:
        return term in self._linear

    def is_root(self, term: Term) -> bool:
        readers = self.readers[term]
        return len(readers) != 1 or self._stops_at(readers[0], term)

    def is_needed(self, term: Term) -> bool:
        """Whether it has a sum in it, and is computed however its users are regrouped."""
        return term in self._needed and term in self._summing

    def would_cancel(self, term: Term) -> bool:
        """Whether `term` squares a sum. Multiplied out, it would lose twice as many digits."""
        match term.op:
            case ops.Map(Fn.MUL) if not self.finite and is_float(term.dtype):
                a, b = map(under_views, term.args)
                return a is b and a in self._summing
            case ops.Map(Fn.POW):
                return not self.finite and under_views(term.args[0]) in self._summing
        return False

    def _stops_at(self, reader: Term | None, term: Term) -> bool:
        """Whether `term` is a leaf to its reader."""
        if reader is None or reader not in self._linear or self.would_cancel(reader):
            return True
        return applies(reader, Fn.DIV) and under_views(reader.args[1]) is term

    def _needs_whole(self, reader: Term | None, term: Term) -> bool:
        if reader and isinstance(reader.op, ops.Slice | ops.Gather):  # it may compute its own part
            return hint(reader.size) > SMALL_SHARE * hint(term.size)
        if reader is None or self._stops_at(reader, term):
            return True
        return isinstance(reader.op, ops.Map) and reader in self._needed

    def _add(self, term: Term) -> None:
        self._linear.add(term)
        operands = list(map(under_views, term.args))
        is_sum = not isinstance(term.op, ops.Map) or term.op.fn in (Fn.ADD, Fn.SUB)
        if is_sum or not self._summing.isdisjoint(operands):
            self._summing.add(term)
        is_product = applies(term, Fn.MUL) and not any(x.is_constant for x in term.args)
        is_product = is_product or _is_outer_product(term)
        if is_product or not isinstance(term.op, ops.Map) or any(map(self._is_rounded, term.args)):
            self._rounded.add(term)

    def _is_rounded(self, term: Term) -> bool:
        """The error of a repeated value, such as a mean, is not that of each element."""
        while is_view(term) and not isinstance(term.op, ops.Broadcast):
            term = term.args[0]
        return term in self._rounded

    def _admits(self, term: Term) -> bool:
        is_pinned = isinstance(term.op, Pinned) and not self.finite
        if is_pinned or term.dtype == BOOL or is_narrow(term.dtype):
            return False
        if any(x.size == 0 for x in term.args):
            return False
        match term.op:
            case ops.MatMul() | ops.Reduce(Fn.ADD) | ops.Map(Fn.NEG):
                return True
            case ops.Conv() as conv:
                is_plain = set(conv.strides) == {1} and set(conv.low + conv.high) == {0}
                kernel = conv.filter_shape(term.args[1].shape)[0]
                return is_plain and conv.groups == 1 and set(kernel) == {1}
            case ops.Map(Fn.ADD | Fn.SUB):
                # Distributing over any sum would cancel: (x - mean) @ w. A product was rounded.
                is_exact = self.finite or not is_float(term.dtype)
                return is_exact or any(map(self._is_rounded, term.args))
            case ops.Map(Fn.MUL):
                return all(_is_moderate(x, 1) for x in term.args)
            case ops.Map(Fn.DIV):
                # A divisor may be there to avoid an overflow, but not after the product is made.
                x, y = term.args
                is_safe = self.finite or y.is_constant or self._is_rounded(x)
                divisors = divisors_of(y)
                return is_safe and all(_is_repeated(y) and _is_moderate(y, -1) for y in divisors)
            case ops.Map(Fn.POW):
                return power_of(term) is not None
            case ops.Map(Fn.WHERE):
                condition, _, otherwise = term.args
                if _number(otherwise) != 0:
                    return False
                is_choice = self.finite and structure_of(under_views(condition)).is_one_hot
                return is_choice or structure_of(condition).is_identity
        return False


def is_view(term: Term) -> bool:
    """Whether `term` only renames indices, as windows do that tile their operand."""
    if isinstance(op := term.op, ops.Windows):
        covered = (term.shape[axis] * k for axis, k in zip(op.axes, op.sizes, strict=True))
        is_whole = tuple(covered) == tuple(term.args[0].shape[axis] for axis in op.axes)
        return is_whole and op.sizes == op.strides == op.spans
    return isinstance(op, ops.Reshape | ops.Transpose | ops.Broadcast)


def under_views(term: Term) -> Term:
    while is_view(term):
        term = term.args[0]
    return term


def power_of(term: Term) -> int | None:
    exponent = _number(term.args[1])
    return int(exponent) if exponent in range(1, MAX_POWER + 1) and exponent else None


def divisors_of(term: Term) -> tuple[Term, ...]:
    """The two sides of an outer product, or else the term itself."""
    return term.args if _is_outer_product(term) else (term,)


def _is_outer_product(term: Term) -> bool:
    return applies(term, Fn.MUL) and all(
        1 < hint(unrepeated(x).size) < hint(term.size) for x in term.args
    )


def _is_repeated(term: Term) -> bool:
    return isinstance(term.op, ops.Broadcast | ops.Scalar)


def _number(term: Term) -> float | None:
    number = as_scalar(term) if term.is_constant else None
    return None if number is None else number_of(number)


def _is_moderate(factor: Term, power: int) -> bool:
    """Whether a factor can change places without nearing the limits of its dtype."""
    if not factor.is_constant or not is_float(factor.dtype):
        return True
    if (core := compact(factor)).size > SMALL:
        return power > 0 and 1 / MODERATE <= peak(core) <= MODERATE
    magnitudes = abs(value_of(core))
    is_moderate = (magnitudes >= 1 / MODERATE) & (magnitudes <= MODERATE)
    return bool(is_moderate.any() and (is_moderate | (magnitudes == 0) * (power > 0)).all())
