#include "model/lowered_model.hpp"

#include "model/decoders/default_inputs.hpp"
#include "onnx/lower/requests.hpp"

namespace regrad {

FeedRules feedRulesOf(const onnx::File& file) {
  // The solvers that ask for derivatives, such as SciPy's, work in float64.
  FeedRules rules{.takesFloat64 = onnx::hasRequests(file)};
  const onnx::Names defaults = inputsWithDefaults(file);
  for (const TensorInfo& input : file.inputs())
    (std::ranges::count(defaults, input.name) > 0 ? rules.optional : rules.required)
        .push_back(input);
  const std::vector<std::string> overridable = file.overridableInputs();
  for (const TensorInfo& info : file.initializerInfo()) {
    if (std::ranges::count(overridable, info.name) > 0) rules.optional.push_back(info);
  }
  return rules;
}

bool hasTensor(const onnx::File& file, const std::string& name) {
  return file.producer(name) != nullptr || file.findInitializer(name) != nullptr ||
         std::ranges::count(file.graph().inputs, name, &TensorInfo::name) > 0;
}

void requireTensor(const onnx::File& file, const std::string& name, std::string_view role) {
  if (hasTensor(file, name)) return;
  std::vector<std::string> outputs;
  for (const TensorInfo& info : file.outputs()) outputs.push_back(info.name);
  fail("{} names '{}', but the model has no such tensor (its outputs are {}){}", role, name,
       quotedList(outputs), didYouMean(name, file.tensorNames()));
}

LoweredModel::LoweredModel(const onnx::File& file, const TraceContext& context,
                           onnx::LowerOptions options)
    : file_(file), context_(context), bindings_(context.feed), rebatching_(file, bindings_) {
  options.bindings.merge(bindings_);
  addDefaultInputs(file, options.bindings);
  options.randomKey = context.state(Runtime::kRandomKey);
  bindings_ = options.bindings;
  lowered_ = rebatching_.lower(file, context.graph, std::move(options), context.counts);
}

Value LoweredModel::tensor(const std::string& name) const { return rebatching_(single(name)); }

Value LoweredModel::single(const std::string& name) const {
  for (const auto* values : {&lowered_.tensors, &bindings_}) {
    if (const auto found = values->find(name); found != values->end()) return found->second;
  }
  require(file_.findInitializer(name) != nullptr, "the tensor '{}' is not computed in this mode",
          name);
  return context_.graph.constant(file_.initializer(name));
}

Outputs LoweredModel::outputs() const {
  Outputs outputs;
  for (const TensorInfo& output : file_.outputs()) outputs.add(output.name, tensor(output.name));
  return outputs;
}

}  // namespace regrad
