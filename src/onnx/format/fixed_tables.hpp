#pragma once

#include "regrad/tensor.hpp"

// Exporters store a network's fixed tables among its weights, and often under made-up names.
// These recognise them by their values. All take tensors of a floating type.

namespace regrad::onnx {

/// All its values are the same, as those of a fresh bias or scale are.
bool isUniform(const TensorView& tensor);

/// Holds zeros and ones, both of them, and nothing else.
bool isBinary(const TensorView& tensor);

/// The original Transformer's table of positions: in each row, sines and the cosines of the same
/// angles, in turn or in two halves, beginning with the angle 0.
bool isSinusoidal(const TensorView& tensor);

/// Holds a value that is not finite, or only zeros and one large negative number.
bool isMask(const TensorView& tensor);

/// Falls steadily from 1 toward 0, as the frequencies of rotary and sinusoidal positions do.
bool isFrequencyLadder(const TensorView& tensor);

/// Successive rows or columns are waves of evenly rising frequency under one window, as those of
/// a Fourier or cosine transform are.
bool isFourierBasis(const TensorView& tensor);

/// A matrix or a kernel that was designed: a stencil of a few round numbers, one blur for every
/// channel, a bank of band filters, or the numbers of the bins that it averages.
bool isFixedFilter(const TensorView& tensor);

/// Whole numbers and halves, as in a grid; a progression; or a symmetric window.
bool isRegular(const TensorView& tensor);

/// Its last axis holds the coordinates of each point of a lattice, however those are spaced.
bool isGrid(const TensorView& tensor);

/// The cosines and sines of the same angles, beginning with the angle 0.
bool areCosinesAndSines(const TensorView& cosines, const TensorView& sines);

}  // namespace regrad::onnx
