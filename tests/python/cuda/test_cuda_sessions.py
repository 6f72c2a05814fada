"""Sessions on a GPU: state, graphs, tensors on the device, and failures.

See support/fake_gpu.py.
"""

import gc
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import regrad
from support import embeddings
from support.cuda_cases import batch, recurrent, trainer_on, with_gradients
from support.cuda_process import TANH, printed
from support.dlpack import inside
from support.fake_gpu import IS_REAL, LIBRARIES, environment
from support.graphs import assert_all_close, normal, parse
from support.op_case import case, fed, real
from support.paths import ROOT

pytestmark = pytest.mark.usefixtures("gpu")


def session_of(text=TANH, device="cuda", **weights):
    return regrad.InferenceSession(parse(text, **weights), device=device)


def assert_same_training(ours, oracle, steps=4, tolerance=1e-4):
    for step in range(steps):
        feed = batch(5 if step != 2 else 9, step)  # the arena grows under a captured graph
        assert_all_close(ours.step(feed), oracle.step(feed), tolerance)
    assert_all_close(ours.weights(), oracle.weights(), tolerance)
    assert_all_close(ours.run(batch()), oracle.run(batch()), tolerance)


# Training.


@pytest.mark.parametrize(
    ("device", "options"),
    [
        ("cuda", {}),
        ("cuda+generated", {"clip_norm": 0.5}),
        ("cuda", {"accumulate": 2, "optimizer": regrad.SGD(regrad.Cosine(0.1, 4), momentum=0.9)}),
    ],
)
def test_training_follows_the_reference(device, options):
    assert_same_training(trainer_on(device, **options), trainer_on("reference", **options), 6)


def test_a_forward_pass_keeps_its_activations_on_the_device(double):
    ours, oracle, feed, passes = trainer_on("cuda"), trainer_on("reference"), batch(), []
    [down] = double.counts(lambda: passes.append(ours.forward(feed)), "downloaded")
    assert down < passes[0].outputs["y"].nbytes + 200
    ours.forward(batch(9))
    given = {"y": normal(5, 3)}
    assert_all_close(passes[0].backward(given), oracle.forward(feed).backward(given), 1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_state_in_fewer_bits_follows_the_reference(precision):
    ours, oracle = (
        embeddings.trainer_of(regrad.Adam(0.1), device=device, optimizer_precision=precision)
        for device in ["cuda", "reference"]
    )
    for seed in range(3):
        given = {"table": normal(*embeddings.TABLE.shape, seed=seed)}
        ours.apply_gradients(given)
        oracle.apply_gradients(given)
    assert_all_close(ours.weights(), oracle.weights())


def test_a_table_is_updated_by_rows():
    ours, oracle = (
        embeddings.trainer_of(regrad.SparseAdam(0.1), device=device, clip_norm=0.05)
        for device in ["cuda", "reference"]
    )
    for seed in range(3):
        feed = embeddings.lookups(6, seed)
        assert_all_close(ours.step(feed), oracle.step(feed))
    assert "SumRowsLookedUp" in ours.report().patterns
    assert_all_close(ours.weights(), oracle.weights())


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision(precision):
    ours, oracle = (
        trainer_on(device, regrad.SGD(0.01), precision=precision)
        for device in ("cuda", "reference")
    )
    assert_same_training(ours, oracle, 2, 3e-2)


def test_the_host_sees_and_changes_the_state(tmp_path):
    ours, oracle = trainer_on("cuda"), trainer_on("reference")
    for trainer in (ours, oracle):
        trainer.step(batch())
        trainer.set_weights({"w": normal(36, 36, seed=1, scale=0.1), "shift": normal(4, seed=1)})
        trainer.lr = 0.05
    assert_same_training(ours, oracle, 2)

    ours.save_checkpoint(tmp_path / "checkpoint")
    ahead = [ours.step(batch())["loss"].item() for _ in range(2)]
    ours.load_checkpoint(tmp_path / "checkpoint")
    assert [ours.step(batch())["loss"].item() for _ in range(2)] == ahead
    resumed = trainer_on("cpu")
    resumed.load_checkpoint(tmp_path / "checkpoint")
    assert [resumed.step(batch())["loss"].item() for _ in range(2)] == pytest.approx(
        ahead, rel=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": np.full(5, 7)}, "label 7 .* is out of range"),
        ({"x": batch()["x"] * np.nan}, "finite"),
    ],
)
def test_a_step_that_fails_changes_nothing(change, message):
    ours, oracle = trainer_on("cuda"), trainer_on("reference")
    assert_same_training(ours, oracle, 2)
    with pytest.raises(regrad.Error, match=message):
        ours.step(batch() | change)
    assert_same_training(ours, oracle, 2)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_steady_step_is_graphs_and_moves_little_but_its_feed(double, accumulate):
    trainer, feed = trainer_on("cuda", accumulate=accumulate), batch()

    def update():
        for _ in range(accumulate):
            trainer.step(feed)

    update()
    update()
    names = ["launches", "products", "allocations", "graph launches", "uploaded", "downloaded"]
    *none, graphs, up, down = double.counts(update, *names)
    assert none == [0, 0, 0]
    assert graphs == {1: 2, 2: 5}[accumulate]
    assert up - accumulate * sum(x.nbytes for x in feed.values()) < 200
    assert down < 200


@pytest.mark.parametrize("optimizer", [regrad.Adam(0.1), regrad.SGD(0.1), regrad.Adagrad(0.1)])
def test_a_step_with_an_embedding_waits_once_and_still_checks_its_indices(double, optimizer):
    trainer, feed = embeddings.trainer_of(optimizer, device="cuda"), embeddings.lookups(6, 0)
    trainer.step(feed)
    assert double.counts(lambda: [trainer.step(feed) for _ in range(3)], "waits") == [3]
    before = trainer.weights()
    with pytest.raises(regrad.Error, match="index 60 is out of range"):
        trainer.step(feed | {"a": np.full_like(feed["a"], embeddings.ROWS)})
    assert_all_close(trainer.weights(), before, 0)


def test_a_graph_branches_and_gives_the_bits_of_one_stream(gpu):
    def train(**options):
        trainer = trainer_on("cuda", **options)
        for step in range(4):
            trainer.step(batch(seed=step))
        return trainer.weights(), trainer.report().arena_bytes

    expected, arena = train(profile=True)  # a profile is taken with no graph
    # Under a limit, memory is used again at once, and so steps wait for its last readers too.
    for options in ({}, {"memory_limit": arena - 1}):
        for name, weight in train(**options)[0].items():
            np.testing.assert_array_equal(weight, expected[name], name)
    if gpu:
        nodes, depth = gpu.counts(train, "graph nodes", "graph depth")
        assert 0 < depth < 0.7 * nodes


def test_a_recurrence_takes_as_many_launches_at_any_length(double):
    def launches(times):
        model, feed = with_gradients(recurrent("LSTM", times, 3, 7, direction="bidirectional"))
        session = regrad.InferenceSession(model, device="cuda")
        return double.counts(lambda: session.run(feed), "launches", "products")

    assert launches(30) == launches(4)


def test_a_new_batch_size_compiles_nothing(double):
    trainer = trainer_on("cuda")
    trainer.step(batch(5))
    assert double.counts(lambda: trainer.step(batch(7)), "modules") == [0]


def test_profiling_times_every_kernel():
    trainer = trainer_on("cuda", profile=True)
    for _ in range(3):
        trainer.step(batch())
    kernels = trainer.report().kernels
    assert {kernel.phase for kernel in kernels} == {"forward", "backward", "update"}
    assert min(kernel.seconds for kernel in kernels) > 0


def test_sessions_in_several_threads():
    def losses(_):
        trainer = trainer_on("cuda")
        return [float(trainer.step(batch(seed=step))["loss"]) for step in range(4)]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(losses, range(3))) == [losses(0)] * 3


def test_a_session_gives_everything_back(double):
    def train():
        trainer = trainer_on("cuda")
        for _ in range(3):
            trainer.step(batch())

    gc.collect()
    assert double.counts(train, "allocated", "objects") == [0, 0]


# The libraries.


def test_the_libraries_do_the_products_in_float32_unless_asked(double):
    def counts(device):
        names = ["products", "biases", "convolutions", "tf32"]
        return double.counts(lambda: trainer_on(device).step(batch()), *names)

    assert counts("cuda") == [6, 1, 2, 0]
    assert counts("cuda:1+tf32")[3] > 0
    assert counts("cuda+generated") == [0, 0, 0, 0]


@pytest.mark.filterwarnings("error:.*(slower kernel|CUDA graph):regrad.Warning")
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_the_libraries_take_a_whole_step(precision):
    """On a real GPU, the other tests would pass on the kernels that stand in."""
    trainer = trainer_on("cuda", precision=precision)
    losses = [trainer.step(batch())["loss"] for _ in range(8)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("setting", "value", "warnings"),
    [
        ("refuse", 1, ["cuBLASLt has no algorithm", "cuDNN has no algorithm"]),
        ("refuse", 2, ["cuBLASLt failed with status 15", "cuDNN failed with status"]),
        ("spoil captures", 1, ["CUDA graph could not be captured"]),
    ],
)
def test_what_a_library_refuses_is_done_another_way(double, recwarn, setting, value, warnings):
    double[setting] = value
    assert_same_training(trainer_on("cuda"), trainer_on("reference"))
    for part in warnings:
        assert sum(part in str(warning.message) for warning in recwarn) == 1


@pytest.mark.parametrize(
    ("capability", "version", "branches"),
    [(100, 120803, False), (110, 130201, False), (100, 130300, True), (120, 130100, True)],
)
def test_one_stream_where_cublas_errs_beside_other_kernels(
    double, tmp_path, capability, version, branches
):
    code = f"""
from support.cuda_cases import batch, trainer_on
double["dry"], double["capability"], double["cublas"] = 1, {capability}, {version}
trainer = trainer_on("cuda")
trainer.step(batch()), trainer.step(batch())
print(0 < double["graph depth"] < double["graph nodes"])"""
    assert printed(code, environment(tmp_path)) == f"{branches}\n"


def test_no_extra_overwrites_the_libraries_of_a_pytorch_unasked(double):
    """The packages of cuDNN and NCCL for the two versions of CUDA have the same paths."""
    extras = dict(
        re.findall(r"^(cuda\d*) = (\[.*?\])$", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    )
    found = {name: re.findall(r"(?:cudnn|nccl)-cu(\d+)", listed) for name, listed in extras.items()}
    assert found == {"cuda": [], "cuda12": ["12", "12"], "cuda13": ["13", "13"]}


# Running.


def test_host_calls_and_sizes_that_depend_on_data():
    text = """g (float[N] x, string[N] s) => (string[M] y, float[M] z) {
        t = Tanh(x) p = Greater(t, zero) kept = Compress(s, p) y = Concat<axis=0>(kept, s)
        u = Unique(t) z = Neg(u)
    }"""
    feed = {"x": np.float32([1, -2, 3, 1]), "s": np.array(["a", "b", "c", "d"], object)}
    results = session_of(text, zero=np.float32(0)).run(feed)
    assert results["y"].tolist() == list("acdabcd")
    np.testing.assert_allclose(results["z"], -np.tanh([-2, 1, 3]), 1e-6)


def test_a_feed_that_is_larger_than_the_pinned_memory():
    x = np.arange(70 * 2**18, dtype=np.float32)
    y = session_of("g (float[N] x) => (float[N] y) { y = Identity(x) }").run({"x": x})["y"]
    assert np.array_equal(y, x)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("Gather", real(3), fed([0, -4])), "index -4 is out of range for an axis of size 3"),
        (case("ScatterElements", real(3), fed([5]), real(1)), "index 5 is out of range"),
        (case("Div", fed([1, 2]), fed([1, 0])), "integer division by zero"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_a_fault_in_a_kernel_names_its_node(row, message):
    session = regrad.InferenceSession(row.model(), device="cuda")
    for _ in range(3):
        with pytest.raises(regrad.Error, match=f"{row.op} node with output 'y0': {message}"):
            session.run(row.feed())
    session.run(row.feed() | {"x1": np.ones_like(row.feed()["x1"])})


# Tensors on the GPU.


class View:
    """Another library's view of a vector on the GPU."""

    def __init__(self, tensor, first, size, step=1):
        self.tensor, self.first, self.size, self.step = tensor, first, size, step
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream):
        assert stream == 1
        capsule = self.tensor.__dlpack__()
        view = inside(capsule)
        view.byte_offset, view.shape[0], view.strides[0] = 4 * self.first, self.size, self.step
        return capsule


def test_tensors_go_out_and_in_with_no_copy(double):
    x, keeper, giver = normal(1000), session_of(device="cuda+dlpack"), session_of()
    first = keeper.run({"x": x})["y"]
    assert first.__dlpack_device__() == (2, 0)
    chain = [first]
    moved = double.counts(
        lambda: [chain.append(keeper.run({"x": chain[-1]})["y"]) for _ in range(6)],
        *("uploaded", "downloaded", "copied", "default stream waits"),
    )
    assert moved == [0, 0, 0, 6]
    keeper = None
    capsule = first.__dlpack__()
    held = np.frombuffer(double.read(inside(capsule).data, x.nbytes), np.float32)
    np.testing.assert_allclose(held, np.tanh(x), 1e-6)
    for _ in range(8):
        x = np.tanh(x)
    np.testing.assert_allclose(giver.run({"x": chain[-1]})["y"], x, 1e-5)


@pytest.mark.parametrize("count", [4, 5, 9])
def test_feeds_in_rotation_run_as_graphs(gpu, count):
    maker, session = session_of(device="cuda+dlpack"), session_of()
    feeds = [(x, maker.run({"x": x})["y"]) for x in (normal(100, seed=i) for i in range(count))]

    def rotate():
        for x, there in feeds:
            np.testing.assert_allclose(session.run({"x": there})["y"], np.tanh(np.tanh(x)), 1e-5)

    for _ in range(3):
        rotate()
    if gpu:
        copied = 0 if count <= 4 else 400 * count
        assert gpu.counts(rotate, "graph launches", "launches", "copied") == [count, 0, copied]


def test_results_at_ever_new_addresses_are_copied_out_of_a_graph(gpu):
    session, feeds = session_of(device="cuda+dlpack"), [normal(100, seed=i) for i in range(12)]
    results = [session.run({"x": x})["y"] for x in feeds]
    if gpu:
        assert gpu.counts(lambda: session.run({"x": feeds[0]}), "graph launches") == [1]
    reader = session_of()
    for x, y in zip(feeds, results, strict=True):
        np.testing.assert_allclose(reader.run({"x": y})["y"], np.tanh(np.tanh(x)), 1e-5)


def test_results_on_the_gpu_reuse_their_memory(double):
    session, x, held = session_of(device="cuda+dlpack"), normal(100), {}
    kept = session.run({"x": -x})["y"]

    def calls():
        for _ in range(12):
            held.update(session.run({"x": x}))

    calls()
    names = ["allocations", "context waits", "graph launches", "copied"]
    assert double.counts(calls, *names) == [0, 4, 12, 0]
    for y, expected in [(kept, -x), (held["y"], x)]:
        np.testing.assert_allclose(
            session_of().run({"x": y})["y"], np.tanh(np.tanh(expected)), 1e-5
        )


def test_idle_results_make_room(double):
    session, x = session_of(device="cuda+dlpack"), normal(100_000)
    session.run({"x": x})
    double["memory"] = double["allocated"] + 1000
    capsule = session.run({"x": x[999:]})["y"].__dlpack__()
    assert np.frombuffer(double.read(inside(capsule).data, 4), np.float32) == pytest.approx(
        np.tanh(x[999])
    )


def test_a_view_on_the_gpu_may_start_anywhere_but_must_be_dense():
    x, session = normal(5000), session_of()
    y = session_of(device="cuda+dlpack").run({"x": x})["y"]
    results = session.run({"x": View(y, 1, 4096)})
    np.testing.assert_allclose(results["y"], np.tanh(np.tanh(x[1:4097])), 1e-5)
    with pytest.raises(regrad.Error, match="'x' is on a GPU, and so must be contiguous"):
        session.run({"x": View(y, 0, 100, 2)})


def test_a_tensor_on_the_gpu_is_refused_where_the_host_would_read_it():
    y = session_of(device="cuda+dlpack").run({"x": normal(36)})["y"]
    with pytest.raises(regrad.Error, match=r"'x' is on GPU 0, but the session is not.*'cuda:0'"):
        session_of(device="cpu").run({"x": y})
    with pytest.raises(regrad.Error, match=r"is on GPU 0, but the CPU must read it"):
        trainer_on("cuda").set_weights({"b": y})


@pytest.mark.skipif(not IS_REAL, reason="needs PyTorch on a GPU")
def test_trading_tensors_with_pytorch():
    torch = pytest.importorskip("torch")
    session = session_of(device="cuda+dlpack")
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(4):
            x = torch.randn(1 << 24, device="cuda").cumsum(0).sin()
            torch.testing.assert_close(torch.from_dlpack(session.run({"x": x})["y"]), x.tanh())


# Failures.


@pytest.mark.parametrize("device", ["cuda:", "cuda:-1", "cuda:x", "cuda0", "cuda+fast", "cuda:99"])
def test_a_device_that_does_not_exist(device):
    with pytest.raises(regrad.Error, match="there is no device 'cuda"):
        session_of(device=device)


def test_too_little_memory_leaves_the_session_usable(double):
    ours, oracle = trainer_on("cuda"), trainer_on("reference")
    assert_same_training(ours, oracle, 2)
    double["memory"] = double["allocated"] + 100_000
    with pytest.raises(regrad.Error, match=r"out of memory on GPU 0: \d+ bytes .* memory_limit"):
        ours.step(batch(500))
    assert_same_training(ours, oracle, 2)


def test_a_use_after_fork(double, tmp_path):
    code = f"""
session = regrad.InferenceSession(graphs.parse({TANH!r}), device="cuda")
session.run({{"x": np.ones(3, np.float32)}})
if os.fork() == 0:
    try:
        session.run({{"x": np.ones(3, np.float32)}})
    except regrad.Error as error:
        del session
        print(error, run(), run("cpu"), sep="\\n", flush=True)
    os._exit(0)
os.wait()
print(run())"""
    old, new, on_cpu, in_parent = printed(code, environment(tmp_path)).splitlines()
    assert "fork" in old
    assert "'spawn'" in new
    assert on_cpu[:7] == in_parent[:7] == "[0.7615"


def test_what_is_missing_is_named(double, tmp_path):
    variables = environment(tmp_path, LIBRARIES[:2])
    (tmp_path / "lib" / LIBRARIES[2]).write_text("no library")
    code = """
for name, value in [("gpus", 0), ("version", 11080), ("capability", 52)]:
    before, double[name] = double[name], value
    print(run())
    double[name] = before
square = "g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"
for device in ("cuda", "cuda+generated"):
    print(str(run(device, square, np.ones((2, 2), np.float32))).replace("\\n", ""))"""
    expected = ["finds no GPU", "for CUDA 11.8, but 12.0", "capability 5.2",
                "cannot load libcublasLt.so.13", "[[2. 2.] [2. 2.]]"]  # fmt: skip
    for line, part in zip(printed(code, variables).splitlines(), expected, strict=True):
        assert part in line


def test_no_driver_and_no_cost_without_one(double):
    code = """
run("cpu")
maps = open("/proc/self/maps").read()
print([name for name in ("libcuda", "libnvrtc", "libcublas") if name in maps])
print(run())"""
    loaded, error = printed(code, {"REGRAD_CUDA_PATH": "", "CUDA_VISIBLE_DEVICES": ""}).splitlines()
    assert loaded == "[]"
    assert "libcuda.so.1 is not found; install the driver" in error or "finds no GPU" in error


def test_the_cache_serves_later_processes_mends_itself_and_is_bounded(double, tmp_path):
    variables, cache = environment(tmp_path), tmp_path / "cache"
    code = "print(run()[0].round(2), double['compilations'])"
    assert printed(code, variables) == "0.76 1\n"
    assert printed(code, variables) == "0.76 0\n"
    (first,) = cache.iterdir()
    bound = len(whole := first.read_bytes()) + 100
    first.write_bytes(whole[:-40] + whole[-39:])
    (cache / "notes.kernel").write_text("the user's own" * 1000)
    code += f"; run(text={TANH.replace('Tanh', 'Sin')!r})"
    assert printed(code, variables | {"REGRAD_CUDA_CACHE_BYTES": str(bound)}) == "0.76 1\n"
    assert len(list(cache.iterdir())) == 2
    assert not first.exists()
    assert (cache / "notes.kernel").exists()
