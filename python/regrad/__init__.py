"""Train, differentiate and run ONNX models.

    trainer = regrad.TrainingSession(
        "model.onnx", loss=regrad.CrossEntropy("y"), optimizer=regrad.AdamW(lr=1e-3)
    )
    trainer.fit({"x": images, "target": labels}, epochs=5)
    trainer.save("tuned.onnx")

A feed maps input names to NumPy arrays or DLPack tensors. Results are NumPy arrays that no later
call changes. Every failure is a `regrad.Error`.
"""

from . import _native
from ._data import read_array, read_arrays
from ._errors import Error, Warning
from ._inference import InferenceSession
from ._losses import MSE, CrossEntropy, Loss
from ._model import Model, TensorInfo, grad, load
from ._native import Progress
from ._optimizers import SGD, AdamW
from ._patterns import PatternInfo, Patterns, Report, patterns
from ._training import Grad, TrainingSession

__version__ = _native.version

__all__ = [
    "MSE",
    "SGD",
    "AdamW",
    "CrossEntropy",
    "Error",
    "Grad",
    "InferenceSession",
    "Loss",
    "Model",
    "PatternInfo",
    "Patterns",
    "Progress",
    "Report",
    "TensorInfo",
    "TrainingSession",
    "Warning",
    "grad",
    "load",
    "patterns",
    "read_array",
    "read_arrays",
]
