"""The maps of ai.onnx.ml, the gradients of its models, and invalid ones."""

from dataclasses import replace

import numpy as np
import onnx.parser
import pytest
from numpy.testing import assert_array_equal

import regrad
from support.graphs import normal, parse_importing
from support.op_case import fed, real
from support.op_tables.machine_learning import (
    COUPLED,
    DIFFERENTIABLE,
    THREE_WAYS,
    X,
    ml,
    numbers,
    trees,
)
from support.sessions import run


def parse(given, made, node):
    graph = f"g ({given} x) => ({made} y) {{ y = ai.onnx.ml.{node}(x) }}"
    return parse_importing(["ai.onnx.ml"], graph)


@pytest.mark.parametrize(("kind", "labels"), [("string", ["b", "a"]), ("int64", [7, 3])])
@pytest.mark.parametrize("rows", [0, 3])
def test_zip_map_gives_a_dict_for_each_row(kind, labels, rows):
    node = f"ZipMap<classlabels_{kind}s = {labels}>".replace("'", '"')
    x = normal(rows, 2)
    maps = run(parse("float[N, 2]", f"seq(map({kind}, float))", node), x=x)["y"]
    assert maps == [dict(zip(labels, row, strict=True)) for row in x.tolist()]


@pytest.mark.parametrize(
    ("given", "made", "node", "x", "expected"),
    [
        ("string, float", "float", 'DictVectorizer<string_vocabulary = ["a", "b", "c"]>',
         {"c": 2.0, "z": 5, "a": 1}, [1, 0, 2]),
        ("string, double", "double", 'DictVectorizer<string_vocabulary = ["a"]>', {}, [0]),
        ("int64, string", "string", "DictVectorizer<int64_vocabulary = [4, 2]>",
         {2: "x"}, ["", "x"]),
        ("int64, float", "float", "CastMap", {5: 1.5, 2: 3.0}, [3, 1.5]),
        ("int64, string", "int64",
         'CastMap<cast_to = "TO_INT64", map_form = "SPARSE", max_map = 4>',
         {2: "7", 0: "-1", 9: "3"}, [-1, 0, 7, 0]),
    ],
)  # fmt: skip
def test_a_map_becomes_a_row(given, made, node, x, expected):
    assert_array_equal(run(parse(f"map({given})", f"{made}[1, N]", node), x=x)["y"], [expected])


def coupled_exactly(model, feed):
    """The pairwise coupling of Wu, Lin and Weng, solved with its Lagrange multiplier."""
    fit = COUPLED.attributes
    plain = {name: value for name, value in fit.items() if not name.startswith("prob_")}
    margins = run(replace(COUPLED, attributes=plain).model(np.float64), **feed)["y1"]
    r = np.zeros((len(margins), 3, 3))
    i, j = np.triu_indices(3, 1)
    r[:, i, j] = 1 / (1 + np.exp(margins * fit["prob_a"] + fit["prob_b"]))
    r[:, j, i] = 1 - r[:, i, j]
    system = np.ones((len(r), 4, 4))
    system[:, :3, :3] = np.eye(3) * (r**2).sum(1, keepdims=True) - r * r.transpose(0, 2, 1)
    system[:, 3, 3] = 0
    return np.linalg.solve(system, [0, 0, 0, 1])[:, :3]


@pytest.mark.parametrize("row", [*DIFFERENTIABLE, COUPLED], ids=str)
def test_gradients_reach_the_features(row):
    """The first column of the scores, against central differences of float32 results."""
    model, scores = row.model(np.float64), row.output_names[-1]
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(0), "first"))
    model.graph.node.append(onnx.helper.make_node("Gather", [scores, "first"], ["z"], axis=1))
    feed = row.feed(np.float64)
    direction = np.random.default_rng(1).normal(size=feed["x0"].shape)

    def total(distance):
        moved = {**feed, "x0": feed["x0"] + distance * direction}
        y = coupled_exactly(model, moved) if row is COUPLED else run(model, **moved)[scores]
        return y[:, 0].sum(dtype=float)

    gradient = run(regrad.grad(model, "z", ["x0"]), **feed)["x0.grad"]
    expected = (total(1e-3) - total(-1e-3)) / 2e-3
    assert abs(expected) > 1e-2
    assert (gradient * direction).sum() == pytest.approx(expected, rel=2e-3, abs=5e-4)


def forest(x=X, **changed):
    attributes = {"n_targets": 3, **trees("target", THREE_WAYS, numbers(7)), **changed}
    return ml("TreeEnsembleRegressor", x, **attributes)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (forest(real(2, 2)), "tests feature 2, but the input has 2"),
        (forest(nodes_truenodeids=[1, 0, 0, 0, 0] * 2 + [0]), "has a cycle"),
        (forest(nodes_truenodeids=[9] * 11), "tree 0 has no node 9"),
        (forest(nodes_values=[1.0]), "'nodes_values' must have 11 elements"),
        (forest(n_targets=2), "votes for target 2 of 2"),
        (ml("LinearRegressor", X, coefficients=numbers(4)), r"has shape \[12, 3\], but \[12, 4\]"),
        (ml("Scaler", X, scale=numbers(2)), "'scale' has shape"),
        (ml("OneHotEncoder", fed([5]), cats_int64s=[1], zeros=0), "unknown category"),
        (ml("CategoryMapper", fed([5]), cats_int64s=[1, 2], cats_strings=["a"]), "2 keys for 1"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_an_invalid_model_is_named_with_its_fault(row, message):
    with pytest.raises(regrad.Error, match=f"node with output 'y0': .*{message}"):
        run(row.model(), **row.feed())
