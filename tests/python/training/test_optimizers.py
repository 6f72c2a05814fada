"""Optimizers, schedules, groups, clipping, accumulation and averages against NumPy in float64."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import assert_all_close, normal, parse
from support.sessions import each_device

norm = np.linalg.norm


def moved(state, name, x, kept):
    state[name] = kept * state.get(name, 0) + (1 - kept) * x
    return state[name]


def sgd(w, g, state, step, lr, momentum=0, dampening=0, weight_decay=0, nesterov=False):
    g = g + weight_decay * w
    if momentum:
        state["m"] = momentum * state["m"] + (1 - dampening) * g if step else g
        g = g + momentum * state["m"] if nesterov else state["m"]
    return w - lr * g


def adam_direction(g, state, step, betas=(0.9, 0.999), eps=1e-8, amsgrad=False):
    m, v = moved(state, "m", g, betas[0]), moved(state, "v", g * g, betas[1])
    if amsgrad:
        v = state["most"] = np.maximum(state.get("most", 0), v)
    return m / (1 - betas[0] ** (step + 1)) / (np.sqrt(v / (1 - betas[1] ** (step + 1))) + eps)


def adam(w, g, state, step, lr, weight_decay=0, **settings):
    return w - lr * adam_direction(g + weight_decay * w, state, step, **settings)


def adamw(w, g, state, step, lr, weight_decay=0.01, **settings):
    return w - lr * (adam_direction(g, state, step, **settings) + weight_decay * w)


def lamb(w, g, state, step, lr, weight_decay=0.01, eps=1e-6, **settings):
    change = adam_direction(g, state, step, eps=eps, **settings) + weight_decay * w
    return w - lr * (norm(w) / norm(change) if norm(w) else 1) * change


def adamax(w, g, state, step, lr, betas=(0.9, 0.999), eps=1e-8, weight_decay=0):
    g = g + weight_decay * w
    state["u"] = np.maximum(betas[1] * state.get("u", 0), np.abs(g) + eps)
    return w - lr / (1 - betas[0] ** (step + 1)) * moved(state, "m", g, betas[0]) / state["u"]


def adagrad(w, g, state, step, lr, lr_decay=0, weight_decay=0, initial_accumulator_value=0):
    g = g + weight_decay * w
    state["sum"] = state.get("sum", initial_accumulator_value) + g * g
    return w - lr / (1 + step * lr_decay) * g / (np.sqrt(state["sum"]) + 1e-10)


def adadelta(w, g, state, step, lr, rho=0.9, eps=1e-6, weight_decay=0):
    g = g + weight_decay * w
    delta = np.sqrt((state.get("u", 0) + eps) / (moved(state, "v", g * g, rho) + eps)) * g
    moved(state, "u", delta * delta, rho)
    return w - lr * delta


def rmsprop(w, g, state, step, lr, alpha=0.99, weight_decay=0, momentum=0, centered=False):
    g = g + weight_decay * w
    v = moved(state, "v", g * g, alpha) - centered * moved(state, "a", g, alpha) ** 2
    state["m"] = momentum * state.get("m", 0) + g / (np.sqrt(v) + 1e-8)
    return w - lr * state["m"]


@each_device
@pytest.mark.parametrize(
    ("name", "dtype", "tolerance"), [("float", np.float32, 1e-5), ("double", np.float64, 1e-12)]
)
@pytest.mark.parametrize(
    ("optimizer", "formula", "settings"),
    [
        (regrad.SGD, sgd, {}),
        (regrad.SGD, sgd, {"weight_decay": 0.1}),
        (regrad.SGD, sgd, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
        (regrad.SGD, sgd, {"momentum": 0.8, "nesterov": True}),
        (regrad.AdamW, adamw, {}),
        (regrad.AdamW, adamw, {"betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.3}),
        (regrad.AdamW, adamw, {"betas": (0.5, 0.5), "amsgrad": True}),
        (regrad.Adam, adam, {}),
        (regrad.Adam, adam, {"betas": (0.5, 0.5), "weight_decay": 0.3, "amsgrad": True}),
        (regrad.Adamax, adamax, {}),
        (regrad.Adamax, adamax, {"betas": (0.5, 0.7), "eps": 0.01, "weight_decay": 0.3}),
        (regrad.Adagrad, adagrad, {}),
        (regrad.Adagrad, adagrad, {"lr_decay": 0.2, "initial_accumulator_value": 0.5}),
        (regrad.Adadelta, adadelta, {}),
        (regrad.Adadelta, adadelta, {"rho": 0.5, "eps": 0.1, "weight_decay": 0.3}),
        (regrad.RMSprop, rmsprop, {}),
        (regrad.RMSprop, rmsprop, {"alpha": 0.8, "momentum": 0.5, "centered": True}),
        (regrad.RMSprop, rmsprop, {"momentum": 0.5, "weight_decay": 0.3}),
        (regrad.LAMB, lamb, {}),
        (regrad.LAMB, lamb, {"betas": (0.5, 0.9), "weight_decay": 0.3}),
    ],
)
def test_optimizer_follows_its_formula(
    device, name, dtype, tolerance, optimizer, formula, settings
):
    w = normal(5, 3).astype(np.float64)
    graph = f"g ({name}[N, 5] x) => ({name}[N, 3] y) {{ y = MatMul(x, w) }}"
    model = parse(graph, w=w.astype(dtype))
    chosen = optimizer(lr=lambda step: 0.1 / (1 + step), **settings)
    trainer = regrad.TrainingSession(model, regrad.MSE("y"), chosen, device=device, threads=1)
    state = {}
    for step in range(8):
        x, target = normal(4 + step % 2, 5, seed=step), normal(4 + step % 2, 3, seed=step)
        error = x @ w - target
        loss = trainer.step({"x": x.astype(dtype), "target": target.astype(dtype)})["loss"]
        assert_allclose(loss, (error**2).mean(), rtol=tolerance)
        w = formula(w, 2 * x.T @ error / error.size, state, step, 0.1 / (1 + step), **settings)
    assert_all_close(trainer.weights(), {"w": w}, tolerance)


W, B = normal(5, 3), normal(3)


def linear(optimizer=None, loss=None, w=W, b=B, **options):
    model = parse(
        "g (float[N, K] x) => (float[N, C] y) { h = MatMul(x, w) y = Add(h, b) }", w=w, b=b
    )
    optimizer = optimizer or regrad.SGD(0.1)
    return regrad.TrainingSession(model, loss or regrad.MSE("y"), optimizer, threads=1, **options)


def batch(rows=4, seed=0):
    return {"x": normal(rows, 5, seed=seed), "target": normal(rows, 3, seed=seed)}


@pytest.mark.parametrize(
    ("optimizer", "formula", "settings"),
    [
        (regrad.SGD, sgd, {"momentum": 0.9, "dampening": 0.3}),
        (regrad.AdamW, adamw, {}),
        (regrad.Adam, adam, {"amsgrad": True}),
        (regrad.Adamax, adamax, {}),
        (regrad.Adagrad, adagrad, {"lr_decay": 0.2}),
        (regrad.LAMB, lamb, {}),
    ],
)
def test_each_weight_counts_its_own_updates(optimizer, formula, settings, tmp_path):
    def new():
        return linear(optimizer(0.1, **settings), average=regrad.Average())

    trainer, want, states, counts = new(), {"w": W, "b": B}, {"w": {}, "b": {}}, {"w": 0, "b": 0}
    history = []
    for step, names in enumerate(["w", "w", "w", "wb", "b", "w", "wb"]):
        gradients = {name: normal(*want[name].shape, seed=step) for name in names}
        trainer.apply_gradients(gradients)
        for name, g in gradients.items():
            want[name] = formula(want[name], g, states[name], counts[name], 0.1, **settings)
            counts[name] += 1
        history.append(dict(want))
        if step == 4:
            trainer.save_checkpoint(tmp_path / "run")
            trainer = new()
            trainer.load_checkpoint(tmp_path / "run")
    assert_all_close(trainer.weights(), want)
    # The average is over all updates, as that of PyTorch's AveragedModel is.
    means = {name: np.mean([weights[name] for weights in history], 0) for name in want}
    assert_all_close(trainer.model().weights(), means)


@pytest.mark.parametrize("shape", [(8, 3), (3, 8), (4, 4)])
@pytest.mark.parametrize(
    ("nodes", "is_turned"),
    [
        ("y = MatMul(x, w)", True),
        ("y = Gemm(x, w)", True),
        ("t = Transpose(w) y = MatMul(x, t)", False),
        ("t = Transpose(w) y = Gemm<transB=1>(x, t)", True),
        ("t = Transpose(x) z = MatMul(w, t) y = Transpose(z)", False),
    ],
)
def test_muon_steps_alike_however_a_layer_is_laid_out(nodes, is_turned, shape):
    def stepped(nodes, lay):
        model = parse(f"g (float[N, K] x) => (float[] y) {{ {nodes} }}", w=lay(normal(*shape)))
        trainer = regrad.TrainingSession(model, "y", regrad.Muon(0.1))
        for seed in (1, 2):
            trainer.apply_gradients({"w": lay(normal(*shape, seed=seed))})
        return {"w": lay(trainer.weights()["w"])}

    want = stepped("y = Gemm<transB=1>(x, w)", np.asarray)
    assert_all_close(stepped(nodes, np.transpose if is_turned else np.asarray), want, 1e-6)


def test_lamb_moves_a_weight_of_zeros():
    trainer = linear(regrad.LAMB(0.1), b=np.zeros(3, np.float32))
    want = lamb(np.zeros(3), trainer.gradients(batch())["b"], {}, 0, 0.1)
    trainer.step(batch())
    assert_allclose(trainer.weights()["b"], want, rtol=1e-5)


@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
def test_muon_orthogonalises_matrices_and_leaves_vectors_to_adamw(shape):
    def coarse(x):
        return x.astype(ml_dtypes.bfloat16).astype(np.float64)

    w, b, g = normal(*shape), normal(shape[1]), normal(*shape, seed=1)
    with pytest.warns(regrad.Warning, match="AdamW updates these weights at its rate: 'b'"):
        trainer = linear(regrad.Muon(0.1), w=w, b=b)
    trainer.apply_gradients({"w": g, "b": g[0]})

    x = coarse(0.05 * g + 0.95 * 0.05 * g)
    x = coarse(x / coarse(norm(x)))
    x = x.T if shape[0] > shape[1] else x
    for _ in range(5):
        gram = coarse(x @ x.T)
        x = coarse(3.4445 * x + coarse(-4.775 * gram + 2.0315 * gram @ gram) @ x)
    # The matrix is [inputs, outputs], and the rate grows where there are more outputs.
    x = x.T if shape[0] > shape[1] else x * np.sqrt(5 / 3)
    want = {"w": 0.99 * w - 0.1 * x, "b": adamw(b, g[0], {}, 0, 0.1, weight_decay=0.1)}
    assert_all_close(trainer.weights(), want)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (regrad.Warmup(2, 4), {0: 0, 1: 0.5, 4: 2, 99: 2}),
        (regrad.Warmup(lambda step: step, 4), {2: 1, 8: 8}),
        (regrad.Cosine(2, 10, warmup=4), {0: 0, 2: 1, 4: 2, 6: 1.5, 7: 1, 10: 0, 99: 0}),
        (regrad.Linear(2, 10, final_lr=1), {0: 2, 5: 1.5, 10: 1, 99: 1}),
        (regrad.Step(2, 3, gamma=0.5), {0: 2, 2: 2, 3: 1, 7: 0.5}),
        (regrad.OneCycle(25, 10), {0: 1, 1: 13, 2: 25, 9: 1e-4, 99: 1e-4}),
    ],
)
def test_schedules(schedule, rates):
    assert {step: schedule(step) for step in rates} == pytest.approx(rates)
    trainer = linear(regrad.SGD(schedule))
    for step in range(3):
        assert trainer.lr == schedule(step)
        trainer.apply_gradients({"b": np.ones(3, np.float32)})
    assert_allclose(trainer.weights()["b"], B - sum(map(schedule, range(3))), rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"weight_decay": 0}, lambda g: 0.2 * g),
        ({"lr_scale": 3}, lambda g: 0.6 * (g + 0.5 * B)),
        ({"lr": 0.7}, lambda g: 0.7 * (g + 0.5 * B)),
        ({"optimizer": regrad.Adam(0.3)}, lambda g: 0.3 * np.sign(g)),
    ],
)
def test_a_group_has_settings_of_its_own(settings, change):
    groups = [regrad.WeightGroup("b*", **settings), regrad.WeightGroup("b", lr=99)]
    trainer = linear(regrad.SGD(0.1, weight_decay=0.5), groups=groups)
    trainer.lr = 0.2
    g = trainer.gradients(batch())
    trainer.step(batch())
    assert_all_close(
        trainer.weights(), {"w": W - 0.2 * (g["w"] + 0.5 * W), "b": B - change(g["b"])}
    )


@pytest.mark.parametrize("limit", [0.5, 100])
def test_clipping_scales_all_gradients_together(limit):
    trainer = linear(clip_norm=limit)
    g = trainer.gradients(batch())
    rate = 0.1 * min(1, limit / np.hypot(norm(g["w"]), norm(g["b"])))
    trainer.step(batch())
    assert_all_close(trainer.weights(), {"w": W - rate * g["w"], "b": B - rate * g["b"]})


@pytest.mark.parametrize(
    "loss",
    [
        regrad.MSE("y"),
        regrad.L1("y", reduction="sum"),
        regrad.CrossEntropy("y", target="label", weight=[0.1, 0.2, 0.05]),
        regrad.MSE("h") + 0.5 * regrad.CrossEntropy("y", target="label"),
    ],
)
def test_accumulated_steps_equal_one_on_the_joined_batch(loss):
    rows = batch(9) | {"label": np.array([0, -100, -100, -100, 1, 2, -100, 1, 0])}
    rows = {name: rows[name] for name in ["x", *loss._native.targets()]}
    options = {"optimizer": regrad.SGD(regrad.Linear(0.1, 4), momentum=0.9), "clip_norm": 2}
    joined, parted = linear(loss=loss, **options), linear(loss=loss, accumulate=3, **options)
    for _ in range(3):
        before = parted.weights()
        for part in (slice(2), slice(2, 4), slice(4, 9)):
            assert_array_equal(parted.weights()["w"], before["w"])
            parted.step({name: array[part] for name, array in rows.items()})
        joined.step(rows)
        assert_all_close(parted.weights(), joined.weights())


def test_gradients_applied_by_hand_make_a_step():
    options = {"optimizer": regrad.AdamW(0.1), "clip_norm": 1}
    stepped, by_name, flat = (linear(**options) for _ in range(3))
    for seed in range(3):
        stepped.step(batch(seed=seed))
        by_name.apply_gradients(by_name.gradients(batch(seed=seed)))
        flat.apply_gradients(flat.flatten(flat.gradients(batch(seed=seed))).astype(np.float64))
    assert_all_close(by_name.weights(), stepped.weights(), 1e-6)
    assert_all_close(flat.weights(), stepped.weights(), 1e-6)
    flat.set_weights(np.concatenate([W.ravel(), B]))
    assert_all_close(flat.weights(), {"w": W, "b": B}, 0)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [
        ({"w": W, "b": B * np.nan}, "gradient for 'b' is not finite"),
        ({"w": W.T}, r"'w' is float32\[5, 3\]"),
        ({"v": W}, "'v' is not a trained weight"),
        (B, r"vector of shape \[18\]"),
        ({}, "no gradient"),
    ],
)
def test_bad_gradients_change_nothing(gradients, message):
    trainer = linear()
    with pytest.raises(regrad.Error, match=message):
        trainer.apply_gradients(gradients)
    assert_array_equal(trainer.weights()["w"], W)


@pytest.mark.parametrize(
    ("average", "shares"),
    [
        (regrad.Average(), [0.25] * 4),
        (regrad.Average(start=2), [0, 0, 0.5, 0.5]),
        (regrad.Average(decay=0.5), [0.125, 0.125, 0.25, 0.5]),
    ],
)
def test_inference_uses_the_average_of_the_weights(average, shares):
    trainer, plain = linear(average=average), linear()
    want = {"w": 0, "b": 0}
    for seed, share in enumerate(shares):
        trainer.step(batch(seed=seed))
        plain.step(batch(seed=seed))
        want = {name: want[name] + share * w for name, w in plain.weights().items()}
    assert_all_close(trainer.weights(), plain.weights(), 0)
    assert_all_close(trainer.model().weights(), want)
    assert_all_close(trainer.run(batch()), {"y": batch()["x"] @ want["w"] + want["b"]})


def test_results_over_several_steps():
    feeds, anchors = [batch(seed=seed) for seed in range(5)], ["h", "y", regrad.Grad("b")]
    plain = linear(anchors=anchors)
    each = [plain.step(feed) for feed in feeds]
    keep = {"h": 2, "y": "last", regrad.Grad("b"): "sum"}
    got = linear(anchors=anchors).steps(iter(feeds), keep)
    assert_array_equal(got["loss"], [results["loss"] for results in each])
    assert_array_equal(got["h"], [each[1]["h"], each[3]["h"]])
    assert_array_equal(got["y"], each[4]["y"])
    assert_allclose(got[anchors[2]], sum(results[anchors[2]] for results in each), rtol=1e-6)


BAD_SETTINGS = {
    "lr must be": lambda: linear(regrad.SGD(-1)),
    "nesterov needs": lambda: linear(regrad.SGD(nesterov=True)),
    "betas must be": lambda: linear(regrad.LAMB(betas=(1, 0.9))),
    "eps must be": lambda: linear(regrad.AdamW(eps=float("nan"))),
    "rho must be": lambda: linear(regrad.Adadelta(rho=2)),
    "adjust_lr_fn must be": lambda: linear(regrad.Muon(adjust_lr_fn="other")),
    "warmup must be": lambda: regrad.Cosine(1, 10, warmup=11),
    "step_size must be": lambda: regrad.Step(1, 0),
    "accumulate must be": lambda: linear(accumulate=0),
    "clip_norm must be": lambda: linear(clip_norm=0),
    "precision must be": lambda: linear(precision="half"),
    "decay of average": lambda: linear(average=regrad.Average(1)),
    "'z' in groups matches no": lambda: linear(groups=[regrad.WeightGroup("z")]),
    "must be a regrad.WeightGroup": lambda: linear(groups=[{"lr": 1}]),
    "keep must be": lambda: linear().steps([], "first"),
    "keep names 'h'": lambda: linear().steps([], {"h": "sum"}),
}


@pytest.mark.parametrize("message", BAD_SETTINGS)
def test_bad_settings(message):
    with pytest.raises(regrad.Error, match=message):
        BAD_SETTINGS[message]()


def test_an_optimizer_is_a_value():
    assert len({regrad.SGD(0.1, 0.9), regrad.SGD(0.1, momentum=0.9), regrad.SGD(0.1)}) == 2
    assert regrad.Adam(weight_decay=0) != regrad.AdamW(weight_decay=0)
    assert repr(regrad.SGD(0.1, 0.9)).startswith("SGD(lr=0.1, momentum=0.9, ")
