"""The operators. One class holds each one's attributes, type rule and NumPy meaning."""

from tensoregg.ir.ops import defined as defined
from tensoregg.ir.ops import quantized as quantized  # so that saved files know its operators
from tensoregg.ir.ops.base import Op
from tensoregg.ir.ops.checks import Check
from tensoregg.ir.ops.contractions import Conv, MatMul
from tensoregg.ir.ops.contractions import SymmetricMatMul as SymmetricMatMul  # for rules
from tensoregg.ir.ops.foreign import Lapack as Lapack  # for rules
from tensoregg.ir.ops.foreign import Solve as Solve  # for rules
from tensoregg.ir.ops.fourier import FFT as FFT  # for rules: `ir.fourier` builds it
from tensoregg.ir.ops.indexing import Gather, Position, Scatter
from tensoregg.ir.ops.leaves import Constant, Input, Iota, Parameter, Scalar
from tensoregg.ir.ops.maps import Cast, Combine, Map
from tensoregg.ir.ops.reductions import ArgReduce, Reduce, Scan, Sort
from tensoregg.ir.ops.reductions import Partition as Partition
from tensoregg.ir.ops.sizes import Nonzero, Size
from tensoregg.ir.ops.tuples import Result as Result  # for rules
from tensoregg.ir.ops.tuples import SortPairs as SortPairs  # for rules: no front end writes it
from tensoregg.ir.ops.views import (
    Broadcast,
    Concat,
    Pad,
    Reshape,
    Slice,
    Transpose,
    Update,
    Windows,
)

__all__ = [
    "ArgReduce",
    "Broadcast",
    "Cast",
    "Check",
    "Combine",
    "Concat",
    "Constant",
    "Conv",
    "Gather",
    "Input",
    "Iota",
    "Map",
    "MatMul",
    "Nonzero",
    "Op",
    "Pad",
    "Parameter",
    "Position",
    "Reduce",
    "Reshape",
    "Scalar",
    "Scan",
    "Scatter",
    "Size",
    "Slice",
    "Sort",
    "Transpose",
    "Update",
    "Windows",
]
