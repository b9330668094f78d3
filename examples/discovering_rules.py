"""Search for identities that a rule set misses, and compile with what turns up."""

import numpy as np

import tensoregg
from tensoregg.rules import discover

# With no rules to begin with, so that there is something to find. Leave `rules` out, and give it
# the functions that your programs use, to look for what the built-in ones miss.
holes = discover(functions=["np.sort({})", "{}[0]", "{}.min(0)"], rules=[], seconds=600)
print(holes)


def least(x):
    return np.sort(x)[0]


x = np.random.default_rng(0).random(10_000)
program = tensoregg.compile(least, x, rules=[hole.rule for hole in holes], precision="fast")
print(program.explain())
assert program(x) == x.min()
