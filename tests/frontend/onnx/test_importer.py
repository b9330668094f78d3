from dataclasses import replace

import numpy as np
import pytest

from tensoregg.errors import DTypeError, ModelError, OutOfRangeError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx import importer
from tensoregg.frontend.onnx.importer import import_model
from tensoregg.frontend.onnx.reader import read_model
from tensoregg.ir import If, While, ops
from tests.frontend.onnx.support import assert_same, by_runtime, floats, interpreted, parsed

LOCAL = '<domain: "local", opset_import: ["": 17, "local": 1]>'


def imported(model, **shapes):
    return import_model(read_model(model), shapes)


def assert_runs_as_in_runtime(model, **feed):
    assert_same(interpreted(model, feed), by_runtime(model, feed))


def test_shape_arithmetic_leaves_no_trace():
    model = parsed(
        """(float[n, 6, 4] x) => (y) {
            shape = Shape(x)
            first = Gather(shape, zero)
            half = Div(first, two)
            head = Unsqueeze(half, axes)
            ones = ConstantOfShape <value = int64[1] {-1}> (one)
            counted = Range(zero, two, two)
            open = Equal(counted, zero)
            tail = Where(open, ones, counted)
            target = Concat <axis = 0> (head, tail)
            y = Reshape(x, target)
        }""",
        zero=0,
        two=2,
        axes=[0],
        one=[1],
    )
    graph = imported(model, x=(8, 6, 4))
    assert [term.op for term in graph.terms[1:]] == [ops.Reshape((4, 48))]


def test_large_constant_work_is_left_for_later():
    model = parsed(
        "() => (y) { ones = ConstantOfShape(shape)  y = ReduceSum(ones) }", shape=[2**16, 2**16]
    )
    assert any(isinstance(term.op, ops.Reduce) for term in imported(model).terms)


def test_a_deep_graph_needs_no_recursion():
    chain = " ".join(f"t{i + 1} = Neg(t{i})" for i in range(3000))
    assert len(imported(parsed(f"(float[2] t0) => (t3000) {{ {chain} }}"), t0=(2,)).terms) == 3001


def test_local_functions_take_attributes_defaults_and_optional_inputs():
    model = parsed(
        f"""(float[3] x) => (float[3] y, float[3] z) {{
        y = local.Twice <slope = 0.5> (x, top)
        z = local.Twice(x)
    }}
    {LOCAL} Twice <slope: float = 3.0> (p, limit) => (q) {{
        x = local.Leak <rate: float = @slope> (p)
        y = local.Leak(x)
        q = Clip(y, , limit)
    }}
    {LOCAL} Leak <rate> (p) => (q) {{ q = LeakyRelu <alpha: float = @rate> (p) }}""",
        top=np.float32(1),
    )
    outputs = interpreted(model, {"x": np.float32([-200, 0, 5])})
    assert_same(outputs, [np.float32([-1, 0, 1]), np.float32([-6, 0, 5])])


def test_a_function_keeps_the_meaning_of_its_own_opset():
    model = parsed("""(float[2, 3, 4] x) => (y) { y = local.Old(x) }
    <domain: "local", opset_import: ["": 11]> Old (p) => (q) { q = Softmax(p) }""")
    [y] = interpreted(model, {"x": floats(2, 3, 4)})
    np.testing.assert_allclose(y.sum((1, 2)), 1, rtol=1e-6)


def test_the_branch_not_taken_may_be_invalid():
    model = parsed(
        """(float[n, 3] x) => (y) {
            rows = Shape <end = 1> (x)
            single = Equal(rows, one)
            y = If <
                then_branch = a () => (r) { r = Squeeze(x, zero) },
                else_branch = b () => (r) { r = Neg(x) }
            > (single)
        }""",
        zero=[0],
        one=[1],
    )
    assert [imported(model, x=(n, 3)).outputs[0].shape for n in (1, 2)] == [(3,), (2, 3)]


@pytest.mark.parametrize(("trips", "limit"), [(0, 9), (4, 9), (2**62, 2)])
def test_a_loop_runs_until_its_count_or_its_condition_ends_it(trips, limit):
    model = parsed(
        """(float[2] x, bool start) => (float[2] y, float[n, 2] all) {
            y, all = Loop <body = step (int64 i, bool go, float[2] v)
                    => (bool more, float[2] w, float[2] seen) {
                more = Less(i, limit)
                w = Add(v, x)
                seen = Mul(v, v)
            }> (trips, start, x)
        }""",
        trips=trips,
        limit=limit,
    )
    for start in (True, False):
        assert_runs_as_in_runtime(model, x=floats(2), start=np.array(start))


def test_a_scan_follows_its_axes_and_directions():
    model = parsed("""(float[2] s, float[2, 3] a, float[3, 2] b) => (last, all) {
        last, all = Scan <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[2] v, float[2] p, float[2] q) => (float[2] w, float[2] seen) {
                t = Mul(v, p)  w = Add(t, q)  seen = Neg(w)
            }
        > (s, a, b)
    }""")
    assert_runs_as_in_runtime(model, s=floats(2), a=floats(2, 3, seed=1), b=floats(3, 2, seed=2))


def test_sequences_and_optionals_exist_between_nodes():
    model = parsed(
        """(float[3, 2] x) => (y, count) {
            rows = SplitToSequence <keepdims = 0> (x)
            last = SequenceAt(rows, end)
            more = SequenceInsert(rows, last, zero)
            fewer = SequenceErase(more)
            boxed = Optional(last)
            kept = OptionalGetElement(boxed)
            sums = SequenceMap <
                body = each (float[2] p, float[2] q) => (float[2] r) { r = Add(p, q) }
            > (fewer, kept)
            y = ConcatFromSequence <axis = -1, new_axis = 1> (sums)
            count = SequenceLength(sums)
        }""",
        end=-1,
        zero=0,
    )
    assert_runs_as_in_runtime(model, x=floats(3, 2))


def test_a_mismatch_names_the_node_its_inputs_and_where_they_came_from():
    model = parsed(
        """(float[n, k] image, float[2] other) => (y, z) {
            t = Relu(image)  z = Neg(other)  [dense] y = MatMul(t, w)
        }""",
        w=floats(4, 3),
    )
    with pytest.raises(ShapeError) as error:
        imported(model, image=(2, 5), other=(2,))
    assert str(error.value).splitlines()[1:] == [
        "    in node 'dense' (MatMul)",
        "    whose inputs are 't': float32[2, 5], 'w': float32[4, 3]",
        "    which come from the model's input 'image': float32[2, 5]",
    ]


def test_a_negative_dimension_is_traced_through_shape_arithmetic():
    model = parsed(
        "(float[n] x) => (y) { s = Shape(x)  d = Sub(s, five)  [fill] y = ConstantOfShape(d) }",
        five=[5],
    )
    with pytest.raises(ShapeError, match=r"(?s)\(-2,\) has a negative.*'fill'.*'x': float32\[3\]"):
        imported(model, x=(3,))


def test_an_error_in_a_function_names_both_nodes():
    model = parsed(f"""(float[2, 3] x) => (y) {{ [outer] y = local.Square(x) }}
    {LOCAL} Square (p) => (q) {{ [inner] q = MatMul(p, p) }}""")
    with pytest.raises(ShapeError, match=r"(?s)'inner' \(MatMul\).*'outer' \(Square\)"):
        imported(model, x=(2, 3))


@pytest.mark.parametrize(
    ("node", "error", "message"),
    [
        ("Add(x)", ModelError, "has 1 inputs, but must have at least 2"),
        ("Add(, x)", ModelError, "input 'A' is missing"),
        ("Concat(x, x)", ModelError, "attribute 'axis' is missing"),
        ("Concat <axis = 0.5> (x, x)", ModelError, "'axis' must be of type INT"),
        ("DepthToSpace <blocksize = 0> (x)", ModelError, "do not fit together"),
        ("Add(x, pair)", DTypeError, "one dtype"),
        ("Reshape(x, x)", DTypeError, "`shape` must hold integers"),
        ("Reshape(x, pair)", ShapeError, "negative dimension"),
        ("Softmax <axis = 2> (x)", ShapeError, "no axis 2"),
        ("Gather(pair, pair)", OutOfRangeError, "index 7 is out of range .* extent 2"),
        ('Pad <mode = "mirror"> (x, pair)', UnsupportedError, "mode='mirror' is not supported"),
        ("Cast <to = 14> (x)", UnsupportedError, "complex64"),
        ("Expand(x, huge)", UnsupportedError, "bytes in 'y'.* more than the limit"),
    ],
)
def test_a_faulty_node_is_refused_by_name(node, error, message):
    model = parsed(
        f"(float[1, 2] x) => (y) {{ [culprit] y = {node} }}", pair=[7, -2], huge=[2**40, 1]
    )
    with pytest.raises(error, match=f"(?s){message}.*node 'culprit'"):
        imported(model, x=(1, 2))


def loops_in(graph):
    return [term.op.label for term in graph.terms if isinstance(term.op, While | If)]


@pytest.mark.parametrize("control", ["many, ", ", yes"])
def test_a_long_loop_is_one_term_unless_it_changes_a_shape(control, monkeypatch):
    monkeypatch.setattr(importer, "STEPS", replace(importer.STEPS, most=20))

    def model(step):
        text = f"y = Loop <body = step (i, go, v) => (go, w) {{ w = {step} }}> ({control}, x)"
        return parsed(f"(float[2] x) => (y) {{ {text} }}", many=10**12, yes=True)

    assert loops_in(imported(model("Neg(v)"), x=(2,))) == ["while"]
    with pytest.raises(UnsupportedError, match="steps of an unrolled loop are more than the limit"):
        imported(model("Concat <axis = 0> (v, x)"), x=(2,))


def test_data_may_decide_the_steps_of_a_loop_and_the_branches_within_it():
    model = parsed(
        """(float[n, 2] x, float top) => (float[2] y, float[k, 1, 2] all) {
            rows = Shape <end = 1> (x)
            y, all = Loop <body = step (int64[1] i, bool go, float[2] v)
                    => (bool more, float[2] w, float[1, 2] row) {
                row = Gather(x, i)
                total = ReduceSum <keepdims = 0> (row)
                up = Greater(total, zero)
                w = If <
                    then_branch = a () => (float[2] r) { r = Add(v, total) },
                    else_branch = b () => (float[2] r) { r = Mul(v, half) }
                > (up)
                most = ReduceMax <keepdims = 0> (w)
                more = Less(most, top)
            }> (rows, yes, start)
        }""",
        zero=np.float32(0),
        half=np.float32(0.5),
        yes=True,
        start=np.float32([0, 1]),
    )
    loop = next(t.op for t in imported(model, x=(40, 2), top=()).terms if isinstance(t.op, While))
    assert loops_in(loop.body) == ["if"]
    for top in (0, 3, 99):
        assert_runs_as_in_runtime(model, x=floats(40, 2), top=np.array(top, np.float32))
