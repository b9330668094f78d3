"""The CPUs that code is generated for, as data."""

import functools
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from tensoregg.errors import ArgumentError
from tensoregg.machine.machine import Machine, Speeds

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Extension:
    """An optional part of an instruction set."""

    name: str
    cpu_flag: str
    compiler_flag: str
    example: str
    """One of its instructions, in inline assembly, with which to try an assembler."""
    byte_dots: tuple[str, ...] = ()
    """See `Machine.byte_dots`."""
    macro: str = ""
    """Its test in `export/NAME.c.in`, if `__builtin_cpu_supports` does not know it everywhere."""


@dataclass(frozen=True)
class Target:
    """What a CPU can do, and the caches to tile for. The default sizes are a modest server's.

    Code asks for a capability, or for a row of `codegen/simd/instructions.py`, and never compares
    the name.
    """

    name: str
    vector_bytes: int
    vector_registers: int
    flags: tuple[str, ...] = ()
    """What the C compiler needs to be told, `features` included."""
    architecture: str | None = None
    """Whose assembly it speaks, "x86" or "arm", if any."""
    needs: tuple[str, ...] = ()
    """The CPU's flags, spelled as Linux spells them."""
    extensions: tuple[Extension, ...] = ()
    features: frozenset[str] = frozenset()
    """The names of the `extensions` that are in use."""
    has_bit_masks: bool = False
    """Whether a comparison gives a bit a lane, in a register of its own."""
    multiplies_bytes: bool = True
    converts_int64: bool = False
    """Whether it converts vectors of 64-bit integers to floats."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    l3_bytes: int = 8 * MIB
    speeds: Speeds = field(default_factory=Speeds)
    sums_byte_pairs: bool = False
    """See `Machine.sums_byte_pairs`."""

    @staticmethod
    @functools.cache
    def host() -> "Target":
        """The best target that runs here, with this CPU's extensions and caches."""
        target = next(target for target in _BASELINES if target.runs_here)
        for extension in target.extensions:
            if extension.cpu_flag in _cpu_flags():
                target = target._extended(extension)
        return _with_host_caches(target)

    @staticmethod
    def named(name: str) -> "Target":
        """An instruction set with the extensions that follow it, as in "neon+dotprod".

        The host's own name, alone, means the host with all of its extensions.
        """
        if not isinstance(name, str) or name not in _NAMED:
            raise ArgumentError(
                f"there is no target {name!r}. Use one of {', '.join(map(repr, _NAMED))}."
            )
        if name == Target.host().name:
            return Target.host()
        target = _NAMED[name]
        return _with_host_caches(target) if target.runs_here else target

    @property
    def runs_here(self) -> bool:
        return {*self.needs, *(x.cpu_flag for x in self.in_use)} <= _cpu_flags()

    @property
    def byte_dots(self) -> tuple[str, ...]:
        """See `Machine.byte_dots`."""
        return tuple(kinds for extension in self.in_use for kinds in extension.byte_dots)

    @functools.cached_property
    def instruction_sets(self) -> tuple[str, ...]:
        """The names that its instructions and templates are filed under, most specific first."""
        extended = (f"{self.name}+{extension.name}" for extension in self.in_use)
        return (*extended, self.name, *filter(None, [self.architecture]))

    def machine(self, threads: int) -> Machine:
        return Machine(
            threads,
            self.vector_bytes,
            self.vector_registers,
            self.l1_bytes,
            self.l2_bytes,
            self.l3_bytes,
            byte_dots=self.byte_dots,
            speeds=self.speeds,
            sums_byte_pairs=self.sums_byte_pairs,
        )

    @property
    def in_use(self) -> list[Extension]:
        return [extension for extension in self.extensions if extension.name in self.features]

    def without(self, extension: Extension) -> "Target":
        flags = tuple(flag for flag in self.flags if flag != extension.compiler_flag)
        return replace(self, features=self.features - {extension.name}, flags=flags)

    def _extended(self, extension: Extension) -> "Target":
        flags = (*self.flags, extension.compiler_flag)
        return replace(self, features=self.features | {extension.name}, flags=flags)


# On x86, compilers spell these as Linux does.
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")

_AVX512_VNNI = Extension(
    "vnni", "avx512_vnni", "-mavx512vnni", "vpdpbusd %%zmm0, %%zmm0, %%zmm0", ("ui", "iu")
)
_AVX_VNNI = Extension(
    "vnni",
    "avx_vnni",
    "-mavxvnni",
    "%{vex%} vpdpbusd %%ymm0, %%ymm0, %%ymm0",
    ("ui", "iu"),
    "HAS_AVX_VNNI",
)
_DOTPROD = Extension(
    "dotprod",
    "asimddp",
    "-march=armv8.2-a+dotprod",
    "sdot v0.4s, v0.16b, v0.16b",
    ("ii", "uu"),
    "HAS_DOTPROD",
)

# Best first.
_BASELINES = (
    Target(
        "avx512",
        vector_bytes=64,
        vector_registers=32,
        flags=(*(f"-m{flag}" for flag in _AVX512), "-mprefer-vector-width=512"),
        architecture="x86",
        needs=_AVX512,
        extensions=(_AVX512_VNNI,),
        has_bit_masks=True,
        multiplies_bytes=False,
        sums_byte_pairs=True,
        converts_int64=True,
    ),
    Target(
        "avx2",
        vector_bytes=32,
        vector_registers=16,
        flags=tuple(f"-m{flag}" for flag in _AVX2),
        architecture="x86",
        needs=_AVX2,
        extensions=(_AVX_VNNI,),
        multiplies_bytes=False,
        sums_byte_pairs=True,
    ),
    Target(
        "neon",
        vector_bytes=16,
        vector_registers=32,
        architecture="arm",
        needs=("asimd",),
        extensions=(_DOTPROD,),
        converts_int64=True,
    ),
    Target("portable", vector_bytes=16, vector_registers=16),
)
_NAMED = {target.name: target for target in _BASELINES} | {
    f"{target.name}+{extension.name}": target._extended(extension)
    for target in _BASELINES
    for extension in target.extensions
}

_DARWIN_FLAGS = {
    "hw.optional.arm64": "asimd",
    "hw.optional.arm.FEAT_DotProd": "asimddp",
    "hw.optional.avx2_0": "avx2",
} | {f"hw.optional.{flag}": flag for flag in _AVX512}


@functools.cache
def _cpu_flags() -> frozenset[str]:
    if sys.platform == "darwin":
        return frozenset(flag for key, flag in _DARWIN_FLAGS.items() if _sysctl().get(key))
    try:
        with Path("/proc/cpuinfo").open() as lines:
            # Stop at the first CPU: the kernel is slow to describe a hundred.
            line = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    except OSError:
        line = ""
    baseline = ["asimd"] if platform.machine() == "aarch64" else []
    return frozenset([*line.partition(":")[2].split(), *baseline])


def _with_host_caches(target: Target) -> Target:
    sizes = _darwin_caches() if sys.platform == "darwin" else _linux_caches()
    l2_bytes = sizes.get(2) or target.l2_bytes
    return replace(
        target,
        l1_bytes=sizes.get(1) or target.l1_bytes,
        l2_bytes=l2_bytes,
        l3_bytes=max(sizes.get(3) or target.l3_bytes, l2_bytes),
    )


def _linux_caches() -> dict[int, int]:
    """Bytes of data cache by level, for the levels that the system reports."""
    sizes = {}
    for cache in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            kind, level, size = ((cache / name).read_text() for name in ("type", "level", "size"))
            if kind.strip() != "Instruction":
                sizes[int(level)] = int(size.strip().removesuffix("K")) * KIB
        except (OSError, ValueError):
            continue
    return sizes


def _darwin_caches() -> dict[int, int]:
    values = _sysctl()
    if cluster := values.get("hw.perflevel0.cpusperl2"):
        # Apple's cores share their second level, and have no third.
        shared = values.get("hw.perflevel0.l2cachesize", 0)
        return {1: values.get("hw.perflevel0.l1dcachesize", 0), 2: shared // cluster, 3: shared}
    names = {1: "hw.l1dcachesize", 2: "hw.l2cachesize", 3: "hw.l3cachesize"}
    return {level: values.get(name, 0) for level, name in names.items()}


@functools.cache
def _sysctl() -> dict[str, int]:
    try:
        run = subprocess.run(["/usr/sbin/sysctl", "hw"], capture_output=True, text=True)
    except OSError:
        return {}
    return {key: int(value) for key, value in re.findall(r"^(\S+): (\d+)$", run.stdout, re.M)}
