import os
import subprocess
import sys

import pytest

from tensoregg.runtime import cores
from tensoregg.runtime.toolchain import Toolchain

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and affinity are Linux's")

V1 = "cgroup", "3:cpu,cpuacct:/pod/app\n2:memory:/other\n"
V2 = "cgroup2", "0::/pod/app\n"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def big_host(tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "PROCESS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    for name in ("OMP_NUM_THREADS", "OMP_THREAD_LIMIT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("version", "root", "files", "expected"),
    [
        (V2, "/", {"pod/app/cpu.max": "250000 100000"}, 2),
        (V2, "/", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "300000 100000"}, 3),
        (V2, "/", {"pod/app/cpu.max": "max 100000", "pod/other/cpu.max": "1 100000"}, 64),
        (V2, "/elsewhere", {"cpu.max": "5000 100000"}, 1),
        (V1, "/", v1("pod/app", -1) | v1("pod", 400000) | v1("other", 1), 4),
        (V1, "/pod/app", v1(".", 500000), 5),
    ],
)
def test_the_tightest_quota_above_the_process_bounds_its_cores(
    big_host, tmp_path, version, root, files, expected
):
    mount, (kind, membership) = tmp_path / "mount", version
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{text}\n")
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(f"30 23 0:26 {root} {mount} rw shared:4 - {kind} none rw\n")
    assert cores.usable_cores() == expected


@pytest.mark.parametrize(
    ("setting", "threads"), [("3", 3), (" 4,2", 4), ("0", 64), ("", 64), ("many", 64)]
)
def test_threads_follow_omp_num_threads(big_host, monkeypatch, setting, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert cores.default_threads() == threads
    monkeypatch.setenv("OMP_THREAD_LIMIT", "2")
    assert cores.default_threads() == 2


def test_binding_the_first_thread_takes_no_cores_away(tmp_path):
    source = "#include <omp.h>\nint threads(void) { return omp_get_max_threads(); }"
    Toolchain.find().build([source], [], tmp_path / "bound.so", openmp=True)
    script = """import ctypes, sys
from tensoregg.runtime.cores import usable_cores
ctypes.CDLL(sys.argv[1]).threads()
print(usable_cores())"""
    command = [sys.executable, "-c", script, tmp_path / "bound.so"]
    printed = subprocess.check_output(command, env=os.environ | {"OMP_PROC_BIND": "true"})
    assert int(printed) == cores.usable_cores()
