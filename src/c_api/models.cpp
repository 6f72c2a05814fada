#include "c_api/boundary.hpp"
#include "c_api/options.hpp"
#include "c_api/tensors.hpp"
#include "regrad/derivatives.hpp"

using namespace regrad;
using namespace regrad::c_api;

namespace {

Model derivativeOf(const Model& model, const std::string& of, std::vector<Wrt> wrt,
                   Options options) {
  const std::vector<std::string> kinds = {"grad", "vjp", "jvp", "hvp", "jacobian", "hessian"};
  const std::string& kind = kinds[options.choice("kind", kinds)];
  MatrixOptions matrix;
  if (kind == "jacobian" || kind == "hessian") options.read("batch_axis", matrix.batch_axis);
  std::vector<std::string> names;
  options.read("name", names);
  options.finish();
  require(names.empty() || names.size() == wrt.size(),
          "the option 'name' needs a value for each of the {} tensors of 'wrt', but has {}",
          wrt.size(), names.size());
  for (size_t i = 0; i < names.size(); ++i) wrt[i].name = names[i];

  if (kind == "vjp") return vjp(model, {of}, wrt);
  if (kind == "jvp") return jvp(model, {of}, wrt);
  if (kind == "hvp") return hvp(model, of, wrt);
  if (kind == "jacobian") return jacobian(model, of, wrt, matrix);
  if (kind == "hessian") return hessian(model, of, wrt, matrix);
  return grad(model, of, wrt);
}

}  // namespace

regrad_error* regrad_load(const char* path, regrad_model** model) {
  return produce(model, "model", [&] { return new regrad_model{load(given(path, "path"))}; });
}

regrad_error* regrad_load_bytes(const void* bytes, size_t size, regrad_model** model) {
  return produce(model, "model", [&] {
    return new regrad_model{load(listOf(static_cast<const std::byte*>(bytes), size, "bytes"))};
  });
}

void regrad_model_free(regrad_model* model) { delete model; }

regrad_error* regrad_model_inputs(const regrad_model* model, regrad_tensors** inputs) {
  return produce(inputs, "inputs", [&] { return newTensors(given(model, "model")->inputs()); });
}

regrad_error* regrad_model_outputs(const regrad_model* model, regrad_tensors** outputs) {
  return produce(outputs, "outputs", [&] { return newTensors(given(model, "model")->outputs()); });
}

regrad_error* regrad_model_weights(const regrad_model* model, regrad_tensors** weights) {
  return produce(weights, "weights", [&] { return newTensors(given(model, "model")->weights()); });
}

regrad_error* regrad_model_with_head(const regrad_model* model, int64_t classes,
                                     const regrad_option* options, size_t option_count,
                                     regrad_model** headed) {
  return produce(headed, "headed", [&] {
    Options unread(options, option_count);
    std::optional<std::string> output;
    uint64_t seed = 0;
    unread.read("output", output);
    unread.read("seed", seed);
    unread.finish();
    return new regrad_model{given(model, "model")->with_head(classes, output, seed)};
  });
}

regrad_error* regrad_model_save(const regrad_model* model, const char* path) {
  return guarded([&] { given(model, "model")->save(given(path, "path")); });
}

regrad_error* regrad_model_to_bytes(const regrad_model* model, void** bytes, size_t* size) {
  return produce(bytes, "bytes", [&] {
    *given(size, "size") = 0;
    const std::vector<std::byte> file = given(model, "model")->to_bytes();
    void* copy = handOut(file);
    *size = file.size();
    return copy;
  });
}

regrad_error* regrad_grad(const regrad_model* model, const char* of, const char* const* wrt,
                          size_t wrt_count, const regrad_option* options, size_t option_count,
                          regrad_model** derivative) {
  return produce(derivative, "derivative", [&] {
    std::vector<Wrt> tensors;
    for (const char* name : listOf(wrt, wrt_count, "wrt")) tensors.emplace_back(given(name, "wrt"));
    return new regrad_model{derivativeOf(*given(model, "model"), given(of, "of"),
                                         std::move(tensors), {options, option_count})};
  });
}
