"""Values that terms might have in the traced call, found without running its loops."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensoregg.frontend.numpy.recording import current
from tensoregg.ir import Term, While, ops, postorder
from tensoregg.ir.dims import symbols_in
from tensoregg.ir.ops.foreign import Outside


def likely_values(terms: Sequence[Term]) -> list[np.ndarray]:
    """A loop leaves its values as it found them, and what cannot be computed is all ones."""
    recording = current()
    values, initial = recording.examples, recording.sizes.scope.initial_values()
    values.update((x, feed.example) for x, feed in recording.feeds.items())
    pending, unvisited = list(terms), dict(initial)
    for term in pending:
        below = postorder([term], values.__contains__)
        pending += (unvisited.pop(x) for x in below if x in unvisited)
    for term in postorder(reversed(pending), values.__contains__):
        if term in values or isinstance(term.op, Outside):
            continue
        # Guessed values and sizes can break any operator, and that says nothing of the call.
        with suppress(Exception), np.errstate(all="ignore"):
            operands = [values[x] for x in term.args]
            if isinstance(term.op, ops.Parameter):
                values[term] = values[initial[term]]
            elif isinstance(term.op, While):
                values[term] = tuple(operands[: term.op.carried])
            else:
                sizes = {symbol: symbol.hint for symbol in symbols_in(term.op.dims)}
                values[term] = term.op.evaluate_at(sizes, *operands)
    return [_fitting(values.get(term), term) for term in terms]


def _fitting(value: np.ndarray | None, term: Term) -> np.ndarray:
    fits = value is not None and np.shape(value) == term.shape
    return np.asarray(value, term.dtype) if fits else np.ones(term.shape, term.dtype)
