"""ONNX's element types, and the tensors that a model stores."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tensoregg.errors import ModelError, UnsupportedError
from tensoregg.frontend.onnx.files import ExternalData
from tensoregg.frontend.onnx.limits import RANK, TABLE, TENSOR_BYTES
from tensoregg.frontend.onnx.tiny import FORMATS, Coded, Format, Tiny
from tensoregg.ir import Shape, Term, build
from tensoregg.ir.dims import is_static
from tensoregg.ir.dtypes import BOOL, DTYPES, named
from tensoregg.ir.types import ceil_div

_DTYPES: dict[int, np.dtype] = {
    helper.np_dtype_to_tensor_dtype(dtype): dtype for dtype in (*DTYPES, named("bfloat16"))
}


def dtype_of(element_type: int, holder: str = "its result") -> np.dtype:
    if element_type in _DTYPES:
        return _DTYPES[element_type]
    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    name = names.get(element_type, f"number {element_type}").lower()
    where = " but for weights, casts and quantization" if element_type in FORMATS else ""
    raise UnsupportedError(
        f"{holder} has the element type {name}, which is not supported{where}. "
        "Export the model with bool, integers of 8 to 64 bits, or floats of 16 to 64."
    )


def held_as(element_type: int, holder: str = "its result") -> np.dtype:
    """The dtype of the term that holds a tensor's values."""
    tiny = FORMATS.get(element_type)
    return tiny.carrier if tiny else dtype_of(element_type, holder)


def check_size(shape: Shape, dtype: np.dtype, holder: str) -> None:
    RANK.check(len(shape), f"axes of {holder}")
    if is_static(shape) and (size := math.prod(shape) * dtype.itemsize) > TENSOR_BYTES.most:
        TENSOR_BYTES.check(size, f"bytes in {holder}, of shape {shape},")


@dataclass(frozen=True, eq=False)
class Stored:
    """A tensor in the model. It is hashed when first used, and every variant then shares it."""

    name: str
    element_type: int
    data: np.ndarray | None
    """None for an element type that is not supported, which matters only if it is used."""
    words: np.ndarray | None = None
    """The elements of a tensor of text."""

    @cached_property
    def term(self) -> Term:
        dtype = held_as(self.element_type, f"the tensor {self.name!r}")
        assert self.data is not None
        return build.constant(self.data, dtype, borrow=True)

    @property
    def value(self) -> Coded:
        tiny = FORMATS.get(self.element_type)
        return Tiny(self.term, tiny) if tiny else self.term


def read_tensor(
    tensor: onnx.TensorProto, external: ExternalData, raw: np.ndarray | None = None
) -> Stored:
    """The tensor, whose bytes are `raw` if they were taken out of it."""
    shape, dtype = tuple(tensor.dims), _DTYPES.get(tensor.data_type)
    if tensor.data_type == onnx.TensorProto.STRING and len(tensor.string_data) == math.prod(shape):
        words = np.array([text.decode(errors="replace") for text in tensor.string_data], object)
        return Stored(tensor.name, tensor.data_type, None, words.reshape(shape))
    tiny = FORMATS.get(tensor.data_type)
    if (dtype := tiny.dtype if tiny else dtype) is None:
        return Stored(tensor.name, tensor.data_type, None)
    what = f"the tensor {tensor.name!r}"
    if min(shape, default=0) < 0:
        raise ModelError(f"{what} has a negative dimension: its shape is {shape}")
    check_size(shape, dtype, what)
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        bits = tiny.bits if tiny else 8 * dtype.itemsize
        raw = external.bytes_of(tensor, ceil_div(math.prod(shape) * bits, 8))
    try:
        if tiny:
            return Stored(tensor.name, tensor.data_type, _values(tensor, tiny, raw).reshape(shape))
        data = numpy_helper.to_array(tensor) if raw is None else raw.view(dtype).reshape(shape)
    except ValueError:
        raise ModelError(
            f"the data of {what} do not fill its shape {shape} of {dtype}. "
            "The model is damaged: export it again."
        ) from None
    # Generated code takes a bool to be 0 or 1, and an element to be aligned.
    data = data.view(np.uint8) != 0 if dtype == BOOL else np.require(data, requirements="A")
    return Stored(tensor.name, tensor.data_type, data)


def _values(tensor: onnx.TensorProto, tiny: Format, raw: np.ndarray | None) -> np.ndarray:
    """The elements in their carrier. Raises `ValueError` unless the bytes are just enough."""
    if raw is None:
        listed = np.array(tensor.int32_data, np.int32).astype(np.uint8)
        raw = np.frombuffer(tensor.raw_data, np.uint8) if tensor.HasField("raw_data") else listed
    count = math.prod(tensor.dims)
    fields = np.arange(256)[:, None] >> np.arange(0, 8, tiny.bits) & (1 << tiny.bits) - 1
    with np.errstate(invalid="ignore"):
        table = fields.astype(np.uint8).view(tiny.dtype).astype(np.float32).astype(tiny.carrier)
    whole = table.view(f"u{table[0].nbytes}")[:, 0]  # one look-up gives all the elements of a byte
    return whole[raw.reshape(ceil_div(count * tiny.bits, 8))].view(tiny.carrier)[:count]


def read_sparse_tensor(tensor: onnx.SparseTensorProto, external: ExternalData) -> Stored:
    values, indices = (read_tensor(part, external) for part in (tensor.values, tensor.indices))
    if values.data is None:
        return values
    shape, positions = tuple(tensor.dims), np.asarray(indices.data)
    TABLE.check(math.prod(shape), f"elements of the sparse tensor {values.name!r}")
    try:
        dense = np.zeros(shape, values.data.dtype)
        flat = positions if positions.ndim == 1 else np.ravel_multi_index(tuple(positions.T), shape)
        dense.reshape(-1)[flat] = values.data
    except (IndexError, TypeError, ValueError):
        raise ModelError(
            f"the indices of the sparse tensor {values.name!r} do not fit its shape {shape}"
        ) from None
    return Stored(values.name, values.element_type, dense)
