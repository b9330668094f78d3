"""What sorting needs of vectors: networks over registers, and a vector parted by a mask."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensoregg.codegen.simd.casts import cast
from tensoregg.codegen.simd.instructions import instruction, mask_constraint, spelling
from tensoregg.codegen.simd.lanes import lane_range
from tensoregg.codegen.simd.memory import load, store
from tensoregg.codegen.simd.primitives import compare, constant, each_lane, shuffle, where
from tensoregg.codegen.simd.templates import call
from tensoregg.codegen.simd.vector import Helper, Vector
from tensoregg.ir.dtypes import INT64, UINT8, UINT32, is_float, is_unsigned
from tensoregg.ir.elementwise import Fn
from tensoregg.support.networks import comparators


def network(v: Vector, registers: int, least: int) -> Helper:
    """The helper that sorts from `least` elements to as many as `registers` hold. None is a NaN."""
    last = constant(v, Fn.MIN.identity(v.dtype))
    loads, stores = [], []
    wires = _Wires(v, registers)
    wires.sort()
    for i, name in enumerate(wires.in_order()):
        source, target, mask = f"from + {i * v.lanes}", f"to + {i * v.lanes}", None
        if (i + 1) * v.lanes > least:
            mask = lane_range(v.signed)("0", f"n - {i * v.lanes}")
        read = load(v, source, mask)
        loads.append(f"{v} r{i} = {where(v, mask, read, last) if mask else read};")
        stores.append(f"{store(v, target, name, mask)};")
    parameters = f"const {v.element} *from, {v.element} *to, int64_t n"
    body = f"{v} t;", *wires.lines, *stores
    verb = f"sort_{least}_to_{registers * v.lanes}"
    return v.helper(verb, "void", parameters, *loads, *body, inline=False)


class _Wires:
    """Writes a bitonic sort of some registers, in which every comparison is of two whole ones.

    Each bit of an element's place lies in the number of its register or of its lane. One that must
    be compared across is first traded into a register's number, and is not moved back.
    """

    def __init__(self, v: Vector, registers: int) -> None:
        self.v, self.lines = v, list[str]()
        self.names = [f"r{i}" for i in range(registers)]
        low = registers.bit_length() - 1
        self.of_register = list(range(low))
        self.of_lane = list(range(low, low + v.lanes.bit_length() - 1))

    def sort(self) -> None:
        for i, j in comparators(len(self.names)):
            self._exchange(i, j)
        for top in list(self.of_lane):
            for bit in range(top, -1, -1):
                if bit in self.of_lane:
                    self._trade(self._needed_last(bit, top), self.of_lane.index(bit))
                if bit == top:
                    self._reverse_upper_halves(top)
                for i, j in self._pairs(self.of_register.index(bit)):
                    self._exchange(i, j)

    def in_order(self) -> list[str]:
        """The registers, once the low bits of a place have been made its lane."""
        for bit in range(len(self.of_lane)):
            if self.of_lane[bit] != bit:
                if bit in self.of_lane:
                    self._trade(0, self.of_lane.index(bit))
                self._trade(self.of_register.index(bit), bit)

        def place(i: int) -> int:
            return sum((i >> j & 1) << bit for j, bit in enumerate(self.of_register))

        return [self.names[i] for i in sorted(range(len(self.names)), key=place)]

    def _needed_last(self, bit: int, top: int) -> int:
        """Which of a register's bits to give up. A merge goes down the bits, and then the next."""
        waits = [bit - other if other < bit else bit + top - other for other in self.of_register]
        return waits.index(max(waits))

    def _pairs(self, j: int) -> Iterator[tuple[int, int]]:
        return ((i, i | 1 << j) for i in range(len(self.names)) if not i >> j & 1)

    def _exchange(self, i: int, j: int) -> None:
        v, a, b = self.v, self.names[i], self.names[j]
        if is_float(v.dtype) or spelling("min", v):
            verbs = ("at_most", "at_least") if is_float(v.dtype) else ("min", "max")
            self._set(a, b, *(call(verb, v, a, b) for verb in verbs))
        else:
            self.lines.append(f"t = ({a} ^ {b}) & ({v})({b} < {a}), {a} ^= t, {b} ^= t;")

    def _trade(self, j: int, k: int) -> None:
        """Swaps bit `j` of a register's number with bit `k` of a lane's."""
        v, step = self.v, 1 << k
        low = [v.lanes + lane - step if lane & step else lane for lane in range(v.lanes)]
        high = [pick + step for pick in low]
        for pair in self._pairs(j):
            a, b = (self.names[i] for i in pair)
            self._set(a, b, shuffle(v, a, b, low), shuffle(v, a, b, high))
        self.of_register[j], self.of_lane[k] = self.of_lane[k], self.of_register[j]

    def _reverse_upper_halves(self, top: int) -> None:
        """Makes two sorted runs a bitonic one, by flipping the bits below `top` where it is set."""

        def below(bits: Sequence[int]) -> int:
            return sum(1 << j for j, bit in enumerate(bits) if bit < top)

        before, flipped = list(self.names), below(self.of_lane)
        for _, i in self._pairs(self.of_register.index(top)):
            self.names[i] = name = before[i ^ below(self.of_register)]
            if flipped:
                picks = (lane ^ flipped for lane in range(self.v.lanes))
                self.lines.append(f"{name} = {shuffle(self.v, name, name, picks)};")

    def _set(self, a: str, b: str, new_a: str, new_b: str) -> None:
        self.lines.append(f"t = {new_a}, {b} = {new_b}, {a} = t;")


def bits_of(v: Vector) -> Helper:
    """The helper that turns a mask into a number, with a bit for each lane."""
    if v.has_bit_mask:
        body = ["return m;"]
    elif text := spelling("lane_bits", v):
        body = ["unsigned r;", f'__asm__("{text}" : "=r"(r) : "x"(m));', "return r;"]
    else:
        body = ["unsigned r = 0;", *each_lane(v, "r |= m[l] & 1 << l;"), "return r;"]
    return v.helper("bits_of", "unsigned", f"{v.mask} m", *body)


def parted(v: Vector) -> Helper:
    """The helper that gives the lanes of `x` whose `bits` are set, and then the others."""
    if text := spelling("compress", v):
        others, register = f'"{mask_constraint(v)}"(({v.mask})~bits)', f'"{mask_constraint(v)}"'
        body = [
            f"{v} r = {{0}};",
            f'__asm__("{text}" : "+v"(r) : "v"(x), {others});',
            f"r = {shuffle(v, 'r', 'r', reversed(range(v.lanes)))};",
            f'__asm__("{text}" : "+v"(r) : "v"(x), {register}(({v.mask})bits));',
            "return r;",
        ]
    else:
        body = _parted_by_table(v)
    return v.helper("parted", v, f"{v} x, unsigned bits", *body)


def _parted_by_table(v: Vector) -> list[str]:
    """A permutation may move pieces smaller than a lane."""
    options = (Vector(v.unit, x, v.nbytes // x.itemsize) for x in (v.unsigned.dtype, UINT32, UINT8))
    pieces = next((option for option in options if spelling("permute", option)), v.unsigned)
    each = pieces.lanes // v.lanes

    def row(bits: int) -> str:
        lanes = sorted(range(v.lanes), key=lambda lane: not bits >> lane & 1)
        return "".join(f"\\{lane * each + i:o}" for lane in lanes for i in range(each))

    rows = [f'"{row(bits)}"' for bits in range(2**v.lanes)]
    lines = (" ".join(rows[i : i + 4]) for i in range(0, len(rows), 4))
    table = "static const uint8_t table[] =", *(f"    {line}" for line in lines), ";"
    start = f"const uint8_t *picks = table + bits * {pieces.lanes};"
    if not (permute := instruction("permute", pieces)):
        return [*table, start, f"{v} r;", *each_lane(v, "r[l] = x[picks[l]];"), "return r;"]
    picks = cast(pieces.of(UINT8), pieces.dtype, load(pieces.of(UINT8), "picks"))
    return [*table, start, f"return ({v}){permute(f'({pieces})x', picks)};"]


def ranks(words: Vector, dtype: np.dtype) -> Helper:
    """The helper that makes int64s which order as keys do, with NaN last and the two zeros equal.

    The rank of a narrower key fills the upper bits.
    """
    v = replace(words, dtype=dtype)
    whole, greatest = v.signed, constant(v.signed, np.iinfo(v.signed.dtype).max)
    if is_float(dtype):
        ordered = f"(r ^ ({whole})(({v.unsigned})(r >> {v.bits - 1}) >> 1))"
        is_number = compare("eq", v, "x", "x")
        body = [
            f"{whole} r = ({whole})(x + 0);",
            f"r = {where(whole, is_number, ordered, greatest)};",
        ]
    else:
        body = [f"{whole} r = ({whole})x{f' ^ ~{greatest}' * is_unsigned(dtype)};"]
    widened = f"({words.unsigned}){cast(whole, INT64, 'r')} << {words.bits - v.bits}"
    return v.helper("ranks", words, f"{v} x", *body, f"return ({words})({widened});")
