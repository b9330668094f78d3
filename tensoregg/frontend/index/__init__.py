"""Index expressions, in the language of Antares' `einstein_v2`, imported as terms.

syntax -> tree -> domain (the axes) -> lowering (reads, values, functions) -> statements (sums)
"""

from tensoregg.frontend.index.statements import Imported, import_expression

__all__ = ["Imported", "import_expression"]
