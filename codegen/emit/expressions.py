"""Values and indices as C expressions."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tensoregg.codegen.emit.integers import Integers
from tensoregg.codegen.loops.affine import Index, Lane, Remainder, lane_among
from tensoregg.codegen.loops.ragged import lane_positions
from tensoregg.codegen.loops.statements import Store, StoreTransposed
from tensoregg.codegen.loops.values import (
    Across,
    Apply,
    AsFloat,
    Buffer,
    Conditions,
    Convert,
    Dot,
    IndexValue,
    Literal,
    Load,
    MultiplyAdd,
    Register,
    Substitution,
    Value,
    Within,
    WordLoad,
    looked_up,
    walk,
)
from tensoregg.codegen.simd import Simd
from tensoregg.ir import Fn
from tensoregg.ir.dims import Dim, Symbol, is_static, possible
from tensoregg.ir.dtypes import BOOL, INT64, UINT8

# An expression that is used once stands where it is used, unless it is longer than this.
MAX_INLINE_CHARACTERS = 60
# So many accesses that differ only in their constants get a pointer to share. Fewer save the C
# compiler little, and gcc then reloads more of the factors of a low tile.
MIN_SHARING = 6
# How far beyond `ZEROS` of `kernel.h` a vector may start.
ZERO_BYTES = 1 << 16

Name = Buffer | Register | Symbol | int
"""What a C identifier stands for. A loop variable is known by its serial."""


class _Row(NamedTuple):
    """What loads share if they differ only in a constant and in their masks."""

    buffer: Buffer
    linear: Index
    tests: Conditions

    @staticmethod
    def of(read: Load) -> "_Row":
        tests = tuple(condition for condition in read.conditions if condition.lanes == 1)
        return _Row(read.buffer, read.index.linear, tests)


class Preamble(Protocol):
    """Adds lines before the current statement. Each method returns the name that it declares."""

    def temporary(self, kind: str, text: str) -> str: ...

    def pointer(self, element: str, address: str) -> str: ...

    def lane_array(self, value: Value, lane: Lane) -> str:
        """Filled by a loop over the value's lanes."""


class Expressions:
    """Writes the values of one run of straight-line code, each shared value once."""

    def __init__(
        self,
        simd: Simd,
        names: Mapping[Name, str],
        integers: Integers,
        before: Preamble,
        roots: Sequence[Value],
        stores: Sequence[Store | StoreTransposed],
    ) -> None:
        self.simd, self._names, self._integers, self._before = simd, names, integers, before
        values = walk(roots)
        self._uses = Counter([*roots, *(operand for value in values for operand in value.operands)])
        self._texts: dict[tuple[Value, int], str] = {}
        self._stored = {store.buffer for store in stores}
        accesses = (x for x in (*stores, *values) if isinstance(x, Load | Store))
        self._accesses = Counter((x.buffer, x.index.linear) for x in accesses)
        self._pointers: dict[tuple[Buffer, Index], tuple[str, int]] = {}
        self._guarded: dict[_Row, list[int]] = defaultdict(list)
        for read in values:
            if isinstance(read, Load) and read.conditions:
                self._guarded[_Row.of(read)].append(read.index.constant)
        self._rows: dict[_Row, str] = {}
        self._mutable: set[Value] = set()
        for value in values:
            is_overwritten = isinstance(value, Load) and value.buffer in self._stored
            changes = is_overwritten or isinstance(value, Register)
            if changes or not self._mutable.isdisjoint(value.operands):
                self._mutable.add(value)
        self._stale: list[tuple[Value, int]] = []

    def next_statement(self) -> None:
        """Forgets the values that the last statement may have changed."""
        for key in self._stale:
            del self._texts[key]
        self._stale.clear()

    def value(self, value: Value, lanes: int) -> str:
        """`value` in `lanes` lanes: a scalar is repeated, and a vector gives its first lane."""
        key = (value, lanes)
        if key not in self._texts:
            text = self._text(value, lanes)
            is_shared = self._uses[value] > 1 or len(text) > MAX_INLINE_CHARACTERS
            if is_shared and not text.isidentifier() and not isinstance(value, Literal):
                text = self._before.temporary(self.simd.type(value.dtype, lanes), text)
            self._texts[key] = text
            if value in self._mutable:
                self._stale.append(key)
        return self._texts[key]

    def index(self, index: Index) -> str:
        return self._integers.index(index, lambda position: self.value(position, 1))

    def size(self, size: int) -> str:
        return self._integers.size(size)

    def address(self, buffer: Buffer, index: Index) -> str:
        """Where the first lane of an access lies."""
        if shared := self._pointer(buffer, index):
            pointer, constant = shared
            return f"&{pointer}[{self.size(index.constant - constant)}]"
        first, name = index.first_lane, self._names[buffer]
        return name if first is Index.of(0) else f"&{name}[{self.index(first)}]"

    def _pointer(self, buffer: Buffer, index: Index) -> tuple[str, int] | None:
        """A pointer to the first of the accesses that differ only in a constant; and its constant.

        The C compiler would find what a tile's addresses share, but with a sixth of all its time.
        """
        if (key := (buffer, index.linear)) not in self._pointers:
            first = index.first_lane
            if self._accesses[key] < MIN_SHARING or not first.terms or any(looked_up(first)):
                return None
            element = "const " * (buffer not in self._stored) + self.simd.element(buffer.dtype)
            address = f"&{self._names[buffer]}[{self.index(first)}]"
            self._pointers[key] = self._before.pointer(element, address), index.constant
        return self._pointers[key]

    def test(self, conditions: Iterable[Value]) -> str:
        """A C condition that holds if all do. None may depend on a lane."""
        return " && ".join(self.value(condition, 1) for condition in conditions)

    def mask(self, conditions: Sequence[Value], lane: Lane | None) -> str | None:
        """The lanes of an access that are active and meet its conditions; None if all do."""
        lanes = lane.width if lane else 1
        masks = [self.value(condition, lanes) for condition in conditions if condition.lanes > 1]
        if uniform := [condition for condition in conditions if condition.lanes == 1]:
            masks.append(self.simd.splat(BOOL, lanes, self.test(uniform)))
        if lane and lane.extent != lanes:
            masks.append(self.simd.lane_range(lanes, "0", self.size(lane.extent)))
        while len(masks) > 1:
            masks.append(self.simd.apply(Fn.AND, BOOL, lanes, [masks.pop(), masks.pop()]))
        return masks[0] if masks else None

    def _text(self, value: Value, lanes: int) -> str:
        simd, dtype = self.simd, value.dtype
        if isinstance(value, Literal):
            return simd.literal(value.scalar.value, lanes)
        if value.lanes != lanes:
            own = self.value(value, value.lanes)
            if lanes > 1:
                return simd.splat(dtype, lanes, own)
            return simd.lane(dtype, value.lanes, own, "0")
        match value:
            case Register():
                return self._names[value]
            case Apply(fn, operands):
                known = [x.scalar.value if isinstance(x, Literal) else None for x in operands]
                return simd.apply(fn, operands[-1].dtype, lanes, self._operands(value), known)
            case MultiplyAdd():
                return simd.fma(dtype, lanes, *self._operands(value))
            case Dot(kinds):
                return simd.dot(kinds, lanes, *self._operands(value))
            case AsFloat(operand):
                return simd.as_float(lanes, self.value(operand, lanes))
            case Convert(_, operand):
                return simd.cast(operand.dtype, dtype, lanes, self.value(operand, lanes))
            case Across(fn, operand):
                return simd.reduce(fn, dtype, operand.lanes, self.value(operand, operand.lanes))
        return self._indexed(value, lanes)

    def _operands(self, value: Value) -> list[str]:
        return [self.value(operand, value.lanes) for operand in value.operands]

    def _indexed(self, value: Value, lanes: int) -> str:
        """A value with an index: a whole vector at once if the index is affine in the lane."""
        simd, (index,) = self.simd, value.indices
        lane = lane_among(value.variables)
        stride = index.step(lane) if lane else 0
        if lane and not stride:
            return self._divisible_lanes(value, lane) or self._lane_by_lane(value, lane)
        match value:
            case Load():
                return self._load(value, lane, stride // value.span if stride else 1)
            case Within():
                return self._lanes_within(value, stride) if stride else self._is_within(value)
        assert isinstance(value, IndexValue)
        start_text = simd.splat(INT64, lanes, self.index(index.first_lane))
        return f"({start_text} + {simd.iota(INT64, lanes)} * {stride})" if stride else start_text

    def _lane_by_lane(self, value: Value, lane: Lane) -> str:
        divisions = (d for index in value.indices for d in index.divisions() if lane in d.variables)
        if not is_static([lane.extent, *(division.divisor for division in divisions)]):
            return self.simd.load(value.dtype, value.lanes, self._before.lane_array(value, lane))
        copies = (Substitution({lane: at})(value) for at in lane_positions(lane))
        scalars = [self.value(copy, 1) for copy in copies]
        inactive = ["0"] * (value.lanes - len(scalars))
        return self.simd.from_lanes(value.dtype, value.lanes, scalars + inactive)

    def _is_within(self, guard: Within) -> str:
        """A scalar guard, with only the tests that can fail."""
        text, (least, greatest) = self.index(guard.index), guard.index.bounds
        tests = [f"{text} >= {self.size(guard.start)}"] if possible(least < guard.start) else []
        if possible(greatest >= guard.stop):
            tests.append(f"{text} < {self.size(guard.stop)}")
        return f"({' && '.join(tests)})"

    def _lanes_within(self, guard: Within, stride: int) -> str:
        """The mask of the lanes l for which start <= first + l * stride < stop."""
        first = guard.index.first_lane
        low, high = Index.of(guard.start) - first, Index.of(guard.stop - 1) - first
        if stride < 0:
            low, high, stride = high * -1, low * -1, -stride
        edges = (low + (stride - 1)) // stride, high // stride + 1
        return self.simd.lane_range(guard.lanes, *map(self.index, edges))

    def _divisible_lanes(self, value: Value, lane: Lane) -> str | None:
        """The guard of a strided update as one comparison of bytes; None for any other value.

        n divides first + l * stride in the lanes l where l * stride = -first, modulo n.
        """
        match value:
            case Within(Index(((Remainder(dividend, n), 1),), 0), 0, 1) if not isinstance(n, Dim):
                stride, first = dividend.step(lane), dividend.first_lane
            case _:
                return None
        if not stride:
            return None
        simd, lanes, beyond = self.simd, lane.width, np.iinfo(UINT8).max
        residues = [i * abs(stride) % n for i in range(lanes)]
        if max(residues) >= beyond:
            return None
        wanted = self.index((first * -1 if stride > 0 else first) % n)
        sides = [
            simd.from_lanes(UINT8, lanes, list(map(str, residues))),
            simd.splat(UINT8, lanes, f"MIN({wanted}, {beyond})"),
        ]
        return simd.apply(Fn.EQ, UINT8, lanes, sides)

    def _load(self, read: Load, lane: Lane | None, stride: int) -> str:
        # Reading zeros elsewhere beats a mask with no lane set, which may still walk page tables.
        if stride == 1 and (row := _Row.of(read)).tests:
            address = self._or_zeros(row, read.index)
            conditions = tuple(c for c in read.conditions if c not in row.tests)
        else:
            address, conditions = self.address(read.buffer, read.index), read.conditions
        if isinstance(read, WordLoad):
            if lane is None:
                return f"load_word({address})"
            address = f"(const int32_t *){address}"
        return self.simd.load(read.dtype, read.lanes, address, self.mask(conditions, lane), stride)

    def _or_zeros(self, row: _Row, index: Index) -> str:
        """The address of a load, or of zeros if a test fails. Neighbours are tested once."""
        element, constants = f"const {self.simd.element(row.buffer.dtype)}", self._guarded[row]
        is_shared = len(constants) > 1 and index.constant in constants and is_static(constants)
        span = (max(constants) - min(constants)) * row.buffer.dtype.itemsize if is_shared else 0
        if not is_shared or span > ZERO_BYTES or looked_up(index):
            address = self.address(row.buffer, index)
            return f"({element} *)({self.test(row.tests)} ? {address} : ZEROS)"
        if row not in self._rows:
            first = self.address(row.buffer, row.linear + min(constants))
            self._rows[row] = self._before.pointer(
                element, f"{self.test(row.tests)} ? {first} : ZEROS"
            )
        return f"&{self._rows[row]}[{index.constant - min(constants)}]"
