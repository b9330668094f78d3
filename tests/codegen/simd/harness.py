"""Runs many small C kernels in one executable, natively or under qemu.

Every buffer lies against an inaccessible page, first at its end and then at its start, so a stray
access kills the run. TENSOREGG_TEST_ALL=1 adds every compiler, lane count and the sanitizers.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from tensoregg.codegen.simd import Simd
from tensoregg.ir.dtypes import FLOAT32, FLOAT64
from tensoregg.ir.elementwise import Fn
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import BASE_FLAGS, Toolchain

MANUAL = Path(__file__).parents[3] / "docs" / "numerics.md"
THOROUGH = bool(os.environ.get("TENSOREGG_TEST_ALL"))
SANITIZERS = ("-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")

MAIN = r"""
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { PAGE = 65536 };

static char *guarded(long size, int at_end) {
    long room = (size + PAGE - 1) / PAGE * PAGE;
    char *pages = mmap(0, room + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mprotect(pages + PAGE, room, PROT_READ | PROT_WRITE)) abort();
    return pages + PAGE + (at_end ? room - size : 0);
}

int main(void) {
    for (unsigned k = 0; k < sizeof kernels / sizeof *kernels; k++) {
        const long *size = kernels[k].sizes;
        void *at_end[5], *at_start[5];
        for (int i = 0; size[i]; i++) {
            if (!fread(at_end[i] = guarded(size[i], 1), size[i], 1, stdin)) abort();
            __builtin_memcpy(at_start[i] = guarded(size[i], 0), at_end[i], size[i]);
        }
        fprintf(stderr, "%s\n", kernels[k].name);
        kernels[k].run(at_start);
        kernels[k].run(at_end);
        fwrite(at_end[0], size[0], 1, stdout);
    }
}
"""


@dataclass(frozen=True)
class Case:
    """A kernel that fills `out` from `in0`, `in1`... `out` starts as `initial`, or as zeros."""

    name: str
    body: Callable[[Simd], str]
    inputs: list[np.ndarray]
    expected: np.ndarray
    initial: np.ndarray | None = None

    @property
    def buffers(self):
        return [
            np.zeros_like(self.expected) if self.initial is None else self.initial,
            *self.inputs,
        ]


def mapped(name, lanes, expression, inputs, expected):
    """The case that stores `expression(simd, *vectors of inputs)` along the arrays."""

    def body(simd):
        loads = [simd.load(x.dtype, lanes, f"in{k} + i") for k, x in enumerate(inputs)]
        store = simd.store(expected.dtype, lanes, "out + i", expression(simd, *loads))
        return f"for (long i = 0; i < {expected.size}; i += {lanes}) {store};"

    return Case(f"{name} x{lanes}", body, list(inputs), expected)


@dataclass(frozen=True)
class Platform:
    target: Target
    compiler: tuple[str, ...]
    emulator: tuple[str, ...] = ()

    def widest(self, *dtypes):
        return self.target.vector_bytes // max(np.dtype(dtype).itemsize for dtype in dtypes)

    def lane_counts(self, *dtypes, turn=0):
        """All of them if thorough. If not, the widest, or on some turns a narrower one."""
        counts = [self.widest(*dtypes) >> k for k in range(self.widest(*dtypes).bit_length())]
        return counts if THOROUGH else [counts[0 if turn % 2 else turn // 2 % len(counts)]]

    def run(self, cases):
        simd = Simd(self.target)
        kernels, table = [], []
        for number, case in enumerate(cases):
            names = ["out", *(f"in{k}" for k in range(len(case.inputs)))]
            pointers = "".join(
                f"    {simd.element(x.dtype)} *{name} = p[{k}];\n"
                for k, (name, x) in enumerate(zip(names, case.buffers, strict=True))
            )
            kernels.append(f"static void k{number}(void **p) {{\n{pointers}{case.body(simd)}\n}}")
            sizes = ", ".join(str(x.nbytes) for x in case.buffers)
            table.append(f'{{"{case.name}", k{number}, {{{sizes}}}}},')
        listing = "static struct { const char *name; void (*run)(void **); long sizes[6]; }"
        source = [simd.definitions(), *kernels, listing, "kernels[] = {", *table, "};", MAIN]
        data = b"".join(x.tobytes() for case in cases for x in case.buffers)
        pieces = np.split(
            np.frombuffer(self._execute("\n".join(source), data), np.uint8),
            np.cumsum([case.expected.nbytes for case in cases])[:-1],
        )
        return [
            piece.view(case.expected.dtype).reshape(case.expected.shape)
            for piece, case in zip(pieces, cases, strict=True)
        ]

    def _execute(self, source, data):
        flags = [*BASE_FLAGS, *self.target.flags, "-ffp-contract=off", "-Wall", "-Wextra"]
        with tempfile.TemporaryDirectory() as folder:
            path, program = Path(folder, "cases.c"), Path(folder, "cases")
            path.write_text(source)
            command = [*self.compiler, *flags, path, "-o", program, "-lm"]
            built = subprocess.run(command, capture_output=True, text=True)
            assert not built.stderr, built.stderr[:3000]
            ran = subprocess.run([*self.emulator, program], input=data, capture_output=True)
        assert ran.returncode == 0, ran.stderr.decode()[-600:]
        return ran.stdout

    def check(self, cases):
        """Each result is its expected one: the same bits, or both NaN."""
        faults = []
        for case, result in zip(cases, self.run(cases), strict=True):
            wrong = np.flatnonzero(~same(result, case.expected))
            if wrong.size:
                at = wrong[0]
                operands = [x.flat[at] for x in case.inputs if x.size == result.size]
                got, wanted = result.flat[at], case.expected.flat[at]
                faults.append(f"{case.name} at {at} {operands}: {got!r}, not {wanted!r}")
        assert not faults, "\n".join(faults[:30])


def documented_bounds():
    """Each function's bound in ulps, by dtype."""
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", MANUAL.read_text(), re.M)
    return {
        (Fn[name.upper()], dtype): float(bound)
        for name, *bounds in rows
        for dtype, bound in zip((FLOAT32, FLOAT64), bounds, strict=True)
    }


def same(a, b):
    bits = f"u{a.dtype.itemsize}"
    return (a.view(bits) == b.view(bits)) | ((a != a) & (b != b))


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 1000.25, np.inf, np.nan]
        values += [info.max, info.tiny, info.smallest_subnormal, 2.0**info.nmant - 0.5]
        return np.array(values + [-float(value) for value in values], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1, 100]
    values += [info.min, info.min + 1, info.max, info.max // 2 + 1]
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def random_values(dtype, count, seed=0):
    """Numbers of every magnitude."""
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "f":
        return (rng.normal(size=count) * 2.0 ** rng.integers(-12, 12, count)).astype(dtype)
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    return bits >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)


def operands(dtype, arity, count=2048):
    """`count` values an operand: every combination of edge values, then random ones."""
    grids = np.meshgrid(*[edge_values(dtype)] * arity)
    return [
        np.concatenate([grid.ravel(), random_values(dtype, count, seed)])[:count]
        for seed, grid in enumerate(grids)
    ]


def _platforms():
    default = Toolchain.find().command
    for name in ("avx512", "avx2", "neon", "portable"):
        target = Target.named(name)
        if target.runs_here:
            compilers, emulator = {"cc": default, "clang": ("clang",)}, ()
            compilers |= {f"{k}-sanitized": (*v, *SANITIZERS) for k, v in compilers.items()}
        elif name == "neon":
            compilers = {
                "cc": ("aarch64-linux-gnu-gcc", "-static"),
                "clang": ("clang", "--target=aarch64-linux-gnu", "-static"),
            }
            emulator = ("qemu-aarch64",)
        else:
            yield pytest.param(None, id=name, marks=pytest.mark.skip(f"the CPU has no {name}"))
            continue
        for label, compiler in compilers.items() if THOROUGH else [("cc", compilers["cc"])]:
            missing = [tool for tool in (compiler[0], *emulator) if not shutil.which(tool)]
            mark = pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")
            yield pytest.param(
                Platform(target, compiler, emulator), id=f"{name}-{label}", marks=mark
            )


on_every_platform = pytest.mark.parametrize("platform", list(_platforms()))
