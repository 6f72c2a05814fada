#include "task/outputs.hpp"

#include <algorithm>

#include "base/element.hpp"
#include "onnx/format/source_files.hpp"
#include "onnx/lower/infer.hpp"
#include "onnx/lower/lower.hpp"
#include "onnx/lower/without_feed.hpp"
#include "ops/ops.hpp"
#include "train/loss_options.hpp"
#include "train/probabilities.hpp"

namespace regrad {
namespace {

using onnx::NodeProto;

/// The node that computes the values of a tensor, whatever their type and shape have become since.
const NodeProto* makerOf(const onnx::File& file, std::string_view tensor) {
  constexpr std::array kKeepers = {"Identity", "Cast",      "Reshape",
                                   "Squeeze",  "Unsqueeze", "Flatten"};
  const NodeProto* node = file.producer(tensor);
  while (node != nullptr && !node->inputs.empty() && std::ranges::count(kKeepers, node->op) > 0)
    node = file.producer(node->inputs[0]);
  return node;
}

onnx::Names spelled(const Tensor& labels) {
  onnx::Names names;
  for (int64_t i = 0; i < labels.size() && labels.shape().size() == 1; ++i) {
    if (labels.dtype() == DType::string) names.emplace_back(labels.values<std::string_view>()[i]);
    if (isInteger(labels.dtype())) names.push_back(std::to_string(elementOf<int64_t>(labels, i)));
  }
  return names;
}

/// Those in its attributes, or in the constant from which it picks by an ArgMax.
onnx::Names labelsIn(const onnx::File& file, const NodeProto& node) {
  for (const onnx::AttributeProto& list : node.attributes) {
    if (!list.name.starts_with("classlabels_")) continue;
    if (!list.strings.empty()) return list.strings;
    if (!list.integers.empty())
      return spelled(Tensor::copy_of({list.integers.data(), {std::ssize(list.integers)}}));
  }
  if ((node.op != "Gather" && node.op != "ArrayFeatureExtractor") || node.inputs.size() != 2)
    return {};
  const NodeProto* choice = makerOf(file, node.inputs[1]);
  if (choice == nullptr || !choice->is("ArgMax")) return {};
  const std::string_view table = file.original(node.inputs[0]);
  if (file.findInitializer(table) != nullptr) return spelled(file.initializer(table));
  const NodeProto* constant = file.producer(table);
  const auto* value = constant && constant->is("Constant") ? constant->attribute("value") : nullptr;
  return value != nullptr && value->tensor ? spelled(value->tensor->decode()) : onnx::Names();
}

/// The primitives of each tensor; none where lowering needs a feed, or fails.
std::map<std::string, Value> primitivesOf(const onnx::File& file, Graph& graph) {
  graph.observer = onnx::WithoutFeed();
  onnx::LowerOptions options;
  for (const TensorInfo& input : file.inputs()) {
    const Value value = options.bindings[input.name] = onnx::inputOf(graph, input);
    if (!value) return {};
  }
  try {
    RuleCounts counts;
    return onnx::lower(file, graph, options, counts).tensors;
  } catch (const NeedsFeed&) {
    return {};
  } catch (const Error&) {
    return {};  // a run will name the cause
  }
}

Evidence evidenceIn(Value y) {
  const train::Probabilities probabilities = train::probabilitiesIn(y);
  if (probabilities == train::Probabilities::shared) return Evidence::shared;
  if (probabilities == train::Probabilities::independent) return Evidence::independent;
  if (train::isLogSoftmax(y)) return Evidence::logits;
  for (const Scalar function : {Scalar::relu, Scalar::tanh, Scalar::clamp, Scalar::exp}) {
    if (ops::isScalar(y, function)) return Evidence::values;
  }
  return Evidence::none;
}

Evidence evidenceInNodes(const onnx::File& file, const std::string& tensor) {
  if (holdsStatedProbabilities(file, tensor)) return Evidence::shared;
  const NodeProto* maker = makerOf(file, tensor);
  if (maker != nullptr && maker->op.ends_with("Regressor")) return Evidence::values;
  const auto picksFromIt = [&](const NodeProto& node) {
    return (node.is("ArgMax") || node.is("Softmax")) && node.inputs == onnx::Names{tensor};
  };
  const bool isScore = tensor == "logits" || std::ranges::any_of(file.graph().nodes, picksFromIt);
  return isScore ? Evidence::logits : Evidence::none;
}

}  // namespace

GraphLabels labelsOf(const onnx::File& file) {
  GraphLabels labels;
  onnx::mappedFilesOf(file.message()).guard([&] {
    for (const TensorInfo& output : file.outputs()) {
      const NodeProto* maker = makerOf(file, output.name);
      const onnx::Names own = maker != nullptr ? labelsIn(file, *maker) : onnx::Names();
      if (own.empty() || (!labels.classes.empty() && own != labels.classes)) continue;
      labels.classes = own;
      if (output.kind == Tensor::Kind::tensor && !isFloat(output.dtype))
        labels.output = output.name;
    }
  });
  return labels;
}

std::string scoresBehind(const onnx::File& file, const std::string& tensor) {
  const NodeProto* node = file.producer(file.original(tensor));
  return node != nullptr && node->op == "ZipMap" && !node->inputs.empty() ? node->inputs[0]
                                                                          : tensor;
}

onnx::Names likelyPredictions(const onnx::File& file) {
  onnx::Names names;
  for (const TensorInfo& output : file.outputs()) {
    const std::string scores = scoresBehind(file, output.name);
    const bool isFloating = output.kind == Tensor::Kind::tensor && isFloat(output.dtype);
    if (isFloating && output.name == "logits") return {output.name};
    if ((isFloating || scores != output.name) && std::ranges::count(names, scores) == 0)
      names.push_back(scores);
  }
  if (names.size() < 2) return names;
  // Beside the scores of classes, an output is an embedding, a state, or the same in another form.
  const std::vector<Evidence> evidence = evidenceOf(file, names);
  for (const Evidence wanted : {Evidence::logits, Evidence::shared}) {
    if (std::ranges::count(evidence, wanted) != 1) continue;
    const auto found = names.begin() + (std::ranges::find(evidence, wanted) - evidence.begin());
    std::rotate(names.begin(), found, found + 1);
    break;
  }
  return names;
}

Loss::Term::Holds holdsFor(const Loss::Term& term, Evidence evidence) {
  using enum Loss::Term::Holds;
  if (!areProbabilities(evidence))
    return train::isOneOf<NLLOptions, KLDivOptions, CTCOptions>(term) ? logits : unstated;
  return evidence == Evidence::independent && train::isOneOf<CrossEntropyOptions>(term)
             ? unstated
             : probabilities;
}

std::vector<Evidence> evidenceOf(const onnx::File& file, const onnx::Names& tensors) {
  return onnx::mappedFilesOf(file.message()).guard([&] {
    Graph graph;
    const std::map<std::string, Value> values = primitivesOf(file, graph);
    std::vector<Evidence> all;
    for (const std::string& name : tensors) {
      const Evidence shown = values.contains(name) ? evidenceIn(values.at(name)) : Evidence::none;
      all.push_back(std::max(shown, evidenceInNodes(file, name)));
    }
    return all;
  });
}

bool holdsStatedProbabilities(const onnx::File& file, const std::string& tensor) {
  const NodeProto* node = makerOf(file, tensor);
  if (node == nullptr || !node->op.ends_with("Classifier")) return false;
  const onnx::AttributeProto *transform = node->attribute("post_transform"),
                             *votes = node->attribute("class_weights");
  const std::string last =
      transform != nullptr && !transform->strings.empty() ? transform->strings[0] : "NONE";
  if (last != "NONE") return last != "PROBIT";
  return node->attribute("prob_a") != nullptr ||
         (votes != nullptr &&
          std::ranges::all_of(votes->reals, [](float vote) { return vote >= 0; }));
}

}  // namespace regrad
