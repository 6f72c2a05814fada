#include "trainer/trained_model.hpp"

#include <cmath>
#include <random>

#include "base/element.hpp"
#include "model/lowered_model.hpp"
#include "model/model_access.hpp"
#include "onnx/edit/batch_norm_modes.hpp"
#include "onnx/edit/dropout_modes.hpp"
#include "onnx/edit/edit.hpp"
#include "onnx/edit/parameters.hpp"
#include "onnx/edit/quantize.hpp"
#include "onnx/edit/selection.hpp"
#include "onnx/edit/weights.hpp"
#include "onnx/format/parts.hpp"
#include "train/losses.hpp"
#include "trainer/lora_targets.hpp"

namespace regrad {
namespace {

using onnx::NodeProto;

bool usesBatchIn(const std::string& mode, const NodeProto& node) {
  return mode == "file" ? onnx::usesBatchStatistics(node) : mode == "train";
}

void requireMode(const std::string& mode) {
  require(mode == "file" || mode == "train" || mode == "frozen",
          "a mode of batch_norm must be 'file', 'train' or 'frozen', not '{}'", mode);
}

/// A node answers to its own name, its result's, and those of its scale, bias and statistics.
bool answersTo(const NodeProto& node, const std::string& glob) {
  const auto matches = [&](const std::string& name) { return onnx::matchesGlob(glob, name); };
  return matches(node.label()) || matches(node.outputs[0]) ||
         std::any_of(node.inputs.begin() + 1, node.inputs.end(), matches);
}

/// Each node's mode: that of the narrowest glob that matches it.
std::vector<std::string> modesOf(const std::vector<const NodeProto*>& nodes,
                                 const std::map<std::string, std::string>& globs) {
  std::vector<std::string> modes(nodes.size(), "file");
  std::vector<int64_t> narrowest(nodes.size(), INT64_MAX);
  for (const auto& [glob, mode] : globs) {
    requireMode(mode);
    const auto matches = [&](const NodeProto* node) { return answersTo(*node, glob); };
    const int64_t width = std::ranges::count_if(nodes, matches);
    if (width == 0) {
      std::vector<std::string> labels(nodes.size());
      std::ranges::transform(nodes, labels.begin(), &NodeProto::label);
      fail("'{}' in batch_norm matches no BatchNormalization; the model has {}", glob,
           nodes.empty() ? "none" : quotedList(labels));
    }
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!matches(nodes[i]) || width > narrowest[i]) continue;
      require(width < narrowest[i] || modes[i] == mode, "batch_norm makes {} both '{}' and '{}'",
              nodes[i]->describe(), modes[i], mode);
      modes[i] = mode;
      narrowest[i] = width;
    }
  }
  return modes;
}

/// Uniform within 1 / sqrt(inputs), as PyTorch starts a linear layer.
Tensor randomFactor(DType dtype, const Ints& shape, std::mt19937_64& random) {
  Tensor factor(dtype, shape);
  const double bound = std::sqrt(static_cast<double>(shape[0]) / factor.size());
  for (int64_t i = 0; i < factor.size(); ++i) {
    const double unit = std::ldexp(static_cast<double>(random()), -64);
    storeElement(dtype, factor.mutable_data(), i, (2 * unit - 1) * bound);
  }
  return factor;
}

std::vector<Variable> variablesOf(const onnx::File& file, const std::vector<std::string>& names) {
  std::vector<Variable> variables;
  variables.reserve(names.size());
  for (const std::string& name : names) variables.emplace_back(name, file.initializer(name));
  return variables;
}

Model sourceFor(const Model& given, const TrainingOptions& options, const StoredChoice* stored) {
  if (stored != nullptr && !stored->has_source_parameters) return given;
  // Under LoRA an embedding is frozen, and an adapter can be merged into a copy of it.
  const bool trains_embeddings = !options.lora || options.train.has_value();
  const auto restored = onnx::withSourceParameters(ModelAccess::file(given), trains_embeddings);
  return restored ? ModelAccess::wrap(restored) : given;
}

}  // namespace

TrainedModel::TrainedModel(const Model& given, const TrainingOptions& options, Runtime& runtime,
                           const StoredChoice* stored)
    : given_(given),
      source_(sourceFor(given, options, stored)),
      file_(std::shared_ptr<void>(), &ModelAccess::file(source_)) {
  onnx::requireSupported(*file_);
  setBatchNormModes(options.batch_norm, runtime);
  if (!options.dropout) file_ = onnx::withoutDropout(*file_);
  std::optional<std::vector<std::string>> train = options.train;
  if (options.lora) {
    const std::vector<std::string> factors = addAdapters(*options.lora, options.seed, stored);
    if (!train) train.emplace();
    train->insert(train->end(), factors.begin(), factors.end());
  }
  if (std::optional<onnx::Message> resting = onnx::withDropoutAtRest(*file_, file_->message()))
    file_ = std::make_shared<const onnx::File>(std::move(*resting));
  weights_ = variablesOf(
      *file_, stored != nullptr
                  ? onnx::resumedWeights(*file_, train, options.freeze, stored->variables)
                  : onnx::selectWeights(*file_, train, options.freeze));
  statistics_ = variablesOf(*file_, onnx::runningStatistics(*file_));
  chooseWeightOrders(options.loss, runtime);
  for (const Variable& weight : weights_) {
    const Tensor filed = file_->initializer(weight.name);
    runtime.state[weight.key()] = weight.dtype == weight.keptType()
                                      ? runtime.transposed(filed, weight.order)
                                      : weight.toKept(filed);
    file_->findInitializer(weight.name)->release();
  }
  for (const Variable& statistic : statistics_) {
    runtime.state[statistic.key()] = statistic.toKept(file_->initializer(statistic.name));
  }
}

/// Lowers the model once to see how it uses its weights, which also shows any invalid node early.
void TrainedModel::chooseWeightOrders(const Loss& loss, Runtime& runtime) {
  const std::optional<FeedSignature> signature = feedRulesOf(*file_).declared();
  if (!signature) return;
  Graph graph;
  RuleCounts counts;
  const TraceContext context{graph, counts, runtime, signature->addTo(graph)};
  onnx::LowerOptions lowering{.mode = onnx::Mode::training};
  Values values;
  for (const Variable& weight : weights_) {
    values.push_back(graph.standIn({weight.dtype, shapeOf(weight.shape)}));
    lowering.bindings[weight.name] = values.back();
  }
  try {
    const LoweredModel lowered(*file_, context, lowering);
    Values read = lowered.outputs().computation.results;
    for (const Loss::Term& term : loss.terms()) {
      requireTensor(*file_, term.tensor, "the loss");
      read.push_back(lowered.tensor(term.tensor));
      const auto remark =
          train::remarkOn(term, read.back(), onnx::logitsBehind(*file_, term.tensor));
      if (remark) runtime.warn(*remark);
    }
    chooseOrders(weights_, values, read);
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the file's order serves too
  }
}

std::set<std::string> TrainedModel::variables() const {
  std::set<std::string> names;
  for (const auto* variables : {&weights_, &statistics_}) {
    for (const Variable& variable : *variables) names.insert(variable.name);
  }
  return names;
}

const Variable& TrainedModel::weightLike(const std::string& name, const TensorView& tensor) const {
  const auto weight = std::ranges::find(weights_, name, &Variable::name);
  if (weight == weights_.end()) {
    fail("'{}' is not a trained weight{}", name, didYouMean(name, namesOf(weights_)));
  }
  return weight->like(tensor);
}

void TrainedModel::setBatchNormModes(const BatchNormModes& modes, Runtime& runtime) {
  std::vector<const NodeProto*> nodes;
  onnx::forEachNode(file_->graph(), [&](const NodeProto& node) {
    if (node.is("BatchNormalization") && !node.inputs.empty() && !node.outputs.empty()) {
      nodes.push_back(&node);
    }
  });
  std::vector<std::string> chosen;
  if (const auto* mode = std::get_if<std::string>(&modes)) {
    requireMode(*mode);
    chosen.assign(nodes.size(), *mode);
    if (nodes.empty() && *mode == "train") {
      runtime.warn(
          "batch_norm is 'train', but the model has no BatchNormalization; an export for inference "
          "folds each into the convolution before it");
    }
  } else {
    chosen = modesOf(nodes, std::get<1>(modes));
  }
  std::map<std::string, bool> usesBatch;
  bool differs = false;
  const onnx::FrozenParts frozen(file_->message());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (frozen.hold(nodes[i]->outputs[0])) chosen[i] = "frozen";
    const bool mode = usesBatch[nodes[i]->outputs[0]] = usesBatchIn(chosen[i], *nodes[i]);
    differs |= mode != onnx::usesBatchStatistics(*nodes[i]);
  }
  if (differs) file_ = onnx::withBatchNormModes(*file_, usesBatch);
}

std::vector<std::string> TrainedModel::addAdapters(const LoRA& lora, uint64_t seed,
                                                   const StoredChoice* stored) {
  adapters_ = chooseAdapters(*file_, lora, stored);
  std::mt19937_64 random(seed);
  Tensors factors;
  std::vector<std::string> names;
  for (const onnx::Adapter& adapter : adapters_) {
    factors[adapter.nameOfA()] = randomFactor(adapter.dtype, adapter.shapeOfA(), random);
    factors[adapter.nameOfB()] = Tensor::zeros(adapter.dtype, adapter.shapeOfB());
    names.insert(names.end(), {adapter.nameOfA(), adapter.nameOfB()});
  }
  file_ = onnx::withAdapters(*file_, adapters_, factors, lora.dropout);
  return names;
}

Model TrainedModel::tuned(Tensors tensors, bool requantize,
                          std::vector<std::string>& unmerged) const {
  const onnx::File& source = ModelAccess::file(source_);
  const auto take = [&](const std::string& name) {
    const auto node = tensors.extract(name);
    return node ? node.mapped() : file_->initializer(name);
  };
  Tensors factors;
  for (const onnx::Adapter& adapter : adapters_) {
    for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()}) {
      if (!factors.contains(name)) factors[name] = take(name);
    }
  }
  std::vector<onnx::Adapter> apart;
  std::set<std::string> seen;
  for (const onnx::Adapter& adapter : adapters_) {
    if (!seen.insert(adapter.weight).second) continue;
    const std::vector<onnx::Adapter> own = onnx::adaptersOf(adapter.weight, adapters_);
    const onnx::WeightChange change(own, factors);
    if (adapter.isMergeable) {
      tensors[adapter.weight] = change.addedTo(take(adapter.weight));
    } else if (!requantize || !onnx::requantize(source, adapter.weight, change, tensors)) {
      apart.insert(apart.end(), own.begin(), own.end());
      unmerged.push_back(adapter.weight);
    }
  }
  const std::shared_ptr<const onnx::File> file = onnx::forInference(source, tensors);
  return ModelAccess::wrap(apart.empty() ? file : onnx::withAdapters(*file, apart, factors));
}

}  // namespace regrad
