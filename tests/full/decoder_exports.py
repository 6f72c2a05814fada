"""Exports small language models, each in a folder with the tokens that `transformers` generates.

Usage: decoder_exports.py torch|optimum|genai FOLDER
"""

import json
import runpy
import sys
from pathlib import Path

import torch
import transformers as hf

PROMPT = [int(token) for token in torch.arange(70) * 37 % 90 + 3]
NEW = 12
COMMON = {"vocab_size": 96, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
# Weights of the usual size would give one token over and over.
LLAMA = COMMON | {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "initializer_range": 0.2,
}
CONFIGS = {
    "llama": lambda: hf.LlamaConfig(**LLAMA),
    "mistral": lambda: hf.MistralConfig(**LLAMA, sliding_window=20),
    "gpt2": lambda: hf.GPT2Config(
        **COMMON, n_embd=48, n_layer=2, n_head=2, n_positions=128, initializer_range=0.2
    ),
    "bloom": lambda: hf.BloomConfig(
        **COMMON,
        tie_word_embeddings=False,
        hidden_size=32,
        n_layer=2,
        n_head=4,
        initializer_range=0.5,
    ),
    "t5": lambda: hf.T5Config(
        **COMMON,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        decoder_start_token_id=0,
        initializer_factor=2.0,
    ),
    "bart": lambda: hf.BartConfig(
        **COMMON,
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=2,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        max_position_embeddings=128,
        forced_eos_token_id=None,
        init_std=0.5,
    ),
}


def write_tokens(net, prompt, count, folder):
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": count, "eos_token_id": [], "do_sample": False}
    tokens = net.generate(ids, attention_mask=torch.ones_like(ids), **options)
    folder.mkdir(parents=True, exist_ok=True)
    want = {"prompt": prompt, "tokens": tokens[0, -count:].tolist()}
    (folder / "want.json").write_text(json.dumps(want))


def network(name, folder):
    torch.manual_seed(0)
    config = CONFIGS[name]()
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    net = kind.from_config(config).eval()
    write_tokens(net, PROMPT, NEW, folder)
    return net


class Plain(torch.nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, ids):
        return self.net(ids, use_cache=False).logits


class Cached(Plain):
    def forward(self, ids, mask, *past):
        cache = hf.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.net(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def with_torch(root):
    free = torch.export.Dim.AUTO
    ids = torch.ones(1, 3, dtype=torch.long)
    for name, width in (("llama", 16), ("gpt2", 24)):
        folder = root / f"torch-{name}-cached"
        past = [torch.randn(1, 2, 5, width) for _ in range(4)]
        torch.onnx.export(
            Cached(network(name, folder)).eval(),
            (ids, torch.ones(1, 8, dtype=torch.long), *past),
            folder / "model.onnx",
            dynamic_shapes=({1: free}, {1: free}, tuple({2: free} for _ in past)),
            verbose=False,
        )
    folder = root / "torch-gpt2-plain"
    torch.onnx.export(
        Plain(network("gpt2", folder)).eval(),
        (ids,),
        folder / "model.onnx",
        dynamic_shapes=({1: free},),
        verbose=False,
    )


def with_optimum(root):
    from optimum.exporters.onnx import onnx_export_from_model

    for name in CONFIGS:
        folder = root / f"optimum-{name}"
        net = network(name, folder)
        task = "text2text-generation" if net.config.is_encoder_decoder else "text-generation"
        onnx_export_from_model(net, folder, task=f"{task}-with-past", do_validation=False)


def with_genai(root):
    name, saved = "HuggingFaceTB/SmolLM2-135M-Instruct", root / "smol"
    net = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    net.save_pretrained(saved)
    tokenizer.save_pretrained(saved)
    message = {"role": "user", "content": "Explain at length why the sky is blue."}
    text = tokenizer.apply_chat_template([message], add_generation_prompt=True, tokenize=False)
    write_tokens(net, tokenizer.encode(text), 120, root / "genai-smol")
    flags = [
        "-i",
        saved,
        "-o",
        root / "genai-smol",
        "-c",
        root / "builder",
        "-p",
        "fp32",
        "-e",
        "cpu",
    ]
    sys.argv[1:] = [*map(str, flags), "--extra_options", "hf_token=false"]
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


if __name__ == "__main__":
    {"torch": with_torch, "optimum": with_optimum, "genai": with_genai}[sys.argv[1]](
        Path(sys.argv[2])
    )
