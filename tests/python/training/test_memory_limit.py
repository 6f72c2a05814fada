"""Training within a memory limit gives the bits of training without one."""

import re

import numpy as np
import pytest

import regrad
from support.graphs import assert_all_close, normal, parse

# Each makes h{j} from h{i}[N, 8, 16, 16] with the weight w{i}, of the shape beside it.
LAYERS = {
    "convolution": (
        """c{i} = Conv<pads=[1, 1, 1, 1]>(h{i}, w{i})
        n{i}, m{i}, v{i} = BatchNormalization<training_mode=1>(c{i}, ones, zeros, zeros, ones)
        r{i} = Relu(n{i}) h{j} = Add(r{i}, h{i})""",
        (8, 8, 3, 3),
    ),
    "attention": (
        """q{i} = MatMul(h{i}, w{i}) t{i} = Transpose<perm=[0, 1, 3, 2]>(h{i})
        s{i} = MatMul(q{i}, t{i}) p{i} = Softmax(s{i}) a{i} = MatMul(p{i}, h{i})
        d{i} = Dropout(a{i}) h{j} = Tanh(d{i})""",
        (16, 16),
    ),
}
FEED = {"h0": normal(32, 8, 16, 16), "target": normal(32, 8, 16, 16, seed=1)}


def trainer_of(name, **options):
    layer, shape = LAYERS[name]
    weights = {f"w{i}": normal(*shape, seed=i, scale=0.2) for i in range(12)}
    model = parse(
        "g (float[N, 8, 16, 16] h0) => (float[N, 8, 16, 16] h12) {"
        + " ".join(layer.format(i=i, j=i + 1) for i in range(12))
        + "}",
        ones=np.ones(8, np.float32),
        zeros=np.zeros(8, np.float32),
        **weights,
    )
    return regrad.TrainingSession(
        model, regrad.MSE("h12"), train=list(weights), threads=1, **options
    )


@pytest.mark.parametrize("share", [0.8, 0.5])
@pytest.mark.parametrize("name", LAYERS)
def test_the_arena_fits_and_the_bits_stay(name, share):
    free = trainer_of(name)
    losses = [free.step(FEED)["loss"] for _ in range(2)]
    limit = int(free.report().arena_bytes * share)
    limited = trainer_of(name, memory_limit=limit)
    assert [limited.step(FEED)["loss"] for _ in range(2)] == losses
    assert limited.report().arena_bytes <= limit
    assert_all_close(limited.weights(), free.weights(), 0)


@pytest.mark.parametrize("limit", [1, 100_000])
def test_a_limit_that_cannot_be_met_says_what_can(limit):
    message = rf"memory_limit is {limit} bytes, but the least .* is (\d+)"
    with pytest.raises(regrad.Error, match=message) as refusal:
        trainer_of("convolution", memory_limit=limit).step(FEED)
    least = int(re.search(message, str(refusal.value))[1])
    free, limited = trainer_of("convolution"), trainer_of("convolution", memory_limit=least)
    assert limited.step(FEED)["loss"] == free.step(FEED)["loss"]
    assert least < free.report().arena_bytes / 2


def embedder(**options):
    """Two gradients of 4 MiB each, from a few rows."""
    model = parse(
        """g (int64[4] ids) => (float[4, 4096] y) {
          rows = Gather(table, ids) root = Sqrt(rows) y = MatMul(root, w) }""",
        table=np.abs(normal(4096, 256)) * (np.arange(4096)[:, None] > 0),
        w=normal(256, 4096),
    )
    return regrad.TrainingSession(
        model, regrad.MSE("y"), train=["table", "w"], threads=1, **options
    )


def test_an_embeddings_gradient_need_not_be_held_with_the_others():
    feed = {"ids": np.array([5, 9, 5, 1023]), "target": normal(4, 4096)}
    dense = embedder(patterns=regrad.Patterns("default", disable=["CheckBeforeScatter"]))
    limited = embedder(memory_limit=6 << 20)
    assert [limited.step(feed) for _ in range(2)] == [dense.step(feed) for _ in range(2)]
    assert dense.report().arena_bytes > 8 << 20
    assert_all_close(limited.weights(), dense.weights(), 0)


def test_an_embeddings_gradient_is_checked_before_anything_changes():
    trainer = embedder()
    before = trainer.weights()
    with pytest.raises(regrad.Error, match="Sqrt"):  # whose slope at row 0 is infinite
        trainer.step({"ids": np.array([5, 0, 5, 7]), "target": normal(4, 4096)})
    assert_all_close(trainer.weights(), before, 0)


def test_the_result_of_a_norm_is_made_again_with_no_limit():
    rows, width, layers = 2048, 384, 5
    layer = """n{i} = LayerNormalization(h{i}, gain{i}, shift{i})
        g{i} = MatMul(n{i}, w{i})  u{i} = MatMul(n{i}, v{i})  h{j} = Add(g{i}, u{i})"""
    shapes = {"gain": (width,), "shift": (width,), "w": (width, width), "v": (width, width)}
    model = parse(
        f"g (float[N, {width}] h0) => (float[N, {width}] h{layers}) {{"
        + " ".join(layer.format(i=i, j=i + 1) for i in range(layers))
        + "}",
        **{
            f"{name}{i}": normal(*shape, seed=4 * i + k, scale=width ** (0.5 - len(shape) / 2))
            for i in range(layers)
            for k, (name, shape) in enumerate(shapes.items())
        },
    )
    feed = {"h0": normal(rows, width), "target": normal(rows, width, seed=1)}
    ours, plain = (
        regrad.TrainingSession(model, regrad.MSE(f"h{layers}"), threads=1, patterns=patterns)
        for patterns in (regrad.Patterns(), regrad.Patterns("minimal"))
    )
    assert_all_close(ours.gradients(feed), plain.gradients(feed), 1e-4)
    # A layer holds its input and the normalised rows, but not what the product reads.
    assert ours.report().arena_bytes < (2 * layers + 3) * rows * width * 4


def test_large_gated_activations_are_made_again_with_no_limit():
    rows, narrow, wide, layers = 600, 160, 1000, 4
    layer = """g{i} = MatMul(h{i}, gate{i})  s{i} = Sigmoid(g{i})  a{i} = Mul(g{i}, s{i})
        u{i} = MatMul(h{i}, up{i})  p{i} = Mul(a{i}, u{i})  h{j} = MatMul(p{i}, down{i})"""
    shapes = {"gate": (narrow, wide), "up": (narrow, wide), "down": (wide, narrow)}
    model = parse(
        f"g (float[N, {narrow}] h0) => (float[N, {narrow}] h{layers}) {{"
        + " ".join(layer.format(i=i, j=i + 1) for i in range(layers))
        + "}",
        **{
            f"{name}{i}": normal(*shape, seed=3 * i + k, scale=1.1 * shape[0] ** -0.5)
            for i in range(layers)
            for k, (name, shape) in enumerate(shapes.items())
        },
    )
    feed = {"h0": normal(rows, narrow), "target": normal(rows, narrow, seed=1)}

    def run(**options):
        trainer = regrad.TrainingSession(model, regrad.MSE(f"h{layers}"), threads=1, **options)
        return trainer.gradients(feed), trainer.report().arena_bytes

    gradients, arena = run()
    stored, larger = run(patterns=regrad.Patterns(disable=["FuseElementwise"]))
    for name, want in stored.items():
        np.testing.assert_array_equal(gradients[name], want, name)
    # Each layer holds two of its four wide tensors, but for the last, which is not long held.
    assert larger - arena >= 2 * (layers - 1) * rows * wide * 4


def test_a_deep_model_fits_though_each_tensor_is_a_tiny_part_of_the_limit():
    layers = 8000
    layer = "p{i} = MatMul(h{i}, w) h{j} = Tanh(p{i})"
    model = parse(
        f"g (float[64, 8] h0) => (float[64, 8] h{layers}) {{"
        + " ".join(layer.format(i=i, j=i + 1) for i in range(layers))
        + "}",
        w=np.eye(8, dtype=np.float32),
    )
    feed = {"h0": normal(64, 8)}
    free = regrad.TrainingSession(model, f"h{layers}", threads=1)
    gradients = free.gradients(feed)
    limit = int(free.report().arena_bytes * 0.9)
    limited = regrad.TrainingSession(model, f"h{layers}", threads=1, memory_limit=limit)
    assert_all_close(limited.gradients(feed), gradients, 0)
    assert limited.report().arena_bytes <= limit


@pytest.mark.parametrize("disabled", [[], ["RunInSlabs"]])
@pytest.mark.parametrize("spread", [0, 0.1])
def test_a_norm_with_a_frozen_gain_is_made_again_with_no_limit(spread, disabled):
    rows, width, layers = 1024, 384, 24
    layer = """n{i} = LayerNormalization(h{i}, gain) p{i} = MatMul(n{i}, frozen)
        a{i} = MatMul(n{i}, down{i}) b{i} = MatMul(a{i}, up) h{j} = Add(p{i}, b{i})"""
    trained = {f"down{i}": normal(width, 2, seed=i, scale=0.05) for i in range(layers)}
    model = parse(
        f"g (float[N, {width}] h0) => (float[N, {width}] h{layers}) {{"
        + " ".join(layer.format(i=i, j=i + 1) for i in range(layers))
        + "}",
        gain=1 + normal(width, scale=spread),
        frozen=normal(width, width, scale=width**-0.5),
        up=normal(2, width),
        **trained,
    )
    feed = {"h0": normal(rows, width), "target": normal(rows, width, seed=1)}
    ours, plain = (
        regrad.TrainingSession(
            model, regrad.MSE(f"h{layers}"), train=list(trained), threads=1, patterns=patterns
        )
        for patterns in (regrad.Patterns(disable=disabled), regrad.Patterns("minimal"))
    )
    assert_all_close(ours.gradients(feed), plain.gradients(feed), 1e-4)
    # A layer holds only its input, but for the last few, whose results are still in cache.
    assert ours.report().arena_bytes < 1.4 * layers * rows * width * 4
