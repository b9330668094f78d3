"""The standard operators, one file a topic. Importing this package fills the table.

An operator with no entry is expanded from the function that the standard defines it by.
"""

import pkgutil
from importlib import import_module

from tensoregg.frontend.onnx.table import OPERATORS

__all__ = ["OPERATORS", "REFUSED"]

for _topic in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_topic.name}")

_RANDOM = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform")
_TEXT = ("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer")

REFUSED = {
    **dict.fromkeys((*_RANDOM, "RandomUniformLike"), "a program draws no random numbers"),
    **dict.fromkeys(_TEXT, "a program does not process text"),
    "DequantizePacked": "GGUF's block formats are not decoded",
    "ImageDecoder": "a program does not decode files",
}
"""Standard operators that are left out on purpose, with the reason."""
