"""Values that terms might have in the traced call, found without running its loops."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensoregg.frontend.numpy.recording import current
from tensoregg.ir import Term, While, ops, postorder
from tensoregg.ir.dims import symbols_in
from tensoregg.ir.dtypes import is_float
from tensoregg.ir.ops.foreign import Outside

# Above most lower bounds that are literals, and within every integer dtype.
_LARGE = 100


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


def are_guessed(terms: Sequence[Term]) -> bool:
    """Whether the call may never have their likely values, or never use them."""
    return bool(current().sizes.bodies) or any(isinstance(x.op, While) for x in postorder(terms))


def plain_values(terms: Sequence[Term]) -> list[list[np.ndarray]]:
    """Values that most functions take: probabilities, and bounds that rise from small or large."""

    def plain(term: Term, rank: int) -> np.ndarray:
        if not is_float(term.dtype):
            return np.full(term.shape, rank).astype(term.dtype)
        if term.ndim == 2 and term.shape[0] == term.shape[1]:
            return np.eye(term.shape[0], dtype=term.dtype)
        share = 1 / max(term.shape[-1], 1) if term.ndim else rank / (len(terms) + 1)
        return np.full(term.shape, share, term.dtype)

    return [[plain(x, first + i) for i, x in enumerate(terms)] for first in (1, _LARGE)]


def _fitting(value: np.ndarray | None, term: Term) -> np.ndarray:
    fits = value is not None and np.shape(value) == term.shape
    return np.asarray(value, term.dtype) if fits else np.ones(term.shape, term.dtype)
