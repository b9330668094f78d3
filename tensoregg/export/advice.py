"""What `explain` adds to the search's own account. Each part takes another search."""

from contextlib import suppress
from dataclasses import replace

from tensoregg.driver.pipeline import Compiled, optimize
from tensoregg.egraph.report import duration
from tensoregg.errors import UnsupportedError
from tensoregg.export.interface import Interface
from tensoregg.export.numpy.source import source_of
from tensoregg.export.portable import portable

# A larger program's source is not for reading, and its searches take seconds.
MAX_TERMS = 400
# A smaller gain than this is within the estimate's error.
LEAST_GAIN = 0.02


def advice(compiled: Compiled) -> dict[str, str]:
    """Paragraphs, by their titles."""
    if len(compiled.graph.terms) > MAX_TERMS or compiled.is_saved:
        return {}
    found, names = {}, [""] * len(compiled.graph.outputs)
    with suppress(UnsupportedError):
        graph = portable(Interface.of(compiled, names))
        found["As NumPy"] = source_of(graph, ()).function.rstrip()
    if compiled.options.precision != "fast":
        found['With precision="fast"'] = _gain_of_fast(compiled)
    return found


def _gain_of_fast(compiled: Compiled) -> str:
    now = compiled.found.seconds[1]
    fast = optimize(compiled.graph, replace(compiled.options, precision="fast")).report
    if fast.cost_after >= now * (1 - LEAST_GAIN):
        return "No rule would make it faster."
    rules = ", ".join(name for name in fast.rules if name not in compiled.found.rules)
    return (
        f"An estimated {duration(fast.cost_after)}, not {duration(now)}{rules and ', by '}{rules}."
    )
