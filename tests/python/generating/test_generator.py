"""What a Generator does around the model: sampling, stopping, settings, prefixes and errors."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import regrad
from support.decoders import POSITIONS, VOCABULARY, Network, tokens
from support.graphs import parse

NET = Network()
PROMPT = tokens(12)
GREEDY = NET.greedy(PROMPT, 20)


@pytest.fixture
def generator():
    return regrad.Generator(NET.model("grouped"))


def fixed(*logits):
    """Gives the same logits after any token."""
    return parse(
        "g (int64[1, T] ids) => (float[1, T, V] y) { y = Gather(table, ids) }",
        table=np.float32([logits] * len(logits)),
    )


def folder_with(path, name="model.onnx", **files):
    (path / name).parent.mkdir(exist_ok=True)
    onnx.save(NET.model("grouped"), path / name)
    for file, settings in files.items():
        (path / f"{file}.json").write_text(json.dumps(settings))
    return path


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({"temperature": 1}, [1, 8, 2, 4, 0]),
        ({"temperature": 0.5}, [1, 64, 4, 16, 0]),
        ({"temperature": 1, "top_k": 3}, [0, 8, 2, 4, 0]),
        ({"temperature": 1, "top_p": 0.75}, [0, 8, 0, 4, 0]),
        ({"temperature": 1, "top_p": 0.6, "top_k": 2}, [0, 1, 0, 0, 0]),
        ({"temperature": 1, "top_p": 0}, [0, 1, 0, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(options, weights):
    generator = regrad.Generator(fixed(*np.log([1, 8, 2, 4]), -np.inf), threads=1)
    drawn = [generator.generate([0], 2, seed=seed, **options) for seed in range(1500)]
    want = np.divide(weights, sum(weights))
    deviation = np.sqrt(want * (1 - want) / 3000)
    assert np.all(abs(np.bincount(np.ravel(drawn), minlength=5) / 3000 - want) <= 4 * deviation)


def test_a_seed_fixes_the_tokens(generator):
    first, other, again = (generator.generate(PROMPT, 20, 1.0, seed=seed) for seed in (1, 2, 1))
    assert first == again != other


def test_the_repetition_penalty_counts_a_token_once():
    generator = regrad.Generator(fixed(4, 3, -1, 1.8))
    assert generator.generate([2], 4, repetition_penalty=2) == [0, 1, 0, 0]


def test_a_stop_token_is_the_last(generator):
    stop = GREEDY[6]
    assert generator.generate(PROMPT, 20, stop=[stop]) == GREEDY[: GREEDY.index(stop) + 1]
    assert generator.generate(PROMPT, 0) == []


@pytest.mark.parametrize("in_place", [True, False])
def test_a_conversation_keeps_its_prefix(in_place):
    patterns = regrad.Patterns(disable=[] if in_place else ["UpdateCacheInPlace"])
    generator = regrad.Generator(NET.model("grouped"), patterns=patterns)
    generator.generate(PROMPT, 5)
    for prompt, computed in ((PROMPT + GREEDY[:5] + [1, 2], 3), ([*PROMPT[:7], 9, 9], 2)):
        before = generator.stats().tokens
        assert generator.generate(prompt, 4) == NET.greedy(prompt, 4)
        assert generator.stats().tokens - before == computed + 3


def test_a_prompt_that_comes_again_is_not_computed_again(generator):
    first = generator.logits(PROMPT)
    generator.generate(PROMPT, 5, repetition_penalty=2)
    np.testing.assert_array_equal(generator.logits(PROMPT), first)
    assert generator.stats().tokens == len(PROMPT) + 4
    other = [*PROMPT[:-1], PROMPT[-1] + 1]
    for _ in range(2):
        np.testing.assert_allclose(generator.logits(other), NET.logits(other), atol=1e-4)


def test_streams_may_take_turns(generator):
    other = tokens(9, seed=4)
    pairs = list(zip(generator.stream(PROMPT, 6), generator.stream(other, 6), strict=True))
    assert pairs == list(zip(GREEDY[:6], NET.greedy(other, 6), strict=True))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(generator.generate, [PROMPT] * 3, [20] * 3)) == [GREEDY] * 3


def test_a_stream_is_lazy_and_outlives_its_generator():
    stream = regrad.Generator(NET.model("grouped")).stream(np.array([PROMPT]), 10**18)
    assert [next(stream), next(stream)] == GREEDY[:2]


def test_the_context_ends_a_reply_and_refuses_a_prompt(generator):
    assert generator.context == POSITIONS
    assert len(generator.generate(tokens(POSITIONS - 3))) == 3
    with pytest.raises(regrad.Error, match=r"the prompt has 401 tokens.*context of 400"):
        generator.stream(tokens(401))
    assert regrad.Generator(NET.model("grouped"), context=15).generate(PROMPT) == GREEDY[:3]


def test_a_folder_of_genai(tmp_path):
    model = {"decoder": {"filename": "other.onnx"}, "context_length": 99, "eos_token_id": GREEDY[4]}
    settings = {"model": model, "search": {"do_sample": False, "top_k": 1, "temperature": 0.7}}
    generator = regrad.Generator(folder_with(tmp_path, "other.onnx", genai_config=settings))
    assert generator.context == 99
    assert generator.generate(PROMPT) == GREEDY[: GREEDY.index(GREEDY[4]) + 1]
    assert generator.generate(PROMPT, 20, stop=[]) == GREEDY
    assert generator.generate(PROMPT, 20, temperature=3, stop=[]) != GREEDY


@pytest.mark.parametrize("source", ["", "onnx/model.onnx"])
def test_a_folder_of_optimum(tmp_path, generator, source):
    sampling = {"temperature": 2.0, "top_k": 9, "top_p": 0.9, "repetition_penalty": 1.2}
    folder_with(
        tmp_path,
        "onnx/model.onnx",
        config={"max_position_embeddings": 77, "eos_token_id": 0, "limit": [0, np.inf]},
        generation_config=sampling | {"do_sample": True, "eos_token_id": [48, 49]},
    )
    configured = regrad.Generator(tmp_path / source)
    assert configured.context == 77
    assert configured.generate(PROMPT, 60) == generator.generate(
        PROMPT, 60, stop=[48, 49], **sampling
    )
    assert configured.generate(PROMPT, 20, 0, stop=[], repetition_penalty=1) == GREEDY


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("Hello", {}, "came from no folder with a tokenizer"),
        ([{"role": "user", "content": "Hello"}], {}, "prompt is text"),
        ([1], {"stop": ["."]}, "stop holds text"),
        ([], {}, "the prompt is empty"),
        ([[1], [2]], {}, "a batch of 2"),
        ([1.5], {}, "must be an integer"),
        ([-1], {}, "cannot be negative"),
        ([VOCABULARY], {}, "outside the model's vocabulary of 50"),
        ([1], {"max_tokens": -1}, "max_tokens must be"),
        ([1], {"temperature": -1}, "temperature must be"),
        ([1], {"temperature": np.nan}, "temperature must be"),
        ([1], {"top_p": 2}, "top_p must be"),
        ([1], {"top_k": -1}, "top_k must be"),
        ([1], {"repetition_penalty": 0}, "repetition_penalty must be"),
    ],
)
def test_bad_arguments_fail_before_any_token(generator, prompt, options, message):
    with pytest.raises(regrad.Error, match=message):
        generator.stream(prompt, **options)


def test_bad_sources(tmp_path):
    def refuses(source, message, **options):
        with pytest.raises(regrad.Error, match=message):
            regrad.Generator(source, **options).generate([0])

    refuses(tmp_path, "has no .onnx file")
    refuses(folder_with(folder_with(tmp_path, "a.onnx"), "b.onnx"), "'a.onnx', 'b.onnx'; name one")
    refuses(folder_with(tmp_path, config={"eos_token_id": "end"}), "config.json.*'eos_token_id'")
    (tmp_path / "config.json").write_text("{")
    refuses(tmp_path, "config.json' does not hold a JSON object")
    outside = {"model": {"decoder": {"filename": "../model.onnx"}}}
    refuses(folder_with(tmp_path, genai_config=outside), "is outside")
    refuses(parse("g (float[N] x) => (float[N] y) { y = Relu(x) }"), "takes no token ids")
    image = "g (int64[1, T] ids, float[3] image) => (float[3] y) { y = Relu(image) }"
    refuses(parse(image), "cannot fill the input 'image'")
    refuses(fixed(1, np.nan), "token 1 a logit of nan")
    refuses(fixed(1, 2), "cache must be", cache="int8")
    refuses(fixed(1, 2), "chunk must be", chunk=0)
