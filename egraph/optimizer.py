"""The optimizer: saturate and extract, once to simplify and once to explore."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tensoregg.egraph.cost import CostModel, Prices
from tensoregg.egraph.egraph import EGraph
from tensoregg.egraph.engine import Engine
from tensoregg.egraph.explanation import Explanation, explain_program, explain_rule
from tensoregg.egraph.extraction import Extraction, extract
from tensoregg.egraph.history import History, Pass
from tensoregg.egraph.limits import Limits
from tensoregg.egraph.matching import Matcher
from tensoregg.egraph.report import Report, Saturation, Stop
from tensoregg.egraph.saturation import saturate, sweep
from tensoregg.ir import Graph
from tensoregg.ir.precision import Precision
from tensoregg.machine.machine import Machine
from tensoregg.rules.dsl import Rule, RuleSet
from tensoregg.rules.dsl.pinning import pin, unpin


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
) -> Optimized:
    """The cheapest program that the rules allowed at `precision` can make of `graph`."""
    limits, offered = limits or Limits(), RuleSet(rules)
    prices = Prices(cost_model, graph, machine)
    written = best = Extraction(pin(graph), prices.program(graph))
    passes: list[Pass] = []
    with Engine(limits.seconds) as engine:
        for pass_rules in _passes(list(offered.allowed(precision))):
            started = time.perf_counter()
            matcher = Matcher(EGraph(best.graph, engine), engine, pass_rules)
            runs = _saturate(matcher, pass_rules, limits)
            saturated = time.perf_counter()
            best = Extraction.unchanged(matcher.egraph, best)
            if _has_news(matcher, pass_rules, passes):
                best = extract(matcher.egraph, best, prices, limits.solver_work)
            seconds = saturated - started, time.perf_counter() - saturated
            passes.append(Pass(matcher.egraph, dict(matcher.activity), tuple(runs), best, *seconds))
    history = History(graph, offered, precision, prices, tuple(passes))
    result = graph if best.graph is written.graph else unpin(best.graph)
    return Optimized(result, _report(written.cost, best.cost, passes), history)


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


def _saturate(matcher: Matcher, rules: Sequence[Rule], limits: Limits) -> list[Saturation]:
    present = {rule.phase for rule in rules}
    nodes, iterations = limits.nodes_for(len(matcher.egraph)), limits.iterations
    runs = []
    if phases := [phase for phase in ("simplify", "explore") if phase in present]:
        runs.append(saturate(matcher, phases, nodes=nodes, iterations=iterations))
    if "lower" in present and iterations:
        size = len(matcher.egraph.unions)
        # One sweep cannot run away, and it may add a dozen forms of every convolution.
        runs.append(sweep(matcher, "lower", nodes=limits.nodes_for(2 * len(matcher.egraph))))
        if "simplify" in present and len(matcher.egraph.unions) > size:
            runs.append(saturate(matcher, ["simplify"], nodes=nodes, iterations=iterations))
    return runs


def _report(cost_before: float, cost_after: float, passes: Sequence[Pass]) -> Report:
    used = Counter(rewrite.rule for one in passes for rewrite in one.result.rewrites)
    return Report(
        cost_before,
        cost_after,
        dict(sorted(used.items(), key=lambda item: (-item[1], item[0]))),
        tuple(run for one in passes for run in one.saturations),
        sum(one.saturation_seconds for one in passes),
        sum(one.extraction_seconds for one in passes),
    )
