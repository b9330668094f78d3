"""A model's text turned into numbers, so that programs hold none.

Each word becomes its position in one vocabulary. That serves the operators that only move, compare
or look up words, which are those that classifiers and encoders use. Any other is refused.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from tensoregg.errors import UnsupportedError
from tensoregg.frontend.onnx.coding import Coding
from tensoregg.frontend.onnx.syntax import Body, Node
from tensoregg.frontend.onnx.tensors import Stored

_MOVE = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "Compress", "Where"),
    "ai.onnx.ml.ArrayFeatureExtractor",
}
_COMPARE = {"Equal", "Shape", "Size", "ai.onnx.ml.OneHotEncoder", "ai.onnx.ml.LabelEncoder"}
# An attribute of text, and its twin of integers.
_TWINS = {
    "cats_strings": "cats_int64s",
    "keys_strings": "keys_int64s",
    "values_strings": "values_int64s",
    "value_string": "value_int",
    "value_strings": "value_ints",
}
_LABELS = {
    "ai.onnx.ml.LinearClassifier": "classlabels_ints",
    "ai.onnx.ml.SVMClassifier": "classlabels_ints",
    "ai.onnx.ml.TreeEnsembleClassifier": "classlabels_int64s",
}
# The attributes whose text is a node's first output.
_RESULTS = {"classlabels_strings", "values_strings", "values_tensor"}
_RESULTS |= {"value", "value_string", "value_strings"}
_UNUSED = "_Unused"  # the standard's default for a key that an encoder lacks


def without_text(body: Body, inputs: Iterable[str]) -> tuple[Body, Coding]:
    """The main graph, of whose inputs `inputs` are text."""
    coder = _Coder(inputs := tuple(inputs))
    stored = {name: coder.tensor(tensor) for name, tensor in body.stored.items()}
    coder.texts |= {name for name, tensor in body.stored.items() if _is_text(tensor)}
    nodes = tuple(map(coder.node, body.nodes))
    outputs = tuple(name for name in body.outputs if name in coder.texts)
    maps = {name: keys for name, keys in coder.maps.items() if name in body.outputs}
    coding = Coding(tuple(coder.codes), inputs, outputs, maps)
    return replace(body, stored=stored, nodes=nodes), coding


def _is_text(value: object) -> bool:
    return isinstance(value, Stored) and value.words is not None


class _Coder:
    def __init__(self, inputs: Iterable[str]) -> None:
        self.codes: dict[str, int] = {}
        self.texts = set(inputs)
        """The names of the tensors that are text."""
        self.maps: dict[str, tuple[int | str, ...]] = {}

    def coded(self, words: Any) -> Any:
        if isinstance(words, tuple):
            return tuple(map(self.coded, words))
        return self.codes.setdefault(words, len(self.codes))

    def tensor(self, tensor: Stored) -> Stored:
        if tensor.words is None:
            return tensor
        codes = np.array(self.coded(tuple(tensor.words.flat)), np.int64)
        return Stored(tensor.name, TensorProto.INT64, codes.reshape(tensor.words.shape))

    def node(self, node: Node) -> Node:
        takes_text, kind = not self.texts.isdisjoint(node.reads), node.kind
        if kind != "Identity" and not self.maps.keys().isdisjoint(node.reads):
            raise UnsupportedError(f"{node.label} reads a ZipMap's maps, which can only be outputs")
        if kind == "ai.onnx.ml.ZipMap":
            keys = (node.attributes.get(f"classlabels_{each}") for each in ("strings", "int64s"))
            self.maps |= dict.fromkeys(node.outputs, next(filter(None, keys), ()))
            return node
        if kind == "Cast" and takes_text and node.attributes.get("to") == TensorProto.STRING:
            node = replace(node, operator="Identity", attributes={})
        elif kind == "ai.onnx.ml.CategoryMapper" or "classes_strings" in node.attributes:
            node = _as_encoder(node, takes_text)
        if node.kind == "Identity" and node.inputs and node.inputs[0] in self.maps:
            self.maps |= dict.fromkeys(node.outputs, self.maps[node.inputs[0]])
        if takes_text and node.kind not in _MOVE | _COMPARE:
            raise UnsupportedError(
                f"{node.label} is a {kind} of text, and a program can only move, compare and "
                "look up words. Do this step in Python."
            )
        self.texts.update(node.outputs if takes_text and node.kind in _MOVE else ())
        is_coded = node.kind == "Constant" or node.domain == "ai.onnx.ml"
        return replace(node, attributes=self._attributes(node)) if is_coded else node

    def _attributes(self, node: Node) -> Mapping[str, Any]:
        twins, attributes = _TWINS | {"classlabels_strings": _LABELS.get(node.kind)}, {}
        for name, value in node.attributes.items():
            if _is_text(value):
                attributes[name] = self.tensor(value)
            elif (twin := twins.get(name)) and value != ():
                attributes[twin] = self.coded(value)
            else:
                if name not in twins:
                    attributes.setdefault(name, value)
                continue
            if name in _RESULTS:
                self.texts.update(node.outputs[:1])
        if node.operator == "LabelEncoder" and self.texts.issuperset(node.outputs):
            attributes["default_int64"] = self.coded(attributes.get("default_string", _UNUSED))
        return attributes


def _as_encoder(node: Node, from_text: bool) -> Node:
    """The operators that map words to integers or back, as their input has it."""
    given = node.attributes
    words = given.get("cats_strings") or given.get("classes_strings", ())
    sides = {"strings": words, "int64s": given.get("cats_int64s", tuple(range(len(words))))}
    keys, values = ("strings", "int64s") if from_text else ("int64s", "strings")
    defaults = {name: value for name, value in given.items() if name.startswith("default_")}
    attributes = {f"keys_{keys}": sides[keys], f"values_{values}": sides[values], **defaults}
    return replace(node, operator="LabelEncoder", opset=2, attributes=attributes)
