"""Search for identities that a rule set misses, and compile with what turns up."""

import numpy as np

import tensoregg
from tensoregg.rules import discover

# With no rules to begin with, so that there is something to find. Leave `rules` out, and give it
# the functions that your programs use, to look for what the built-in ones miss.
holes = discover(functions=["{}.cumsum(0)", "{}[-1]", "{}.sum(0)"], rules=[], seconds=600)
print(holes)


def totals(x):
    return x.cumsum(0)[-1]


x = np.random.default_rng(0).random((1000, 64))
program = tensoregg.compile(totals, x, rules=[hole.rule for hole in holes])
print(program.explain())
np.testing.assert_allclose(program(x), totals(x))
