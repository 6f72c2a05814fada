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
from . import backend as backend
from ._builder import *
from ._data import *
from ._derivatives import *
from ._errors import *
from ._extensions import *
from ._inference import *
from ._losses import *
from ._model import *
from ._optimizers import *
from ._patterns import *
from ._schedules import *
from ._training import *

__version__ = _native.version
