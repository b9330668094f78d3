"""Model files read into memory, with each weight copied once or not at all."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensoregg.errors import ModelError
from tensoregg.support import cold

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_LONGEST_VARINT = 10


class ModelFile(NamedTuple):
    proto: onnx.ModelProto
    path: Path | None = None
    weights: Sequence[np.ndarray | None] | None = None
    """The raw bytes of each initializer, which `proto` then lacks.

    Protobuf would copy every weight three times on its way to an array, and keep two of the copies.
    """


Source: TypeAlias = str | PathLike[str] | bytes | onnx.ModelProto
Copier: TypeAlias = Callable[[Sequence[memoryview]], Sequence[np.ndarray]]


def opened(source: Source, copies: Copier = cold.copies) -> ModelFile:
    if isinstance(source, onnx.ModelProto):
        return ModelFile(source)
    if isinstance(source, bytes):
        return _binary_file(None, memoryview(source), copies)
    contents = cold.read(path := Path(source), "the model")
    encoding = onnx.serialization.registry.get_format_from_file_extension(path.suffix)
    if encoding not in (None, "protobuf"):
        return ModelFile(_parse_text(path, bytes(contents), encoding), path)
    return _binary_file(path, contents, copies)


def reassembled(path: Path, proto: bytes, blocks: Sequence[np.ndarray]) -> ModelFile:
    """From a `ModelFile`'s serialized proto and its weights, with an empty block for each None."""
    return ModelFile(onnx.ModelProto.FromString(proto), path, _present(blocks))


def _binary_file(path: Path | None, contents: memoryview, copies: Copier) -> ModelFile:
    try:
        proto, blocks = _parse_binary(contents)
    except DecodeError as error:
        raise _not_a_model(path, error) from None
    # Copied, since a program must outlive the overwriting of its model.
    return ModelFile(proto, path, _present(copies(blocks)))


def _present(blocks: Sequence[np.ndarray]) -> list[np.ndarray | None]:
    return [block if block.size else None for block in blocks]


def _parse_text(path: Path, text: bytes, encoding: str) -> onnx.ModelProto:
    try:
        with warnings.catch_warnings(action="ignore"):  # onnx calls its own syntax experimental
            return onnx.load_model_from_string(text, encoding)
    except Exception as error:  # each of the parsers has exceptions of its own
        raise _not_a_model(path, error) from None


def _not_a_model(path: Path | None, error: Exception) -> ModelError:
    return ModelError(
        f"{path or 'what was given'} is not an ONNX model, or is truncated or damaged ({error}). "
        "Export or download it again."
    )


def _parse_binary(contents: memoryview) -> tuple[onnx.ModelProto, list[memoryview]]:
    model = onnx.ModelProto()
    blocks: list[memoryview] = []
    for graph in _merge_except(model, "graph", contents):
        for tensor in _merge_except(model.graph, "initializer", graph):
            raw = _merge_except(model.graph.initializer.add(), "raw_data", tensor)
            blocks.append(raw[-1] if raw else memoryview(b""))
    return model, blocks


def _merge_except(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, field: str, data: memoryview
) -> list[memoryview]:
    """Parse `data` into `message`, but return the values of `field` as they lie."""
    wanted = message.DESCRIPTOR.fields_by_name[field].number << 3 | _DELIMITED
    others, values, position = [], [], 0
    while (start := position) < len(data):
        tag, position = _varint(data, position)
        if (kind := tag & 7) == _DELIMITED:
            length, position = _varint(data, position)
        elif kind == _VARINT and tag:
            length, position = 0, _varint(data, position)[1]
        elif (length := _FIXED_WIDTHS.get(kind, 0)) == 0:
            raise DecodeError("it is not a protobuf")
        position += length
        if position > len(data):
            raise DecodeError(f"it ends {position - len(data):,} bytes early")
        if tag == wanted:
            values.append(data[position - length : position])
        else:
            others.append(data[start:position])
    message.MergeFromString(b"".join(others))
    return values


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number that starts at `position`, and the position after it."""
    if position < len(data) and (value := data[position]) < 0x80:
        return value, position + 1
    value = 0
    for count, byte in enumerate(data[position : position + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError("it ends within a number")


class ExternalData:
    """The files of weights beside a model, each mapped into memory once."""

    def __init__(self, model: Path | None, files: Mapping[str, memoryview] | None = None) -> None:
        self._model, self.files = model, dict(files or {})

    def bytes_of(self, tensor: onnx.TensorProto, size: int) -> np.ndarray:
        """The bytes that `tensor` points to, which are `size` unless it states a length."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, what = entries.get("location", ""), f"the external data of {tensor.name!r}"
        if location not in self.files:
            self.files[location] = cold.read(self._path(location, what), what)
        file = self.files[location]
        offset, length = entries.get("offset", "0"), entries.get("length", str(size))
        if not (offset.isdecimal() and length.isdecimal()):
            raise ModelError(f"{what} has the offset {offset!r} and the length {length!r}")
        if (end := int(offset) + int(length)) > len(file):
            raise ModelError(
                f"{what} ends at byte {end:,} of {location}, which has only {len(file):,}. "
                "The file is truncated, or belongs to another model."
            )
        return np.frombuffer(file[int(offset) : end], np.uint8)

    def _path(self, location: str, what: str) -> Path:
        if self._model is None:
            raise ModelError(
                f"{what} is in {location!r}, but a ModelProto has no folder to find that in. "
                "Pass the path of the model's file instead."
            )
        folder, written = self._model.parent.resolve(), PurePosixPath(location)
        if not (written.is_absolute() or ".." in written.parts or "\0" in location):
            path = (folder / location).resolve()
            # Download caches keep a model and its data as links into one folder of blobs.
            if path.is_relative_to(folder) or path.parent == self._model.resolve().parent:
                return path
        raise ModelError(
            f"{what} is at {location!r}, which leads outside the model's folder {folder}. "
            "Keep the data beside the model, under a relative path."
        )
