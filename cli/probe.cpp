#include "probe.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <random>

#include "inputs.hpp"
#include "regrad/regrad.hpp"
#include "terminal.hpp"
#include "values.hpp"

namespace regrad::cli {
namespace {

using Sizes = std::map<std::string, int64_t>;

Sizes sizesOf(const ProbeCall& call, const std::vector<TensorInfo>& inputs) {
  std::vector<std::string> axes;
  for (const TensorInfo& input : inputs) {
    for (const Axis& axis : input.shape) {
      const auto* name = std::get_if<std::string>(&axis);
      if (name != nullptr && std::ranges::count(axes, *name) == 0) axes.push_back(*name);
    }
  }
  Sizes sizes;
  for (const std::string& use : call.sizes) {
    const std::string name = use.substr(0, use.rfind('='));
    const char* end = use.data() + use.size();
    int64_t& size = sizes[name];
    if (name == use || std::from_chars(&use[name.size() + 1], end, size).ptr != end || size < 1) {
      throw WrongCall(fmt::format("--size: expected AXIS=SIZE, as in batch=8, not '{}'", use));
    }
    if (std::ranges::count(axes, name) == 0) {
      throw Error(fmt::format("--size: no axis is called '{}'; the model names {}", name,
                              quotedNames(axes)));
    }
  }
  return sizes;
}

/// Floats between 0 and 1, where nearly all functions are defined. Ones suit masks and indices.
Tensor madeUp(const TensorInfo& input, Sizes& sizes) {
  if (!input.has_rank || input.kind != TensorView::Kind::tensor || input.dtype == DType::string) {
    throw Error(fmt::format("cannot make up the input '{0}'; pass --input {0}=FILE", input.name));
  }
  std::vector<int64_t> shape;
  for (const Axis& axis : input.shape) {
    const auto* name = std::get_if<std::string>(&axis);
    const auto* size = std::get_if<int64_t>(&axis);
    shape.push_back(size ? *size : name ? sizes.try_emplace(*name, 1).first->second : 1);
  }
  Tensor numbers(DType::float32, shape);
  std::minstd_rand random(shape.size());
  std::uniform_real_distribution<float> between(0.1f, 0.9f);
  for (float& x : numbers.mutable_values<float>())
    x = isFloating(input.dtype) ? between(random) : 1;
  note(fmt::format("'{}' is made up, with the shape {}", input.name, shapeText(shape)));
  return convert(numbers, input.dtype);
}

Tensors inputsOf(const ProbeCall& call, const Model& model) {
  const std::vector<TensorInfo> inputs = model.inputs();
  Sizes sizes = sizesOf(call, inputs);
  Tensors arrays = readInputs(call, call.inputs, model, Missing::allowed);
  for (const TensorInfo& input : inputs) {
    if (!arrays.contains(input.name)) continue;
    const std::vector<int64_t>& shape = arrays.at(input.name).shape();
    for (size_t i = 0; i < std::min(shape.size(), input.shape.size()); ++i) {
      if (const auto* name = std::get_if<std::string>(&input.shape[i])) sizes[*name] = shape[i];
    }
  }
  for (const TensorInfo& input : inputs) {
    if (!arrays.contains(input.name) && !input.optional) arrays[input.name] = madeUp(input, sizes);
  }
  return arrays;
}

Report train(const ProbeCall& call, const Model& model, Feed feed, bool profile,
             const std::function<bool()>& again) {
  const std::vector<TensorInfo> outputs = model.outputs();
  const auto output = std::ranges::find_if(outputs, isFloating, &TensorInfo::dtype);
  if (output == outputs.end()) throw Error("--train: the model has no floating output");
  const std::string target = "target of the loss";
  TrainingSession trainer(model, {.loss = MSE(output->name, {.target = target}),
                                  .threads = call.threads,
                                  .device = call.device,
                                  .patterns = Patterns(call.patterns),
                                  .profile = profile});
  const Tensor y = trainer.run(feed).at(output->name);
  const Tensor zeros = Tensor::zeros(y.dtype(), y.shape());
  feed.emplace(target, zeros);
  note(fmt::format("the step is AdamW's, on the mean square of '{}'", output->name));
  trainer.step(feed);
  while (again()) trainer.step(feed);
  warn(trainer.take_warnings());
  return trainer.report();
}

}  // namespace

Report probe(const ProbeCall& call, const Model& model, bool profile,
             const std::function<bool()>& again) {
  const Tensors inputs = inputsOf(call, model);
  const Feed feed(inputs.begin(), inputs.end());
  if (call.train) return train(call, model, feed, profile, again);
  InferenceSession session(model, {.threads = call.threads,
                                   .device = call.device,
                                   .patterns = Patterns(call.patterns),
                                   .profile = profile});
  session.run(feed);
  while (again()) session.run(feed);
  warn(session.take_warnings());
  return session.report();
}

}  // namespace regrad::cli
