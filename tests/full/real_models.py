"""Downloads or exports one real model, with feeds of several sizes for it.

real_models.py NAME FOLDER writes FOLDER/model.onnx and FOLDER/feed0.npz, feed1.npz...
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers
from huggingface_hub import hf_hub_download

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def tokens(*shape, below=1000):
    return random.integers(1, below, shape)


def published(repository, file, path):
    path.symlink_to(hf_hub_download(repository, file))


class Call(torch.nn.Module):
    def __init__(self, model, function):
        super().__init__()
        self.model, self.function = model.eval(), function

    def forward(self, *inputs):
        return self.function(self.model, *inputs)


def export(model, function, feeds, path, dynamo=False):
    """Each axis that differs among the feeds is dynamic."""
    sample = tuple(torch.from_numpy(array) for array in feeds[0].values())
    axes = {
        name: [
            i for i in range(array.ndim) if any(f[name].shape[i] != array.shape[i] for f in feeds)
        ]
        for name, array in feeds[0].items()
    }
    if dynamo:
        shapes = tuple(dict.fromkeys(own, torch.export.Dim.AUTO) for own in axes.values())
        options = {"dynamic_shapes": (shapes,)}
    else:
        named = {name: {i: f"{name}_{i}" for i in own} for name, own in axes.items()}
        options = {"dynamic_axes": named, "opset_version": 17}
    call = Call(model, function).eval()
    torch.onnx.export(call, sample, path, input_names=list(axes), dynamo=dynamo, **options)
    return feeds


def sentences():
    feeds = []
    for shape in [(1, 7), (3, 20), (2, 61)]:
        mask = np.ones(shape, np.int64)
        mask[1:, -4:] = 0
        feeds.append(
            {"input_ids": tokens(*shape), "attention_mask": mask, "token_type_ids": 0 * mask}
        )
    return feeds


def minilm(path):
    published("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", path)
    return sentences()


def minilm_optimised(path):
    from onnxruntime.transformers.optimizer import optimize_model

    source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimize_model(source, "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))
    return sentences()


def minilm_int8(path):
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    return sentences()


def minilm_4bit(path):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return sentences()


def piper(path):
    published("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", path)
    quiet = np.float32([0, 1, 0])  # no noise, and the usual speed
    return [
        {"input": tokens(1, n, below=100), "input_lengths": np.array([n]), "scales": quiet}
        for n in (9, 30, 17)
    ]


def kokoro(path, file="model.onnx"):
    published("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}", path)
    return [
        {
            "input_ids": tokens(1, n, below=150),
            "style": normal(1, 256) / 10,
            "speed": np.float32([1]),
        }
        for n in (6, 13)
    ]


def kokoro_int8(path):
    return kokoro(path, "model_quantized.onnx")


def images(*shapes):
    return [{"x": normal(batch, 3, height, width)} for batch, height, width in shapes]


def resnet18(path, dynamo=False):
    import timm

    feeds = images((2, 224, 224), (1, 97, 130), (3, 64, 64))
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    return export(model, lambda m, x: m(x), feeds, path, dynamo)


def resnet18_dynamo(path):
    return resnet18(path, dynamo=True)


def vit(path):
    model = transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return export(model, lambda m, x: m(x).logits, images((2, 224, 224), (1, 224, 224)), path)


def detr(path):
    def detect(model, x):
        found = model(x)
        return found.logits, found.pred_boxes

    model = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return export(model, detect, images((2, 160, 192), (1, 250, 130)), path)


def whisper(path):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    feeds = [{"sound": normal(n, 80, 3000), "ids": tokens(n, t)} for n, t in [(2, 5), (1, 11)]]
    return export(
        model,
        lambda m, x, ids: m(x, decoder_input_ids=ids, use_cache=False).logits,
        feeds,
        path,
        dynamo=True,
    )


def t5(path):
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        "google-t5/t5-small", attn_implementation="eager"
    )
    sizes = [(2, 9, 5), (1, 30, 1), (3, 4, 12)]
    feeds = [{"source": tokens(n, s), "ids": tokens(n, t)} for n, s, t in sizes]
    return export(
        model,
        lambda m, x, ids: m(x, decoder_input_ids=ids, use_cache=False).logits,
        feeds,
        path,
        dynamo=True,
    )


def distilgpt2(path):
    def decode(model, ids, mask, *past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2")
    feeds = [
        {"ids": tokens(n, new), "mask": np.ones((n, past + new), np.int64)}
        | {f"past{i}": normal(n, 12, past, 64) for i in range(12)}
        for n, new, past in [(2, 3, 5), (1, 8, 0), (1, 1, 8), (1, 1, 9)]
    ]
    return export(model, decode, feeds, path, dynamo=True)


def flax_convnet(path):
    from flax import nnx
    from jax2onnx import to_onnx

    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Conv(3, 8, (3, 3), rngs=rngs),
        nnx.gelu,
        lambda x: nnx.avg_pool(x, window_shape=(2, 2), strides=(2, 2)),
        lambda x: x.reshape(x.shape[0], -1),
        nnx.Linear(8 * 6 * 6, 16, rngs=rngs),
        nnx.LayerNorm(16, rngs=rngs),
        nnx.softmax,
    )
    proto = to_onnx(model, [("N", 12, 12, 3)])
    onnx.save(proto, path)
    return [{proto.graph.input[0].name: normal(n, 12, 12, 3)} for n in (1, 5)]


def sklearn_ensemble(path):
    from skl2onnx import to_onnx
    from sklearn import datasets, ensemble, linear_model, pipeline, preprocessing, svm

    x, y = datasets.load_wine(return_X_y=True)
    members = [
        ("forest", ensemble.RandomForestClassifier(10, random_state=0)),
        ("boosted", ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0)),
        ("linear", linear_model.LogisticRegression()),
        ("kernel", svm.SVC(probability=True, random_state=0)),
    ]
    voters = ensemble.VotingClassifier(members, voting="soft", flatten_transform=False)
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), voters).fit(x, y)
    onnx.save(to_onnx(model, np.float32(x[:1])), path)
    return [{"X": np.float32(x[::step])} for step in (1, 200)]


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    for number, feed in enumerate(globals()[sys.argv[1]](folder / "model.onnx")):
        np.savez(folder / f"feed{number}.npz", **feed)
