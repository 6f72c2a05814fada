"""Low-rank adapters: what trains, and what is saved."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import regrad
from support.graphs import assert_all_close, normal, parse, parse_importing, run_onnxruntime

LORA = regrad.LoRA(rank=2, alpha=6)


def trainer_for(model, lora=LORA, **options):
    return regrad.TrainingSession(
        model, regrad.MSE("y"), regrad.SGD(0.05), lora=lora, threads=1, **options
    )


def train_and_save(trainer, x, path):
    """Returns the saved model, once ONNX Runtime has run it to the trainer's own results."""
    before = trainer.run({"x": x})["y"]
    losses = trainer.steps([{"x": x, "target": before + 1}] * 3)["loss"]
    assert losses[2] < losses[0] == pytest.approx(1)
    trainer.save(path)
    onnx.checker.check_model(path, full_check=True)
    assert_all_close(trainer.run({"x": x}), run_onnxruntime(path, {"x": x}))
    return onnx.load(path)


def test_only_the_factors_train_and_the_weight_has_no_gradient():
    w, x, target = normal(7, 5), normal(4, 7), normal(4, 5)
    trainer = trainer_for(parse("g (float[N, 7] x) => (float[N, 5] y) { y = MatMul(x, w) }", w=w))
    start = trainer.weights()
    assert list(start) == ["w.lora_A", "w.lora_B"]
    assert 0 < np.abs(start["w.lora_A"]).max() < 7**-0.5
    assert not start["w.lora_B"].any()

    a, b = start["w.lora_A"], normal(5, 2)
    trainer.set_weights({"w.lora_B": b})
    dw = 2 * (x @ (w + 3 * (b @ a).T) - target).T @ x / target.size
    got = trainer.gradients({"x": x, "target": target})
    assert_all_close(got, {"w.lora_A": 3 * b.T @ dw, "w.lora_B": 3 * dw @ a.T})
    products = [line for line in trainer.report().graph.splitlines() if "matmul" in line]
    assert products
    assert not [line for line in products if "[7, 5]" in line or "[5, 7]" in line]


@pytest.mark.parametrize(
    ("nodes", "x", "w"),
    [
        ("y = MatMul(x, w)", (4, 3), (3, 5)),
        ("y = Gemm<transB=1, alpha=0.5>(x, w)", (4, 3), (5, 3)),
        ("y = Gemm<transA=1>(x, w)", (3, 4), (3, 5)),
        ("t = Transpose(w) c = Identity(t) y = MatMul(x, c)", (4, 3), (5, 3)),
        ("h = MatMul(x, w) y = Gemm<transB=1>(h, w)", (4, 3), (3, 5)),
        ("y = Conv<strides=[2], pads=[1, 1]>(x, w)", (2, 3, 6), (4, 3, 2)),
    ],
)
def test_a_saved_model_has_its_adapters_merged(nodes, x, w, tmp_path):
    axes = ", ".join("?" * len(x))
    graph = f"g (float[{axes}] x) => (float[{axes}] y) {{ {nodes} }}"
    model = parse(graph, w=normal(*w, scale=0.3))
    trainer = trainer_for(model, regrad.LoRA(2, 2, targets="w"))
    saved = train_and_save(trainer, normal(*x), tmp_path / "tuned.onnx")
    assert saved.graph.node == model.graph.node
    assert [tensor.name for tensor in saved.graph.initializer] == ["w"]


def test_an_adapter_stays_beside_a_weight_that_is_also_an_embedding(tmp_path):
    nodes = "e = Gather(w, x) t = Transpose(w) y = MatMul(e, t)"
    model = parse(f"g (int64[N] x) => (float[N, 5] y) {{ {nodes} }}", w=normal(5, 3))
    saved = train_and_save(trainer_for(model), np.array([0, 3, 1]), tmp_path / "tuned.onnx")
    assert saved.graph.initializer[0] == model.graph.initializer[0]


def test_an_adapter_trains_beside_four_bit_weights(tmp_path):
    codes = np.random.default_rng(0).integers(256, size=(8, 1, 16), dtype=np.uint8)
    layer = "com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(h, codes, scales)"
    graph = f"g (float[N, 3] x) => (float[N, 8] y) {{ h = MatMul(x, w) y = {layer} }}"
    model = parse(graph, w=normal(3, 32, scale=0.3), codes=codes, scales=normal(8, scale=0.03))
    model.opset_import[1].CopyFrom(onnx.helper.make_opsetid("com.microsoft", 1))
    trainer = trainer_for(model)
    saved = train_and_save(trainer, normal(4, 3), tmp_path / "tuned.onnx")
    assert all(factor.any() for factor in trainer.weights().values())
    names = [tensor.name for tensor in saved.graph.initializer]
    assert names == ["w", "codes", "scales", "codes.lora_A", "codes.lora_B"]


def two_layers():
    graph = "g (float[N, 3] x) => (float[N, 2] y) { h = MatMul(x, w) y = Gemm(h, head, bias) }"
    model = parse(graph, w=normal(3, 4), head=normal(4, 2), bias=normal(2))
    model.graph.node[0].name = "/q_proj/MatMul"
    return model


def test_the_adapter_alone_carries_all_that_was_trained(tmp_path):
    options = {"lora": regrad.LoRA(2, 1, ["*q_proj*"]), "train": ["bias"]}
    trainer, fresh = (
        trainer_for(two_layers(), **options),
        trainer_for(two_layers(), seed=1, **options),
    )
    assert list(trainer.weights()) == ["bias", "w.lora_A", "w.lora_B"]
    train_and_save(trainer, normal(4, 3), tmp_path / "tuned.onnx")
    trainer.save_adapter(tmp_path / "adapter")
    fresh.load_adapter(tmp_path / "adapter")
    assert_allclose(fresh.run({"x": normal(4, 3)})["y"], trainer.run({"x": normal(4, 3)})["y"], 0)

    for lora in (None, regrad.LoRA(2, 4, ["w"])):
        with pytest.raises(regrad.Error, match=r"its adapters are LoRA\(rank=2, alpha=1\)"):
            trainer_for(two_layers(), lora).load_adapter(tmp_path / "adapter")
    with pytest.raises(regrad.Error, match="is a regrad adapter, not a regrad checkpoint"):
        fresh.load_checkpoint(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("lora", "message"),
    [
        (regrad.LoRA(targets=["bias"]), "'bias' in the targets of lora matches no"),
        (regrad.LoRA(rank=0), "rank of lora must be"),
        (8, "must be a regrad.LoRA"),
    ],
)
def test_bad_adapters(lora, message):
    with pytest.raises(regrad.Error, match=message):
        trainer_for(two_layers(), lora)


@pytest.mark.parametrize("opset", [11, 17])
def test_dropout_thins_the_input_of_the_adapter_alone_and_only_in_a_step(opset, tmp_path):
    w, x = normal(40, 40), normal(50, 40)
    model = parse("g (float[N, 40] x) => (float[N, 40] y) { y = MatMul(x, w) }", opset, w=w)
    trainer = trainer_for(model, regrad.LoRA(rank=40, alpha=40, dropout=0.25), anchors=["y"])
    trainer.set_weights(dict.fromkeys(trainer.weights(), np.eye(40, dtype=np.float32)))
    assert_all_close(trainer.run({"x": x}), {"y": x @ w + x})
    change = trainer.step({"x": x, "target": x})["y"] - x @ w
    kept = np.abs(change) > np.abs(x) / 2
    assert kept.mean() == pytest.approx(0.75, abs=0.04)
    assert_allclose(change, kept * x / 0.75, atol=1e-4)
    trainer.save(tmp_path / "tuned.onnx")
    assert [node.op_type for node in onnx.load(tmp_path / "tuned.onnx").graph.node] == ["MatMul"]
    with pytest.raises(regrad.Error, match="dropout of lora must be at least 0 and below 1"):
        trainer_for(model, regrad.LoRA(dropout=1))


CODES = np.int8((normal(8, 8) * 30).round())
# Straight after a DequantizeLinear, ONNX Runtime would round the other factor to 8 bits too.
UNFUSED = "f = Flatten(m) y = MatMul(x, f)"
INDIRECT = {
    "reshaped": ("m = Reshape(w, n) y = MatMul(x, m)", {"w": normal(8, 1, 8), "n": [-1, 8]}),
    "dequantised": (f"m = DequantizeLinear(w, s) {UNFUSED}", {"w": CODES}),
    "quantised in the graph": (
        f"q = QuantizeLinear(w, s) m = DequantizeLinear(q, s) {UNFUSED}",
        {"w": np.abs(normal(8, 8))},
    ),
    "integers": (
        """q, k, z = DynamicQuantizeLinear(x) p = MatMulInteger(q, w, z) c = Cast <to = 1> (p)
           m = Mul(k, s) y = Mul(c, m)""",
        {"w": CODES // 2},
    ),
    "fused": (
        "y = com.microsoft.FusedMatMul <transB = 1, alpha = 0.5> (x, w)",
        {"w": normal(8, 8)},
    ),
    "on the left": ("y = MatMul(w, x)", {"w": normal(3, 3)}),
    "turned on the left": ("t = Transpose(w) y = MatMul(t, x)", {"w": normal(3, 3)}),
    "einsum": ('y = Einsum <equation = "abc,dc->abd"> (x, w)', {"w": normal(8, 8)}),
    "attention": (
        "y = com.microsoft.Attention <num_heads = 2> (x, w, b)",
        {"w": normal(8, 24, scale=0.3), "b": normal(24)},
    ),
}


@pytest.mark.parametrize("kind", INDIRECT)
def test_every_product_by_a_weight_is_adapted(kind, tmp_path):
    nodes, tensors = INDIRECT[kind]
    graph = f"g (float[N, 3, 8] x) => (float[N, 3, 8] y) {{ {nodes} }}"
    tensors = tensors | {"s": np.float32(0.02)}
    trainer = trainer_for(parse_importing(["com.microsoft"], graph, **tensors))
    assert list(trainer.weights()) == ["w.lora_A", "w.lora_B"]
    saved = train_and_save(trainer, normal(2, 3, 8, scale=0.5), tmp_path / "tuned.onnx")
    is_merged = "w.lora_A" not in [tensor.name for tensor in saved.graph.initializer]
    assert is_merged == ("quantised" not in kind and kind != "integers")


# Codes of 7 bits, since ONNX Runtime's products saturate without VNNI.
STATIC = {"w": CODES // 2, "s": np.float32(0.02), "k": np.float32(0.05), "z": np.uint8(120)}
STATIC |= {"columns": np.linspace(0.01, 0.03, 8, dtype="f"), "zeros": np.zeros(8, np.int8)}
STATIC |= {"c": np.int32(normal(8) * 300), "b": normal(8), "f": normal(8, 8)}
FUSED = {
    "QLinearMatMul": "p = QLinearMatMul(q, s, z, w, columns, zeros, k, z)"
    " y = DequantizeLinear(p, k, z)",
    "QGemm": "p = com.microsoft.QGemm <transB = 1, alpha = 0.5>"
    " (q, s, z, w, columns, zeros, c, k, z) y = DequantizeLinear(p, k, z)",
    "QGemm to floats": "y = com.microsoft.QGemm(q, s, z, w, columns, zeros)",
    "MatMulIntegerToFloat": "y = com.microsoft.MatMulIntegerToFloat(q, w, s, columns, z)",
    "DynamicQuantizeMatMul": "y = com.microsoft.DynamicQuantizeMatMul(x, w, s)",
    "FusedGemm": 'y = com.microsoft.FusedGemm <activation = "Tanh", beta = 0.5, transB = 1>'
    " (x, f, b)",
    "TransposeMatMul": "y = com.microsoft.TransposeMatMul <transB = 1> (x, f)",
}


def fused(kind):
    graph = f"g (float[N, 8] x) => (float[N, 8] y) {{ q = QuantizeLinear(x, s, z) {FUSED[kind]} }}"
    return parse_importing(["com.microsoft"], graph, **STATIC)


def adapts_without_a_jump(model, x, path):
    """The adapted model starts as the file's own, and then learns."""
    trainer = trainer_for(model)
    assert len(trainer.weights()) == 2
    assert_all_close(trainer.run({"x": x}), run_onnxruntime(model, {"x": x}))
    train_and_save(trainer, x, path)


@pytest.mark.parametrize("kind", FUSED)
def test_products_that_go_on_to_an_activation_or_to_codes_are_adapted(kind, tmp_path):
    adapts_without_a_jump(fused(kind), 0.7 + normal(6, 8, scale=0.3), tmp_path / "tuned.onnx")


def test_rounding_a_product_to_codes_passes_its_adapters_gradient_on():
    feed, gradients = {"x": normal(6, 8, scale=0.5)}, []
    for kind in ("QLinearMatMul", "QGemm to floats"):
        gradients.append(regrad.TrainingSession(fused(kind), "y", lora=LORA).gradients(feed))
    assert gradients[0]["w.lora_B"].all()
    assert_all_close(*gradients)


def test_quantised_attention_is_adapted(tmp_path):
    graph = """g (float[N, 3, 8] x) => (float[N, 3, 8] y) { q, k, z = DynamicQuantizeLinear(x)
        y = com.microsoft.QAttention <num_heads = 2> (q, w, b, k, s, lengths, z, zero) }"""
    tensors = {"w": np.int8(normal(8, 24) * 15), "b": normal(24), "s": np.float32(0.02)}
    tensors |= {"lengths": np.int32([3, 2]), "zero": np.int8(1)}
    model = parse_importing(["com.microsoft"], graph, **tensors)
    adapts_without_a_jump(model, normal(2, 3, 8, scale=0.5), tmp_path / "tuned.onnx")


def test_a_product_fused_with_gelu_trains_as_its_parts_do():
    """ONNX Runtime has this op for GPUs alone."""
    bodies = ["y = %sGemmFastGelu(x, f, b)", "h = MatMul(x, f) y = %sFastGelu(h, b)"]
    feed, results = {"x": normal(6, 8), "target": normal(6, 8, seed=1)}, []
    for body in bodies:
        graph = f"g (float[N, 8] x) => (float[N, 8] y) {{ {body % 'com.microsoft.'} }}"
        trainer = trainer_for(parse_importing(["com.microsoft"], graph, **STATIC))
        trainer.steps([feed] * 2)
        results.append(trainer.weights())
    assert_all_close(*results)


def test_a_table_on_the_left_of_a_product_is_not_adapted():
    graph = "g (float[8, 8] x) => (float[7, 8] y) { h = MatMul(x, w) y = MatMul(steps, h) }"
    model = parse(graph, w=normal(8, 8), steps=np.diff(np.eye(8, dtype="f"), axis=0))
    assert list(trainer_for(model).weights()) == ["w.lora_A", "w.lora_B"]
