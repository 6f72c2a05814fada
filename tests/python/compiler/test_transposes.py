"""Moving transposes through a graph ends, and changes no result."""

import pytest

import regrad
from support.graphs import assert_all_close, normal, parse, run_onnxruntime


@pytest.mark.parametrize("other", [(2, 3, 1), (2, 1, 4), (2, 3, 4)])
def test_transposes_of_broadcasts_come_to_rest(other):
    graph = f"""g (float[3, 2, 1] a, float{list(other)} b) => (float[?, ?, ?] y) {{
      t = Transpose <perm = [1, 0, 2]> (a)
      p = Expand(t, shape)
      q = Expand(b, shape)
      y = Concat <axis = 2> (p, q) }}"""
    model, feed = parse(graph, shape=[2, 3, 4]), {"a": normal(3, 2, 1), "b": normal(*other, seed=1)}
    assert_all_close(regrad.InferenceSession(model).run(feed), run_onnxruntime(model, feed))
