#include "session/lowered_model.hpp"

namespace regrad::session {

FeedRules feedRulesOf(const onnx::File& file) {
  FeedRules rules{.required = file.inputs()};
  const std::vector<std::string> overridable = file.overridableInputs();
  for (const TensorInfo& info : file.initializerInfo()) {
    if (std::ranges::count(overridable, info.name) > 0) rules.optional.push_back(info);
  }
  return rules;
}

void requireTensor(const onnx::File& file, const std::string& name, std::string_view role) {
  const std::vector<std::string> names = file.tensorNames();
  if (std::ranges::count(names, name) > 0) return;
  std::vector<std::string> outputs;
  for (const TensorInfo& info : file.outputs()) outputs.push_back(info.name);
  fail("{} names '{}', but the model has no such tensor (its outputs are {}){}", role, name,
       quotedList(outputs), didYouMean(name, names));
}

LoweredModel::LoweredModel(const onnx::File& file, const BuildContext& context,
                           onnx::LowerOptions options)
    : file_(file), context_(context) {
  options.bindings.insert(context.feed.begin(), context.feed.end());
  options.randomKey = context.state(Engine::kRandomKey);
  lowered_ = onnx::lower(file, context.graph, options, context.counts);
  bindings_ = std::move(options.bindings);
}

Value LoweredModel::tensor(const std::string& name) const {
  for (const auto* values : {&lowered_.tensors, &bindings_}) {
    if (const auto found = values->find(name); found != values->end()) return found->second;
  }
  require(file_.findInitializer(name) != nullptr, "the tensor '{}' is not computed in this mode",
          name);
  return context_.graph.constant(file_.initializer(name));
}

Recipe LoweredModel::outputs() const {
  Recipe recipe;
  for (const TensorInfo& output : file_.outputs()) recipe.add(output.name, tensor(output.name));
  return recipe;
}

}  // namespace regrad::session
