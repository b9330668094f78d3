"""The cost of a program: an estimate of the seconds that one call takes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from numbers import Real
from typing import Any, Literal
from weakref import WeakKeyDictionary

from tensoregg.egraph import kernels
from tensoregg.errors import ArgumentError, Error
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.control import Control
from tensoregg.ir.fusion import Stage, partition
from tensoregg.ir.hinted import Hinted
from tensoregg.ir.overwriting import InPlace, in_place, may_overwrite
from tensoregg.machine.machine import Machine
from tensoregg.machine.rates import Rates
from tensoregg.rules.dsl.pinning import is_barrier, plain, unpin

_Method = Literal["rates", "compute", "load", "store", "program"]

Grouping = Callable[[Graph], Sequence[int]]
"""The bytes of each load and store that a program's kernels would do block by block."""

# A finalist is priced whole, and then for what blocks could spare it.
_partitions = WeakKeyDictionary[Graph, list[Stage]]()


class CostModel:
    """Estimates seconds. To steer the optimizer, override a method in a subclass.

    Extraction searches with `compute`, `load` and `store`, and ranks the programs that it finds
    with `program`, which adds up the same three. Sizes that are open have their likely values.
    """

    def rates(self, graph: Graph, machine: Machine) -> Rates:
        """How fast `machine` is when it runs a program like `graph`."""
        return Rates(machine, _weight_bytes(graph))

    def compute(self, term: Term, rates: Rates) -> float:
        """Applying `term`'s own operator once, with its operands at hand."""
        if isinstance(op := term.op, Control):
            for body in (body for body in op.bodies if body not in rates.bodies):
                likely = Hinted().graph(in_place(body))
                own = replace(self.rates(likely, rates.machine), bodies=rates.bodies)
                rates.bodies[body] = self.program(likely, own)
            return op.runs * sum(rates.bodies[body] for body in op.bodies)
        return kernels.seconds(term, rates)

    def load(self, term: Term, rates: Rates) -> float:
        """Reading `term`'s elements from memory."""
        if term.is_constant:
            return rates.load_weights(kernels.data_of(term).type.nbytes)
        return rates.load(term.type.nbytes)

    def store(self, term: Term, rates: Rates) -> float:
        """Running a kernel that writes `term`'s elements to memory, its arithmetic aside."""
        return rates.store(term.type.nbytes)

    def stage(self, stage: Stage, rates: Rates) -> float:
        """One fused kernel."""
        # A single number is computed once, outside the loops.
        computing = sum(
            self.compute(term, rates) * (1.0 if term.size == 1 else evaluations / term.size)
            for term, evaluations in stage.computed.items()
        )
        loading = sum(
            self.load(term, rates) * min(1.0, loads / term.size)
            for term, loads in stage.reads.items()
            if term.size
        )
        storing = sum(self.store(term, rates) for term in _written(stage.result))
        if copy := _copied_operand(stage, rates.machine):
            storing += self.store(copy, rates) + self.load(copy, rates)
        return computing + loading + storing

    def program(self, graph: Graph, rates: Rates) -> float:
        """A whole program, fused as the code generator will fuse it."""
        return sum(self.stage(stage, rates) for stage in _stages(graph))


class Prices:
    """A cost model at fixed rates, with its answers checked and remembered."""

    def __init__(
        self,
        model: CostModel | None,
        graph: Graph,
        machine: Machine,
        grouping: Grouping | None = None,
    ) -> None:
        if not isinstance(model, CostModel | None):
            raise ArgumentError(
                f"cost_model must be an instance of tensoregg.CostModel, not {model!r}. "
                "Subclass it, override `compute`, and pass cost_model=YourModel()."
            )
        self._model, self.machine = model or CostModel(), machine
        self._grouping = None if model else grouping  # another model's seconds are its own
        self.may_overwrite = may_overwrite(graph)
        self._hinted = Hinted()
        self._rates = self._ask("rates", self._hinted.graph(graph), machine)
        self._known: dict[tuple[_Method, Term], float] = {}
        self._programs: dict[Graph, float] = {}
        self._spared: dict[Graph, float] = {}
        # Copies, whose stages are forgotten with these prices.
        self.unpinned = cache(lambda graph: replace(unpin(graph)))

    def within(self, body: Graph) -> "Prices":
        """The same model, at the rates of a body that runs over and over."""
        prices = Prices(self._model, body, self.machine)
        prices._rates = replace(prices._rates, bodies=self._rates.bodies)
        return prices

    def compute(self, term: Term) -> float:
        return self._remembered("compute", term)

    def load(self, term: Term) -> float:
        return self._remembered("load", term)

    def store(self, term: Term) -> float:
        return self._remembered("store", term)

    def constant(self, term: Term, *, in_memory: bool) -> float:
        """Having a term of constants in memory, or else in an expression."""
        term = self._hinted.term(term)
        data = kernels.data_of(term)
        is_literal = isinstance(data.op, ops.Scalar)
        if in_memory:
            return self.store(term) if is_literal or data.size < term.size else 0.0
        return 0.0 if is_literal else self.load(term)

    def program(self, graph: Graph) -> float:
        if graph not in self._programs:
            likely = self._hinted.graph(in_place(self.unpinned(graph)))
            self._programs[graph] = self._checked("program", likely)
        return self._programs[graph]

    def fastest(self, finalists: Sequence[Graph]) -> Graph:
        """The cheapest, once its stages are grouped into blocks; of equals, the first.

        Grouping takes long, so it is done only for those that it could put first.
        """
        cheapest = min(finalists, key=self.program)
        if self._grouping is None or len(finalists) == 1:
            return cheapest
        least = {graph: self.program(graph) - self._most_spared(graph) for graph in finalists}
        while True:
            leader = min(least, key=least.__getitem__)
            if all(self.program(leader) <= low for g, low in least.items() if g is not leader):
                return leader
            if leader not in self._spared:
                self._spared[leader] = sum(
                    map(self._rates.spared, self._grouping(self.unpinned(leader)))
                )
            if (cost := self.program(leader) - self._spared[leader]) <= least[leader]:
                return leader
            least[leader] = cost

    def _most_spared(self, graph: Graph) -> float:
        """If every result but the outputs passed on block by block."""
        likely = self._hinted.graph(self.unpinned(graph))
        spared = cache(self._rates.spared)
        if not any(spared(term.type.nbytes) for term in likely.terms):
            return 0.0
        stages = _stages(likely)
        passed = {stage.result for stage in stages}.difference(likely.roots)
        moved = (term for stage in stages for term in (stage.result, *stage.reads))
        return sum(spared(term.type.nbytes) for term in moved if term in passed)

    def reads_in_place(self, term: Term) -> bool:
        return kernels.reads_in_place(self._hinted.term(term), self.machine)

    def _remembered(self, method: _Method, term: Term) -> float:
        key = method, term
        if key not in self._known:
            likely = self._hinted.term(plain(term))
            is_free = not likely.size or (method == "compute" and is_barrier(term))
            self._known[key] = 0.0 if is_free else self._checked(method, likely)
        return self._known[key]

    def _checked(self, method: _Method, subject: Term | Graph) -> float:
        seconds = self._ask(method, subject, self._rates)
        if not isinstance(seconds, Real) or math.isnan(seconds) or seconds < 0:
            complaint = self._blame(f"gave {seconds!r}", subject)
            raise ArgumentError(f"{complaint}. Return seconds, a number >= 0.")
        return float(seconds)

    def _ask(self, method: _Method, subject: Term | Graph, context: Rates | Machine) -> Any:
        try:
            return getattr(self._model, method)(subject, context)
        except Error:
            raise
        except Exception as error:
            complaint = self._blame(f"raised {type(error).__name__} ({error})", subject)
            raise ArgumentError(complaint) from error

    def _blame(self, what: str, subject: Term | Graph) -> str:
        on = repr(subject) if isinstance(subject, Term) else "a program"
        return f"the cost model {type(self._model).__name__} {what}, pricing {on}"


def _stages(graph: Graph) -> list[Stage]:
    if (stages := _partitions.get(graph)) is None:
        stages = _partitions[graph] = partition(graph)
    return stages


def _written(term: Term) -> tuple[Term, ...]:
    """What a stage stores to make `term`. The stages of a body pay for their own."""
    if isinstance(term.op, InPlace):
        return term.args[-1:]
    return () if isinstance(term.op, Control) else (term,)


def _copied_operand(stage: Stage, machine: Machine) -> Term | None:
    """An operand that the stage's contraction would read in place, but has to compute first."""
    if stage.anchor is None or not kernels.reads_in_place(stage.anchor, machine):
        return None
    operand = source = stage.anchor.args[1]
    while source not in stage.reads and source.traits.is_addressable:
        source = source.args[0]
    return None if source in stage.reads else operand


def _weight_bytes(graph: Graph) -> int:
    """The constants, once folded, that a call reads whole. It reads little of a table."""
    computed = (t for t in graph.terms if not t.is_constant and not isinstance(t.op, ops.Gather))
    data = {kernels.data_of(arg) for term in computed for arg in term.args if arg.is_constant}
    return sum(term.type.nbytes for term in data if not isinstance(term.op, ops.Scalar))
