"""Whatever Python asks of a stand-in, it answers as NumPy would, or refuses at the user's line."""

import collections.abc
import contextlib
import copy
import datetime
import enum
import fractions
import functools
import hashlib
import importlib
import io
import json
import logging
import math
import numbers
import pickle
import struct
import sys
import textwrap
import types
import typing
import warnings

import numpy as np
import pytest
import scipy.sparse
from scipy.stats import qmc

import tensoregg
from tensoregg.frontend.numpy.capture import library
from tests.frontend.numpy.support import Interpreted, assert_like_numpy

X = np.array([-1.0, 0.0, 2.0, 3.0])
LABELS = np.array(["cat", "dog", "cat", "bird"])
GAPS = np.array([1, None, 2, None], object)
LOG = logging.getLogger(__name__)


def kinds_of(x, rate):
    return x, x[x > 0], x.sum(), x.argmax(), float(x.sum()), int(x[2]), rate, x.shape[0], np.ones(2)


def assert_refused(function, *args, saying=""):
    with pytest.raises(
        tensoregg.UnsupportedError, match=rf"(?s){saying}.*test_stand_ins.py\", line"
    ):
        Interpreted(function)(*(args or [X]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x[LABELS == "cat"], x * (LABELS != "cat"), "dog" in LABELS, "cow" in LABELS),
        lambda x: (LABELS < "cow", LABELS + "s", LABELS[0] == LABELS, GAPS == None),  # noqa: E711
        lambda x: (x == "a", x != None, x == b"a", x == object(), x[x > 0] == "a"),  # noqa: E711
        lambda x: (x == LABELS, LABELS != x[:, None], x.sum() == LABELS),  # noqa: SIM300
        lambda x: (x.sum() == "a", float(x.sum()) != "a", float(x[1]) == [0.0], "a" in x),
        lambda x: (np.arange(3) == fractions.Fraction(1), np.arange(3) * fractions.Fraction(1, 2)),
        lambda x: ([1, 2] * np.int64(2), 2.0 * np.ones(1), np.arange(2) * [3, 4]),
        lambda x: (str(np.arange(3)), repr(np.arange(3)), f"{np.ones(2)}", bytes(np.arange(2))),
        lambda x: (str(LABELS), pickle.loads(pickle.dumps(np.arange(3)))),
        lambda x: (np.allclose(x, x) is True, bool(x[0] > 0) is not False, x.any() is True),
        lambda x: (x.dtype.type is np.float64, x.__class__ is np.ndarray, type(x) is np.ndarray),
        lambda x: (copy.copy(x[x > 0]), copy.deepcopy(x.sum()), np.ndarray.sum(x)),
        lambda x: (np.sin.__name__, np.mean.__module__, np.mean.__doc__, "sin" in dir(np)),
        lambda x: (issubclass(type(x.sum()), np.floating), issubclass(bool, numbers.Integral)),
        lambda x: ([f.__name__ for f in (max, sum, len)], x == enum.Enum("Mode", "A").A),
        lambda x: np.ndarray((2, 3), order="F", dtype=np.int8).strides,
        lambda x: (
            np.matrix([[1.0, 2], [3, 4]]).sum() + (np.eye(2) * np.matrix([[1, 2], [3, 4]]))[0, 1]
        ),
    ],
)
def test_a_question_gets_numpys_answer(function):
    assert_like_numpy(function, X)


@pytest.mark.parametrize(
    "name",
    [
        *("shape", "dtype", "__len__", "__iter__", "__array__", "__index__", "__getitem__", "base"),
        *("is_integer", "value", "name", "mask", "count", "term", "layout", "__dict__"),
    ],
)
def test_a_stand_in_has_the_attributes_of_what_it_stands_for(name):
    assert_like_numpy(lambda x, rate: [hasattr(y, name) for y in kinds_of(x, rate)], X, 0.5)


def test_a_stand_in_is_an_instance_of_what_the_real_value_is():
    abc = collections.abc
    kinds = abc.Iterable, abc.Sized, abc.Hashable, numbers.Real, typing.SupportsIndex, np.ndarray

    def f(x, rate):
        return [(isinstance(y, kind), dir(y)) for y in kinds_of(x, rate) for kind in kinds]

    assert_like_numpy(f, X, 0.5)


def test_a_class_shows_its_own_members_and_bases():
    class Base:
        __slots__ = ("size",)

    class Settings(Base):
        gain, name = 2.0, "soft"

        def describe(self):
            pass

    def f(x):
        gains = [v for v in vars(Settings).values() if isinstance(v, float)]
        lineage = [cls.__name__ for cls in (*Settings.__mro__, *Base.__bases__)]
        return x * sum(gains), lineage, Base.__slots__, Settings.__bases__[0] is Base

    assert_like_numpy(f, X)
    Settings.gain = 3.0
    assert_like_numpy(f, X)
    assert_refused(lambda x: Base.__subclasses__())


def test_a_match_finds_true_and_false():
    def f(x, rate):
        match rate > 0, len(x):
            case True, _:
                return x
        return -x

    traced = Interpreted(f)
    for rate in (1.0, -1.0):
        assert_like_numpy(f, X, rate, traced=traced)
    assert_refused(lambda x: f(x, float(x[0])))


def test_a_masked_view_does_not_miss_a_write():
    def f(x):
        total = np.zeros(4)
        masked = np.ma.array(total)
        total += x
        return masked.sum()

    assert_refused(f, saying="MaskedArray")


def test_the_tracers_own_attributes_are_not_found():
    def f(x, rate):
        with contextlib.suppress(AttributeError):
            rate = rate.value
        with contextlib.suppress(AttributeError):
            return x[x > 0].mask
        with contextlib.suppress(TypeError):
            return hash(x)
        return getattr(x, "layout", x) * getattr(rate, "value", rate)

    traced = Interpreted(f)
    for rate in (0.5, 1.5):
        assert_like_numpy(f, X, rate, traced=traced)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: {"3.0": 1}.get(str(x[3]), 0),
        lambda x: {"3.0": 1}.get(f"{x[3]}", 0),
        lambda x: "nan" in repr(x),
        lambda x: "%s" % x[x > 0],  # noqa: UP031
        lambda x: np.log(len(str([x.sum()]))),
        lambda x: max(x, key=str),
        lambda x: x == fractions.Fraction(2),
        lambda x: x.sum() == fractions.Fraction(4),
        lambda x: x == collections.deque([1, 2, 3, 4]),
        lambda x: [0] * int(x[2]),
        lambda x: [0] * x.argmax(),
        lambda x: x.sum().is_integer(),
        lambda x: x.flags.owndata,
        lambda x: pickle.dumps(x),
        lambda x: json.dumps([float(x[0])]),
        lambda x: math.modf(x[0]),
        lambda x: x + np.ma.masked_less(np.arange(4.0), 1),
        lambda x: np.ma.masked_less(np.arange(4.0), 1) + x,
        lambda x: np.concatenate([x, np.ma.masked_less(np.arange(4.0), 1)]),
        lambda x: x.reshape(2, 2) * np.matrix([[1.0, 2], [3, 4]]),
    ],
)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_question_that_only_the_data_can_answer_is_refused(function):
    assert_refused(function)


def test_a_traced_value_can_be_printed_logged_and_raised(capsys, caplog):
    def f(x):
        print("sum", x.sum(), f"{x.max():.2f}", [x[x > 0]], ", ".join(str(y) for y in x[:1]))
        LOG.warning("least %s", x.min())
        LOG.debug(f"all {x}")
        if x.ndim > 1:
            raise ValueError(f"{x} has too many axes")
        return x

    Interpreted(f)(X)
    assert "[<traced float64[?]>]" in capsys.readouterr().out
    assert "least <traced float64[]>" in caplog.text
    with pytest.raises(ValueError, match="too many axes"):
        Interpreted(f)(X[None])


def test_text_may_wait_in_variables_that_only_messages_read(capsys):
    def f(x):
        line = f"sum {x.sum()}"
        for i in range(2):
            line += f", item {x[i]}"
        if x.ndim == 1:
            whole = "{} of {}".format(line.upper(), str(x))  # noqa: UP032
            print(whole)
        return x

    def g(x):
        line = f"{x[3]}"
        print(line)
        key = line + ""
        return {"3.0": 1}.get(key, 0)

    def h(x):
        shown = key = f"{x[3]}"
        print(shown)
        return len(key)

    assert_like_numpy(f, X)
    assert "SUM <TRACED FLOAT64[]>, ITEM" in capsys.readouterr().out
    assert_refused(g)
    assert_refused(h)


def say(message, level=1):
    if level > 0:
        sys.stderr.write(f"[{level}] {message}\n")


def test_text_may_go_through_helpers_that_only_log_it(capsys):
    def say_all(*parts):
        say(" ".join(parts))

    def f(x):
        line = f"least {x.min()}"
        say(line)
        for _ in range(2):
            say_all("sum", str(x.sum()))
        return x

    assert_like_numpy(f, X)
    assert "[1] sum <traced float64[]>" in capsys.readouterr().err


def test_text_may_be_dressed_on_its_way_into_a_message(capsys):
    def green(text):
        return f"\033[32m{text}\033[0m"

    def f(x):
        print(green(f"sum {x.sum()}"))
        LOG.info(textwrap.shorten(f"x = {x}", 60))
        return x

    assert_like_numpy(f, X)
    assert "[32msum <traced float64[]>" in capsys.readouterr().out


def test_text_that_a_helper_does_more_with_is_refused():
    def say_and_count(message):
        print(message)
        return len(message)

    def same(text):
        return text

    assert_refused(lambda x: say_and_count(f"{x[0]}"))
    assert_refused(lambda x: len(same(f"{x[0]}")))
    assert_refused(lambda x: say("", len(f"{x[0]}")))
    assert_refused(lambda x: say(message="", level=len(f"{x[0]}")))


def test_text_that_comes_back_out_of_a_message_is_refused():
    def shadowing(message, say=len):
        return say(message)

    def rendered(message):
        print(message, file=(buffer := io.StringIO()))
        return buffer.getvalue()

    def fail(message):
        raise ValueError(message)

    def caught(x):
        try:
            fail(f"{x[0]}")
        except ValueError as error:
            return len(str(error))

    def rebound(x):
        act = say
        text = f"{x[0]}"
        act = shadowing
        return act(text)

    def noted(x):
        say((seen := {}).setdefault(str(x[0]), 1))
        return "1.0" in seen

    def named(x):
        print(text := f"{x[0]}")
        return len(text)

    for helper in shadowing, rendered:
        assert_refused(lambda x, helper=helper: helper(f"{x[0]}"))
    for function in caught, rebound, noted, named, rendered:
        assert_refused(function)


def test_a_message_that_a_method_named_log_keeps_is_refused():
    class History:
        def log(self, message):
            self.last = message

    def f(x, history):
        history.log(f"loss {x.sum()}")

    with pytest.raises(tensoregg.UnsupportedError, match="keeps a message"):
        Interpreted(f)(X, History())


def test_text_that_is_kept_on_the_way_to_a_message_is_refused():
    history = []

    def extended(x):
        alias = history
        alias += [f"loss {x.sum()}"]

    def counted(x):
        outcome = history.append(str(x.argmax()))
        print(outcome)

    assert_refused(extended)
    assert_refused(counted)


class Offset:
    def __radd__(self, other):
        return other + 2


class Deferred(Offset):
    __array_ufunc__ = None


class Preferred(Offset):
    __array_priority__ = 10


def test_an_operator_is_left_to_the_other_operand_where_numpy_leaves_it():
    assert_like_numpy(lambda x: (x + Deferred(), x[x > 1] + Deferred(), x + Preferred()), X)
    assert_like_numpy(lambda x: float(x.sum()) + Offset(), X)
    assert_refused(lambda x: x + Offset())


def test_a_file_that_numpy_loads_is_read_at_each_call(tmp_path):
    def f(x):
        with np.load(tmp_path / "all.npz") as archive:
            total = sum(archive[name] for name in archive.files)
        with (tmp_path / "w.npy").open("rb") as binary, (tmp_path / "b.txt").open() as text:
            total = total * np.load(binary) - np.loadtxt(text)
        return x * np.load(tmp_path / "w.npy") + np.loadtxt(f"{tmp_path}/b.txt") + total

    traced = Interpreted(f)
    for k in (1, 2):
        np.save(tmp_path / "w.npy", X + k)
        np.savetxt(tmp_path / "b.txt", X * k)
        np.savez(tmp_path / "all.npz", *[X] * k)
        assert_like_numpy(f, X, traced=traced)


def test_a_file_that_cannot_be_read_again_is_refused(tmp_path):
    def second_record(x):
        with (tmp_path / "w.npy").open("rb") as file:
            return x + np.load(file) + np.load(file)

    with (tmp_path / "w.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, -X)
    assert_refused(second_record, saying="by its path")
    with (tmp_path / "w.npy").open("rb") as stream:
        assert_refused(lambda x: x + np.load(stream), saying="by its path")
        assert stream.tell() == 0
    assert_refused(caught_by_except(lambda x: np.load(tmp_path / "later.npy")), saying="try again")


def test_a_file_may_hold_objects(tmp_path):
    np.savez(path := tmp_path / "model.npz", w=X, config={"layers": 2})
    assert_like_numpy(lambda x: x * np.load(path, allow_pickle=True)["w"], X)


def test_a_file_that_the_function_rewrites_is_refused(tmp_path):
    def f(x):
        for text in "5", "70":
            (tmp_path / "scratch.txt").write_text(text)
            x = x + np.loadtxt(tmp_path / "scratch.txt")
        return x

    assert_refused(f, saying="changes or removes the file")


def test_a_sparse_matrix_of_scipys_is_refused():
    matrix = scipy.sparse.eye_array(4, format="csr")
    assert_refused(lambda x: x @ matrix)


def without_source(text):
    names = {"np": np, "contextlib": contextlib, "__name__": "typed_in"}
    exec(text, names)
    return names["f"]


def caught_by_except(step):
    def f(x):
        try:
            return step(x)
        except Exception:
            return -1.0

    return f


def caught_by_bare_except(step):
    def f(x):
        try:
            return step(x)
        except:  # noqa: E722
            return -1.0

    return f


def caught_by_suppress(step):
    def f(x):
        with contextlib.suppress(Exception):
            return step(x)
        return -1.0

    return f


def caught_by_own_manager(step):
    @contextlib.contextmanager
    def quietly():
        try:  # noqa: SIM105
            yield
        except Exception:
            pass

    def f(x):
        with quietly():
            return step(x)
        return -1.0

    return f


def caught_in_generator(step):
    def attempts(x):
        try:
            yield step(x)
        except Exception:
            yield -1.0

    return lambda x: next(attempts(x))


def caught_without_source(step):
    text = "def f(step, x):\n try:\n  return step(x)\n except Exception:\n  return -1.0"
    return functools.partial(without_source(text), step)


CATCHERS = [
    *(caught_by_except, caught_by_bare_except, caught_by_suppress, caught_by_own_manager),
    *(caught_in_generator, caught_without_source),
]


@pytest.mark.parametrize("catcher", CATCHERS)
def test_a_refusal_stands_though_the_function_catches_it(catcher):
    assert_refused(catcher(lambda x: x.view(np.int8)), saying="bits")
    assert_refused(catcher(lambda x: np.save("nowhere.npy", x)), saying="np.save")
    assert_like_numpy(catcher(lambda x: x + x[1:]), X)


@pytest.mark.parametrize("catcher", CATCHERS)
@pytest.mark.parametrize(
    "step",
    [
        lambda x: np.linalg.cholesky(np.diag(x)),
        lambda x: x[x > 0].max(),
        lambda x: x[(x - 5).astype(int)],
        lambda x: 1 / float(x[0]),
        lambda x: math.log(x[0]),
    ],
)
def test_a_call_whose_data_would_reach_a_handler_is_refused(catcher, step):
    f = catcher(step)
    traced = Interpreted(f)
    assert_like_numpy(f, np.arange(1.0, 5), traced=traced)
    assert f(np.zeros(4)) == -1
    with pytest.raises(tensoregg.UnsupportedError, match="cannot catch"):
        traced(np.zeros(4))


def test_an_error_that_no_handler_names_keeps_its_kind():
    def f(x):
        with np.errstate(all="ignore"), contextlib.suppress(KeyError):
            try:
                return np.linalg.inv(np.diag(x))
            except IndexError:
                return x

    with pytest.raises(np.linalg.LinAlgError):
        Interpreted(f)(X)


def test_a_handler_for_floating_point_errors_is_refused():
    def trapped(x):
        with np.errstate(divide="raise"), contextlib.suppress(FloatingPointError):
            return 1 / x

    def warned(x):
        with warnings.catch_warnings(action="error"), contextlib.suppress(RuntimeWarning):
            return 1 / x

    assert_refused(trapped, saying="FloatingPointError")
    assert_refused(warned, saying="RuntimeWarning")


def test_a_handler_that_a_number_reaches_is_taken_for_that_number_alone():
    def f(x, rate):
        try:
            return x * math.log(rate)
        except ValueError:
            return x

    traced = Interpreted(f)
    for rate in (-1.0, 2.0, -3.0):
        assert_like_numpy(f, X, rate, traced=traced)


def assert_follows(function, change, *args):
    traced = Interpreted(function)
    assert_like_numpy(function, X, *args, traced=traced)
    before = function(X, *args)
    change()
    assert not np.array_equal(function(X, *args), before)
    assert_like_numpy(function, X, *args, traced=traced)


def test_a_change_behind_a_cache_is_seen():
    gains = [2.0]

    @functools.cache
    def settings(name, *, size):
        return {"gain": gains[0], "window": np.ones(size)}

    class Model:
        @functools.lru_cache  # noqa: B019
        def weights(self):
            return np.ones(4)

    def f(x):
        found = settings("a", size=len(x))
        return x * found["gain"] * found["window"] * model.weights()

    model = Model()
    assert_follows(f, lambda: settings("a", size=4).update(gain=5.0))
    assert_follows(f, lambda: settings("a", size=4)["window"].fill(3))
    assert_follows(f, lambda: model.weights().fill(7))
    assert_follows(f, settings.cache_clear)
    gains[0] = 9.0  # which the cache hides
    assert_like_numpy(f, X)


def test_a_change_inside_an_array_of_objects_or_an_enum_is_seen():
    layers = np.array([np.ones(4), {"gain": 2.0}, None], object)
    mode = enum.Enum("Mode", {"SOFT": [1.0]}).SOFT

    def f(x):
        return x * layers[0] * layers[1]["gain"] * mode.value[0]

    assert_follows(f, lambda: layers[0].fill(3))
    assert_follows(f, lambda: layers[1].update(gain=4.0))
    assert_follows(f, lambda: layers.__setitem__(0, np.arange(4.0)))
    assert_follows(f, lambda: mode.value.insert(0, 6.0))
    with pytest.raises(tensoregg.UnsupportedError, match="array of objects"):
        Interpreted(lambda x: layers[:2])(X)


def test_an_object_finds_what_it_is_the_key_of():
    class Layer:
        pass

    def relu(x):
        return np.maximum(x, 0)

    first, other = Layer(), Layer()
    gains, chosen = {first: 2.0, (relu, 1): 3.0}, frozenset([first])

    def f(x, layer):
        return x * gains.get(layer, 1.0) * gains.get((relu, 1), 1.0) + (layer in chosen)

    def g(x, layer):
        return x + (layer is first)

    for function in (f, g):
        traced = Interpreted(function)
        for layer in (other, first, other):
            np.testing.assert_array_equal(traced(X, layer), function(X, layer))


def test_a_module_lists_its_variables():
    config = types.ModuleType("config")
    config.GAIN_A = 2.0

    def f(x):
        names = [name for name in dir(config) if name.startswith("GAIN")]
        return x * sum(vars(config)[name] for name in names) + len(vars(config).keys() & names)

    assert_follows(f, lambda: setattr(config, "GAIN_B", 3.0))


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A package that the tracer takes for a library."""
    (tmp_path / "dice.py").write_text(
        "import numpy as np\n"
        "_generator = np.random.default_rng(0)\n"
        "def is_lucky(): return _generator.random() < 1e-9\n"
        "def fresh(): return np.random.default_rng().random()\n"
        "def seeded(): return np.random.default_rng(0).random()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    folders = (*library._installed(), str(tmp_path))
    monkeypatch.setattr(library, "_installed", lambda: folders)
    yield importlib.import_module("dice")
    del sys.modules["dice"]


def test_a_librarys_own_random_numbers_are_refused(installed, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)
    assert_refused(lambda x: x + qmc.LatinHypercube(1).random(4)[:, 0], saying="LatinHypercube")
    assert_refused(lambda x: x + scipy.sparse.random(1, 4, 0.5).toarray(), saying="random")
    assert_refused(lambda x: -x if installed.is_lucky() else x, saying="dice.is_lucky")
    assert_refused(lambda x: (x, installed.fresh()), saying="dice.fresh")
    assert_like_numpy(lambda x: x + installed.seeded(), X)


def test_a_pandas_object_is_refused_by_name(monkeypatch):
    class Series:
        def __array__(self):
            return X

    Series.__module__ = "pandas"
    pandas = types.ModuleType("pandas")
    pandas.Series, pandas.__file__ = Series, library._installed()[0]
    monkeypatch.setitem(sys.modules, "pandas", pandas)
    with pytest.raises(tensoregg.UnsupportedError, match=r"data is a pandas Series.*to_numpy"):
        Interpreted(lambda data: data + 1)(Series())
    assert_refused(lambda x: pandas.Series(x), saying="pandas Series")
    assert_like_numpy(lambda x: isinstance(x, pandas.Series), X)


def test_an_array_that_the_function_makes_read_only_is_so():
    def f(x):
        made, known = x + 1, np.zeros(4)
        x.flags.writeable = made.flags["W"] = False
        known.setflags(write=False)
        refused = []
        for array in (x, made, made[1:], known):
            try:
                array[0] = 5
            except ValueError:
                refused.append(array.flags.writeable)
        x.setflags(write=True)
        x[1] = 7
        return made, known, refused

    assert_like_numpy(f, X)
    with pytest.raises(tensoregg.UnsupportedError, match="leaves x read-only"):
        Interpreted(lambda x: x.setflags(write=False))(X)
    assert_refused(lambda x: np.broadcast_to(x, (2, 4)).setflags(write=True), saying="read-only")


def test_a_function_that_asks_whether_it_may_write_is_told_at_each_call():
    def f(x):
        y = x if x.flags.writeable else x.copy()
        y += 1
        return y.sum()

    traced, frozen = Interpreted(f), X.copy()
    frozen.flags.writeable = False
    assert traced(frozen) == f(frozen)
    assert_like_numpy(f, X, traced=traced)


@pytest.mark.parametrize("catcher", [caught_by_except, caught_by_suppress, caught_by_own_manager])
@pytest.mark.parametrize(
    "step",
    [
        lambda x: hashlib.md5(x).digest()[0],
        lambda x: struct.unpack_from("d", x)[0],
        lambda x: datetime.timedelta(seconds=x[0]).days,
        lambda x: struct.pack("d", x[0])[0],
        lambda x: next(x.flat),
        lambda x: setattr(x + 1, "dtype", np.int64),
    ],
)
def test_a_handler_does_not_hide_that_c_turned_a_stand_in_away(catcher, step):
    assert_refused(catcher(step), saying="does not take a traced value")


@pytest.mark.parametrize("catcher", CATCHERS)
def test_no_handler_hides_a_use_of_an_arrays_bytes(catcher):
    assert_refused(catcher(lambda x: memoryview(x).nbytes), saying="no memory")
    assert_like_numpy(catcher(lambda x: x * memoryview(b"ab").nbytes), X)


def test_a_handler_tells_a_number_from_a_sequence():
    def f(x, rates):
        try:
            first, second = rates
        except TypeError:
            first = second = rates
        return x * first + second

    assert_like_numpy(f, X, 0.5)


@pytest.mark.parametrize("step", [lambda n: n**40, lambda n: n << 62, lambda n: n * 2**62])
def test_a_python_integer_does_not_wrap_outside_a_loop_either(step):
    def f(x):
        return step(int(x[0]))

    traced = Interpreted(f)
    assert_like_numpy(f, X, traced=traced)
    with pytest.raises(OverflowError, match="64 bits"):
        traced(X + 7)
