"""Fine-tunes the published ONNX file of Xenova/all-MiniLM-L6-v2 to tell the topic of a saying.

The file ends in embeddings, so a Builder adds mean pooling and a linear head. Both frameworks start
from the same head, and see the same batches.
"""

import shutil
from pathlib import Path
from typing import Any

import finetuning
import numpy as np

ORIGINAL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ["computers", "food", "law", "politics", "science"]
PER_TOPIC, TEST_ROWS, TOKENS, BATCH_SIZE, RATE = 190, 230, 32, 16, 1e-4
HEAD = np.random.default_rng(0).uniform(-0.05, 0.05, (384, len(TOPICS))).astype(np.float32)


def prepare(folder: Path) -> None:
    import huggingface_hub
    import transformers

    published = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copy(published, folder / "model.onnx")
    random = np.random.default_rng(0)
    texts = [
        str(text)
        for topic in TOPICS
        for text in random.choice(finetuning.fortunes(topic), PER_TOPIC, False)
    ]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ORIGINAL)
    rows = dict(
        tokenizer(texts, padding=True, truncation=True, max_length=TOKENS, return_tensors="np")
    )
    rows["target"] = np.repeat(range(len(TOPICS)), PER_TOPIC)
    order = random.permutation(len(texts))
    for split, chosen in {"test": order[:TEST_ROWS], "train": order[TEST_ROWS:]}.items():
        np.savez(folder / f"{split}.npz", **{name: array[chosen] for name, array in rows.items()})


def batches_of(path: Path) -> list[finetuning.Rows]:
    return list(finetuning.batches(dict(np.load(path)), BATCH_SIZE))


def with_regrad(folder: Path, threads: int | None) -> None:
    import regrad

    b = regrad.Builder(folder / "model.onnx")
    mask = b.op.Unsqueeze(b.op.Cast(b["attention_mask"], to=1), axes=[2])  # the file has opset 11
    total = b.op.ReduceSum(b["last_hidden_state"] * mask, axes=[1], keepdims=0)
    mean = total / b.op.ReduceSum(mask, axes=[1], keepdims=0)
    b.output("logits", mean @ b.weight("head", HEAD))

    trainer = regrad.TrainingSession(
        b.build(), regrad.CrossEntropy("logits"), regrad.AdamW(lr=RATE), threads=threads
    )
    finetuning.report("before", trainer.evaluate(batches_of(folder / "test.npz")))
    trainer.fit(batches_of(folder / "train.npz"))
    finetuning.report("after", trainer.evaluate(batches_of(folder / "test.npz")))
    trainer.save(folder / "tuned.onnx")
    finetuning.report_saved(folder / "tuned.onnx", batches_of(folder / "test.npz"), threads)


def with_pytorch(folder: Path, threads: int | None) -> None:
    import torch
    import transformers

    encoder = transformers.AutoModel.from_pretrained(ORIGINAL).eval()  # the file has no dropout
    head = torch.nn.Parameter(torch.tensor(HEAD))

    def logits_of(**feed: Any) -> Any:
        mask = feed["attention_mask"][..., None]
        return (encoder(**feed).last_hidden_state * mask).sum(1) / mask.sum(1) @ head

    train, test = batches_of(folder / "train.npz"), batches_of(folder / "test.npz")
    finetuning.fit_in_pytorch(logits_of, [*encoder.parameters(), head], RATE, train, test, threads)


if __name__ == "__main__":
    call = finetuning.parser(__doc__).parse_args()
    finetuning.prepare_once(call.folder, prepare)
    (with_pytorch if call.pytorch else with_regrad)(call.folder, call.threads)
