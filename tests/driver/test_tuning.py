"""Tuning, with the clock replaced by a judge whose taste is known."""

from unittest import mock

import numpy as np
import pytest

import tensoregg
from tensoregg.driver import tuning
from tensoregg.errors import ArgumentError
from tensoregg.machine.target import Target

RNG = np.random.default_rng(0)
A, B, V = (RNG.standard_normal(shape, np.float32) for shape in [(24, 32), (32, 32), (32, 20)])


def chain(a, b, v):
    return (a @ b) @ v


def judged(seconds):
    return mock.patch.object(tuning, "_turn", side_effect=lambda program, _: seconds(program))


def test_the_fastest_extraction_is_kept_described_and_remembered():
    assert "regroup_products" in tensoregg.optimize(chain, A.repeat(2, 0), B, V).report.rules
    arguments = chain, A.repeat(2, 0), B, V
    with judged(lambda program: 2.0 if "regroup_products" in program.found.rules else 1.0):
        program = tensoregg.compile(*arguments, tune=True)
    np.testing.assert_allclose(program(*arguments[1:]), chain(*arguments[1:]), atol=1e-3)
    assert program.c_source == tensoregg.compile(*arguments, rules=[]).c_source
    assert "regroup_products" not in program.explain()
    with judged(pytest.fail):
        assert tensoregg.compile(*arguments, tune=True).c_source == program.c_source
        assert not tensoregg.optimize(*arguments, tune=True).report.rules


def test_tuned_tiles_are_what_is_saved_and_exported(tmp_path):
    a, b = (RNG.standard_normal(shape, np.float32) for shape in [(60, 16), (16, 64)])
    with judged(lambda program: program.options.target.vector_registers):
        program = tensoregg.compile(np.matmul, a, b, tune=True)
    plain = tensoregg.compile(np.matmul, a, b)
    assert program.c_source != plain.c_source
    np.testing.assert_allclose(program(a, b), a @ b, atol=1e-4)
    program.save(tmp_path / "tuned.tegg")
    assert tensoregg.load(tmp_path / "tuned.tegg").c_source == program.c_source
    program.export(tmp_path / "c")
    exported = "".join(path.read_text() for path in (tmp_path / "c").glob("*.c"))
    tuned_lines = set(program.c_source.splitlines()) - set(plain.c_source.splitlines())
    assert all(line in exported for line in tuned_lines)


def test_candidates_with_the_same_c_are_not_timed():
    with judged(pytest.fail):
        negated = tensoregg.jit(lambda x: -x, tune=True)
        np.testing.assert_array_equal(negated(A), -A)


@pytest.mark.parametrize(
    ("times", "wins"),
    [([0.9] * 17 + [9.0] * 4, True), ([0.99] * 21, False), ([0.1] * 12 + [1.1] * 9, False)],
)
def test_a_challenger_must_win_clearly_and_often(times, wins):
    turns = iter(times)
    with judged(lambda program: next(turns) if program == "challenger" else 1.0):
        assert tuning._beats("challenger", "champion", []) is wins


def test_whatever_the_real_clock_chooses_is_right():
    program = tensoregg.compile(chain, A, B, V, tune=True, threads=1)
    np.testing.assert_allclose(program(A, B, V), chain(A, B, V), atol=1e-3)


def test_what_cannot_be_tuned_is_refused():
    with pytest.raises(ArgumentError, match="True or False"):
        tensoregg.jit(tune="yes")
    with pytest.raises(ArgumentError, match="cannot run"):
        tensoregg.jit(tune=True, target="avx2" if Target.host().name == "neon" else "neon")
