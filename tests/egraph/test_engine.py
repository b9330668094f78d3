"""The process that hosts egglog, as a user's process meets it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tensoregg.egraph.engine import Engine, Insert
from tensoregg.errors import Error

PRELUDE = """
import os, signal, sys, threading
from tensoregg.egraph import Limits
from tests.egraph.support import *
x = tensor("x", 8, 8)
"""


def python(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script],
        cwd=Path(__file__).parents[2],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_rows_go_in_and_come_back():
    with Engine(60) as engine:
        steps = ["(relation R (i64 i64))", Insert("R", [(1, 2), (3, 4)]), "(print-function R 9)"]
        assert engine.run(steps) == [(1, 2), (3, 4)]


def test_a_refused_command_and_a_dead_process_are_errors():
    with Engine(60) as engine:
        with pytest.raises(Error, match="egglog process failed"):
            engine.run(["(no_such_function 1)"])
        engine._process.kill()
        with pytest.raises(Error, match="ended with status"):
            engine.run(["(relation R (i64))"])


def test_a_process_that_nobody_stops_ends_at_its_deadline():
    with Engine(1) as engine:
        assert engine._start().wait(60) == -signal.SIGALRM


def test_a_child_forked_after_an_optimization_can_optimize():
    script = """
import egglog
optimized(x * 1, [drop_unit_factor])
if os.fork() == 0:
    signal.alarm(60)
    os._exit(0 if optimized(x * 1, [drop_unit_factor]).graph.outputs == (x,) else 1)
print(os.wait()[1])
"""
    assert python(script) == "0\n"


def test_ctrl_c_ends_saturation_and_leaves_no_process():
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    endless = Limits(nodes=10**9, iterations=10**9)
    optimized(tensor("n", dtype="int64") + 1, [count_up], limits=endless)
except KeyboardInterrupt:
    try:
        os.wait()
    except ChildProcessError:
        print("interrupted, and alone")
"""
    assert python(script) == "interrupted, and alone\n"


def test_with_no_choice_to_make_no_solver_is_imported():
    script = """
optimized(x * 1, [])
optimized(x * 1, [drop_unit_factor])
print({"egglog", "highspy", "networkx"} & set(sys.modules))
"""
    assert python(script) == "set()\n"


def test_the_result_is_the_same_in_every_process():
    script = """
product = x
for i in range(7):
    product = product @ tensor(f"m{i}", 8, 8) * 1
rules = [bracket_left, bracket_right, drop_unit_factor]
result = optimized(product, rules, limits=Limits(nodes=40))
print(result.explain(), result.explain().draw("egraph").dot)
"""
    first = python(script, PYTHONHASHSEED="1")
    assert "node limit" in first
    assert python(script, PYTHONHASHSEED="2", RAYON_NUM_THREADS="4") == first
