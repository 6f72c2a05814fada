"""The tensors that the Python package takes and returns: layouts, types, DLPack and ownership."""

import sys
import types

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import MATRIX, any_shape_model, parse


class OnlyDLPack:
    """Stands for another library's tensor."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


LAYOUTS = {
    "transposed": MATRIX.T,
    "reversed": MATRIX[::-1, ::2],
    "broadcast": np.broadcast_to(MATRIX[0], (2, 4)),
    "read-only": np.frombuffer(MATRIX.tobytes(), np.float32),
    "byte-swapped": MATRIX.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + MATRIX.tobytes(), np.float32, offset=1),
    "field": np.array([(1, 2.5), (3, 4.5)], "u1,f4")["f1"],
    "0-d": np.array(3, np.float32),
    "scalar": np.float32(3),
    "empty": MATRIX[:0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays_of_any_layout(layout):
    session, x = regrad.InferenceSession(any_shape_model("Neg", "f4")), LAYOUTS[layout]
    y = session.run(types.MappingProxyType({"x": x}))["y"]
    assert_array_equal(y, np.asarray(-x), strict=True)


@pytest.mark.parametrize("x", [MATRIX, MATRIX.T, MATRIX[::-1], MATRIX[:, 1:3], MATRIX[0, 0, ...]])
def test_dlpack_tensors(x):
    y = regrad.InferenceSession(any_shape_model("Neg", "f4")).run({"x": OnlyDLPack(x)})["y"]
    assert_array_equal(y, np.asarray(-x), strict=True)


@pytest.mark.parametrize("dtype", [*"?bhilqBHILQefd", ml_dtypes.bfloat16])
def test_types_pass_both_ways(dtype):
    session, x = regrad.InferenceSession(any_shape_model("Identity", dtype)), MATRIX.astype(dtype).T
    assert session.get_inputs()[0].dtype == dtype
    assert_array_equal(session.run({"x": x})["y"], x, strict=True)


def test_bfloat16_without_ml_dtypes_names_it(monkeypatch):
    model = parse("g (float[3, 4] x) => (bfloat16[3, 4] y) { y = Cast<to=16>(x) }")
    session = regrad.InferenceSession(model)
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert session.get_outputs()[0].dtype == "bfloat16"
    with pytest.raises(regrad.Error, match="install ml_dtypes"):
        session.run({"x": MATRIX})


def test_the_caller_owns_results():
    model = parse(
        "g (float[3, 4] x) => (float[3, 4] y, float[3, 4] twin, float[3, 4] k)"
        "{ y = Identity(x) \n twin = Identity(x) \n k = Identity(w) }",
        w=MATRIX,
    )
    session, x = regrad.InferenceSession(model), MATRIX.copy()
    first = session.run({"x": x})
    first["y"][:] = first["k"][:] = -1
    second = session.run({"x": x + 1})
    del session
    assert_array_equal([x, first["twin"], second["k"]], [MATRIX] * 3)
    assert_array_equal(first["y"], -1)


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        (MATRIX, "must be a mapping"),
        (None, "must be a mapping"),
        ({0: MATRIX}, "each key"),
        ({"x": [[1.0] * 4]}, "'x' must be a NumPy array"),
        ({"x": b"1234"}, "'x' must be a NumPy array"),
        ({"x": MATRIX.astype(object)}, "'x' is an array of objects"),
        ({"x": MATRIX.astype(str)}, "'x' has type string"),
        ({"x": np.zeros(2, "M8[s]")}, "'x' is an array of datetime"),
        ({"x": np.zeros(2, ml_dtypes.int4)}, "'x' has type int4"),
        ({"x": OnlyDLPack(MATRIX.astype(">f4"))}, "'x' cannot be read through DLPack"),
        ({"x": MATRIX.astype(np.float64)}, "float64"),
        ({"x": MATRIX.T}, "'x'"),
        ({"z": MATRIX}, "'[xz]'"),
    ],
)
def test_bad_feeds(classifier, feed, message):
    with pytest.raises(regrad.Error, match=message):
        regrad.InferenceSession(classifier).run(feed)
