"""Tiny folders of text models, with a tokenizer whose ids are the places of words in a list."""

import json

import numpy as np
import onnx

from support.decoders import VOCABULARY, Network
from support.graphs import normal, parse, run_onnxruntime

SPECIAL = ["<pad>", "<s>", "</s>", "<turn>", "<unk>"]
NAMED = "user assistant system red green blue one two three cat dog bird good bad say the is"
WORDS = SPECIAL + NAMED.split() + [f"w{i}" for i in range(VOCABULARY - 22)]
TEMPLATE = (
    "{% for m in messages %}<turn> {{ m.role }} {{ m.content }} {{ eos_token }} {% endfor %}"
    "{% if add_generation_prompt %}<turn> assistant {% endif %}"
)
WIDTH = 32


def ids(text):
    return [WORDS.index(word) for word in text.split()]


def words(tokens):
    return " ".join(WORDS[token] for token in tokens if token >= len(SPECIAL))


def added_tokens(tokens):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return [{"id": i, "content": t, "special": True, **flags} for i, t in enumerate(tokens)]


def framing(single, pair):
    """A post-processor, from patterns such as "<s> A </s>"."""

    def items(pattern):
        for place, part in enumerate(parts := pattern.split()):
            kind = int("B" in parts[: place + 1])
            yield {"Sequence" if part in "AB" else "SpecialToken": {"id": part, "type_id": kind}}

    tokens = {t: {"id": t, "ids": ids(t), "tokens": [t]} for t in ["<s>", "</s>"]}
    patterns = {"single": list(items(single)), "pair": list(items(pair))}
    return {"type": "TemplateProcessing", "special_tokens": tokens, **patterns}


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_tokenizer(folder, post=None, template=None, **changes):
    spec = {
        "version": "1.0",
        # As published files have them. They are not for us to obey.
        "truncation": {
            "max_length": 3,
            "stride": 0,
            "strategy": "LongestFirst",
            "direction": "Right",
        },
        "padding": None,
        "added_tokens": added_tokens(SPECIAL),
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": post,
        "decoder": None,
        "model": {
            "type": "WordLevel",
            "unk_token": "<unk>",
            "vocab": {w: i for i, w in enumerate(WORDS)},
        },
    }
    write_json(folder / "tokenizer.json", spec | changes)
    names = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": {"content": "</s>"}}
    write_json(
        folder / "tokenizer_config.json",
        names | {"model_max_length": 1e30, "chat_template": template},
    )


def decoder(folder, model=None, template=TEMPLATE, **config):
    write_tokenizer(folder, template=template)
    write_json(
        folder / "config.json", {"eos_token_id": 2, "max_position_embeddings": 400, **config}
    )
    onnx.save(model or Network().model("pieces"), folder / "model.onnx")
    return folder


class SquareMasked(Network):
    """It takes a mask for each pair of tokens, which it adds to the scores or selects them by."""

    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def _pieces_mask(self):
        if self.kind == "added":
            return "mask = Identity(attention_mask) "
        return "seen = Cast<to = 9>(attention_mask) mask = Where(seen, open, hidden) "

    def square(self, length="T"):
        model = self.model("pieces", cached=False, length=length)
        kind = onnx.TensorProto.BOOL if self.kind == "bool" else onnx.TensorProto.FLOAT
        mask = onnx.helper.make_tensor_value_info("attention_mask", kind, ["B", 1, length, length])
        model.graph.input[2].CopyFrom(mask)
        return model


def encoder_model(ending="last_hidden_state", classes=2, opset=17):
    """Each token also sees the mean of all that the mask shows."""
    endings = {
        "last_hidden_state": (f"[B, T, {WIDTH}]", "Identity(states)"),
        "embedding": (f"[B, {WIDTH}]", "Flatten(pooled)"),
        "logits": (f"[B, {classes}]", "Gemm(flat, head, bias)"),
        "token_logits": (f"[B, T, {VOCABULARY}]", "MatMul(states, vocabulary)"),
    }
    shape, last = endings[ending]
    weights = {
        "table": normal(VOCABULARY, WIDTH, scale=0.5),
        "types": normal(2, WIDTH, scale=0.5),
        "mix": normal(WIDTH, WIDTH, scale=WIDTH**-0.5),
        "head": normal(WIDTH, classes, scale=0.1),
        "bias": normal(classes, scale=0.1),
        "vocabulary": normal(WIDTH, VOCABULARY, scale=0.1),
    }
    graph = f"""g (int64[B, T] input_ids, int64[B, T] attention_mask, int64[B, T] token_type_ids)
        => (float{shape} {ending}) {{
        words = Gather(table, input_ids) kinds = Gather(types, token_type_ids) x = Add(words, kinds)
        shown = Cast<to = 1>(attention_mask) row = Reshape(shown, as_row)
        shares = LpNormalization<p = 1>(row) mean = MatMul(shares, x) both = Add(x, mean)
        mixed = MatMul(both, mix) states = Tanh(mixed) pooled = MatMul(shares, states)
        flat = Flatten(pooled) {ending} = {last} }}"""
    used = {
        name: weight
        for name, weight in weights.items()
        if f" {name}" in graph or f"({name}" in graph
    }
    return parse(graph, opset, as_row=np.array([0, 1, -1]), **used)


def encoder(folder, model=None, **config):
    write_tokenizer(folder, framing("<s> A </s>", "<s> A </s> B </s>"))
    write_json(folder / "config.json", {"max_position_embeddings": 64, **config})
    (folder / "onnx").mkdir(exist_ok=True)
    onnx.save(model or encoder_model(), folder / "onnx/model.onnx")
    return folder


def encoder_feed(text):
    tokens = np.array([ids(f"<s> {text} </s>")])
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": 0 * tokens,
    }


def encoder_and_decoder(folder, files=("decoder_model", "decoder_with_past_model")):
    """As Optimum lays them out. They share an embedding, and each file has its own names."""
    network = Network()
    write_tokenizer(folder, framing("A </s>", "A </s> B </s>"))
    config = {
        "is_encoder_decoder": True,
        "decoder_start_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    write_json(folder / "config.json", config)
    # The decoder takes the mean of all states, so these make up for the padding.
    graph = f"""g (int64[B, S] input_ids, int64[B, S] attention_mask)
        => (float[B, S, {WIDTH}] states) {{
        x = Gather(shared, input_ids) mixed = MatMul(x, mix) shown = Cast<to = 1>(attention_mask)
        column = Unsqueeze(shown, two) share = ReduceMean<axes = [1]>(column)
        factor = Div(column, share) states = Mul(mixed, factor) }}"""
    mix = normal(WIDTH, WIDTH, seed=7, scale=0.3)
    model = parse(graph, shared=network.weights["table"], mix=mix, two=np.array([2]))
    onnx.save(model, folder / "encoder_model.onnx")
    forms = {
        "decoder_model": network.model("pieces", cached=False, encoded=True),
        "decoder_with_past_model": renamed(network.model("pieces", encoded=True)),
    }
    if "decoder_model_merged" in files:
        forms["decoder_model_merged"] = merged(
            forms["decoder_model"], network.model("pieces", encoded=True)
        )
    for name in files:
        onnx.save(forms[name], folder / f"{name}.onnx")
    return folder


def renamed(model):
    names = {
        t.name: f"onnx::MatMul_{i}"
        for i, t in enumerate(model.graph.initializer)
        if t.name[:2] in ("wq", "wk", "wv")
    }
    for tensor in model.graph.initializer:
        tensor.name = names.get(tensor.name, tensor.name)
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    return model


def merged(plain, cached):
    results = [onnx.ValueInfoProto(name=output.name) for output in cached.graph.output]
    branches = {
        name: onnx.helper.make_graph(model.graph.node, name, [], results)
        for name, model in [("else_branch", plain), ("then_branch", cached)]
    }
    del cached.graph.node[:]
    for output in cached.graph.output:
        output.name = f"final_{output.name}"
    names = [output.name for output in cached.graph.output]
    cached.graph.node.append(onnx.helper.make_node("If", ["use_cache_branch"], names, **branches))
    cached.graph.input.append(
        onnx.helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    )
    return cached


def decoder_logits(path, tokens, **more):
    """[tokens, vocabulary] from ONNX Runtime, with empty caches."""
    tokens = np.array([tokens])
    known = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **more}
    known |= {"position_ids": np.arange(tokens.size)[None], "use_cache_branch": np.array([False])}
    names = [x.name for x in onnx.load(path).graph.input]
    feed = {name: known.get(name, np.zeros((1, 2, 0, 8), np.float32)) for name in names}
    return next(iter(run_onnxruntime(path, feed).values()))[0]


def cross_entropies(logits, labels):
    logits = np.float64(logits)
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    return [-row[label] for row, label in zip(logs, labels, strict=True) if label >= 0]


def chat(*turns):
    roles = ["user", "assistant"]
    return {"messages": [{"role": roles[i % 2], "content": turn} for i, turn in enumerate(turns)]}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def reviews(count=48):
    """The label follows from one word among others."""
    random = np.random.default_rng(0)
    rows = []
    for i in range(count):
        text = [f"w{k}" for k in random.integers(20, size=random.integers(1, 12))]
        text.insert(random.integers(len(text)), ["good", "bad"][i % 2])
        rows.append({"text": " ".join(text), "label": ["happy", "sad"][i % 2]})
    return rows
