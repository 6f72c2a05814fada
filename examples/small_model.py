"""Writes a small classifier from "x" [N, 6] to "y" [N, 3], and a table that it can learn.

Usage: small_model.py MODEL.onnx [ROWS.csv]
"""

import sys

import numpy as np
import onnx
import onnx.parser

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[N, 6] x) => (float[N, 3] y) {
  projected = MatMul(x, w1)
  hidden = Tanh(projected)
  y = MatMul(hidden, w2)
}
"""

if __name__ == "__main__":
    model, random = onnx.parser.parse_model(GRAPH), np.random.default_rng(0)
    for name, shape in {"w1": (6, 16), "w2": (16, 3)}.items():
        values = random.normal(scale=0.3, size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, sys.argv[1])

    if len(sys.argv) > 2:
        x = random.normal(size=(500, 6))
        table = np.column_stack([x, x[:, :3].argmax(axis=1)])
        np.savetxt(sys.argv[2], table, "%.4g", ",", header="a,b,c,d,e,f,label", comments="")
