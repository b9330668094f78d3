"""What a search found, apart from the search itself, so that it can be cached and saved."""

import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensoregg.egraph import Explanation, Optimized
from tensoregg.egraph.drawing import Drawing, draw_program
from tensoregg.egraph.report import counted
from tensoregg.errors import ArgumentError
from tensoregg.format import container
from tensoregg.format.terms import TermReader, TermWriter
from tensoregg.ir import Graph, Term, postorder
from tensoregg.ir.control import graphs_in
from tensoregg.ir.printer import listing
from tensoregg.rules import Rule

_FILE = "found.bin"
_NOT_KEPT = "A saved program holds the result of its search, and not the search"


@dataclass(frozen=True)
class Found:
    graph: Callable[[], Graph]
    """The optimized graph, which is not needed if its code is in the cache."""
    digest: str
    report: str
    seconds: tuple[float, float]
    """The estimated time of a call, before and after."""
    rules: Mapping[str, int]
    """The rules that led to it, with the number of their applications that did."""

    @classmethod
    def of(cls, optimized: Optimized) -> "Found":
        graph, report = optimized.graph, optimized.report
        seconds = float(report.cost_before), float(report.cost_after)
        return cls(lambda: graph, graph.digest, str(report), seconds, report.rules)

    def write(self, written: Graph, folder: Path) -> None:
        """Without the terms of `written`, and so without its weights."""
        terms = TermWriter(_terms_of(written))
        stored = {"graph": terms.graph(self.graph()), "seconds": list(map(repr, self.seconds))}
        document = vars(self) | stored | terms.tables
        with (folder / _FILE).open("wb") as file:
            file.writelines(container.pieces(document, terms.blocks))

    @classmethod
    def read(cls, written: Graph, folder: Path) -> "Found":
        contents = container.read(folder / _FILE)
        document = contents.document

        def graph() -> Graph:
            return TermReader(contents, _terms_of(written)).graph(document["graph"])

        before, after = map(float, document["seconds"])
        report, rules = document["report"], document["rules"]
        return cls(graph, document["digest"], report, (before, after), rules)

    def explain(self, written: Graph, rule: Rule | str | None) -> Explanation:
        """As much as can be said without the e-graph."""
        graphs = {"before": written, "after": self.graph()}
        explanation = _Recalled(self._story(graphs) if rule is None else self._fate(rule))
        explanation.graphs = graphs
        return explanation

    def _story(self, graphs: Mapping[str, Graph]) -> str:
        before, after = (textwrap.indent(listing(graph), "  ") for graph in graphs.values())
        origin = "This is the search that was made before the program was saved, for that machine."
        return f"Before:\n{before}\nAfter:\n{after}\n{self.report}\n{origin}"

    def _fate(self, rule: Rule | str) -> str:
        if not isinstance(rule, Rule | str):
            raise ArgumentError(f"explain takes one rule or its name, not {rule!r}")
        name = rule if isinstance(rule, str) else rule.name
        if name in self.rules:
            return f"{counted(self.rules[name], 'application')} of {name} led to the result."
        return f"No rule named {name} led to the result. {_NOT_KEPT}: compile it to see why not."


class _Recalled(Explanation):
    graphs: Mapping[str, Graph]

    def draw(self, what: Literal["before", "after", "egraph"] = "after") -> Drawing:
        if what not in self.graphs:
            raise ArgumentError(f'{_NOT_KEPT}, so draw takes "before" or "after", not {what!r}')
        return draw_program(self.graphs[what])

    def _repr_html_(self) -> None:
        return None


def _terms_of(graph: Graph) -> list[Term]:
    """In an order that the graph's digest decides."""
    return postorder(term for inner in graphs_in(graph) for term in (*inner.inputs, *inner.roots))
