"""Which updates write into their operand's memory, for the cost model and the code generator.

Terms stay pure, so this is only a plan. It stores whatever would read an array's old elements too
late, so that the old array is dead once it is overwritten. Where it lives on even so, the code
generator copies it first.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tensoregg.ir import ops
from tensoregg.ir.control import Control, While
from tensoregg.ir.dims import proved
from tensoregg.ir.fusion import ANCHORS, elements, role_of
from tensoregg.ir.graph import Graph
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.spans import Span
from tensoregg.ir.term import Term
from tensoregg.ir.traits import Access, Read, Role, Traits, once_each
from tensoregg.ir.types import TensorType


class InPlace:
    """Stores its last operand into its first, of which it reads nothing that it has changed."""

    def traits(self, y: TensorType, x: TensorType, *others: TensorType) -> Traits:
        reads = Read(Access.ANY, 0, 1), *once_each(y, *others, access=Access.ANY)
        return Traits.of_formula(Role.OPAQUE, *reads, work=0, operations=0)


@dataclass(frozen=True)
class UpdateInPlace(InPlace, ops.Update):
    @property
    def label(self) -> str:
        return "update"


@dataclass(frozen=True)
class ScatterInPlace(InPlace, ops.Scatter):  # type: ignore[misc]
    @property
    def label(self) -> str:
        return "scatter"


def may_overwrite(graph: Graph) -> bool:
    """Whether any array of `graph` is its own to change."""
    return bool(graph.aliases) or any(
        isinstance(t.op, Control | ops.Parameter) for t in graph.terms
    )


def in_place(graph: Graph) -> Graph:
    """The graph with updates in place, and with more outputs: the terms that must be stored."""
    if not may_overwrite(graph):
        return graph
    plan = _Plan(graph)
    new: dict[Term, Term] = {}
    for term in graph.terms:
        new[term] = Term(plan.operators.get(term, term.op), *(new[arg] for arg in term.args))
    planned = graph.with_roots(new[root] for root in graph.roots)
    return replace(planned, outputs=(*planned.outputs, *(new[term] for term in plan.stored)))


def overwritten(term: Term) -> list[Term]:
    """The arrays whose memory `term` takes over, if nothing needs them afterwards."""
    match op := term.op:
        case InPlace():
            operands = term.args[:1]
        case While():
            operands = term.args[: op.carried]
        case Control():
            types = {result.type for result in term.results}
            operands = tuple(arg for arg in term.args[1:] if arg.type in types)
        case _:
            operands = ()
    return [_whole(x) for x in operands if x.size != 1]


def successions(graph: Graph) -> Iterator[tuple[Term, Term]]:
    """Each output that is to end up in an input's memory, and that input."""
    pairs = [(graph.outputs[output], graph.inputs[x]) for output, x in graph.aliases]
    if any(isinstance(x.op, ops.Parameter) for x in graph.inputs):
        pairs = list(zip(graph.outputs, graph.inputs, strict=False))
    return ((_whole(y), x) for y, x in pairs if y.type == x.type and x.size != 1)


class _Plan:
    def __init__(self, graph: Graph) -> None:
        self.operators: dict[Term, ops.Op] = {}
        self.stored: dict[Term, None] = {}
        self._position = {term: i for i, term in enumerate(graph.terms)}
        self._users: dict[Term, list[Term]] = defaultdict(list)
        self._outputs = set(map(_whole, graph.outputs))
        # The writers below each term, as the bits of an integer.
        self._bit: dict[Term, int] = {}
        self._below: dict[Term, int] = {}
        owned = {graph.inputs[x] for _, x in graph.aliases}
        for term in graph.terms:
            below = 0
            for arg in term.args:
                self._users[arg].append(term)
                below |= self._below[arg] | self._bit.get(arg, 0)
            self._below[term] = below
            is_update = isinstance(term.op, ops.Update | ops.Scatter | Result)
            is_writer = is_update and _whole(term.args[0]) in owned
            if is_writer or isinstance(term.op, Control | ops.Parameter):
                owned.add(term)
                self._bit[term] = 1 << len(self._bit)
        for writer in self._bit:
            match writer.op:
                case Control():
                    self._pass_operands(writer)
                case ops.Update() | ops.Scatter():
                    self._update(writer)
        for output, x in successions(graph):
            if output not in self._bit:
                stray = self._strays(output, x, list(map(Span, x.shape)))
                self._store(*(stray if all(_is_small(view, x) for view in stray) else ()))

    def _store(self, *terms: Term) -> None:
        self.stored |= dict.fromkeys(map(_whole, terms))

    def _pass_operands(self, control: Term) -> None:
        self._store(*control.args)
        for x in overwritten(control):
            self._release(x, control)

    def _update(self, writer: Term) -> None:
        op, x, patch = writer.op, _whole(writer.args[0]), writer.args[-1]
        is_released = self._release(x, writer)
        if isinstance(op, ops.Update):
            spans = ops.Slice(op.starts, op.steps, patch.shape).spans
            strays = self._strays(patch, writer.args[0], spans)
            self.operators[writer] = UpdateInPlace(op.starts, op.steps)
        else:
            assert isinstance(op, ops.Scatter)
            strays = self._strays(patch, writer.args[0], None)
            self.operators[writer] = ScatterInPlace(op.fn)
            self._store(writer.args[1])
        strays = [] if patch.size == 1 else strays  # it is computed before it is stored
        is_light = x not in strays and sum(map(elements, strays)) < elements(patch)
        is_large = isinstance(op, ops.Update) and not _is_small(patch, x)
        # One pass into new memory beats a pass to copy or to set aside, and another to patch.
        if _whole(patch) is x or (is_large and not (is_released and is_light)):
            del self.operators[writer]
            self._store(writer)
        else:
            self._store(x, *(strays if is_light else [patch] if strays else []))

    def _release(self, x: Term, writer: Term) -> bool:
        """Stores what is made of `x` before `writer` and used after. False if x itself is."""
        bit, readers, pending, late = self._bit[writer], {x}, [x], set()
        while pending:
            for user in self._users[term := pending.pop()]:
                if self._below[user] & bit:
                    late.add(term)
                elif user not in readers and user is not writer and not self._is_stored(user):
                    readers.add(user)
                    pending.append(user)
        order = sorted(readers, key=self._position.__getitem__)
        loaded: dict[Term, int] = {}
        for term in order:
            is_part = isinstance(term.op, ops.Slice | ops.Gather) and _whole(term.args[0]) is x
            below = sum(loaded.get(arg, 0) for arg in term.args)
            loaded[term] = elements(term) if is_part or term is x else min(below, elements(x))
        for term in reversed(order[1:]):
            if term in late and _is_small(term, x) and elements(term) <= loaded[term]:
                self._store(term)
            elif term in late:
                late.update(term.args)
        return x not in late and x not in self._outputs

    def _strays(self, patch: Term, array: Term, region: list[Span] | None) -> list[Term]:
        """The views of `array` from which `patch` may read an element of `region` out of turn.

        An element is read in turn if it is read only to make the one that replaces it.
        """
        x, strays = _whole(array), dict[Term, None]()
        pending = [(patch, True)]
        seen = set(pending)
        while pending:
            term, is_in_turn = pending.pop()
            op, source = term.op, _whole(term.args[0]) if term.args else None
            if term is x:
                if not (is_in_turn and region == list(map(Span, array.shape))):
                    strays[term] = None
                continue
            if term is not patch and (self._is_stored(term) or role_of(term) in ANCHORS):
                continue
            operands = term.args
            if isinstance(op, ops.Slice | ops.Gather) and source is x:
                operands = term.args[1:]
                if not _is_harmless(term, array, region, is_in_turn=is_in_turn):
                    strays[term] = None
            is_in_turn &= term.traits.is_elementwise or isinstance(op, ops.Reshape)
            fresh = [(arg, is_in_turn) for arg in operands if (arg, is_in_turn) not in seen]
            seen.update(fresh)
            pending += fresh
        return [] if role_of(patch) in ANCHORS else list(strays)

    def _is_stored(self, term: Term) -> bool:
        return term in self.stored or term in self._outputs or role_of(term) is Role.OPAQUE


def _is_harmless(view: Term, array: Term, region: list[Span] | None, *, is_in_turn: bool) -> bool:
    if region is None or not isinstance(view.op, ops.Slice) or view.args[0].shape != array.shape:
        return False
    spans = view.op.spans
    return (is_in_turn and spans == region) or any(map(_are_apart, spans, region))


def _are_apart(a: Span, b: Span) -> bool:
    if a.step == b.step and proved((a.start - b.start) % abs(a.step) > 0):
        return True
    (a_low, a_high), (b_low, b_high) = _ends(a), _ends(b)
    return proved(a_high < b_low) or proved(b_high < a_low)


def _ends(span: Span) -> tuple[int, int]:
    last = span.start + span.step * (span.count - 1)
    return (span.start, last) if span.step > 0 else (last, span.start)


def _is_small(part: Term, whole: Term) -> bool:
    return 2 * elements(part) <= elements(whole)


def _whole(term: Term) -> Term:
    """The term whose memory holds `term`: a reshape shares its operand's."""
    while isinstance(term.op, ops.Reshape):
        term = term.args[0]
    return term
