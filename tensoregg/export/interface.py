"""What an exported function takes, gives and checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tensoregg.driver.pipeline import Compiled
from tensoregg.ir import Graph, Term, build, ops, scalar
from tensoregg.ir.dims import Condition


class Check(NamedTuple):
    holds: Term | int
    """A 0-d condition over the inputs, or the number of the program's output that is one."""
    complaint: str


@dataclass(frozen=True)
class Interface:
    compiled: Compiled
    inputs: Sequence[Term]
    outputs: Sequence[tuple[str, int]]
    """Each one's name, and its number among the program's outputs."""
    checks: Sequence[Check] = ()
    derived: Mapping[Term, Term] = field(default_factory=dict)
    """The program's inputs that are computed from `inputs`."""
    parts: Mapping[int, Any] = field(default_factory=dict)
    """For an output that is an argument, the subscript of the part that the function writes."""
    guards: Sequence[Condition] = ()
    """What the source's own steps take the open axes to satisfy."""

    @classmethod
    def of(
        cls, compiled: Compiled, names: Sequence[str], checks: Sequence[Check] = ()
    ) -> "Interface":
        """The program's own inputs, and its outputs under `names`."""
        outputs = [(name, i) for i, name in enumerate(names)]
        return cls(compiled, compiled.graph.inputs, outputs, checks)

    def fixed(self, values: Mapping[str, int]) -> "Interface":
        """With these values in place of the inputs that they name."""
        named = {x.op.name: x for x in self.inputs if isinstance(x.op, ops.Input)}
        new = {x: scalar(values[name], x.dtype) for name, x in named.items() if name in values}
        if not new:
            return self

        def given(term: Term) -> Term:
            return Graph(tuple(self.inputs), (term,)).rewritten(lambda x: new.get(x, x)).outputs[0]

        return replace(
            self,
            inputs=[x for x in self.inputs if x not in new],
            checks=[Check(x if isinstance(x, int) else given(x), text) for x, text in self.checks],
            derived={x: given(term) for x, term in self.derived.items()},
        )

    def graph(self, optimized: Graph) -> Graph:
        """The outputs, and then the checks."""
        graph = optimized.rewritten(lambda term: self.derived.get(term, term))
        results = graph.outputs
        checks = (results[x] if isinstance(x, int) else x for x, _ in self.checks)
        outputs = *(results[i][self.parts.get(i, ...)] for _, i in self.outputs), *checks
        guards = dict.fromkeys(self.guards, "the variant that was exported")
        conditions = tuple((guards | dict(graph.conditions)).items())
        inputs = tuple(self.inputs)
        return replace(graph, inputs=inputs, outputs=outputs, conditions=conditions, aliases=())


def has_value(term: Term, value: np.ndarray, what: str) -> Check:
    shown = np.array2string(np.asarray(value), threshold=8, edgeitems=2)
    return Check(
        build.has_value(term, value),
        f"{what} is not {shown}, for which the program was exported",
    )
