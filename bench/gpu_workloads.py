"""The workloads of a GPU: those of the CPU in float32, and larger ones in bfloat16."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

import regrad
import workloads
from workloads import Logits, Workload


def gpt2(rows: int, length: int, dropout: float) -> Workload:
    """GPT-2 124M."""
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        resid_pdrop=dropout, embd_pdrop=dropout, attn_pdrop=dropout, use_cache=False
    )
    x, target = torch.randint(config.vocab_size, (2, rows, length))
    model = Logits(GPT2LMHeadModel(config))
    return Workload(model, x, target, "cross_entropy", "adamw", 1e-4, dynamo=True)


def bert_base() -> Workload:
    """With its usual dropout, on 32 sequences of 200 tokens."""
    from transformers import BertConfig, BertForSequenceClassification

    model = Logits(BertForSequenceClassification(BertConfig(num_labels=4)))
    x, target = torch.randint(30522, (32, 200)), torch.randint(4, (32,))
    return Workload(model, x, target, "cross_entropy", "adamw", 1e-5)


def resnet18() -> Workload:
    x, target = torch.randn(64, 3, 224, 224), torch.randint(100, (64,))
    return replace(workloads.resnet18(), x=x, target=target)


DROPOUT: dict[str, Callable[[], Workload]] = {
    "gpt2_dropout": partial(gpt2, 4, 1000, 0.1),
    "bert_dropout": bert_base,
}
BFLOAT16: dict[str, Callable[[], Workload]] = {
    "gpt2": partial(gpt2, 8, 1024, 0.0),
    "bert_bf16": workloads.bert,
    "resnet18_bf16": resnet18,
    **DROPOUT,
}
WORKLOADS = workloads.WORKLOADS | BFLOAT16


def build(name: str) -> Workload:
    torch.manual_seed(0)
    return WORKLOADS[name]()


def drop_masks(w: Workload) -> None:
    """Lets PyTorch use its fastest attention.

    While it is compiled, a Hugging Face model makes a dense mask, which flash attention does not
    take. For an attention of another name it makes none, and a decoder passes `is_causal`.
    """
    if isinstance(w.model, Logits):
        from transformers import AttentionInterface

        AttentionInterface.register("unmasked", AttentionInterface()["sdpa"])
        w.model.inner.set_attn_implementation("unmasked")


def trainer_of(
    name: str, folder: Path, **options: Any
) -> tuple[regrad.TrainingSession, dict[str, Any]]:
    """And its feed."""
    w, path = build(name), folder / f"{name}.onnx"
    w.export(path, training=True)
    trainer = regrad.TrainingSession(
        path,
        loss=regrad.MSE("y") if w.loss == "mse" else regrad.CrossEntropy("y"),
        optimizer=regrad.SGD(w.lr, momentum=0.9) if w.optimizer == "sgd" else regrad.AdamW(w.lr),
        train=workloads.exported_weights(w, path),
        precision="bfloat16" if name in BFLOAT16 else "float32",
        **options,
    )
    return trainer, {"x": w.x.numpy(), "target": w.target.numpy()}
