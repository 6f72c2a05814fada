"""Teaches DistilGPT2 the sayings of Star Trek with LoRA, on float32 or on 4-bit weights.

ONNX Runtime's quantiser makes the 4-bit file. PyTorch is given the values that its codes stand for.
"""

from pathlib import Path
from typing import Any

import finetuning
import numpy as np
import onnx

MODEL = "distilbert/distilgpt2"
TOKENS, BATCH_SIZE, TRAIN_ROWS, TEST_ROWS, RATE = 32, 4, 100, 24, 1e-3
RANK, ALPHA, BLOCK = 8, 16, 32


def pretrained() -> Any:
    """From token ids to logits. GPT-2's Conv1D exports as a Gemm, which the quantiser would leave
    alone, so each becomes a Linear."""
    import torch
    import transformers

    gpt = transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")
    for name, layer in list(gpt.named_modules()):
        if isinstance(layer, transformers.pytorch_utils.Conv1D):
            linear = torch.nn.Linear(*layer.weight.shape, device="meta")
            linear.weight = torch.nn.Parameter(layer.weight.T.contiguous())
            linear.bias = layer.bias
            gpt.set_submodule(name, linear)
    gpt.config.use_cache = False
    gpt.register_forward_hook(lambda module, inputs, outputs: outputs.logits)
    return gpt.eval().requires_grad_(False)


def prepare(folder: Path) -> None:
    import torch
    import transformers
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    sayings = finetuning.fortunes("startrek")
    ids = np.concatenate([tokenizer(saying + "\n")["input_ids"] for saying in sayings])
    rows = ids[: (TEST_ROWS + TRAIN_ROWS) * (TOKENS + 1)].reshape(-1, TOKENS + 1)
    for split, part in {"test": rows[:TEST_ROWS], "train": rows[TEST_ROWS:]}.items():
        np.savez(folder / f"{split}.npz", input_ids=part[:, :-1], target=part[:, 1:])

    sample = (torch.as_tensor(rows[:BATCH_SIZE, :-1]),)
    names = {"input_names": ["input_ids"], "output_names": ["logits"]}
    torch.onnx.export(pretrained(), sample, folder / "float32.onnx", external_data=False, **names)
    model = onnx.load(folder / "float32.onnx")
    head = [node.name for node in model.graph.node if node.output[0] == "logits"]
    quantizer = MatMulNBitsQuantizer(
        model, block_size=BLOCK, is_symmetric=True, nodes_to_exclude=head
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(folder / "4bit.onnx"))


def batches_of(path: Path) -> list[finetuning.Rows]:
    return list(finetuning.batches(dict(np.load(path)), BATCH_SIZE))


def quantised_layers(path: Path) -> list[Any]:
    """The weight [out, in] that each MatMulNBits stands for, in the order of the model."""
    graph = onnx.load(path).graph
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    weights = []
    for node in graph.node:
        if node.op_type == "MatMulNBits":
            packed, scales = (onnx.numpy_helper.to_array(tensors[name]) for name in node.input[1:3])
            codes = np.stack([packed & 15, packed >> 4], axis=-1).reshape(-1, BLOCK)
            weights.append(
                ((codes - np.float32(8)) * scales.reshape(-1, 1)).reshape(len(packed), -1)
            )
    return weights


def with_regrad(folder: Path, form: str, threads: int | None) -> None:
    import regrad

    trainer = regrad.TrainingSession(
        folder / f"{form}.onnx",
        regrad.CrossEntropy("logits", axis=-1),
        regrad.AdamW(lr=RATE),
        lora=regrad.LoRA(RANK, ALPHA),
        threads=threads,
    )
    finetuning.report("before", trainer.evaluate(batches_of(folder / "test.npz")))
    trainer.fit(batches_of(folder / "train.npz"))
    finetuning.report("after", trainer.evaluate(batches_of(folder / "test.npz")))
    trainer.save_adapter(folder / f"adapter-{form}.safetensors")
    trainer.save(folder / f"tuned-{form}.onnx")
    finetuning.report_saved(folder / f"tuned-{form}.onnx", batches_of(folder / "test.npz"), threads)


def with_pytorch(folder: Path, form: str, threads: int | None) -> None:
    import torch

    def adapt(layer: Any) -> list[Any]:
        a = torch.nn.Linear(layer.in_features, RANK, bias=False)
        b = torch.nn.Parameter(torch.zeros(RANK, layer.out_features))
        layer.register_forward_hook(lambda _, inputs, y: y + ALPHA / RANK * a(inputs[0]) @ b)
        return [a.weight, b]

    torch.manual_seed(0)
    gpt = pretrained()
    layers = [layer for layer in gpt.transformer.modules() if isinstance(layer, torch.nn.Linear)]
    if form == "4bit":
        for layer, weight in zip(layers, quantised_layers(folder / "4bit.onnx"), strict=True):
            layer.weight.copy_(torch.as_tensor(weight))
    factors = [factor for layer in [*layers, gpt.lm_head] for factor in adapt(layer)]
    train, test = batches_of(folder / "train.npz"), batches_of(folder / "test.npz")
    finetuning.fit_in_pytorch(gpt, factors, RATE, train, test, threads)


if __name__ == "__main__":
    flags = finetuning.parser(__doc__)
    flags.add_argument("--weights", choices=["float32", "4bit"], default="float32")
    call = flags.parse_args()
    finetuning.prepare_once(call.folder, prepare)
    (with_pytorch if call.pytorch else with_regrad)(call.folder, call.weights, call.threads)
