"""A model beyond protobuf's limit pickles with its weights. It takes about 7 GB of memory."""

import pickle

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import parse
from support.sessions import run


def test_a_model_of_over_two_gigabytes(tmp_path):
    rows, last = 2**19 + 8, np.arange(1024, dtype=np.float32)
    model = parse("g (int64[N] x) => (float[N, 1024] y) { y = Gather(w, x) }")
    w = model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=[rows, 1024])
    w.data_location = onnx.TensorProto.EXTERNAL
    w.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "w.bin").open("wb") as file:
        file.seek((rows - 1) * last.nbytes)
        file.write(last.tobytes())

    contents = pickle.dumps(regrad.load(tmp_path / "m.onnx"), pickle.HIGHEST_PROTOCOL)
    (tmp_path / "w.bin").unlink()
    twin = pickle.loads(contents)
    np.testing.assert_array_equal(run(twin, x=np.array([0, rows - 1]))["y"], [0 * last, last])
    with pytest.raises(regrad.Error, match="protobuf's limit is 2 GB"):
        twin.to_bytes()
