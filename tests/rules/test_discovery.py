"""`discover` reports what the rules miss, and nothing that they find."""

import numpy as np
import pytest

from tensoregg import rules
from tensoregg.errors import ArgumentError
from tensoregg.rules import check, discover

FUNCTIONS = ["{}.cumsum(0)", "{}[-1]", "{}.sum(0)"]


def test_a_hole_is_reported_as_a_rule_that_can_be_pasted_and_closes_it():
    holes = discover(functions=FUNCTIONS, rules=[], seconds=600)
    assert ("a.cumsum(0)[-1]", "a.sum(0)") in [(hole.dear, hole.cheap) for hole in holes]
    gains = [hole.seconds[0] - hole.seconds[1] for hole in holes]
    assert gains == sorted(gains, reverse=True)

    exec(str(holes), pasted := vars(rules) | {"np": np, "__name__": "pasted"})
    found = [pasted[hole.rule.name] for hole in holes]
    assert check(found[0], matches=5, seed=1).matches == 5
    assert discover(functions=FUNCTIONS, rules=found, seconds=600) == ()


@pytest.mark.parametrize("options", [{"size": 0}, {"seconds": 0}, {"functions": ["np.diag("]}])
def test_what_makes_no_sense_is_refused(options):
    with pytest.raises(ArgumentError, match="discover"):
        discover(**options)
