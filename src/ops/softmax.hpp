#pragma once

#include "ir/graph.hpp"

namespace regrad::ops {

// All work on the last axis.
extern const Primitive kSoftmax;
extern const Primitive kSoftmaxGrad;  ///< (dy, y)
extern const Primitive kLogSoftmax;
// With "classes", the logits have 16 bits and the loss 32, and columns beyond that many are
// padding. That form is made after differentiation, and has no gradient.
extern const Primitive kCrossEntropy;      ///< (logits, labels)
extern const Primitive kCrossEntropyGrad;  ///< (dloss, logits, labels)

Value softmax(Value x, int64_t axis);
Value logSoftmax(Value x, int64_t axis);
/// -logSoftmax(logits)[label], for logits [..., classes] and int64 labels [..., 1] that are known
/// to be in [0, classes). The result has the shape of the labels.
Value crossEntropy(Value logits, Value labels);

}  // namespace regrad::ops
