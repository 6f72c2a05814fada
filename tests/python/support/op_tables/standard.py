"""At least one case for every op. ONNX Runtime is the oracle wherever no other is named."""

import numpy as np
import onnx.parser
from onnx import TensorProto, numpy_helper

from support.op_case import case, fed, formula, onnx_reference, positive, real

MIN, MAX = np.iinfo(np.int64).min, np.iinfo(np.int64).max
# The start, end and step, and the positions that they take of 5.
SLICES = [
    (4, 0, -2, [4, 2]),
    (-1, MIN, -3, [4, 1]),
    (0, MAX, 2, [0, 2, 4]),
    (MAX, MIN, -2, [4, 2, 0]),
    (5, 0, -2, [4, 2]),
    (3, 1, 1, []),
    (1, 3, -2, []),
    (4, MIN, MIN, [4]),
    (-100, MIN, -1, [0]),
    (4, MAX, -1, []),
]
INTEGERS = fed([[7, -7, 0], [-12, 5, 9]])
DIVISORS = fed([2, 3, -4])
TRUTHS = fed([[True, False, True], [False, False, True]])


def f32(*values):
    return np.array(values, np.float32)


def graph(text):
    return onnx.parser.parse_graph(text)


UNARY = "Abs Neg Sign Floor Ceil Round Exp Erf Sin Cos Atan Sinh Cosh Tanh Asinh Identity"
ELEMENTWISE = [
    *(case(op, real(3, 37)) for op in UNARY.split()),
    *(case(op, positive(3, 37)) for op in ["Reciprocal", "Sqrt", "Log"]),
    *(case(op, real(3, 5, low=-0.9, high=0.9)) for op in ["Tan", "Asin", "Acos", "Atanh"]),
    case("Acosh", real(3, 5, low=1.1, high=4)),
    *(case(op, INTEGERS) for op in ["Abs", "Neg", "Sign", "BitwiseNot"]),
    case("Round", fed(f32(0.5, 1.5, 2.5, -0.5, -1.5))),
    case("IsNaN", fed(f32(np.nan, 1, np.inf))),
    case("IsInf", fed(f32(np.nan, 1, np.inf, -np.inf))),
    case("IsInf", fed(f32(np.nan, 1, np.inf, -np.inf)), detect_negative=0),
    *(case(op, real(2, 1, 4), positive(3, 1)) for op in ["Add", "Sub", "Mul", "Div"]),
    *(case(op, INTEGERS, DIVISORS) for op in ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"]),
    case("Mul", real(), real(2, 3)),
    case("Add", real(0, 3), real(3)),
    case(
        "Add",
        real(2, 3, 4),
        real(3),
        opset=6,
        broadcast=1,
        axis=1,
        oracle=formula(lambda a, b: a + b[:, None]),
    ),
    case("Mod", INTEGERS, DIVISORS, fmod=1),
    case("Mod", real(2, 3), positive(3), fmod=1),
    case("Pow", positive(2, 3), real(3)),
    *(case("Pow", real(2, 3), exponent) for exponent in [2.0, 3.0, 2]),
    case("Pow", INTEGERS, fed([2, 3, 0])),
    case("Pow", fed([4, 9]), f32(0.5)),
    *(case(op, real(2, 3), real(3), real(2, 1)) for op in ["Sum", "Mean", "Min", "Max"]),
    case("Clip", real(4, 5), opset=7, min=-0.5),
    case("Clip", real(4, 5), real(low=-1, high=0), positive()),
    case("Clip", real(4, 5), None, 0.5),
    case("Clip", INTEGERS, -3),
    *(
        case(op, INTEGERS, fed([7, 0, 9]))
        for op in ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]
    ),
    case("Less", real(2, 3), real(3)),
    case("Where", TRUTHS, real(3), real(2, 1)),
    case("Not", TRUTHS),
    *(case(op, TRUTHS, fed([True, False, False])) for op in ["And", "Or", "Xor"]),
    *(case(op, INTEGERS, DIVISORS) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *(
        case("BitShift", fed([16, 200], np.uint8), fed([1, 3], np.uint8), direction=direction)
        for direction in ["LEFT", "RIGHT"]
    ),
]

CASTS = [
    *(
        case("Cast", real(2, 5, low=0, high=100), to=to, smooth=False)
        for to in [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13]
    ),
    *(case("Cast", INTEGERS, to=TensorProto.FLOAT, opset=v) for v in [7, 9, 13, 19, 23, 24]),
    case("Cast", INTEGERS, to="DOUBLE", opset=1, oracle=formula(np.float64)),
    case("Cast", real(2, 3), to=TensorProto.DOUBLE),
    case("CastLike", INTEGERS, real(1)),
]

PLAIN = "Relu LeakyRelu ThresholdedRelu Elu Selu Celu Sigmoid HardSigmoid HardSwish Mish Gelu"
ACTIVATIONS = [
    *(case(op, real(3, 37, low=-4, high=4)) for op in PLAIN.split()),
    *(case(op, real(3, 5), alpha=0.7) for op in ["LeakyRelu", "Elu", "Celu", "HardSigmoid"]),
    case("Swish", real(3, 5), opset=24, oracle=onnx_reference),
    case("Swish", real(3, 5), opset=24, alpha=0.5, oracle=onnx_reference),
    case("Gelu", real(3, 5), approximate="tanh"),
    case("Softplus", real(3, 5, low=-200, high=200)),
    case("Softplus", real(3, 5)),
    case("Elu", real(3, 5, low=-200, high=200)),
    case("Softsign", real(3, 5)),
    case("Shrink", real(3, 5), bias=0.25, lambd=0.75),
    case("PRelu", real(2, 3, 4), real(3, 1)),
    *(
        case(op, real(2, 3, 4), opset=opset, **attributes)
        for op in ["Softmax", "LogSoftmax", "Hardmax"]
        for opset in [11, 13]
        for attributes in [{}, {"axis": 1}]
    ),
]

SOURCES = [
    case("Constant", value=numpy_helper.from_array(f32(1, 2, 3))),
    case("Constant", value_ints=[1, 2]),
    case("Constant", value_float=0.5),
    case("ConstantOfShape", [2, 3]),
    case("ConstantOfShape", fed([2, 0]), value=numpy_helper.from_array(np.array([7]))),
    case("Range", 10, 2, -3),
    case("Range", fed(1), fed(8), fed(2)),
    case("Range", 5, 2, 1),
    case("Range", 0.5, 2.0, 0.25),
    case("EyeLike", INTEGERS, k=1, dtype=TensorProto.FLOAT),
]

SHAPES = [
    case("Shape", real(2, 3, 4)),
    case("Shape", real(2, 3, 4), start=-2, end=9),
    case("Size", real(2, 3, 4)),
    case("Reshape", real(2, 3, 4), [0, -1, 2]),
    case("Reshape", real(2, 3, 4), fed([-1, 0, 2])),
    case("Reshape", real(0, 3), [3, 0], allowzero=1),
    *(case("Flatten", real(2, 3, 4), axis=axis) for axis in [0, -1, 3]),
    case("Squeeze", real(1, 3, 1)),
    case("Squeeze", real(1, 3, 1), [-1]),
    case("Squeeze", real(1, 3, 1), opset=11, axes=[0]),
    case("Unsqueeze", real(2, 3), [3, 0]),
    case("Unsqueeze", real(2, 3), opset=11, axes=[-1]),
    case("Transpose", real(2, 3, 4)),
    case("Transpose", real(2, 3, 4), perm=[1, 2, 0]),
    case("Expand", real(3, 1), [2, 1, 4]),
    case("Tile", real(2, 3), [3, 2]),
    *(case("DepthToSpace", real(2, 8, 2, 3), blocksize=2, mode=m) for m in ["DCR", "CRD"]),
    case("SpaceToDepth", real(2, 3, 4, 6), blocksize=2),
]

SLICING = [
    *(
        case("Slice", real(5), [start], [end], [0], [step], oracle=formula(lambda x, i=i: x[i]))
        for start, end, step, i in SLICES
    ),
    case("Slice", real(4, 5, 6), opset=9, starts=[1, -3], ends=[3, 100], axes=[0, 2]),
    case("Slice", real(4, 5), fed([1, -1]), fed([-1, MIN]), fed([0, -1]), fed([1, -2])),
    case("Slice", real(0, 2), [-1], [MIN], [0], [-1]),
    case("Concat", real(2, 3), real(2, 1), real(2, 0), axis=-1),
    case("Split", real(2, 7), outputs=3, axis=1, num_outputs=3),
    case("Split", real(6, 2), [1, 5], outputs=2),
    case("Split", real(6, 2), opset=11, outputs=3),
    case("Split", real(6, 2), opset=11, outputs=2, split=[4, 2]),
    *(
        case("Pad", real(3, 4), [1, 2, 0, 3], mode=mode)
        for mode in ["constant", "reflect", "edge", "wrap"]
    ),
    case("Pad", real(3, 4), [-1, 2, 1, -2], real()),
    case("Pad", real(3, 4), fed([1, 2]), 0.5, [-1]),
    case("Pad", real(3, 4), opset=10, pads=[1, 0, 0, 2], value=1.5),
    case("CenterCropPad", real(7, 4, 2), [4, 7], axes=[0, 1]),
    case("Trilu", real(2, 3, 4)),
    case("Trilu", real(2, 3, 4), fed(-1), upper=0),
]

INDEXING = [
    case("Gather", real(4, 3), fed([[0, -1], [0, 2]])),
    case("Gather", real(2, 4, 3), 1, axis=1),
    case("GatherElements", real(3, 4), fed([[0, -1, 0], [2, 2, 1]], np.int32), axis=1),
    case("GatherND", real(3, 4, 2), fed([[0, -1], [2, 1], [0, 3]])),
    case("GatherND", real(2, 4, 2), fed([[[3], [0]], [[1], [1]]]), batch_dims=1),
    case("Scatter", real(3, 3), fed([[1, 0, 2], [0, 2, 1]]), real(2, 3), opset=9),
    case("ScatterElements", real(3, 4), fed([[1, -1], [0, 2]]), real(2, 2), axis=1),
    case("ScatterND", real(3, 4, 2), fed([[0, 1], [-1, 3]]), real(2, 2)),
    *(
        row
        for how in ["add", "mul", "min", "max"]
        for row in [
            case("ScatterElements", real(3, 2), fed([[1, 0], [1, 2]]), real(2, 2), reduction=how),
            case("ScatterND", real(3, 2), fed([[1], [1], [0]]), real(3, 2), reduction=how),
        ]
    ),
    case("OneHot", fed([[0, -1], [7, 2]]), 3, real(2), axis=1),
    case("TopK", real(3, 6), [4], outputs=2),
    case("TopK", fed([3, 1, 3, 1]), [3], outputs=2, largest=0),
    case("TopK", real(5, 2), opset=9, outputs=2, k=2, axis=0),
    case("ReverseSequence", real(4, 3, 2), fed([4, 1, 3])),
]

FOLDS = "Mean Prod Max Min L1 L2 SumSquare LogSumExp Sum"
REDUCTIONS = [
    *(
        row
        for op in (f"Reduce{name}" for name in FOLDS.split())
        for row in [
            case(op, real(2, 3, 4), opset=11, axes=[0, -1], keepdims=0),
            case(op, real(2, 3, 4), [1]),
            case(op, real(2, 3)),
        ]
    ),
    *(case(f"Reduce{name}", INTEGERS, [1]) for name in ["Sum", "Mean", "Prod", "Max", "Min"]),
    case("ReduceMax", TRUTHS, [0]),
    case("ReduceSum", real(2, 0), [1]),
    case("ReduceSum", real(2, 3), noop_with_empty_axes=1),
    case("ReduceLogSum", positive(2, 3), [1]),
    case("ReduceLogSumExp", real(2, 3, low=500, high=503), [1]),
    case("ArgMax", real(3, 4)),
    case("ArgMin", fed(f32(2, 1, 1, 3)), keepdims=0, select_last_index=1),
    case("CumSum", real(3, 4), -1),
    case("CumSum", real(3, 4), 0, exclusive=1, reverse=1),
]

MATRICES = [
    *(
        case("MatMul", real(*a), real(*b))
        for a, b in [
            ((3, 4), (4, 5)),
            ((2, 3, 4), (4, 5)),
            ((2, 1, 3, 4), (5, 4, 2)),
            ((4,), (2, 4, 3)),
            ((3, 4), (4,)),
            ((3, 0), (0, 2)),
        ]
    ),
    case("MatMul", INTEGERS, DIVISORS),
    case("Gemm", real(3, 4), real(5, 4), real(5), transB=1),
    case("Gemm", real(4, 3), real(4, 5), real(3, 1), opset=9, transA=1, alpha=0.5, beta=-2.0),
    case("Gemm", real(3, 4), real(4, 5)),
    *(
        case("Einsum", *(real(*shape) for shape in shapes), equation=equation)
        for equation, *shapes in [
            ("bij, bjk -> bik", (2, 3, 4), (2, 4, 5)),
            ("bhqd,bkhd->bhqk", (2, 3, 4, 5), (2, 6, 3, 5)),
            ("...ii->...i", (2, 3, 3)),
            ("ji", (2, 3)),
            ("i,j", (2,), (3,)),
            ("...j,...j", (2, 1, 3), (1, 4, 3)),
            ("ij,jk,kl->l", (2, 3), (3, 4), (4, 2)),
        ]
    ),
]

IMAGE = real(2, 4, 7, 6)
WINDOWS = [
    case("Conv", IMAGE, real(5, 4, 3, 3), real(5), pads=[1, 1, 1, 1]),
    case("Conv", IMAGE, real(6, 2, 3, 2), group=2, strides=[2, 1], pads=[0, 1, 2, 0]),
    case("Conv", IMAGE, real(4, 1, 3, 3), real(4), group=4, dilations=[2, 1]),
    *(
        case("Conv", IMAGE, real(3, 4, 2, 3), strides=[2, 2], auto_pad=auto_pad)
        for auto_pad in ["SAME_UPPER", "SAME_LOWER", "VALID"]
    ),
    case("Conv", real(2, 3, 9), real(4, 3, 3), real(4), strides=[2]),
    case("Conv", real(1, 2, 4, 5, 3), real(3, 2, 2, 3, 1), pads=[1, 0, 0, 0, 1, 0]),
    case(
        "ConvTranspose",
        real(2, 4, 3, 4),
        real(4, 3, 3, 3),
        real(6),
        strides=[2, 2],
        pads=[1, 1, 1, 1],
        output_padding=[1, 1],
        group=2,
    ),
    case("ConvTranspose", real(1, 2, 5), real(2, 3, 3), dilations=[2]),
    case("ConvTranspose", real(1, 2, 3, 3), real(2, 1, 3, 3), strides=[3, 2], output_shape=[8, 6]),
    case("ConvTranspose", real(1, 2, 3), real(2, 1, 3), strides=[2], auto_pad="SAME_UPPER"),
    case("MaxPool", IMAGE, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], strides=[2, 3], ceil_mode=1),
    case("MaxPool", IMAGE, outputs=2, kernel_shape=[2, 2], dilations=[2, 1], storage_order=1),
    case("MaxPool", real(1, 2, 7), kernel_shape=[2], strides=[2], auto_pad="SAME_LOWER"),
    case("MaxUnpool", real(1, 1, 2, 1), fed([[[[1], [6]]]]), kernel_shape=[2, 2], strides=[2, 2]),
    *(
        case(
            "AveragePool",
            IMAGE,
            kernel_shape=[3, 3],
            strides=[2, 2],
            pads=[1, 1, 1, 1],
            count_include_pad=include,
            ceil_mode=ceil,
        )
        for include in [0, 1]
        for ceil in [0, 1]
    ),
    case("AveragePool", IMAGE, opset=7, kernel_shape=[2, 3]),
    case("AveragePool", real(1, 2, 4, 4, 4), kernel_shape=[2, 2, 2], dilations=[2, 1, 2]),
    case("LpPool", IMAGE, kernel_shape=[2, 2], strides=[2, 2], p=3),
    *(case(f"Global{name}Pool", IMAGE) for name in ["Average", "Max", "Lp"]),
]


def statistics(*shape):
    """Scale, bias, mean and variance."""
    return real(*shape), real(*shape), real(*shape), positive(*shape)


NORMS = [
    *(case("BatchNormalization", IMAGE, *statistics(4), opset=v) for v in [7, 9, 15]),
    case("BatchNormalization", real(5, 3), *statistics(3), epsilon=0.1),
    case("BatchNormalization", real(2, 3, 4), *statistics(3, 4), opset=7, spatial=0),
    case("BatchNormalization", IMAGE, *statistics(4), outputs=3, training_mode=1, momentum=0.75),
    case("InstanceNormalization", IMAGE, real(4), real(4)),
    case("GroupNormalization", IMAGE, real(4), real(4), num_groups=2),
    case("GroupNormalization", IMAGE, real(2), real(2), opset=18, num_groups=2),
    case("LayerNormalization", real(2, 3, 8), real(8), real(8)),
    case("LayerNormalization", real(2, 3, 8), real(3, 8), axis=1),
    case("LayerNormalization", real(2, 3, 8), real(8), outputs=3, smooth=False),  # to float32
    case("RMSNormalization", real(2, 3, 8), real(8), opset=23),
    case("SimplifiedLayerNormalization", real(2, 3, 8), real(8), opset=14),
    *(case("LpNormalization", real(2, 3, 4), axis=1, p=p) for p in [1, 2]),
    case("MeanVarianceNormalization", IMAGE),
    case("LRN", IMAGE, size=3, alpha=0.5),
]

SCORES, LABELS = real(3, 4, 2), fed([[0, 3], [1, 1], [2, 0]])
LOSSES = [
    row
    for op in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]
    for row in [
        case(op, SCORES, LABELS),
        case(op, SCORES, LABELS, positive(4), ignore_index=1),
        case(op, SCORES, LABELS, reduction="none"),
        case(op, real(2, 3), fed([2, -100]), positive(3), reduction="sum", ignore_index=-100),
    ]
] + [case("SoftmaxCrossEntropyLoss", SCORES, LABELS, outputs=2)]


def recurrent(op, *optional, directions=1, **attributes):
    """4 steps, a batch of 3, 2 features and 5 hidden units."""
    width = 5 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    shapes = [(width, 2), (width, 5), (2 * width,)]
    weights = [real(directions, *shape, low=-0.5, high=0.5) for shape in shapes]
    outputs = 3 if op == "LSTM" else 2
    if directions == 2:
        attributes["direction"] = "bidirectional"
    x = real(4, 3, 2)
    return case(op, x, *weights, *optional, outputs=outputs, hidden_size=5, **attributes)


LENGTHS, STATE = fed([4, 1, 2], np.int32), real(2, 3, 5)
RECURRENT = [
    *(
        row
        for op in ["RNN", "GRU", "LSTM"]
        for row in [
            recurrent(op),
            recurrent(op, direction="reverse", clip=0.5),
            recurrent(op, LENGTHS, STATE, directions=2),
            recurrent(op, layout=1, oracle=onnx_reference),  # ONNX Runtime lacks this layout
        ]
    ),
    recurrent("RNN", activations=["LeakyRelu"], activation_alpha=[0.25]),
    recurrent("GRU", LENGTHS, directions=2, linear_before_reset=1),
    recurrent("LSTM", None, STATE, STATE, real(2, 15), directions=2),
    recurrent("LSTM", input_forget=1, activations=["Sigmoid", "Softsign", "Relu"]),
]

PICTURE = real(1, 2, 4, 5)
COORDINATES = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
RESIZING = [
    *(
        case("Resize", PICTURE, None, scales, mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ["nearest", "linear", "cubic"]
        for coordinates in COORDINATES.split()
        for scales in [f32(1, 1, 2, 2), f32(1, 1, 1.6, 0.7)]
    ),
    *(
        case("Resize", PICTURE, None, None, [1, 2, 7, 10], nearest_mode=rounding)
        for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    ),
    *(case("Resize", PICTURE, f32(1, 1, 2, 0.6), opset=10, mode=m) for m in ["nearest", "linear"]),
    case("Resize", PICTURE, f32(), f32(), fed([1, 2, 3, 9]), opset=11, mode="linear"),
    case("Resize", PICTURE, None, fed(f32(1, 1, 2, 1.5)), mode="cubic", exclude_outside=1),
    *(
        case("Resize", real(1, 1, 8, 9), None, f32(1, 1, 0.4, 0.7), mode=mode, antialias=1)
        for mode in ["linear", "cubic"]
    ),
    case("Resize", PICTURE, None, None, [8, 8], axes=[2, 3], keep_aspect_ratio_policy="not_larger"),
    case(
        "Resize",
        PICTURE,
        f32(0, 0, 0.2, 0.3, 1, 1, 1.3, 0.9),
        None,
        [1, 2, 5, 4],
        mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=10.0,
    ),
    case("Resize", fed([[1, -2], [3, 4]], np.int32), None, f32(2, 2)),
    *(
        row
        for mode in ["nearest", "linear"]
        for row in [
            case("Upsample", PICTURE, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5]),
            case("Upsample", real(1, 1, 1, 20), f32(1, 1, 1, 1.2), opset=9, mode=mode),
        ]
    ),
]

QUERIES, KEYS = real(2, 4, 3, 8), real(2, 2, 5, 8)
ATTENTION = [
    case("Attention", QUERIES, KEYS, KEYS, opset=23, is_causal=1, oracle=onnx_reference),
    case("Attention", QUERIES, KEYS, KEYS, real(3, 5), opset=23, scale=0.5, oracle=onnx_reference),
    case(
        "Attention",
        *[real(2, 3, 8)] * 3,
        opset=23,
        q_num_heads=2,
        kv_num_heads=2,
        softcap=1.5,
        oracle=onnx_reference,
    ),
    case("RotaryEmbedding", QUERIES, real(9, 4), real(9, 4), fed([[0, 1, 2], [5, 8, 6]]), opset=23),
    case(
        "RotaryEmbedding",
        QUERIES,
        *[real(2, 3, 2)] * 2,
        opset=23,
        interleaved=1,
        rotary_embedding_dim=4,
    ),
]

BRANCHES = {
    "then_branch": graph("yes () => (float[1] a) { a = Constant <value = float[1] {1}> () }"),
    "else_branch": graph("no () => (float[2] b) { b = Constant <value = float[2] {2, 3}> () }"),
}
OTHERS = [
    case("If", True, **BRANCHES),
    case("If", fed(False), **BRANCHES),
    case("Dropout", real(3, 4), opset=7),
    case("Dropout", real(3, 4), 0.5, False, outputs=2),
    case("Dropout", real(3, 4), 0.0, True),
    case("ai.graphcore.Log1p", real(3, 5, low=-0.9), oracle=formula(np.log1p)),
    case("ai.graphcore.Expm1", real(3, 5), oracle=formula(np.expm1)),
    case("ai.graphcore.Detach", real(3), oracle=formula(lambda x: x), smooth=False),
    case(
        "ai.graphcore.Subsample", real(5, 7), strides=[2, 3], oracle=formula(lambda x: x[::2, ::3])
    ),
    case(
        "ai.onnx.preview.training.Gradient",
        real(3),
        xs=["x0"],
        y="x0",
        oracle=formula(np.ones_like),
    ),
]

# Where the draw leaves no choice. test_random_ops.py tests the distributions.
TWOS = formula(lambda *inputs: np.full((2, 3), 2, np.float32))
RANDOM = [
    case("RandomUniform", shape=[2, 3], low=2.0, high=2.0, oracle=TWOS),
    case("RandomUniformLike", INTEGERS, low=2.0, high=2.0, dtype=TensorProto.FLOAT, oracle=TWOS),
    case("RandomNormal", shape=[2, 3], mean=2.0, scale=0.0, oracle=TWOS),
    case("RandomNormalLike", INTEGERS, mean=2.0, scale=0.0, dtype=TensorProto.FLOAT, oracle=TWOS),
    case("Bernoulli", fed(f32(0, 1, 1, 0)), oracle=formula(lambda p: p)),
]

CASES = [
    *ELEMENTWISE,
    *CASTS,
    *ACTIVATIONS,
    *SOURCES,
    *SHAPES,
    *SLICING,
    *INDEXING,
    *REDUCTIONS,
    *MATRICES,
    *WINDOWS,
    *NORMS,
    *LOSSES,
    *RECURRENT,
    *RESIZING,
    *ATTENTION,
    *OTHERS,
    *RANDOM,
]
