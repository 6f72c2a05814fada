"""PopART's ops, against their definitions in NumPy."""

import itertools
import math

import numpy as np

from support.op_case import case, fed, formula, positive, real


def popart(op, function, *inputs, **attributes):
    return case(f"ai.graphcore.{op}", *inputs, oracle=formula(function), **attributes)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))


def group_norm(_, feed):
    x, scale, bias = feed.values()
    rows = x.reshape(2 * len(x), -1)
    mean, inverse = rows.mean(1), 1 / np.sqrt(rows.var(1) + np.float32(1e-5))
    unit = ((rows - mean[:, None]) * inverse[:, None]).reshape(x.shape)
    return [unit * scale[:, None] + bias[:, None], mean, inverse]


def updated(x, box, values):
    x = x.copy()
    x[box] = values
    return x


def ctc_by_enumeration(log_probs, targets, input_lengths, target_lengths, blank=1):
    """Adds up every path that spells the target."""
    losses = []
    for n, (frames, length) in enumerate(zip(input_lengths, target_lengths, strict=True)):
        chance = sum(
            np.exp(log_probs[range(frames), n, list(path)].sum())
            for path in itertools.product(range(log_probs.shape[2]), repeat=frames)
            if [c for c, _ in itertools.groupby(path) if c != blank] == list(targets[n, :length])
        )
        losses.append(-math.log(chance) if chance else 0)
    return np.array(losses, np.float32)


# A repeated label, a short input, an empty target, no frames, and a target that cannot fit.
CTC = [
    real(5, 5, 3, high=0),
    fed([[0, 0, 2], [2, 0, -1], [0, 0, 0], [0, 0, 0], [2, 2, 0]], np.int32),
    fed([5, 3, 4, 0, 2], np.uint32),
    fed([3, 2, 0, 0, 2], np.uint32),
]
BOX = {"axes": [2, 0], "sizes": [2, 1]}
AT = fed([1, 2], np.uint32)
INSIDE = np.s_[2:3, :, 1:3]

CASES = [
    popart("Round", np.round, real(3, 5)),
    popart("Gelu", tanh_gelu, real(3, 5)),
    popart("GeluErf", lambda x: x / 2 * (1 + np.float32([*map(math.erf, x / 2**0.5)])), real(9)),
    popart("Swish", lambda x: x / (1 + np.exp(-x)), real(3, 5)),
    popart("Scale", lambda x: x * 2.5, real(3), scale=2.5),
    popart("Atan2", np.arctan2, real(3, 5), real(5)),
    popart("Fmod", np.fmod, real(3, 5), real(5)),
    popart("Remainder", np.remainder, real(3, 5), real(5)),
    popart("Reverse", lambda x: x[::-1, :, ::-1], real(2, 3, 4), dimensions=[0, 2]),
    popart("Resize", lambda x: x.repeat(2, 1), real(2, 3), scales=[1.0, 2.0]),
    case("ai.graphcore.GroupNormalization", real(2, 4, 3), real(4), real(4), num_groups=2,
         outputs=3, oracle=group_norm),
    popart("DynamicSlice", lambda x, _: x[INSIDE], real(3, 2, 4), AT, **BOX),
    popart("DynamicSlice", lambda x, _: x[[3, 0]], real(4), fed(3), axes=[0], sizes=[2]),
    popart("DynamicUpdate", lambda x, _, y: updated(x, INSIDE, y), real(3, 2, 4), AT,
           real(1, 2, 2), noOverlap=1, **BOX),
    popart("DynamicAdd", lambda x, _, y: updated(x, INSIDE, x[INSIDE] + y), real(3, 2, 4), AT,
           real(1, 2, 2), **BOX),
    popart("DynamicZero", lambda x, _: updated(x, INSIDE, 0), real(3, 2, 4), AT, **BOX),
    popart("IdentityLoss", np.mean, real(3, 2), reduction="Mean"),
    popart("L1", lambda x: abs(x).sum() / 4, real(3, 2), reduction="Sum", **{"lambda": 0.25}),
    popart("Nll", lambda x, _: -np.log(x[[0, 2], [1, 3]]).mean(), positive(3, 4), fed([1, 9, 3]),
           reduction="Mean", ignoreIndex=9),
    popart("Nll", lambda x, y: -x[[0, 1], y], real(2, 4), fed([1, 3]), reduction="None",
           inputIsLogProbability=1),
    popart("Ctc", ctc_by_enumeration, *CTC, reduction="None", blank=1, zeroInfinity=1),
    popart("Ctc", lambda *x: (ctc_by_enumeration(*x) / np.float32([3, 2, 1, 1, 2])).mean(), *CTC,
           reduction="Mean", blank=1, zeroInfinity=1, outDataType=0),
]  # fmt: skip
