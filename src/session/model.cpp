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
namespace {

void checkGradientNames(const onnx::File& file, const std::string& of,
                        const std::vector<Wrt>& wrt) {
  const std::vector<std::string> names = file.tensorNames();
  const std::set<std::string> existing(names.begin(), names.end());
  const auto requireTensor = [&](std::string_view argument, const std::string& name) {
    if (existing.contains(name)) return;
    fail("grad: `{}` names '{}', which is not a tensor of the model{}", argument, name,
         didYouMean(name, names));
  };
  requireTensor("of", of);
  require(!wrt.empty(), "grad: `wrt` must name at least one tensor");
  std::set<std::string> added;
  for (const auto& [tensor, output] : wrt) {
    requireTensor("wrt", tensor);
    require(!output.empty(), "grad: the name for the gradient of '{}' is empty", tensor);
    require(!existing.contains(output) && added.insert(output).second,
            "grad: the name '{}' is already taken; choose another for the gradient of '{}'", output,
            tensor);
  }
}

}  // namespace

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

void Model::save(const std::filesystem::path& path) const { file_->save(path); }
std::vector<std::byte> Model::to_bytes() const { return file_->toBytes(); }

Model load(const std::filesystem::path& path) { return ModelAccess::wrap(onnx::File::read(path)); }

Model load(std::span<const std::byte> bytes) { return ModelAccess::wrap(onnx::File::parse(bytes)); }

Model grad(const Model& model, const std::string& of, const std::vector<Wrt>& wrt) {
  const onnx::File& file = ModelAccess::file(model);
  checkGradientNames(file, of, wrt);
  std::vector<std::string> tensors = {of};
  for (const Wrt& each : wrt) tensors.push_back(each.tensor);
  std::vector<TensorInfo> infos = onnx::inferTensors(file, tensors);
  for (const TensorInfo& info : infos) {
    require(isFloat(info.dtype), "grad: '{}' is {}, and only floating tensors have gradients",
            info.name, dtype_name(info.dtype));
  }
  tensors.erase(tensors.begin());
  infos.erase(infos.begin());
  for (size_t i = 0; i < wrt.size(); ++i) infos[i].name = wrt[i].output;
  return ModelAccess::wrap(onnx::withGradient(file, of, tensors, infos));
}

Model grad(const Model& model, const std::string& of, const std::vector<std::string>& wrt) {
  return grad(model, of, std::vector<Wrt>(wrt.begin(), wrt.end()));
}

}  // namespace regrad
