"""C loops that each do one thing, such as multiply and add, or read: a target at its fastest."""

import textwrap
from dataclasses import dataclass

import numpy as np

from tensoregg.codegen.emit.functions import INDENT
from tensoregg.codegen.emit.support import Support, header
from tensoregg.codegen.simd import Simd
from tensoregg.ir.dtypes import FLOAT32, FLOAT64, INT32
from tensoregg.ir.ops.quantized import WORD
from tensoregg.machine.layout import ENTRY_POINT
from tensoregg.machine.target import Target

# Data of these bytes reads as ordinary floats, whose products never become slow subnormals.
FILLER = 0x3F
# The share of the registers that hold independent sums, which hide an instruction's latency.
SUMS_SHARE = 3 / 4
# Main memory is fastest when each core reads several places at once.
STREAMS, VECTORS_PER_STREAM = 4, 2
# The instructions in one repeat of "chain" and "mix": enough to hide the loop's own.
CHAIN = 12

_ENTRY = """\
{entry_point} {{
    const int64_t *request = arguments[0];
    char *data = arguments[1], *sink = arguments[2];
    #pragma omp parallel num_threads(threads)
    {{
        const struct team team = TEAM;
        EACH_PART(threads) {{
            probes[request[0]](data + part * request[2], sink + part * {vector_bytes},
                               request[1], request[2]);
        }}
    }}
}}
"""
_PARAMETERS = "const void *data, void *sink, int64_t repeats, int64_t nbytes"
_EVICT = """\
#ifdef __SSE2__
for (int64_t i = 0; i < nbytes; i += 64) __builtin_ia32_clflush((const char *)data + i);
__builtin_ia32_mfence();
#endif"""


@dataclass(frozen=True)
class Probes:
    """A program of a request, data and a sink. A request is [probe, repeats, a thread's bytes]."""

    source: str
    names: tuple[str, ...]
    """Of the probes, by number."""
    operations: dict[str, int]
    """For each kind of number, the multiplications and additions of one repeat on one thread."""
    granule: int
    """What a thread's bytes must be a multiple of."""


def probes(target: Target) -> Probes:
    support = Support(target)
    simd = support.simd
    arithmetic = {
        "float32": _floats(simd, FLOAT32),
        "float64": _floats(simd, FLOAT64),
        "int8": _bytes(simd),
    }
    bodies = {name: body for name, (body, _) in arithmetic.items()}
    bodies |= {"read": _reading(simd), "chain": _chain(simd), "mix": _mix(simd)}
    bodies["evict"] = _EVICT.splitlines()
    functions = [
        f"KERNEL probe_{name}({_PARAMETERS}) {{\n{_indented(body)}\n}}\n"
        for name, body in bodies.items()
    ]
    names = ", ".join(f"probe_{name}" for name in bodies)
    table = f"static void (*const probes[])({_PARAMETERS}) = {{{names}}};\n"
    entry = _ENTRY.format(entry_point=ENTRY_POINT, vector_bytes=target.vector_bytes)
    return Probes(
        "\n".join(
            [support.definitions(), header("clock.h"), header("team.h"), *functions, table, entry]
        ),
        tuple(bodies),
        {name: operations for name, (_, operations) in arithmetic.items()},
        STREAMS * VECTORS_PER_STREAM * target.vector_bytes,
    )


def _floats(simd: Simd, dtype: np.dtype) -> tuple[list[str], int]:
    lanes, count = _lanes(simd, dtype), int(simd.target.vector_registers * SUMS_SHARE)
    sums = [f"sum{i}" for i in range(count)]
    steps = [f"{s} = {simd.fma(dtype, lanes, s, 'a', 'b')};" for s in sums]
    return _repeated(simd, dtype, ["a", "b"], sums, steps), 2 * count * lanes


def _chain(simd: Simd) -> list[str]:
    """Multiply-adds that each wait for the one before."""
    step = f"sum = {simd.fma(FLOAT32, _lanes(simd, FLOAT32), 'sum', 'a', 'b')};"
    return _repeated(simd, FLOAT32, ["a", "b"], ["sum"], [step] * CHAIN)


def _mix(simd: Simd) -> list[str]:
    """Independent sums and products, as a map has."""
    sums = [f"sum{i}" for i in range(CHAIN)]
    steps = [f"{s} {'*= a' if i % 2 else '+= a'};" for i, s in enumerate(sums)]
    body = _repeated(simd, FLOAT32, ["a"], sums, steps)
    body.insert(2, "a /= a;")  # so that no product sinks to a slow subnormal
    return body


def _bytes(simd: Simd) -> tuple[list[str], int]:
    target, lanes = simd.target, _lanes(simd, INT32)
    kinds = next(iter(target.byte_dots), "ui")
    count = int(target.vector_registers * SUMS_SHARE)
    if target.byte_dots:
        factors, steps = ["b"] * count, []
    else:
        # Each factor is split over two registers, and products that never change would be hoisted.
        factors, steps = [f"b{i}" for i in range(count // 3)], ["a += b0;"]
    sums = [f"sum{i}" for i in range(len(factors))]
    for b, s in zip(factors, sums, strict=True):
        steps.append(f"{s} = {simd.dot(kinds, lanes, 'a', b, s)};")
    body = _repeated(simd, INT32, ["a", *dict.fromkeys(factors)], sums, steps)
    return body, 2 * len(sums) * lanes * WORD


def _reading(simd: Simd) -> list[str]:
    lanes = _lanes(simd, INT32)
    places = [
        f"x + {stream} * length + i + {vector * lanes}"
        for stream in range(STREAMS)
        for vector in range(VECTORS_PER_STREAM)
    ]
    sums = [f"sum{i}" for i in range(len(places))]
    loads = [f"{s} += {simd.load(INT32, lanes, at)};" for s, at in zip(sums, places, strict=True)]
    loop = f"for (int64_t i = 0; i < length; i += {VECTORS_PER_STREAM * lanes}) {{"
    length = f"const int64_t length = nbytes / {STREAMS * INT32.itemsize};"
    return [length, *_repeated(simd, INT32, [], sums, [loop, _indented(loads), "}"])]


def _repeated(
    simd: Simd, dtype: np.dtype, operands: list[str], sums: list[str], steps: list[str]
) -> list[str]:
    """A loop of `steps`. Values come from memory and go to it, so that none can be folded away."""
    lanes = _lanes(simd, dtype)
    loads = (
        f"{simd.type(dtype, lanes)} {name} = {simd.load(dtype, lanes, f'x + {i}')};"
        for i, name in enumerate([*operands, *sums])
    )
    sink = f"({simd.element(dtype)} *)sink"
    total = f"({' + '.join(sums)})"
    return [
        f"const {simd.element(dtype)} *x = data;",
        *loads,
        "while (repeats--) {",
        _indented(steps),
        "}",
        f"{simd.store(dtype, lanes, sink, total)};",
    ]


def _lanes(simd: Simd, dtype: np.dtype) -> int:
    return simd.target.vector_bytes // dtype.itemsize


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), INDENT)
