"""Train, differentiate and run ONNX models.

Example:
    ```python
    trainer = regrad.TrainingSession(
        "model.onnx", loss=regrad.CrossEntropy("y"), optimizer=regrad.AdamW(lr=1e-3)
    )
    trainer.fit({"x": images, "target": labels}, epochs=5)
    trainer.save("tuned.onnx")
    labels = regrad.predict("tuned.onnx", {"x": others})["label"]
    ```

Inputs are given as a feed: a dict from input names to NumPy arrays or DLPack tensors. Results are
NumPy arrays that no later call changes. Every failure raises `regrad.Error`.
"""

import importlib as _importlib
import typing as _typing

from . import _help, _native
from . import backend as backend
from ._arguments import FilePath as FilePath
from ._arguments import Names as Names
from ._arrays import Array as Array
from ._arrays import Arrays as Arrays
from ._arrays import Feed as Feed
from ._batches import Data as Data
from ._batches import RowWeights as RowWeights
from ._builder import *
from ._data import *
from ._derivatives import *
from ._errors import *
from ._extensions import *
from ._forward_pass import *
from ._generating import *
from ._inference import *
from ._lora import *
from ._losses import *
from ._model import *
from ._optimizers import *
from ._patterns import *
from ._predicting import *
from ._progress import *
from ._schedules import *
from ._session import *
from ._training import *

__version__ = _native.version

_help.adopt(list(globals().values()))

if _typing.TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        """Imports `regrad.torch`, and so PyTorch, on first use."""
        if name != "torch":
            raise AttributeError(f"module 'regrad' has no attribute '{name}'")
        return _importlib.import_module("regrad.torch")
