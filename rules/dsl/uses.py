"""What lies beyond a match: how its operands are made, and in the phase "plan", who uses it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tensoregg.errors import RuleError
from tensoregg.ir import Term, ops, postorder
from tensoregg.ir.ranges import Ranges

Analysis = TypeVar("Analysis")


class Uses:
    """Who uses each term of a program. A constant is one leaf."""

    def __init__(self, roots: Iterable[Term]) -> None:
        self.roots = tuple(roots)
        self.terms = postorder(self.roots, lambda term: term.is_constant)
        self.position = {term: i for i, term in enumerate(self.terms)}
        self.users: dict[Term, list[Term | None]] = defaultdict(list)
        """Once for each use. None stands for the program's caller."""
        for term in self.terms:
            for arg in () if term.is_constant else term.args:
                self.users[arg].append(term)
        for root in self.roots:
            self.users[root].append(None)
        self.ranges = Ranges()
        self._analyses: dict[object, Any] = {}

    def tidied(self, terms: Sequence[Term]) -> tuple[Term, ...]:
        """`terms` with each run of new reshapes made one."""
        new: dict[Term, Term] = {}
        for term in postorder(terms, lambda term: term.is_constant or term in self.position):
            if not term.is_constant and term not in self.position:
                args = [new.get(arg, arg) for arg in term.args]
                if isinstance(term.op, ops.Reshape):
                    (x,) = args[0].args if isinstance(args[0].op, ops.Reshape) else args
                    new[term] = x.reshape(term.shape)
                else:
                    new[term] = Term(term.op, *args)
        return tuple(new.get(term, term) for term in terms)

    def reached(self, old: Iterable[Term], new: Iterable[Term]) -> set[Term]:
        """The program's terms that `new` is made of, and those of `old` above them."""
        kept = self.position.keys() & postorder(new, self.position.__contains__)
        return kept.union(postorder(old, lambda term: term in kept or term.is_constant))

    def analysis(self, make: Callable[..., Analysis], *settings: object) -> Analysis:
        """`make(self, *settings)`, made once for the program."""
        if (make, settings) not in self._analyses:
            self._analyses[make, settings] = make(self, *settings)
        return self._analyses[make, settings]


_current: ContextVar[Uses | None] = ContextVar("uses", default=None)
_expression: ContextVar[Callable[[Term], Term]] = ContextVar("expression", default=lambda x: x)


@contextmanager
def planning(roots: Iterable[Term]) -> Iterator[Uses]:
    """Makes `roots` the program that rules look at, unless one is being planned already."""
    uses = _current.get() or Uses(roots)
    token = _current.set(uses)
    try:
        yield uses
    finally:
        _current.reset(token)


def current_uses() -> Uses:
    if (uses := _current.get()) is None:
        raise RuleError('only a rule with phase="plan" sees the program around its match')
    return uses


def users_of(x: Term) -> tuple[Term, ...]:
    """The terms of the program that have `x` as an operand, in the order that they are computed."""
    return tuple(dict.fromkeys(filter(None, current_uses().users[x])))


@contextmanager
def describing(expression: Callable[[Term], Term]) -> Iterator[None]:
    """Lets `expression` say how the e-classes in a term are computed."""
    token = _expression.set(expression)
    try:
        yield
    finally:
        _expression.reset(token)


def written_out(x: Term) -> Term:
    """`x` as an expression in the program's inputs, where a rule was handed e-classes."""
    return _expression.get()(x)
