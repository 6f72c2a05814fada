"""A forward pass and its backward pass as two calls."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper

import regrad
from support.graphs import assert_all_close, assert_close, floats, normal, parse, parse_importing
from support.op_gradients import SMOOTH
from support.sessions import each_device, run

W, V = normal(4, 6), normal(6, 3)


def two_heads():
    return parse(
        """g (float[N, 4] x) => (float[N, 3] y, float[N, 6] z, int64[N, 1] label) {
            a = MatMul(x, w) h = Tanh(a) y = MatMul(h, v) z = Log(h) label = ArgMax<axis=1>(y) }""",
        w=W,
        v=V,
    )


def by_hand(x, dy):
    h = np.tanh(x @ W)
    da = dy @ V.T * (1 - h * h)
    return {"w": x.T @ da, "v": h.T @ dy, "x": da @ W.T}


def network():
    return parse(
        """g (float[N, 2, 6, 6] x) => (float[N, 3] y) <float ratio = {0.5}> {
            c = Conv<pads=[1, 1, 1, 1]>(x, filter)
            n, m, s = BatchNormalization<training_mode=1>(c, gain, shift, mean, variance)
            r = Relu(n) p = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r) f = Flatten(p)
            d = Dropout(f, ratio) h = MatMul(d, w) t = Tanh(h) y = MatMul(t, v) }""",
        filter=normal(4, 2, 3, 3, scale=0.3),
        gain=1 + normal(4, scale=0.1),
        shift=normal(4, seed=1),
        mean=np.zeros(4, np.float32),
        variance=np.ones(4, np.float32),
        w=normal(36, 6, scale=0.2),
        v=V,
    )


def trainer_of(model, **options):
    loss = regrad.MSE("y", reduction="sum")
    return regrad.TrainingSession(model, loss, regrad.SGD(0.01), threads=1, **options)


def split_gradients(trainer, feed):
    """Of the loss of `trainer_of`."""
    forward = trainer.forward(feed)
    return forward.backward({"y": 2 * (forward.outputs["y"] - feed["target"])})


def images(rows=5):
    return {"x": normal(rows, 2, 6, 6), "target": normal(rows, 3)}


@each_device
def test_open_passes_of_any_size_go_back_in_any_order(device):
    trainer = trainer_of(two_heads(), device=device)
    rows = [normal(n, 4, seed=i) for i, n in enumerate([3, 3, 1, 8, 0])]
    passes = [trainer.forward({"x": x}, input_gradients="x") for x in rows]
    trainer.run({"x": normal(9, 4)})
    for i in [1, 4, 3, 0, 1]:
        assert list(passes[i].outputs) == ["y", "z", "label"]
        dy = normal(len(rows[i]), 3)
        # z is NaN in places, which a gradient of zeros for it would spread.
        assert_all_close(passes[i].backward({"y": dy}), by_hand(rows[i], dy))


def test_a_pass_is_apart_from_its_feed_its_outputs_and_its_session():
    x, dy = normal(3, 4), normal(3, 3)
    expected = by_hand(x, dy)
    forward = trainer_of(two_heads()).forward({"x": x}, ["y", "h"], input_gradients="x")
    x[:], forward.outputs["h"][:] = 0, 0
    gc.collect()
    assert_all_close(forward.backward({"y": dy.astype(np.float64)}), expected)


def test_only_what_is_asked_for_and_reached_is_computed():
    trainer, feed = trainer_of(two_heads(), profile=True), {"x": normal(5, 4)}
    assert list(trainer.forward(feed).backward({"z": normal(5, 6)})) == ["w"]
    assert sum(k.multiply_adds for k in trainer.report().kernels) == 5 * 4 * 6
    forward = trainer.forward(feed, weight_gradients="v")
    assert list(forward.backward({"y": normal(5, 3)})) == ["v"]
    assert sum(k.multiply_adds for k in trainer.report().kernels) == 5 * 6 * 3
    assert forward.backward({"z": normal(5, 6)}) == {}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"freeze": ["filter", "v"]},
        {"lora": regrad.LoRA(2, dropout=0.3)},
        {"precision": "bfloat16"},
        {"precision": "float16"},
        {"batch_norm": "frozen"},
        {"average": regrad.Average(0.9)},
    ],
    ids=str,
)
def test_a_loop_of_split_passes_is_a_loop_of_steps(options):
    """So both halves have one dropout mask, and the statistics move once."""
    split, whole = trainer_of(network(), **options), trainer_of(network(), **options)
    for rows in [5, 3, 5]:
        split.apply_gradients(split_gradients(split, images(rows)))
        whole.step(images(rows))
    assert_all_close(split.state(), whole.state())


@pytest.mark.parametrize("options", [{}, {"lora": regrad.LoRA(2)}], ids=str)
def test_no_product_runs_twice(options):
    trainer = trainer_of(network(), profile=True, **options)

    def work(*phases):
        return sum(k.multiply_adds for k in trainer.report().kernels if k.phase in phases)

    trainer.gradients(images())
    there, back = work("forward"), work("backward")
    forward = trainer.forward(images())
    assert (work("forward"), work("backward")) == (there, 0)
    forward.backward({"y": normal(5, 3)})
    assert (work("forward"), work("backward")) == (0, back)


def test_small_gradients_survive_float16():
    x, dy = normal(5, 4), normal(5, 3, scale=1e-8)
    forward = trainer_of(two_heads(), precision="float16").forward({"x": x}, input_gradients="x")
    for name, gradient in forward.backward({"y": dy}).items():
        assert_close(gradient * 1e8, by_hand(x, dy)[name] * 1e8, 1e-2)
    with pytest.raises(regrad.Error, match="not finite at any loss scale"):
        forward.backward({"y": dy * np.nan})


def test_adapters_train_beside_four_bit_weights():
    model = parse_importing(
        ["com.microsoft"],
        """g (float[N, 32] x) => (float[N, 8] y) {
            y = com.microsoft.MatMulNBits<K=32, N=8, bits=4, block_size=32>(x, codes, scales) }""",
        codes=np.random.default_rng(0).integers(256, size=(8, 1, 16), dtype=np.uint8),
        scales=normal(8, scale=0.03),
    )
    trainer, dy = trainer_of(model, lora=regrad.LoRA(2)), normal(4, 8)
    feed = {"x": normal(4, 32), "target": dy}
    matrix = run(model, x=np.eye(32, dtype=np.float32))["y"]
    gradients = trainer.forward(feed, input_gradients="x").backward({"y": dy})
    assert_close(gradients["x"], dy @ matrix.T, 1e-5)
    trainer.step(feed)
    assert_all_close(split_gradients(trainer, feed), trainer.gradients(feed))


def test_attention_keeps_its_fused_gradient_and_its_mask_as_a_rule():
    model = parse(
        """g (float[1, 2, T, 8] x, int64[T] at) => (float[1, 2, T, 8] y)
            <int64[1] one = {1}, float zero = {0}, float low = {-1e30}> {
            q = MatMul(x, w) k = Transpose<perm=[0, 1, 3, 2]>(x) s = MatMul(q, k)
            row = Unsqueeze(at, one) sees = LessOrEqual(keys, row) mask = Where(sees, zero, low)
            t = Add(s, mask) p = Softmax(t) y = MatMul(p, x) }""",
        w=normal(8, 8, scale=0.3),
        keys=np.arange(300),
    )
    trainer = trainer_of(model)
    feed = {"x": normal(1, 2, 300, 8), "at": np.arange(300), "target": normal(1, 2, 300, 8, seed=1)}
    gradients, report = split_gradients(trainer, feed), trainer.report()
    assert report.patterns["MaskAsRule"] == report.patterns["AttentionGradOp"] == 1
    assert_all_close(gradients, trainer_of(model, device="reference").gradients(feed))


def test_each_pass_draws_a_mask_of_its_own():
    def outputs(trainer, **options):
        return trainer.forward(images(), **options).outputs["y"]

    trainer = trainer_of(network())
    first, second = outputs(trainer), outputs(trainer)
    trainer.set_weights(trainer.weights())  # as an optimizer of the caller's would
    assert len({y.tobytes() for y in (first, second, outputs(trainer))}) == 3
    assert_array_equal(outputs(trainer_of(network())), first)
    assert_array_equal(outputs(trainer, seed=7), outputs(trainer, seed=7))
    assert not np.array_equal(outputs(trainer, seed=7), outputs(trainer, seed=8))


def test_inference_mode_has_the_statistics_of_its_own_time():
    trainer, dy = trainer_of(network()), normal(5, 3)
    trainer.forward(images())
    state, model = trainer.state(), regrad.vjp(trainer.model(), "y", ["x", "gain"])
    forward = trainer.forward(
        images(), training=False, input_gradients="x", weight_gradients="gain"
    )
    assert_all_close(trainer.state(), state, 0)
    trainer.forward(images(9))
    expected = run(model, {"x": images()["x"], "y.grad": dy})
    found = {f"{name}.grad": g for name, g in forward.backward({"y": dy}).items()}
    assert_all_close(forward.outputs | found, expected)


def test_a_bad_batch_leaves_the_statistics():
    trainer = trainer_of(network())
    state = trainer.state()
    trainer.forward({"x": images()["x"] * np.nan})
    assert_all_close(trainer.state(), state, 0)


def test_the_callers_state_stands_in_for_the_sessions():
    trainer, other = trainer_of(network()), trainer_of(network())
    other.step(images())
    before, dy = trainer.state(), normal(5, 3)
    lent = trainer.forward(images(), state=other.state(), seed=1)
    assert_all_close(trainer.state(), before, 0)
    trainer.load_state(before)  # the pass reads none of those
    other = trainer_of(other.model(), batch_norm="train")
    own = other.forward(images(), seed=1)
    assert_all_close(lent.backward({"y": dy}), own.backward({"y": dy}))
    assert_all_close(lent.statistics, {name: other.state()[name] for name in ["mean", "variance"]})


def reload(trainer, folder):
    trainer.save_checkpoint(folder / "c")
    trainer.load_checkpoint(folder / "c")


CHANGES = {
    "step": lambda trainer, _: trainer.step(images()),
    "fit": lambda trainer, _: trainer.fit(images(), progress=False),
    "apply_gradients": lambda trainer, _: trainer.apply_gradients({"v": V}),
    "set_weights": lambda trainer, _: trainer.set_weights({"v": -V}),
    "load_checkpoint": reload,
}


@pytest.mark.parametrize("change", CHANGES)
def test_backward_after_a_change_of_the_weights_is_an_error(change, tmp_path):
    trainer = trainer_of(network())
    forward = trainer.forward(images())
    CHANGES[change](trainer, tmp_path)
    with pytest.raises(regrad.Error, match="weights have changed"):
        forward.backward({"y": normal(5, 3)})
    assert trainer.forward(images()).backward({"y": normal(5, 3)})


def test_more_open_passes_than_a_function_keeps_traces():
    model = parse(
        """g (float[2] x, int64 trips) => (float[2] y) {
            y = Loop(trips, , x) <body = b (int64 i, bool go, float[2] a) => (bool on, float[2] c) {
                on = Identity(go) c = Mul(a, w) }> }""",
        w=floats(1.1, 0.9),
    )
    trainer, ones = trainer_of(model, train="w"), floats(1, 1)
    passes = {n: trainer.forward({"x": ones, "trips": np.array(n)}) for n in range(1, 40)}
    for n, forward in passes.items():
        assert_close(forward.backward({"y": ones})["w"], n * floats(1.1, 0.9) ** (n - 1), 1e-5)


def test_sizes_that_depend_on_data():
    model = parse(
        """g (float[N] x) => (float[M] y, float[K] z) <float zero = {0}> {
            h = Mul(x, w) up = Greater(h, zero) c = Compress(h, up) e = Exp(c)
            y = Concat<axis=0>(e, c) z = Unique(c) }""",
        w=floats(2),
    )
    trainer = trainer_of(model, train="w")
    rows = [floats(1, -1, 0.5), floats(-1, -2, 0.25), floats(-1, -1, -1)]
    passes = [trainer.forward({"x": x}, input_gradients="x") for x in rows]
    for x, forward in zip(rows, passes, strict=True):
        for name, slope in [("y", np.exp(2 * x) + 1), ("z", 1)]:
            dh = np.float32(x > 0) * slope
            found = forward.backward({name: np.ones_like(forward.outputs[name])})
            assert_all_close(found, {"x": 2 * dh, "w": floats(dh @ x)})


def test_host_kernels_run_once_in_either_pass():
    calls = []

    def counted(function):
        return lambda x: calls.append(function) or function(x)

    regrad.register_kernel("split.Sin")(counted(np.sin))
    regrad.register_kernel("split.Cos")(counted(np.cos))
    regrad.register_gradient("split.Sin")(lambda b, node, g: g * b.op["split.Cos"](*node.inputs))
    nodes = "a = MatMul(x, w) h = split.Sin(a) y = MatMul(h, v)"
    model = parse_importing(
        ["split"], f"g (float[N, 4] x) => (float[N, 3] y) {{{nodes}}}", w=W, v=V
    )
    x, dy = normal(5, 4), normal(5, 3)
    try:
        gradients = trainer_of(model).forward({"x": x}).backward({"y": dy})
    finally:
        regrad.unregister("split.Sin")
        regrad.unregister("split.Cos")
    assert calls == [np.sin, np.cos]
    assert_all_close(gradients, {"w": x.T @ (dy @ V.T * np.cos(x @ W)), "v": np.sin(x @ W).T @ dy})


def test_a_batch_larger_than_the_file_declares():
    nodes = "a = MatMul(x, w) h = Tanh(a) y = MatMul(h, v)"
    trainer = trainer_of(parse(f"g (float[1, 4] x) => (float[1, 3] y) {{ {nodes} }}", w=W, v=V))
    x, dy = normal(5, 4), normal(5, 3)
    forward = trainer.forward({"x": x}, input_gradients="x")
    assert_all_close(forward.backward({"y": dy}), by_hand(x, dy))


def test_threads_share_a_session():
    trainer = trainer_of(two_heads())

    def check(seed):
        x, dy = normal(1 + seed % 4, 4, seed=seed), normal(1 + seed % 4, 3)
        forward = trainer.forward({"x": x}, input_gradients="x")
        assert_all_close(forward.backward({"y": dy}), by_hand(x, dy))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(100)))


@pytest.mark.filterwarnings("ignore:the gradient for")
@pytest.mark.parametrize("row", SMOOTH, ids=str)
def test_each_op_has_the_gradients_of_vjp(row):
    """Those are checked against finite differences. Each output is also taken alone."""
    model, feed = row.model(dynamic=True), row.feed()
    model.graph.initializer.append(numpy_helper.from_array(W, "idle"))
    trainer = regrad.TrainingSession(model, train="idle", threads=1)
    forward = trainer.forward(feed, input_gradients=row.real_inputs, training=False)
    floating = [name for name, y in forward.outputs.items() if y.dtype.kind == "f"]
    for of in {tuple(floating), *((name,) for name in floating)} - {()}:
        given = {
            y: np.asarray(normal(*forward.outputs[y].shape), forward.outputs[y].dtype) for y in of
        }
        derived = regrad.vjp(trainer.model(), of, row.real_inputs)
        expected = run(derived, feed | {f"{name}.grad": g for name, g in given.items()})
        found = forward.backward(given)
        for name in row.real_inputs:
            assert_close(found.get(name, 0 * feed[name]), expected[f"{name}.grad"], 1e-5)


X = {"x": normal(2, 4)}
BAD_CALLS = {
    "outputs names 'q'": lambda t: t.forward(X, "q"),
    "at least one tensor": lambda t: t.forward(X, []),
    "'w', which is not an input": lambda t: t.forward(X, input_gradients="w"),
    "'x', which is not a trained weight": lambda t: t.forward(X, weight_gradients="x"),
    "give it in state": lambda t: t.forward(X | {"w": W}),
    "'x' in state": lambda t: t.forward(X, state=X),
    "but float64 is given": lambda t: t.forward(X, state={"w": np.float64(W)}),
    r"float32\[6, 3\] is given": lambda t: t.forward(X, state={"w": V}),
    "asked for no gradients": lambda t: t.forward(X, weight_gradients=[]).backward({"y": V[:2]}),
    "is given no gradient": lambda t: t.forward(X).backward({}),
    "the outputs are": lambda t: t.forward(X).backward({"h": V}),
    "'label' is not one": lambda t: t.forward(X).backward({"label": V[:2, :1]}),
    r"its gradient is float32\[1, 3\]": lambda t: t.forward(X).backward({"y": V[:1]}),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls(message):
    with pytest.raises(regrad.Error, match=message):
        BAD_CALLS[message](trainer_of(two_heads()))


def test_a_memory_limit_is_said_to_leave_out_what_is_kept():
    with pytest.warns(regrad.Warning, match="memory_limit does not count"):
        trainer_of(two_heads(), memory_limit=1 << 20).forward(X)
