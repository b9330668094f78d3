"""Walks an FX graph of ATen operators, and builds each one's term from a table."""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tensoregg.errors import Error, UnsupportedError
from tensoregg.frontend.aten import arithmetic, control, movement, networks, scatters, transformers
from tensoregg.frontend.aten.arrays import viewed
from tensoregg.frontend.aten.sizes import NO_SYMBOLS, SYMBOLIC, Symbols, number_of
from tensoregg.ir import TensorType, Term, build
from tensoregg.ir.dtypes import DTYPES, named
from tensoregg.ir.scopes import Scope

# A builder takes ATen's arguments, and may ask for the `result`'s type, `node`, `symbols`, `scope`.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **arithmetic.OPERATORS,
    **control.OPERATORS,
    **movement.OPERATORS,
    **networks.OPERATORS,
    **scatters.OPERATORS,
    **transformers.OPERATORS,
}
_DTYPES = {getattr(torch, dtype.name): dtype for dtype in (*DTYPES, named("bfloat16"))}
# Core operators that PyTorch can also say in simpler ones.
_DECOMPOSED = (
    "elu", "hardtanh", "leaky_relu", "linalg_vector_norm", "native_dropout", "native_group_norm",
    "reflection_pad1d", "reflection_pad2d", "reflection_pad3d", "replication_pad2d",
    "replication_pad3d", "select_scatter", "upsample_bicubic2d", "upsample_bilinear2d",
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "_adaptive_avg_pool2d",
    "max_unpool2d", "max_unpool3d",
)  # fmt: skip
# Keywords that say where a result lives, or what dtype it has, which its type already tells.
_PLACEMENT = {"device", "dtype", "layout", "memory_format", "non_blocking", "pin_memory"}
_REMEDY = "Keep that part out of the graph with `torch.compiler.disable`."


def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own rewritings of each operator that the table lacks, into simpler ones."""
    table = torch._decomp.core_aten_decompositions()
    extra = torch._decomp.get_decompositions([getattr(torch.ops.aten, n) for n in _DECOMPOSED])
    return {op: rule for op, rule in {**table, **extra}.items() if _name(op) not in _OPERATORS}


def import_graph(
    module: Any,
    inputs: Sequence[Any],
    symbols: Symbols = NO_SYMBOLS,
    scope: Scope | None = None,
    wanted: Sequence[Any] | None = None,
) -> list[Any]:
    """The outputs of `module`, a `torch.fx.GraphModule`, given a term for each of its inputs.

    Each is a term, or a number that follows from the shapes. `wanted` names other nodes instead.
    """
    nodes = [node for node in module.graph.nodes if not _is_symbolic(node)]
    _check_operators(nodes)
    values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))

    def value_of(node: Any) -> Any:
        return number_of(node.meta["val"], symbols) if _is_symbolic(node) else values[node]

    for node in nodes:
        if node.op == "get_attr":
            values[node] = _attribute(operator.attrgetter(node.target)(module), symbols)
        elif node.op == "call_function":
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), value_of)
            try:
                values[node] = _call(node, args, kwargs, symbols, scope or Scope())
            except Error as error:
                raise type(error)(f"{node.target} (node {node.name}): {error}") from None
    outputs = torch.fx.node.map_arg(nodes[-1].args[0] if wanted is None else wanted, value_of)
    return list(outputs) if isinstance(outputs, Sequence) else [outputs]


def type_of(tensor: Any, symbols: Symbols = NO_SYMBOLS) -> TensorType:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        raise UnsupportedError(
            f"tensoregg takes dense tensors on the CPU, not {tensor.layout} on {tensor.device}. "
            "Call .cpu() or .to_dense() first."
        )
    if tensor.dtype not in _DTYPES:
        raise UnsupportedError(
            f"tensors of {tensor.dtype} are not supported. Convert the model with .float()."
        )
    return TensorType(_DTYPES[tensor.dtype], tuple(number_of(n, symbols) for n in tensor.shape))


def as_array(tensor: Any) -> np.ndarray:
    """The tensor's own memory."""
    type_of(tensor)  # refuses what NumPy cannot view
    with torch.utils._python_dispatch._disable_current_modes():  # a fake mode may be tracing
        return viewed(tensor.detach())


def _attribute(value: Any, symbols: Symbols) -> Term | control.Subgraph:
    if isinstance(value, torch.fx.GraphModule):
        return lambda scope, *inputs: import_graph(value, inputs, symbols, scope)
    return build.constant(as_array(value))


def _call(
    node: Any, args: Sequence[Any], kwargs: dict[str, Any], symbols: Symbols, scope: Scope
) -> Any:
    example = node.meta.get("val")
    if node.target is operator.getitem:
        term = args[0][args[1]]
        if term is None:
            raise UnsupportedError(f"result {args[1]} of {node.args[0].target} is not supported")
    else:
        builder = _OPERATORS[_name(node.target)]
        signature = inspect.signature(builder)
        kwargs = {name: value for name, value in kwargs.items() if name not in _PLACEMENT}
        if "result" in signature.parameters:
            first = example[0] if isinstance(example, Sequence) else example
            kwargs["result"] = type_of(first, symbols)
        if "symbols" in signature.parameters:
            kwargs["symbols"] = symbols
        if "scope" in signature.parameters:
            kwargs["scope"] = scope
        if "node" in signature.parameters:
            kwargs["node"] = node
        try:
            signature.bind(*args, **kwargs)
        except TypeError:
            raise UnsupportedError(f"this form of it is not supported. {_REMEDY}") from None
        term = builder(*args, **kwargs)
    if not isinstance(term, Term):
        return term
    result = type_of(example, symbols)
    return term.astype(result.dtype).reshape(result.shape)


def _is_symbolic(node: Any) -> bool:
    """Whether it is a number that follows from the sizes. Its example then says how."""
    return node.op != "output" and isinstance(node.meta.get("val"), SYMBOLIC)


def _check_operators(nodes: Sequence[Any]) -> None:
    unknown = {
        str(node.target): node.name
        for node in reversed(nodes)
        if node.op == "call_function"
        and node.target is not operator.getitem
        and _name(node.target) not in _OPERATORS
    }
    if unknown:
        listed = ", ".join(f"{target} (node {name})" for target, name in sorted(unknown.items()))
        raise UnsupportedError(
            f"tensoregg cannot compile these operators: {listed}. It compiles inference, with no "
            f"random numbers, so call model.eval() if you have not. {_REMEDY}"
        )


def _name(target: Any) -> str:
    """`add` for `aten.add.Tensor`, and nothing for what is no ATen operator."""
    if target is torch.ops.prims.convert_element_type.default:  # as a size becomes a tensor
        return "convert_element_type"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    is_aten = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return target.overloadpacket.__name__ if is_aten else ""
