"""Threads, processes, forks, damage and long lives. tests/runtime holds the cache's own tests."""

import ctypes
import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.codegen.emit.support import header
from tensoregg.codegen.generate import generate
from tensoregg.ir import Graph, term
from tensoregg.machine.layout import Layout
from tensoregg.runtime.executable import Executable
from tensoregg.runtime.memory import allocate
from tensoregg.runtime.toolchain import Toolchain

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)
W = np.arange(36, dtype=np.float32).reshape(6, 6)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def layer(x):
    return x @ W + 1


def compile_and_check():
    np.testing.assert_allclose(tensoregg.compile(layer, X, rules=[])(X), layer(X), atol=1e-4)


def exit_codes(*tasks):
    children = [multiprocessing.get_context("fork").Process(target=task) for task in tasks]
    for child in children:
        child.start()
    for child in children:
        child.join(120)
        child.kill()
    return [child.exitcode for child in children]


def python(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, check=True, timeout=200, capture_output=True, text=True).stdout


def library(source, path, *, openmp=False):
    Toolchain.find().build([source], [], path, openmp=openmp)
    return path


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_eight_threads_are_inside_generated_code_at_once_each_with_its_own_arena(tmp_path):
    meet = """#include <unistd.h>
        void tensoregg_run(void *const *arguments, _Atomic int **weights, char *arena, int n) {
            _Atomic int *arrived = weights[0];
            ++*arrived;
            for (int waits = 0; *arrived < 8 && waits < 20000; waits++) usleep(1000);
            ((long *)arguments[0])[0] = *arrived, ((long *)arguments[0])[1] = (long)arena;
        }"""
    layout = Layout((term.TensorType(np.dtype(np.int64), (2,)),), (), 4, 64, 1)
    executable = Executable(library(meet, tmp_path / "meet.so"), layout, {}, [allocate(4)])
    with ThreadPoolExecutor(8) as pool:
        arrived, arenas = np.transpose([*pool.map(lambda _: executable()[0], range(8))])
    assert arrived.tolist() == [8] * 8
    assert len(set(arenas)) == 8


def test_a_team_halves_while_waiting_outweighs_its_work_and_then_recovers(tmp_path):
    clock = """#include <stdatomic.h>
        #include <stdint.h>
        #define INLINE static inline
        static int64_t clock;
        static int64_t nanoseconds(void) { return clock; }
    """
    call = """int call(int waited_ms, int worked_ms) {
        struct attendance team = call_team(8);
        team.gathered = clock += waited_ms * 1000000;
        team.finished = clock += worked_ms * 1000000;
        return review(&team), team.threads;
    }"""
    source = clock + header("kernel.h") + header("crowding.h") + call
    call = ctypes.CDLL(library(source, tmp_path / "crowding.so", openmp=True)).call
    assert [call(waited, 1) for waited in (0, 500, 0, 0, 0, 0)] == [8] * 6  # one accident
    assert [call(5, 1) for _ in range(6)] == [8, 8, 4, 2, 1, 1]
    assert [call(0, 300) for _ in range(2)] == [1, 8]


def test_eight_threads_that_make_a_first_call_compile_once(cache, monkeypatch):
    generated = []
    monkeypatch.setattr(
        "tensoregg.codegen.generate.generate",
        lambda *a, **k: generated.append(a) or generate(*a, **k),
    )
    jitted, inputs = tensoregg.jit(layer, rules=[]), [X + i for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose([*pool.map(jitted, inputs)], [*map(layer, inputs)], atol=1e-4)
    assert len(generated) == 1


def test_eight_processes_compiling_into_one_cache_leave_one_sound_entry(cache, monkeypatch):
    assert exit_codes(*[compile_and_check] * 8) == [0] * 8
    assert len([*cache.glob("*/*.so")]) == 1
    assert not [*cache.glob(".staging*")]
    monkeypatch.setattr("tensoregg.codegen.generate.generate", None)
    compile_and_check()


def test_a_process_killed_while_compiling_costs_only_time(cache):
    def killed():
        def build(self, sources, flags, output, **_):
            output.write_bytes(b"half a library")
            os.kill(os.getpid(), signal.SIGKILL)

        Toolchain.build = build
        compile_and_check()

    assert exit_codes(killed) == [-signal.SIGKILL]
    compile_and_check()


def test_damage_to_any_file_of_the_cache_costs_only_time(cache):
    alive = tensoregg.compile(layer, X, rules=[])
    for name in ("weights.bin", "found.bin", "*.so"):
        (file,) = cache.glob(f"*/{name}")
        damaged = bytearray(file.read_bytes())
        damaged[len(damaged) // 2] ^= 64
        file.unlink()
        file.write_bytes(damaged)
        compile_and_check()
        assert not file.exists() or file.read_bytes() != damaged
    shutil.rmtree(cache)
    np.testing.assert_allclose(alive(X), layer(X), atol=1e-4)
    alive.save(cache.with_name("alive.tegg"))


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.write_text("a file, in which not even root can make a folder")
    compile_and_check()


def test_a_child_compiles_although_another_thread_held_our_locks_at_the_fork():
    jitted, held, forked = tensoregg.jit(layer, rules=[]), threading.Event(), threading.Event()

    building = jitted._variants._building

    def hold():
        digesting = getattr(Graph.digest, "lock", threading.Lock())  # until Python 3.12
        with term._interning, building, digesting:
            held.set()
            forked.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hold)
        held.wait()
        codes = exit_codes(lambda: np.testing.assert_allclose(jitted(X), layer(X), atol=1e-4))
        forked.set()
    assert codes == [0]


FORK = """
import ctypes, os, signal, sys
if sys.argv[1] != "nobody":
    assert ctypes.CDLL(sys.argv[1]).team() == 2
if not os.fork():
    signal.alarm(100)
    import numpy as np, tensoregg
    x = np.ones((300, 300), np.float32)
    program = tensoregg.compile(np.matmul, x, x, rules=[], threads=2)
    before = len(os.listdir("/proc/self/task"))
    print(program(x, x).min(), len(os.listdir("/proc/self/task")) - before, flush=True)
    del program  # its idle threads live on
    import gc, time; gc.collect(); time.sleep(0.1)
    os._exit(0)
sys.exit(os.wait()[1] != 0)
"""


@reads_proc
def test_a_child_gives_up_its_threads_only_if_some_library_had_openmp_before_the_fork(tmp_path):
    source = (
        "int team(void) { _Atomic int n = 0;\n#pragma omp parallel num_threads(2)\nn++; return n; }"
    )
    torch_like = library(source, tmp_path / "team.so", openmp=True)
    assert python(FORK, torch_like).split()[0] == "300.0"
    assert python(FORK, "nobody").split() == ["300.0", "1"]


def footprint():
    """Python's live blocks, and the process's resident pages, mappings, files and threads."""
    gc.collect()
    sys._clear_type_cache()  # it keeps up to 4,096 names alive
    counts = [len([*Path("/proc/self", name).iterdir()]) for name in ("fd", "task")]
    mappings = Path("/proc/self/maps").read_text().count("\n")
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return np.array([sys.getallocatedblocks(), pages, mappings, *counts])


def assert_leaks_nothing(task, count):
    for i in range(100):  # fills the caches that have a bound
        task(count + i)
    before = footprint()
    for i in range(count):
        task(i)
    # Other tests' threads come and go, but a leak would grow with each repetition.
    assert (footprint() - before < [500, 4096, 20, 3, 3]).all(), (before, footprint())


@reads_proc
def test_100_000_calls_leak_nothing():
    at, table = np.zeros(2, int), np.ones((2, 16384), np.float32)
    program = tensoregg.compile(lambda at, x: (table[at], x + 1), at, X, rules=[])

    def task(i):
        try:
            program(at + 2 if i % 100 == 0 else at, X)
        except IndexError:
            assert i % 100 == 0

    assert_leaks_nothing(task, 100_000)


@reads_proc
def test_1000_compiles_leak_nothing(cache, monkeypatch):
    """Each has weights of its own, and so a library of its own: a copy of the first one's."""
    build, built = Toolchain.build, {}

    def build_once(self, sources, flags, output, **settings):
        if sources not in built:
            build(self, sources, flags, output, **settings)
            built[sources] = output.read_bytes()
        output.write_bytes(built[sources])

    def task(i):
        w = W[0] + i
        np.testing.assert_array_equal(
            tensoregg.compile(lambda x: x + w, X[0], rules=[])(X[0]), X[0] + w
        )

    monkeypatch.setattr(Toolchain, "build", build_once)
    assert_leaks_nothing(task, 1000)
    assert len([*cache.glob("*/*.so")]) > 1000


def test_a_result_or_an_arena_too_large_for_memory_is_a_memory_error():
    vast = 2**23, 2**23
    for function in (
        lambda x: np.broadcast_to(x, vast) + 1,
        lambda x: np.cumsum(np.broadcast_to(x, vast), 1)[-1, :: 2**22],
    ):
        program = tensoregg.compile(function, np.ones(1, np.float32), rules=[])
        with pytest.raises(MemoryError, match="could not allocate"):
            program(np.ones(1, np.float32))


def test_a_thread_compiles_after_the_main_one_has_ended():
    script = """
import threading, numpy as np, tensoregg
from tensoregg.codegen.emit import program
program.UNIT_CHARACTERS = 1  # several units
def serve():
    threading.main_thread().join()
    print(tensoregg.jit(lambda x: x.sum() * 31, rules=[])(np.ones(3)))
threading.Thread(target=serve).start()
"""
    assert python(script) == "93.0\n"


@pytest.mark.parametrize("module", ["tensoregg.codegen.emit.program", "importlib.readers"])
def test_a_fork_waits_for_a_late_import_in_another_thread(module):
    script = f"""
import faulthandler, os, sys, threading, time, numpy as np, tensoregg
importing = threading.Event()
class Slow:
    def find_spec(name, *_):
        if name == {module!r}:
            importing.set()
            time.sleep(0.3)
sys.meta_path.insert(0, Slow)
f = tensoregg.jit(lambda x: x.sum() * 37, rules=[])
threading.Thread(target=f, args=(np.ones({len(module)}),)).start()
assert importing.wait(20)
if not os.fork():
    faulthandler.dump_traceback_later(100, exit=True)
    print(f(np.ones((3, *[1] * {module.count(".")}))), flush=True)
    os._exit(0)
os.wait()
"""
    assert python(script) == "111.0\n"
