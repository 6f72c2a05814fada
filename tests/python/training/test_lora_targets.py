"""Adapters on modules by name, wherever an exporter has put their weights."""

import numpy as np
import onnx
import pytest

import regrad
from support import exported_block as block
from support.exported_block import FEED, STYLES, exported, logits_with, randomize
from support.graphs import assert_all_close, normal, parse, parse_importing, run_onnxruntime


def adapting(model, *targets, **settings):
    lora = regrad.LoRA(2, 6, targets, **settings)
    return regrad.TrainingSession(model, regrad.MSE("y"), regrad.SGD(0.05), lora=lora, threads=1)


def products(factors):
    """B A for each adapter, in order."""
    values = list(factors.values())
    return [b @ a for a, b in zip(values[::2], values[1::2], strict=True)]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("targets", "modules"),
    [
        (["q_proj", "v_proj"], [block.Q, block.V]),
        (["self_attn.k_proj", "lm_head"], [block.K, block.HEAD]),
        (["all-linear"], list(block.SHAPES)[:-1]),
    ],
)
def test_each_named_module_has_factors_of_its_own(style, targets, modules, tmp_path):
    trainer = adapting(exported(style), *targets)
    changes = zip(modules, products(randomize(trainer)), strict=True)
    want = logits_with({path: 3 * change for path, change in changes})
    assert_all_close(trainer.run(FEED), want)
    trainer.save(tmp_path / "merged.onnx")
    assert onnx.load(tmp_path / "merged.onnx").graph.node == exported(style).graph.node
    assert_all_close(run_onnxruntime(tmp_path / "merged.onnx", FEED), want)


def test_joined_modules_train_as_separate_ones_do():
    results = []
    for style in ("torchscript", "genai"):
        trainer = adapting(exported(style), "q_proj", "v_proj", rank_pattern={"v_proj": 3})
        trainer.steps([FEED | {"target": normal(2, 3, 40)}] * 3)
        results.append(dict(enumerate(trainer.weights().values())))
    assert results[0][3].shape == (16, 3)
    assert np.abs(results[0][3]).max() > 1e-3
    assert_all_close(*results)


def test_the_longest_name_in_a_pattern_counts():
    alphas = {"q_proj": 1, "self_attn.q_proj": 10}
    trainer = adapting(exported("genai"), "q_proj", "k_proj", alpha_pattern=alphas)
    q, k = products(randomize(trainer))
    assert_all_close(trainer.run(FEED), logits_with({block.Q: 5 * q, block.K: 3 * k}))


def test_a_glob_still_takes_a_joined_weight_whole():
    shapes = [info.shape for info in adapting(exported("genai"), "*qkv_proj*").weight_info()]
    assert [tuple(shape) for shape in shapes] == [(2, 32), (64, 2)]


def test_a_module_that_the_builder_split_has_one_a(tmp_path):
    trainer = adapting(block.saved("genai", tmp_path, "phi3"), "qkv_proj", "gate_up_proj")
    a, b, shared, gate, up = randomize(trainer).values()
    changes = dict(zip((block.Q, block.K, block.V), np.split(3 * b @ a, [32, 48]), strict=True))
    want = logits_with(changes | {block.GATE: 3 * gate @ shared, block.UP: 3 * up @ shared})
    assert_all_close(trainer.run(FEED), want)
    assert_all_close(regrad.InferenceSession(trainer.model()).run(FEED), want)


@pytest.mark.parametrize("opset", [10, 17])
def test_the_projections_of_a_fused_attention_are_adapted_apart(opset):
    def model(w):
        node = '"/layer.0/attention/self/Reshape_3_output_0"'
        body = f"{node} = com.microsoft.Attention <num_heads = 2> (x, w, b) y = Identity({node})"
        graph = f"g (float[N, 3, 8] x) => (float[N, 3, 8] y) {{ {body} }}"
        return parse_importing(["com.microsoft"], graph, opset, w=w, b=normal(24))

    w, feed = normal(8, 24, scale=0.3), {"x": normal(2, 3, 8)}
    trainer = adapting(model(w), "query", "self.value")
    q, v = products(randomize(trainer))
    merged = model(w + 3 * np.concatenate([q, 0 * q, v]).T)
    assert_all_close(trainer.run(feed), run_onnxruntime(merged, feed))


@pytest.mark.parametrize(
    ("ending", "adapted"),
    [
        ("y = Add(h, d)", ["up", "down"]),
        ("s = Add(h, d) p = MatMul(s, pool) y = Tanh(p)", ["up", "down", "pool"]),
        ("s = Add(h, d) p = MatMul(s, head) y = Softmax(p)", ["up", "down"]),
        ("y = Softmax(d)", ["up"]),
    ],
)
def test_all_linear_leaves_out_a_head_but_not_an_encoders_last_layer(ending, adapted):
    body = f"h = MatMul(x, first) u = MatMul(h, up) r = Relu(u) d = MatMul(r, down) {ending}"
    weights = {"up": normal(4, 6), "down": normal(6, 4), "pool": normal(4, 4), "head": normal(4, 3)}
    graph = f"g (float[N, 5] x) => (float[N, M] y) {{ {body} }}"
    trainer = adapting(parse(graph, first=normal(5, 4), **weights), "all-linear")
    assert list(trainer.weights())[::2] == [f"{name}.lora_A" for name in ["first", *adapted]]


@pytest.mark.parametrize(
    ("node", "weight", "target"),
    [
        ("/features/features.0/MatMul", "w", "features.0"),
        ("/block/fc/MatMul/MatMulAddFusion", "w", "block.fc"),
        ("/block/fc/MatMul_quant", "w", "block.fc"),
        ("node_linear", "part/block.fc.weight", "block.fc"),
    ],
)
def test_a_module_is_found_in_the_names_of_its_node_or_weight(node, weight, target):
    graph = f'g (float[N, 4] x) => (float[N, 3] y) {{ y = MatMul(x, "{weight}") }}'
    model = parse(graph, **{weight: normal(4, 3)})
    model.graph.node[0].name = node
    assert list(adapting(model, target).weights()) == [f"{weight}.lora_A", f"{weight}.lora_B"]


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("proj", {}, "'proj' in the targets of lora matches no module.*end in 'q_proj', 'k_proj'"),
        ("q_prog", {}, "did you mean 'q_proj'"),
        ("q_proj", {"rank_pattern": {"query": 2}}, "'query' in rank_pattern names no module"),
        ("q_proj", {"rank_pattern": {"q_proj": 0}}, "rank of lora must be at least 1"),
        ("q_proj", {"alpha_pattern": ["q_proj"]}, "alpha_pattern must be a mapping"),
    ],
)
def test_bad_names_of_modules(target, settings, message):
    with pytest.raises(regrad.Error, match=message):
        adapting(exported("genai"), target, **settings)
