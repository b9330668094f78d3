"""Constants evaluated without their large intermediates.

A table of bytes that is widened, shifted and summed would otherwise be held twice as int32.
"""

from collections import Counter
from collections.abc import Container

import numpy as np

from tensoregg.ir import ops
from tensoregg.ir.graph import postorder
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.term import Term

# An intermediate is cut into slabs of about this size, which stay in cache.
SLAB_BYTES = 1 << 20

_MAPS = ops.Map | ops.Cast


def value_in_slabs(root: Term) -> np.ndarray:
    """`value_of(root)`, in which a large map that only maps and reductions read is never whole."""
    terms = postorder([root])
    needed = {root, *(x for t in terms if not isinstance(t.op, _MAPS | ops.Reduce) for x in t.args)}
    passing = {
        term
        for term in terms
        if isinstance(term.op, _MAPS) and term.type.nbytes > SLAB_BYTES and term not in needed
    }
    runs = {term: _run_to(term, passing) for term in terms if term not in passing}
    uses = Counter(x for run in runs.values() for x in _operands(run))
    values: dict[Term, np.ndarray] = {}
    for term, run in runs.items():
        given = {x: values[x] for x in _operands(run)}
        values[term] = _in_slabs(run, given) if run[1:] else evaluate([term], given)[0]
        uses.subtract(given.keys())
        for x in given:
            if not uses[x]:
                del values[x]
    return values[root]


def _run_to(term: Term, passing: Container[Term]) -> list[Term]:
    """The terms that are evaluated with `term`, and last of all itself."""
    below = postorder([term], lambda x: x is not term and x not in passing)
    return [x for x in below if x is term or x in passing]


def _operands(run: list[Term]) -> set[Term]:
    return {x for term in run for x in term.args}.difference(run)


def _in_slabs(run: list[Term], given: dict[Term, np.ndarray]) -> np.ndarray:
    *maps, last = run
    shape, summed = maps[0].shape, last.op.axes if isinstance(last.op, ops.Reduce) else ()
    kept = [axis for axis in range(len(shape)) if axis not in summed]
    if not kept:
        return evaluate([last], given)[0]
    axis = max(kept, key=shape.__getitem__)
    length = max(1, shape[axis] * SLAB_BYTES // max(term.type.nbytes for term in maps))
    result = np.empty(last.shape, last.dtype)
    for start in range(0, shape[axis], length):
        part = slice(start, start + length)
        known = {x: value[*[slice(None)] * axis, part] for x, value in given.items()}
        result[*[slice(None)] * kept.index(axis), part] = evaluate([last], known)[0]
    return result
