import contextlib
import re

import numpy as np
import pytest

from tensoregg.errors import ArgumentError, DTypeError, Error, ModelError, ShapeError
from tensoregg.frontend.index import import_expression
from tensoregg.ir import TensorType
from tests.frontend.index.harness import imported

ARRAYS = {"a": np.zeros((3, 4), "float32"), "b": np.zeros(5, "float32"), "i": np.zeros(3, "int8")}


def test_a_wrong_number_of_indices_gets_place_and_remedy():
    shapes = {"input0": (3200, 20, 128), "input1": (128, 64)}
    types = {name: TensorType(np.dtype("float32"), shape) for name, shape in shapes.items()}
    with pytest.raises(ShapeError) as caught:
        import_expression("output0[N, M] +=! input0[N, K] * input1[K, M]", types)
    assert str(caught.value).splitlines() == [
        "`input0[N, K]` has 2 indices, but input0 has shape (3200, 20, 128)",
        "    output0[N, M] +=! input0[N, K] * input1[K, M]",
        "                      ^^^^^^^^^^^^",
        "Give it 3 indices, or reshape it to (64000, 128).",
    ]


@pytest.mark.parametrize(
    ("text", "kind", "underlined", "complaint"),
    [
        ("y[N] +=! a[N, K] * b[K]", ShapeError, "K", "extent 5 in `b[K]`"),
        ("y[N] = b[N + 1]", ShapeError, "N", "where N in"),
        ("y[N] = b[N + 1] where N in 5", ShapeError, "N + 1", ".when([N + 1 < 5], 0)"),
        ("y[N] = b[N] where N in -1", ShapeError, "-1", "whole number"),
        ("y[N] = b[N] where N in 2.5", ShapeError, "2.5", "whole number"),
        ("y[N] = b[N] where M in 5", ModelError, "M", "no axis M"),
        ("y[N] = b[N] where N in 2, N in 3", ModelError, "N", "two ranges"),
        ("y[N] = b[N] where N < 5", ModelError, "N < 5", "no range"),
        ("y[N] = a[N, K]", ModelError, "K", "+=!"),
        ("y[N, N] = b[N]", ModelError, "N", "distinct axes"),
        ("t[N] = b[N];\n  y[N] = c[N]", ModelError, "c[N]", "a, b, i, t"),
        ("y[N] = b[N] + a", ModelError, "a", "Give it indices"),
        ("y[N] = b[b[N]]", DTypeError, "b[N]", "must be an integer"),
        ("y[N] = i[N] + 300", DTypeError, "i[N] + 300", "does not fit int8"),
        ("y[N] = b[N] << 1", DTypeError, "b[N] << 1", "float32"),
        ("y[N] = i[N] & 15", DTypeError, "i[N] & 15", "no condition"),
        ("y[N] = b[N].when([b[N]], 0)", DTypeError, "b[N]", "no condition"),
        ("y[N] = b[N].when([N > 1])", ModelError, "b[N].when([N > 1])", "otherwise"),
        ("y[N] = b[N].cast(`half`)", DTypeError, "`half`", "float16"),
        ("y[N] = b[N].call(`system`)", ModelError, "b[N].call(`system`)", "sqrt"),
        ("y[N] = b[N].call(`pow`)", ModelError, "b[N].call(`pow`)", "takes 2"),
        ("y[N] = b[N] + a.val(2)", ModelError, "a.val(2)", "names no extent"),
        ("y[N] = b[N] * (1 // 0)", DTypeError, "1 // 0", "no real number"),
        ("y[N] = b[N] * 9 ** 9 ** 9", DTypeError, "9 ** 9 ** 9", "no real number"),
        ("y[N] = b[N] * (-8) ** 0.5", DTypeError, "(-8) ** 0.5", "no real number"),
        ("y[N] = b[N].cast(to=`int8`)", ModelError, "b[N].cast(to=`int8`)", "wrong arguments"),
        ("y[N] = b[N].cast((b[K] + 1).dtype())", ModelError, "K", "no axis K"),
        ("y[N] = b[N] * * 2", ModelError, "*", "cannot read"),
        ("y[N] = b[N] × 2", ModelError, "×", "no meaning"),  # noqa: RUF001
        ("y[N] = __import__('os')", ModelError, "__import__('os')", "not part of the language"),
        ("y[N] = b[1:3]", ModelError, "1:3", "not part of the language"),
        ("y = b[0]", ModelError, "y", "cannot assign"),
        ("b[N] + 1", ModelError, "b[N] + 1", "has no `=`"),
        ("a[N] = b[N]", ShapeError, "a[N]", "given as float32[3, 4]"),
    ],
)
def test_a_mistake_is_underlined_and_explained(text, kind, underlined, complaint):
    with pytest.raises(kind, match=re.escape(complaint)) as caught:
        imported(text, **ARRAYS)
    _, line, carets, remedy = str(caught.value).splitlines()
    assert line[carets.index("^") : len(carets)] == underlined
    assert remedy.endswith(".")


def test_an_unknown_extra_output_is_refused():
    with pytest.raises(ArgumentError, match="defines y"):
        imported("y[N] = b[N]", ["z"], **ARRAYS)


@pytest.mark.parametrize(
    "text", ["", " ; ", "y[] = " + "-" * 10**5 + "1", "y[] = 1" + " + 1" * 10**4]
)
def test_empty_and_bottomless_texts_are_refused(text):
    with pytest.raises(Error):
        imported(text)


def test_damaged_text_imports_or_is_refused_with_our_own_error():
    text = (
        "t[N, P] +=! a[i[N], P + K - 1].when([P + K >= 1, P + K < 5], 0.0) * b[K // 1]"
        " where P in 4, K in 3; y[] >=! t[N, P].cast(`int32`).call(`max`, [N.val() % 2]); "
        "b[i[N]] +=. y[]"
    )
    tokens, rng = re.findall(r"\w+|\s+|.", text), np.random.default_rng(0)
    survivors = 0
    for _ in range(1500):
        damaged = list(tokens)
        damaged[rng.integers(len(tokens))] = rng.choice([*tokens, "", "9" * 30, "1e999"])
        with contextlib.suppress(Error):
            survivors += bool(imported("".join(damaged), **ARRAYS))
    assert 50 < survivors < 1000
