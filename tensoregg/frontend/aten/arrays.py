"""Tensors and arrays that share memory. bfloat16, which NumPy itself lacks, crosses as its bits."""

from typing import Any

import numpy as np
import torch

from tensoregg.ir.dtypes import INT16, named


def viewed(tensor: Any) -> np.ndarray:
    """Unlike `Tensor.numpy`, this leaves the tensor free to be resized."""
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.resolve_neg().view(torch.int16)).view(named("bfloat16"))
    return np.from_dlpack(tensor.resolve_neg())


def as_tensor(array: np.ndarray) -> Any:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(INT16)).view(torch.bfloat16)
    return torch.from_numpy(array)
