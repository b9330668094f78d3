"""What a traced function reads from around it is never stale, and what it stores is stored."""

import abc
import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import itertools
import json
import math
import operator
import os
import queue
import threading
import types
import weakref
from typing import NamedTuple

import numpy
import numpy as np
import pytest

from tensoregg.errors import UnsupportedError
from tests.frontend.numpy import helpers
from tests.frontend.numpy.support import Interpreted, assert_like_numpy, assert_same

X = np.linspace(-1, 1, 6)


def assert_follows(function, *changes, args=(X,)):
    """The traced function agrees with the plain one, at first and after each change."""
    traced = Interpreted(function)
    for change in (lambda: None, *changes):
        change()
        assert_same(traced(*args), function(*args))
    return traced


def test_a_helper_modules_globals_are_never_stale(monkeypatch):
    monkeypatch.setattr(helpers, "TAPS", helpers.TAPS.copy())
    assert_follows(
        lambda x: helpers.smoothed(x) + helpers.GAIN,
        lambda: helpers.TAPS.fill(3),
        lambda: monkeypatch.setattr(helpers, "TAPS", np.arange(4, dtype=np.float32)),
        lambda: monkeypatch.setattr(helpers, "GAIN", -1),
        lambda: monkeypatch.setattr(helpers, "exp", np.tanh),
        lambda: monkeypatch.setattr(helpers, "smoothed", lambda x: x * 3),
    )


def test_a_captured_array_is_an_input_until_python_needs_its_values():
    weights, order = np.ones(6), np.array([2, 3])
    traced = assert_follows(
        lambda x: (weights * x).reshape(*order) * np.linalg.pinv(np.diag(order))[0, 0],
        lambda: weights.fill(2),
        lambda: np.copyto(order, [3, 2]),
    )
    assert len(traced.graphs) == 2


def test_a_function_can_write_to_a_captured_array():
    total = np.zeros(6)
    traced = Interpreted(lambda x: np.add(total, x, out=total))
    assert traced(X) is traced(X) is total
    assert_same(total, 2 * X)


class Settings(dict):
    __getattr__ = dict.__getitem__


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


@pytest.mark.parametrize(
    ("config", "store"),
    [
        (types.SimpleNamespace(rate=0.5), setattr),
        (Slotted(0.5), setattr),
        (type("Config", (), {"rate": 0.5}), setattr),
        (type("Config", (), {"rate": 0.5})(), setattr),
        pytest.param(Settings(rate=0.5), operator.setitem, id="dict"),
    ],
)
def test_a_captured_attribute_is_never_stale_and_stops_recompiling(config, store):
    changes = [
        functools.partial(store, config, "rate", rate) for rate in (0.1, 0.2, 0.3, 0.4, -0.0)
    ]
    assert len(assert_follows(lambda x: x * config.rate, *changes).graphs) <= 3


def test_captured_containers_are_never_stale():
    layers, table, names = [np.ones(6)], dict.fromkeys(range(40), 1), {"a"}
    assert_follows(
        lambda x: sum(w * x for w in layers) + table[7] + len([0] + layers) + ("b" in names),  # noqa: RUF005
        lambda: layers.append(np.arange(6)),
        lambda: table.update({7: 1.5}),
        lambda: names.add("b"),
        lambda: layers.reverse(),
    )


def test_defaults_and_decorated_helpers_are_never_stale():
    offset = np.zeros(6)

    @functools.cache
    def window(n):
        return np.hanning(n)

    @np.errstate(all="ignore")
    def f(x, shift=offset, *, scale=offset):
        return functools.partial(np.add, shift)(x) * scale * window(len(x))

    assert_follows(f, lambda: offset.fill(2))


def test_a_changing_float_makes_no_new_trace():
    def f(x, dt):
        step = min(dt, 0.5) ** 2 / 3 + math.sqrt(abs(dt)) + float(np.exp(dt))
        return x * step if dt > 0 else -x, round(dt, 1), math.floor(dt), np.float32(dt)

    traced = Interpreted(f)
    for dt in (0.1, 0.7, 3.0, -1.0, -2.5):
        assert_like_numpy(f, X.astype(np.float32), dt, traced=traced)
    assert len(traced.graphs) == 2  # one for each side of the branch


def test_a_number_whose_value_is_needed_specialises():
    def f(x, span):
        return x[: int(np.ceil(span))], np.arange(0, span, 0.5), f"{span:.1f}"

    traced = Interpreted(f)
    for span in (2.0, 3.5, np.float32(1.5), 2.0, 4, 5):
        assert_like_numpy(f, X, span, traced=traced)


def test_a_changing_integer_stops_recompiling_unless_it_shapes_something():
    def f(x, step, n):
        return (x * 0.9**step + x[step % 6] + np.roll(x, step))[:n], step + 1, 2**step

    traced = Interpreted(f)
    for step in (1, 2, 3, 70):
        assert_like_numpy(f, X, step, 3, traced=traced)
    assert len(traced.graphs) == 2
    assert_like_numpy(f, X, 4, 5, traced=traced)


def test_what_worked_with_one_integer_works_with_the_next():
    def f(x, k):
        return x[x > 0][k], pow(k, 3, 5), "ab" * k, [x, -x, x][k], json.dumps(k)

    traced = Interpreted(f)
    for k in range(3):
        assert_like_numpy(f, X, k, traced=traced)


def test_a_moving_window_and_a_changing_list_stop_recompiling():
    def f(x, i, ids):
        x[..., i : i + 2] += x[0, ids].sum()
        return x[1, i : i + 2] * 2

    traced, rng = Interpreted(f), np.random.default_rng(0)
    for i in range(5):
        assert_like_numpy(f, np.stack([X, -X]), i, rng.integers(0, 6, 20).tolist(), traced=traced)
    assert len(traced.graphs) == 2
    for i in (5, 9, -3, -1):
        assert_like_numpy(f, np.stack([X, -X]), i, [1], traced=traced)


def test_a_captured_mask_selects_an_array_like_any_other():
    mask = X > 0

    def f(x):
        picked = x[mask]
        picked[0] = len(picked)
        return picked * np.arange(picked.size)

    assert_follows(f, lambda: mask.fill(True))


def test_pythons_own_arithmetic_errors_are_raised_at_the_call_that_has_them():
    traced = Interpreted(lambda x, dt: x * (1 / dt))
    traced(X, 0.5)
    with pytest.raises(ZeroDivisionError):
        traced(X, 0.0)


class Layer(abc.ABC):
    floor = 0.0

    def __init__(self, weights):
        self.weights = weights

    @abc.abstractmethod
    def activation(self, y): ...

    @property
    def width(self):
        return len(self.weights)

    @staticmethod
    def blank(n):
        return np.zeros(n)

    @classmethod
    def of_width(cls, n):
        return cls(np.ones(n))

    def __call__(self, x):
        y = self.blank(self.width)
        y[:] = self.weights * x
        return self.activation(y)


class Rectifier(Layer):
    def activation(self, y):
        return np.maximum(y, self.floor)

    def __call__(self, x):
        return super().__call__(x) + isinstance(self, Layer) + (type(self) is Rectifier)

    @functools.cached_property
    def norm(self):
        return np.linalg.norm(self.weights)


def test_methods_and_classes_are_traced(monkeypatch):
    layer = Rectifier(np.arange(6.0))
    changes = [lambda: layer.weights.fill(-1), lambda: monkeypatch.setattr(Layer, "floor", 0.25)]
    assert_follows(layer, *changes)
    assert_follows(layer.__call__, lambda: setattr(layer, "floor", 1))
    assert_follows(lambda x: Rectifier.of_width(6)(x) * Rectifier(x).norm)


class Adam:
    def __init__(self, n):
        self.t, self.m, self.losses = 0, np.zeros(n), []

    def step(self, params, gradient):
        self.t += 1
        if not hasattr(self, "v"):
            self.v = np.zeros_like(gradient)
        self.m = 0.9 * self.m + 0.1 * gradient
        self.v += gradient**2
        params["w"] = params["w"] - self.m / (1 - 0.9**self.t) / np.sqrt(self.v)
        params.pop("stale", None)
        self.losses.append(float(gradient @ gradient))


def test_what_a_method_stores_is_stored_at_each_call():
    ours, theirs = ((Adam(6), {"w": np.ones(6), "stale": 1}) for _ in range(2))
    traced = Interpreted(Adam.step)
    for step in range(6):
        traced(*ours, X + step)
        Adam.step(*theirs, X + step)
        assert_same((vars(ours[0]), ours[1]), (vars(theirs[0]), theirs[1]))
    assert len(traced.graphs) == 2


def test_nonlocal_variables_are_assigned_at_each_call():
    calls, last = 0, None

    def f(x):
        nonlocal calls, last
        calls += 1
        last = x * calls

    traced = Interpreted(f)
    for _ in range(3):
        traced(X)
    assert_same((calls, last), (3, X * 3))


def test_two_arguments_that_become_one_object_are_noticed():
    def f(a, b):
        a["x"] = a["x"] + 1
        return b["x"]

    traced, state = Interpreted(f), {"x": X}
    traced({"x": X}, {"x": X})
    assert_same(traced(state, state), X + 1)


@dataclasses.dataclass(frozen=True)
class State:
    position: np.ndarray
    time: float = 0.0
    tags: tuple = ()

    def moved(self, by):
        return dataclasses.replace(self, position=self.position + by, time=self.time + 1)


class Pair(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def width(self):
        return self.high - self.low


class Mode(enum.Enum):
    UP, DOWN = 1, 2


def test_nested_records_go_in_and_come_out():
    def f(state, pair, *rest, mode=Mode.UP, **named):
        match state:
            case State(position=position, tags=("a",)) if mode is Mode.UP:
                total = position + sum(rest) + named["extra"]["deep"][0]
        made = collections.OrderedDict(pair=pair._replace(low=total), new=Pair(total, None))
        counts = collections.defaultdict(list)
        counts["widths"].append(pair.width())
        return state.moved(total), made, counts, dataclasses.asdict(state), mode, "done", np.int32

    extra = {"deep": [X * 3]}
    assert_like_numpy(f, State(X, 0.5, ("a",)), Pair(X, X * X), X, 2.0, extra=extra)


def test_a_class_may_be_defined_inside_and_a_librarys_object_is_never_stale():
    curve = np.poly1d([1.0, 2.0])

    def f(x):
        class Local:
            shift = X

        return curve(x) + Local.shift, x == None  # noqa: E711

    assert_follows(f, lambda: operator.setitem(curve, 0, 5.0))


def test_a_new_lambda_at_each_call_makes_no_new_trace():
    traced = Interpreted(lambda x, g: 1 - x * x if g is np.tanh else g(x))
    for k in (np.ones(6), np.arange(6.0)):
        assert_same(traced(X, lambda x, k=k: x * k), X * k)
    assert len(traced.graphs) == 1
    assert_same(traced(X, np.tanh), 1 - X * X)


def test_builtins_and_math_take_traced_values():
    def f(x):
        import numpy.linalg
        from numpy import float32

        peak, n = float(x.max()), int((x > 0).sum())
        scalars = max(x.std(), 1e-8), min(peak, 2.0), math.log(peak), math.ceil(peak), round(peak)
        folds = sum(x), max(x), any(x > 2), all(v < 2 for v in x), abs(x[0]), divmod(n, 2)
        kinds = isinstance(x, np.ndarray), type(x) is np.ndarray, isinstance(peak, float)
        dtypes = x.dtype == float, x.dtype == np.float64, np.finfo(float32).eps, np.dtype(int)
        with contextlib.suppress(ValueError):
            x.reshape(5)
        return scalars, folds, kinds, dtypes, float32(x) * peak, numpy.linalg.norm(copy.copy(x))

    assert_like_numpy(f, X)


def test_anything_of_numpys_works_on_known_arrays():
    def f(x):
        grid = numpy.mgrid[0:2, 0:3][1].ravel()
        spectrum = np.abs(np.fft.fft(grid))
        spectrum[np.nonzero(spectrum < 1)] = np.polyfit([0, 1], [1, 3], 1)[0]
        steps = np.vectorize(lambda v: 1 if v > 1 else 0)(grid)
        steps[0] = x.argmax()
        return x[grid > 0] if grid[1] else x, x * spectrum + steps

    assert_like_numpy(f, X)


def test_an_attribute_that_a_class_gains_hides_that_of_its_base():
    class Base:
        rate = 1.0

    class Derived(Base):
        pass

    model = Derived()
    assert_follows(lambda x: x * model.rate, lambda: setattr(Derived, "rate", 2.0))


def test_a_bound_method_follows_its_object():
    recent, line = collections.deque([1.0]), np.polynomial.Polynomial([1.0, 2.0])
    item, degree = recent.__getitem__, line.degree
    assert_follows(
        lambda x: x * item(0) + degree(),
        lambda: recent.appendleft(3.0),
        lambda: setattr(line, "coef", np.ones(4)),
    )


def test_what_functools_wraps_is_never_stale():
    rate = [1.0]

    @functools.singledispatch
    def scaled(x):
        return x

    scaled.register(np.ndarray, lambda x: x * rate[0])

    class Model:
        shifted = functools.partialmethod(lambda self, by, x: x + by * rate[0], 3)

    model, doubled = Model(), functools.wraps(scaled)(lambda x: 2 * scaled(x))
    assert_follows(lambda x: model.shifted(doubled(x)), lambda: rate.insert(0, 2.0))


def test_a_row_of_a_structured_array_is_never_stale():
    table = np.ones(2, [("rate", "f8")])
    row = table[0]
    assert_follows(lambda x: x * row["rate"], lambda: table.fill((3,)))


def test_globals_can_be_searched(monkeypatch):
    assert_follows(
        lambda x: x * globals().get("OPTIONAL", 5.0) + ("OPTIONAL" in globals()),
        lambda: monkeypatch.setitem(globals(), "OPTIONAL", 2.0),
    )


class Registered(type):
    pass


class Settings(metaclass=Registered):
    rate = 1.0


@pytest.mark.parametrize(
    ("holder", "read"),
    [
        (Settings, operator.attrgetter("rate")),
        (Settings(), operator.attrgetter("rate")),
        (threading.local(), lambda local: getattr(local, "rate", 1.0)),
        (contextvars.ContextVar("rate", default=1.0), operator.methodcaller("get")),
        (weakref.ref(X), operator.call),
        ({"rate": 1.0}.values(), sum),
        (itertools.count().__next__, operator.call),
        (queue.Queue().qsize, operator.call),
        (os.urandom, lambda draw: draw(1)[0]),
    ],
)
def test_what_could_go_stale_unseen_is_refused(holder, read):
    with pytest.raises(UnsupportedError, match=r"cannot follow|only once"):
        Interpreted(lambda x: x * read(holder))(X)
