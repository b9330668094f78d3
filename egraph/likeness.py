"""Tells the terms of a large program that stand in the same surroundings, as its layers' do.

A rule of the phase "plan" may look anywhere, so its answer holds for one term only. But to decline
is never wrong, and a rule that has declined a term is not asked about its like.
"""

import numpy as np

from tensoregg.ir import Term, ops, postorder
from tensoregg.rules.dsl.uses import Uses

# In a smaller program every term is asked about, which takes no time worth saving.
MIN_TERMS = 300
# Terms are alike if they are made alike, and have users of the same kinds, this many levels down.
DEPTH = 8
# Constants are alike if they look trained: of so many elements, none is zero and most differ.
SAMPLES, MIN_DISTINCT_SHARE = 64, 0.75
_SCATTERED = np.arange(SAMPLES) * 2654435761


class Likeness:
    """Its numbers mean the same for all the programs that it is shown."""

    def __init__(self) -> None:
        self._numbers: dict[tuple[object, ...], int] = {}
        self._constants: dict[Term, int] = {}

    def of(self, uses: Uses) -> dict[Term, int]:
        """A number for each term, or for none if the program is small."""
        if len(uses.terms) < MIN_TERMS:
            return {}
        place, number = uses.position, self._number
        operands = [() if x.is_constant else [place[arg] for arg in x.args] for x in uses.terms]
        colours = [self._own(term, uses) for term in uses.terms]
        for _ in range(DEPTH):
            rows = zip(colours, operands, strict=True)
            colours = [number((own, *[colours[i] for i in below])) for own, below in rows]
        return dict(zip(uses.terms, colours, strict=True))

    def _own(self, term: Term, uses: Uses) -> int:
        if not term.is_constant:
            users = (
                user and (type(user.op), getattr(user.op, "fn", 0)) for user in uses.users[term]
            )
            return self._number((term.op, term.type, *users))
        for part in postorder([term], self._constants.__contains__):
            if part not in self._constants:
                op = part.type if _looks_trained(part.op) else part.op
                self._constants[part] = self._number((op, *map(self._constants.get, part.args)))
        return self._constants[term]

    def _number(self, description: tuple[object, ...]) -> int:
        return self._numbers.setdefault(description, len(self._numbers))


def _looks_trained(op: ops.Op) -> bool:
    if not isinstance(op, ops.Constant) or op.data.size < SAMPLES:
        return False
    sample = set(op.data.reshape(-1)[_SCATTERED % op.data.size].tolist())
    return 0 not in sample and len(sample) >= MIN_DISTINCT_SHARE * SAMPLES
