#pragma once

#include <optional>
#include <string>
#include <vector>

#include "regrad/model.hpp"
#include "regrad/tensor.hpp"

#pragma GCC visibility push(default)
namespace regrad {

struct CheckOptions {
  /// The inputs that it lacks are made up: random floats, or ones, with 2 for each dynamic size.
  Feed feed{};
  /// Inputs and weights; by default, all that are floating.
  std::vector<std::string> wrt{};
  std::optional<int> threads{};
  std::string device = "cpu";
};

struct Comparison {
  std::string tensor;
  std::string against;  ///< "reference" or "differences"
  double error = 0;     ///< relative to the size of the tensor
  double tolerance = 0;
  bool passed() const { return error <= tolerance; }
};

/// Compares the outputs and gradients of a model in inference mode with those of the reference
/// device, and the gradients with finite differences.
std::vector<Comparison> check_model(const Model& model, const CheckOptions& options = {});

}  // namespace regrad
#pragma GCC visibility pop
