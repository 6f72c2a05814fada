#include "trainer/fingerprint.hpp"

#include "data/inflate.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/digest.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/format/fields.hpp"
#include "trainer/trained_model.hpp"

namespace regrad {

Fingerprint::Fingerprint(const TrainedModel& model) {
  const onnx::File& file = ModelAccess::file(model.source());
  onnx::ModelDigests digests(model.variables());
  source_ = fmt::format("{:016x}", digests.of(file));
  saved_ = fmt::format("{:016x}", digests.of(*onnx::forInference(file, {})));
}

std::string Fingerprint::text() const { return source_ + " " + saved_; }

bool Fingerprint::matches(std::string_view stored) const {
  return stored.starts_with(source_) || stored.ends_with(source_) || stored.starts_with(saved_);
}

// A sum of checksums, so that no order matters: one for each op, and one for the start of each
// initializer that the checkpoint does not hold.
std::string firstFingerprintOf(const TrainedModel& model) {
  // The smallest initializers are sizes and switches, which saving for inference may change.
  constexpr size_t kLeastBytes = 65, kMostBytes = 4096;
  const onnx::File& file = ModelAccess::file(model.source());
  uint32_t sum = 0;
  onnx::forEachNode(file.graph(), [&](const onnx::NodeProto& node) {
    if (node.is("Constant") || node.is("Identity") || node.is("Dropout")) return;
    sum += data::crc32Of(data::asBytes(node.op));
  });

  const std::set<std::string> stored = model.variables();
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

}  // namespace regrad
