"""A program optimized for somebody else's runtime, which runs one operator at a time."""

from dataclasses import replace

from tensoregg.driver import pipeline
from tensoregg.egraph import CostModel
from tensoregg.export.interface import Interface
from tensoregg.ir import Graph, Term, build, ops, postorder
from tensoregg.ir.control import Control
from tensoregg.ir.folding import folded_terms
from tensoregg.ir.interpreter import evaluate
from tensoregg.ir.traits import Role
from tensoregg.machine.rates import Rates
from tensoregg.rules import DEFAULT, Rule, RuleSet

# What it costs a runtime to start an operator, in seconds.
DISPATCH = 1e-6
# These only suit our own kernels, as do the built-in rules of the phase "lower".
_FOR_OUR_KERNELS = {
    "activations",
    "quantization",
    "storage",
    "transposed_convolution",
    "conv_to_channels_last",
}


class Unfused(CostModel):
    """Each operator reads its operands from memory and writes its result there. Views are free."""

    def compute(self, term: Term, rates: Rates) -> float:
        if isinstance(term.op, Control) or term.traits.role is Role.LEAF:
            return super().compute(term, rates)
        if term.traits.role is Role.VIEW and not isinstance(term.op, ops.Pad):
            return DISPATCH
        read = (x.args[0] if isinstance(x.op, ops.Broadcast) else x for x in term.args)
        traffic = sum(rates.load(x.type.nbytes) for x in read if not isinstance(x.op, ops.Scalar))
        traffic *= not isinstance(term.op, ops.Gather)
        return DISPATCH + super().compute(term, rates) + traffic + rates.store(term.type.nbytes)

    def load(self, term: Term, rates: Rates) -> float:
        return 0.0

    store = load

    def program(self, graph: Graph, rates: Rates) -> float:
        return sum(self.compute(term, rates) for term in graph.terms if not term.is_constant)


def portable(interface: Interface) -> Graph:
    """The interface's outputs and then its checks, with what is constant worked out."""
    options = interface.compiled.options
    rules = RuleSet(rule for rule in options.rules if _is_portable(rule))
    settings = replace(options, rules=rules, cost_model=Unfused())
    optimized = pipeline.optimize(interface.compiled.graph, settings).graph
    return _folded(channels_first(interface.graph(optimized)))


def channels_first(graph: Graph) -> Graph:
    """With each convolution in the layout that other runtimes have."""

    def rewrite(term: Term) -> Term:
        if isinstance(op := term.op, Control):
            return Term(op.with_bodies(list(map(channels_first, op.bodies))), *term.args)
        if not isinstance(op, ops.Conv) or not op.channels_last:
            return term
        x, filters = term.args[0].moveaxis(-1, 1), term.args[1].moveaxis(-1, 0).moveaxis(-1, 1)
        return Term(replace(op, channels_last=False), x, filters).moveaxis(1, -1)

    return graph.rewritten(rewrite)


def _is_portable(rule: Rule) -> bool:
    is_ours = rule.phase == "lower" or not _FOR_OUR_KERNELS.isdisjoint((rule.family, rule.name))
    return not is_ours or rule not in DEFAULT


def _folded(graph: Graph) -> Graph:
    folded = folded_terms(graph)
    wanted = [x for x in postorder(graph.roots, folded.__contains__) if x in folded and x.args]
    values = dict(zip(wanted, map(build.constant, evaluate(wanted)), strict=True))

    def rewrite(old: Term, new: Term) -> Term:
        if isinstance(op := new.op, Control):
            return Term(op.with_bodies(list(map(_folded, op.bodies))), *new.args)
        return values.get(old, new)

    return graph.mapped(rewrite)
