"""Graphs as text, one term a line."""

import textwrap

from tensoregg.ir import ops
from tensoregg.ir.control import Control
from tensoregg.ir.graph import Graph, postorder


def listing(graph: Graph, *, folded: bool = False) -> str:
    """The graph as a sequence of assignments, with scalars written where they are used.

    With `folded`, each term of constants alone is one line, without how it is computed.
    """
    names = {term: term.op.name for term in graph.inputs if isinstance(term.op, ops.Input)}
    lines = [f"input {names[term]}: {term.type}" for term in graph.inputs]
    for term in postorder(graph.roots, lambda term: folded and term.is_constant):
        if isinstance(term.op, ops.Scalar):
            names[term] = str(term.op.value)
        elif term not in names:
            names[term] = f"%{len(lines) - len(graph.inputs)}"
            if folded and term.is_constant:
                value = "constant"
            else:
                arguments = [*(names[arg] for arg in term.args), *term.op.shown()]
                value = f"{term.op.label}({', '.join(arguments)})"
                for body in term.op.bodies if isinstance(term.op, Control) else ():
                    value += f" {{\n{textwrap.indent(listing(body, folded=folded), '    ')}\n}}"
            lines.append(f"{names[term]}: {term.type} = {value}")
    lines += [f"size {symbol} = {names[term]}" for symbol, term in graph.sizes]
    for output, x in graph.aliases:
        lines.append(f"overwrite {names[graph.inputs[x]]} with {names[graph.outputs[output]]}")
    return "\n".join([*lines, f"return {', '.join(names[term] for term in graph.outputs)}"])
