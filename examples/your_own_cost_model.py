"""Steer the optimizer with a cost model: here, one that also charges for memory."""

import numpy as np

import tensoregg


class Frugal(tensoregg.CostModel):
    """Counts a second for each megabyte that is stored, on top of the time that it takes."""

    def store(self, term, rates):
        return super().store(term, rates) + term.type.nbytes / 1e6


def chain(a, b, c):
    return a @ b @ c


rng = np.random.default_rng(0)
a, b, c = rng.random((24, 100)), rng.random((100, 4000)), rng.random((4000, 100))

# (a @ b) @ c does less arithmetic, but a @ b is ten times the size of b @ c.
print("By time:", tensoregg.optimize(chain, a, b, c).report, sep="\n", end="\n\n")

program = tensoregg.compile(chain, a, b, c, cost_model=Frugal())
print("By time and memory:", program.explain(), sep="\n")
np.testing.assert_allclose(program(a, b, c), chain(a, b, c))
