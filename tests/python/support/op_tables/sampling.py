"""Ops that read images between their pixels, in regions or in patches."""

import numpy as np

from support.op_case import case, fed, onnx_reference, positive, real

ROIS = np.float32([[0.3, 1.2, 6.4, 4.1], [-3, -2.5, 3.2, 9.7], [2.2, 2.3, 2.6, 2.5]])
IMAGES = real(2, 3, 6, 7)

CASES = [
    *(
        case("GridSample", real(2, 3, 4, 5), real(2, 3, 2, 2), mode=mode, padding_mode=padding,
             align_corners=aligned)
        for mode, padding, aligned in [
            ("linear", "zeros", 0), ("linear", "border", 1), ("linear", "reflection", 0),
            ("nearest", "zeros", 1), ("nearest", "border", 0), ("nearest", "reflection", 0),
            ("cubic", "zeros", 0), ("cubic", "border", 1), ("cubic", "reflection", 1),
        ]
    ),
    case("GridSample", real(1, 2, 3, 3), real(1, 2, 4, 2), mode="bilinear", opset=16),
    case("GridSample", real(2, 2, 3, 2, 4), real(2, 2, 3, 2, 3, low=-1.2, high=1.2)),
    case("GridSample", real(2, 2, 5), real(2, 4, 1), oracle=onnx_reference),
    case("AffineGrid", real(2, 2, 3), [2, 1, 3, 4]),
    case("AffineGrid", real(2, 3, 4), fed([2, 1, 2, 3, 4]), align_corners=1),
    case("RoiAlign", IMAGES, ROIS.tolist(), fed([1, 0, 1]), output_height=2, output_width=3),
    case("RoiAlign", IMAGES, ROIS.tolist(), [1, 0, 1], output_width=2, opset=10),
    case("RoiAlign", IMAGES, positive(2, 4), [1, 0], sampling_ratio=2, spatial_scale=2.5),
    case(
        "RoiAlign", IMAGES, ROIS.tolist(), [1, 0, 1], output_height=2, mode="max",
        coordinate_transformation_mode="output_half_pixel", oracle=onnx_reference,
    ),
    case("RoiAlign", IMAGES, real(0, 4), fed([], np.int64), output_height=2),
    case(
        "MaxRoiPool", IMAGES, [[1, 0, 1, 12, 8.0], [0, 5, 3, 30, 9], [0, 40, 40, 50, 50]],
        pooled_shape=[2, 3], spatial_scale=0.5,
    ),
    case("Col2Im", real(2, 12, 12), [4, 5], [2, 2]),
    case("Col2Im", real(1, 6, 6), fed([4, 5]), [3, 2], strides=[2, 1], pads=[1, 0, 1, 0],
         dilations=[1, 2]),
    case("Col2Im", real(1, 4, 8), [2, 2, 3], [1, 1, 2]),
    case("DeformConv", real(2, 2, 4, 4), real(3, 2, 2, 2), real(2, 8, 3, 3), oracle=onnx_reference),
    case(
        "DeformConv", real(1, 4, 4, 5), real(4, 2, 2, 3), real(1, 24, 3, 3), real(4),
        positive(1, 12, 3, 3), group=2, offset_group=2, strides=[2, 1], pads=[1, 1, 1, 1],
        dilations=[1, 2], opset=22,
    ),
]  # fmt: skip
