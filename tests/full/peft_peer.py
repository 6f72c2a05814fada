"""PEFT's side of test_peft_exchange.py. Each model has a folder, with its source in `source`.

Usage: peft_peer.py optimum|others|adapt FOLDER
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import transformers as hf
from decoder_exports import CONFIGS, LLAMA, Plain

# GenAI's builder takes any layer of the vocabulary's width for the head.
WIDE = LLAMA | {"hidden_size": 128, "head_dim": 32, "intermediate_size": 160}
BERT = {key: LLAMA[key] for key in LLAMA if key != "num_key_value_heads"}
BUILT = ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "granite"]
BUILT += ["smollm3", "phi", "phi3"]
NEEDS = {"phi": {"num_key_value_heads": 4}, "phi3": {"original_max_position_embeddings": 128}}
NEEDS |= {name: {"hidden_size": 256} for name in ("gemma", "gemma2")}  # the builder rounds its root


def network(kind, config, folder):
    torch.manual_seed(0)
    net = kind.from_config(config).eval()
    for parameter in net.parameters():  # exporters merge equal ones, and drop those of zeros
        parameter.data += 0.02 * torch.randn_like(parameter)
    net.save_pretrained(folder / "source")
    return net


def export_with_optimum(root):
    from optimum.exporters.onnx import onnx_export_from_model

    tasks = {
        "text-generation": (hf.AutoModelForCausalLM, ["llama", "gpt2", "bloom"]),
        "text2text-generation": (hf.AutoModelForSeq2SeqLM, ["t5", "bart"]),
        "feature-extraction": (hf.AutoModel, ["bert"]),
        "text-classification": (hf.AutoModelForSequenceClassification, ["classifier"]),
    }
    for task, (kind, names) in tasks.items():
        for name in names:
            config = CONFIGS[name]() if name in CONFIGS else hf.BertConfig(**BERT)
            net = network(kind, config, root / name)
            onnx_export_from_model(net, root / name, task=task, do_validation=False)


def export_with_others(root):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(root / "bert/model.onnx"), "bert", 4, 64, opt_level=0)
    fused.save_model_to_file(str(root / "bert/fused.onnx"))

    folder = root / "dynamo"
    net = Plain(network(hf.AutoModelForCausalLM, CONFIGS["llama"](), folder)).eval()
    ids = torch.ones(1, 7, dtype=torch.long)
    torch.onnx.export(net, (ids,), folder / "model.onnx", input_names=["input_ids"], verbose=False)
    quantizer = MatMulNBitsQuantizer(onnx.load(folder / "model.onnx"), bits=8, block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, folder / "quantized.onnx")

    tokenizer = hf.AutoTokenizer.from_pretrained(
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    )  # any serves
    for name in BUILT:
        folder = root / f"genai-{name}"
        sizes = WIDE | NEEDS.get(name, {})
        network(hf.AutoModelForCausalLM, hf.AutoConfig.for_model(name, **sizes), folder)
        tokenizer.save_pretrained(folder / "source")
        flags = ["-i", folder / "source", "-o", folder, "-c", root / "builder", "-p", "fp32"]
        sys.argv[1:] = [*map(str, flags), "-e", "cpu", "--extra_options", "hf_token=false"]
        runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")


def source_of(folder):
    kind = json.loads((folder / "source/config.json").read_text())["architectures"][0]
    return getattr(hf, kind).from_pretrained(folder / "source", attn_implementation="eager")


def result_of(net, file, feed):
    ids = torch.tensor(feed["input_ids"])
    with torch.no_grad():
        if file == "encoder_model.onnx":
            return net.get_encoder()(input_ids=ids)[0].numpy()
        if file == "decoder_model.onnx":
            encoded = (torch.tensor(feed["encoder_hidden_states"]),)
            return net(decoder_input_ids=ids, encoder_outputs=encoded)[0].numpy()
        return net(input_ids=ids)[0].numpy()


def adapt(root):
    """For each job: runs the adapter in `ours`, and writes one of PEFT's own to `theirs`."""
    import peft
    from safetensors.torch import load_file

    for job in sorted(root.glob("jobs/*")):
        spec, feed = json.loads((job / "job.json").read_text()), np.load(job / "feed.npz")
        path = Path(spec["model"])
        net = peft.PeftModel.from_pretrained(source_of(path.parent), job / "ours").eval()
        keys = set(peft.get_peft_model_state_dict(net, save_embedding_layers=False))
        odd = sorted(keys ^ set(load_file(job / "ours/adapter_model.safetensors")))
        ours = result_of(net, path.name, feed)

        net = peft.get_peft_model(source_of(path.parent), peft.LoraConfig(**spec["config"])).eval()
        for parameter in net.parameters():
            if parameter.requires_grad:
                parameter.data = (parameter + 0.05 * torch.randn_like(parameter)).bfloat16().float()
        theirs = result_of(net, path.name, feed)
        (net.bfloat16() if spec["bfloat16"] else net).save_pretrained(job / "theirs")
        np.savez(job / "results.npz", ours=ours, theirs=theirs, odd=odd)


if __name__ == "__main__":
    steps = {"optimum": export_with_optimum, "others": export_with_others, "adapt": adapt}
    steps[sys.argv[1]](Path(sys.argv[2]))
