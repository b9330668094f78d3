"""The CPUs that code is generated for, as data."""

import functools
import platform
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tensoregg.errors import ArgumentError
from tensoregg.machine.machine import Machine

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Target:
    """An instruction set, and the caches to tile for. The default sizes are a modest server's."""

    name: str
    vector_bytes: int
    vector_registers: int
    flags: tuple[str, ...] = ()
    """What the C compiler needs to be told, `features` included."""
    features: frozenset[str] = frozenset()
    """Optional extensions: "vnni" on x86, "dotprod" on NEON."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 512 * KIB
    l3_bytes: int = 8 * MIB

    @staticmethod
    @functools.cache
    def host() -> "Target":
        """The best target that runs here, with this CPU's extensions and caches."""
        target = next(target for target in _BASELINES.values() if target.runs_here)
        for feature in _EXTENSIONS[target.name]:
            if target._extended(feature).runs_here:
                target = target._extended(feature)
        return _with_host_caches(target)

    @staticmethod
    def named(name: str) -> "Target":
        """An instruction set with the extensions that follow it, as in "neon+dotprod".

        The host's own name, alone, means the host with all of its extensions.
        """
        if not isinstance(name, str) or name not in _NAMES:
            raise ArgumentError(
                f"there is no target {name!r}. Use one of {', '.join(map(repr, _NAMES))}."
            )
        if name == Target.host().name:
            return Target.host()
        baseline, *features = name.split("+")
        target = functools.reduce(Target._extended, features, _BASELINES[baseline])
        return _with_host_caches(target) if target.runs_here else target

    @property
    def runs_here(self) -> bool:
        extensions = {_EXTENSIONS[self.name][feature].cpu_flag for feature in self.features}
        return extensions.union(_NEEDS[self.name]) <= _cpu_flags()

    @property
    def byte_dots(self) -> tuple[str, ...]:
        """See `Machine.byte_dots`."""
        if "vnni" in self.features:
            return ("ui", "iu")
        return ("ii", "uu") if "dotprod" in self.features else ()

    @property
    def is_x86(self) -> bool:
        return self.name in ("avx512", "avx2")

    def machine(self, threads: int) -> Machine:
        return Machine(
            threads,
            self.vector_bytes,
            self.vector_registers,
            self.l1_bytes,
            self.l2_bytes,
            self.l3_bytes,
            byte_dots=self.byte_dots,
        )

    def _extended(self, feature: str) -> "Target":
        flag = _EXTENSIONS[self.name][feature].compiler_flag
        return replace(self, features=self.features | {feature}, flags=(*self.flags, flag))


@dataclass(frozen=True)
class _Extension:
    cpu_flag: str
    compiler_flag: str


# CPU flags are spelled as Linux spells them, which on x86 is also how compilers do.
_AVX2 = ("avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq")
_NEEDS = {"avx512": _AVX512, "avx2": _AVX2, "neon": ("asimd",), "portable": ()}

# Best first.
_BASELINES = {
    "avx512": Target("avx512", 64, 32, (*(f"-m{f}" for f in _AVX512), "-mprefer-vector-width=512")),
    "avx2": Target("avx2", 32, 16, tuple(f"-m{flag}" for flag in _AVX2)),
    "neon": Target("neon", 16, 32),
    "portable": Target("portable", 16, 16),
}
_EXTENSIONS = {
    "avx512": {"vnni": _Extension("avx512_vnni", "-mavx512vnni")},
    "avx2": {"vnni": _Extension("avx_vnni", "-mavxvnni")},
    "neon": {"dotprod": _Extension("asimddp", "-march=armv8.2-a+dotprod")},
    "portable": {},
}
_NAMES = (*_BASELINES, *(f"{name}+{f}" for name in _BASELINES for f in _EXTENSIONS[name]))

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
