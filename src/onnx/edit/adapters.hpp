#pragma once

#include <memory>
#include <string>
#include <vector>

#include "onnx/format/file.hpp"

// Low-rank adapters as a branch of standard nodes beside each layer: y + scale (x A') B'. The
// layer's own weight stays a constant, so nothing of its size is ever differentiated.

namespace regrad::onnx {

/// A weight that layers multiply by, and the factors A [rank, in, taps...] and B [out, rank, 1...]
/// that adapt it.
struct Adapter {
  std::string weight;
  DType dtype;  ///< of the layers' arithmetic
  int64_t inputs = 0;
  int64_t outputs = 0;
  Ints taps{};                ///< of a convolution
  bool isTransposed = false;  ///< whether the file holds the weight as [in, out]
  bool isMergeable = true;    ///< false where it is quantised, or also read in other ways
  /// Whether it is the initializer of a MatMul, Gemm, MatMulNBits or Conv, which every release
  /// adapts.
  bool isPlain = true;

  std::string nameOfA() const { return weight + ".lora_A"; }
  std::string nameOfB() const { return weight + ".lora_B"; }
  Ints shapeOfA(int64_t rank) const;
  Ints shapeOfB(int64_t rank) const;
};

/// One for each weight of a matrix product, be it quantised or fused, and of an ungrouped Conv, in
/// order of first use.
std::vector<Adapter> possibleAdapters(const File& file);

/// The model with the branches of these adapters, whose `factors` it holds as initializers.
/// With a `dropout` above 0, each branch begins with a Dropout.
std::shared_ptr<const File> withAdapters(const File& file, const std::vector<Adapter>& adapters,
                                         const Tensors& factors, double scale, double dropout = 0);

/// weight + scale B A, in the weight's own type and order.
Tensor mergedWeight(const Adapter& adapter, const Tensor& weight, const Tensors& factors,
                    double scale);

}  // namespace regrad::onnx
