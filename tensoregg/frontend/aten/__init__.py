"""PyTorch's functional ATen graphs, imported as terms. Importing this package imports torch."""

from tensoregg.frontend.aten.arguments import Frozen, is_weight, overlaps
from tensoregg.frontend.aten.arrays import viewed
from tensoregg.frontend.aten.importer import as_array, decompositions, import_graph, type_of
from tensoregg.frontend.aten.opening import Opening, symbolic_places
from tensoregg.frontend.aten.results import Results

__all__ = [
    "Frozen",
    "Opening",
    "Results",
    "as_array",
    "decompositions",
    "import_graph",
    "is_weight",
    "overlaps",
    "symbolic_places",
    "type_of",
    "viewed",
]
