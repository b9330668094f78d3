"""PyTorch's functional ATen graphs, imported as terms. Importing this package imports torch."""

from tensoregg.frontend.aten.importer import as_array, decompositions, import_graph, type_of

__all__ = ["as_array", "decompositions", "import_graph", "type_of"]
