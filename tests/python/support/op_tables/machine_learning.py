"""ai.onnx.ml, and the optimizers of ai.onnx.preview.training."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from support.op_case import Case, Fed, case, fed, onnx_reference, onnx_runtime, positive, real


@dataclass(frozen=True)
class MlCase(Case):
    """Its opset is that of ai.onnx.ml."""

    def model(self, dtype=np.float32, dynamic=False):
        model = super().model(dtype, dynamic)
        del model.opset_import[:]
        for domain, version in {"": 21, "ai.onnx.ml": self.opset}.items():
            model.opset_import.append(helper.make_opsetid(domain, version))
        return model


def ml(op, *inputs, opset=1, outputs=1, oracle=onnx_runtime, **attributes):
    """Results are float32, too coarse for the table's finite differences."""
    return MlCase(f"ai.onnx.ml.{op}", inputs, attributes, opset, outputs, oracle, smooth=False)


def numbers(count, low=-1.0):
    return np.random.default_rng(count).uniform(low, 1, count).tolist()


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


def trees(votes, ids, weights):
    """Two trees of depth 2 and one that is only a leaf, with a vote at each of their 7 leaves."""
    modes = "BRANCH_LEQ LEAF BRANCH_GT LEAF LEAF BRANCH_GTE LEAF BRANCH_LT LEAF LEAF LEAF"
    return {
        "nodes_treeids": [0] * 5 + [4] * 5 + [7],
        "nodes_nodeids": [0, 1, 2, 3, 4] * 2 + [0],
        "nodes_featureids": [0, 0, 2, 0, 0, 1, 0, 0, 0, 0, 0],
        "nodes_modes": modes.split(),
        "nodes_values": numbers(11),
        "nodes_truenodeids": [1, 0, 3, 0, 0] * 2 + [0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0] * 2 + [0],
        "nodes_missing_value_tracks_true": [1] + [0] * 10,
        f"{votes}_treeids": [0, 0, 0, 4, 4, 4, 7],
        f"{votes}_nodeids": [1, 3, 4, 1, 3, 4, 0],
        f"{votes}_ids": ids,
        f"{votes}_weights": weights,
    }


X = real(12, 3)
HOLED = fed(np.where(np.eye(12, 3), np.nan, np.reshape(numbers(36), (12, 3))), np.float32)
NAMES = fed([["b", "z"], ["a", "b"]], object)
THREE_WAYS = [0, 1, 2, 2, 0, 1, 1]
KERNELS = [
    {"kernel_type": kind, "kernel_params": [0.4, 0.5, 3.0], "support_vectors": numbers(15)}
    for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")
]
THREE_CLASSES = {
    "vectors_per_class": [2, 1, 2], "coefficients": numbers(10), "rho": numbers(3),
    "classlabels_strings": ["a", "b", "c"], **KERNELS[2],
}  # fmt: skip
TWO_CLASSES = {
    "vectors_per_class": [2, 3], "coefficients": numbers(5), "rho": [0.1],
    "classlabels_ints": [4, 9], **KERNELS[1],
}  # fmt: skip

DIFFERENTIABLE = [
    ml("Scaler", X, offset=numbers(3), scale=[2.0, 3.0, 4.0]),
    *(ml("Normalizer", positive(4, 3), norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("ArrayFeatureExtractor", X, fed([2, 0])),
    ml("ArrayFeatureExtractor", real(4), [3]),
    ml("FeatureVectorizer", X, real(12, 2), inputdimensions=[2, 3]),
    ml("LinearRegressor", X, coefficients=numbers(6), intercepts=numbers(2), targets=2),
    *(
        ml("LinearClassifier", X, coefficients=numbers(9), intercepts=numbers(3), outputs=2,
           classlabels_ints=[5, 6, 8], post_transform=transform)
        for transform in ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
    ),
    ml("LinearClassifier", X, coefficients=numbers(3), intercepts=[0.2], outputs=2,
       classlabels_ints=[0, 1], post_transform="LOGISTIC", oracle=onnx_reference),
    ml("LinearRegressor", X, coefficients=[0.05, 0.02, -0.03], intercepts=[0.25],
       post_transform="PROBIT"),
    *(ml("SVMRegressor", X, n_supports=5, coefficients=numbers(5), rho=[0.3], **kernel)
      for kernel in KERNELS),
    ml("SVMRegressor", X, coefficients=numbers(3), rho=[0.3], kernel_params=[0.0, 0.0, 0.0]),
    ml("SVMClassifier", X, outputs=2, **THREE_CLASSES),
    ml("SVMClassifier", X, outputs=2, **TWO_CLASSES),
]  # fmt: skip
COUPLED = ml(
    "SVMClassifier", X, outputs=2, prob_a=[-2.0, -1.5, -3.0], prob_b=numbers(3), **THREE_CLASSES
)

CASES = [
    *DIFFERENTIABLE,
    COUPLED,
    ml("SVMClassifier", X, outputs=2, prob_a=[-2.0], prob_b=[0.1], **TWO_CLASSES),
    ml("SVMRegressor", X, n_supports=5, coefficients=numbers(5), rho=[0.3], one_class=1,
       **KERNELS[0]),
    ml("Scaler", fed([[1, 2]]), offset=[0.5], scale=[2.0]),
    ml("Binarizer", X, threshold=0.5),
    ml("Imputer", HOLED, imputed_value_floats=numbers(3), replaced_value_float=np.nan),
    ml("Imputer", fed([[1, 7], [7, 0]]), imputed_value_int64s=[3], replaced_value_int64=7),
    ml("CategoryMapper", NAMES, cats_strings=["a", "b"], cats_int64s=[7, 8], default_int64=-3),
    ml("CategoryMapper", fed([8, 1]), cats_strings=["a", "b"], cats_int64s=[7, 8]),
    ml("LabelEncoder", NAMES, classes_strings=["a", "b"]),
    ml("LabelEncoder", NAMES, keys_strings=["a", "b"], values_floats=[0.5, 2.0], opset=2),
    ml("LabelEncoder", fed([np.nan, -0.0, 3], np.float32), keys_floats=[0.0, np.nan],
       values_strings=["zero", "nan"], opset=4),
    ml("OneHotEncoder", NAMES, cats_strings=["a", "b", "c"]),
    ml("OneHotEncoder", fed([3.0, 1.0], np.float32), cats_int64s=[1, 3], zeros=0),
    *(
        ml("TreeEnsembleRegressor", HOLED, n_targets=3, aggregate_function=how,
           **trees("target", THREE_WAYS, numbers(7)))
        for how in ("SUM", "AVERAGE", "MIN", "MAX")
    ),
    # ONNX Runtime leaves out the base value of a target that gets no vote.
    ml("TreeEnsembleRegressor", X, n_targets=3, base_values=numbers(3), oracle=onnx_reference,
       **trees("target", THREE_WAYS, numbers(7))),
    ml("TreeEnsembleClassifier", X, outputs=2, classlabels_strings=["a", "b", "c"],
       base_values=numbers(3), post_transform="SOFTMAX", **trees("class", THREE_WAYS, numbers(7))),
    ml("TreeEnsembleClassifier", X, outputs=2, classlabels_int64s=[3, 5],
       **trees("class", [0] * 7, [weight / 3 for weight in numbers(7, low=0)])),
    ml("TreeEnsembleClassifier", X, outputs=2, classlabels_int64s=[0, 1], base_values=[0.2],
       post_transform="LOGISTIC", **trees("class", [0] * 7, numbers(7))),
    ml(
        "TreeEnsemble", fed([[1], [2], [5], [np.nan], [9]], np.float32), opset=5, n_targets=2,
        tree_roots=[0], nodes_featureids=[0, 0], nodes_modes=tensor([6, 0], np.uint8),
        nodes_splits=tensor([0, 6]), membership_values=tensor([5, 2, np.nan]),
        nodes_truenodeids=[0, 1], nodes_trueleafs=[1, 1], nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1], leaf_targetids=[0, 1, 0], leaf_weights=tensor([1, 2, 3]),
    ),
    *(
        case(f"ai.onnx.preview.training.{op}", real(low=0.1, high=0.2), Fed(np.array(step)),
             real(3), real(3), *[positive(3)] * states, outputs=1 + states, norm_coefficient=0.1,
             oracle=lambda model, feed: [y.astype(np.float32) for y in onnx_reference(model, feed)],
             **attributes)
        for step in (0, 3)
        for op, states, attributes in [
            ("Adam", 2, {"norm_coefficient_post": 0.01, "beta": 0.9}),
            ("Adagrad", 1, {"decay_factor": 0.1}),
            ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
        ]
    ),
]  # fmt: skip
