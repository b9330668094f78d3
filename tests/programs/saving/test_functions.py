"""A loaded function is called as the function was. The oracle is the function, run by NumPy."""

import collections
import copy
import dataclasses
import enum
import math
import pickle

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from tensoregg.frontend.numpy import paths
from tests.programs.saving.support import assert_alike, reloaded

pytestmark = pytest.mark.usefixtures("interpreted")

Pair = collections.namedtuple("Pair", "low high")
Mode = enum.Enum("Mode", "SUM MAX")
TABLE, SETTINGS = np.arange(4.0), {"rate": 0.5}


@dataclasses.dataclass
class Layer:
    w: np.ndarray
    gain: float = 2.0

    def apply(self, x):
        return x @ self.w * self.gain


def array(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def relax(u, dt):
    u[1:-1] += dt * (u[2:] - u[:-2])
    return u, u[::-2]


def advance(state, layer, log):
    state["u"] = layer.apply(state.pop("v"))
    layer.w = layer.w * 0.5
    log.append(state["u"].sum())


CASES = {
    "nested": (
        lambda p, x: {"y": [x @ w + b for w, b in p["layers"]], "n": (x.shape, "text", None)},
        lambda s: ({"layers": [(array(4, 4, seed=s), array(4, seed=s + 1))]}, array(2, 4, seed=s)),
    ),
    "arithmetic on numbers": (
        lambda x, dt: (x * (dt / 2 + math.sqrt(dt)) ** 2, max(dt, 1.0), float(x.sum()), x.max()),
        lambda s: (array(4, seed=s), 0.25 + s),
    ),
    "numpy scalar": (lambda x, a: x * a, lambda s: (array(4, seed=s), np.float64(s + 2))),
    "captured": (lambda x: (x * TABLE * SETTINGS["rate"], TABLE), lambda s: (array(4, seed=s),)),
    "written": (relax, lambda s: (array(7, seed=s), 0.1 * (s + 1))),
    "stored": (advance, lambda s: ({"v": array(4, seed=s)}, Layer(array(4, 4), 1.0 + s), [])),
    "records": (
        lambda pair: (Pair(pair.high, -pair.low), Layer(pair.low), collections.OrderedDict(a=pair)),
        lambda s: (Pair(array(3, seed=s), array(3, seed=s + 1)),),
    ),
    "settings": (
        lambda x, axes, mode, dtype, f, part: f(x[part].sum(axes) * mode.value).astype(dtype),
        lambda s: (array(3, 4, seed=s), (0,), Mode.MAX, np.float32, np.tanh, slice(1, None)),
    ),
    "variadic": (
        lambda x, *more: x + sum(more),
        lambda s: [array(3, seed=s + i) for i in range(3)],
    ),
    "no arrays": (lambda: np.arange(3), lambda s: ()),
}


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_function_returns_and_stores_what_numpy_does(case, tmp_path):
    function, arguments = CASES[case]
    loaded = reloaded(tensoregg.compile(function, *arguments(0)), tmp_path)
    ours, theirs = arguments(1), arguments(1)
    assert_alike(loaded(*ours), function(*theirs))
    assert_alike(ours, theirs)


@pytest.mark.parametrize("case", ["nested", "arithmetic on numbers", "records", "written"])
def test_a_loaded_function_runs_on_its_samples_by_name(case, tmp_path):
    function, arguments = CASES[case]
    program = tensoregg.compile(function, *arguments(0))
    loaded = reloaded(program, tmp_path)
    assert_alike(loaded.run(loaded.sample_inputs()), program.run(program.sample_inputs()))
    assert (
        paths.named_outputs(function(*arguments(0))).keys()
        == loaded.run(loaded.sample_inputs()).keys()
    )


def test_arguments_go_by_position_by_name_or_by_default(tmp_path):
    def affine(x, scale=2.0, *, shift=1, **rest):
        return x * scale + shift + rest["z"]

    x = array(3)
    loaded = reloaded(tensoregg.compile(affine, x, scale=3.0, z=-x), tmp_path)
    for args, kwargs in [((x, 4.0), {}), ((), {"scale": 5.0, "x": x}), ((x,), {"shift": 1})]:
        assert_alike(loaded(*args, z=2 * x, **kwargs), affine(*args, z=2 * x, **kwargs))
    with pytest.raises(ArgumentError, match=r"has the arguments.*shift.*saved for \(x, scale, z\)"):
        loaded(x, shift=2, z=x)
    with pytest.raises(ArgumentError, match="takes 2 argument"):
        loaded(x, 1.0, 1)


def test_a_call_that_was_never_traced_is_refused_by_name_and_changes_nothing(tmp_path):
    def shift(state, n):
        state["u"][:] = state["u"] * len(range(n)) + state["v"]

    u, v = array(4), array(4, seed=1)
    program = tensoregg.compile(shift, {"u": u.copy(), "v": v}, 1)
    program({"u": u.copy(), "v": v}, 2)
    loaded, frozen = reloaded(program, tmp_path), np.broadcast_to(u, 4)
    for n in (1, 2):
        loaded(state := {"u": u.copy(), "v": v}, n)
        assert_alike(state["u"], u * n + v)
    for state, n, error, message in [
        ({"u": u, "v": v}, 3, ArgumentError, "n is 3, but the program was saved for"),
        ({"u": u, "v": v[1:]}, 1, ShapeError, r"state\['v'\] has shape \(3,\)"),
        ({"u": u, "v": v.astype("f4")}, 1, DTypeError, r"state\['v'\] has dtype float32"),
        ({"u": u}, 1, ArgumentError, "keys of state"),
        ([u, v], 1, ArgumentError, "type of state is 'list'"),
        ({"u": u, "v": u[::-1]}, 1, ArgumentError, "overlap"),
        ({"u": frozen, "v": v}, 1, ArgumentError, r"state\['u'\].flags.writeable is False"),
    ]:
        with pytest.raises(error, match=message):
            loaded(state, n)
    assert_alike(u, array(4))


def test_an_integer_that_has_varied_may_be_any(tmp_path):
    x = array(20)
    program = tensoregg.compile(lambda x, i: x[i : i + 3] * 2.0**i, x, 1)
    program(x, 2)
    assert_alike(reloaded(program, tmp_path)(x, 7), x[7:10] * 128)


def test_one_example_given_twice_does_not_tie_the_arguments_together(tmp_path):
    x, y = array(3), array(3, seed=1)
    assert_alike(
        reloaded(tensoregg.compile(lambda a, b: a - 2 * b, x, x), tmp_path)(x, y), x - 2 * y
    )


def test_a_captured_number_is_saved_as_it_is_then(tmp_path):
    settings, x = {"rate": 2}, array(3)
    program = tensoregg.compile(lambda x: x * settings["rate"], x)
    settings["rate"] = 3
    loaded = reloaded(program, tmp_path)
    settings["rate"] = 4
    assert_alike(loaded(x), x * 3)


def test_a_check_still_raises_numpys_error(tmp_path):
    loaded = reloaded(
        tensoregg.compile(lambda x, w: np.average(x, weights=w), array(3), np.ones(3)), tmp_path
    )
    with pytest.raises(ZeroDivisionError):
        loaded(array(3), np.zeros(3))


def test_what_cannot_be_stored_is_refused_by_name(tmp_path):
    history, x = [], array(3)
    for function, args, message in [
        (lambda x: history.append(x.sum()), (x,), "changes a global or captured variable"),
        (lambda x, act: act(x), (x, lambda x: -x), "argument 'act' is or holds a function"),
        (lambda x: (x, {1, 2}), (x,), "returns or stores a set"),
    ]:
        with pytest.raises(UnsupportedError, match=message):
            tensoregg.compile(function, *args).save(tmp_path / "f.tegg")
    assert not history
    assert not [*tmp_path.iterdir()]


def test_a_pickled_program_keeps_its_classes_and_the_options_that_were_chosen(monkeypatch):
    x = array(3)
    left, chosen = (tensoregg.compile(lambda x: Layer(-x), x, threads=n) for n in (None, 3))
    monkeypatch.setattr("tensoregg.driver.options.default_threads", lambda: 5)
    left, chosen = pickle.loads(pickle.dumps([left, chosen]))
    assert [program._compiled().options.threads for program in (left, chosen)] == [5, 3]
    assert type(left(x)) is Layer
    assert_alike(copy.deepcopy(chosen)(x), Layer(-x))
