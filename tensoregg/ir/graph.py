"""A whole program, and the walks over it. None recurses: models are thousands of terms deep."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from tensoregg.ir.term import Term


@dataclass(frozen=True)
class Graph:
    """`outputs` as functions of `inputs`, which lists every `Input` term, used or not."""

    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """Every term that the outputs need, each after its operands."""
        return tuple(postorder(self.outputs))

    @cached_property
    def digest(self) -> str:
        """A hash of the whole program, the same in every process."""
        terms = postorder((*self.inputs, *self.outputs))
        number = {term: i for i, term in enumerate(terms)}
        rows = [(term.op, [number[arg] for arg in term.args]) for term in terms]
        text = repr((rows, len(self.inputs), [number[output] for output in self.outputs]))
        return hashlib.sha256(text.encode()).hexdigest()

    def rewritten(self, rewrite: Callable[[Term], Term]) -> "Graph":
        """The graph with `rewrite` applied to each term once, after its operands."""
        new: dict[Term, Term] = {}
        for term in self.terms:
            args = tuple(new[arg] for arg in term.args)
            new[term] = rewrite(term if args == term.args else Term(term.op, *args))
        return Graph(self.inputs, tuple(new[output] for output in self.outputs))


def postorder(roots: Iterable[Term], is_leaf: Callable[[Term], bool] | None = None) -> list[Term]:
    """The terms under `roots`, each once and after its operands, going no deeper than a leaf."""
    order: list[Term] = []
    seen: set[Term] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, expanded = stack.pop()
        if expanded:
            order.append(term)
        elif term not in seen:
            seen.add(term)
            stack.append((term, True))
            if is_leaf is None or not is_leaf(term):
                stack.extend((arg, False) for arg in reversed(term.args))
    return order
