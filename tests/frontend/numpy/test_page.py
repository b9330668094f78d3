"""docs/reference/numpy-functions.md is true."""

import numpy as np
import pytest

from tests.frontend.numpy.function_table import PAGE, updated


@pytest.mark.skipif(not hasattr(np, "matvec"), reason="the table lists NumPy 2.2's functions too")
def test_the_table_of_functions_is_current():
    assert PAGE.read_text() == updated(PAGE.read_text())
