"""Values: pure expressions in loads, literals and registers, shared as a DAG."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import ClassVar, TypeAlias

import numpy as np

from tensoregg.codegen.loops.affine import Atom, Bindings, Index, Var
from tensoregg.codegen.loops.interning import Interned
from tensoregg.codegen.loops.sizes import in_order
from tensoregg.ir import Fn, ops
from tensoregg.ir.dims import proved
from tensoregg.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, is_integer
from tensoregg.ir.ops.quantized import WORD
from tensoregg.support.lazy import cached_property

Conditions: TypeAlias = tuple["Within", ...]


@dataclass(frozen=True, eq=False)
class Buffer:
    """A flat array. Where it lives is settled later, by the memory plan."""

    dtype: np.dtype
    size: int

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def whole(self) -> "Buffer":
        """The buffer that owns the memory."""
        return self


@dataclass(frozen=True, eq=False)
class Excerpt(Buffer):
    """The elements of another buffer from `start` on."""

    source: Buffer
    start: int

    @property
    def whole(self) -> Buffer:
        return self.source


class Value(metaclass=Interned):
    """One element, or a vector of them if it depends on a lane."""

    dtype: np.dtype
    operands: "tuple[Value, ...]" = ()
    indices: tuple[Index, ...] = ()

    @cached_property
    def variables(self) -> frozenset[Var]:
        return variables_in(self.operands, self.indices)

    @cached_property
    def lanes(self) -> int:
        own = [lane.width for index in self.indices if (lane := index.lane)]
        return max([1, *own, *[operand.lanes for operand in self.operands]])

    def rebuilt(self, operands: "list[Value]", indices: list[Index]) -> "Value":
        """The same operation on other operands and indices, simplified."""
        return self


@dataclass(frozen=True, eq=False)
class Literal(Value):
    scalar: ops.Scalar

    def __post_init__(self) -> None:
        _describe(self, self.scalar.type.dtype)


@dataclass(frozen=True, eq=False)
class Register(Value):
    """A mutable variable: an accumulator."""

    dtype: np.dtype
    width: int
    identity: object = field(repr=False)

    @staticmethod
    def fresh(dtype: np.dtype, width: int = 1) -> "Register":
        return Register(dtype, width, object())

    @property
    def lanes(self) -> int:
        return self.width


@dataclass(frozen=True, eq=False)
class IndexValue(Value):
    """An index as an int64."""

    index: Index

    def __post_init__(self) -> None:
        _describe(self, INT64, indices=(self.index,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return IndexValue(indices[0])


@dataclass(frozen=True, eq=False)
class Within(Value):
    """Whether start <= index < stop."""

    index: Index
    start: int
    stop: int

    def __post_init__(self) -> None:
        _describe(self, BOOL, indices=(self.index,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return within(indices[0], self.start, self.stop)


@dataclass(frozen=True, eq=False)
class Load(Value):
    """An element of a buffer; zero, with no memory touched, unless all the conditions hold."""

    buffer: Buffer
    index: Index
    conditions: Conditions

    span: ClassVar[int] = 1
    """The number of elements that one lane reads."""

    def __post_init__(self) -> None:
        dtype = self.buffer.dtype if self.span == 1 else INT32
        _describe(self, dtype, self.conditions, (self.index,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return self.moved(self.buffer, indices[0], operands)

    def moved(self, buffer: Buffer, index: Index, conditions: Iterable[Value] = ()) -> Value:
        """A load of the same kind from somewhere else."""
        still_open = conjunction(conditions)
        if still_open is None:
            return literal(0, self.dtype)
        return type(self)(buffer, index, still_open)


class WordLoad(Load):
    """Four neighbouring bytes, as one int32."""

    span = WORD


@dataclass(frozen=True, eq=False)
class Apply(Value):
    fn: Fn
    operands: tuple[Value, ...] = field()

    def __post_init__(self) -> None:
        _describe(self, self.fn.result_dtype(self.operands[-1].dtype), self.operands)

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return apply(self.fn, *operands)


@dataclass(frozen=True, eq=False)
class MultiplyAdd(Value):
    """a * b + c, rounded once where the target can."""

    a: Value
    b: Value
    c: Value

    def __post_init__(self) -> None:
        _describe(self, self.c.dtype, (self.a, self.b, self.c))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return MultiplyAdd(*operands)


@dataclass(frozen=True, eq=False)
class Dot(Value):
    """c plus the four products of the bytes in a and in b, which are of `kinds`."""

    kinds: str
    """See `encodings.byte_kinds`."""
    a: Value
    b: Value
    c: Value

    def __post_init__(self) -> None:
        _describe(self, INT32, (self.a, self.b, self.c))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return Dot(self.kinds, *operands)


@dataclass(frozen=True, eq=False)
class Field(Value):
    """(word >> shift) & mask. The loops that its shift depends on must be written out."""

    word: Value
    shift: Index
    mask: int

    def __post_init__(self) -> None:
        _describe(self, INT32, (self.word,), (self.shift,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return field_of(operands[0], indices[0], self.mask)


@dataclass(frozen=True, eq=False)
class Centred(Field):
    """The field less `zero`, as a float32."""

    zero: Value

    def __post_init__(self) -> None:
        _describe(self, FLOAT32, (self.word, self.zero), (self.shift,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return centred(operands[0], indices[0], self.mask, operands[1])


@dataclass(frozen=True, eq=False)
class AsFloat(Value):
    """The float32 that has the bits of an int32."""

    operand: Value

    def __post_init__(self) -> None:
        _describe(self, FLOAT32, (self.operand,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return AsFloat(operands[0])


@dataclass(frozen=True, eq=False)
class Convert(Value):
    dtype: np.dtype
    operand: Value

    def __post_init__(self) -> None:
        _describe(self, self.dtype, (self.operand,))

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return Convert(self.dtype, operands[0])


@dataclass(frozen=True, eq=False)
class Across(Value):
    """A vector reduced to one element."""

    fn: Fn
    operand: Value

    def __post_init__(self) -> None:
        _describe(self, self.operand.dtype, (self.operand,))

    @property
    def lanes(self) -> int:
        return 1

    def rebuilt(self, operands: list[Value], indices: list[Index]) -> Value:
        return Across(self.fn, operands[0])


@dataclass(frozen=True, eq=False)
class Lookup(Atom):
    """A value that is known to lie in [0, extent), as part of an index."""

    position: Value
    extent: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.extent - 1

    @property
    def variables(self) -> frozenset[Var]:
        return self.position.variables

    @property
    def order(self) -> tuple:
        return 2, in_order(self.extent)

    def substitute(self, bindings: Bindings) -> Index:
        return Lookup(Substitution(bindings)(self.position), self.extent).index


def variables_in(values: Iterable[Value], indices: Iterable[Index]) -> frozenset[Var]:
    parts = [value.variables for value in values] + [index.variables for index in indices]
    return frozenset().union(*parts)


def _describe(
    value: Value, dtype: np.dtype, operands: tuple[Value, ...] = (), indices: tuple[Index, ...] = ()
) -> None:
    vars(value).update(dtype=dtype, operands=operands, indices=indices)


def literal(number: bool | int | float | np.generic, dtype: np.dtype) -> Literal:
    return Literal(ops.Scalar.of(np.array(number, dtype).flat[0], ()))


TRUE, FALSE = literal(True, BOOL), literal(False, BOOL)


def within(index: Index, start: int, stop: int) -> Value:
    low, high = index.bounds
    if index.lies_within(start, stop):
        return TRUE
    if proved(high < start) or proved(stop <= low) or proved(stop <= start):
        return FALSE
    return Within(index.linear, start - index.constant, stop - index.constant)


def is_positive(size: int) -> Value:
    return within(Index.of(0), 0, size)


def conjunction(conditions: Iterable[Value]) -> Conditions | None:
    """Those of `conditions` that are still open; None if one is known to fail."""
    unique = dict.fromkeys(conditions)
    return None if FALSE in unique else tuple(c for c in unique if isinstance(c, Within))


def load(buffer: Buffer, index: Index, conditions: Iterable[Value] = ()) -> Value:
    still_open = conjunction(conditions)
    return literal(0, buffer.dtype) if still_open is None else Load(buffer, index, still_open)


def apply(fn: Fn, *operands: Value) -> Value:
    if fn is Fn.WHERE:
        condition, then, otherwise = operands
        if condition in (TRUE, FALSE) or then is otherwise:
            return otherwise if condition is FALSE else then
        read = then.operand if isinstance(then, Convert) else then
        masked = isinstance(read, Load) and condition in read.conditions
        if masked and otherwise is literal(0, otherwise.dtype):
            return then
    return Apply(fn, operands)


def convert(dtype: np.dtype, value: Value) -> Value:
    """`value` as `dtype`. A widening that is undone at once is left out."""
    if isinstance(value, Convert) and value.operand.dtype == dtype and _holds(value.dtype, dtype):
        return value.operand
    is_wrapped = isinstance(value, Convert) and value.dtype == UINT8 and dtype in (INT32, FLOAT32)
    if is_wrapped and (source := value.operands[0]).dtype in (INT32, FLOAT32):
        # A mask keeps the lanes where they are, where narrowing and widening would shuffle them.
        return convert(dtype, apply(Fn.AND, convert(INT32, source), literal(0xFF, INT32)))
    return value if value.dtype == dtype else Convert(dtype, value)


def field_of(word: Value, shift: Index, mask: int) -> Value:
    if shift.terms:
        return Field(word, shift, mask)
    low = apply(Fn.SHR, word, literal(shift.constant, INT32)) if shift.constant else word
    return low if mask == -1 else apply(Fn.AND, low, literal(mask, INT32))


def centred(word: Value, shift: Index, mask: int, zero: Value) -> Value:
    """Under the exponent that makes its lowest bit a one, a field needs no shift or conversion."""
    if shift.terms:
        return Centred(word, shift, mask, zero)
    low = shift.constant % 16  # the upper half of the word moves down, into the significand
    power = np.float32(2 ** (np.finfo(FLOAT32).nmant - low))
    bits = field_of(word, shift - low, mask << low)
    raised = AsFloat(apply(Fn.OR, bits, literal(power.view(INT32), INT32)))
    base, centre = literal(power, FLOAT32), convert(FLOAT32, zero)
    if is_integer(zero.dtype) and zero.dtype.itemsize == 1:  # its sum with the power is exact
        return apply(Fn.SUB, raised, apply(Fn.ADD, base, centre))
    return apply(Fn.SUB, apply(Fn.SUB, raised, base), centre)


def where(conditions: Iterable[Value], then: Value, otherwise: Value) -> Value:
    """`then` if all the conditions hold."""
    return reduce(lambda inner, c: apply(Fn.WHERE, c, inner, otherwise), conditions, then)


def _holds(wide: np.dtype, narrow: np.dtype) -> bool:
    return wide.itemsize > narrow.itemsize and np.can_cast(narrow, wide)


class Substitution:
    """Rewrites values, each shared subexpression once.

    It binds variables to indices, then replaces the values in `replacements`, then gives each
    load to `on_load`.
    """

    def __init__(
        self,
        bindings: Bindings | None = None,
        replacements: Mapping[Value, Value] | None = None,
        on_load: Callable[[Load], Value] | None = None,
    ) -> None:
        self._bindings = bindings or {}
        self._done = dict(replacements or {})
        self._indices: dict[Index, Index] = {}
        self._on_load = on_load
        self._binds_only = not replacements and on_load is None

    def index(self, index: Index) -> Index:
        if (moved := self._indices.get(linear := index.linear)) is None:
            moved = self._indices[linear] = linear.substitute(self._bindings)
        return index if moved is linear else moved + index.constant

    def __call__(self, value: Value) -> Value:
        if (done := self._done.get(value)) is None:
            done = self._done[value] = self._rewritten(value)
        return done

    def _rewritten(self, value: Value) -> Value:
        if self._binds_only and value.variables.isdisjoint(self._bindings):
            return value
        if isinstance(value, Apply) and value.fn is Fn.WHERE:
            condition, then, otherwise = value.operands
            if (known := self(condition)) in (TRUE, FALSE):
                return self(then if known is TRUE else otherwise)
        result = value.rebuilt([*map(self, value.operands)], [*map(self.index, value.indices)])
        return self._on_load(result) if self._on_load and isinstance(result, Load) else result


def walk(roots: Iterable[Value]) -> list[Value]:
    """The values under `roots`, each once and after its operands. Indices are not entered."""
    order: dict[Value, None] = {}
    path: list[tuple[Value, Iterator[Value]]] = []
    pending = iter(roots)
    while True:
        for value in pending:
            if value not in order:
                if value.operands:
                    path.append((value, pending))
                    pending = iter(value.operands)
                    break
                order[value] = None
        else:
            if not path:
                return list(order)
            value, pending = path.pop()
            order[value] = None


def looked_up(index: Index) -> Sequence[Value]:
    """The values that `index` holds."""
    return [atom.position for atom in index.compounds if isinstance(atom, Lookup)]
