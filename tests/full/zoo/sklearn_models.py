"""sklearn_models.py FOLDER CASE... exports each model as fitted, and with its parameters moved.

The first is called fresh.onnx, like that of the other libraries. The count of parameters is stored
too, since linear models have theirs in attributes.
"""

import sys
from pathlib import Path

import numpy as np

# The number of classes, or 0 for a regression; and the steps, given scikit-learn's classes.
MODELS = {
    "logistic_binary": (2, lambda s: [s.LogisticRegression()]),
    "logistic_multinomial": (3, lambda s: [s.LogisticRegression()]),
    "logistic_liblinear": (3, lambda s: [s.LogisticRegression(solver="liblinear")]),
    "one_vs_rest": (3, lambda s: [s.OneVsRestClassifier(s.LogisticRegression())]),
    "linear_regression": (0, lambda s: [s.LinearRegression()]),
    "ridge": (0, lambda s: [s.RobustScaler(), s.Ridge()]),
    "ridge_classifier": (3, lambda s: [s.RidgeClassifier()]),
    "poisson": (0, lambda s: [s.PoissonRegressor()]),
    "sgd_binary": (2, lambda s: [s.SGDClassifier("log_loss")]),
    "sgd_multiclass": (3, lambda s: [s.MaxAbsScaler(), s.SGDClassifier("log_loss")]),
    "sgd_hinge": (3, lambda s: [s.SGDClassifier()]),
    "linear_svc_binary": (2, lambda s: [s.LinearSVC()]),
    "linear_svc": (3, lambda s: [s.LinearSVC()]),
    "linear_svr": (0, lambda s: [s.LinearSVR()]),
    "mlp_binary": (2, lambda s: [s.MLPClassifier((8,))]),
    "mlp_classifier": (3, lambda s: [s.StandardScaler(), s.MLPClassifier((8, 8))]),
    "mlp_regressor": (0, lambda s: [s.MinMaxScaler(), s.MLPRegressor(hidden_layer_sizes=(8,))]),
    "principal_components": (3, lambda s: [s.StandardScaler(), s.PCA(3), s.LogisticRegression()]),
    "columns": (
        3,
        lambda s: [
            s.ColumnTransformer(
                [
                    ("numbers", s.make_pipeline(s.SimpleImputer(), s.StandardScaler()), [0, 1, 2]),
                    ("category", s.OneHotEncoder(sparse_output=False), [4]),
                ]
            ),
            s.LogisticRegression(),
        ],
    ),
}
CASES = [f"sklearn.{name}" for name in MODELS]


def parameters_of(estimator):
    if hasattr(estimator, "estimators_"):
        return [values for part in estimator.estimators_ for values in parameters_of(part)]
    if hasattr(estimator, "coefs_"):
        return [*estimator.coefs_, *estimator.intercepts_]
    estimator.intercept_ = np.array(estimator.intercept_)
    return [estimator.coef_, estimator.intercept_]


def export(name, folder):
    from types import SimpleNamespace

    from skl2onnx import to_onnx
    from sklearn.pipeline import make_pipeline
    from sklearn.utils import all_estimators

    np.random.seed(0)
    classes, steps = MODELS[name]
    x = np.random.normal(1, 2, (60, 5)).astype(np.float32)
    x[:, 4] = np.arange(60) % 4
    y = x[:, :classes].argmax(1) if classes else np.abs(x[:, 0] + x[:, 1])
    library = SimpleNamespace(**dict(all_estimators()), make_pipeline=make_pipeline)
    model = make_pipeline(*steps(library)).fit(x, y)
    parameters = parameters_of(model[-1])
    model = model if len(model) > 1 else model[0]
    folder.mkdir(parents=True, exist_ok=True)
    for state in ("fresh", "moved"):
        (folder / f"{state}.onnx").write_bytes(to_onnx(model, x[:1]).SerializeToString())
        for values in parameters:
            values += 0.02 * np.random.normal(size=values.shape)
    (folder / "parameters.txt").write_text(str(sum(values.size for values in parameters)))
    np.savez(folder / "feed.npz", X=x[:8])


if __name__ == "__main__":
    for case in sys.argv[2:]:
        export(case.removeprefix("sklearn."), Path(sys.argv[1], case))
