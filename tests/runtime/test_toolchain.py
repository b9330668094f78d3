import ctypes
import os
import subprocess
from contextlib import nullcontext

import pytest

from tensoregg.errors import CompilerError
from tensoregg.runtime.jobs import Job, Overdue, run_jobs
from tensoregg.runtime.toolchain import Toolchain

THREADS = """
int threads(void) {
    int count = 0;
#pragma omp parallel num_threads(3) reduction(+ : count)
    count++;
    return count;
}
"""


@pytest.fixture
def script_as_compiler(tmp_path, monkeypatch):
    def install(text):
        path = tmp_path / "my compiler"
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))
        return Toolchain.find()

    return install


def test_units_link_into_one_library_with_the_arguments_in_cc(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"{Toolchain.find()} -DFIRST=40")
    units = ["int b(void); int a(void) { return FIRST + b(); }", "int b(void) { return SECOND; }"]
    output = tmp_path / "library.so"
    Toolchain.find().build(units, ["-DSECOND=2"], output, openmp=False)
    assert ctypes.CDLL(output).a() == 42
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.filterwarnings("error")
def test_openmp_gives_threads(tmp_path):
    try:
        Toolchain.find().build([THREADS], [], tmp_path / "library.so", openmp=True)
    except RuntimeWarning as warning:
        pytest.skip(str(warning))
    assert ctypes.CDLL(tmp_path / "library.so").threads() == 3


def test_a_compiler_without_openmp_warns_and_builds_a_serial_library(tmp_path, script_as_compiler):
    real = Toolchain.find()
    compiler = script_as_compiler(f'case "$*" in *-fopenmp*) exit 1;; esac; exec {real} "$@"')
    with pytest.warns(RuntimeWarning, match="no OpenMP.*libomp"):
        compiler.build([THREADS], [], tmp_path / "library.so", openmp=True)
    assert ctypes.CDLL(tmp_path / "library.so").threads() == 1


@pytest.mark.parametrize("setting", ["", "no-such-compiler", "no-such-compiler -O2", "'unclosed"])
def test_a_missing_compiler_is_named_with_a_remedy(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", setting)
    with pytest.raises(CompilerError, match=r"Install gcc or clang|Correct it") as raised:
        Toolchain.find()
    assert setting in str(raised.value)


@pytest.mark.parametrize("script", ["echo oops >&2; exit 1", "exit 0", "kill -9 $$"])
def test_a_broken_compiler_is_named_with_a_remedy(tmp_path, script_as_compiler, script):
    with pytest.raises(CompilerError, match=r"(?s)my compiler.*does not work.*Install gcc"):
        script_as_compiler(script).build([THREADS], [], tmp_path / "library.so", openmp=True)


def test_a_refused_flag_and_refused_code_are_told_apart(tmp_path):
    output = tmp_path / "library.so"
    with pytest.raises(CompilerError, match="does not accept `-mno-such-unit`"):
        Toolchain.find().build([THREADS], ["-mno-such-unit"], output, openmp=False)
    with pytest.raises(CompilerError, match=r"(?s)generated code.*nonsense"):
        Toolchain.find().build([THREADS, "nonsense x;"], [], output, openmp=False)


def test_a_full_disk_is_an_os_error_for_the_cache_to_handle(tmp_path, script_as_compiler):
    compiler = script_as_compiler("echo 'ld: No space left on device' >&2; exit 1")
    with pytest.raises(OSError, match="No space left"):
        compiler.build([THREADS], [], tmp_path / "library.so", openmp=False)


def test_identity_follows_the_compiler_without_running_it(script_as_compiler, monkeypatch):
    monkeypatch.delattr(subprocess, "Popen")
    first = script_as_compiler("exit 0").identity
    assert Toolchain.find().identity == first
    assert script_as_compiler("exit 0 # upgraded").identity != first


@pytest.mark.parametrize("load", [0, 20])
def test_a_deadline_is_longer_on_a_busy_machine(load, monkeypatch, tmp_path):
    monkeypatch.setattr(Job, "seconds", 0.25)
    monkeypatch.setattr(os, "getloadavg", lambda: (load * os.cpu_count(), 0, 0))
    job = Job(["sh", "-c", 'sleep 0.5; touch "$1"'], tmp_path / "output", "")
    with nullcontext() if load else pytest.raises(Overdue):
        assert run_jobs([job]) is None
