"""The GPU's kernels and library calls against the reference device. See support/fake_gpu.py."""

import contextlib
import functools
import math
import re

import numpy as np
import pytest

import regrad
from support.cuda_cases import (
    CASTS,
    IS_WHOLE,
    LARGE,
    TABLE,
    assert_same_gradients,
    batch_norm,
    language_model,
    split_projection,
    with_gradients,
)
from support.fake_gpu import IS_REAL, written_kernels
from support.graphs import assert_close, floats, parse
from support.number_types import HALVES, assert_same
from support.nvrtc import BACK_END
from support.random_graphs.checks import Checks, run
from support.random_graphs.generator import generate
from support.random_graphs.verdicts import Unstable

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("ignore::regrad.Warning")]

PRODUCTS = [row for row in TABLE + LARGE if row.op in ("MatMul", "Gemm", "Conv", "ConvTranspose")]
REAL = [row for row in LARGE if row.real_inputs and row.op not in ("ReduceProd", "CumSum")]


def session_on(device, model):
    return regrad.InferenceSession(model, device=device, threads=None if IS_REAL else 1)


@functools.cache
def plan_all():
    """The double compiles all the kernels that it knows of at once, which is much quicker."""
    for row in [] if IS_REAL else TABLE + LARGE + CASTS:
        with contextlib.suppress(regrad.Error):  # the row's own test meets it again
            session_on("cuda", with_gradients(row)[0]).report()


def assert_agrees(row, device="cuda", dtype=np.float32, tolerance=2e-5):
    plan_all()
    model, feed = with_gradients(row, dtype)
    ours, oracle = session_on(device, model), session_on("reference", model)
    for _ in range(2):  # kernel by kernel, and then as a graph
        results = ours.run(feed)
        for name, expected in oracle.run(feed).items():
            if expected.dtype in HALVES:
                results[name], expected = (x.astype(np.float32) for x in (results[name], expected))
            assert_close(results[name], expected, tolerance)


@pytest.mark.parametrize("row", TABLE + LARGE, ids=str)
def test_results_and_gradients(row):
    assert_agrees(row)


@pytest.mark.parametrize("row", PRODUCTS, ids=str)
def test_products_without_the_libraries(row):
    assert_agrees(row, "cuda+generated")


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(np.float64, 1e-12), (HALVES[0], 4e-3), (HALVES[1], 3e-2)]
)
@pytest.mark.parametrize("row", REAL if IS_WHOLE else REAL[::6], ids=str)
def test_other_floating_types(row, dtype, tolerance):
    assert_agrees(type(row)(**vars(row) | {"opset": 23}), "cuda", dtype, tolerance)


def test_each_tensor_may_be_an_allocation_of_its_own(double, monkeypatch):
    """There the double, like a sanitizer, sees an access that passes the end of a tensor."""
    [shared] = double.counts(lambda: assert_agrees(LARGE[-8]), "allocations")
    monkeypatch.setenv("REGRAD_CUDA_SEPARATE", "1")
    assert double.counts(lambda: assert_agrees(LARGE[-8]), "allocations")[0] > shared + 10
    for row in LARGE if IS_WHOLE else LARGE[::5]:
        assert_agrees(row)


def test_powers_and_error_functions_of_integers_are_exact():
    """The GPU's functions may be off in their last places, and the double's always are."""
    cases = [(3, 1, 3), (3, 2, 9), (-7, 3, -343), (10, 15, 10**15), (2, 62, 2**62), (49, 0.5, 7),
             (81, 0.75, 27), (-1, -3, -1), (-1, 1e300, 1), (2, -1, 0), (0, 2, 0), (5, 0, 1),
             (2, 0.5, 1), (10, 2.5, 316)]  # fmt: skip
    base, exponent, power = map(np.array, zip(*cases, strict=True))
    text = """g (int64[N] a, double[N] b, float[4] x, float[4] n) => (int64[N] y, int64[N] e,
        float[4] z) { y = Pow(a, b) e = Erf(a) z = Pow(x, n) }"""
    feed = {"a": base, "b": exponent, "x": floats(2, 10, 2, -0.0), "n": floats(10, 3, -3, 3)}
    results = session_on("cuda", parse(text, 12)).run(feed)
    assert results["y"].tolist() == power.tolist()
    assert results["e"].tolist() == [int(math.erf(a)) for a in base]
    assert results["z"].tobytes() == floats(1024, 1000, 0.125, -0.0).tobytes()


def test_every_scalar_function_compiles_in_a_fused_kernel(double):
    unary = """Neg Abs Sign Floor Ceil Round Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh
        Asinh Atanh Erf Sigmoid Relu IsNaN IsInf ai.graphcore.Expm1 ai.graphcore.Log1p
        ai.graphcore.Swish"""
    binary = "Add Sub Mul Div Pow Min Max Mod<fmod=1> Equal Less LessOrEqual ai.graphcore.Atan2"
    whole = """Mod BitwiseAnd BitwiseOr BitwiseXor BitShift<direction="LEFT">
        BitShift<direction="RIGHT">"""
    calls = [f"{op}(x)" for op in unary.split()] + [f"{op}(x, w)" for op in binary.split()]
    calls += [f"{op}(i, j)" for op in whole.split()]
    calls += ["Acosh(w)", "BitwiseNot(i)", "Clip(x, low, high)", "Where(b, x, w)", "Cast<to=1>(i)"]
    nodes = " ".join(f"y{k} = {call}" for k, call in enumerate(calls))
    graph = f"""g (float[4] x, float[4] w, uint32[4] i, uint32[4] j, bool[4] b) => (float[4] y) {{
        {nodes} y = Gelu(x) }}"""
    model = parse(graph, 20, low=np.float32(0.2), high=np.float32(0.7))
    for k in range(len(calls)):
        model.graph.output.add(name=f"y{k}")
    model = regrad.grad(model, of="y", wrt=["x"])
    x, i = np.float32([0.1, 0.4, 0.6, 0.9]), np.uint32([1, 2, 5, 9])
    feed = {"x": x, "w": x + 1, "i": i, "j": i[::-1].copy(), "b": x > 0.5}
    results = session_on("cuda", model).run(feed)
    for name, expected in session_on("reference", model).run(feed).items():
        assert_close(results[name], expected, 2e-5)

    table = (BACK_END.parents[1] / "ops/scalar_table.cpp").read_text()
    functions = set(re.findall(r'S::\w+,\s+"(\w+)"', table))
    assert len(functions) > 50
    assert functions <= set(re.findall(r"\bop_(\w+)\(", "".join(written_kernels())))


def test_a_variance_keeps_its_digits_beside_a_large_mean():
    row = batch_norm(700, 3, low=1e6)
    feed = row.feed()
    variance = session_on("cuda", row.model()).run(feed)["y2"]
    expected = 0.9 * feed["x4"] + 0.1 * feed["x0"].astype(np.float64).var(axis=0)
    np.testing.assert_allclose(variance, expected, 1e-6)


def test_what_lies_between_16_bit_products_stays_narrow():
    (ours, feed), (oracle, _) = split_projection("cuda"), split_projection("reference")
    assert_same_gradients(ours, oracle, feed)
    applied = {"UnflattenProduct", "SliceBeforeWidening", "NarrowBeforeConcat", "DropWidening"}
    assert applied <= ours.report().patterns.keys()
    assert "float32[2, 5, 24]" not in ours.report().graph


def test_16_bit_products_are_padded_and_their_logits_stay_narrow():
    (ours, feed), (oracle, _) = language_model("cuda"), language_model("reference")
    assert_same_gradients(ours, oracle, feed)
    assert ours.step(feed)["loss"] == pytest.approx(oracle.step(feed)["loss"], rel=1e-3)
    report = ours.report()
    assert (report.patterns["PadProduct"], report.patterns["NarrowLogits"]) == (6, 2)
    assert "float32[2, 40, 77]" not in report.graph
    assert not re.search(r"= pad\(.* : bfloat16\[(2, 40|80), 80\]", report.graph)


@pytest.mark.parametrize("row", CASTS, ids=lambda row: f"{row.feed()['x0'].dtype}-{row.attributes}")
def test_casts_have_the_same_bits(row):
    plan_all()
    ours, oracle = (session_on(d, row.model()).run(row.feed())["y0"] for d in ("cuda", "reference"))
    with np.errstate(invalid="ignore"):
        assert_same(ours, oracle)


@pytest.mark.parametrize("seed", range(150 if IS_WHOLE else 3))
def test_random_graph(seed):
    """Results and gradients, against the reference device in float64."""
    graph = generate(seed)
    if graph.is_large and not IS_REAL:
        pytest.skip("too slow on the double")
    checks = Checks(graph)
    device = "cuda+generated" if seed % 4 == 2 else "cuda"
    got = run(checks.derived, graph.feed(), device, checks.level, anchors=graph.anchors)
    try:
        checks.compare(got, checks.exact, got, device)
    except Unstable:
        pytest.skip("rounding the inputs moves the results as much")
