"""Fourier transforms and their windows."""

import numpy as np
from onnx import TensorProto

from support.op_case import case, fed, onnx_reference, real


def spectral(op, *inputs, **attributes):
    """ONNX's reference is NumPy's transform."""
    return case(op, *inputs, oracle=onnx_reference, **attributes)


CASES = [
    case("DFT", real(2, 12, 1)),
    case("DFT", real(2, 8, 3, 2), opset=17, inverse=1),
    spectral("DFT", real(5, 3, 2), 8, 0),
    spectral("DFT", real(2, 9, 1), 7, onesided=1),
    *(spectral("DFT", real(2, 5, 2), n, onesided=1, inverse=1) for n in (None, 5, 9, 14)),
    # Factored, prime, and with a large prime factor.
    spectral("DFT", real(2, 300, 1), onesided=1),
    spectral("DFT", real(1, 257, 2), inverse=1),
    spectral("DFT", real(1, 500, 1), 2 * 263),
    case("STFT", real(2, 40, 1), 7, real(16)),
    case("STFT", real(2, 40, 1), fed(5), None, 10, onesided=0),
    spectral("STFT", real(1, 20, 2), 3, real(6), onesided=0),
    *(
        case(op, fed(size), periodic=periodic)
        for op in ["HannWindow", "HammingWindow", "BlackmanWindow"]
        for size, periodic in [(10, 1), (7, 0)]
    ),
    case("HannWindow", 6, output_datatype=TensorProto.DOUBLE),
    spectral("HammingWindow", 6, opset=29, alpha=0.6, beta=0.3),
    case("MelWeightMatrix", fed(8), 16, 8192, np.float32(0), np.float32(4096)),
    case("MelWeightMatrix", 20, fed(400), 16000, np.float32(30), np.float32(7600)),
]
