"""The operators of ai.onnx.ml, and text, each held to ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensoregg
from tensoregg.errors import DTypeError, ModelError, ShapeError, UnsupportedError
from tests.frontend.onnx.support import assert_same, by_runtime, floats, interpreted, single

X = floats(9, 4)
GAPS = np.where(floats(9, 4, seed=1) > 1, np.float32("nan"), X.round())
TRANSFORMS = "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def numbers(count, seed=2):
    return floats(count, seed=seed).tolist()


def case(name, *inputs, outputs="y", version=3, **attributes):
    made = single(name, inputs, outputs, domain="ai.onnx.ml", version=version, **attributes)
    return pytest.param(*made, id=name)


def forest(votes, targets, weights, modes=MODES):
    """Three lopsided trees of seven nodes, in which 0, 1 and 4 are branches."""
    children, modes = {0: (1, 2), 1: (3, 4), 4: (5, 6)}, itertools.cycle(modes)
    nodes = list(itertools.product(range(3), range(7)))
    leaves = [(t, n, target) for t, n in nodes if n not in children for target in targets]
    return {
        "nodes_treeids": [t for t, _ in nodes],
        "nodes_nodeids": [n for _, n in nodes],
        "nodes_featureids": [(t + n) % 4 for t, n in nodes],
        "nodes_modes": [next(modes) if n in children else "LEAF" for _, n in nodes],
        "nodes_values": [float((t + n) % 3 - 1) for t, n in nodes],
        "nodes_truenodeids": [children.get(n, (0, 0))[0] for _, n in nodes],
        "nodes_falsenodeids": [children.get(n, (0, 0))[1] for _, n in nodes],
        "nodes_missing_value_tracks_true": [t % 2 for t, _ in nodes],
        f"{votes}_treeids": [t for t, _, _ in leaves],
        f"{votes}_nodeids": [n for _, n, _ in leaves],
        f"{votes}_ids": [target for _, _, target in leaves],
        f"{votes}_weights": weights(floats(len(leaves), seed=3)).tolist(),
    }


def machine(classes, **more):
    pairs = classes * (classes - 1) // 2
    return {
        "classlabels_ints": list(range(5, 5 + classes)),
        "vectors_per_class": [2] * classes,
        "support_vectors": numbers(8 * classes),
        "coefficients": numbers(2 * classes * (classes - 1), seed=4),
        "rho": numbers(pairs),
        "kernel_params": [0.3, 0.5, 2.0],
        "outputs": "label scores",
    } | more


def tensor(values, dtype):
    return numpy_helper.from_array(np.array(values, dtype))


LABELS = {"outputs": "label scores"}
CASES = [
    case("Scaler", X, offset=numbers(4), scale=numbers(4, seed=5)),
    case("Binarizer", X, threshold=0.5),
    case("Imputer", GAPS, imputed_value_floats=numbers(4), replaced_value_float=float("nan")),
    case("ArrayFeatureExtractor", X, np.int64([[3], [0]])),
    case("ArrayFeatureExtractor", X[0], np.int64([3, 0])),
    case("FeatureVectorizer", X, -X, inputdimensions=[2, 5]),
    case("OneHotEncoder", np.int64([[1, 7], [3, 4]]), cats_int64s=[7, 1, 3]),
    case("LabelEncoder", GAPS, keys_floats=[1.0, float("nan")], values_int64s=[4, 5], version=4),
    case(
        "LabelEncoder", np.arange(-2, 40), keys_int64s=range(33, 0, -3), values_floats=numbers(11)
    ),
    *(case("Normalizer", X * (X[:, :1] > 0), norm=norm) for norm in ("MAX", "L1", "L2")),
    case("LinearRegressor", X, coefficients=numbers(8), intercepts=[1.0, 2.0], targets=2),
    case(
        "LinearRegressor",
        X / 99,
        coefficients=numbers(4),
        intercepts=[0.3],
        post_transform="PROBIT",
    ),
    *(
        case(
            "LinearClassifier",
            X,
            coefficients=numbers(4 * rows),
            intercepts=numbers(rows),
            classlabels_ints=[9, 4, 6][: max(rows, 2)],
            post_transform=transform,
            **LABELS,
        )
        for rows, transform in [(1, "NONE"), (1, "LOGISTIC"), *((3, t) for t in TRANSFORMS)]
    ),
    *(
        case(
            "TreeEnsembleRegressor",
            GAPS,
            **forest("target", [0, 1], np.negative),
            n_targets=2,
            base_values=[1.0, 2.0],
            aggregate_function=aggregate,
        )
        for aggregate in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    *(
        case(
            "TreeEnsembleClassifier",
            X,
            **forest("class", targets, weights, MODES[:1]) | more | LABELS,
            classlabels_int64s=[9, 4, 6][: max(len(targets), 2)],
        )
        for targets, weights, more in [
            ([0, 1, 2], np.negative, {"post_transform": "SOFTMAX", "base_values": numbers(3)}),
            ([0], lambda w: abs(w) / 5, {}),
            ([0], np.negative, {"post_transform": "LOGISTIC", "base_values": [0.4]}),
            ([0], np.negative, {}),
        ]
    ),
    case(
        "TreeEnsemble",
        GAPS,
        version=5,
        n_targets=2,
        tree_roots=[0, 2],
        nodes_featureids=[0, 1, 2],
        nodes_modes=tensor([0, 6, 1], np.uint8),
        nodes_splits=tensor([0, 0, 1], np.float32),
        membership_values=tensor([1, 2, np.nan], np.float32),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 1],
        leaf_weights=tensor(numbers(5), np.float32),
    ),
    case(
        "SVMRegressor", X, coefficients=numbers(4), rho=[0.5], one_class=1, kernel_params=[0.0] * 3
    ),
    *(
        case(
            "SVMRegressor",
            X,
            n_supports=3,
            support_vectors=numbers(12),
            coefficients=numbers(3),
            rho=[0.5],
            kernel_type=kernel,
            kernel_params=[0.3, 0.5, 2.0],
        )
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")
    ),
    case("SVMClassifier", X, **machine(2)),
    case("SVMClassifier", X, **machine(4, kernel_type="RBF")),
    case("SVMClassifier", X, **machine(2, prob_a=[-1.0], prob_b=[0.2])),
    case("SVMClassifier", X, **machine(3, prob_a=numbers(3), prob_b=numbers(3, seed=6))),
]


@pytest.mark.parametrize(("model", "feed"), CASES)
def test_an_operator_agrees_with_onnx_runtime(model, feed):
    assert_same(interpreted(model, feed), by_runtime(model, feed))


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"nodes_featureids": [4] * 21}, ShapeError, "feature 4"),
        ({"nodes_truenodeids": [1, 0, *[0] * 19]}, UnsupportedError, "levels of a tree"),
        ({"nodes_truenodeids": [99] * 21}, ModelError, "do not fit"),
        ({"target_ids": [1] * 12}, ModelError, "none of its 1 targets"),
    ],
)
def test_a_malformed_forest_is_refused(change, error, cause):
    model, feed = case("TreeEnsembleRegressor", X, **forest("target", [0], abs) | change).values
    with pytest.raises(error, match=cause):
        interpreted(model, feed)


PIPELINE = """
<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 3]>
pipeline (string[n] colour, float[n, 1] size)
    => (string[n] label, seq(map(string, float)) odds, string[n] echo, string[n] name)
<string[1] red = {"red"}>
{
    hot = ai.onnx.ml.OneHotEncoder<cats_strings=["red", "grün"]>(colour)
    features = Concat<axis=1>(hot, size)
    label, scores = ai.onnx.ml.LinearClassifier<
        coefficients=[2.0, -1.0, 0.5, -2.0, 1.0, 0.5], intercepts=[0.0, 0.1],
        classlabels_strings=["stop", "go"], post_transform="SOFTMAX"
    >(features)
    odds = ai.onnx.ml.ZipMap<classlabels_strings=["stop", "go"]>(scores)
    is_red = Equal(colour, red)
    echo = Where(is_red, label, colour)
    number = ai.onnx.ml.CategoryMapper<cats_strings=["red", "blue"], cats_int64s=[1, 2]>(colour)
    name = ai.onnx.ml.LabelEncoder<keys_int64s=[1], values_strings=["one"]>(number)
}
"""


def test_text_goes_in_and_out_of_a_compiled_and_a_loaded_pipeline(tmp_path):
    model = onnx.parser.parse_model(PIPELINE)
    program = tensoregg.compile(model)
    program.save(tmp_path / "pipeline.tegg")
    feed = {"colour": np.array(["grün", "red", "new", "blue"], object), "size": floats(4, 1)}
    label, odds, echo, name = by_runtime(model, feed)
    for each in program, tensoregg.load(tmp_path / "pipeline.tegg"):
        got = each.run(feed)
        for output, want in ("label", label), ("echo", echo), ("name", name):
            np.testing.assert_array_equal(got[output], want, strict=True)
        assert got["odds"] == [pytest.approx(row, rel=1e-5) for row in odds]
    program.run(program.sample_inputs())
    with pytest.raises(DTypeError, match="'colour' must hold text"):
        program.run(feed | {"colour": np.arange(4)})
    with pytest.raises(UnsupportedError, match="text"):
        program.export(tmp_path / "c")


def test_arithmetic_on_the_codes_of_words_is_refused():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> g (string s) => (float y) {y = Cast<to=1>(s)}'
    )
    with pytest.raises(UnsupportedError, match="Cast of text"):
        tensoregg.compile(model)
