import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tensoregg.errors import ModelError, ShapeError, UnsupportedError
from tensoregg.frontend.onnx.reader import read_model
from tests.frontend.onnx.support import assert_same, floats, interpreted, parsed

ADD = "(float[4] x) => (float[4] y) { y = Add(x, w) }"


def test_nodes_out_of_order_are_sorted():
    model = parsed("(float[4] x) => (float[4] y) { y = Neg(t)  t = Abs(x) }")
    assert_same(interpreted(model, {"x": floats(4)}), [-abs(floats(4))])


def test_a_node_waits_for_what_its_subgraph_reads():
    model = parsed("""(bool c, float[4] x) => (float[4] y) {
        y = If <then_branch = a () => (r) { r = Neg(t) }, else_branch = b () => (x) {}> (c)
        t = Abs(x)
    }""")
    assert_same(interpreted(model, {"c": True, "x": floats(4)}), [-abs(floats(4))])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("[first] a = Add(x, y)  [second] y = Neg(a)", "cycle: .*'first'.*"),
        ("[own] y = Add(x, y)", "cycle: node 'own'"),
        ("[sum] y = Add(x, bias)", "'bias' is missing: node 'sum' \\(Add\\) needs it"),
        ("z = Neg(x)", "'y' is missing: an output needs it"),
        ("y = Neg(x)  [again] y = Abs(x)", "'y' is defined twice.*'again'"),
    ],
)
def test_a_malformed_graph_is_refused_by_name(nodes, message):
    with pytest.raises(ModelError, match=message):
        read_model(parsed(f"(float[4] x) => (float[4] y) {{ {nodes} }}"))


def test_a_negative_dimension_of_an_input_is_refused_but_minus_one_is_open():
    model = parsed("(float[4, 2] x) => (y) { y = Neg(x) }")
    first = model.graph.input[0].type.tensor_type.shape.dim[0]
    first.dim_value = -1
    assert read_model(model).inputs["x"].dimensions == ("?", 2)
    first.dim_value = -3
    with pytest.raises(ShapeError, match="input 'x' has a negative dimension"):
        read_model(model)


@pytest.mark.parametrize(
    ("dims", "error", "message"),
    [
        ([5], ModelError, "'w' do not fill its shape"),
        ([-4], ModelError, "'w' has a negative dimension"),
        ([2**40], UnsupportedError, "'w'.* more than the limit"),
    ],
)
def test_a_tensor_whose_shape_is_wrong_is_refused(dims, error, message):
    model = parsed(ADD, w=floats(4))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(error, match=message):
        read_model(model)


@pytest.mark.parametrize(
    ("declared", "message"),
    [("complex64[2]", "complex64"), ("int4[2]", "int4"), ("seq(float[2])", "sequence")],
)
def test_an_input_of_another_type_is_unsupported(declared, message):
    with pytest.raises(UnsupportedError, match=f"input 'x' .*{message}"):
        read_model(parsed(f"({declared} x) => (y) {{ y = Identity(x) }}"))


def test_a_tensor_of_another_type_matters_only_if_it_is_used():
    model = parsed(ADD, w=floats(4))
    model.graph.initializer.append(helper.make_tensor("pair", TensorProto.COMPLEX64, [1], [1.0]))
    assert_same(interpreted(model, {"x": floats(4)}), [2 * floats(4)])
    model.graph.node[0].input[1] = "pair"
    with pytest.raises(UnsupportedError, match="'pair' has the element type complex64"):
        interpreted(model, {"x": floats(4)})


@pytest.mark.parametrize("indices", [[1, 3], [[0, 1], [1, 1]]])
def test_a_sparse_initializer_is_made_dense(indices):
    model = parsed("() => (y) { y = Identity(w) }")
    parts = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.array(indices)),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert_same(interpreted(model, {}), [np.float32([[0, 5], [0, 7]])])


def test_an_empty_model_is_refused():
    with pytest.raises(ModelError, match="no graph"):
        read_model(onnx.ModelProto())
