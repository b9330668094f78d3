"""Terms evaluated in NumPy: the meaning that rules and generated code must keep.

It folds constants and checks rules. A compiled program never runs through it.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensoregg.ir.agenda import agenda
from tensoregg.ir.binding import bind, check
from tensoregg.ir.dims import Sizes, Symbol
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.ops import Constant
from tensoregg.ir.term import Term
from tensoregg.support import cold


def evaluate(
    roots: Sequence[Term],
    known: Mapping[Term, np.ndarray] | None = None,
    sizes: Sizes | None = None,
) -> list[np.ndarray]:
    """The values of `roots`, which may be read-only views, given those of terms and symbols."""
    values: dict[Term, Any] = dict(known or {})
    pending = [term for term in postorder(roots, values.__contains__) if term not in values]
    uses = Counter([*roots, *(arg for term in pending for arg in term.args)])
    with np.errstate(all="ignore"):
        for term in pending:
            if isinstance(term.op, Constant):
                cold.about_to_read(term.op.data.nbytes)
            value = term.op.evaluate_at(sizes or {}, *(values[arg] for arg in term.args))
            values[term] = value if isinstance(value, tuple) else np.asarray(value)
            for arg in term.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    return [values[root] for root in roots]


def interpret(graph: Graph, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The graph's outputs, given one array for each of its inputs."""
    known = dict(zip(graph.inputs, map(np.asarray, arguments), strict=True))
    sizes = bind(graph, [x.shape for x in known.values()]) if graph.symbols else {}
    return _run(graph, known, sizes, partial(check, graph))


def run_body(body: Graph, arguments: Sequence[np.ndarray], sizes: Sizes) -> list[np.ndarray]:
    """The same for the body of a loop or a branch, given the sizes of the graphs around it.

    The body must be `guarded`.
    """
    known = dict(zip(body.inputs, arguments, strict=True))
    return _run(body, known, dict(sizes), lambda _: None)


def _run(
    graph: Graph,
    known: dict[Term, np.ndarray],
    sizes: dict[Symbol, int],
    on_size: Callable[[Sizes], None],
) -> list[np.ndarray]:
    for term, symbol in agenda(graph):
        # What later terms share with this one is kept, so that nothing is evaluated twice.
        below = postorder([term], known.__contains__)
        known.update(zip(below, evaluate(below, known, sizes), strict=True))
        if symbol is not None:
            sizes[symbol] = int(known[term])
            on_size(sizes)
    return evaluate(graph.outputs, known, sizes)


def value_of(term: Term) -> np.ndarray:
    """The value of a term that `is_known`."""
    return evaluate([term])[0]
