"""Loading, saving and editing ONNX files, sound and damaged."""

import contextlib
import io
import os
import warnings
import zipfile

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper

import regrad
from support.graphs import parse_importing
from support.op_case import onnx_runtime
from support.safetensors_file import safetensors
from support.sessions import run

W = np.arange(12, dtype=np.float32).reshape(4, 3)
X = np.ones((2, 4), np.float32)


def parse(text, opset=17, **initializers):
    return parse_importing(["f"], text, opset, **initializers)


def linear():
    return parse("g (float[N, 4] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=W)


def make_external(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def write_external(path, **entries):
    """Writes linear() with its weight said to be elsewhere."""
    model = linear()
    make_external(model.graph.initializer[0], **entries)
    path.write_bytes(model.SerializeToString())
    return path


def test_what_is_not_understood_is_written_back(tmp_path):
    model = parse("""
        g (bool c, seq(float[2]) s) => (float[1] y) {
            z = f.Unknown <mode = "odd"> (s)
            y = If(c) <then_branch = a () => (float[1] p) { p = f.Double(z) },
                       else_branch = b () => (float[1] q) { q = Neg(z) }>
        }
        <domain: "f", opset_import: ["": 17]> Double (a) => (b) { b = Add(a, a) }
    """)
    model.doc_string = model.graph.node[0].doc_string = "naïve notes"
    model.metadata_props.add(key="labels", value="cat, dog")
    model.graph.initializer.extend(
        [
            helper.make_tensor("words", TensorProto.STRING, [2], [b"a", b"\xff"]),
            helper.make_tensor("nibbles", TensorProto.INT4, [3], [1, -2, 3]),
            TensorProto(name="future", data_type=99, dims=[1], raw_data=b"??"),
        ]
    )
    unknown_field = b"\xfa\x3f\x03new"
    original = model.SerializeToString() + unknown_field
    loaded = regrad.load(original)
    loaded.save(tmp_path / "copy.onnx")
    assert loaded.to_bytes() == (tmp_path / "copy.onnx").read_bytes() == original


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize(
    "dtype", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]
)
def test_tensors_decode_from_every_field(dtype, raw):
    values = np.array([0, 1, -2, 100, -128]).astype(dtype)
    code = helper.np_dtype_to_tensor_dtype(values.dtype)
    tensor = helper.make_tensor("w", code, [5], values.tobytes() if raw else values, raw)
    outputs = [helper.make_tensor_value_info("w", code, [5])]
    model = helper.make_model(helper.make_graph([], "g", [], outputs, [tensor]))
    np.testing.assert_array_equal(run(model)["w"], values, strict=True)


def test_nodes_may_be_out_of_order():
    model = parse("g (float x) => (float y) { y = Neg(h) \n h = Abs(x) }")
    assert run(model, x=np.float32(-2))["y"] == -2


def test_a_small_file_may_be_rewritten_while_it_is_open(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(linear(), path)
    model = regrad.load(path)
    path.write_bytes(b"")
    np.testing.assert_array_equal(model.weights()["w"], W)


def test_a_mapped_file_can_be_saved_over(tmp_path):
    path = tmp_path / "model.onnx"
    w = np.arange(17 << 20, dtype=np.float32)
    onnx.save(parse("g (float x) => (float[N] y) { y = Mul(x, w) }", w=w), path)
    model = regrad.load(path)
    regrad.grad(model, "y", ["x"]).save(path)
    for each in (model, regrad.load(path)):
        np.testing.assert_array_equal(each.weights()["w"], w)
    assert os.listdir(tmp_path) == ["model.onnx"]


def test_a_save_that_cannot_be_done_names_the_path(tmp_path):
    path = tmp_path / "absent/model.onnx"
    with pytest.raises(regrad.Error, match=f"cannot write '{path}'"):
        regrad.load(linear()).save(path)
    with pytest.raises(regrad.Error, match="cannot make the folder '/dev/null/model"):
        regrad.load(linear()).save("/dev/null/model/")
    assert not os.listdir(tmp_path)


def test_external_data_behind_the_links_of_a_hub_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    write_external(blobs / "1", location="model.data", offset=3)
    (blobs / "2").write_bytes(b"odd" + W.tobytes())
    (snapshot / "model.onnx").symlink_to("../blobs/1")
    (snapshot / "model.data").symlink_to("../blobs/2")
    regrad.load(snapshot / "model.onnx").save(tmp_path / "moved.onnx")
    assert onnx.load(tmp_path / "moved.onnx") == linear()


def test_an_external_offset_past_2_to_the_31(tmp_path):
    offset = 2**31 + 4096
    with open(tmp_path / "data", "wb") as sparse:
        sparse.seek(offset)
        sparse.write(W.tobytes())
    path = write_external(tmp_path / "model.onnx", location="data", offset=offset, length=W.nbytes)
    np.testing.assert_array_equal(run(path, x=X)["y"], X @ W)


def test_a_model_past_2_gb_is_saved_with_external_data(tmp_path):
    count = 2**29 + 1
    model = parse("g (int64 i) => (float y) { y = Gather(w, i) }", w=W)
    model.graph.initializer[0].dims[:] = [count]
    make_external(model.graph.initializer[0], location="model.onnx.data")
    path, data = tmp_path / "model.onnx", tmp_path / "model.onnx.data"
    path.write_bytes(model.SerializeToString())
    with open(data, "wb") as sparse:
        sparse.seek(4 * (count - 1))
        sparse.write(np.float32(7).tobytes())

    loaded = regrad.load(path)
    with pytest.raises(regrad.Error, match="2 GB"):
        loaded.to_bytes()
    loaded.save(path)
    onnx.checker.check_model(path)
    assert run(path, i=np.int64(-1))["y"] == 7
    data.unlink()


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "../data"}, "refused"),
        ({"location": "inner/../data"}, "refused"),
        ({"location": "{folder}/data"}, "refused"),
        ({}, "no valid location"),
        ({"location": "absent"}, "absent.*No such file"),
        ({"location": "data", "offset": 4}, "takes 48 bytes, but it holds 44"),
        ({"location": "data", "offset": 2**64 - 1, "length": 48}, "which has only 48"),
        ({"location": "data", "length": -1}, "not a count of bytes"),
        ({"location": "pointer", "length": 48}, "Git LFS pointer"),
    ],
)
def test_bad_external_data(tmp_path, entries, message):
    (tmp_path / "data").write_bytes(W.tobytes())
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1")
    entries = {key: str(value).format(folder=tmp_path) for key, value in entries.items()}
    with pytest.raises(regrad.Error, match=rf"model\.onnx.*tensor 'w'.*{message}"):
        regrad.load(write_external(tmp_path / "model.onnx", **entries))


def test_bytes_cannot_have_external_data(tmp_path):
    contents = write_external(tmp_path / "model.onnx", location="data").read_bytes()
    with pytest.raises(regrad.Error, match="load the model by its path"):
        regrad.load(contents)


def zip_archive():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.pkl", "")
    return buffer.getvalue()


def with_dims(*dims):
    model = linear()
    model.graph.initializer[0].dims[:] = dims
    return model.SerializeToString()


def nested_graphs(depth):
    """Built by hand, since protobuf refuses to nest so deep."""

    def field(number, payload):
        length = len(payload)
        varint = [length & 127 | 128, length >> 7 & 127 | 128, length >> 14]
        return bytes([number << 3 | 2, *varint]) + payload

    graph = b""
    for _ in range(depth):
        graph = field(1, field(5, field(6, graph)))
    return field(7, graph)


def doubling_functions(levels):
    functions = "".join(
        f'<domain: "f", opset_import: ["f": 1]> F{i} (a) => (c) '
        f"{{ b = f.F{i + 1}(a) \n c = f.F{i + 1}(b) }}"
        for i in range(levels)
    )
    return graph_of("y = f.F0(x)", functions)


def graph_of(nodes, functions=""):
    return parse(f"g (float x) => (float y) {{ {nodes} }} {functions}").SerializeToString()


DAMAGED = {
    "it is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML page": b"\n\n<!DOCTYPE html><html></html>",
    "zip archive.*PyTorch": zip_archive(),
    "safetensors": safetensors({"w": np.zeros(1, np.float32)}),
    "not ONNX": bytes(100),
    "cut short": linear().SerializeToString()[:50],
    "negative size": with_dims(-4, 3),
    "more than 2.48 elements": with_dims(2**62, 4),
    "takes 60 bytes, but it holds 48": with_dims(5, 3),
    "nest more than": nested_graphs(5000),
    "depends on its own result": graph_of("y = Add(x, h) \n h = Neg(y)"),
    "'y', which is already defined": graph_of("y = Neg(x) \n y = Abs(x)"),
    "reads 'h', which nothing defines": graph_of("y = Neg(h)"),
    "nothing defines the output 'y'": graph_of("h = Neg(x)"),
    "calls itself": graph_of(
        "y = f.F(x)", '<domain: "f", opset_import: ["f": 1]> F (a) => (b) { b = f.F(a) }'
    ),
    "expand to more than": doubling_functions(40),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, cause):
    (tmp_path / "model.onnx").write_bytes(DAMAGED[cause])
    with pytest.raises(regrad.Error, match=rf"model\.onnx.*{cause}"):
        regrad.load(tmp_path / "model.onnx")


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(regrad.Error, match=r"absent\.onnx.*No such file"):
        regrad.load(tmp_path / "absent.onnx")
    with pytest.raises(regrad.Error, match=r"has no \.onnx file"):
        regrad.load(tmp_path)


def test_no_cut_or_changed_byte_gives_anything_but_an_error():
    model = parse(
        """g (float[1, 1, 4] x) => (float[1, 2] y) {
            c = Conv <pads = [1, 0], strides = [2]> (x, w)
            t = Transpose <perm = [0, 2, 1]> (c)
            y = Reshape(t, shape)
        }""",
        w=np.ones((1, 1, 2), np.float32),
        shape=[1, -1],
    )
    sound = model.SerializeToString()
    for at, byte in enumerate(sound):
        changes = (bytes([new % 256]) for new in (0, 255, byte + 1, byte ^ 8))
        for contents in (sound[:at], *(sound[:at] + new + sound[at + 1 :] for new in changes)):
            with contextlib.suppress(regrad.Error), warnings.catch_warnings(action="ignore"):
                run(contents, x=np.ones((1, 1, 4), np.float32))


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (9, "h, m, v, sm, sv = BatchNormalization(x, w, b, mean, var) \n y = Dropout(h)"),
        (
            15,
            """h, m, v = BatchNormalization <training_mode = 1> (x, w, b, mean, var)
               on = Constant <value = bool {1}> ()
               y = Dropout(h, , on)""",
        ),
    ],
)
def test_a_trained_model_is_saved_for_inference(tmp_path, opset, nodes):
    ones = np.ones(4, np.float32)
    text = f"g (float[N, 4] x) => (float[N, 4] y, float[4] m) {{ {nodes} }}"
    model = parse(text, opset, w=ones, b=0 * ones, mean=0 * ones, var=ones)
    trainer = regrad.TrainingSession(model, loss=regrad.MSE("y"), optimizer=regrad.SGD(lr=0.1))
    x = W.T.copy()
    trainer.step({"x": x, "target": -x})
    trainer.save(tmp_path / "tuned.onnx")

    saved = onnx.load(tmp_path / "tuned.onnx")
    onnx.checker.check_model(saved, full_check=True)
    y, mean = onnx_runtime(saved, {"x": x})
    np.testing.assert_allclose(y, trainer.run({"x": x})["y"], rtol=1e-5)
    np.testing.assert_allclose(mean, 0.1 * x.mean(axis=0), rtol=1e-5)
