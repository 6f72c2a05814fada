// Loads bytes as a model, and runs, differentiates and saves it. Anything but an Error is a
// finding.

#include "base/element.hpp"
#include "base/ints.hpp"
#include "regrad/derivatives.hpp"
#include "regrad/error.hpp"
#include "regrad/inference.hpp"

namespace regrad {
namespace {

Tensor madeUp(const TensorInfo& input) {
  constexpr int64_t kMostElements = 1 << 15;
  Ints shape;
  for (const Axis& axis : input.shape) {
    shape.push_back(std::holds_alternative<int64_t>(axis) ? std::get<int64_t>(axis) : 2);
  }
  if (product(shape) > kMostElements) throw Error("a large input would only be slow");
  Tensor tensor = Tensor::zeros(input.dtype, shape);
  for (int64_t i = 0; isComputable(input.dtype) && i < tensor.size(); ++i) {
    storeElement(input.dtype, tensor.mutable_data(), i,
                 isFloat(input.dtype) ? i % 7 * 0.3 - 0.5 : i % 2);
  }
  return tensor;
}

void exercise(std::span<const std::byte> bytes) {
  const Model model = load(bytes);
  std::ignore = model.warnings();
  std::ignore = model.training_warnings();
  std::ignore = load(model.to_bytes());
  Tensors arrays;
  std::vector<std::string> wrt;
  for (const TensorInfo& input : model.inputs()) {
    arrays[input.name] = madeUp(input);
    if (isFloat(input.dtype)) wrt.push_back(input.name);
  }
  for (const TensorInfo& weight : model.weight_info()) wrt.push_back(weight.name);
  const Feed feed(arrays.begin(), arrays.end());
  const InferenceOptions options{.threads = 1, .device = bytes.size() % 4 ? "cpu" : "reference"};
  InferenceSession(model, options).run(feed);
  if (wrt.empty() || model.outputs().empty()) return;
  const Model derived = grad(model, model.outputs().back().name, wrt);
  InferenceSession(derived, options).run(feed);
  if (bytes.size() % 3 == 0) std::ignore = derived.to_bytes();
}

}  // namespace
}  // namespace regrad

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  try {
    regrad::exercise(std::as_bytes(std::span(bytes, size)));
  } catch (const regrad::Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
  return 0;
}
