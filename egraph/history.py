"""What is kept of an optimization, for explanations."""

from collections.abc import Mapping
from dataclasses import dataclass

from tensoregg.egraph.cost import Prices
from tensoregg.egraph.egraph import EGraph
from tensoregg.egraph.extraction import Extraction
from tensoregg.egraph.matching import Activity
from tensoregg.egraph.report import Saturation
from tensoregg.ir import Graph
from tensoregg.ir.precision import Precision
from tensoregg.rules.dsl import RuleSet


@dataclass(frozen=True)
class Pass:
    """One e-graph, from its first node to the program extracted from it."""

    egraph: EGraph
    activity: Mapping[str, Activity]
    saturations: tuple[Saturation, ...]
    result: Extraction
    saturation_seconds: float
    extraction_seconds: float


@dataclass(frozen=True)
class History:
    written: Graph
    rules: RuleSet
    """All that were offered, those that `precision` bars included."""
    precision: Precision
    prices: Prices
    passes: tuple[Pass, ...]
