"""One transformer block with a head, named and laid out as each exporter would leave it."""

import json

import numpy as np
import onnx
from onnx.helper import make_node

from support.graphs import normal, parse_importing, run_onnxruntime

BLOCK = "model.layers.0."
# As PyTorch holds them: [out, in]. The vocabulary is as wide as the MLP, so sizes tell no head.
SHAPES = {
    BLOCK + "self_attn.q_proj": (32, 32),
    BLOCK + "self_attn.k_proj": (16, 32),
    BLOCK + "self_attn.v_proj": (16, 32),
    BLOCK + "self_attn.o_proj": (32, 32),
    BLOCK + "mlp.gate_proj": (40, 32),
    BLOCK + "mlp.up_proj": (40, 32),
    BLOCK + "mlp.down_proj": (32, 40),
    "lm_head": (40, 32),
}
Q, K, V, OUT, GATE, UP, DOWN, HEAD = SHAPES
WEIGHTS = {path: normal(*SHAPES[path], seed=i, scale=0.2) for i, path in enumerate(SHAPES)}
NORM = 1 + normal(32, scale=0.1)
STYLES = ["torchscript", "dynamo", "genai", "part"]
FEED = {"x": normal(2, 3, 32)}


def exported(style, weights=WEIGHTS, norm=NORM):
    nodes, tensors = [], {"model.norm.weight": norm}

    def add(op, *inputs, outputs=None, **attributes):
        outputs = outputs or [f"t{len(nodes)}"]
        nodes.append(make_node(op, inputs, outputs, **attributes))
        return outputs[0]

    def layer(path, x, matrix):
        weight, result = f"onnx::MatMul_{len(nodes)}", None
        if style == "genai":
            path = path.replace("self_attn", "attn")
        name = "/" + path.replace(".", "/").replace("/0", ".0") + "/MatMul"
        if style == "genai":
            weight, result = f"{path}.MatMul.weight", [f"{name}/output_0"]
        elif style == "part":
            weight, name = f"decoder/{weight}", f"decoder/{name}"
        elif style == "dynamo":
            weight, name = f"val_{len(nodes)}", f"node_linear_{len(nodes)}"
        tensors[weight] = matrix.T
        y = add("MatMul", x, weight, outputs=result, name=name)
        if style == "dynamo":
            scopes = str(["", "net", f"net.{path}", "linear"])
            nodes[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        return y

    def linear(path, x):
        return layer(path, x, weights[path])

    if style == "genai":
        stacked = np.concatenate([weights[Q], weights[K], weights[V]])
        tensors["sizes"], qkv = np.array([32, 16, 16]), ["q", "k", "v"]
        add("Split", layer(BLOCK + "attn.qkv_proj", "x", stacked), "sizes", outputs=qkv, axis=2)
    else:
        qkv = [linear(path, "x") for path in (Q, K, V)]
    name = "/model/layers.0/attn/Attention"
    h = add(
        "Add", "x", linear(OUT, add("Attention", *qkv, name=name, q_num_heads=2, kv_num_heads=1))
    )
    gated = add("Mul", add("Sigmoid", linear(GATE, h)), linear(UP, h))
    h = add("Mul", add("Add", h, linear(DOWN, gated)), "model.norm.weight")
    add("Identity", linear(HEAD, h), outputs=["y"])
    signature = "g (float[N, T, 32] x) => (float[N, T, 40] y) { y = Identity(x) }"
    model = parse_importing([], signature, 23, 11, **tensors)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def saved(style, folder, model_type="llama"):
    """The path of the model, beside its settings."""
    folder.mkdir(exist_ok=True)
    (folder / "genai_config.json").write_text(json.dumps({"model": {"type": model_type}}))
    onnx.save(exported(style), folder / "model.onnx")
    return folder / "model.onnx"


def logits_with(changes, norm=NORM):
    """By ONNX Runtime, with these added to the modules' weights."""
    weights = {path: np.float32(w + changes.get(path, 0)) for path, w in WEIGHTS.items()}
    return run_onnxruntime(exported("torchscript", weights, norm), FEED)


def randomize(trainer):
    """Gives the trained weights other values, and returns those."""
    shapes = {info.name: info.shape for info in trainer.weight_info()}
    weights = {name: normal(*shapes[name], seed=i, scale=0.2) for i, name in enumerate(shapes)}
    trainer.set_weights(weights)
    return weights
