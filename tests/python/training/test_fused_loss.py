"""A cross-entropy that is computed with its projection, in chunks, gives what it does apart."""

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse_importing
from support.random_graphs.paths import forcing

pytestmark = pytest.mark.filterwarnings("ignore:REGRAD_FORCE_PATHS")

NAME = "FuseLossWithProjection"
APART = regrad.Patterns(disable=[NAME])
WIDTH, CLASSES = 32, 21
WEIGHTS = {
    "table": normal(CLASSES, WIDTH),
    "mix": normal(WIDTH, WIDTH, scale=0.2),
    "head": normal(WIDTH, CLASSES, scale=0.3),
    "square": normal(WIDTH, WIDTH, seed=1, scale=0.3),
    "rows": normal(CLASSES, WIDTH, seed=1, scale=0.3),
    "bias": normal(CLASSES),
    "codes": np.random.default_rng(0).integers(256, size=(CLASSES, 2, 8), dtype=np.uint8),
    "scales": normal(CLASSES * 2, scale=0.05),
    "halves": normal(WIDTH, CLASSES, scale=0.3).astype(np.float16),
    "cap": np.float32(2),
    "flat": [-1, WIDTH],
    "unflat": [3, -1, CLASSES],
}
# The nodes that make the logits from h[3, S, WIDTH], and the weights that train beside `mix`.
HEADS = {
    "frozen": ("logits = MatMul(h, head)", []),
    "trained": ("logits = MatMul(h, head)", ["head"]),
    "biased": ("p = MatMul(h, head) logits = Add(p, bias)", ["head", "bias"]),
    "tied": ("t = Transpose(table) logits = MatMul(h, t)", ["table"]),
    "as wide as its input": ("logits = MatMul(h, square)", ["square"]),
    "flattened": (
        "f = Reshape(h, flat) p = Gemm<transB=1>(f, rows, bias) logits = Reshape(p, unflat)",
        ["rows", "bias"],
    ),
    "capped": ("p = MatMul(h, head) d = Div(p, cap) t = Tanh(d) logits = Mul(t, cap)", ["head"]),
    "packed": (
        f"logits = com.microsoft.MatMulNBits<K={WIDTH}, N={CLASSES}, bits=4, block_size=16>"
        "(h, codes, scales)",
        [],
    ),
    "packed, for integer sums": (
        f"logits = com.microsoft.MatMulNBits<K={WIDTH}, N={CLASSES}, bits=4, block_size=16, "
        "accuracy_level=4>(h, codes, scales)",
        [],
    ),
    "float16": ("c = Cast<to=10>(h) p = MatMul(c, halves) logits = Cast<to=1>(p)", []),
}


def model_of(nodes, inputs="", output="float[3, S, C] logits"):
    graph = f"""g (int64[3, S] ids {inputs}) => ({output}) {{
        e = Gather(table, ids) m = MatMul(e, mix) h = Tanh(m) {nodes} }}"""
    used = {name: weight for name, weight in WEIGHTS.items() if name in graph}
    return parse_importing(["com.microsoft"], graph, **used)


def feed_of(ignored=0.4, length=5):
    random = np.random.default_rng(0)
    ids, labels = random.integers(CLASSES, size=(2, 3, length))
    return {"ids": ids, "target": np.where(random.random(ids.shape) < ignored, -100, labels)}


def sessions(model, loss, train, **options):
    """One that fuses at any size, and one that has the plain loops and the whole logits."""
    options |= {"train": ["mix", *train]}
    with forcing(["blocks"]):
        fused = regrad.TrainingSession(model, loss, regrad.SGD(lr=1), threads=2, **options)
    return fused, regrad.TrainingSession(
        model, loss, regrad.SGD(lr=1), device="reference", **options
    )


def check_step(fused, plain, feed, tolerance=1e-5, fuses=True):
    assert_all_close(fused.step(feed), plain.step(feed), tolerance)
    assert (NAME in fused.report().patterns) == fuses
    assert_all_close(fused.weights(), plain.weights(), tolerance)


@pytest.mark.parametrize("head", HEADS)
def test_each_head_trains_as_on_the_reference_device(head):
    nodes, train = HEADS[head]
    pair = sessions(model_of(nodes), regrad.CrossEntropy("logits", axis=-1), train)
    for ignored, length in [(0.4, 5), (0, 5), (0.8, 5), (0, 4), (0.3, 1)]:
        check_step(*pair, feed_of(ignored, length), 2e-3 if head == "float16" else 2e-5)


@pytest.mark.parametrize(
    "options",
    [{"label_smoothing": 0.2}, {"weight": list(np.linspace(0.5, 2, CLASSES))}, {"ignore_index": 3}],
    ids=lambda options: next(iter(options)),
)
def test_the_options_of_the_loss_hold(options):
    nodes, train = HEADS["biased"]
    loss = regrad.CrossEntropy("logits", axis=-1, **options)
    feed = feed_of(0 if "ignore_index" in options else 0.4)
    check_step(*sessions(model_of(nodes), loss, train), feed | {"sample_weight": normal(3) ** 2})


def test_a_batch_that_is_all_ignored_has_no_gradient():
    nodes, train = HEADS["biased"]
    loss = regrad.CrossEntropy("logits", axis=-1, reduction="sum")
    fused, _ = sessions(model_of(nodes), loss, train)
    assert all(gradient.any() for gradient in fused.gradients(feed_of()).values())
    assert NAME in fused.report().patterns
    assert not any(gradient.any() for gradient in fused.gradients(feed_of(1)).values())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("head", ["frozen", "tied", "flattened"])
def test_mixed_precision(head, precision):
    nodes, train = HEADS[head]
    loss = regrad.CrossEntropy("logits", axis=-1)
    check_step(*sessions(model_of(nodes), loss, train, precision=precision), feed_of(), 1e-2)


def test_an_adapter_on_the_head_is_fused_with_it():
    loss = regrad.CrossEntropy("logits", axis=-1)
    pair = sessions(model_of(HEADS["frozen"][0]), loss, [], lora=regrad.LoRA(2, 2, ["head"]))
    for _ in range(2):  # the first factor has no gradient until the second has moved
        check_step(*pair, feed_of())


# What a model makes of the losses of its rows. The last needs them all before any gradient.
OWN_LOSSES = {
    "loss = ReduceMean<keepdims=0>(each)": True,
    "s = Mul(each, each) loss = ReduceMean<keepdims=0>(s)": True,
    "s = ReduceMean<keepdims=0>(each) loss = Sqrt(s)": False,
}


@pytest.mark.parametrize("ending", OWN_LOSSES)
def test_a_loss_in_the_model(ending):
    nodes = f"""z = MatMul(h, head) t = Transpose<perm=[0, 2, 1]>(z)
        each = SoftmaxCrossEntropyLoss<reduction="none", ignore_index=-100>(t, target) {ending}"""
    model = model_of(nodes, ", int64[3, S] target", "float loss")
    check_step(*sessions(model, "loss", ["head"]), feed_of(), 1e-4, OWN_LOSSES[ending])


@pytest.mark.parametrize(
    ("anchor", "fuses"), [("logits", False), (regrad.Grad("logits"), False), ("top", True)]
)
def test_an_anchor_has_all_its_rows(anchor, fuses):
    model = model_of("logits = MatMul(h, head) top = ReduceMax<axes=[2]>(logits)")
    loss = regrad.CrossEntropy("logits", axis=-1)
    check_step(*sessions(model, loss, ["head"], anchors=[anchor]), feed_of(), fuses=fuses)


def test_a_label_out_of_range_is_named():
    fused, _ = sessions(model_of(HEADS["frozen"][0]), regrad.CrossEntropy("logits", axis=-1), [])
    feed = feed_of()
    feed["target"][1, 2] = CLASSES
    with pytest.raises(regrad.Error, match=f"the label {CLASSES} .* out of range"):
        fused.step(feed)


ROWS, VOCABULARY = 1001, 8192


def large(**options):
    """Nothing is forced. The logits would take 31 MiB."""
    weights = {"mix": WEIGHTS["mix"], "head": normal(WIDTH, VOCABULARY, scale=0.3)}
    graph = f"""g (float[N, {WIDTH}] x) => (float[N, {VOCABULARY}] logits) {{
        h = MatMul(x, mix) logits = MatMul(h, head) }}"""
    x = normal(ROWS, WIDTH)
    logits = x.astype(np.float64) @ weights["mix"] @ weights["head"]
    labels = np.where(np.arange(ROWS) % 3, logits.argmax(1), 7)
    labels[::4] = -100
    model = parse_importing([], graph, **weights)
    trainer = regrad.TrainingSession(
        model, regrad.CrossEntropy("logits"), regrad.SGD(lr=0), **options
    )
    return trainer, {"x": x, "target": labels}, logits


def test_fit_tallies_the_loss_and_the_accuracy_without_the_logits():
    trainer, feed, logits = large()
    (epoch,) = trainer.fit(feed, batch_size=ROWS, progress=False)
    assert trainer.report().arena_bytes < ROWS * VOCABULARY * 4 * 0.7
    z, labels = logits[feed["target"] >= 0], feed["target"][feed["target"] >= 0]
    losses = np.log(np.exp(z).sum(1)) - z[np.arange(len(z)), labels]
    assert epoch["loss"] == pytest.approx(losses.mean(), rel=1e-5)
    assert epoch["accuracy"] == pytest.approx(np.mean(z.argmax(1) == labels))


def test_the_bits_do_not_depend_on_the_threads():
    one, feed, _ = large(threads=1)
    gradients = one.gradients(feed)
    assert NAME in one.report().patterns
    assert_all_close(large(threads=3)[0].gradients(feed), gradients, 0)
    assert_all_close(large(patterns=APART)[0].gradients(feed), gradients, 1e-6)


def test_the_logits_of_ignored_rows_are_not_computed():
    fused, feed, _ = large()
    apart = large(patterns=APART)[0]
    feed["x"][::4] *= 1e36  # h stays finite, but not the logits
    for trainer in (fused, apart):
        trainer.set_weights({"head": trainer.weights()["head"] * 1e3})
    with pytest.raises(regrad.Error, match="not finite"):
        apart.step(feed)
    loss = fused.step(feed)["loss"]
    feed["x"][::4] = 0
    assert loss == pytest.approx(apart.step(feed)["loss"])
