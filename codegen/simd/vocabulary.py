"""`Simd`, which speaks in dtypes and lane counts, and adds bool to the operations on numbers."""

from collections.abc import Sequence

import numpy as np

from tensoregg.codegen.simd import arithmetic, casts, dots, memory, primitives
from tensoregg.codegen.simd import lanes as across
from tensoregg.codegen.simd.instructions import spelling
from tensoregg.codegen.simd.primitives import constant, each_lane, listed
from tensoregg.codegen.simd.vector import Unit, Vector
from tensoregg.ir.dtypes import BOOL, FLOAT32, INT32, UINT8, is_narrow
from tensoregg.ir.elementwise import COMPARISONS, Fn
from tensoregg.machine.target import Target

# {no} is the operator that negates a bool.
_LOGIC = {
    Fn.AND: "{0} & {1}",
    Fn.OR: "{0} | {1}",
    Fn.XOR: "{0} ^ {1}",
    Fn.NE: "{0} ^ {1}",
    Fn.EQ: "{no}({0} ^ {1})",
    Fn.LT: "({no}{0}) & {1}",
    Fn.LE: "({no}{0}) | {1}",
    Fn.NOT: "{no}{0}",
}


class Simd:
    """Writes the vector expressions of one translation unit, and the definitions that they need.

    Operands are C expressions that bind tightly (atoms, calls, or in parentheses) and so are the
    results; pointers, indices and scalars may be any expression. None is evaluated twice.
    `lanes` is 1, for a C scalar, or a power of two whose lanes fit a register. A register may be
    larger than its lanes, so only `load` and `store` should move one to or from memory.
    """

    def __init__(self, target: Target) -> None:
        self.target = target
        self._unit = Unit(target)
        self._vectors: dict[tuple[np.dtype, int], Vector] = {}

    def definitions(self) -> str:
        """The includes, types and helpers of everything that was asked for so far."""
        return self._unit.text()

    def element(self, dtype: np.dtype) -> str:
        """The C type in memory. A bool is a byte holding 0 or 1, and a narrow float is its bits."""
        return self._vector(dtype, 1).element

    def type(self, dtype: np.dtype, lanes: int) -> str:
        """The C type in a register. A bool vector is opaque, and masks any dtype."""
        return self._widest(lanes).mask if dtype == BOOL else str(self._vector(dtype, lanes))

    def register(self, dtype: np.dtype) -> Vector:
        """A whole register of numbers, for C that is written by hand."""
        return self._vector(dtype, self.target.vector_bytes // dtype.itemsize)

    def literal(self, value: np.generic, lanes: int) -> str:
        if value.dtype != BOOL or lanes == 1:
            return constant(self._vector(value.dtype, lanes), value)
        return self.splat(BOOL, lanes, primitives.number(value))

    def splat(self, dtype: np.dtype, lanes: int, scalar: str) -> str:
        """`scalar`, converted as C does, in every lane."""
        v = self._vector(dtype, lanes)
        if dtype != BOOL:
            return primitives.splat(v, scalar)
        if lanes == 1:
            return f"(!!({scalar}))"
        ones = f"-!!({scalar})"
        if v.has_bit_mask:
            return f"(({self.type(BOOL, lanes)}){ones})"
        return primitives.splat(self._widest(lanes), ones)

    def iota(self, dtype: np.dtype, lanes: int) -> str:
        """Each lane's number."""
        numbers = [primitives.number(dtype.type(lane)) for lane in range(lanes)]
        return self.from_lanes(dtype, lanes, numbers)

    def from_lanes(self, dtype: np.dtype, lanes: int, scalars: Sequence[str]) -> str:
        if lanes == 1:
            return self.splat(dtype, 1, scalars[0])
        return self._from_numbers(dtype, lanes, listed(self._vector(dtype, lanes), scalars))

    def lane(self, dtype: np.dtype, lanes: int, x: str, index: str) -> str:
        """The scalar in one lane."""
        if lanes == 1:
            return x
        if dtype == BOOL:
            return f"({primitives.mask_lane(self._widest(lanes), x, f'({index})')} != 0)"
        return f"{x}[{index}]"

    def lane_range(self, lanes: int, low: str, high: str) -> str:
        """The bool vector that is true where `low <= lane < high`, for any int64 bounds."""
        return across.lane_range(self._widest(lanes))(low, high)

    def apply(
        self,
        fn: Fn,
        dtype: np.dtype,
        lanes: int,
        args: Sequence[str],
        known: Sequence[np.generic | None] = (),
    ) -> str:
        """`fn` of operands of `dtype`. `known` holds the values of those that are literals."""
        assert not is_narrow(dtype) or fn is Fn.WHERE, f"{dtype} is only stored"
        if dtype == BOOL:
            return self._logic(fn, lanes, args)
        v = self._vector(dtype, lanes)
        if fn is Fn.WHERE:
            return primitives.where(v, self._mask(v, args[0]), *args[1:])
        result = arithmetic.apply(fn, v, args, known)
        return casts.cast_mask(v, self._widest(lanes), result) if fn in COMPARISONS else result

    def fma(self, dtype: np.dtype, lanes: int, a: str, b: str, c: str) -> str:
        """`a * b + c`, rounded once where the target can."""
        return primitives.fma(self._vector(dtype, lanes), a, b, c)

    def dot(self, kinds: str, lanes: int, a: str, b: str, total: str) -> str:
        """`total` plus four products a lane. All are int32, but `a` and `b` are read as bytes."""
        return dots.dot(kinds, self._vector(INT32, lanes))(a, b, total)

    def as_float(self, lanes: int, x: str) -> str:
        """The float32 that has the bits of the int32 `x`."""
        if lanes == 1:
            return f"{self.as_float(2, self.splat(INT32, 2, x))}[0]"
        return f"(({self._vector(FLOAT32, lanes)}){x})"

    def cast(self, source: np.dtype, destination: np.dtype, lanes: int, x: str) -> str:
        """`elementwise.convert`."""
        if source == destination:
            return x
        v, to = self._vector(source, lanes), self._vector(destination, lanes)
        if source == BOOL:
            return primitives.where(to, self._mask(to, x), constant(to, 1), constant(to, 0))
        if destination != BOOL:
            return casts.cast(v, destination, x)
        if is_narrow(source):  # zero, if no bit but the sign is set
            v, x = v.unsigned, f"({x} & {2 ** (v.bits - 1) - 1:#x})"
        return self.apply(Fn.NE, v.dtype, lanes, [x, constant(v, 0)])

    def load(
        self, dtype: np.dtype, lanes: int, pointer: str, mask: str | None = None, stride: int = 1
    ) -> str:
        """Lane `l` is `pointer[l * stride]`; or zero, touching no memory, where `mask` is false."""
        v = self._vector(dtype, lanes)
        numbers = memory.load(v, pointer, mask and self._mask(v, mask), stride)
        return self._from_numbers(dtype, lanes, numbers)

    def store(
        self,
        dtype: np.dtype,
        lanes: int,
        pointer: str,
        value: str,
        mask: str | None = None,
        stride: int = 1,
    ) -> str:
        """The statement, less its semicolon, that undoes `load`."""
        v = self._vector(dtype, lanes)
        numbers = self._to_numbers(dtype, lanes, value)
        return memory.store(v, pointer, numbers, mask and self._mask(v, mask), stride)

    def stream(self, dtype: np.dtype, lanes: int, pointer: str, value: str) -> str:
        """`store`, past the caches where possible. `pointer` is aligned to the bytes stored."""
        numbers = self._to_numbers(dtype, lanes, value)
        return memory.stream(self._vector(dtype, lanes), pointer, numbers)

    def stream_fence(self) -> str:
        """The statement that a thread ends its streaming with, before another reads the data."""
        text = spelling("fence", self._vector(UINT8, 1))
        return f'__asm__ volatile("{text}" ::: "memory")' if text else "(void)0"

    def reduce(self, fn: Fn, dtype: np.dtype, lanes: int, x: str) -> str:
        """The lanes combined into a scalar by one of `REDUCERS`, always in the same order."""
        if lanes == 1:
            return x
        return across.reduce(fn, self._vector(dtype, lanes))(self._to_numbers(dtype, lanes, x))

    def transpose(self, dtype: np.dtype, lanes: int, array: str) -> str:
        """The statement, less its semicolon, that transposes a C array of `lanes` vectors."""
        if lanes == 1:
            return f"(void){array}"
        v = self._vector(dtype, lanes)
        if dtype != BOOL:
            return across.transpose(v)(array)
        body = [
            f"{v} bytes[{lanes}];",
            *each_lane(v, f"bytes[l] = {self._to_numbers(BOOL, lanes, 'rows[l]')};"),
            f"{across.transpose(v)('bytes')};",
            *each_lane(v, f"rows[l] = {self._from_numbers(BOOL, lanes, 'bytes[l]')};"),
        ]
        return v.helper("transpose_bool", "void", f"{self.type(BOOL, lanes)} *rows", *body)(array)

    def _vector(self, dtype: np.dtype, lanes: int) -> Vector:
        """The register for numbers of `dtype`, or for bools as they are in memory."""
        if (v := self._vectors.get((dtype, lanes))) is None:
            fits = lanes * dtype.itemsize <= self.target.vector_bytes
            assert fits and lanes.bit_count() == 1, f"{self.target.name} has no {dtype} x {lanes}"
            v = Vector(self._unit, UINT8 if dtype == BOOL else dtype, lanes)
            self._vectors[dtype, lanes] = v
        return v

    def _widest(self, lanes: int) -> Vector:
        """The widest integers that come in `lanes`. Their mask is the bool vector."""
        itemsize = min(self.target.vector_bytes // lanes, 8)
        return self._vector(np.dtype(f"i{itemsize}"), lanes)

    def _mask(self, v: Vector, bools: str) -> str:
        return casts.cast_mask(self._widest(v.lanes), v, bools)

    def _to_numbers(self, dtype: np.dtype, lanes: int, x: str) -> str:
        return self.cast(BOOL, UINT8, lanes, x) if dtype == BOOL and lanes > 1 else x

    def _from_numbers(self, dtype: np.dtype, lanes: int, x: str) -> str:
        return self.cast(UINT8, BOOL, lanes, x) if dtype == BOOL else x

    def _logic(self, fn: Fn, lanes: int, args: Sequence[str]) -> str:
        v = self._widest(lanes)
        no = "!" if lanes == 1 else "~"
        if fn is Fn.WHERE:
            parameters = f"{v.mask} m, {v.mask} a, {v.mask} b"
            statement = f"return (m & a) | (({no}m) & b);"
            return v.helper("where_mask", v.mask, parameters, statement)(*args)
        expression = _LOGIC[fn].format(*args, no=no)
        return f"(({v.mask})({expression}))" if v.has_bit_mask else f"({expression})"
