"""Attention through cuDNN's fused kernels, against the CPU. See support/fake_gpu.py."""

import re

import numpy as np
import pytest

import regrad
from support.cuda_cases import MASKS, assert_same_gradients, attention, transformer
from support.cuda_process import printed
from support.fake_gpu import environment
from support.graphs import assert_close, normal, parse
from support.number_types import HALVES

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error::regrad.Warning")]

HALF, BFLOAT = HALVES


def checked(model, feed):
    """The graph that ran, kernel by kernel and then captured."""
    ours, oracle = (regrad.InferenceSession(model, device=d, threads=1) for d in ("cuda", "cpu"))
    for _ in range(2):
        results = ours.run(feed)
        for name, expected in oracle.run(feed).items():
            tolerance = 4e-3 if expected.dtype == HALF else 3e-2
            assert_close(np.float32(results[name]), np.float32(expected), tolerance)
    return ours.report().graph


def kernels_in(graph):
    """Whether each is a gradient, has a stored mask, and is causal."""
    found = re.findall(r"= tiled_attention(_grad)?\((?:%\d+, ){3}(%?).* causal=(\d)", graph)
    return [(bool(grad), bool(mask), causal == "1") for grad, mask, causal in found]


@pytest.mark.parametrize("length", [128, 77])
@pytest.mark.parametrize("mask", MASKS)
def test_a_causal_mask_is_a_rule_and_the_forward_kernel_runs_once(mask, length):
    graph = checked(*attention(mask, HALF, length, length))
    is_stored = mask not in ("positions", "triangle", "finite") and (mask, length) != ("none", 128)
    assert kernels_in(graph) == [(grad, is_stored, MASKS[mask][1]) for grad in (False, True)]


@pytest.mark.parametrize("mask_shape", [(), (2, 2)])
def test_a_mask_may_be_shared_or_be_each_heads_own(mask_shape):
    assert len(kernels_in(checked(*attention("any", BFLOAT, 64, 130, mask_shape=mask_shape)))) == 2


def test_a_triangle_over_more_keys_than_queries_is_stored():
    graph = checked(*attention("positions", HALF, 70, 140))
    assert kernels_in(graph) == [(False, True, False), (True, True, False)]


def test_a_long_causal_mask_is_never_made(double):
    double["dry"] = 1
    session = regrad.InferenceSession(attention("positions", BFLOAT, 1000, 1000)[0], device="cuda")
    assert not re.search(r"10(00|24), 10(00|24)\]", session.report().graph)


@pytest.mark.parametrize(
    ("mask", "length", "ratio"),
    [("positions", 128, 0.1), ("padding", 67, 0.5), ("none", 64, "fed")],
)
def test_dropout_drops_the_weights_that_the_cpu_does(mask, length, ratio):
    graph = checked(*attention(mask, HALF, length, length, dropout=ratio))
    assert len(kernels_in(graph)) == 2
    assert "random(" not in graph


def test_onnx_attention_with_grouped_heads():
    text = """g (float16[1, 4, 80, 8] q, float16[1, 2, 80, 8] k, float16[1, 2, 80, 8] v)
        => (float16[1, 4, 80, 8] y) { y = Attention<is_causal=1>(q, k, v) }"""
    shapes = {"q": 4, "k": 2, "v": 2, "y.grad": 4}
    feed = {n: np.float16(normal(1, heads, 80, 8, seed=ord(n[0]))) for n, heads in shapes.items()}
    graph = checked(regrad.vjp(parse(text, 23), ["y"], list("qkv")), feed)
    assert kernels_in(graph) == [(False, False, True), (True, False, True)]


@pytest.mark.parametrize("length", [64, 128])
def test_a_transformer_trains_on_the_slices_of_one_projection(length):
    (ours, feed), (oracle, _) = (transformer(d, 1, length) for d in ("cuda", "reference"))
    assert_same_gradients(ours, oracle, feed, 3e-2)
    report = ours.report()
    assert kernels_in(report.graph) == [(False, False, True), (True, False, True)]
    assert report.patterns["ScaleInAttention"] == 1


def test_the_gradient_of_long_attention_takes_linear_memory(double):
    def arena(length):
        nodes = "y = Attention<is_causal=1>(x, x, x)"
        model = parse(f"g (float16[1, 8, {length}, 8] x) => (float16[] y) {{ {nodes} }}", 23)
        session = regrad.InferenceSession(regrad.vjp(model, ["y"], ["x"]), device="cuda")
        return session.report().arena_bytes

    assert arena(4096) > 8 * 4096**2 * 2  # the most that it stores to repeat its results
    assert arena(16384) < 2.1 * arena(8192) < 32 << 20


def test_the_gradient_that_stores_no_square(double, tmp_path):
    """As on a GPU with tensor memory, where no size stores one."""
    code = """
from support.cuda_cases import attention
double["capability"] = 100
model, feed = attention("padded causal", np.float16)
ours, oracle = (regrad.InferenceSession(model, device=device) for device in ("cuda", "cpu"))
graphs.assert_all_close(ours.run(feed), oracle.run(feed), 4e-3)
print(double["attentions"], b" 0:14:21 " in double.library.fake_descriptors())"""
    assert printed(code, environment(tmp_path)) == "2 True\n"  # it ends in an identity


@pytest.mark.parametrize(
    ("setting", "value", "width", "reason"),
    [
        ("refuse", 1, 16, "of these sizes"),
        ("cudnn", 91001, 16, "before its version 9.10.2"),
        ("refuse", 0, 12, "whose head size, 12,"),
    ],
)
def test_attention_that_cudnn_refuses_is_expanded_with_a_warning(
    double, setting, value, width, reason
):
    double["dry"], double[setting] = 1, value
    model, feed = attention("none", HALF, width=width)
    session = regrad.InferenceSession(model, device="cuda")
    with pytest.warns(regrad.Warning) as caught:
        session.run(feed)
    assert sum(reason in str(warning.message) for warning in caught) == 1
    assert "softmax_grad" in session.report().graph


@pytest.mark.parametrize(("mask", "ratio"), [("padded causal", 0.2), ("none", None)])
def test_plain_kernels_stand_in_when_a_call_to_cudnn_fails(double, mask, ratio):
    double["refuse"] = 2
    with pytest.warns(regrad.Warning, match="cuDNN failed with status 3000"):
        assert len(kernels_in(checked(*attention(mask, HALF, width=8, dropout=ratio)))) == 2
