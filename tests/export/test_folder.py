import math
import re
import subprocess

import numpy as np
import pytest

import tensoregg
from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import Toolchain
from tests.export.support import make, run
from tests.programs.saving.support import model

RNG = np.random.default_rng(0)
TABLE, W = RNG.standard_normal((10, 96), np.float32), RNG.standard_normal((96, 200), np.float32)
# Compiling for a CPU of another kind starts no C compiler.
FOREIGN = "avx2" if Target.named("neon").runs_here else "neon"

MAIN = r"""
#include <stdio.h>
#include "embed/embed.h"
#include "twice/twice.h"

int main(void) {
    static int64_t at[64];
    static float y[64 * 200], z[64 * 200];
    embed_instance *first, *second;
    twice_instance *twice;
    if (embed_open("twice/twice.weights", &first) != EMBED_BAD_WEIGHTS || first) return 1;
    if (embed_open("embed/embed.weights", &first) || embed_share(first, &second)) return 2;
    if (twice_open("twice/twice.weights", &twice)) return 3;
    for (int i = 0; i < 64; i++) at[i] = i % 20 - 10;
    if (embed_run(second, at, y) || twice_run(twice, y, z)) return 4;
    fwrite(z, sizeof z, 1, stdout);
    for (at[5] = -11; at[5] <= 10; at[5] += 21) {
        const embed_status status = embed_run(first, at, y);
        if (status != EMBED_OUT_OF_RANGE) return 5;
        fprintf(stderr, "%s\n", embed_message(first, status));
    }
    embed_close(second), embed_close(first), twice_close(twice);
}
"""


def test_two_exports_build_and_run_from_one_c_main(tmp_path):
    embed = tensoregg.compile(lambda at: np.tanh(TABLE[at] @ W), np.zeros(64, int), target=FOREIGN)
    twice = tensoregg.compile("z[N] = y[N] * 2", y=np.zeros(64 * 200, np.float32), target=FOREIGN)
    embed.export(tmp_path / "embed", name="embed", target=Target.host().name, threads=2)
    twice.export(tmp_path / "twice", name="twice", target="portable", threads=1)
    for name in ("embed", "twice"):
        make(tmp_path / name, f"lib{name}.a", "CFLAGS=-Wall -Werror")
    (tmp_path / "main.c").write_text(MAIN)
    link = ["main.c", "embed/libembed.a", "twice/libtwice.a", "-fopenmp", "-lm", "-o", "main"]
    subprocess.run([*Toolchain.find().command, *link], cwd=tmp_path, check=True)
    done = subprocess.run([tmp_path / "main"], cwd=tmp_path, capture_output=True, check=True)
    expected = 2 * np.tanh(TABLE[np.arange(64) % 20 - 10] @ W)
    np.testing.assert_allclose(np.frombuffer(done.stdout, "f4"), expected.ravel(), atol=1e-4)
    assert done.stderr.decode().splitlines() == [
        f"index {index} is out of range for an axis of extent 10" for index in (-11, 10)
    ]


def test_a_functions_numbers_stores_and_checks_become_c(tmp_path):
    def step(u, weights, dt, steps):
        for _ in range(steps if dt > 0 else 0):
            u[1:] += math.sqrt(dt / 2) * u[:-1]
        return {"mean": np.average(u, weights=weights)}

    u, weights = np.arange(5.0), np.ones(5)
    tensoregg.compile(step, u, weights, 0.1, 2, target=FOREIGN).export(tmp_path, target="portable")
    declared = re.search(r"model_run\((.*?)\);", (tmp_path / "model.h").read_text(), re.DOTALL)[1]
    assert re.findall(r"double \*?\w+", declared)[:4] == [
        *["double *in_u", "double *in_weights", "double in_dt", "double *out_mean"]
    ]
    make(tmp_path)
    like = [np.float64(0), u[1:]]
    assert "(dt > 0)" in run(tmp_path, [u, weights, -0.5], like)
    assert "sum to zero" in run(tmp_path, [u, 0 * weights, 0.5], like)
    mean, changed = run(tmp_path, [u, weights, 0.5], like)
    np.testing.assert_allclose([mean, *changed], [step(u, weights, 0.5, 2)["mean"], *u[1:]])


def test_a_models_names_stay_text_and_its_assumptions_are_checked(tmp_path):
    source = model("g (float[6] x, int64[2] s) => (float[a, b, c] y) { y = Unsqueeze(x, s) }")
    source.graph.input[1].name = source.graph.node[0].input[1] = '*/ "%n??/\n#error é\\'
    program, x = tensoregg.compile(source, target=FOREIGN), np.arange(6, dtype=np.float32)
    with pytest.raises(tensoregg.Error, match="not compiled yet"):
        program.export(tmp_path)
    with pytest.raises(tensoregg.UnsupportedError, match=f"cannot run target '{FOREIGN}'"):
        program(x, [0, 2])
    program.export(tmp_path, target="portable")
    make(tmp_path)
    np.testing.assert_array_equal(run(tmp_path, [x, [0, 2]], [x]), [x])
    assert "is not [0 2]" in run(tmp_path, [x, [0, 1]], [x])


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    program = tensoregg.compile(lambda x, a: x * math.lgamma(a), W, 2.5, target=FOREIGN)
    with pytest.raises(tensoregg.UnsupportedError, match=r"Python computes math.lgamma\(a\)"):
        program.export(tmp_path)
    with pytest.raises(tensoregg.Error, match="name must be a C identifier"):
        tensoregg.compile(np.negative, W, target=FOREIGN).export(tmp_path, name="../up")
    assert not [*tmp_path.iterdir()]


def test_min_and_max_treat_a_nan_as_python_does(tmp_path):
    def clipped(x, rate):
        return x * max(0.5, rate) + min(2.0, rate)

    x = np.arange(4.0)
    tensoregg.compile(clipped, x, 1.0, target=FOREIGN).export(tmp_path, target="portable")
    make(tmp_path)
    for rate in (0.25, 3.0, math.nan):
        np.testing.assert_array_equal(run(tmp_path, [x, rate], [x])[0], clipped(x, rate))


def test_a_functions_arithmetic_and_guards_on_open_sizes_are_exported(tmp_path):
    def f(x, scale):
        return x.reshape(-1, 2).sum(1) * (scale / len(x) ** 0.5), x[x > 0]

    program = tensoregg.compile(f, np.ones(6), 2.0, shapes={"x": ("n",)}, target=FOREIGN)
    program.export(tmp_path, target="portable")
    make(tmp_path)
    x = np.random.default_rng(0).standard_normal(10)
    for got, want in zip(run(tmp_path, [x, 3.0], f(x, 3.0), sizes=[10]), f(x, 3.0), strict=True):
        np.testing.assert_allclose(got, want)
    assert isinstance(run(tmp_path, [x[:9], 3.0], f(x, 3.0), sizes=[9]), str)


def test_open_sizes_are_arguments_and_outputs_report_theirs(tmp_path):
    text = """g (float[n, 3] x, float[m, 3] past, int64[1] at) => (both, places, row) {
        both = Concat <axis = 0> (past, x)
        peak = ArgMax <axis = 0> (x)
        zeroed = Relu(both)
        places = NonZero(zeroed)
        row = Gather(peak, at)
    }"""
    tensoregg.compile(model(text), target=FOREIGN).export(tmp_path, target="portable")
    make(tmp_path)
    for n, m in (1, 0), (5, 40):
        x, past = (np.random.default_rng(k).standard_normal((k, 3), np.float32) for k in (n, m))
        both = np.concatenate([past, x])
        wanted = [both, np.array(np.nonzero(both > 0)), x.argmax(0)[None]]
        for got, want in zip(
            run(tmp_path, [x, past, [0]], wanted, sizes=[n, m]), wanted, strict=True
        ):
            np.testing.assert_array_equal(got, want)
    assert "index 1 is out of range" in run(tmp_path, [x, past, [1]], wanted, sizes=[n, m])
    assert "n must lie in [1, " in run(tmp_path, [x[:0], past, [0]], wanted, sizes=[0, m])
    assert "must have 48 bytes" in run(tmp_path, [x, past, [0]], wanted, sizes=[4, m])


def test_sizes_for_which_a_function_branches_otherwise_are_refused_before_any_kernel(tmp_path):
    def f(x, y):
        return x[1:] * 2 if len(x) % 2 and len(y) > len(x) else y

    shapes = {"x": ("n",), "y": ("m",)}
    program = tensoregg.compile(f, np.ones(3), np.ones(5), shapes=shapes, target=FOREIGN)
    program.export(tmp_path, target="portable")
    assert 'must meet "m >= n + 1"' in (tmp_path / "model.h").read_text()
    assert "check0" not in (tmp_path / "model.c").read_text()
    make(tmp_path)

    def result(n, m):
        return run(tmp_path, [np.arange(n) / 1, np.ones(m)], [np.ones(n - 1)], sizes=[n, m])

    assert result(5, 6)[0].tolist() == [2, 4, 6, 8]
    assert "m >= n + 1 is needed" in result(5, 5)
    assert "n != 2*(n div 2) is needed" in result(4, 6)
