"""The files for CasADi, against closed forms. tests/full gives them to CasADi itself."""

import numpy as np
import onnx
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime


def test_the_matrices_count_elements_by_columns(tmp_path):
    text = """g (float[2, 3] x, float[N] u) => (float[2, 3] y, float z) {
        s = Sin(x) \n y = Mul(s, u) \n z = ReduceSum <keepdims = 0> (u) }"""
    regrad.save_for_casadi(parse(text), tmp_path / "f.onnx")
    x, u = normal(2, 3), normal(1)
    f, first, second = (
        run_onnxruntime(tmp_path / f"{prefix}f.onnx", {"x": x, "u": u})
        for prefix in ("", "jac_", "jac_jac_")
    )
    sin, cos = np.sin(x).ravel("F"), np.cos(x).ravel("F")
    assert_all_close(f, {"y": np.sin(x) * u, "z": u[0]})
    expected = {"y_x": np.diag(cos * u), "y_u": sin[:, None], "z_x": np.zeros((1, 6))}
    expected["z_u"] = np.ones((1, 1))
    assert_all_close(first, {f"jac_{name}": matrix for name, matrix in expected.items()})
    assert set(second) == {f"jac_{name}_{wrt}" for name in first for wrt in "xu"}
    assert_all_close({"m": second["jac_jac_y_x_u"]}, {"m": np.diag(cos).reshape(-1, 1)})


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("g (int64[2] x) => (float[2] y) { y = Cast <to = 1> (x) }", "f.onnx", "'x' is not a"),
        ("g (float[2] x) => (int64 y) { y = Size(x) }", "f.onnx", "'y' is not a"),
        ("g (float[2] x) => (float[2] y) { y = Sin(x) }", "f.bin", "must end in .onnx"),
        ("g (float[N] x) => (float[N] y) { y = Sin(x) }", "source.onnx", "that file is the model"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, text, name, message):
    onnx.save(parse(text), tmp_path / "source.onnx")
    with pytest.raises(regrad.Error, match=message):
        regrad.save_for_casadi(tmp_path / "source.onnx", tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["source.onnx"]
