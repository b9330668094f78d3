"""ONNX's backend interface, through which its test suite and other tools run models.

from tensoregg import onnx_backend
outputs = onnx_backend.prepare(model).run([x])
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tensoregg.driver.options import Options
from tensoregg.errors import ArgumentError, UnsupportedError
from tensoregg.frontend.onnx.limits import LAST_OPSET
from tensoregg.frontend.onnx.reader import read_model
from tensoregg.frontend.onnx.signature import Shapes
from tensoregg.programs.model import ModelProgram

__all__ = ["Backend", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]

# ONNX's test runner passes a case's tolerances on to the backend.
_RUNNER_SETTINGS = ("rtol", "atol")


class _Prepared(base.BackendRep):
    def __init__(self, program: ModelProgram, outputs: Sequence[str]) -> None:
        self._program = program
        self._names = outputs
        self._results: Any = base.namedtupledict("Outputs", outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[np.ndarray, ...]:
        """The outputs, by position or by name, for a dict of inputs, a list, or one array."""
        if isinstance(inputs, Mapping):
            results = self._program(**inputs, **kwargs)
        else:
            arguments = inputs if isinstance(inputs, list | tuple) else [inputs]
            results = self._program(*arguments, **kwargs)
        return self._results(*(results if len(self._names) > 1 else [results]))


class Backend(base.Backend):
    """Keyword arguments are those of `tensoregg.compile`."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model's operators, and the types of its inputs and outputs, are supported."""
        try:
            read_model(model)
        except UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto,
        device: str = "CPU",
        shapes: Shapes | None = None,
        **kwargs: Any,
    ) -> base.BackendRep:
        if not cls.supports_device(device):
            raise UnsupportedError(f'tensoregg cannot run on {device!r}. Pass device="CPU".')
        options = Options.of(**{k: v for k, v in kwargs.items() if k not in _RUNNER_SETTINGS})
        outputs = [output.name for output in model.graph.output]
        return _Prepared(ModelProgram(model, shapes, options), outputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype, tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...] | None:
        """Run one node, in the opset `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"the node takes the inputs {names}, but got {len(inputs)}")
            inputs = dict(zip(names, inputs, strict=True))
        feed = {name: np.asarray(value) for name, value in inputs.items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = kwargs.pop("opset_version", min(LAST_OPSET, onnx.defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(model, feed, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
