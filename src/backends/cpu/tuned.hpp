#pragma once

#include <optional>

#include "kernels/matmul.hpp"
#include "kernels/real.hpp"
#include "plan/plan.hpp"

namespace regrad::backends {

/// A tuned kernel for one op, and what the planner may do around it.
struct Tuned {
  const Primitive* op;
  Kernel (*make)(const plan::Step&, int threads);
  /// By default a kernel takes the nodes whose first input is a float, and where nothing is empty.
  bool (*takes)(const Node&) = nullptr;
  /// Whether it takes the node's own type. By default it takes float64, and float32, to which
  /// others are widened.
  bool (*isNative)(const Node&) = nullptr;
  bool (*reads)(const Node&, size_t input, const ops::Layout&) = nullptr;
  bool (*writes)(const Node&, const ops::Layout&) = nullptr;
  bool (*overwrites)(size_t output, size_t input) = nullptr;
  /// Used, if it gives anything, where input 1 is a constant, or the same for all slabs.
  std::optional<kernels::Prepacked> (*prepack)(const plan::Step&, int threads) = nullptr;
  /// Whether `make` looks at what the inputs hold, beyond literals. Otherwise one kernel serves all
  /// steps that are alike.
  bool looksAtContents = false;
  size_t packedOperand = 1;  ///< the input that `prepack` is about, where it is another
};

inline bool isWidened(const Tuned& tuned, const Node& node) {
  const DType dtype = node.input(0).dtype();
  return dtype != kernels::computedAs(dtype) &&
         (tuned.isNative == nullptr || !tuned.isNative(node));
}

/// Whether no operand is empty, nor the result.
bool isFilled(const Node& node);
/// The default of Tuned::takes.
bool isFilledFloat(const Node& node);
/// The same for a kernel that has no float64.
bool isFilledFloat32(const Node& node);

/// The rows for extremes, sorting and running sums.
std::vector<Tuned> foldKernels();
/// The rows for attention and recurrence.
std::vector<Tuned> sequenceKernels();

/// The kernel that takes `node`, or null.
const Tuned* tunedFor(const Node& node);

}  // namespace regrad::backends
