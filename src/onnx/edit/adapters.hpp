#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "onnx/format/file.hpp"

// Low-rank adapters as a branch of standard nodes beside each layer: y + scale (x A') B'. The
// layer's own weight stays a constant, so nothing of its size is ever differentiated.

namespace regrad::onnx {

/// A weight that layers multiply by, or some of its outputs, and the factors A [rank, in, taps...]
/// and B [out, rank, 1...] that adapt it.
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

  int64_t before = 0, after = 0;  ///< the weight's outputs on either side of its own
  std::string part{};             ///< ".q_proj", where weight and module are not one and the same
  std::string sharedA{};          ///< the name of the A of another piece of its module
  int64_t rank = 0;
  double scale = 1;

  std::string name() const { return weight + part; }
  std::string nameOfA() const { return sharedA.empty() ? name() + ".lora_A" : sharedA; }
  std::string nameOfB() const { return name() + ".lora_B"; }
  int64_t allOutputs() const { return before + outputs + after; }
  Ints shapeOfA() const;
  Ints shapeOfB() const;
};

/// One for each weight of a matrix product, be it quantised or fused, and of an ungrouped Conv, in
/// order of first use.
std::vector<Adapter> possibleAdapters(const File& file);

/// The model with the branches of these adapters, whose `factors` it holds as initializers.
/// With a `dropout` above 0, each branch begins with a Dropout.
std::shared_ptr<const File> withAdapters(const File& file, const std::vector<Adapter>& adapters,
                                         const Tensors& factors, double dropout = 0);

/// Those that adapt `weight`.
std::vector<Adapter> adaptersOf(const std::string& weight, const std::vector<Adapter>& adapters);

/// What the adapters of one weight add to it: the sum of their scale B A.
class WeightChange {
 public:
  WeightChange(std::vector<Adapter> adapters, const Tensors& factors);

  /// For one of the weight's outputs, by input and tap.
  std::vector<double> row(int64_t output) const;
  /// The sum, in the weight's own type and order.
  Tensor addedTo(const Tensor& weight) const;

 private:
  std::vector<Adapter> adapters_;
  std::map<std::string, std::vector<double>> factors_;
};

}  // namespace regrad::onnx
