"""The optimizer: saturate and extract, once to simplify and once to explore."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tensoregg.egraph.cost import CostModel, Grouping, Prices
from tensoregg.egraph.egraph import EGraph
from tensoregg.egraph.engine import Engine
from tensoregg.egraph.explanation import Explanation, explain_program, explain_rule
from tensoregg.egraph.extraction import Extraction, extract
from tensoregg.egraph.history import History, Pass
from tensoregg.egraph.limits import Limits
from tensoregg.egraph.matching import Matcher
from tensoregg.egraph.planning import plan
from tensoregg.egraph.report import Report, Saturation, Stop
from tensoregg.egraph.saturation import saturate, sweep
from tensoregg.egraph.symmetry import symmetric_sizes
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.control import Control
from tensoregg.ir.edges import Demands, edges
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.precision import Precision
from tensoregg.ir.pruning import pruned
from tensoregg.ir.roundings import rounded_as
from tensoregg.machine.machine import Machine
from tensoregg.rules.dsl import Rule, RuleSet
from tensoregg.rules.dsl.pinning import pin
from tensoregg.rules.dsl.uses import describing

# What a body of scalars may hold besides. It is not worth the exact solver's time.
_PASSING = Control | Result | ops.Update | ops.Scatter | ops.Reshape


@dataclass(frozen=True, repr=False)
class Optimized:
    """An optimized program. It holds on to its e-graphs, from which `explain` answers."""

    graph: Graph
    report: Report
    _history: History = field(compare=False)

    def explain(self, rule: Rule | RuleSet | str | None = None) -> Explanation:
        """What the optimizer did; or what became of a rule, or of each that a name selects."""
        if rule is None:
            return explain_program(self._history, self.graph, self.report)
        return explain_rule(self._history, self.graph, rule)

    def __repr__(self) -> str:
        return str(self.report)


def optimize(
    graph: Graph,
    *,
    rules: Iterable[Rule],
    precision: Precision,
    machine: Machine,
    cost_model: CostModel | None = None,
    limits: Limits | None = None,
    grouping: Grouping | None = None,
) -> Optimized:
    """The cheapest program that the rules allowed at `precision` can make of `graph`."""
    limits, offered = limits or Limits(), RuleSet(rules)
    prices = Prices(cost_model, graph, machine, grouping)
    with Engine(limits.seconds) as engine:
        search = _Search(engine, list(offered.allowed(precision)), limits)
        result, passes = search.run(graph, prices)
    history = History(graph, offered, precision, prices, (*search.inner, *passes))
    costs = prices.program(graph), prices.program(result)
    return Optimized(result, _report(*costs, passes, search.inner), history)


class _Search:
    """Gives a program an e-graph, and then each body of a loop or a branch another."""

    def __init__(self, engine: Engine, rules: Sequence[Rule], limits: Limits) -> None:
        self._engine, self._rules, self._limits = engine, rules, limits
        self._bodies: dict[tuple[Graph, Demands], Graph] = {}
        self.inner: list[Pass] = []

    def run(self, graph: Graph, prices: Prices, wanted: Demands = ()) -> tuple[Graph, list[Pass]]:
        """The best program, and the passes over its own terms."""
        graph, passes = self._best(pruned(graph), prices, wanted)

        def with_best_bodies(term: Term) -> Term:
            if not isinstance(op := term.op, Control):
                return term
            bodies = [self._body(body, prices, demands[op]) for body in op.bodies]
            return Term(op.with_bodies(bodies), *term.args)

        if any(isinstance(term.op, Control) for term in graph.terms):
            graph = pruned(graph)
            demands = edges(graph, wanted).bodies
            graph = pruned(graph.rewritten(with_best_bodies))
        return graph, passes

    def _body(self, body: Graph, outer: Prices, wanted: Demands) -> Graph:
        if (body, wanted) not in self._bodies:
            best, passes = self.run(body, outer.within(body), wanted)
            self._bodies[body, wanted] = rounded_as(best, wanted)
            self.inner += passes
        return self._bodies[body, wanted]

    def _best(self, graph: Graph, prices: Prices, wanted: Demands) -> tuple[Graph, list[Pass]]:
        is_body = any(isinstance(x.op, ops.Parameter) for x in graph.inputs)
        computed = [term for term in graph.terms if term.args and not term.is_constant]
        if is_body and all(isinstance(term.op, Control | Result) for term in computed):
            return graph, []
        is_scalar = is_body and all(
            term.size == 1 or isinstance(term.op, _PASSING) for term in computed
        )
        solver_work = 0 if is_scalar else self._limits.solver_work
        written = Extraction(pin(graph, wanted), prices.program(graph))
        best, passes = self._searched(written, prices, solver_work)
        symmetric = {size for one in passes for size in symmetric_sizes(one.egraph)}
        if symmetric and (rigid := pin(graph, wanted, symmetric)).roots != written.graph.roots:
            written = Extraction(rigid, written.cost)
            best, passes = self._searched(written, prices, solver_work)
        return graph if best.graph is written.graph else prices.unpinned(best.graph), passes

    def _searched(
        self, best: Extraction, prices: Prices, solver_work: int
    ) -> tuple[Extraction, list[Pass]]:
        passes: list[Pass] = []
        for rules in _passes(self._rules):
            started = time.perf_counter()
            matcher = Matcher(EGraph(best.graph, self._engine), self._engine, rules)
            with describing(matcher.egraph.expression):
                runs = _saturate(matcher, rules, prices, self._limits)
            saturated = time.perf_counter()
            best = Extraction.unchanged(matcher.egraph, best)
            if _has_news(matcher, rules, passes):
                best = extract(matcher.egraph, best, prices, solver_work)
            seconds = saturated - started, time.perf_counter() - saturated
            passes.append(Pass(matcher.egraph, dict(matcher.activity), tuple(runs), best, *seconds))
        return best, passes


def _passes(rules: Sequence[Rule]) -> Iterable[Sequence[Rule]]:
    """Starting again from the simplified program keeps its discarded forms from multiplying."""
    simplifying = [rule for rule in rules if rule.phase == "simplify"]
    if simplifying:
        yield simplifying
    if len(simplifying) < len(rules):
        yield rules


def _has_news(matcher: Matcher, rules: Sequence[Rule], earlier: Sequence[Pass]) -> bool:
    """Whether any rule changed the e-graph, other than those that an earlier pass exhausted."""
    runs = [run for one in earlier for run in one.saturations]
    exhausted = {run.phase for run in runs if run.stop is Stop.SATURATED}
    changed = {name for name, activity in matcher.activity.items() if activity.rewrites}
    return any(rule.name in changed and rule.phase not in exhausted for rule in rules)


def _saturate(
    matcher: Matcher, rules: Sequence[Rule], prices: Prices, limits: Limits
) -> list[Saturation]:
    present = {rule.phase for rule in rules}
    nodes, iterations = limits.nodes_for(len(matcher.egraph)), limits.iterations
    runs = []
    if "plan" in present and iterations:
        plan(matcher, [rule for rule in rules if rule.phase == "plan"], prices, nodes=nodes)
    if phases := [phase for phase in ("simplify", "explore") if phase in present]:
        runs.append(saturate(matcher, phases, nodes=nodes, iterations=iterations))
    if "lower" in present and iterations:
        size = len(matcher.egraph.unions)
        # One sweep cannot run away, and it may add a dozen forms of every convolution.
        runs.append(sweep(matcher, "lower", nodes=limits.nodes_for(2 * len(matcher.egraph))))
        if "simplify" in present and len(matcher.egraph.unions) > size:
            runs.append(saturate(matcher, ["simplify"], nodes=nodes, iterations=iterations))
    return runs


def _report(
    cost_before: float, cost_after: float, own: Sequence[Pass], inner: Sequence[Pass]
) -> Report:
    """Of the runs over bodies, which may be many, it names only those that reached a limit."""
    passes = [*own, *inner]
    cut_short = (run for one in inner for run in one.saturations if run.stop is not Stop.SATURATED)
    used = Counter(rewrite.rule for one in passes for rewrite in one.result.rewrites)
    return Report(
        cost_before,
        cost_after,
        dict(sorted(used.items(), key=lambda item: (-item[1], item[0]))),
        (*(run for one in own for run in one.saturations), *cut_short),
        sum(one.saturation_seconds for one in passes),
        sum(one.extraction_seconds for one in passes),
    )
