"""The standard operators, one file a topic. Importing this package fills the table.

An operator with no entry is expanded from the function that the standard defines it by.
"""

import pkgutil
from importlib import import_module

from tensoregg.frontend.onnx.table import OPERATORS

__all__ = ["OPERATORS", "RANDOM", "REFUSED"]

for _topic in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_topic.name}")

RANDOM = {name for name in OPERATORS if name.startswith("Random")} | {"Bernoulli", "Multinomial"}
_TEXT = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer")

REFUSED = {
    **dict.fromkeys(("ai.onnx.ml.CastMap", "ai.onnx.ml.DictVectorizer"), "a program takes no maps"),
    **dict.fromkeys(_TEXT, "a program does not process text"),
    "DequantizePacked": "GGUF's block formats are not decoded",
    "ImageDecoder": "a program does not decode files",
}
"""Standard operators that are left out on purpose, with the reason."""
