"""Which nodes can be imported, so that one refusal lists all those that cannot."""

import graphlib
from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import onnx

from tensoregg.errors import ModelError, UnsupportedError
from tensoregg.frontend.onnx.limits import FIRST_OPSET, LAST_OPSET, NODES
from tensoregg.frontend.onnx.operators import OPERATORS, REFUSED
from tensoregg.frontend.onnx.schemas import Schema, schema_of, signature_schema
from tensoregg.frontend.onnx.syntax import STANDARD, Body, Function, Node
from tensoregg.frontend.onnx.table import Operator

_Functions = Mapping[tuple[str, str, str], Function]

_FOREIGN = "it is outside the standard domain, and the model defines no function for it"
_DOMAINS = {
    "ai.onnx.ml": "it is not implemented",
    "com.microsoft": "it is not implemented",
    "com.microsoft.nchwc": "ONNX Runtime wrote it for one CPU: optimize at its level EXTENDED",
}


@cache
def entry_for(name: str, opset: int) -> Operator | None:
    """The table's entry for an operator. With none, the standard may define a function."""
    entries = (entry for entry in OPERATORS.get(name, []) if entry.since <= max(opset, FIRST_OPSET))
    return max(entries, key=lambda entry: entry.since, default=None)


def schema_for(name: str, opset: int) -> Schema:
    """Of an operator that is not refused."""
    if schema := schema_of(name, opset):
        return schema
    entry = entry_for(name, opset)
    assert entry is not None
    return signature_schema(entry)


@cache
def refusal_of(name: str, opset: int) -> str | None:
    """Why an operator cannot be imported at its domain's `opset`, if it cannot."""
    domain, entry = name.rpartition(".")[0], entry_for(name, opset)
    if domain != STANDARD and not entry:
        return REFUSED.get(name) or _DOMAINS.get(domain, _FOREIGN)
    if entry and (domain != STANDARD or (entry.unofficial and not schema_of(name, opset))):
        return None
    if opset > (newest := onnx.defs.onnx_opset_version()):
        return f"the installed onnx package ends at opset {newest}, before {opset}: upgrade it"
    if (schema := schema_of(name, opset)) is None:
        return f"opset {opset} has no such operator"
    first = schema_of(name, FIRST_OPSET)
    if opset < FIRST_OPSET and (first is None or first.version != schema.version):
        return f"opset {opset} is older than {FIRST_OPSET}: update it with onnx.version_converter"
    if schema.version > LAST_OPSET:
        return f"its version {schema.version} is newer than opset {LAST_OPSET}"
    if entry or (schema.is_function and name not in REFUSED):
        return None
    return REFUSED.get(name, "it is not implemented")


def check_support(main: Body, functions: _Functions) -> None:
    """Refuse the model if it reaches any operator or attribute that we do not understand."""
    refused: dict[tuple[str, str], list[Node]] = defaultdict(list)
    for body in _reached(main, functions):
        for node in body.every_node():
            if reason := _refusal(node, functions):
                refused[node.kind, reason].append(node)
    if refused:
        lines = [
            f"    {name}, in {first.label}{f' and {len(more)} more' if more else ''}: {reason}"
            for (name, reason), (first, *more) in refused.items()
        ]
        raise UnsupportedError(
            "\n".join(["the model has operators that are not supported:", *lines])
            + "\nExport it without them, or cut it before them with onnx.utils.extract_model."
        )


def _refusal(node: Node, functions: _Functions) -> str | None:
    if node.callee in functions:
        understood = set(functions[node.callee].attributes)
    elif node.opset is None and (node.domain == STANDARD or node.kind in OPERATORS):
        domain = node.domain or "standard"
        raise ModelError(f"{node.label} is a {node.operator}, but no {domain} opset is imported")
    elif reason := refusal_of(node.kind, opset := node.opset or 0):
        return reason
    elif not node.attributes:
        return None
    else:
        schema, entry = schema_for(node.kind, opset), entry_for(node.kind, opset)
        understood = schema.kinds.keys() & (entry or schema).kinds.keys()
    unknown = [repr(name) for name in node.attributes if name not in understood]
    return f"the attribute {' and '.join(unknown)} is not understood here" if unknown else None


def _reached(main: Body, functions: _Functions) -> list[Body]:
    """The main graph and the functions that it calls, if their expansion ends and is not huge."""
    bodies, calls, sizes = [main], dict[Body, list[Body]](), dict[Body, int]()
    for body in bodies:
        if body not in calls:
            nodes = list(body.every_node())
            calls[body] = [functions[n.callee].body for n in nodes if n.callee in functions]
            sizes[body] = len(nodes)
            bodies += calls[body]
    try:
        for body in graphlib.TopologicalSorter(calls).static_order():
            sizes[body] += sum(sizes[callee] for callee in calls[body])
    except graphlib.CycleError as error:
        names = {function.body: repr(key[1]) for key, function in functions.items()}
        cycle = " calls ".join(names[body] for body in reversed(error.args[1]))
        raise ModelError(f"the model's functions form a cycle: {cycle}") from None
    NODES.check(sizes[main], "nodes, with the model's functions expanded,")
    return list(calls)
