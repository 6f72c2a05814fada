#include "regrad/model.hpp"

#include <set>

#include "base/dtype.hpp"
#include "base/error.hpp"
#include "onnx/edit.hpp"
#include "onnx/infer.hpp"
#include "onnx/registry.hpp"
#include "onnx/weights.hpp"
#include "session/model_access.hpp"

namespace regrad {
std::vector<TensorInfo> Model::inputs() const { return file_->inputs(); }
std::vector<TensorInfo> Model::outputs() const { return file_->outputs(); }

Tensors Model::weights() const {
  Tensors weights;
  for (const std::string& name : onnx::defaultWeights(*file_)) {
    weights.emplace(name, Tensor::copy_of(file_->initializer(name)));
  }
  return weights;
}

std::vector<TensorInfo> Model::weight_info() const {
  return onnx::inferTensors(*file_, onnx::defaultWeights(*file_));
}

std::map<std::string, std::int64_t> Model::opsets() const { return file_->opsets(); }

std::map<std::string, std::int64_t> Model::op_counts() const {
  std::map<std::string, std::int64_t> counts;
  onnx::forEachNode(file_->graph(),
                    [&](const onnx::NodeProto& node) { ++counts[node.qualifiedOp()]; });
  return counts;
}

std::vector<std::string> Model::unsupported_ops() const { return onnx::unsupportedOps(*file_); }

std::vector<std::string> Model::warnings() const {
  std::vector<std::string> warnings = file_->warnings();
  for (std::string& warning : onnx::weightWarnings(*file_)) warnings.push_back(std::move(warning));
  return warnings;
}

Model load(const std::filesystem::path& path) { return ModelAccess::wrap(onnx::File::read(path)); }

Model load(std::span<const std::byte> bytes) { return ModelAccess::wrap(onnx::File::parse(bytes)); }

}  // namespace regrad
