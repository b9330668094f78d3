import onnx
import pytest

from tensoregg.errors import ModelError, UnsupportedError
from tensoregg.frontend.onnx.limits import FIRST_OPSET, LAST_OPSET
from tensoregg.frontend.onnx.operators import OPERATORS
from tensoregg.frontend.onnx.reader import read_model
from tensoregg.frontend.onnx.schemas import schema_of
from tensoregg.frontend.onnx.support import entry_for
from tests.frontend.onnx import operator_table
from tests.frontend.onnx.support import parsed

LOCAL = '<domain: "local", opset_import: ["": 17, "local": 1]>'


def test_one_refusal_lists_every_unsupported_operator_with_a_node():
    model = parsed(
        f"""(bool c, float[2] x) => (y) {{
        [noise] a = StringNormalizer(x)
        [more] b = StringNormalizer(a)
        [fused] d = com.example.Fused(b)
        e = local.Helper(d)
        y = If <
            then_branch = t () => (r) {{ [deep] r = StringSplit(e) }},
            else_branch = f () => (e) {{}}
        > (c)
    }}
    {LOCAL} Helper (p) => (q) {{ [inner] q = Frobnicate(p) }}
    {LOCAL} Unused (p) => (q) {{ q = StringConcat(p) }}""",
        opset=20,
    )
    with pytest.raises(UnsupportedError) as refusal:
        read_model(model)
    listed = [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:-1]]
    assert listed == [
        "StringNormalizer, in node 'noise' and 1 more",
        "com.example.Fused, in node 'fused'",
        "StringSplit, in node 'deep'",
        "Frobnicate, in node 'inner'",
    ]


@pytest.mark.parametrize(
    ("node", "opset", "message"),
    [
        ("Relu <leak = 0.1> (x)", 17, "attribute 'leak'"),
        ("Mish <leak = 0.1> (x)", 18, "attribute 'leak'"),
        ("Squeeze <axes = [0]> (x)", 13, "attribute 'axes'"),
        ("Reshape <allowzero = 1> (x, x)", 13, "attribute 'allowzero'"),
        ("Gelu(x)", 17, "opset 17 has no such operator"),
        ("Add(x, x)", 6, "older than 7"),
        ("Add(x, x)", 999, "upgrade it"),
    ],
)
def test_what_is_not_understood_is_refused(node, opset, message):
    with pytest.raises(UnsupportedError, match=message):
        read_model(parsed(f"(float[1] x) => (y) {{ y = {node} }}", opset))


def test_functions_that_call_each_other_are_refused():
    model = parsed(f"""(float[2] x) => (y) {{ y = local.Ping(x) }}
    {LOCAL} Ping (p) => (q) {{ q = local.Pong(p) }}
    {LOCAL} Pong (p) => (q) {{ q = local.Ping(p) }}""")
    with pytest.raises(ModelError, match="'Ping' calls 'Pong'"):
        read_model(model)


def test_functions_that_expand_exponentially_are_refused():
    levels = (
        f"{LOCAL} F{i + 1} (p) => (q) {{ t = local.F{i}(p)  q = local.F{i}(t) }}" for i in range(40)
    )
    model = parsed(f"""(float[2] x) => (y) {{ y = local.F40(x) }}
    {LOCAL} F0 (p) => (q) {{ q = Neg(p) }} {" ".join(levels)}""")
    with pytest.raises(UnsupportedError, match="functions expanded, are more than the limit"):
        read_model(model)


@pytest.mark.parametrize("name", sorted(OPERATORS))
def test_an_entry_takes_all_that_each_version_of_its_operator_has(name):
    for opset in range(FIRST_OPSET, min(LAST_OPSET, onnx.defs.onnx_opset_version()) + 1):
        if schema := schema_of(name, opset):
            entry = entry_for(name, opset)
            unnamed = schema.kinds.keys() - entry.kinds.keys()
            assert all(key.endswith(("_string", "_strings")) for key in unnamed)  # see text.py
            variadic = any(p.kind is p.VAR_POSITIONAL for p in entry.inputs)
            assert variadic or len(entry.inputs) >= len(schema.source.inputs)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < LAST_OPSET, reason="onnx lacks operators")
def test_the_table_in_the_manual_is_current():
    page = operator_table.PAGE.read_text()
    assert page == operator_table.updated(page), f"run: python -m {operator_table.__name__}"
