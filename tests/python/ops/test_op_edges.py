"""What the table of ops cannot show: special points, changing sizes, and invalid nodes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regrad
from support.graphs import floats, normal, parse
from support.op_case import case, fed, real
from support.op_tables.graphcore import CTC


def run(model, **feed):
    return regrad.InferenceSession(model, threads=1).run(feed)


def slope(matrix, *entries):
    """A mixed derivative of the determinant: it is linear in each entry, so steps are exact."""
    total = 0
    for steps in itertools.product((0, 1), repeat=len(entries)):
        moved = matrix.copy()
        for step, entry in zip(steps, entries, strict=True):
            moved[entry] += step
        total += (-1) ** (len(entries) - sum(steps)) * np.linalg.det(moved)
    return total


@pytest.mark.parametrize("rank", [0, 3, 4, 5])
def test_a_singular_matrix_has_its_determinants_derivatives(rank):
    random = np.random.default_rng(rank)
    x = random.integers(-2, 3, (5, rank)) @ random.integers(-2, 3, (rank, 5)).astype(float)
    first = regrad.grad(parse("g (double[5, 5] x) => (double y) { y = Det(x) }"), "y", ["x"])
    results = run(regrad.grad(first, "x.grad", {"x": "again"}), x=x)
    entries = list(np.ndindex(5, 5))
    assert_allclose(results["x.grad"].ravel(), [slope(x, e) for e in entries], atol=1e-8)
    expected = [sum(slope(x, e, other) for other in entries) for e in entries]
    assert_allclose(results["again"].ravel(), expected, atol=1e-8)


def test_a_running_product_has_a_gradient_at_zero():
    model = parse("g (float[N] x) => (float[N] y) { y = CumProd(x, axis) }", 26, axis=0)
    results = run(regrad.grad(model, "y", ["x"]), x=floats(2, 0, 3, 0))
    assert_array_equal(results["x.grad"], [1, 8, 0, 0])


def test_a_product_has_a_gradient_where_parts_of_it_overflow():
    model = parse("g (float[4, 2] x) => (float y) { y = ReduceProd<keepdims=0>(x) }")
    x = np.tile(floats(2**40, 2**-40), (4, 1))
    assert_array_equal(run(regrad.grad(model, "y", ["x"]), x=x)["x.grad"], 1 / x)


def test_one_session_follows_sizes_that_the_data_decides():
    model = parse(
        """g (float[N] x) => (float y) {
          positive = Greater(x, zero) kept = Compress(x, positive)
          distinct = Unique(kept) squares = Mul(distinct, distinct)
          y = ReduceSum<keepdims=0>(squares)
        }""",
        zero=np.float32(0),
    )
    session = regrad.InferenceSession(regrad.grad(model, "y", ["x"]), threads=1)
    for x, dx in [([3, -1, 3, 2], [6, 0, 0, 4]), ([-1, -2], [0, 0]), ([1, 2, 5], [2, 4, 10])]:
        assert_array_equal(session.run({"x": floats(*x)})["x.grad"], dx)


@pytest.mark.parametrize(
    ("node", "expected"), [("y = NonZero(ones)", [[0, 1, 2]]), ("y = Unique(ones)", [1])]
)
def test_sizes_may_follow_from_a_shape_alone(node, expected):
    """Old exports spell arange(N) with NonZero."""
    model = parse(
        f"""g (float[N] x) => (int64[] y) {{
          n = Shape(x) ones = ConstantOfShape<value = int64[1] {{1}}>(n) {node}
        }}"""
    )
    assert_array_equal(run(model, x=normal(3))["y"], expected)


def test_a_long_transform_matches_numpy():
    model = parse("g (float[1, N, 1] x) => (float[1, N, 2] y) { y = DFT(x) }")
    x = normal(1, 70_000, 1)
    y = run(model, x=x)["y"][0]
    assert_allclose(y[:, 0] + 1j * y[:, 1], np.fft.fft(x.ravel().astype(float)), atol=2e-3)


def test_multinomial_has_its_distribution():
    chances = floats(0.1, 0, 0.4, 0.2, 0.3)
    with np.errstate(divide="ignore"):
        row = case("Multinomial", fed([np.log(chances) + 5]), sample_size=50_000)
    counts = np.bincount(run(row.model(), **row.feed())["y0"][0], minlength=5)
    assert counts[1] == 0
    assert_allclose(counts / 50_000, chances, atol=0.01)


def test_ctc_also_gives_its_gradient_and_is_infinite_without_a_path():
    row = case("ai.graphcore.Ctc", *CTC, outputs=2, reduction="None", blank=1)
    results = run(regrad.grad(row.model(), "y0", ["x0"]), **row.feed())
    assert_array_equal(np.isinf(results["y0"]), [False] * 4 + [True])
    assert_allclose(results["y1"], results["x0.grad"])
    # Each frame that is heard emits exactly one class.
    assert_allclose(results["y1"].sum((0, 2)), [-5, -3, -4, 0, 0], rtol=1e-5)


def ctc(*changed):
    return case("ai.graphcore.Ctc", real(3, 1, 4), *map(fed, changed), reduction="Sum")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (case("NonMaxSuppression", real(1, 3, 4), real(1, 1, 2)), "'boxes' has shape"),
        (case("NonMaxSuppression", real(1, 2, 4), real(1, 1, 2), 1, 2.0), "not in \\[0, 1\\]"),
        (case("Det", real(2, 3)), "the input has shape"),
        (case("DFT", real(2, 4, 3)), "must have 1 or 2 elements"),
        (case("DFT", real(2, 4, 1), 0), "cannot have the length 0"),
        (case("STFT", real(1, 8, 1), 0, real(4)), "frame_step must be positive"),
        (case("GridSample", real(1, 1, 2, 2), real(1, 2, 2, 3)), "the grid has shape"),
        (case("RoiAlign", real(1, 1, 2, 2), real(1, 4), fed([1])), "batch index 1 is out of"),
        (case("Col2Im", real(1, 4, 5), [3, 3], [2, 2]), "the input has shape"),
        (case("Pad", real(3), [-3, -1]), "remove more than axis 0"),
        (case("ScatterND", real(2), [[0]], real(1), reduction="mean"), "needs opset 29"),
        (case("RegexFullMatch", fed(["a"], object), pattern="("), "not a regular expression"),
        (case("StringNormalizer", fed([b"\xff"], object), case_change_action="LOWER"), "not UTF-8"),
        (ctc([[4]], [3], [1]), "the label 4 is out of range"),
        (ctc([[1]], [4], [1]), "the input length 4 is out of range"),
        (ctc([[1]], [3], [2]), "the target length 2 is out of range"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_an_invalid_node_is_named_with_its_fault(row, message):
    with pytest.raises(regrad.Error, match=f"node with output 'y0': .*{message}"):
        run(row.model(), **row.feed())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.int8, np.int64])
@pytest.mark.parametrize(("axis", "k"), [(0, 2), (1, 5), (1, 290), (1, 700), (2, 1)])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_keeps_the_order_of_ties(dtype, axis, k, largest):
    x = np.round(normal(3, 700, 4, scale=5))  # with zeros of both signs
    if np.issubdtype(dtype, np.floating):
        x[:, 7::90], x[:, 8::300], x[:, 9::300] = np.nan, np.inf, -np.inf
    x = x.astype(dtype)
    ranks = np.nan_to_num(x.astype(float), nan=200, posinf=100, neginf=-100)
    order = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    model = case("TopK", fed(x), [k], outputs=2, axis=axis, largest=largest).model()
    for options in ({"threads": 3}, {"device": "reference"}):
        assert_array_equal(regrad.InferenceSession(model, **options).run({"x0": x})["y1"], order)


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_long_running_sums(dtype, axis):
    x = np.round(normal(3, 70, 300, scale=100)).astype(dtype)
    sums = np.flip(np.cumsum(np.flip(x, axis), axis), axis) - x
    model = case("CumSum", fed(x), axis, exclusive=1, reverse=1).model()
    assert_array_equal(regrad.InferenceSession(model, threads=3).run({"x0": x})["y0"], sums)


@pytest.mark.parametrize("count", [1, 131, 20_001])
def test_both_devices_draw_the_same_numbers(count):
    model = parse(f"g () => (float[] y) {{ y = RandomUniform<shape=[{count}], seed=5.0>() }}")
    ours, plain = (regrad.InferenceSession(model, device=d) for d in ("cpu", "reference"))
    for _ in range(2):
        assert_array_equal(ours.run({})["y"], plain.run({})["y"])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "row",
    [
        case("STFT", real(1, 6, 1), np.int64(2), None, np.int64(8)),
        case("com.microsoft.UnfoldTensor", real(6), size=8, step=4),
    ],
    ids=str,
)
def test_a_frame_longer_than_its_signal_is_refused(row, dynamic):
    with pytest.raises(regrad.Error, match=f"{row.op.split('.')[-1]} node.*(frame|window)"):
        run(row.model(dynamic=dynamic), **row.feed())
