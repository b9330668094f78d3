"""An operator is its class and its lowering. This file adds two, and edits nothing else."""

from dataclasses import dataclass

import numpy as np
import pytest

from tensoregg.codegen.loops import values
from tensoregg.codegen.lower.elements import element
from tensoregg.driver import pipeline
from tensoregg.driver.options import Options
from tensoregg.errors import UnsupportedError
from tensoregg.format import container
from tensoregg.format.terms import TermReader, TermWriter
from tensoregg.ir import Fn, Term, ops
from tensoregg.ir.printer import listing
from tensoregg.ir.traits import Access, Read, Role, Traits
from tests.codegen.support import arguments_for, assert_close, compiled, given, graph_of, weights


@dataclass(frozen=True)
class Mirrored(ops.Op):
    """x plus its reflection along an axis."""

    axis: int

    saved_as = "mirrored", "axis"

    def infer(self, x):
        self.check_axes((self.axis,), x)
        return x

    def evaluate(self, x):
        return x + np.flip(x, self.axis)

    def traits(self, y, x):
        return Traits.of_formula(Role.MAP, Read(Access.ANY, 2, 2), work=1, operations=1)


@element.register(Mirrored)
def _mirrored(op: Mirrored, elements, term, at, conditions):
    other = list(at)
    other[op.axis] = at[op.axis] * -1 + (term.shape[op.axis] - 1)
    return values.apply(Fn.ADD, *(elements.at(term.args[0], i, conditions) for i in (at, other)))


def mirrored(x, axis):
    return Term(Mirrored(axis), x)


def test_a_new_operator_is_printed_saved_loaded_optimized_and_compiled():
    x, w = given("x", 6, 20), weights(20, 8)
    graph = graph_of(mirrored(x.mT.mT * 1, 1) @ mirrored(w, 0))
    assert "mirrored(%2, axis=1)" in listing(graph)

    writer = TermWriter()
    document = {"graph": writer.graph(graph)} | writer.tables
    contents = container.parse(b"".join(container.pieces(document, writer.blocks)), "file")
    loaded = TermReader(contents).graph(contents.document["graph"])
    assert loaded == graph

    program = pipeline.build(loaded, Options.of(threads=1))
    assert "mirrored(x, axis=1)" in listing(program.best)
    (a,), b = arguments_for(graph), w.op.data
    assert_close(program.call(a)[0], (a + a[:, ::-1]) @ (b + b[::-1]))


@pytest.mark.parametrize("omitted", ["infer", "evaluate", "traits", "saved_as"])
def test_an_operator_that_omits_a_part_cannot_be_defined(omitted):
    parts = {name: vars(Mirrored)[name] for name in ("infer", "evaluate", "traits", "saved_as")}
    del parts[omitted]
    with pytest.raises(TypeError, match=f"Partial must define `{omitted}`"):
        type("Partial", (ops.Op,), parts | {"__module__": ops.__name__})


def test_a_users_operator_that_omits_a_part_is_refused_where_it_is_applied():
    class Partial(ops.Op):
        infer, evaluate = Mirrored.infer, Mirrored.evaluate

    with pytest.raises(UnsupportedError, match=r"must define `traits`.*rules\.operator"):
        Term(Partial(), given("x", 3))


def test_two_operators_cannot_be_saved_under_one_name():
    with pytest.raises(TypeError, match="'gather', which is taken"):
        type("Rival", (Mirrored,), {"saved_as": ("gather", "axis")})


def test_an_operator_without_a_lowering_is_refused_by_name():
    parts = {name: vars(Mirrored)[name] for name in ("infer", "evaluate", "traits")}
    bare = type("Bare", (ops.Op,), parts | {"saved_as": ("bare",), "axis": 0})
    with pytest.raises(UnsupportedError, match="bare has no lowering"):
        compiled(Term(bare(), given("x", 4)))


@pytest.mark.parametrize("shape", [(4, 6, 3, 3), (4, 6, 6, 3, 3)])
def test_a_unit_axis_does_not_change_the_role_of_a_sum(shape):
    plain, padded = (given("x", *s).sum([-2, -1]) for s in (shape, (1, *shape)))
    assert plain.traits == padded.traits
