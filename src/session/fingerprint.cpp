#include "session/fingerprint.hpp"

#include "data/inflate.hpp"
#include "onnx/digest.hpp"
#include "onnx/edit.hpp"
#include "onnx/fields.hpp"
#include "session/model_access.hpp"
#include "session/trainer.hpp"

namespace regrad::session {
namespace {

/// The initializers that a checkpoint holds.
std::set<std::string> variablesOf(const Trainer& trainer) {
  std::set<std::string> names;
  for (const auto* variables : {&trainer.weights, &trainer.statistics}) {
    for (const Variable& variable : *variables) names.insert(variable.name);
  }
  return names;
}

}  // namespace

Fingerprint::Fingerprint(const Trainer& trainer) {
  const onnx::File& file = ModelAccess::file(trainer.model.source());
  onnx::ModelDigests digests(variablesOf(trainer));
  source_ = fmt::format("{:016x}", digests.of(file));
  saved_ = fmt::format("{:016x}", digests.of(*onnx::forInference(file, {})));
}

std::string Fingerprint::text() const { return source_ + " " + saved_; }

bool Fingerprint::matches(std::string_view stored) const {
  return stored.starts_with(source_) || stored.ends_with(source_) || stored.starts_with(saved_);
}

// A sum of checksums, so that no order matters: one for each op, and one for the start of each
// initializer that the checkpoint does not hold.
std::string firstFingerprintOf(const Trainer& trainer) {
  // The smallest initializers are sizes and switches, which saving for inference may change.
  constexpr size_t kLeastBytes = 65, kMostBytes = 4096;
  const onnx::File& file = ModelAccess::file(trainer.model.source());
  uint32_t sum = 0;
  onnx::forEachNode(file.graph(), [&](const onnx::NodeProto& node) {
    if (node.is("Constant") || node.is("Identity") || node.is("Dropout")) return;
    sum += data::crc32Of(data::asBytes(node.op));
  });

  const std::set<std::string> stored = variablesOf(trainer);
  const onnx::Message graph = file.message().child(onnx::ModelField::graph);
  for (const onnx::Message& tensor : graph.children(onnx::GraphField::initializer)) {
    if (stored.contains(tensor.text(onnx::TensorField::name))) continue;
    Bytes bytes = tensor.bytes(onnx::TensorField::rawData);
    if (bytes.span.empty()) bytes = tensor.fixed(onnx::TensorField::floatData, sizeof(float));
    if (bytes.span.size() < kLeastBytes) continue;
    sum += data::crc32Of(bytes.span.first(std::min(bytes.span.size(), kMostBytes)));
  }
  return fmt::format("{:08x}", sum);
}

}  // namespace regrad::session
