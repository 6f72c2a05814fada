"""Small models from ONNX's text syntax, and ONNX Runtime as their oracle."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime


def parse_importing(domains, graph, opset=17, ir_version=8, **initializers):
    """The model imports version 1 of each of `domains`, beside ONNX's own."""
    imports = "".join(f', "{domain}": 1' for domain in domains)
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]>'
    model = onnx.parser.parse_model(header + graph)
    for name, array in initializers.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def parse(graph, opset=17, **initializers):
    model = parse_importing(["ai.graphcore"], graph, opset, **initializers)
    if all(node.domain == "" for node in model.graph.node):
        del model.opset_import[1]
    return model


def normal(*shape, seed=0, scale=1.0):
    random = np.random.default_rng([seed, *shape])
    return random.normal(scale=scale, size=shape).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def run_onnxruntime(model, feed):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


def assert_all_close(got, want, tolerance=1e-5):
    """Each tensor agrees to `tolerance` of its own largest magnitude, or of 1."""
    assert got.keys() == want.keys()
    for name, expected in want.items():
        assert got[name].shape == expected.shape, name
        scale = max(1.0, np.abs(expected).max(initial=0))
        np.testing.assert_allclose(got[name], expected, 0, tolerance * scale, err_msg=name)


def assert_close(actual, expected, tolerance):
    """To within `tolerance` of the largest element, and exactly for integers."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * float(scale))


MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


def any_shape_model(op, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, code, None) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node(op, ["x"], ["y"])], "g", [x], [y])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


def initial_weights(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def weights_in(path):
    return initial_weights(onnx.load(path))
