"""What transformers and ONNX Runtime GenAI make of text. It reads a job as JSON, and prints JSON.

Usage: text_peer.py FUNCTION < ARGUMENTS
"""

import json
import sys

import numpy as np
import torch
import transformers as hf


def tokens(name, texts, folder):
    """It also saves the tokenizer."""
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.save_pretrained(folder)
    return [tokenizer(*text, truncation=True, max_length=48)["input_ids"] for text in texts]


def chats(name, rows):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)

    def encoded(messages, is_prompt=False):
        return tokenizer.apply_chat_template(
            messages, add_generation_prompt=is_prompt, return_dict=True
        )["input_ids"]

    batch = tokenizer.pad(
        {"input_ids": [encoded(row["messages"]) for row in rows]}, return_tensors="pt"
    )
    labels = torch.full_like(batch["input_ids"], -100)
    for i, messages in enumerate(row["messages"] for row in rows):
        for turn in (k for k, message in enumerate(messages) if message["role"] == "assistant"):
            span = slice(len(encoded(messages[:turn], True)), len(encoded(messages[: turn + 1])))
            labels[i, span] = batch["input_ids"][i, span]
    net = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return with_loss(net, dict(batch, labels=labels))


def with_loss(net, batch):
    return {"loss": net.eval()(**batch).loss.item(), **{k: v.tolist() for k, v in batch.items()}}


def completions(name, rows):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    prompts, answers = ([row[key] for row in rows] for key in ("prompt", "completion"))
    batch = dict(tokenizer(prompts, text_target=answers, padding=True, return_tensors="pt"))
    batch["labels"][batch["labels"] == tokenizer.pad_token_id] = -100
    return with_loss(hf.AutoModelForSeq2SeqLM.from_pretrained(name), batch)


def pairs(name, rows):
    tokenizer, net = (
        hf.AutoTokenizer.from_pretrained(name),
        hf.AutoModel.from_pretrained(name).eval(),
    )

    def embedded(key):
        batch = tokenizer([row[key] for row in rows], padding=True, return_tensors="pt")
        total = (net(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        return torch.nn.functional.normalize(total)

    scores = 20 * embedded("anchor") @ embedded("positive").T
    return torch.nn.functional.cross_entropy(scores, torch.arange(len(rows))).item()


def tones(name, words, file):
    """A tone of its own for each word. It saves the batch, as Whisper's collator makes it."""
    processor = hf.WhisperProcessor.from_pretrained(name, language="en", task="transcribe")
    seconds = np.arange(16000) / 16000
    sounds = [0.3 * np.sin(2 * np.pi * 200 * 3**i * seconds) for i in range(len(words))]
    features = processor.feature_extractor(sounds, sampling_rate=16000, return_tensors="pt")
    text = processor.tokenizer(words, padding=True, return_tensors="pt")
    labels = text["input_ids"].masked_fill(text["attention_mask"] == 0, -100)[:, 1:]
    batch = {"input_features": features["input_features"], "labels": labels}
    np.savez(file, **batch)
    return hf.WhisperForConditionalGeneration.from_pretrained(name).eval()(**batch).loss.item()


def genai_replies(folder, prompts):
    import onnxruntime_genai as genai

    model = genai.Model(folder)
    tokenizer, replies = genai.Tokenizer(model), []
    for prompt in prompts:
        text = tokenizer.apply_chat_template(
            json.dumps([{"role": "user", "content": prompt}]), add_generation_prompt=True
        )
        ids = tokenizer.encode(text)
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=len(ids) + 64)
        generator = genai.Generator(model, settings)
        generator.append_tokens(ids)
        while not generator.is_done():
            generator.generate_next_token()
        replies.append(tokenizer.decode(generator.get_sequence(0)[len(ids) :]))
    return replies


if __name__ == "__main__":
    with torch.no_grad():
        print(json.dumps(globals()[sys.argv[1]](*json.load(sys.stdin))))
