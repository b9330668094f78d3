"""PyTorch's functional ATen graphs, imported as terms. Importing this package imports torch."""

from tensoregg.frontend.aten.importer import as_array, decompositions, import_graph, type_of
from tensoregg.frontend.aten.opening import Opening, symbolic_places

__all__ = ["Opening", "as_array", "decompositions", "import_graph", "symbolic_places", "type_of"]
