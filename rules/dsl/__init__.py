"""The language in which rules are written. `tensoregg.rules` exports all of it."""

from tensoregg.ir import Axes, Fn, Shape, fourier, ops, scalar
from tensoregg.ir.build import constant, update
from tensoregg.ir.dims import hint, proved
from tensoregg.ir.dtypes import float_limits, kind_of
from tensoregg.ir.ops.tuples import Result
from tensoregg.ir.spans import Span
from tensoregg.ir.term import common_shape
from tensoregg.ir.types import axis_groups, inverse, long_axes, replaced, without
from tensoregg.rules.dsl.constants import as_scalar, compact, number_of, peak, value_of
from tensoregg.rules.dsl.definition import Rule, rule
from tensoregg.rules.dsl.example import Example
from tensoregg.rules.dsl.guards import is_ordered, prefer, require
from tensoregg.rules.dsl.loops import ahead, at_once, looped
from tensoregg.rules.dsl.operators import operator
from tensoregg.rules.dsl.parts import narrowed
from tensoregg.rules.dsl.parts.masks import in_strips, reduced_in_strips
from tensoregg.rules.dsl.ruleset import RuleSet
from tensoregg.rules.dsl.shapes import other_axes, picked, ranks
from tensoregg.rules.dsl.structure import structure_of
from tensoregg.rules.dsl.sums import regrouped
from tensoregg.rules.dsl.sums.polynomials import polynomial
from tensoregg.rules.dsl.syntax import (
    Constant,
    Rewrite,
    Scalar,
    Tensor,
    Tensors,
    applies,
    apply,
    concatenate,
    exp,
    gather,
    log,
    maximum,
    minimum,
    pad,
    sqrt,
    where,
)
from tensoregg.rules.dsl.uses import users_of

__all__ = [
    "Axes",
    "Constant",
    "Example",
    "Fn",
    "Result",
    "Rewrite",
    "Rule",
    "RuleSet",
    "Scalar",
    "Shape",
    "Span",
    "Tensor",
    "Tensors",
    "ahead",
    "applies",
    "apply",
    "as_scalar",
    "at_once",
    "axis_groups",
    "common_shape",
    "compact",
    "concatenate",
    "constant",
    "exp",
    "float_limits",
    "fourier",
    "gather",
    "hint",
    "in_strips",
    "inverse",
    "is_ordered",
    "kind_of",
    "log",
    "long_axes",
    "looped",
    "maximum",
    "minimum",
    "narrowed",
    "number_of",
    "operator",
    "ops",
    "other_axes",
    "pad",
    "peak",
    "picked",
    "polynomial",
    "prefer",
    "proved",
    "ranks",
    "reduced_in_strips",
    "regrouped",
    "replaced",
    "require",
    "rule",
    "scalar",
    "sqrt",
    "structure_of",
    "update",
    "users_of",
    "value_of",
    "where",
    "without",
]
