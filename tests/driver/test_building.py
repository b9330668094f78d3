"""Programs get built with compilers that are old, slow, reckless or gone."""

import os
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import pipeline
from tensoregg.errors import CompilerError
from tensoregg.machine.target import Target
from tensoregg.runtime.cache import Cache
from tensoregg.runtime.toolchain import Toolchain

X = np.linspace(-1, 1, 24 * 40, dtype=np.float32).reshape(24, 40)


def gram(x):
    return x @ x.T + 1


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def compiler_that(tmp_path, monkeypatch):
    def install(first):
        path = tmp_path / "compiler"
        path.write_text(f'#!/bin/sh\n{first}\nexec {Toolchain.find()} "$@"\n')
        path.chmod(0o700)
        monkeypatch.setenv("CC", str(path))

    return install


@pytest.mark.skipif(not Target.host().in_use, reason="this CPU has no optional extension")
def test_an_extension_that_the_compiler_lacks_is_left_out_unless_it_was_named(compiler_that):
    host = Target.host()
    (extension,) = host.in_use
    compiler_that(f'case "$*" in *{extension.compiler_flag}*) exit 1;; esac')
    a = (X * 100).astype(np.int8)

    def product(a):
        return a.astype(np.int32) @ a.T.astype(np.int32)

    np.testing.assert_array_equal(tensoregg.jit(product)(a), product(a))
    with pytest.raises(CompilerError, match="does not accept"):
        tensoregg.compile(product, a, target=f"{host.name}+{extension.name}")


def test_a_stalled_compiler_is_stopped_and_given_plainer_kernels(
    compiler_that, monkeypatch, tmp_path
):
    monkeypatch.setattr("tensoregg.runtime.jobs.Job.seconds", property(seconds_by_level))
    compiler_that(f'case "$*" in *-O1*) ;; *) sleep 600 & echo $! > {tmp_path}/child; wait;; esac')
    with pytest.warns(RuntimeWarning, match="did not finish.*plainer"):
        program = tensoregg.compile(gram, X, target="portable")
    np.testing.assert_allclose(program(X), gram(X), atol=1e-4)
    status = Path("/proc", (tmp_path / "child").read_text().strip(), "stat")
    assert not status.exists() or ") Z " in status.read_text()


def seconds_by_level(job):
    return 100 if "-O1" in job.command else 0.5


def test_a_kernel_that_stalls_the_compiler_twice_is_named(compiler_that, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CC_SECONDS", "0")
    compiler_that("sleep 600")
    with pytest.raises(CompilerError, match=r"(?s)plainest.*kernel \w+_\d:.*float32\["):
        tensoregg.compile(gram, X, target="portable")


def test_flags_in_cc_leave_the_threads_subnormals_alone(monkeypatch):
    monkeypatch.setenv("CC", f"{Toolchain.find()} -funsafe-math-optimizations")
    tiny = np.array([7], np.uint32).view(np.float32)
    doubled = tensoregg.compile(lambda x: x + x, tiny, rules=[])(tiny)
    assert doubled.view(np.uint32) == (tiny + tiny).view(np.uint32) == 14


def test_a_cached_program_needs_no_compiler(monkeypatch, tmp_path):
    tensoregg.compile(gram, X).save(tmp_path / "gram.tegg")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", os.devnull)
    for program in tensoregg.load(tmp_path / "gram.tegg"), tensoregg.compile(gram, X):
        np.testing.assert_allclose(program(X), gram(X), atol=1e-4)
    with pytest.raises(CompilerError, match="no C compiler"):
        tensoregg.compile(lambda x: -x, X)


def test_a_search_that_the_clock_cut_short_is_made_again(monkeypatch):
    searches, optimize = [], pipeline.optimize
    monkeypatch.setattr(pipeline, "optimize", lambda *a: searches.append(a) or optimize(*a))
    for _ in range(2):
        program = tensoregg.compile(gram, X, limits=tensoregg.Limits(seconds=1e-9))
    assert len(searches) == 2
    np.testing.assert_allclose(program(X), gram(X), atol=1e-4)


def test_a_relative_xdg_cache_home_is_ignored(monkeypatch):
    monkeypatch.delenv("TENSOREGG_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert "relative" not in Cache.default().folder.parts


def layers(x):
    return np.tanh(np.cumsum(np.exp(x @ x.T / 40), 0) @ x).T @ x


@pytest.mark.parametrize("refused", ["nothing", "-fopenmp"])
def test_kernels_go_to_the_compiler_before_all_are_written(
    refused, compiler_that, monkeypatch, tmp_path, recwarn
):
    monkeypatch.setattr("tensoregg.codegen.emit.program.UNIT_CHARACTERS", 3000)
    monkeypatch.setattr("tensoregg.codegen.emit.program.LONG_ENTRY_CHARACTERS", 0)
    monkeypatch.setattr("tensoregg.codegen.generate.threads_of", lambda _: 2)
    compiler_that(f'case "$*" in *{refused}*) exit 1;; esac; echo "$*" >> {tmp_path}/log')
    program = tensoregg.compile(layers, X, target="portable", rules=[], threads=2)
    np.testing.assert_allclose(program(X), layers(X), atol=1e-4)
    first = (tmp_path / "log").read_text().splitlines()[0]
    assert " -c " in first and "-fopenmp" not in first
    assert any("no OpenMP" in str(x.message) for x in recwarn) == (refused == "-fopenmp")


def test_a_program_with_other_weights_is_only_linked(compiler_that, monkeypatch, tmp_path):
    monkeypatch.setattr("tensoregg.codegen.emit.program.UNIT_CHARACTERS", 3000)
    compiler_that(f'echo "$*" >> {tmp_path}/log')
    compiles = []
    for w in np.random.default_rng(0).standard_normal((2, 40, 40), "f4") / 9:
        (tmp_path / "log").write_text("")
        program = tensoregg.compile(lambda x, w=w: layers(x @ w), X, target="portable", rules=[])
        np.testing.assert_allclose(program(X), layers(X @ w), rtol=1e-4, atol=1e-4)
        compiles.append((tmp_path / "log").read_text().count(" -c "))
    assert compiles[0] > 1 and compiles[1] == 0
