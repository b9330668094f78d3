"""A whole program, and the walks over it. None recurses: models are thousands of terms deep."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from tensoregg.errors import ShapeError
from tensoregg.ir.dims import (
    MAX_EXTENT,
    Condition,
    Sizes,
    Symbol,
    as_symbol,
    open_among,
    possible,
    symbols_in,
)
from tensoregg.ir.term import Term


@dataclass(frozen=True)
class Graph:
    """`outputs` as functions of `inputs`, which lists every `Input` term, used or not."""

    inputs: tuple[Term, ...]
    outputs: tuple[Term, ...]
    sizes: tuple[tuple[Symbol, Term], ...] = ()
    """The symbols that data decides, each with an int64 scalar that needs only earlier ones."""
    conditions: tuple[tuple[Condition, str], ...] = ()
    """What it requires of sizes beyond what its terms do, each with a phrase for what needs it."""
    checks: tuple[Term, ...] = ()
    """The terms that are computed because they may fail, in the order of the source."""
    aliases: tuple[tuple[int, int], ...] = ()
    """The positions of an output, and of the input whose array it overwrites."""

    @property
    def roots(self) -> tuple[Term, ...]:
        """All that a run computes, in an order that finds each size before it is used."""
        return *(term for _, term in self.sizes), *self.checks, *self.outputs

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """Every term that the roots need, each after its operands."""
        return tuple(postorder(self.roots))

    @cached_property
    def symbols(self) -> tuple[Symbol, ...]:
        """Those that the inputs' shapes bind, in order of appearance."""
        found = (as_symbol(extent) for x in self.inputs for extent in x.shape)
        return tuple(dict.fromkeys(symbol for symbol in found if symbol is not None))

    @cached_property
    def requirements(self) -> dict[Condition, str]:
        """What must hold of the sizes before a kernel that uses them runs, and what needs it."""
        found = dict(self.conditions)
        for term in self.terms:
            for condition in requirements_of(term):
                types = " and ".join(str(x.type) for x in term.args or [term])
                found.setdefault(condition, f"{term.op.label} of {types}")
        return found

    @property
    def limits(self) -> list[Condition]:
        """The requirements and the symbols' ranges, for a caller that knows nothing of either."""
        decided, differences = dict(self.sizes), list[int]()
        for symbol in (*self.symbols, *decided):
            differences += [symbol.atom - symbol.low] * (symbol.low != 0 or symbol in decided)
            differences += [symbol.high - symbol.atom] * (symbol.high != MAX_EXTENT)
        return [*(Condition(size, ">=") for size in differences), *self.requirements]

    @cached_property
    def digest(self) -> str:
        """A hash of the whole program, the same in every process."""
        terms = postorder((*self.inputs, *self.roots))
        number = {term: i for i, term in enumerate(terms)}
        rows = [(term.op, [number[arg] for arg in term.args]) for term in terms]
        text = repr((rows, len(self.inputs), [number[root] for root in self.roots]))
        # An extent prints only the names of its symbols.
        symbols = [(i, symbols_in(sizes)) for i, t in enumerate(terms) if (sizes := t.op.dims)]
        if symbols or self.sizes:
            text += repr((symbols, [symbol for symbol, _ in self.sizes], self.conditions))
        if self.checks or self.aliases:
            text += repr((len(self.checks), self.aliases))
        return hashlib.sha256(text.encode()).hexdigest()

    def with_roots(self, roots: Iterable[Term]) -> "Graph":
        """The same program, computed by other terms. It still requires all that this one does."""
        terms, count = tuple(roots), len(self.sizes)
        sizes = tuple((symbol, term) for (symbol, _), term in zip(self.sizes, terms, strict=False))
        conditions = tuple(self.requirements.items())
        checks, outputs = terms[count:][: len(self.checks)], terms[count + len(self.checks) :]
        return replace(self, outputs=outputs, sizes=sizes, conditions=conditions, checks=checks)

    def rewritten(self, rewrite: Callable[[Term], Term]) -> "Graph":
        """The graph with `rewrite` applied to each term once, after its operands."""
        return self.mapped(lambda _, new: rewrite(new))

    def mapped(self, rewrite: Callable[[Term, Term], Term]) -> "Graph":
        """As `rewritten`, where `rewrite` is given each term as it was, and on its new operands."""
        new: dict[Term, Term] = {}
        for term in self.terms:
            args = tuple(new[arg] for arg in term.args)
            new[term] = rewrite(term, term if args == term.args else Term(term.op, *args))
        return self.with_roots(new[root] for root in self.roots)

    def specialized(self, sizes: Sizes) -> "Graph":
        """With these values for symbols. They may be symbolic, to rename or to unify some."""
        conditions = [(condition.given(sizes), cause) for condition, cause in self.conditions]
        for (holds, cause), (condition, _) in zip(conditions, self.conditions, strict=True):
            if not possible(holds):
                raise ShapeError(f"{cause} needs {condition}")
        inputs, roots = len(self.inputs), specialized((*self.inputs, *self.roots), sizes)
        decided = zip(self.sizes, roots[inputs:], strict=False)
        return replace(
            self,
            inputs=roots[:inputs],
            outputs=roots[len(roots) - len(self.outputs) :],
            checks=roots[inputs + len(self.sizes) :][: len(self.checks)],
            sizes=tuple((s.given(sizes), term) for (s, _), term in decided if s not in sizes),
            conditions=tuple(
                (c, cause) for holds, cause in conditions for c in open_among([holds])
            ),
        )


def requirements_of(term: Term) -> list[Condition]:
    """What its operator needs of the sizes, and their ranges do not prove."""
    return [] if term.is_static else open_among(term.op.requires(*(x.type for x in term.args)))


def specialized(roots: Iterable[Term], sizes: Sizes) -> tuple[Term, ...]:
    """`roots` with these values for symbols."""
    roots = tuple(roots)
    new: dict[Term, Term] = {}
    for term in postorder(roots):
        new[term] = Term(term.op.specialized(sizes), *(new[arg] for arg in term.args))
    return tuple(new[root] for root in roots)


def postorder(roots: Iterable[Term], is_leaf: Callable[[Term], bool] | None = None) -> list[Term]:
    """The terms under `roots`, each once and after its operands, going no deeper than a leaf."""
    order: list[Term] = []
    seen: set[Term] = set()
    path: list[tuple[Term, Iterator[Term]]] = []
    pending = iter(tuple(roots))
    while True:
        for term in pending:
            if term not in seen:
                seen.add(term)
                if term.args and not (is_leaf and is_leaf(term)):
                    path.append((term, pending))
                    pending = iter(term.args)
                    break
                order.append(term)
        else:
            if not path:
                return order
            term, pending = path.pop()
            order.append(term)
