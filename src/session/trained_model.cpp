#include "session/trained_model.hpp"

#include <cmath>
#include <random>

#include "base/element.hpp"
#include "onnx/batch_norm_modes.hpp"
#include "onnx/dropout_modes.hpp"
#include "onnx/edit.hpp"
#include "onnx/lower.hpp"
#include "onnx/weights.hpp"
#include "session/model_access.hpp"
#include "session/selection.hpp"

namespace regrad::session {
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
  const auto matches = [&](const std::string& name) { return matchesGlob(glob, name); };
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

}  // namespace

TrainedModel::TrainedModel(const Model& source, const TrainingOptions& options, Engine& engine)
    : source_(source), file_(std::shared_ptr<void>(), &ModelAccess::file(source_)) {
  onnx::requireSupported(*file_);
  setBatchNormModes(options.batch_norm, engine);
  if (!options.dropout) file_ = onnx::withoutDropout(*file_);
  std::optional<std::vector<std::string>> train = options.train;
  if (options.lora) {
    const std::vector<std::string> factors = addAdapters(*options.lora, options.seed);
    if (!train) train.emplace();
    train->insert(train->end(), factors.begin(), factors.end());
  }
  if (std::optional<onnx::Message> resting = onnx::withDropoutAtRest(*file_, file_->message()))
    file_ = std::make_shared<const onnx::File>(std::move(*resting));
  weights_ = selectWeights(*file_, train, options.freeze);
}

void TrainedModel::setBatchNormModes(const BatchNormModes& modes, Engine& engine) {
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
      engine.warn(
          "batch_norm is 'train', but the model has no BatchNormalization; an export for inference "
          "folds each into the convolution before it");
    }
  } else {
    chosen = modesOf(nodes, std::get<1>(modes));
  }
  std::map<std::string, bool> usesBatch;
  bool differs = false;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool mode = usesBatch[nodes[i]->outputs[0]] = usesBatchIn(chosen[i], *nodes[i]);
    differs |= mode != onnx::usesBatchStatistics(*nodes[i]);
  }
  if (differs) file_ = onnx::withBatchNormModes(*file_, usesBatch);
}

std::vector<std::string> TrainedModel::addAdapters(const LoRA& lora, uint64_t seed) {
  require(lora.rank >= 1, "the rank of lora must be at least 1, not {}", lora.rank);
  require(lora.alpha > 0 && std::isfinite(lora.alpha), "the alpha of lora must be above 0, not {}",
          lora.alpha);
  require(lora.dropout >= 0 && lora.dropout < 1,
          "the dropout of lora must be at least 0 and below 1, not {}", lora.dropout);
  scale_ = lora.alpha / lora.rank;
  adapters_ = onnx::possibleAdapters(*file_);
  std::vector<std::string> weights(adapters_.size());
  std::ranges::transform(adapters_, weights.begin(), &onnx::Adapter::weight);
  const std::set<std::string> named =
      WeightMatcher(*file_, weights, "adaptable weight").match(lora.targets, "the targets of lora");
  std::erase_if(adapters_, [&](const onnx::Adapter& adapter) {
    return named.empty() ? !adapter.taps.empty() : !named.contains(adapter.weight);
  });
  require(!adapters_.empty(),
          "lora finds no MatMul, Gemm or MatMulNBits by a weight; name any Conv in its targets");

  std::mt19937_64 random(seed);
  Tensors factors;
  std::vector<std::string> names;
  for (const onnx::Adapter& adapter : adapters_) {
    factors[adapter.nameOfA()] = randomFactor(adapter.dtype, adapter.shapeOfA(lora.rank), random);
    factors[adapter.nameOfB()] = Tensor::zeros(adapter.dtype, adapter.shapeOfB(lora.rank));
    names.insert(names.end(), {adapter.nameOfA(), adapter.nameOfB()});
  }
  file_ = onnx::withAdapters(*file_, adapters_, factors, scale_, lora.dropout);
  return names;
}

Model TrainedModel::tuned(Tensors tensors) const {
  const onnx::File& source = ModelAccess::file(source_);
  const auto take = [&](const std::string& name) {
    const auto node = tensors.extract(name);
    return node ? node.mapped() : file_->initializer(name);
  };
  Tensors factors;
  std::vector<onnx::Adapter> apart;
  for (const onnx::Adapter& adapter : adapters_) {
    for (const std::string& name : {adapter.nameOfA(), adapter.nameOfB()})
      factors[name] = take(name);
    if (adapter.isMergeable) {
      tensors[adapter.weight] = onnx::mergedWeight(adapter, take(adapter.weight), factors, scale_);
    } else {
      apart.push_back(adapter);
    }
  }
  const std::shared_ptr<const onnx::File> file = onnx::forInference(source, tensors);
  return ModelAccess::wrap(apart.empty() ? file
                                         : onnx::withAdapters(*file, apart, factors, scale_));
}

}  // namespace regrad::session
