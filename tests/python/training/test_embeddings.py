"""Updates of only the rows that were looked up, against NumPy and against the dense update."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.embeddings import (
    BY_ROWS,
    ROWS,
    TABLE,
    W,
    adam,
    gradients,
    lookup,
    lookups,
    sparse_adam,
    trainer_of,
)
from support.graphs import assert_all_close, normal, parse
from support.sessions import each_device

SUM = "SumRowsLookedUp"
EXACT = [regrad.SGD(0.1), regrad.Adagrad(0.1, lr_decay=0.1, initial_accumulator_value=0.2)]
# The last has so many ids that a pass over the whole table is chosen.
COUNTS = [6, 1, 9, 6, ROWS]


@each_device
@pytest.mark.parametrize("optimizer", EXACT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16])
def test_rows_have_the_bits_of_the_dense_update(device, optimizer, dtype):
    ours, dense = (trainer_of(optimizer, dtype, device=device) for _ in range(2))
    for seed, count in enumerate(COUNTS):
        feed = lookups(count, seed, dtype)
        ours.step(feed)
        assert (SUM in ours.report().patterns) == (count < ROWS)
        dense.apply_gradients(dense.gradients(feed))
        assert_all_close(
            *({k: v.astype("d") for k, v in t.weights().items()} for t in (ours, dense)), 0
        )
    assert np.any(ours.weights()["table"] != TABLE.astype(dtype))


@each_device
@pytest.mark.parametrize(
    "options",
    [
        {"clip_norm": 0.05},
        {"average": regrad.Average(0.5)},
        {"precision": "float16"},
        {"patterns": regrad.Patterns("minimal")},
        {"anchors": [regrad.Grad("table")]},
        {"groups": [regrad.WeightGroup("w", optimizer=regrad.AdamW())], "clip_norm": 0.05},
    ],
)
def test_rows_follow_the_dense_update_under_other_options(device, options):
    ours, dense = (trainer_of(regrad.Adagrad(0.1), device=device, **options) for _ in range(2))
    for seed, count in enumerate(COUNTS):
        ours.step(lookups(count, seed))
        assert (SUM in ours.report().patterns) == (count < ROWS and "patterns" not in options)
        dense.apply_gradients(dense.gradients(lookups(count, seed)))
    assert_all_close(ours.model().weights(), dense.model().weights(), 1e-6)


@pytest.mark.parametrize(
    "optimizer",
    [
        regrad.SGD(0.1, momentum=0.5),
        regrad.SGD(0.1, weight_decay=0.1),
        regrad.Adagrad(0.1, weight_decay=0.1),
        regrad.Adam(0.1),
    ],
)
def test_other_optimizers_move_rows_that_were_not_looked_up(optimizer):
    trainer = trainer_of(optimizer)
    trainer.step(lookup([3]))
    before = trainer.weights()["table"]
    trainer.step(lookup([4]))
    assert np.all(trainer.weights()["table"][3] != before[3])


@each_device
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
@pytest.mark.parametrize("clip_norm", [None, 0.05])
@pytest.mark.parametrize("accumulate", [1, 2])
def test_sparse_adam_follows_its_formula(device, dtype, tolerance, clip_norm, accumulate):
    settings = {"betas": (0.6, 0.8), "eps": 0.01}
    options = {"device": device, "clip_norm": clip_norm, "accumulate": accumulate}
    trainer = trainer_of(regrad.SparseAdam(0.1, **settings), dtype, **options)
    table, w, of_table, of_w = TABLE.astype("d"), W.astype("d"), {}, {}
    for step, count in enumerate([*COUNTS, 4]):
        feeds = [lookups(count, 2 * step + i, dtype) for i in range(accumulate)]
        for feed in feeds:
            trainer.step(feed)
        feed = {name: np.concatenate([f[name] for f in feeds]) for name in feeds[0]}
        g, h = gradients(table, w, feed)
        factor = min(1, (clip_norm or np.inf) / (np.sqrt((g * g).sum() + (h * h).sum()) + 1e-6))
        read = np.concatenate([feed["a"], feed["b"].ravel()])
        table = sparse_adam(table, factor * g, read, of_table, step, 0.1, **settings)
        w = adam(w, factor * h, of_w, step, 0.1, **settings)
        assert_all_close(trainer.weights(), {"table": table, "w": w}, tolerance)


@pytest.mark.parametrize("accumulate", [1, 2])
@pytest.mark.parametrize("count", [1, ROWS])
def test_sparse_adam_moves_a_row_that_is_looked_up_with_no_gradient(accumulate, count):
    trainer = trainer_of(regrad.SparseAdam(0.1), accumulate=accumulate)
    for feed in [lookup([3, 4])] * accumulate:
        trainer.step(feed)
    before = trainer.weights()["table"]
    for feed in [lookup([3, 5] * count) | {"gate": np.zeros((2 * count, 1), "f")}] * accumulate:
        trainer.step(feed)
    assert np.flatnonzero((trainer.weights()["table"] != before).any(1)).tolist() == [3]


def test_sparse_adam_takes_the_rows_of_a_given_gradient_that_are_not_zero():
    trainer, table, state = trainer_of(regrad.SparseAdam(0.1)), TABLE, {}
    for step, read in enumerate([[1, 2], [2, 7], [1]]):
        g = np.zeros_like(TABLE)
        g[read, 1:] = normal(len(read), 4, seed=step)
        trainer.apply_gradients({"table": g})
        table = sparse_adam(table, g, read, state, step, 0.1)
    assert_all_close(trainer.weights(), {"table": table, "w": W})


@pytest.mark.parametrize(
    "nodes",
    [
        "r = Gather(table, ids) t = Transpose(table) y = MatMul(r, t)",
        "y = Gather<axis=1>(table, ids)",
    ],
)
def test_a_weight_that_is_read_in_another_way_is_updated_whole(nodes):
    model = parse(f"g (int64[N] ids) => (float[A, B] y) {{ {nodes} }}", table=TABLE)
    with pytest.warns(regrad.Warning, match="no table .* Adam updates all rows of 'table'"):
        sparse = regrad.TrainingSession(model, "y", regrad.SparseAdam(0.1))
    dense = regrad.TrainingSession(model, "y", regrad.Adam(0.1))
    sgd = regrad.TrainingSession(model, "y", regrad.SGD(0.1))
    for ids in [[1, 2], [3, 3]]:
        feed = {"ids": np.array(ids)}
        want = {"table": sgd.weights()["table"] - 0.1 * sgd.gradients(feed)["table"]}
        for trainer in [sparse, dense, sgd]:
            trainer.step(feed)
        assert_all_close(sgd.weights(), want, 1e-6)
    assert_all_close(sparse.weights(), dense.weights(), 0)


@pytest.mark.parametrize("shape", [(ROWS,), (ROWS, 1), (ROWS, 2, 3)])
@pytest.mark.parametrize("ids", [[], [5], [5, -1, 5, ROWS - 1]])
def test_tables_of_any_rank_and_any_number_of_ids(shape, ids):
    graph = "g (int64[N] ids) => (float y) { r = Gather(table, ids) y = ReduceSum<keepdims=0>(r) }"
    table, g, ids = normal(*shape), np.zeros(shape), np.array(ids, np.int64)
    model = parse(graph, table=table)
    trainer = regrad.TrainingSession(model, "y", regrad.SparseAdam(0.1, eps=1), train="table")
    trainer.step({"ids": ids})
    np.add.at(g, ids, 1)
    assert_all_close(trainer.weights(), {"table": sparse_adam(table, g, ids, {}, 0, 0.1, eps=1)})


@pytest.mark.parametrize("optimizer", BY_ROWS)
@pytest.mark.parametrize(
    ("dtype", "options"),
    [(np.float32, {}), (np.float32, {"clip_norm": 1}), (np.float64, {}), (np.float16, {})],
)
def test_a_step_holds_nothing_as_large_as_a_column_of_the_table(optimizer, dtype, options):
    table = normal(50_000, 5).astype(dtype)
    trainer = trainer_of(optimizer, dtype, table=table, **options)
    trainer.step(lookups(6, 0, dtype))
    assert trainer.report().arena_bytes < len(table)
    assert ("GatherBeforeCast" in trainer.report().patterns) == (dtype == np.float16)


@each_device
@pytest.mark.parametrize("optimizer", BY_ROWS)
def test_a_step_that_fails_changes_nothing(device, optimizer):
    ours, other = (trainer_of(optimizer, device=device) for _ in range(2))
    with pytest.raises(regrad.Error, match=f"index {ROWS} is out of range"):
        ours.step(lookup([3, ROWS]))
    with pytest.raises(regrad.Error, match="not finite"):
        ours.step(lookup([3, 4]) | {"gate": np.array([[1], [np.nan]], "f")})
    for trainer in [ours, other]:
        trainer.step(lookup([3, 5]))
    assert_all_close(ours.weights(), other.weights(), 0)


def test_a_row_whose_sum_overflows_is_refused():
    graph = "g (int64[N] ids, float s) => (float[N, 5] y) { r = Gather(table, ids) y = Mul(r, s) }"
    model = parse(graph, table=np.zeros((ROWS, 5), "f"))
    loss = regrad.L1("y", reduction="sum")
    trainer = regrad.TrainingSession(model, loss, regrad.SGD(0.1), train="table")
    feed = {"ids": np.array([1, 1]), "s": np.array(3e38, "f"), "target": np.ones((2, 5), "f")}
    with pytest.raises(regrad.Error, match="the gradient for 'table' is not finite"):
        trainer.step(feed)
    assert_array_equal(trainer.weights()["table"], 0)


def test_sparse_adam_has_the_same_bits_on_any_threads_and_after_resuming(tmp_path):
    def new(threads):
        return trainer_of(regrad.SparseAdam(), table=normal(200_000, 5), threads=threads)

    one, many = new(1), new(3)
    for seed in range(3):
        feed = lookups(20_000, seed, rows=200_000)
        one.step(feed)
        many.step(feed)
        many.save_checkpoint(tmp_path / "run")
        many = new(3)
        many.load_checkpoint(tmp_path / "run")
    assert_all_close(many.weights(), one.weights(), 0)


def test_sparse_adam_has_no_weight_decay():
    with pytest.raises(regrad.Error, match="SparseAdam has no weight_decay"):
        trainer_of(regrad.SparseAdam(), groups=[regrad.WeightGroup("w", weight_decay=0.1)])
