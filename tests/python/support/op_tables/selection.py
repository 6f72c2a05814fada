"""Ops whose results have a size that depends on the data."""

import numpy as np

from support.op_case import case, fed, onnx_reference, real

random = np.random.default_rng(0)
SPARSE = random.integers(0, 2, (2, 3, 4))
REPEATED = fed([[3, 1, 3, 0], [1, 1, 1, 2], [3, 1, 3, 0]])
BOXES = real(2, 40, 4, low=0, high=8)
SCORES = real(2, 3, 40)

CASES = [
    *(case("NonZero", fed(SPARSE, dtype)) for dtype in (bool, np.int64, np.float32)),
    case("NonZero", fed([0, 0], np.float32)),
    case("NonZero", fed(np.zeros((0, 3), np.float32))),
    case("NonZero", fed([np.nan, -0.0, 1e-30], np.float32)),
    case("Compress", real(3, 4), fed([True, False, True]), axis=-1),
    case("Compress", real(3, 4), fed([False, True, True, False, False, True])),
    case("Compress", real(3, 4), [False, True, True], axis=0),
    case("Compress", real(3, 4), fed([False, False, False]), axis=0),
    case("Unique", real(2, 3), outputs=4),
    *(case("Unique", REPEATED, outputs=4, sorted=order) for order in (0, 1)),
    *(case("Unique", REPEATED, outputs=4, axis=axis, sorted=0) for axis in (0, -1)),
    case("Unique", REPEATED, outputs=4, axis=1),
    case("Unique", fed([np.nan, 2, np.nan, -1], np.float32), outputs=4, oracle=onnx_reference),
    case("NonMaxSuppression", BOXES, SCORES, [50], np.float32([0.2]), smooth=False),
    case(
        "NonMaxSuppression", BOXES, SCORES, fed([4]), np.float32([0.3]), np.float32([1.5]),
        center_point_box=1, smooth=False,
    ),
    case("NonMaxSuppression", BOXES, SCORES, smooth=False),
]  # fmt: skip
