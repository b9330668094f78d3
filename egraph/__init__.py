"""Equality saturation in egglog, and extraction of the cheapest program."""

from tensoregg.egraph.cost import CostModel
from tensoregg.egraph.explanation import Explanation
from tensoregg.egraph.limits import Limits
from tensoregg.egraph.optimizer import Optimized, optimize
from tensoregg.egraph.report import Report, Stop
from tensoregg.machine.rates import Rates

__all__ = ["CostModel", "Explanation", "Limits", "Optimized", "Rates", "Report", "Stop", "optimize"]
