"""A Generator gives the logits and tokens that NumPy does, however the model was exported."""

import numpy as np
import onnx
import pytest

import regrad
from support.decoders import POSITIONS, VOCABULARY, Network, tokens
from support.graphs import normal, parse

NET = Network()
STYLES = ["grouped", "attention", "pieces"]


def assert_follows(generator, net, prompt, count=4, tolerance=1e-4, offset=0):
    reply = tokens(count, seed=1)
    for i in range(count):
        want = net.logits(prompt + reply[:i], offset)
        np.testing.assert_allclose(generator.logits(prompt, reply[:i]), want, atol=tolerance)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("style", STYLES)
def test_one_plan_serves_all_tokens(style, device):
    generator = regrad.Generator(NET.model(style), device=device)
    assert generator.generate(tokens(50), 30) == NET.greedy(tokens(50), 30)
    stats = generator.stats()
    assert (stats.in_place, stats.tokens, stats.plans) == (True, 79, 2)
    assert "handed" not in generator.report().graph


@pytest.mark.parametrize("style", STYLES)
def test_whole_caches_give_the_same(style):
    patterns = regrad.Patterns(disable=["UpdateCacheInPlace"])
    generator = regrad.Generator(NET.model(style), chunk=7, patterns=patterns)
    assert_follows(generator, NET, tokens(20))
    assert not generator.stats().in_place


@pytest.mark.parametrize(
    ("heads", "shared", "width"), [(1, 1, 3), (3, 1, 64), (4, 4, 20), (10, 2, 16), (7, 1, 80)]
)
@pytest.mark.parametrize("length", [1, 62, 126, 300])
def test_heads_and_lengths(heads, shared, width, length):
    net = Network(heads, shared, width)
    generator = regrad.Generator(net.model("grouped"), chunk=100)
    assert_follows(generator, net, tokens(length))
    assert generator.stats().in_place


@pytest.mark.parametrize("style", ["grouped", "pieces"])
def test_a_sliding_window(style):
    net = Network(window=30)
    generator = regrad.Generator(net.model(style))
    assert_follows(generator, net, tokens(290))
    assert generator.stats().in_place


def test_attention_that_has_no_kernel_carries_its_cache():
    net = Network(softcap=2.0)
    generator = regrad.Generator(net.model("grouped"))
    assert_follows(generator, net, tokens(9))
    assert not generator.stats().in_place


def test_a_mask_of_no_known_form_is_made_by_a_plan_of_its_own():
    net = Network(window=5)
    model = net.model("pieces")
    (i,) = (i for i, node in enumerate(model.graph.node) if node.output == ["mask"])
    model.graph.node[i].output[0] = "added"
    model.graph.node.insert(i + 1, onnx.helper.make_node("LogSoftmax", ["added"], ["mask"]))
    generator = regrad.Generator(model)
    assert_follows(generator, net, tokens(9))
    assert (generator.stats().in_place, generator.stats().plans) == (True, 2)
    assert "handed" in generator.report().graph


def test_a_causal_mask_that_is_cut_from_a_table_and_fills_the_scores():
    """As nanoGPT has it, and old exports of GPT-2."""
    model = NET.model("pieces")
    cut = parse(
        """g () => (bool[1, 1, T, L] visible) { new = Shape<start = 1>(input_ids)
        end = Shape<start = 1>(attention_mask) first = Sub(end, new)
        rows = Slice(triangle, first, end, two) visible = Slice(rows, origin, end, last_axis) }""",
        triangle=np.tri(64, dtype=bool)[None, None],
        origin=[0],
        last_axis=[3],
        low=np.float32(-1e4),
    ).graph
    nodes = list(cut.node)
    for node in model.graph.node:
        if node.output[0] in ("m0", "m1"):
            scores, node.input[0] = node.input[0], f"filled_{node.output[0]}"
            nodes.append(onnx.helper.make_node("Where", ["visible", scores, "low"], node.input[:1]))
        if node.output == ["seen"]:
            node.input[0] = "real"
        nodes.append(node)
    graph = model.graph
    weights = [*graph.initializer, *cut.initializer]
    model.graph.CopyFrom(onnx.helper.make_graph(nodes, "g", graph.input, graph.output, weights))
    generator = regrad.Generator(model, chunk=6)
    assert_follows(generator, NET, tokens(12))
    assert (generator.stats().in_place, generator.stats().plans) == (True, 2)


def test_the_bits_depend_on_neither_chunks_nor_threads():
    model, prompt = Network(6, 2, 32).model("grouped"), tokens(270)
    first, *others = (
        regrad.Generator(model, threads, chunk=chunk).logits(prompt)
        for threads, chunk in ((1, 256), (3, 256), (2, 37), (2, 1))
    )
    for logits in others:
        np.testing.assert_array_equal(logits, first)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(("dtype", "cache"), [("float16", None), ("float", "float16")])
def test_a_cache_of_16_bits(dtype, cache, device):
    generator = regrad.Generator(NET.model("grouped", dtype=dtype), device=device, cache=cache)
    exact = regrad.Generator(NET.model("grouped"))
    assert_follows(generator, NET, tokens(70), tolerance=0.03)
    exact.logits(tokens(70))
    assert generator.stats().cache_bytes * 2 == exact.stats().cache_bytes


def test_the_cache_grows_with_the_tokens():
    generator = regrad.Generator(NET.model("grouped"))
    sizes = []
    for count in (10, 100, 380):
        assert_follows(generator, NET, tokens(count), 1)
        sizes.append(generator.stats().cache_bytes / (4 * 4 * NET.shared * NET.width))
    assert sizes == [64, 128, 384]
    assert generator.stats().tokens == 380


def test_only_the_last_row_is_projected():
    generator = regrad.Generator(NET.model("grouped"))
    generator.logits(tokens(33))
    graph = generator.report().graph
    assert f"float32[1, 1, {VOCABULARY}]" in graph
    assert f"33, {VOCABULARY}]" not in graph


@pytest.mark.parametrize("length", ["T", 16])
def test_a_model_without_a_cache(length):
    generator = regrad.Generator(NET.model("pieces", cached=False, length=length))
    assert generator.generate(tokens(5), 8) == NET.greedy(tokens(5), 8)
    assert generator.context == (POSITIONS if length == "T" else 16)


def test_a_model_for_one_token_at_a_time():
    assert_follows(regrad.Generator(NET.model("attention", length=1)), NET, tokens(6))


def test_a_merged_decoder_runs_its_prompt_without_the_cache():
    generator = regrad.Generator(NET.merged())
    prompt = tokens(40)
    assert_follows(generator, NET, prompt)
    assert generator.stats().in_place
    for more in (3, 30):  # one at a time, and from the start
        assert_follows(generator, NET, prompt + tokens(more, seed=2))


def test_a_recurrent_state_is_never_cut_back():
    table, head = normal(9, 4), normal(4, 9)
    model = parse(
        """g (int64[1, T] ids, float[1, 4] state) => (float[1, 9] scores, float[1, 4] next)
        <int64[1] axes = {1}> { rows = Gather(table, ids) sum = ReduceSum<keepdims = 0>(rows, axes)
        next = Add(state, sum) scores = MatMul(next, head) }""",
        table=table,
        head=head,
    )
    generator = regrad.Generator(model)
    for prompt in ([1, 2, 3], [1, 2, 3, 4], [1, 2, 5]):
        np.testing.assert_allclose(generator.logits(prompt), table[prompt].sum(0) @ head, atol=1e-5)
    assert generator.stats().tokens == 3 + 1 + 3


def test_other_names_and_a_single_position():
    table = normal(9, 9)
    model = parse(
        """g (int32[T] src, int64 start_pos, float[P, 9] old) => (float[T, 9] y, float[L, 9] out)
        { rows = Gather(table, src) out = Concat<axis = 0>(old, rows)
          shift = Cast<to = 1>(start_pos) y = Add(rows, shift) }""",
        table=table,
    )
    logits = regrad.Generator(model, chunk=3).logits([1, 2, 3, 4, 5])
    np.testing.assert_array_equal(logits, table[5] + 3)


def test_a_model_that_changes_for_long_texts_computes_them_again():
    model = NET.model("grouped")
    other = Network()
    other.weights["places"] = normal(*NET.weights["places"].shape, seed=5)
    choice = parse(
        """g () => (float[N, M] places) <int64 most = {12}, int64 at = {1}>
        { shape = Shape(attention_mask) count = Gather(shape, at) long = Greater(count, most)
          places = If<then_branch = a () => (float[N, M] t) { t = Identity(far) },
                      else_branch = b () => (float[N, M] e) { e = Identity(near) }>(long) }""",
        far=other.weights["places"],
    ).graph
    next(t for t in model.graph.initializer if t.name == "places").name = "near"
    model.graph.initializer.extend(choice.initializer)
    for node in reversed(choice.node):
        model.graph.node.insert(0, node)
    generator = regrad.Generator(model, chunk=4)
    for count in (11, 12, 13, 14, 9, 30):
        assert_follows(generator, other if count > 12 else NET, tokens(30)[:count], 1)


STATES = normal(VOCABULARY, NET.heads * NET.width, seed=7)
ENCODER = parse(
    "g (int64[B, S] input_ids) => (float[B, S, D] states) { states = Gather(table, input_ids) }",
    table=STATES,
)


def test_an_encoder_and_its_decoder():
    decoder = NET.model("pieces", encoded=True)
    generator = regrad.Generator(decoder, encoder=ENCODER, start_token=3)
    for prompt in (tokens(5), tokens(8, seed=3)):
        assert generator.generate(prompt, 6) == NET.greedy([3], 6, STATES[prompt].mean(0))
    with pytest.raises(regrad.Error, match="'encoder_hidden_states' takes an encoder's result"):
        regrad.Generator(decoder)
    with pytest.raises(regrad.Error, match="give start_token"):
        regrad.Generator(decoder, encoder=ENCODER)


def test_a_folder_of_three_files(tmp_path):
    opener = NET.model("attention", cached=False, encoded=True)
    decoder = NET.model("attention", encoded=True)
    opener.graph.output.extend(decoder.graph.output[1:])
    for name, model in {
        "encoder": ENCODER,
        "decoder": opener,
        "decoder_with_past": decoder,
    }.items():
        onnx.save(model, tmp_path / f"{name}_model.onnx")
    (tmp_path / "config.json").write_text('{"decoder_start_token_id": 3, "forced_bos_token_id": 7}')
    generator = regrad.Generator(tmp_path)
    want = [7, *NET.greedy([3, 7], 5, STATES[tokens(5)].mean(0))]
    assert generator.generate(tokens(5), 6) == want
    assert generator.stats().in_place
