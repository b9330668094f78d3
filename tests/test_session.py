import numpy as np
import onnx
import onnxruntime
import pytest

import tensoregg
from tensoregg.errors import ArgumentError
from tests.frontend.onnx.support import assert_same, floats, parsed

MODEL = parsed(
    """(float[batch, 3] x, int64[?] at, float[3] gain) => (float[batch, 3] y, float[?, 3] picked) {
        y = Mul(x, gain)
        picked = Gather(y, at)
    }""",
    gain=floats(3),
)
onnx.helper.set_model_props(MODEL, {"sample_rate": "22050"})
MODEL.model_version = 3
FEED = {"x": floats(4, 3), "at": np.int64([3, 0])}


@pytest.fixture(scope="module")
def sessions():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    arguments = MODEL.SerializeToString(), options, ["CPUExecutionProvider"]
    return tensoregg.InferenceSession(*arguments), onnxruntime.InferenceSession(*arguments)


def test_it_describes_a_model_as_onnx_runtime_does(sessions):
    for question in "get_inputs", "get_outputs", "get_overridable_initializers":
        ours, theirs = (
            [(x.name, x.type, x.shape) for x in getattr(s, question)()] for s in sessions
        )
        assert ours == theirs
    ours, theirs = (session.get_modelmeta() for session in sessions)
    assert vars(ours) == {name: getattr(theirs, name) for name in vars(ours)}


@pytest.mark.parametrize("names", [None, [], ["picked", "y"], ["y"]])
def test_it_gives_onnx_runtimes_outputs_in_the_order_asked(sessions, names):
    assert_same(*(session.run(names, FEED) for session in sessions))


def test_an_output_that_is_not_asked_for_is_not_computed(sessions):
    stray = FEED | {"at": np.int64([99])}
    assert sessions[0].run(["y"], stray)[0].shape == (4, 3)
    with pytest.raises(IndexError):
        sessions[0].run(None, stray)


@pytest.mark.parametrize("names", ["y", ["z"]])
def test_unknown_outputs_are_refused_with_the_known_ones(sessions, names):
    with pytest.raises(ArgumentError, match=r"\['y', 'picked'\]"):
        sessions[0].run(names, FEED)


def test_optimum_can_make_its_unused_binding_once_the_class_is_replaced(sessions, monkeypatch):
    monkeypatch.setattr(onnxruntime, "InferenceSession", tensoregg.InferenceSession)
    assert onnxruntime.IOBinding(sessions[0]).get_outputs() == []


def test_a_keyword_that_onnx_runtime_would_ignore_is_only_a_warning(sessions):
    with pytest.warns(UserWarning, match=r"\['sess_opts'\] have no effect"):
        session = tensoregg.InferenceSession(MODEL.SerializeToString(), sess_opts=None, threads=1)
    session.disable_fallback()
    assert_same(session.run(None, FEED), sessions[1].run(None, FEED))
