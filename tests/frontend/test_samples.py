import numpy as np
import pytest

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.samples import sample_inputs
from tensoregg.ir import Graph, TensorType
from tensoregg.ir.build import gather, placeholder, position, scatter
from tensoregg.ir.dtypes import DTYPES

TABLE = placeholder("table", "float32", (1000, 2))
INDICES = placeholder("indices", "int32", (5000,))


def sampled_indices(*outputs):
    return sample_inputs(Graph((TABLE, INDICES), outputs))[1]


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 4)])
def test_samples_have_the_inputs_types(shape):
    inputs = tuple(placeholder("x", dtype, shape) for dtype in DTYPES)
    arrays = sample_inputs(Graph(inputs, inputs))
    assert [TensorType.of(array) for array in arrays] == [x.type for x in inputs]


def test_the_seed_decides_the_values():
    graph = Graph((TABLE,), (TABLE,))
    assert np.array_equal(sample_inputs(graph, 1), sample_inputs(graph, 1))
    assert not np.array_equal(sample_inputs(graph, 1), sample_inputs(graph, 2))


def test_an_int64_that_indexes_nothing_is_a_valid_mask():
    mask = placeholder("mask", "int64", (100,))
    assert set(sample_inputs(Graph((mask,), (1 - mask,)))[0]) == {0, 1}


def test_an_index_ranges_over_all_that_it_indexes():
    indices = sampled_indices(gather(TABLE, INDICES.reshape((50, 100)).astype("int64")))
    assert 0 <= indices.min() < 10 and 990 < indices.max() < 1000


def test_an_index_stays_within_the_smallest_thing_that_it_indexes():
    rows = gather(TABLE, INDICES)
    assert sampled_indices(scatter(TABLE[:7], INDICES, rows)).max() == 6
    assert sampled_indices(rows, position(INDICES, 3)).max() == 2


def test_arithmetic_on_an_index_is_allowed_for():
    assert 0 < sampled_indices(gather(TABLE, INDICES * 3 + 100)).max() < 300


def test_a_table_of_indices_and_its_own_index_have_separate_bounds():
    outer = placeholder("outer", "int64", (9000,))
    graph = Graph((TABLE, INDICES, outer), (gather(TABLE, gather(INDICES, outer)),))
    _, inner_values, outer_values = sample_inputs(graph)
    assert inner_values.max() < 1000 < outer_values.max() < 5000


def test_a_narrow_index_keeps_within_its_dtype():
    small = placeholder("small", "int8", (2000,))
    _, indices = sample_inputs(Graph((TABLE, small), (gather(TABLE, small),)))
    assert (indices.min(), indices.max()) == (0, 127)


def test_an_index_that_no_sample_satisfies_is_refused():
    with pytest.raises(UnsupportedError, match="inputs of your own"):
        sampled_indices(gather(TABLE, INDICES + 5000))
