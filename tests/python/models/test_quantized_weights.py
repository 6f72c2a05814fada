"""Quantising a model's weights, and merging adapters into quantised ones."""

import numpy as np
import onnx
import pytest

import regrad
from support import exported_block as block
from support.graphs import assert_all_close, normal, parse, parse_importing, run_onnxruntime

PRODUCT = "g (float[N, K] x) => (float[N, M] y) { y = MatMul(x, w) }"


def proto(model):
    result = onnx.load_from_string(model.to_bytes())
    onnx.checker.check_model(result)
    return result


def matrix_of(model, inputs):
    """What ONNX Runtime multiplies by."""
    return run_onnxruntime(proto(model), {"x": np.eye(inputs, dtype=np.float32)})["y"]


def rounded(w, bits, size):
    """To the nearest code between each block's extremes, as ONNX Runtime's quantiser does."""
    blocks = []
    for part in np.split(w, range(size, len(w), size)):
        low, high = np.minimum(part.min(0), 0), np.maximum(part.max(0), 0)
        scale = (high - low) / (2**bits - 1)
        zero = np.round(-low / scale)
        blocks.append(scale * (np.clip(np.round(part / scale + zero), 0, 2**bits - 1) - zero))
    return np.concatenate(blocks)


def distance(a, b):
    return np.linalg.norm(np.float64(a) - b)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("inputs", "size"), [(64, 32), (75, 32), (48, 16), (200, 128)])
def test_the_error_is_below_that_of_plain_rounding(bits, inputs, size):
    w, x = normal(inputs, 21), normal(3, inputs)
    model = regrad.load(parse(PRODUCT, w=w)).quantized(bits, size)
    assert model.op_counts() == {"com.microsoft.MatMulNBits": 1}
    assert "w" not in [tensor.name for tensor in proto(model).graph.initializer]
    matrix = matrix_of(model, inputs)
    assert 0 < distance(matrix, w) < distance(rounded(w, bits, size), w)
    assert_all_close(regrad.InferenceSession(model).run({"x": x}), {"y": x @ matrix})


def test_blocks_of_zeros_and_of_one_sign():
    w = np.abs(normal(64, 4)) * np.float32([0, 1, -1, 1e-30])
    matrix = matrix_of(regrad.load(parse(PRODUCT, w=w)).quantized(), 64)
    assert (np.abs(matrix - w) <= np.abs(w).max(0) / 15).all()


INNER = ", ".join(f"{value:.4f}" for value in normal(32 * 32))
BRANCHES = f"""
    then_branch = a () => (float[N, M] q) {{ q = MatMul(x, w) }},
    else_branch = b () => (float[N, M] p) <float[32, 32] v = {{{INNER}}}> {{ p = MatMul(x, v) }}"""
LAYERS = {
    "gemm": ("y = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (x, w, b)", 1, {"b"}),
    "turned input": ("y = Gemm <transA = 1> (x, w)", 1, set()),
    "transposed": ("t = Transpose(w) c = Identity(t) y = MatMul(x, c)", 1, set()),
    "both ways": ("h = MatMul(x, w) y = Gemm <transB = 1> (h, w)", 2, set()),
    "tied": ("e = Gather(w, ids) h = Add(x, e) t = Transpose(w) y = MatMul(h, t)", 1, {"w"}),
    "branches": (
        f"s = ReduceSum <keepdims = 0> (x) c = Greater(s, s) y = If <{BRANCHES}> (c)",
        2,
        set(),
    ),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_each_form_of_layer_keeps_its_meaning(kind):
    nodes, count, floating = LAYERS[kind]
    tensors = {"w": normal(32, 32), "b": normal(32), "ids": np.arange(32)}
    used = {name: value for name, value in tensors.items() if name == "w" or f" {name})" in nodes}
    source = parse(f"g (float[N, K] x) => (float[N, M] y) {{ {nodes} }}", **used)
    model = regrad.load(source).quantized(8)
    assert model.op_counts()["com.microsoft.MatMulNBits"] == count
    assert {tensor.name for tensor in proto(model).graph.initializer} & {"w", "b"} == floating
    feed = {"x": normal(32, 32, seed=1)}
    got = run_onnxruntime(proto(model), feed)
    assert_all_close(got, run_onnxruntime(source, feed), 0.01)
    assert_all_close(regrad.InferenceSession(model).run(feed), got)


def test_a_model_of_float16_has_scales_of_float16():
    w, feed = np.float16(normal(64, 8)), {"x": np.float16(normal(3, 64))}
    model = regrad.load(parse(PRODUCT.replace("float", "float16"), w=w)).quantized(8)
    for got in (run_onnxruntime(proto(model), feed), regrad.InferenceSession(model).run(feed)):
        assert got["y"].dtype == np.float16
        assert_all_close(got, {"y": np.float32(feed["x"]) @ w}, 0.01)


@pytest.mark.parametrize(
    ("w", "arguments", "message"),
    [
        (normal(32, 4), {"bits": 3}, "bits must be 4 or 8"),
        (normal(32, 4), {"block": 24}, "block must be 16, 32"),
        (normal(32, 4), {"accuracy_level": 5}, "accuracy_level must be"),
        (normal(3, 4), {}, "there is nothing to quantise"),
        (np.where(np.eye(32, 4), np.nan, normal(32, 4)), {}, "'w', which holds NaN"),
    ],
)
def test_what_cannot_be_quantised(w, arguments, message):
    model = parse(PRODUCT, w=w)
    model.graph.initializer[0].doc_string = "regrad: weight"  # whatever its values
    with pytest.raises(regrad.Error, match=message):
        regrad.load(model).quantized(**arguments)


@pytest.mark.parametrize("style", block.STYLES)
def test_the_commands_result_trains_by_the_names_of_modules(style, command, tmp_path):
    result = command("quantize", block.saved(style, tmp_path), "--bits", 8, "-o", "q8.onnx")
    assert "products in 8 bits" in result.stdout
    trainer = regrad.TrainingSession(tmp_path / "q8.onnx", lora=regrad.LoRA(2, 6, "v_proj"))
    a, b = block.randomize(trainer).values()
    got = run_onnxruntime(proto(trainer.model()), block.FEED)
    assert_all_close(got, block.logits_with({block.V: 3 * b @ a}), 0.03)
    assert_all_close(trainer.run(block.FEED), got)


def four_bit_layer(zeros):
    random = np.random.default_rng(0)
    codes = np.uint8(np.clip(random.normal(8, 3, (2, 24, 8, 16)).round(), 0, 15))
    tensors = {"codes": codes[0] | codes[1] << 4, "scales": 0.01 + np.abs(normal(24 * 8)) / 100}
    if zeros == "packed":
        tensors["zeros"] = random.choice(np.uint8([0x78, 0x87, 0x99]), (24, 4))
    elif zeros == "floating":
        tensors["zeros"] = 8 + normal(24, 8)
    layer = (
        f"com.microsoft.MatMulNBits <K = 250, N = 24, block_size = 32> (x, {', '.join(tensors)})"
    )
    graph = f"g (float[N, 250] x) => (float[N, 24] y) {{ y = {layer} }}"
    return regrad.load(parse_importing(["com.microsoft"], graph, **tensors))


@pytest.mark.parametrize("zeros", [None, "packed", "floating"])
@pytest.mark.parametrize("size", [0, 0.05, 0.5, 20])  # of the change, in steps of the codes
def test_an_adapter_of_any_size_survives_requantising(zeros, size):
    model = four_bit_layer(zeros)
    trainer = regrad.TrainingSession(model, lora=regrad.LoRA(1, 1))
    a, b = normal(1, 250), np.sign(normal(24, 1)) * np.float32(0.018 * size)
    trainer.set_weights({"codes.lora_A": a, "codes.lora_B": b})
    merged = trainer.model(requantize=True)
    assert proto(merged).graph.node == proto(model).graph.node
    if size == 0:
        assert merged.to_bytes() == model.to_bytes()
        return
    before, change = matrix_of(model, 250), (b @ a).T
    got = matrix_of(merged, 250) - before
    assert np.vdot(got, change) / np.vdot(change, change) == pytest.approx(1, abs=0.1)
    exact = before + change
    # Stochastic rounding has a variance of up to 1/4 of a squared step, and the nearest of 1/12.
    assert distance(got, change) < 3**0.5 * distance(rounded(exact, 4, 32), exact)


def test_codes_that_an_embedding_reads_too_are_not_requantised():
    model = proto(regrad.load(parse(PRODUCT, w=normal(32, 8))).quantized())
    model.graph.node.append(onnx.helper.make_node("Identity", ["w_scales"], ["table"]))
    trainer = regrad.TrainingSession(model, lora=regrad.LoRA())
    with pytest.warns(regrad.Warning, match="adapters stay beside 'w_Q4'"):
        assert trainer.model(requantize=True).to_bytes() == trainer.model().to_bytes()
