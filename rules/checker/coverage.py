"""What the matches that a rule was checked on had in them, and so what a pass says nothing of."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tensoregg.ir import Term, postorder
from tensoregg.ir.dtypes import DTYPES
from tensoregg.rules.checker.values import Data

Source = Literal["small", "long", "given"]

SHOWN_REASONS = 3


@dataclass
class Coverage:
    """Of the operands of the matches that the rule rewrote."""

    counts: Counter[Source] = field(default_factory=Counter)
    dtypes: set[str] = field(default_factory=set)
    ranks: set[int] = field(default_factory=set)
    extents: set[int] = field(default_factory=set)
    declined: Counter[str] = field(default_factory=Counter)
    operators: Counter[str] = field(default_factory=Counter)
    """For each of the user's operators, the calls in which its body or its C was run."""

    def add(self, roots: Sequence[Term], source: Source) -> None:
        self.counts[source] += 1
        for term in postorder(roots, lambda term: term.is_constant):
            if term.is_constant or not term.args:
                self.dtypes.add(term.dtype.name)
                self.ranks.add(term.ndim)
                self.extents.update(term.shape)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        long, given = self.counts["long"] or "none", self.counts["given"] or "none"
        yield f"Further matches: {long} with a long axis, and {given} of your own."
        yield f"Dtypes: {', '.join(d.name for d in DTYPES if d.name in self.dtypes)}."
        extents = f"{min(self.extents)} to {max(self.extents)}" if self.extents else "none"
        yield f"Ranks: {', '.join(map(str, sorted(self.ranks)))}. Extents: {extents}."
        yield f"Values: {'; '.join(data.value for data in Data)}."
        for name, count in self.operators.items():
            yield f"The operator {name} agreed with its meaning in {count} calls."
        for reason, count in self.declined.most_common(SHOWN_REASONS):
            yield f"Not covered, since a guard declined it {count} times: {reason}."
