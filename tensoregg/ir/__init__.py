"""The term language that every stage speaks, and its meaning."""

from tensoregg.ir.control import If, While
from tensoregg.ir.elementwise import Fn
from tensoregg.ir.graph import Graph, postorder
from tensoregg.ir.term import Term, apply, scalar
from tensoregg.ir.types import Axes, Shape, TensorType

__all__ = [
    "Axes",
    "Fn",
    "Graph",
    "If",
    "Shape",
    "TensorType",
    "Term",
    "While",
    "apply",
    "postorder",
    "scalar",
]
