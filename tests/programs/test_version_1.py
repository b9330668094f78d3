"""What the first release saved and pickled. The oracle is each source, run by NumPy."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tensoregg
from tensoregg.errors import ArgumentError
from tests.frontend.numpy.support import assert_like_numpy, assert_same
from tests.programs.saving.support import assert_alike
from tests.version_1 import sources
from tests.version_1.sources import Layer, Mode, Pair, W, X

FOLDER = Path(sources.__file__).parent


def unpickled(name):
    return pickle.loads((FOLDER / "pickled" / f"{name}.pickle").read_bytes())


def loaded(name):
    return tensoregg.load(FOLDER / "saved" / f"{name}.tegg")


@pytest.fixture(params=[loaded, unpickled])
def opened(request):
    return request.param


def test_numbers_may_vary_and_checks_still_raise(opened):
    program, args = opened("numbers"), (X + 3, 2.25, 0, np.float64(5))
    assert_like_numpy(sources.numbers, *args, W[:, 1], traced=program)
    with pytest.raises(ZeroDivisionError):
        program(*args, np.zeros(3))


def test_arguments_are_updated_in_place(opened):
    state, layer = {"u": X * 2, "v": -X}, Layer(W + 1, 0.5)
    assert_like_numpy(sources.updates, state, layer, [], traced=opened("updates"))


def test_results_keep_their_structure(opened):
    args = Pair(-X, X * 2), Mode.MAX, np.float32, slice(1, None)
    got = opened("records")(*args)
    assert_alike(got, sources.records(*args))
    assert (type(got["layer"]) is Layer) == (opened is unpickled)


def test_every_variant_is_there(opened):
    for program in (opened("branches"), unpickled("loaded")):
        for n in (1, 2, 3):
            assert_same(program(X + 1, n), sources.branches(X + 1, n))
        with pytest.raises(ArgumentError, match="n is 4, but the program was saved for"):
            program(X, 4)


def test_options_are_kept(opened):
    program = opened("options")
    assert_same(program(-X), sources.affine(-X))
    options = program._compiled().options
    # A file names the rules that were left out, so it gains those that were written since.
    first_rules = set(unpickled("jit")._options.rules)
    assert options.precision == "exact"
    assert first_rules and first_rules.isdisjoint(options.rules)
    if opened is unpickled:
        assert (options.threads, options.target.name) == (3, "portable")


def test_a_model_probes_its_data_and_takes_new_shapes(opened):
    program = opened("probe")
    for x in (X + 2, X - 2, X[:2]):
        assert_same(program(x), x + x if x.sum() > 0 else -x)


def test_an_expression_multiplies(opened):
    assert_same(opened("expression")(a=-X, b=W + 1), -X @ (W + 1))


@pytest.mark.parametrize("name", ["jit", "jit_options", "jit_cost_model"])
def test_a_jitted_function_finds_its_rules_limits_and_cost_model(name):
    assert_like_numpy(sources.affine, X, by=0.5, traced=unpickled(name))
