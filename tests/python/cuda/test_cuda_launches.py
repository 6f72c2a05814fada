"""Work that shares a launch. See support/fake_gpu.py."""

import numpy as np
import pytest

import regrad
from support.cuda_cases import assert_same_gradients, transformer
from support.graphs import assert_all_close, floats, normal, parse

pytestmark = pytest.mark.usefixtures("gpu")


def launches(double, action, *kernels):
    """Of each kernel, alone or for several jobs."""
    names = [f"launches of {prefix}{kernel}" for kernel in kernels for prefix in ("", "all_")]
    return np.reshape(double.counts(action, *names), (-1, 2)).sum(1).tolist()


@pytest.mark.parametrize("optimizer", [regrad.Adam(0.01), regrad.SGD(0.01, momentum=0.9)])
def test_many_weights_are_checked_and_updated_in_a_few_launches(gpu, optimizer):
    """They are more than one launch holds, and some take several blocks."""
    sizes = [3 + 17 * i for i in range(40)]
    nodes = " ".join(f"p{i} = Mul(x, w{i}) t{i} = Tanh(p{i})" for i in range(40))
    joined = ", ".join(f"t{i}" for i in range(40))
    model = parse(
        f"g (float[2, 1] x) => (float[2, N] y) {{ {nodes} y = Concat<axis=1>({joined}) }}",
        **{f"w{i}": normal(size) for i, size in enumerate(sizes)},
    )
    ours, oracle = (
        regrad.TrainingSession(model, regrad.MSE("y"), optimizer, device=device, train=["w*"])
        for device in ("cuda", "reference")
    )
    feed = {"x": normal(2, 1), "target": normal(2, sum(sizes))}
    if gpu:
        kernels = ["all_finite", "adam_update", "momentum_update"]
        checks, *updates = launches(gpu, lambda: ours.step(feed), *kernels)
        assert 0 < checks <= 2 == sum(updates)
        oracle.step(feed)
    for _ in range(3):
        assert_all_close(ours.step(feed), oracle.step(feed))
    assert_all_close(ours.weights(), oracle.weights())


def test_the_one_gradient_that_is_not_finite_is_found_among_the_others():
    nodes = " ".join(f"r{i} = Sqrt(w{i})" for i in range(4))
    model = parse(
        f"g (float[2, 5] x) => (float[2, 5] y) {{ {nodes} y = Sum(x, r0, r1, r2, r3) }}",
        **{f"w{i}": floats(1 + i, 2, 3, 4, 5 * (i != 2)) for i in range(4)},
    )
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), device="cuda", train=["w*"])
    with pytest.raises(regrad.Error, match=r"^[^w]*'w2'"):
        trainer.step({"x": normal(2, 5), "target": normal(2, 5, seed=1)})


def test_the_launches_of_a_transformers_layer(double):
    def counts(layers):
        trainer, feed = transformer("cuda", layers, 128)
        names = ["launches", "products", "biases", "attentions"]
        return np.array(double.counts(lambda: trainer.step(feed), *names))

    double["dry"] = 1
    kernels, products, biases, attentions = (counts(6) - counts(2)) / 4
    assert (products, biases, attentions) == (6, 1, 2)
    # A norm with its neighbours, one for its gradient, three passes of sums and a concatenation.
    # The jobs for the weights add a launch only every few layers.
    assert 6 <= kernels < 7


def test_a_bias_is_added_by_a_16_bit_product_only_where_the_sum_is_narrowed():
    model = parse(
        """g (float[6, 8] x) => (float[6, 8] y) {
            p = MatMul(x, w) h = Add(p, b) q = MatMul(h, u) y = Add(q, c) }""",
        w=normal(8, 8), b=normal(8), u=normal(8, 8, seed=1), c=normal(8, seed=1),
    )  # fmt: skip
    ours, oracle = (
        regrad.TrainingSession(model, regrad.MSE("y"), device=device, precision="bfloat16")
        for device in ("cuda", "reference")
    )
    assert_same_gradients(ours, oracle, {"x": normal(6, 8), "target": normal(6, 8, seed=1)}, 2e-2)
    assert ours.report().patterns["BiasInProduct"] == 1


@pytest.mark.parametrize(("rows", "width"), [(5, 7), (70, 96), (3, 2052)])
@pytest.mark.parametrize(
    "norm", ["LayerNormalization(s, gain, shift)", "RMSNormalization(s, gain)"]
)
def test_a_norm_is_one_kernel_with_its_residual_gain_and_cast(gpu, norm, rows, width):
    text = f"""g (float16[{rows}, {width}] h, float[{rows}, {width}] x, float[{width}] gain,
        float[{width}] shift) => (float16[] y) {{
        w = Cast<to=1>(h) s = Add(x, w) n = {norm} y = Cast<to=10>(n) }}"""
    feed = {"h": np.float16(normal(rows, width)), "x": normal(rows, width, seed=1)}
    feed |= {"gain": normal(width), "shift": normal(width, seed=1)}
    if gpu:
        session = regrad.InferenceSession(parse(text, 23), device="cuda")
        assert gpu.counts(lambda: session.run(feed), "launches") == [1]
    model = regrad.vjp(parse(text, 23), ["y"], ["h", "x", "gain"])
    feed["y.grad"] = np.float16(normal(rows, width, seed=2))
    ours, oracle = (regrad.InferenceSession(model, device=d) for d in ("cuda", "reference"))
    for _ in range(2):
        assert_all_close(ours.run(feed), oracle.run(feed), 1e-3)


def test_a_norm_waits_for_the_other_rows_that_its_neighbour_reads():
    text = """g (float[300, 300] x) => (float[300, 300] y) {
        e = Tanh(x) n = LayerNormalization(e, ones) t = Transpose(n) y = Mul(t, e) }"""
    model, feed = parse(text, ones=np.ones(300, np.float32)), {"x": normal(300, 300)}
    ours, oracle = (regrad.InferenceSession(model, device=d) for d in ("cuda", "reference"))
    assert_all_close(ours.run(feed), oracle.run(feed))


def test_shared_launches_give_the_same_bits_where_memory_is_reused_at_once():
    def weights(**options):
        trainer, feed = transformer("cuda", **options)
        for _ in range(3):
            trainer.step(feed)
        return trainer.weights(), trainer.report().arena_bytes

    expected, arena = weights()
    assert_all_close(weights(memory_limit=arena - 1)[0], expected, 0)
