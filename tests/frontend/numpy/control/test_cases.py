import numpy as np
import pytest

from tests.frontend.numpy.control.cases import CASES
from tests.frontend.numpy.support import Interpreted, assert_like_numpy


@pytest.mark.parametrize("name", CASES)
def test_one_small_program_gives_numpys_result_whichever_way_the_data_goes(name):
    function, shape = CASES[name]
    traced = Interpreted(function)
    for seed in range(4):
        x = np.random.default_rng(seed).normal(size=shape)
        assert_like_numpy(function, x, traced=traced)
    (graph,) = traced.graphs
    assert len(graph.terms) < 100
