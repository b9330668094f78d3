import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tensoregg.errors import Error, ModelError
from tensoregg.frontend.onnx.reader import read_model
from tests.frontend.onnx.support import assert_same, floats, interpreted, parsed

X, W = floats(2, 4), floats(4, 3, seed=1)


def product():
    return parsed("(float[2, 4] x) => (float[2, 3] y) { y = MatMul(x, w) }", w=W)


def with_external_data(folder, **entries):
    """The path of a model whose weights are wherever `entries` say."""
    model = product()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("name", ["model.onnx", "model", "model.textproto", "model.json"])
def test_a_model_is_read_in_the_format_of_its_suffix(tmp_path, name):
    onnx.save(product(), tmp_path / name)
    assert_same(interpreted(tmp_path / name, {"x": X}), [X @ W])


def test_weights_in_typed_fields_are_read(tmp_path):
    model = product()
    model.graph.initializer[0].CopyFrom(helper.make_tensor("w", TensorProto.FLOAT, W.shape, W))
    onnx.save(model, tmp_path / "model.onnx")
    assert_same(interpreted(tmp_path / "model.onnx", {"x": X}), [X @ W])


def test_a_model_outlives_its_file(tmp_path):
    onnx.save(product(), path := tmp_path / "model.onnx")
    model = read_model(path)
    path.write_bytes(bytes(path.stat().st_size))
    np.testing.assert_array_equal(model.body.stored["w"].data, W)


def test_every_truncation_is_refused_by_name(tmp_path):
    model, path = product(), tmp_path / "cut.onnx"
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match=r"cut\.onnx.*truncated"):
            read_model(path)


def test_a_damaged_byte_raises_nothing_but_our_errors(tmp_path):
    whole, path = product().SerializeToString(), tmp_path / "damaged.onnx"
    refused = 0
    for place in range(len(whole)):
        for flip in (0x01, 0x08, 0x80):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ flip]) + whole[place + 1 :])
            try:
                interpreted(path, {"x": X})
            except Error:
                refused += 1
    assert refused > len(whole)


@pytest.mark.parametrize("name", ["notes.onnx", "notes.json", "notes.onnxtxt"])
@pytest.mark.parametrize("contents", [b"some notes\n", b"PK\x03\x04" + bytes(99), b"\xff" * 99])
def test_a_file_that_is_not_onnx_is_refused(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ModelError, match=f"{name} is not an ONNX model"):
        read_model(tmp_path / name)


def test_a_path_that_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, problem in (
        ("absent", "does not exist"),
        ("pipe", "is not a file"),
        (".", "is not a file"),
    ):
        with pytest.raises(ModelError, match=problem):
            read_model(tmp_path / name)


@pytest.mark.parametrize("offset", [0, 3, 64])
def test_external_data_is_read_at_any_offset(tmp_path, offset):
    (tmp_path / "w.bin").write_bytes(bytes(offset) + W.tobytes() + b"more")
    path = with_external_data(tmp_path, location="w.bin", offset=offset)
    assert read_model(path).body.stored["w"].data.flags.aligned
    assert_same(interpreted(path, {"x": X}), [X @ W])


def test_external_data_is_mapped_and_not_copied(tmp_path):
    (tmp_path / "w.bin").write_bytes((W + 7).tobytes())  # or an equal term might exist already
    term = read_model(with_external_data(tmp_path, location="w.bin")).body.stored["w"].term
    with (tmp_path / "w.bin").open("r+b") as file:
        file.write(np.float32(42).tobytes())
    assert term.op.data[0, 0] == 42


def test_external_data_cannot_leave_the_folder(tmp_path):
    (outside := tmp_path / "w.bin").write_bytes(W.tobytes())
    (folder := tmp_path / "model").mkdir()
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../w.bin", "a/../../w.bin", outside, "link.bin", "up/w.bin"):
        with pytest.raises(ModelError, match=r"'w' is at .* outside the model's folder"):
            read_model(with_external_data(folder, location=location))


def test_a_model_and_its_data_may_be_links_into_one_folder(tmp_path):
    model = with_external_data(tmp_path / "blobs", location="w.bin")
    (tmp_path / "blobs" / "1f3a").write_bytes(W.tobytes())
    (snapshot := tmp_path / "snapshot").mkdir()
    (snapshot / "model.onnx").symlink_to(model)
    (snapshot / "w.bin").symlink_to(tmp_path / "blobs" / "1f3a")
    assert_same(interpreted(snapshot / "model.onnx", {"x": X}), [X @ W])


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, r"'w'.*absent\.bin does not exist"),
        ({"location": "w.bin", "offset": 4}, r"'w' ends at byte 52 of w\.bin, which has only 48"),
        ({"location": "w.bin", "offset": -4}, "'w' has the offset '-4'"),
        ({"location": "w.bin", "length": 8}, "'w' do not fill its shape"),
    ],
)
def test_missing_external_data_is_refused_by_name(tmp_path, entries, message):
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(ModelError, match=message):
        read_model(with_external_data(tmp_path, **entries))


def test_a_proto_with_external_data_asks_for_its_path(tmp_path):
    proto = onnx.load(with_external_data(tmp_path, location="w.bin"), load_external_data=False)
    with pytest.raises(ModelError, match="Pass the path"):
        read_model(proto)


@pytest.mark.parametrize("name", ["w.bin", "model.onnx"])
def test_a_pointer_of_git_lfs_is_not_taken_for_the_file(tmp_path, name):
    path = with_external_data(tmp_path, location="w.bin")
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 16\n"
    (tmp_path / name).write_text(pointer)
    with pytest.raises(ModelError, match="git lfs pull"):
        read_model(path)
