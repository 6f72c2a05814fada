"""What each rank runs under mpirun: python -m support.ranks FOLDER SCENARIO...

Most scenarios compare the ranks with one process on the joined batch. Each returns arrays that
must have the same bits on all ranks.
"""

import hashlib
import json
import os
import sys
import traceback
from pathlib import Path

import numpy as np
import onnx
import pytest

import regrad
from support import embeddings
from support.graphs import assert_all_close, normal, parse

SCENARIOS = {}
FOLDER = Path()  # the same for all ranks
DEVICE = os.environ.get("REGRAD_TEST_DEVICE", "cpu")  # of the ranks; the one process has the CPU
CLASSES = regrad.CrossEntropy("y")


def scenario(*variants):
    """Registers a function once, or once for each set of options."""

    def register(function):
        for options in variants or [{}]:
            name = "-".join([function.__name__, *options])
            SCENARIOS[name] = lambda options=options: function(**options)
        return function

    return register


SHARDED = {"shard_optimizer": True}
EITHER = ({}, SHARDED)


def mlp(seed=0, hidden=40, activation="Tanh"):
    return parse(
        f"""g (float[N, 6] x) => (float[N, 3] y) {{
            a = Gemm(x, w1, b1) \n h = {activation}(a) \n y = Gemm(h, w2, b2)
        }}""",
        w1=normal(6, hidden, seed=seed, scale=0.4),
        b1=normal(hidden, seed=seed, scale=0.1),
        w2=normal(hidden, 3, seed=seed, scale=0.4),
        b2=normal(3, seed=seed, scale=0.1),
    )


def convnet(batch="N"):
    return parse(
        f"""g (float[{batch}, 2, 5, 5] x) => (float[{batch}, 3] y) {{
            a = Conv(x, f1)
            b = BatchNormalization(a, s1, o1, m1, v1)
            c = Tanh(b)
            d = Conv(c, f2)
            e = BatchNormalization(d, s2, o2, m2, v2)
            y = ReduceMean<axes=[2, 3], keepdims=0>(e)
        }}""",
        f1=normal(4, 2, 3, 3),
        f2=normal(3, 4, 2, 2),
        **{f"{p}1": np.abs(normal(4, seed=i)) + 0.5 for i, p in enumerate("somv")},
        **{f"{p}2": np.abs(normal(3, seed=i)) + 0.5 for i, p in enumerate("somv")},
    )


def rows(count, seed=0, shape=(6,)):
    """Some labels are ignored, among them the first two: all that `own` gives rank 0."""
    target = np.random.default_rng(seed).integers(0, 3, count)
    target[:2] = target[5::4] = -100
    return {"x": normal(count, *shape, seed=seed), "target": target}


def own(feed):
    """This rank's rows. The shares are uneven."""
    ends = [0, 2, None] if regrad.world_size() == 2 else [0, 2, 7, None]
    return {k: v[ends[regrad.rank()] : ends[regrad.rank() + 1]] for k, v in feed.items()}


def session(model=None, loss=CLASSES, optimizer=None, distributed=True, **options):
    optimizer = optimizer or regrad.AdamW(0.01)
    options.setdefault("device", DEVICE if distributed else "cpu")
    return regrad.TrainingSession(
        model or mlp(), loss, optimizer, threads=1, distributed=distributed, **options
    )


def both(*arguments, **options):
    return session(*arguments, **options), session(*arguments, distributed=False, **options)


def alike(many, one, shape=(6,), tolerance=1e-4):
    """Compares the weights, and through `run` the averages and the running statistics."""
    probe = {"x": normal(4, *shape)}
    got = many.weights() | many.run(probe)
    assert_all_close(got, one.weights() | one.run(probe), tolerance)
    return got


def follow(many, one, feeds, split=own, tolerance=1e-4):
    before = many.weights()
    for feed in feeds:
        assert_all_close(many.step(split(feed)), one.step(feed), tolerance)
    assert any(np.any(before[name] != after) for name, after in many.weights().items())
    return alike(many, one, feeds[0]["x"].shape[1:], tolerance)


def batches(count=4, **options):
    return [rows(11 + seed % 2, seed, **options) for seed in range(count)]


@scenario(*EITHER, {"device": "reference", **SHARDED})
def steps(**options):
    return follow(*both(**options), batches())


@scenario(*EITHER)
def weights_start_from_rank_0(**options):
    many = session(mlp(seed=regrad.rank()), average=regrad.Average(0.5), **options)
    one = session(mlp(seed=0), average=regrad.Average(0.5), distributed=False)
    alike(many, one)
    return follow(many, one, batches())


@scenario(*EITHER)
def optimizers(**options):
    results = {}
    kinds = [regrad.SGD(0.1), regrad.SGD(0.1, momentum=0.9), regrad.RMSprop(0.01, centered=True)]
    for i, optimizer in enumerate([*kinds, regrad.LAMB(0.01)]):
        groups = [regrad.WeightGroup("w2", optimizer=regrad.Adam(0.02, amsgrad=True))]
        pair = both(optimizer=optimizer, groups=groups, clip_norm=0.05, **options)
        results[i] = follow(*pair, batches(3))["y"]
    return results


@scenario(*EITHER, {"accumulate": 2})
def embedding_tables(**options):
    """One row of each batch is looked up with no gradient."""
    results = {}
    for i, optimizer in enumerate(embeddings.BY_ROWS):
        many = embeddings.trainer_of(optimizer, distributed=True, device=DEVICE, **options)
        one = embeddings.trainer_of(optimizer, **options)
        for seed in range(6):
            feed = embeddings.lookups(9, seed)
            feed["gate"][3] = 0
            many.step(own(feed))
            one.step(feed)
        assert_all_close(many.weights(), one.weights(), 1e-4)
        results[i] = many.weights()["table"]
    return results


@scenario(*EITHER)
def compact_state_resumes(**options):
    """With `shard_optimizer`, some ranks hold nothing of a bias."""
    results = {}
    for precision in ["bfloat16", "int8"]:
        many, resumed = (session(optimizer_precision=precision, **options) for _ in range(2))
        follow(many, session(distributed=False), batches(3), tolerance=0.01)
        many.save_checkpoint(FOLDER / "compact")
        resumed.load_checkpoint(FOLDER / "compact")
        for feed in batches(2):
            many.step(own(feed))
            resumed.step(own(feed))
        assert_all_close(resumed.weights(), many.weights(), 0)
        results[precision] = many.weights()["w1"]
    return results


@scenario(*EITHER)
def several_buckets(**options):
    model = mlp(hidden=200_003)
    return follow(*both(model, optimizer=regrad.SGD(1e-6, momentum=0.9), **options), batches(2))


@scenario({}, {"accumulate": 3}, {"accumulate": 2, **SHARDED})
def terms_of_their_own_counts(**options):
    loss = CLASSES + 0.5 * regrad.MSE("h", target="t") + 0.01 * regrad.L1("a", "t", reduction="sum")
    feeds = [f | {"t": normal(len(f["x"]), 40)} for f in batches(6)]
    return follow(*both(loss=loss, optimizer=regrad.SGD(0.1), **options), feeds)


@scenario(*EITHER, {"accumulate": 2})
def a_rank_with_no_batch(**options):
    def split(feed):
        return feed if regrad.rank() == 1 else {} if regrad.rank() else {"x": feed["x"][:0]}

    return follow(*both(**options), batches(), split)


@scenario({}, {"accumulate": 2})
def synchronised_statistics(**options):
    pair = both(
        convnet(), CLASSES, regrad.SGD(0.1), batch_norm="train", sync_batch_norm=True, **options
    )
    return follow(*pair, batches(shape=(2, 5, 5)))


@scenario()
def synchronised_statistics_of_a_model_for_one_row():
    pair = both(convnet(1), CLASSES, regrad.SGD(0.1), batch_norm="train", sync_batch_norm=True)
    return follow(*pair, batches(shape=(2, 5, 5)))


@scenario()
def statistics_of_each_rank_are_averaged():
    many, one = both(convnet(), batch_norm={"*": "train", "s2": "frozen"})
    feed = rows(11, shape=(2, 5, 5))
    many.step(own(feed))
    one.step(feed)
    got, want = (statistics_of(trainer.model()) for trainer in (many, one))
    assert_all_close({"m1": got["m1"]}, {"m1": want["m1"]})
    assert np.array_equal(got["v2"], want["v2"])
    return got


def statistics_of(model):
    tensors = onnx.load_from_string(model.to_bytes()).graph.initializer
    return {t.name: onnx.numpy_helper.to_array(t) for t in tensors if t.name[0] in "mv"}


@scenario()
def recomputation():
    """On one rank alone, and through synchronised statistics."""
    layer = """a{0} = MatMul(h{0}, w{0}) b{0} = BatchNormalization(a{0}, s, s, m{0}, v{0})
      h{1} = Tanh(b{0})"""
    layers = "\n".join(layer.format(i, i + 1) for i in range(10)).replace("h0", "x")
    model = parse(
        f"g (float[N, 6] x) => (float[N, 6] y) {{ {layers} \n y = Identity(h10) }}",
        s=np.abs(normal(6)),
        **{f"w{i}": normal(6, 6, seed=i, scale=0.5) for i in range(10)},
        **{f"{p}{i}": np.abs(normal(6, seed=i)) for p in "mv" for i in range(10)},
    )
    feed, options = rows(3000, regrad.rank()), {"batch_norm": "train", "sync_batch_norm": True}
    roomy = session(model, **options)
    roomy.step(feed)
    limit = roomy.report().arena_bytes * 2 // 3
    tight = session(model, memory_limit=limit if regrad.rank() == 1 else None, **options)
    tight.step(feed)
    assert regrad.rank() != 1 or tight.report().arena_bytes <= limit
    assert_all_close(tight.weights(), roomy.weights(), 0)
    return tight.weights()


@scenario(*EITHER)
def ranks_take_different_branches(**options):
    """The branch follows from so much data that a wrong guess is noticed only after a whole run."""
    model = parse(
        """g (float[N, 60] x) => (float[N, 3] y) {
            total = ReduceSum<keepdims=0>(x)
            zero = Constant<value=float {0}>()
            positive = Greater(total, zero)
            y = If(positive) <
                then_branch = a () => (float[N, 3] p) { p = MatMul(x, u) },
                else_branch = b () => (float[N, 3] q) { q = MatMul(x, v) }
            >
        }""",
        u=normal(60, 3, seed=1, scale=0.1),
        v=normal(60, 3, seed=2, scale=0.1),
    )
    many, one = both(model, CLASSES, regrad.SGD(0.1, weight_decay=0.1), **options)
    for signs in [(1, 1, 1), (1, -1, 1), (-1, -1, 1), (1, -1, -1)]:
        feeds = [
            {"x": np.abs(normal(4, 60, seed=i)) * sign, "target": np.arange(4) % 3}
            for i, sign in enumerate(signs[: regrad.world_size()])
        ]
        many.step(feeds[regrad.rank()])
        each = [one.gradients(feed) for feed in feeds]
        used = {"u" if sign > 0 else "v" for sign in signs[: regrad.world_size()]}
        one.apply_gradients({name: sum(g[name] for g in each) / len(each) for name in used})
    return alike(many, one, (60,))


@scenario()
def loss_scale_shrinks_on_all():
    many, one = both(loss=regrad.MSE("y"), optimizer=regrad.SGD(1e-4), precision="float16")
    feed = {"x": normal(11, 6), "target": normal(11, 3)}
    feed["target"][-1] = 300
    results = follow(many, one, [feed, feed], tolerance=2e-3)
    assert many.loss_scale == one.loss_scale < 65536
    return results


@scenario(*EITHER)
def gradients_apart(**options):
    many, one = both(**options)
    loss, gradients = many.value_and_gradients(own(rows(11)))
    assert_all_close(gradients, one.gradients(rows(11)))
    np.testing.assert_allclose(loss, one.value_and_gradients(rows(11))[0], rtol=1e-5)
    many.apply_gradients({"w1": gradients["w1"] * (1 + regrad.rank())})
    one.apply_gradients({"w1": gradients["w1"] * (1 + regrad.world_size()) / 2})
    many.set_weights({"b2": normal(3, seed=regrad.rank())})
    one.set_weights({"b2": normal(3, seed=0)})
    many.lr, one.lr = 0.02 * (1 + regrad.rank()), 0.02
    return follow(many, one, batches(2))


@scenario()
def dropout_differs_by_rank():
    model = parse(
        "g (float[N, 6] x) => (float[N, 3] y) { h = Dropout(x) \n y = MatMul(h, w) }",
        w=normal(6, 3),
    )
    mask = session(model, anchors=["h"]).step(rows(11))["h"] != 0
    first = session(model, anchors=["h"], distributed=False).step(rows(11))["h"] != 0
    assert np.array_equal(mask, first) == (regrad.rank() == 0)
    return {}


@scenario()
def the_report_shows_the_collectives():
    many = session()
    many.step(rows(11))
    graph = many.report().graph
    assert graph.count("start_all_reduce(") == 4 and " all_reduce(" in graph
    assert "adam_update(" in graph
    return {}


@scenario(*EITHER, {"accumulate": 2})
def fit_splits_rows(**options):
    many, one = both(**options)
    data, settings = rows(33), {"epochs": 2, "batch_size": 8, "validation": rows(9, 1)}
    seen = []
    history = many.fit(data, callback=lambda p: seen.append(p.rows), progress=False, **settings)
    for got, want in zip(history, one.fit(data, progress=False, **settings), strict=True):
        assert got == pytest.approx(want, rel=1e-4)
    assert seen[-1] == 66
    assert many.evaluate(data) == pytest.approx(one.evaluate(data), rel=1e-4)
    return alike(many, one) | {"history": np.array([list(h.values()) for h in history])}


@scenario()
def fit_takes_each_ranks_own_data():
    many, one = both()
    data = rows(11)
    assert many.evaluate(own(data)) == pytest.approx(one.evaluate(data), rel=1e-4)
    last = [data] if regrad.rank() == 1 else []
    history = many.fit([own(data), *last], epochs=2, progress=False)
    want = one.fit([data, data], epochs=2, progress=False)
    assert history[-1] == pytest.approx(want[-1], rel=1e-4)
    return alike(many, one)


@scenario()
def metrics_are_those_of_all_rows():
    many, one = both()
    data = rows(33) | {"w": np.arange(33) % 4}
    options = {"metrics": ["f1", "auc"], "sample_weight": "w"}
    settings = {"epochs": 2, "batch_size": 8, "validation": 0.4, "progress": False} | options
    history = many.fit(data, **settings)
    assert history[-1] == pytest.approx(one.fit(data, **settings)[-1], rel=1e-4)
    got = many.evaluate(own(data), **options)
    assert got == pytest.approx(one.evaluate(data, **options), rel=1e-4)
    return alike(many, one) | {"metrics": np.array([*history[-1].values(), *got.values()])}


@scenario()
def the_loss_suits_the_targets_of_all_ranks():
    many = regrad.TrainingSession(mlp(), distributed=True, device=DEVICE)
    data = {"x": normal(4, 6), "target": np.full((4, 3), regrad.rank() * 5, np.float32)}
    many.fit(data, progress=False)
    assert '"MSE"' in many.model().metadata()["regrad.task"]
    return many.weights()


@scenario()
def one_callback_stops_all():
    many = session()
    stop = (lambda progress: progress.steps < 3) if regrad.rank() == 1 else None
    assert many.fit(rows(64), batch_size=8, callback=stop, progress=False) == []
    return many.weights()


@scenario()
def a_run_goes_on_only_where_every_rank_has_its_data():
    many, seen = session(), []
    feeds = [own(rows(11, seed)) for seed in range(4)]
    other = [own(rows(11, 9)), *feeds[1:]] if regrad.rank() == 1 else feeds
    for data, steps in [(feeds, 1), (other, 4)]:
        many.fit(feeds, callback=lambda progress: progress.steps < 3, progress=False)
        many.fit(data, callback=seen.append, progress=False)
        assert seen[-1].steps == steps
    return many.weights()


@scenario(*EITHER)
def a_bad_batch_changes_nothing_on_any_rank(**options):
    many, one = both(**options)
    last = regrad.world_size() - 1
    good = own(rows(11))
    for bad, complaint in [
        ({"x": good["x"], "target": np.full_like(good["target"], 7)}, "7"),
        ({"x": good["x"] * np.nan, "target": good["target"]}, "not finite"),
        ({"x": good["x"][:, :5], "target": good["target"]}, "'x'"),
    ]:
        with pytest.raises(regrad.Error, match=f"^rank {last}: .*{complaint}"):
            many.step(bad if regrad.rank() == last else good)
    with pytest.raises(regrad.Error, match="every rank is empty"):
        many.step({})
    return follow(many, one, batches(2))


@scenario()
def different_models_are_refused():
    odd = regrad.rank() == 1
    for make, difference in [
        (lambda: session(mlp(hidden=40 + odd)), "the weight 'w1' of float32.6, 41"),
        (lambda: session(mlp(activation="Relu" if odd else "Tanh")), "a Relu node"),
        (lambda: session(mlp(seed=odd), freeze=["w1"]), "the untrained 'w1'"),
        (lambda: session(optimizer=regrad.AdamW(eps=1e-8 + odd)), "optimizer settings"),
        (lambda: session(accumulate=1 + odd), "accumulate=2"),
        (lambda: session().fit(rows(9), epochs=1 + odd), "epochs=2"),
        (lambda: session().fit(rows(9), batch_size=2 + odd), "rows and batch_size=3"),
    ]:
        with pytest.raises(regrad.Error, match=f"rank 1 has {difference}"):
            make()
    with pytest.raises(regrad.Error, match=r"^rank 1: .*nothing"):
        session(train=["nothing" if odd else "w1"])
    return {}


@scenario()
def rank_0_alone_saves():
    many = session()
    many.step(own(rows(11)))
    if regrad.rank() == 0:
        many.save(FOLDER / "of_rank_0.onnx")
        many.save_checkpoint(FOLDER / "unaided")
    else:
        with pytest.raises(regrad.Error, match=r"of_rank_\d\.onnx', but rank 0 alone writes"):
            many.save(FOLDER / f"of_rank_{regrad.rank()}.onnx")
    with pytest.raises(regrad.Error, match=r"rank 1 is to write the log to .*log1"):
        many.fit(rows(8), log=FOLDER / f"log{regrad.rank()}")
    many.load_checkpoint(FOLDER / "unaided")
    many.save(FOLDER / "shared.onnx")
    assert_all_close(regrad.load(FOLDER / "shared.onnx").weights(), many.weights(), 0)
    assert [path.name for path in FOLDER.glob("of_rank_*")] == ["of_rank_0.onnx"]
    with pytest.raises(regrad.Error, match=r"^rank 0: cannot write"):
        many.save(FOLDER / "absent/model.onnx")
    return {}


@scenario(*EITHER)
def checkpoints_pass_between_one_process_and_many(**options):
    """Each is taken between two steps of one update."""
    settings = {"accumulate": 2, "average": regrad.Average(0.5)}
    many, one = both(**settings, **options)
    follow(many, one, batches(3))
    many.save_checkpoint(FOLDER / "many")
    one.save_checkpoint(FOLDER / f"one{regrad.rank()}")
    many, one = both(**settings, **options)
    many.load_checkpoint(FOLDER / "one0")
    one.load_checkpoint(FOLDER / "many")
    return follow(many, one, batches(3))


def main(names):
    report = {}
    for name in names:
        try:
            arrays = SCENARIOS[name]().values()
            report[name] = {
                "bits": hashlib.sha256(b"".join(a.tobytes() for a in arrays)).hexdigest()
            }
        except (Exception, pytest.fail.Exception):
            report[name] = {"error": traceback.format_exc()}
    (FOLDER / f"report{regrad.rank()}.json").write_text(json.dumps(report))


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    main(sys.argv[2:])
