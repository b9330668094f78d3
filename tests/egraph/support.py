"""Small rules and programs for the optimizer's tests, and a view of an e-graph's equalities."""

import numpy as np

from tensoregg.egraph import optimize
from tensoregg.ir import Graph, Term, ops
from tensoregg.ir.build import constant, placeholder
from tensoregg.ir.interpreter import interpret
from tensoregg.machine.machine import Machine
from tensoregg.rules import Scalar, Tensor, number_of, require, rule

MACHINE = Machine(2, 64, 32, l1_bytes=48 << 10, l2_bytes=1 << 20, l3_bytes=32 << 20)


@rule(numerics="rounding", phase="explore")
def bracket_right(a: Tensor, b: Tensor, c: Tensor):
    return (a @ b) @ c, a @ (b @ c)


@rule(numerics="rounding", phase="explore")
def bracket_left(a: Tensor, b: Tensor, c: Tensor):
    return a @ (b @ c), (a @ b) @ c


@rule(numerics="exact")
def drop_unit_factor(x: Tensor, factor: Scalar):
    def unscaled():
        require(number_of(factor) == 1, "the factor is not one")
        return x

    return x * factor, unscaled


@rule(numerics="exact")
def count_up(x: Tensor, n: Scalar):
    """True of integers, and never done."""
    return x + n, lambda: (x + (int(number_of(n)) + 1)) - 1


def tensor(name, *shape, dtype="float32"):
    return placeholder(name, dtype, shape)


def weights(*shape, seed=0):
    return constant(np.random.default_rng(seed).standard_normal(shape) / shape[0], "float32")


def graph_of(*outputs):
    inputs = (term for term in Graph((), outputs).terms if isinstance(term.op, ops.Input))
    return Graph(tuple(inputs), outputs)


def optimized(output, rules, precision="default", **options):
    graph = output if isinstance(output, Graph) else graph_of(output)
    return optimize(graph, rules=rules, precision=precision, machine=MACHINE, **options)


def assert_same_results(before, after):
    rng = np.random.default_rng(0)
    arguments = [(4 * rng.standard_normal(x.shape)).astype(x.dtype) for x in before.inputs]
    for got, wanted in zip(interpret(after, arguments), interpret(before, arguments), strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert np.linalg.norm(got - wanted) <= 1e-4 * np.linalg.norm(wanted)


def equal_terms(result):
    """For each e-class of each of `result`'s e-graphs, a (term, rule or None) for every node.

    Each term is its node applied to the oldest form of its operands, down to the program's inputs.
    """
    for one in result._history.passes:
        egraph, terms = one.egraph, {}
        for node, enode in egraph.nodes.items():  # operands come before their users
            operands = [terms[operand] for operand in enode.operands]
            terms[node] = Term(enode.term.op, *operands) if operands else enode.term
        for nodes in egraph.classes().values():
            origins = (egraph.nodes[node].origin for node in nodes)
            yield [(terms[n], o and o.rule) for n, o in zip(nodes, origins, strict=True)]
