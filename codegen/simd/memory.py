"""Loads and stores of numbers. A mask here is a `Vector.mask`."""

import re

import numpy as np

from tensoregg.codegen.simd.instructions import mask_constraint, spelling, syntax
from tensoregg.codegen.simd.primitives import (
    all_bits,
    compare,
    constant,
    each_lane,
    listed,
    mask_lane,
    shuffle,
    where,
)
from tensoregg.codegen.simd.vector import Helper, Vector

# Beyond this stride, moving each lane by itself beats moving whole vectors and shuffling them.
MAX_SHUFFLED_STRIDE = 4

_PLACE = re.compile(r"&(\w+\[[^][]*\])|\(&(\w+)\)")


def load(v: Vector, pointer: str, mask: str | None = None, stride: int = 1) -> str:
    if v.lanes == 1:
        if mask is None:
            return _element(pointer)
        body = ["return m ? *p : 0;"]
    elif stride == 1:
        body = _load_whole(v) if mask is None else _load_masked(v)
    elif _is_shuffled(v, stride) and (mask is None or spelling("load_if", v)):
        body = _load_shuffled(v, mask is not None, stride)
    elif mask is None:
        body = [f"return {listed(v, (f'p[{lane * stride}]' for lane in range(v.lanes)))};"]
    else:
        body = _load_each(v, stride)
    helper = _accessor("load", v, mask, stride, v, f"const {v.element} *p", body)
    return helper(pointer) if mask is None else helper(pointer, mask)


def store(v: Vector, pointer: str, value: str, mask: str | None = None, stride: int = 1) -> str:
    if v.lanes == 1:
        if mask is None:
            return f"{_element(pointer)} = {value}"
        body = ["if (m) *p = x;"]
    elif stride == 1:
        body = _store_whole(v) if mask is None else _store_masked(v)
    elif (stride == -1 and mask is None) or (_is_shuffled(v, stride) and v.has_bit_mask):
        body = _store_shuffled(v, mask is not None, stride)
    else:
        body = _store_each(v, mask is not None, stride)
    helper = _accessor("store", v, mask, stride, "void", f"{v.element} *p, {v} x", body)
    return helper(pointer, value) if mask is None else helper(pointer, value, mask)


def stream(v: Vector, pointer: str, value: str) -> str:
    if v.lanes != v.slots or not (text := spelling("stream", v)):
        return store(v, pointer, value)
    statement = f'__asm__("{text}" : "=m"(*({_unaligned(v)} *)p) : "{syntax(v).vector}"(x));'
    return v.helper("stream", "void", f"{v.element} *p, {v} x", statement)(pointer, value)


def _element(pointer: str) -> str:
    """What `pointer` points at, without a `*&` where it is the address of a plain place."""
    plain = _PLACE.fullmatch(pointer)
    return plain[1] or plain[2] if plain else f"(*({pointer}))"


def _accessor(
    verb: str,
    v: Vector,
    mask: str | None,
    stride: int,
    returns: object,
    parameters: str,
    body: list[str],
) -> Helper:
    if stride != 1 and v.lanes > 1:
        verb += f"_{'step' if stride > 0 else 'back'}{abs(stride)}"
    if mask is not None:
        verb, parameters = f"{verb}_if", f"{parameters}, {v.mask} m"
    return v.helper(verb, returns, parameters, *body)


def _is_shuffled(v: Vector, stride: int) -> bool:
    return abs(stride) <= min(MAX_SHUFFLED_STRIDE, v.lanes // 2)


def _unaligned(v: Vector) -> str:
    """The type of a whole register anywhere in memory."""
    name = f"{v}_unaligned"
    v.unit.types[name] = f"typedef {v} {name} __attribute__((aligned(1), may_alias));"
    return name


def _as_word(v: Vector) -> Vector:
    """The vector whose first lane is all the lanes of `v`, which is padded."""
    dtype = np.dtype(f"uint{v.lanes * v.bits}")
    return Vector(v.unit, dtype, v.nbytes // dtype.itemsize)


def _load_whole(v: Vector) -> list[str]:
    if v.lanes == v.slots:
        return [f"return *(const {_unaligned(v)} *)p;"]
    word = _as_word(v)
    copy = "__builtin_memcpy(&word, p, sizeof word);"
    return [f"{word.element} word;", copy, f"return ({v})({word}){{word}};"]


def _store_whole(v: Vector) -> list[str]:
    if v.lanes == v.slots:
        return [f"*({_unaligned(v)} *)p = x;"]
    word = _as_word(v)
    return [f"{word.element} word = (({word})x)[0];", "__builtin_memcpy(p, &word, sizeof word);"]


def _without_padding(v: Vector) -> list[str]:
    if v.lanes == v.slots:
        return []
    return [f"m &= {all_bits(v) if v.has_bit_mask else listed(v.signed, [-1] * v.lanes)};"]


# Masked moves are assembly because gcc 12 turns some of its own into a full load and a blend.


def _load_masked(v: Vector) -> list[str]:
    if not (text := spelling("load_if", v)):
        return _load_each(v, 1)
    source = f"*(const {_unaligned(v)} *)p"
    operands = f'"={syntax(v).vector}"(r) : "m"({source}), "{mask_constraint(v)}"(m)'
    return [*_without_padding(v), f"{v} r;", f'__asm__("{text}" : {operands});', "return r;"]


def _store_masked(v: Vector) -> list[str]:
    if not (text := spelling("store_if", v)):
        return _store_each(v, True, 1)
    operands = f'"+m"(*({_unaligned(v)} *)p) : "{syntax(v).vector}"(x), "{mask_constraint(v)}"(m)'
    return [*_without_padding(v), f'__asm__("{text}" : {operands});']


def _load_each(v: Vector, stride: int) -> list[str]:
    statement = f"if ({mask_lane(v, 'm', 'l')}) r[l] = p[l * {stride}LL];"
    return [f"{v} r = {{0}};", *each_lane(v, statement), "return r;"]


def _store_each(v: Vector, masked: bool, stride: int) -> list[str]:
    guard = f"if ({mask_lane(v, 'm', 'l')}) " if masked else ""
    return each_lane(v, f"{guard}p[l * {stride}LL] = x[l];")


def _windows(v: Vector, stride: int) -> dict[int, dict[int, int]]:
    """Cover a strided access with whole vectors that stay inside its span.

    For each vector's offset, gives the lane of the access that belongs in each of its slots.
    """
    low, high = sorted((0, (v.lanes - 1) * stride))
    windows: dict[int, dict[int, int]] = {}
    for lane in range(v.lanes):
        offset = lane * stride
        start = min(offset - (offset - low) % v.lanes, high + 1 - v.lanes)
        windows.setdefault(start, {})[offset - start] = lane
    return windows


def _window_mask(v: Vector, lanes: dict[int, int], masked: bool) -> str:
    """The slots of a window that are accessed. If `masked`, the C variable `active` says which."""
    if not masked:
        return f"{sum(1 << slot for slot in lanes):#x}u"
    zero = constant(v.signed, 0)
    picks = (lanes.get(slot, v.slots + slot) for slot in range(v.lanes))
    spread = shuffle(v.signed, "active", zero, picks)
    return compare("ne", v.signed, spread, zero) if v.has_bit_mask else spread


def _active_lanes(v: Vector) -> str:
    ones, zeros = constant(v.signed, -1), constant(v.signed, 0)
    return f"{v.signed} active = {where(v.signed, 'm', ones, zeros) if v.has_bit_mask else 'm'};"


def _load_shuffled(v: Vector, masked: bool, stride: int) -> list[str]:
    body = [_active_lanes(v)] if masked else []
    for count, (start, lanes) in enumerate(_windows(v, stride).items()):
        window = load(v, f"p + {start}", _window_mask(v, lanes, masked) if masked else None)
        slots = {lane: slot for slot, lane in lanes.items()}
        if count == 0:
            picks = (slots.get(lane, lane) for lane in range(v.lanes))
            body += [f"{v} r = {window};", f"r = {shuffle(v, 'r', 'r', picks)};"]
        else:
            picks = (v.slots + slots[lane] if lane in slots else lane for lane in range(v.lanes))
            body.append(f"r = {shuffle(v, 'r', window, picks)};")
    return [*body, "return r;"]


def _store_shuffled(v: Vector, masked: bool, stride: int) -> list[str]:
    body = [_active_lanes(v)] if masked else []
    for start, lanes in _windows(v, stride).items():
        spread = shuffle(v, "x", "x", (lanes.get(slot, slot) for slot in range(v.lanes)))
        mask = _window_mask(v, lanes, masked) if masked or len(lanes) < v.lanes else None
        body.append(f"{store(v, f'p + {start}', spread, mask)};")
    return body
