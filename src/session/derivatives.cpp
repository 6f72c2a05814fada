#include "regrad/derivatives.hpp"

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
