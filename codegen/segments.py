"""Cuts a program where data decides a size, so that memory can be found for what follows."""

from collections.abc import Iterable
from dataclasses import replace

from tensoregg.codegen.loops.values import Buffer
from tensoregg.codegen.lower.forms import Form
from tensoregg.codegen.lower.nests import Nest
from tensoregg.codegen.lower.stages import Lowered
from tensoregg.ir import Graph, Term, postorder
from tensoregg.ir.dims import Symbol, symbols_in


def segmented(lowered: Lowered, graph: Graph) -> list[tuple[tuple[Symbol, ...], Lowered]]:
    """Each segment's new symbols, and its nests: all that the symbols so far let run."""
    if not graph.sizes:
        return [(graph.symbols, lowered)]
    known = dict.fromkeys(graph.symbols, 0)
    ready: dict[Term, int] = {}

    def knowing(sizes: Iterable[int]) -> list[int]:
        return [known.get(symbol, 0) for symbol in symbols_in(sizes)]

    def earliest(terms: Iterable[Term]) -> int:
        for term in postorder(terms := list(terms), ready.__contains__):
            if term not in ready:
                ready[term] = max((0, *knowing(term.op.dims), *map(ready.__getitem__, term.args)))
        return max(map(ready.__getitem__, terms))

    for symbol, term in graph.sizes:
        known[symbol] = max((earliest([term]) + 1, *knowing(symbol.parts)))
    nests: list[dict[Nest, Form]] = [{} for _ in range(max(known.values()) + 1)]
    written: dict[Buffer, int] = {}
    for nest, form in lowered.nests.items():
        after = [written.get(buffer.whole, 0) for buffer in form.buffers]
        number = max((earliest(nest.terms), *after, *knowing(b.size for b in form.buffers)))
        nests[number][nest] = form
        written |= dict.fromkeys(nest.results, number)
    segments = []
    for number, own in enumerate(nests):
        kept = (b.whole for later in nests[number + 1 :] for f in later.values() for b in f.buffers)
        symbols = tuple(symbol for symbol, first in known.items() if first == number)
        segments.append((symbols, replace(lowered, nests=own, kept=tuple(kept))))
    return segments
