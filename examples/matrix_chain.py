"""Python brackets `a @ b @ c` from the left. The optimizer brackets it by cost."""

import numpy as np

import tensoregg


def chain(a, b, c):
    return a @ b @ c


rng = np.random.default_rng(0)
a, b, c = rng.random((500, 400)), rng.random((400, 300)), rng.random((300, 2))

program = tensoregg.compile(chain, a, b, c)
print(program.explain())
np.testing.assert_allclose(program(a, b, c), chain(a, b, c))

# Another bracketing rounds differently, so precision="exact" forbids it.
print(tensoregg.optimize(chain, a, b, c, precision="exact").explain(rule="regroup_products"))
