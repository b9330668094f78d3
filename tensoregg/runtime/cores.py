"""How many cores this process may use, and how many threads it has been asked to."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROCESS = Path("/proc/self")
_OPENMP_RUNTIMES = ("libgomp.so.1", "libomp.so.5", "libomp.so", "libiomp5.so")
_BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def default_threads() -> int:
    """`OMP_NUM_THREADS`, whose first number is for the outermost team, or else the cores."""
    threads = _setting("OMP_NUM_THREADS") or usable_cores()
    return min(threads, _setting("OMP_THREAD_LIMIT") or threads)


def usable_cores() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    # A container sees every core of its host, and threads beyond its quota only wait.
    return min([max([len(os.sched_getaffinity(0)), *_cores_before_binding()]), *_quotas()])


def _setting(name: str) -> int | None:
    """OpenMP ignores a value that is no positive number, and so do we."""
    first = os.environ.get(name, "").partition(",")[0].strip()
    return int(first) if first.isdecimal() else None


def _cores_before_binding() -> Iterator[int]:
    """OpenMP may have bound this thread to one core. It remembers how many there were."""
    if any(map(os.environ.get, _BINDING_VARIABLES)):
        for name in _OPENMP_RUNTIMES:
            with suppress(OSError):
                yield ctypes.CDLL(name, os.RTLD_NOLOAD).omp_get_num_procs()


def _quotas() -> Iterator[int]:
    """In whole cores. Version 2 keeps a quota in one file, and version 1 in two."""
    for group in _control_groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # the other version, or a quota of "max"
                quota, period = map(int, " ".join((group / n).read_text() for n in names).split())
                if quota > 0:
                    yield max(1, quota // period)


def _control_groups() -> Iterator[Path]:
    """The folder of each group that rations this process's time: its own, and those above."""
    try:
        memberships, mounts = (
            os.fsdecode((PROCESS / name).read_bytes()).splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        kind = "cgroup" if controllers else "cgroup2"
        for fields in (line.split() for line in mounts if f" - {kind} " in line):
            # A container mounts only its own part of the tree, which may not hold its name.
            root, mount = fields[3], Path(fields[4])
            inner = Path(group).relative_to(root) if Path(group).is_relative_to(root) else Path()
            yield from (mount / level for level in (inner, *inner.parents))
