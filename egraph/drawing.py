"""Programs and e-graphs as Graphviz drawings."""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tensoregg.egraph.egraph import EGraph, Id
from tensoregg.errors import ArgumentError, Error
from tensoregg.ir import Graph, Term, ops, postorder
from tensoregg.ir.control import Control, graphs_in

# Graphviz takes minutes over much more than this, and nobody could read the result.
MAX_NODES = 400
FORMATS = ("dot", "svg", "png", "pdf")

_STYLE = (
    'graph [compound=true fontname=Helvetica fontsize=9 style="rounded,dashed" color=gray50]',
    'node [shape=box style="rounded,filled" fillcolor=white fontname=Helvetica fontsize=10]',
    "edge [arrowsize=0.6 color=gray35]",
)
_INPUT, _CONSTANT, _CHOSEN = "#d6e8fa", "#ececec", "#d5f0d0"
_MAX_LINE = 44


@dataclass(frozen=True, repr=False)
class Drawing:
    """A drawing, which a notebook shows inline."""

    dot: str
    """Its source in Graphviz's language."""

    def svg(self) -> str:
        return self._render("svg").decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it in the format that the suffix names: .dot, .svg, .png or .pdf."""
        file = Path(path)
        if (suffix := file.suffix[1:].lower()) not in FORMATS:
            raise ArgumentError(f"cannot tell the format of {file}. End it in one of {FORMATS}.")
        file.write_bytes(self.dot.encode() if suffix == "dot" else self._render(suffix))

    def __repr__(self) -> str:
        return self.dot

    def _repr_svg_(self) -> str | None:
        """Without Graphviz, a notebook shows the source."""
        try:
            return self.svg()
        except Error:
            return None

    def _render(self, suffix: str) -> bytes:
        try:
            done = subprocess.run(
                ["dot", f"-T{suffix}"], input=self.dot.encode(), capture_output=True, check=False
            )
        except OSError as error:
            raise Error(
                f"drawing needs Graphviz's `dot`, which could not be run ({error}). "
                "Install Graphviz, or save the drawing as a .dot file."
            ) from error
        if done.returncode:
            raise Error(f"Graphviz's `dot` failed: {done.stderr.decode(errors='replace')}")
        return done.stdout


def draw_program(graph: Graph) -> Drawing:
    """Data flows downward. A term of constants is one node, and a body is a dashed box."""
    lines, count = [], 0
    numbers = {inner: i for i, inner in enumerate(graphs_in(graph))}
    for inner, number in numbers.items():
        terms = postorder(inner.roots, lambda term: term.is_constant)
        shown = terms[: max(MAX_NODES - count, 0)]
        names = {term: f"t{i}" for i, term in enumerate(shown, count)}
        count += len(terms)
        drawn = list(_flow(inner, names, f"b{number}" if number else "", numbers))
        if number and drawn:
            drawn = [f'subgraph cluster{number} {{ label="body {number}"', *drawn, "}"]
        lines += drawn
    return _drawing(lines, max(count - MAX_NODES, 0))


def _flow(
    graph: Graph, names: Mapping[Term, str], prefix: str, bodies: Mapping[Graph, int]
) -> Iterator[str]:
    for term, name in names.items():
        held = term.op.bodies if isinstance(term.op, Control) else ()
        text = [*_describe(term), *(f"body {bodies[body]}" for body in held), str(term.type)]
        yield _node(name, text, _colour(term))
        yield from (f"{names[arg]} -> {name}" for arg in (() if term.is_constant else term.args))
    for i, output in enumerate(graph.outputs):
        if output in names:
            yield _node(f"{prefix}o{i}", [f"output {i}"], _INPUT)
            yield f"{names[output]} -> {prefix}o{i}"


def draw_egraph(egraph: EGraph, chosen: Collection[Id]) -> Drawing:
    """Each e-class is a dashed box. The `chosen` nodes are green, and each names its rule."""
    shown: dict[Id, list[Id]] = {}
    count = 0
    for eclass, nodes in _from_the_roots(egraph):
        if count < MAX_NODES:
            shown[eclass] = nodes[: MAX_NODES - count]
            count += len(shown[eclass])
    boxes, edges = [], []
    for eclass, nodes in shown.items():
        boxes.append(f"subgraph cluster{eclass} {{ label={_quoted(egraph.nodes[eclass].term.type)}")
        for node in nodes:
            enode = egraph.nodes[node]
            text = [*_describe(enode.term), *([f"by {enode.origin.rule}"] if enode.origin else [])]
            boxes.append(_node(f"n{node}", text, _CHOSEN if node in chosen else "white"))
            for operand in filter(shown.__contains__, map(egraph.find, enode.operands)):
                clip = "" if operand == eclass else f" [ltail=cluster{operand}]"
                edges.append(f"n{shown[operand][0]} -> n{node}{clip}")
        boxes.append("}")
    return _drawing(boxes + edges, len(egraph) - count)


def _from_the_roots(egraph: EGraph) -> Iterator[tuple[Id, list[Id]]]:
    classes = egraph.classes()
    queue = [egraph.find(root) for root in egraph.roots]
    for eclass in queue:
        if nodes := classes.pop(eclass, None):
            yield eclass, nodes
            queue += (egraph.find(x) for node in nodes for x in egraph.nodes[node].operands)


def _describe(term: Term) -> list[str]:
    match op := term.op:
        case ops.Input():
            return [op.name]
        case ops.Scalar():
            return [str(op.value)]
    return ["constant"] if term.is_constant else [op.label, *op.shown()]


def _colour(term: Term) -> str:
    return _CONSTANT if term.is_constant else "white" if term.args else _INPUT


def _node(name: str, text: list[str], colour: str) -> str:
    lines = (line if len(line) <= _MAX_LINE else f"{line[: _MAX_LINE - 3]}..." for line in text)
    return f'{name} [label={_quoted(*lines)} fillcolor="{colour}"]'


def _quoted(*lines: object) -> str:
    """A label in which a name from a model stays text."""
    printable = ("".join(c if c.isprintable() else "?" for c in str(line)) for line in lines)
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in printable) + '"'


def _drawing(lines: list[str], omitted: int) -> Drawing:
    if omitted:
        lines.append(f"label={_quoted(f'{omitted:,} more nodes are not shown')}")
    return Drawing("\n".join(["digraph {", *(f"  {line}" for line in (*_STYLE, *lines)), "}\n"]))
