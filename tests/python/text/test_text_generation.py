"""Text in and out of a Generator, and `regrad generate`."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

import regrad
from support import text_models as tiny
from support.decoders import Network
from support.graphs import parse
from support.text_models import chat, ids, words


def reply(prompt, count=6):
    tokens = Network().greedy(ids(prompt), count)
    return words(tokens[: tokens.index(2)] if 2 in tokens else tokens)


def test_a_string_is_a_users_message_unless_it_is_raw(tmp_path):
    generator = regrad.Generator(tiny.decoder(tmp_path))
    want = reply(framed := "<turn> user red cat </s> <turn> assistant")
    assert len(want.split()) > 2
    assert (
        generator.generate("red cat", 6)
        == generator.generate(chat("red cat")["messages"], 6)
        == want
    )
    assert list(generator.stream("red cat", 6))[:2] == [want.split()[0], " " + want.split()[1]]
    assert generator.generate(framed, 6, raw=True) == " " + want
    assert generator.generate("red </s>", 6) == reply("<turn> user red <unk> </s> <turn> assistant")
    assert regrad.Generator(regrad.load(tmp_path)).generate("red cat", 6) == want


def counting(folder, pieces):
    """A model that says the pieces in order, each after the one before it."""
    size = len(vocabulary := tiny.SPECIAL + pieces)
    table = np.roll(np.eye(size, dtype="f4"), 1, 1)
    model = parse(
        f"g (int64[1, T] ids) => (float[1, T, {size}] logits) {{ logits = Gather(table, ids) }}",
        table=table,
    )
    spec = {
        "type": "BPE",
        "vocab": {p: i for i, p in enumerate(vocabulary)},
        "merges": [],
    }
    decoder = {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]}
    tiny.write_tokenizer(
        tiny.decoder(folder, model), model=spec, decoder=decoder, pre_tokenizer=None
    )
    return folder


def test_a_character_of_several_tokens_comes_whole_and_strings_stop_a_reply(tmp_path):
    generator = regrad.Generator(
        counting(tmp_path, ["a", "<0xE2>", "<0x82>", "<0xAC>", "bc", "de", "f"])
    )
    assert list(generator.stream("a")) == ["€", "bc", "de", "f"]
    assert list(generator.stream("a", stop="cd")) == ["€", "b"]
    assert list(generator.stream("a", stop=["cx", "fx"])) == ["€", "b", "cde", "f"]
    assert generator.generate("a", stop=[10]) == "€bc"
    assert generator.generate("a", 12, stop=[]) == "€bcdefa"


def test_the_command(tmp_path, command, command_path):
    tiny.decoder(tmp_path / "model")
    flags = ["generate", "model", "--max-tokens", "6"]
    want = reply("<turn> system good </s> <turn> user red </s> <turn> assistant")
    assert json.loads(command(*flags, "--system", "good", "-p", "red", "--json").stdout) == {
        "text": want
    }
    piped = subprocess.run(
        [command_path, *flags], input=b"\xef\xbb\xbfred\r\n", cwd=tmp_path, capture_output=True
    )
    assert piped.stdout.decode() == reply("<turn> user red </s> <turn> assistant") + "\n"
    sampled = [
        command(*flags, "-p", "red", "--temperature", 3, "--seed", seed).stdout
        for seed in (1, 1, 2)
    ]
    assert sampled[0] == sampled[1] != sampled[2]
    assert "no room" in command(*flags, "-p", "red " * 400, status=1).stderr


def on_a_terminal(arguments, typed):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "dumb"}
    with subprocess.Popen(
        arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        shown = b""
        for count, line in enumerate(typed, 1):
            while shown.count(b"\n> ") < count:
                shown += os.read(ours, 4096)
            os.write(ours, line.encode())
        assert process.wait(60) == 0
    os.close(ours)
    return shown.decode().replace("\r", "")


def test_a_chat_on_a_terminal_remembers_its_turns_while_they_fit(tmp_path, command_path):
    tiny.decoder(tmp_path, max_position_embeddings=26)
    first = reply(turns := "<turn> user red </s> <turn> assistant", 3)
    second = reply(f"{turns} {first} </s> <turn> user blue </s> <turn> assistant", 3)
    typed = ["red\n", "blue\n", "green cat dog bird\n", "/clear\n", "red\n", "\x04"]
    shown = on_a_terminal([command_path, "generate", tmp_path, "--max-tokens", "3"], typed)
    assert f"> red\n{first}\n> blue\n{second}\n> green cat dog bird\n(the context is full" in shown
    assert f"> /clear\n> red\n{first}\n" in shown


def test_a_terminal_does_not_obey_a_reply(tmp_path, command_path):
    counting(tmp_path, ["a", "\x1b[2J", "\n", "b"])
    assert "\\x1b[2J\nb\n" in on_a_terminal([command_path, "generate", tmp_path], ["a\n", "\x04"])


@pytest.mark.parametrize(
    ("missing", "call"),
    [
        ("tokenizers", "regrad.Generator('.').generate('red')"),
        ("jinja2", "regrad.evaluate('.', [{'prompt': 'red', 'completion': 'one'}])"),
        ("huggingface_hub", "regrad.load('hf://owner/name')"),
    ],
)
def test_without_the_extra_the_error_says_what_to_install(tmp_path, missing, call):
    program = f"import sys; sys.modules['{missing}'] = None; import regrad; "
    program += f"assert regrad.Generator('.').generate([5], 1); {call}"
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tiny.decoder(tmp_path), capture_output=True, text=True
    )
    assert "pip install 'regrad[text]'" in result.stderr.splitlines()[-1]


def test_a_windowed_cache_starts_as_its_buffer(tmp_path):
    network = Network(window=4)
    model = network.model("grouped")
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention":
            node.attribute.append(onnx.helper.make_attribute("sliding_window_cache", 1))
    prompt = ids("red one cat two dog blue")
    assert regrad.Generator(model).generate(prompt, 9) == network.greedy(prompt, 9)
    logits = regrad.InferenceSession(model).run({"input_ids": np.array([prompt] * 2)})["logits"]
    assert logits[1, -1] == pytest.approx(network.logits(prompt), abs=1e-4)
