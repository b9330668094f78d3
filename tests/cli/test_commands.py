import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.cli.commands import COMMANDS
from tensoregg.cli.parser import parser

RULES = """
from tensoregg.rules import DEFAULT, Axes, Tensor, exp, rule

@rule(numerics="exact")
def twice_negated(x: Tensor):
    return -(-x), x

@rule(numerics="rounding")
def wishful(x: Tensor, axes: Axes):
    return exp(x).sum(axes), exp(x.sum(axes))
"""


def expected():
    return np.maximum(np.load("x.npy"), 0) ** 2


@pytest.mark.parametrize("given", ["x.npy", "x=other.npy", "other.npy", "all.npz"])
def test_a_model_runs_on_arrays_from_files(command, given):
    np.save("other.npy", np.load("x.npy"))
    np.savez("all.npz", x=np.load("x.npy"))
    assert "y: float32[3, 4]" in command(f"run model.onnx -i {given} -o y.npy").out
    np.testing.assert_array_equal(np.load("y.npy"), expected())


def test_a_function_takes_arrays_and_settings_and_its_prints_stay_out_of_the_json(command):
    result = command("run layers.py:scaled -i x.npy -i target=x.npy --set axis=1 --json")
    values = result.json["outputs"]["output0"]["values"]
    np.testing.assert_allclose(values, (np.load("x.npy") ** 2).sum(1), rtol=1e-6)
    assert "noise" in result.err


def test_an_audit_reports_the_errors(command):
    assert "about as accurate" in command("run model.onnx -i x.npy --audit").out
    record = command("run model.onnx -i x.npy --audit --json").json["audit"]
    assert 0 < record["errors"][0]["compiled"] < 1e-7
    assert not record["loses_digits"]


def test_json_spells_what_is_not_finite(command):
    np.save("x.npy", np.tile(np.float32([np.nan, np.inf, -1, 2]), (3, 1)))
    outputs = command("run model.onnx -i x.npy --json").json["outputs"]
    assert outputs["y"]["values"][0] == ["nan", "inf", 0, 4]


@pytest.mark.parametrize("shape", ["x=3x4", "batch=3", "x=3,4"])
def test_a_shape_or_a_named_dimension_closes_a_model(command, shape):
    record = command(f"compile model.onnx --shape {shape} --json").json
    assert record["inputs"] == {"x": "float32[3, 4]"}


def test_a_saved_program_serves_every_command(command):
    assert command("compile model.onnx --shape batch=3 -o saved.tegg").status == 0
    Path("model.onnx").unlink()
    command("run saved.tegg -i x.npy -o out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], expected())
    assert "Before:" in command("explain saved.tegg").out
    assert command("explain saved.tegg --html page.html").status == 0
    assert command("bench saved.tegg --seconds 0 --json").json["calls"] >= 5
    assert "saved program" in command("run saved.tegg --tune").err


def test_a_model_saved_with_open_shapes_takes_them_from_its_inputs(command):
    tensoregg.compile("model.onnx").save("open.tegg")
    assert command("run open.tegg -i x.npy -o y.npy").status == 0
    np.testing.assert_array_equal(np.load("y.npy"), expected())


def test_a_functions_axes_can_be_left_open(command):
    arrays = "--shape x=9x4 --shape target=9x4 --open x=0 --open target=0"
    assert command(f"compile layers.py:scaled {arrays} -o f.tegg").status == 0
    assert command("run f.tegg -i x=x.npy -i target=x.npy -o y.npy").status == 0
    np.testing.assert_allclose(np.load("y.npy"), (np.load("x.npy") ** 2).sum(0), rtol=1e-6)


def test_a_saved_function_keeps_its_settings(command):
    command("compile layers.py:scaled --shape x=3x4 --shape target=3x4 --set axis=1 -o f.tegg")
    outputs = command("run f.tegg -i x=x.npy -i target=x.npy --json").json["outputs"]
    assert outputs["output0"]["shape"] == [3]
    assert command("bench f.tegg -i x=x.npy --seconds 0").status == 0


def test_c_is_exported_for_another_cpu(command):
    result = command("compile model.onnx --shape batch=3 --target neon --export out --name net")
    assert result.status == 0 and "neon" in result.out
    assert {"net.h", "Makefile"} <= {path.name for path in Path("out").iterdir()}


def test_bench_times_calls_and_kernels(command):
    record = command("bench model.onnx --shape batch=3 --seconds 0 --profile --json").json
    assert 0 < record["min_seconds"] <= record["median_seconds"] <= record["p90_seconds"]
    assert [kernel["flops"] for kernel in record["profile"]["kernels"]] == [24]


def test_explain_tells_of_a_users_rule_among_the_rules_chosen(command):
    Path("mine.py").write_text(RULES + "\ndef f(x):\n    return -(-x)\n")
    line = "explain mine.py:f --shape x=8:int32 --rules mine.py:twice_negated"
    assert command(f"{line} --without identities --json").json["rules"] == {"twice_negated": 1}
    assert command(f"{line} --without * --json").json["rules"] == {}
    assert "twice_negated matched" in command(f"{line} --rule twice_negated").out


def test_check_shows_a_counterexample_and_fails(command):
    Path("mine.py").write_text(RULES)
    result = command("check mine.py --matches 20")
    assert result.status == 1 and "the replacement gives" in result.out
    verdicts = command("check mine.py --matches 20 --json").json["rules"]
    assert {v["rule"]: v["holds"] for v in verdicts} == {"twice_negated": True, "wishful": False}
    assert command("check mine.py:twice_negated --matches 20").status == 0


def test_clearing_the_cache_removes_only_its_entries(command, monkeypatch):
    monkeypatch.setenv("TENSOREGG_CACHE", "cache")
    assert command("cache --json").json["entries"] == 0
    command("compile model.onnx --shape batch=3")
    Path("cache/notes.txt").write_text("the user's")
    held = command("cache --json").json
    assert held["entries"] and command("cache --clear --json").json["bytes"] == held["bytes"]
    assert [path.name for path in Path("cache").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("frobnicate", "invalid choice"),
        ("run", "required: program"),
        ("run absent.onnx", "absent.onnx: No such file"),
        ("run .", "Is a directory"),
        ("run x.npy", "ONNX"),
        ("run model.onnx", "--random"),
        ("run model.onnx --shape x=3xx4", "not of the form"),
        ("run model.onnx --shape x=3x5", "does not fit"),
        ("run model.onnx --shape z=3x4", "'z'"),
        ("run model.onnx --shape x=3x4:int32", "dtypes"),
        ("run model.onnx --shape x=3x4", "--random"),
        ("run model.onnx --shape x=2x4 -i x.npy", "disagrees"),
        ("run model.onnx -i z=x.npy", "no input 'z'"),
        ("run model.onnx -i x.npy -i x=x.npy", "twice"),
        ("run model.onnx -i layers.py", "neither an .npy"),
        ("run model.onnx -i x=absent.npy", "absent.npy: No such file"),
        ("run model.onnx -i x.npy -o y.txt", "End it in"),
        ("run model.onnx -i x.npy -o absent/y.npy", "no folder"),
        ("run model.onnx -i x.npy --threads 0", "threads"),
        ("run model.onnx -i x.npy --target z80", "no target"),
        ("run model.onnx -i x.npy --without winogard", "winograd"),
        ("compile model.onnx -o model.onnx", "the program itself"),
        ("bench model.onnx --seconds nan", "seconds"),
        ("run layers.py", "layers.py:scaled"),
        ("run layers.py:np", "not a function"),
        ("run absent.py:f", "No such file"),
        ("run layers.py:scaled --shape x=3", "'target'"),
        ("run layers.py:scaled --shape x=3:real", "no dtype"),
        ("run layers.py:broken --shape x=3 --open x=1", "with an axis 1"),
        ("run layers.py:broken --shape x=3 --open x", "not of the form"),
        ("run model.onnx --open x=0", "for a function"),
        ("run layers.py:broken --shape x=3", "layers.py:10: KeyError"),
        ("run layers.py:unsupported --shape x=3x3", "line 13"),
        ("check layers.py", "defines no rule"),
        ("check layers.py:scaled", "not a rule"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, complaint):
    result = command(line)
    (message,) = (line for line in result.err.splitlines() if "noise" not in line)
    assert (result.status, result.out) == (2, "")
    assert message.startswith("tensoregg: error: ") and complaint in message


@pytest.mark.parametrize("text", ["def f(:", "import absent", "raise SystemExit(0)"])
def test_a_file_that_cannot_be_imported_is_blamed_by_line(command, text):
    Path("faulty.py").write_text(f"\n{text}")
    result = command("run faulty.py:f")
    assert result.status == 2 and "faulty.py:2: " in result.err


class Unpickled:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_an_array_of_objects_is_never_unpickled(command, save):
    with Path("objects").open("wb") as file:
        save(file, np.array([Unpickled()]))
    assert "Python objects" in command("run model.onnx -i objects").err
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_a_truncated_array_file_is_refused(command, save):
    save(whole := io.BytesIO(), np.load("x.npy"))
    for length in range(0, whole.tell() - 1, 13):
        Path("cut").write_bytes(whole.getvalue()[:length])
        assert command("run model.onnx -i cut").status == 2


def test_progress_is_shown_on_a_terminal_and_erased(command, monkeypatch):
    Path("mine.py").write_text(RULES)
    assert command("check mine.py:twice_negated --matches 1").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    shown = command("check mine.py:twice_negated --matches 1").err
    assert "checking twice_negated" in shown and shown.endswith("\r\x1b[K")


def test_the_manuals_command_lines_parse():
    manual = (Path(__file__).parents[2] / "docs/reference/cli.md").read_text()
    lines = re.findall(r"^tensoregg (.*)", manual, re.MULTILINE)
    assert {parser().parse_args(line.split()).command for line in lines} == COMMANDS.keys()


def test_the_module_is_the_command_and_its_help_loads_no_compiler():
    arguments = [sys.executable, "-X", "importtime", "-m", "tensoregg", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "explain" in done.stdout and "numpy" in imported
    assert not imported & {"onnx", "egglog", "highspy", "tensoregg.codegen.generate"}


def test_a_script_saved_as_utf16_is_named_with_the_cause(command):
    Path("rules.py").write_text(RULES, encoding="utf-16")
    result = command("check rules.py")
    assert result.status == 2
    assert "rules.py" in result.err and "UTF-16" in result.err
