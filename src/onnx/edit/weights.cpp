#include "onnx/edit/weights.hpp"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "base/dtype.hpp"
#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/edit/export_record.hpp"
#include "onnx/edit/roles.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/lifting.hpp"
#include "onnx/format/parts.hpp"

namespace regrad::onnx {
namespace {

using NameViews = std::unordered_set<std::string_view>;
using Role = Roles::Role;
using Reach = Roles::Reach;

/// Finds the pairs of cosine and sine tables among the tensors that it is shown.
class RotaryTables {
 public:
  void consider(const std::string& name, const Tensor& tensor) {
    if (tensor.shape().size() < 2) return;
    if (elementOf<double>(tensor, 0) == 1) cosines_.emplace_back(name, tensor);
    if (elementOf<double>(tensor, 0) == 0) sines_.emplace_back(name, tensor);
  }

  NameViews found() const {
    NameViews names;
    for (const auto& [cosineName, cosine] : cosines_) {
      for (const auto& [sineName, sine] : sines_) {
        if (names.contains(cosineName) && names.contains(sineName)) continue;
        if (areCosinesAndSines(cosine, sine)) names.insert({cosineName, sineName});
      }
    }
    return names;
  }

 private:
  std::vector<std::pair<std::string_view, Tensor>> cosines_;
  std::vector<std::pair<std::string_view, Tensor>> sines_;
};

/// Whether it is a path of Python attributes, and none that an exporter or optimizer made up.
bool isAttributePath(std::string_view name) {
  if (name.find_first_of(":/") != std::string_view::npos) return false;
  const size_t stem = name.find_last_not_of("0123456789");
  const bool isNumbered =
      stem == std::string_view::npos || (stem + 1 < name.size() && name[stem] == '_');
  return !isNumbered || name.find('.') != std::string_view::npos;
}

enum class NameHint { none, parameter, statistic };

NameHint hintIn(std::string_view path) {
  std::string name(path.substr(path.rfind('.') + 1));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const char* part :
       {"weight", "bias", "gamma", "beta", "gain", "emb", "token", "layer_scale", "log_"}) {
    if (name.find(part) != std::string::npos) return NameHint::parameter;
  }
  const std::string word = name.substr(name.find_last_of("_/") + 1);
  for (const char* last : {"mean", "std", "var", "variance", "mu", "sigma", "eps", "mask"}) {
    if (word == last) return NameHint::statistic;
  }
  return NameHint::none;
}

/// Says why an initializer is no weight. Each kind of evidence speaks only where those before it
/// do not: the exporter's record, the tensor's role, its values, and its name.
class Judge {
 public:
  explicit Judge(const File& file)
      : file_(file),
        frozen_(file.message()),
        record_(file),
        roles_(file),
        isTorchScript_(isFromTorchScript(file)) {
    const bool isFromSklearn = exporterOf(file) == "skl2onnx";
    for (const TensorProto& tensor : file.graph().initializers) {
      const ExportRecord::Source source = record_.of(tensor.name());
      if (source.kind == ExportRecord::Source::parameter && isReal(tensor)) {
        forms_[source.name].push_back(&tensor);
      }
      isEstimator_ |= isFromSklearn &&
                      (tensor.note() == kDeclaredWeight || roles_.isInAffineLayer(tensor.name()));
    }
  }

  /// The reason for each of `names`, which is empty for a weight.
  std::map<std::string, std::string> reasons(const Names& names) const {
    std::map<std::string, std::string> found;
    RotaryTables rotary;
    for (const std::string& name : names) {
      const TensorProto& proto = *file_.findInitializer(name);
      Verdict verdict = byType(proto);
      if (!verdict) verdict = byPart(proto);
      if (!verdict) verdict = byRecord(proto);
      if (!verdict) verdict = byRole(proto);
      if (!verdict) {
        const Tensor tensor = proto.decode();
        verdict = byValues(proto, tensor);
        if (!verdict) verdict = byName(proto, tensor);
        if (!verdict) rotary.consider(name, tensor);
        proto.release();  // a large model would otherwise be resident all at once
      }
      found[name] = verdict.value_or("");
    }
    for (const std::string_view name : rotary.found()) found[std::string(name)] = "a rotary table";
    return found;
  }

  bool isPlainMatrix(const TensorProto& proto) const {
    const bool isPlain = proto.shape().size() > 1 && roles_.reach(proto.name()) == Reach::output &&
                         roles_.of(proto) == Role::matrix && !byValues(proto, proto.decode());
    proto.release();
    return isPlain;
  }

 private:
  /// A reason, or "" for a weight. Absent where the evidence does not tell.
  using Verdict = std::optional<std::string>;

  static bool isReal(const TensorProto& proto) {
    return isFloat(proto.dtype().value_or(DType::string));
  }

  /// The TorchScript exporter keeps literals in nodes, so what has a name is a parameter or a
  /// buffer.
  bool isModuleState(const TensorProto& proto) const {
    return isTorchScript_ && isAttributePath(proto.name());
  }

  Verdict byType(const TensorProto& proto) const {
    if (!proto.dtype()) return "of an unknown type";
    if (!isReal(proto)) return fmt::format("holds {}", dtype_name(*proto.dtype()));
    if (product(proto.shape()) == 0) return "empty";
    if (roles_.reach(proto.name()) == Reach::none) return roles_.whyUnreached(proto.name());
    return {};
  }

  Verdict byPart(const TensorProto& proto) const {
    const std::string note = proto.note();
    if (frozen_.hold(proto.name())) return "in a frozen part";
    if (note.starts_with(kConstantOfPart)) return note.substr(kConstantOfPart.size());
    return note == kWeightOfPart || note.starts_with(kCopyOf) ? Verdict("") : Verdict();
  }

  Verdict byRecord(const TensorProto& proto) const {
    using Source = ExportRecord::Source;
    const std::string& name = proto.name();
    if (proto.note() == kDeclaredConstant) return "a buffer or a constant";
    if (proto.note() == kDeclaredWeight) {
      return record_.exists() || roles_.reach(name) >= Reach::decision ? ""
                                                                       : roles_.whyUnreached(name);
    }
    const Source source = record_.of(name);
    switch (source.kind) {
      case Source::parameter:
        if (hasOnlyShapeOf(source.name, proto)) return "folded from constants";
        // The record lacks requires_grad, and a table that is still its formula was never trained.
        return isTableOfPositions(proto) ? "a sinusoidal table of positions" : "";
      case Source::buffer: return source.name == name ? "a buffer" : "folded from a buffer";
      case Source::constant: return record_.isFolded(name) ? "folded from constants" : "a constant";
      case Source::unknown: break;
    }
    const std::vector<Use>& uses = roles_.usesOf(name);
    const auto isLiteral = [&](const Use& use) { return record_.readsLiteral(use); };
    // The bias that a BatchNormalization leaves in the layer before it has no record either.
    if (!uses.empty() && std::ranges::all_of(uses, isLiteral) && isUniform(proto.decode())) {
      return "a constant";
    }
    return {};
  }

  bool isTableOfPositions(const TensorProto& proto) const {
    const auto multiplies = [](const Use& use) { return isWeightOperand(*use.node, use.input); };
    return proto.shape().size() >= 2 &&
           std::ranges::none_of(roles_.usesOf(proto.name()), multiplies) &&
           isSinusoidal(proto.decode());
  }

  /// As zeros_like(parameter) has.
  bool hasOnlyShapeOf(const std::string& parameter, const TensorProto& proto) const {
    const std::vector<const TensorProto*>& forms = forms_.at(parameter);
    const auto varies = [](const TensorProto* form) { return !isUniform(form->decode()); };
    return proto.name() != parameter && forms.size() > 1 && !varies(&proto) &&
           (file_.findInitializer(parameter) != nullptr || std::ranges::any_of(forms, varies));
  }

  Verdict byRole(const TensorProto& proto) const {
    const std::string& name = proto.name();
    const bool isState = isModuleState(proto);
    if (roles_.reach(name) < (isState ? Reach::exponent : Reach::decision)) {
      return roles_.whyUnreached(name);
    }
    const Role role = roles_.of(proto);
    if (role == Role::epsilon) return "an epsilon";
    if (isEstimator_ && !roles_.isInAffineLayer(name))
      return "a part of the preprocessing, or a literal";
    // torch.export calls its literals val_1, val_2 and so on. Converters that change the layout of
    // images give theirs the axes of an image.
    const bool isLiteral = product(proto.shape()) == 1 && role > Role::layerInput &&
                           (name.starts_with("val_") ||
                            (proto.shape().size() > 2 && hintIn(name) != NameHint::parameter));
    if (!isState && (proto.shape().empty() || isLiteral)) return "a single constant";
    if (role == Role::inputScaling && hintIn(name) != NameHint::parameter) {
      return "the mean or deviation that normalises an input";
    }
    return {};
  }

  /// Learned values are noise, and fresh ones are noise or all alike. Others follow from a formula.
  Verdict byValues(const TensorProto& proto, const Tensor& tensor) const {
    const Role role = roles_.of(proto);
    if (isMask(tensor)) return "a mask";
    if (roles_.isOnlyInAngles(proto.name()) && isFrequencyLadder(tensor)) {
      return "the frequencies of positions";
    }
    if (role == Role::layerInput || isUniform(tensor)) return {};
    const bool isTable = tensor.shape().size() >= 2;
    if (isTable && isSinusoidal(tensor)) return "a sinusoidal table of positions";
    if (isTable && isFourierBasis(tensor)) return "a Fourier basis";
    if (isTable && isGrid(tensor)) return "a grid of coordinates";
    if (role == Role::matrix) return isFixedFilter(tensor) ? Verdict("a fixed filter") : Verdict();
    // A few round numbers may be where a model that was written by hand starts from.
    if (!roles_.hasLayers() || (!isModuleState(proto) && tensor.size() < (isTable ? 4 : 8)))
      return {};
    // The bias of a fresh LSTM is zeros, and ones for its forget gate.
    if (isBinary(tensor)) return isTable || isModuleState(proto) ? Verdict("a mask") : Verdict();
    return isRegular(tensor) ? Verdict("a table of regular values") : Verdict();
  }

  /// Whether it is added to a product. TorchScript names a node as in /decoder/head/MatMul.
  bool followsAnotherModule(const Use& use) const {
    const NodeProto* before =
        use.node->is("Add") ? file_.producer(use.node->inputs[1 - use.input]) : nullptr;
    return before != nullptr && isOneOf(*before, {"MatMul", "Gemm"}) &&
           scopeOf(*before) != scopeOf(*use.node);
  }

  Verdict byName(const TensorProto& proto, const Tensor& tensor) const {
    const std::string& name = proto.name();
    const Role role = roles_.of(proto);
    if (name.ends_with("running_mean") || name.ends_with("running_var"))
      return "a running statistic";
    if (name.ends_with("_scale") &&
        file_.findInitializer(name.substr(0, name.size() - 5) + "quantized") != nullptr) {
      return "the scale of a quantised weight";
    }
    // A layer's own bias is a vector.
    if (isTorchScript_ && role == Role::outputScaling && tensor.shape().size() > 1 &&
        isUniform(tensor) && std::ranges::all_of(roles_.usesOf(name), [&](const Use& use) {
          return followsAnotherModule(use);
        })) {
      return "shifts an output from outside its layer, and may be a buffer";
    }
    const NameHint hint = hintIn(name);
    if (role <= Role::layerInput || hint == NameHint::parameter) return {};
    if (name.find("mask") != std::string::npos && isBinary(tensor)) return "a mask";
    if (hint == NameHint::statistic && roles_.hasLayers())
      return "a statistic or a constant, by its name";
    if (role == Role::outputScaling && isModuleState(proto) && !isUniform(tensor)) {
      return "rescales an output, and may be a buffer";
    }
    return {};
  }

  const File& file_;
  FrozenParts frozen_;
  ExportRecord record_;
  Roles roles_;
  bool isTorchScript_;
  /// scikit-learn's linear models and perceptrons are products with intercepts, and nothing else.
  bool isEstimator_ = false;
  /// The initializers that each parameter has become.
  std::map<std::string, std::vector<const TensorProto*>> forms_;
};

Names initializerNames(const File& file) {
  Names names;
  for (const TensorProto& tensor : file.graph().initializers) names.push_back(tensor.name());
  return names;
}

}  // namespace

bool isUndeclared(const TensorProto& tensor) {
  return isFloat(tensor.dtype().value_or(DType::string)) && product(tensor.shape()) > 0 &&
         !tensor.note().starts_with("regrad: ");
}

std::string exporterOf(const File& file) {
  constexpr int kProducerName = 2;  // of ModelProto
  return file.message().text(kProducerName);
}

bool isFromTorchScript(const File& file) {
  const auto isDynamos = [](const NodeProto& node) { return node.name.starts_with("node_"); };
  return exporterOf(file) == "pytorch" && std::ranges::none_of(file.graph().nodes, isDynamos);
}

std::vector<std::string> plainMatrices(const File& file, const Names& candidates) {
  const Judge judge(file);
  Names weights = defaultWeights(file, candidates);
  std::erase_if(weights, [&](const std::string& name) {
    return !judge.isPlainMatrix(*file.findInitializer(name));
  });
  return weights;
}

std::vector<std::string> defaultWeights(const File& file) {
  return defaultWeights(file, initializerNames(file));
}

std::vector<std::string> defaultWeights(const File& file, const Names& candidates) {
  const std::map<std::string, std::string> reasons = Judge(file).reasons(candidates);
  Names weights = candidates;
  std::erase_if(weights, [&](const std::string& name) { return !reasons.at(name).empty(); });
  return weights;
}

std::map<std::string, std::string> nonWeights(const File& file) {
  std::map<std::string, std::string> reasons = Judge(file).reasons(initializerNames(file));
  std::erase_if(reasons, [](const auto& entry) { return entry.second.empty(); });
  return reasons;
}

std::vector<std::string> runningStatistics(const File& file) {
  Names names;
  NameViews seen;
  forEachNode(file.graph(), [&](const NodeProto& node) {
    if (!node.is("BatchNormalization") || !usesBatchStatistics(node)) return;
    for (size_t i = 3; i < node.inputs.size(); ++i) {
      const std::string_view name = file.original(node.inputs[i]);
      if (file.findInitializer(name) && seen.insert(name).second) names.emplace_back(name);
    }
  });
  return names;
}

std::map<std::string, std::vector<std::string>> userNames(const File& file) {
  std::map<std::string, Names> users;
  std::unordered_map<std::string_view, Names*> usersOfSource;
  for (const TensorProto& tensor : file.graph().initializers) {
    usersOfSource[tensor.name()] = &users[tensor.name()];
  }
  forEachNode(file.graph(), [&](const NodeProto& node) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto source = usersOfSource.find(node.inputs[i]);
      if (source == usersOfSource.end()) continue;
      Names* names = source->second;
      if (!node.name.empty() && (names->empty() || names->back() != node.name)) {
        names->push_back(node.name);
      }
      if (i == 0 && onlyRearranges(node) && !node.outputs.empty() && !node.outputs[0].empty()) {
        usersOfSource[node.outputs[0]] = names;
      }
    }
  });
  return users;
}

std::optional<std::string> logitsBehind(const File& file, std::string_view tensor) {
  const NodeProto* node = file.producer(file.original(tensor));
  if (!node || node->inputs.empty() || !(node->is("Softmax") || node->is("Sigmoid"))) return {};
  return node->inputs[0];
}

}  // namespace regrad::onnx
