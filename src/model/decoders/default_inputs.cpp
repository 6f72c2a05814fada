#include "model/decoders/default_inputs.hpp"

#include <algorithm>

#include "model/builder_graph.hpp"
#include "model/decoders/ports.hpp"

namespace regrad {
namespace {

using Given = std::map<std::string, Expression>;

/// Writes the defaults with ops that mean the same in every opset from 11 on.
class DefaultInputs {
 public:
  DefaultInputs(const Ports& ports, const Given& given)
      : ports_(ports),
        given_(given),
        tokens_(given.at(ports.find(Role::tokens)->name)),
        builder_(tokens_.builder()),
        batch_(sizeOf(tokens_, 0)),
        count_(sizeOf(tokens_, 1)),
        held_(sizes({0})) {
    const auto past = std::ranges::find_if(ports.pasts, &Past::grows);
    if (past != ports.pasts.end() && given.contains(past->name))
      held_ = sizeOf(given.at(past->name), past->axis.value_or(0));
  }

  Expression empty(const Past& past, const TensorInfo& declared) {
    std::vector<OpInput> shape;
    bool hasBatch = std::holds_alternative<int64_t>(ports_.find(Role::tokens)->shape.at(0));
    for (int64_t axis = 0; axis < std::ssize(past.empty); ++axis) {
      // Some models join the batch with their heads.
      const bool isBatch =
          !hasBatch && axis != past.axis && !std::holds_alternative<int64_t>(declared.shape[axis]);
      shape.emplace_back(isBatch ? batch_ * sizes({past.empty[axis]}) : sizes({past.empty[axis]}));
      hasBatch |= isBatch;
    }
    return as(full(0, shape), past.dtype);
  }

  Expression of(const Ports::Input& input) {
    const auto number = [&](const Expression& x) {
      return builder_.op("Reshape", {x, sizes(Ints(input.info.shape.size(), 1))});
    };
    switch (input.role) {
      case Role::mask: return as(full(1, {batch_, held_ + count_}), input.info.dtype);
      case Role::promptMask:
        return prompt() ? as(full(1, {batch_, sizeOf(prompt(), 1)}), input.info.dtype)
                        : Expression();
      case Role::positions: return as(positions(input.info), input.info.dtype);
      case Role::zeros: return as(full(0, {batch_, count_}), input.info.dtype);
      case Role::rowsKept: return as(number(sizes({0})), input.info.dtype);
      default: return as(number(held_), input.info.dtype);
    }
  }

 private:
  Expression sizes(const Ints& list) {
    return builder_.constant({list.data(), {std::ssize(list)}});
  }
  Expression sizeOf(const Expression& x, int64_t axis) {
    return builder_.op("Gather", {builder_.op("Shape", {x}), sizes({axis})});
  }
  Expression as(const Expression& x, DType dtype) {
    return builder_.op("Cast", {x}, {{"to", std::string(dtype_name(dtype))}});
  }
  Expression full(int64_t value, const std::vector<OpInput>& shape) {
    return builder_.op("Expand", {sizes({value}), builder_.op("Concat", shape, {{"axis", 0}})});
  }

  /// Empty in a run that does not need it.
  Expression prompt() const {
    const TensorInfo* input = ports_.find(Role::prompt);
    if (input == nullptr) input = ports_.find(Role::encoded);
    return input != nullptr && given_.contains(input->name) ? given_.at(input->name) : Expression();
  }

  Expression positions(const TensorInfo& input) {
    const TensorInfo* mask = ports_.find(Role::mask);
    const bool isVector = input.shape.size() == 1;
    const Expression shown =
        !isVector && mask != nullptr && mask->shape.size() == 2 && given_.contains(mask->name)
            ? as(given_.at(mask->name), DType::int64)
        : isVector ? full(1, {held_ + count_})
                   : full(1, {batch_, held_ + count_});
    const Expression before = builder_.op("CumSum", {shown, isVector ? 0 : 1}, {{"exclusive", 1}});
    return builder_.op("Slice", {before * shown, held_, held_ + count_, sizes({-1})});
  }

  const Ports& ports_;
  const Given& given_;
  Expression tokens_;
  Builder builder_;
  Expression batch_, count_, held_;  ///< each a vector of one size
};

/// The inputs with defaults that are missing. None, if the tokens are missing too.
template <class T>
onnx::Names missingDefaults(const onnx::File& file, const std::map<std::string, T>& given) {
  const auto isGiven = [&](const std::string& name) { return given.contains(name); };
  if (std::ranges::all_of(file.inputs(), isGiven, &TensorInfo::name)) return {};
  onnx::Names names = inputsWithDefaults(file);
  std::erase_if(names, isGiven);
  return names.empty() || isGiven(Roles(file).find(Role::tokens)->name) ? names : onnx::Names();
}

}  // namespace

onnx::Names inputsWithDefaults(const onnx::File& file) {
  const std::optional<Roles> roles = Roles::named(file);
  if (!roles || !roles->find(Role::tokens)->has_rank) return {};
  const std::vector<TensorInfo> outputs = file.outputs();
  const bool scoresTokens =
      mentions(roles->result, {"logits"}) &&
      std::ranges::find(outputs, roles->result, &TensorInfo::name)->shape.size() == 3;
  if (roles->pastInputs.empty() && !scoresTokens) return {};
  onnx::Names names;
  for (const TensorInfo& past : roles->pastInputs) names.push_back(past.name);
  for (const auto& [info, role] : roles->inputs) {
    const bool isData = role == Role::tokens || role == Role::prompt || role == Role::encoded;
    // A mask for each pair of tokens may be added, or multiplied.
    if (!isData && info.has_rank && info.shape.size() <= 2) names.push_back(info.name);
  }
  return names;
}

void addDefaultInputs(const onnx::File& file, Given& given) {
  const onnx::Names wanted = missingDefaults(file, given);
  if (wanted.empty()) return;
  const Ports ports(file);
  const auto isGiven = [&](const Past& past) { return given.contains(past.name); };
  const auto missing = std::ranges::find_if_not(ports.pasts, isGiven);
  if (missing != ports.pasts.end() && std::ranges::any_of(ports.pasts, isGiven))
    fail("the feed lacks the input '{}'; give all of the caches, or none", missing->name);
  require(ports.pasts.empty() || missing != ports.pasts.end() ||
              std::ranges::any_of(ports.pasts, &Past::grows),
          "the feed lacks {}, and its caches do not tell how many tokens came before",
          quotedList(wanted));
  DefaultInputs defaults(ports, given);
  Given added;
  for (size_t i = 0; missing != ports.pasts.end() && i < ports.pasts.size(); ++i)
    added[ports.pasts[i].name] = defaults.empty(ports.pasts[i], ports.pastInputs[i]);
  for (const Ports::Input& input : ports.inputs) {
    if (std::ranges::count(wanted, input.info.name) == 0) continue;
    if (const Expression value = defaults.of(input)) added[input.info.name] = value;
  }
  given.merge(added);
}

void addDefaultInputs(const onnx::File& file, std::map<std::string, Value>& given) {
  if (missingDefaults(file, given).empty()) return;
  BuilderGraph::borrow(given.begin()->second.graph(), [&](Builder&, BuilderGraph& owner) {
    Given all;
    for (const TensorInfo& input : file.inputs()) {
      if (given.contains(input.name)) all[input.name] = owner.wrap(given.at(input.name));
    }
    addDefaultInputs(file, all);
    for (const auto& [name, expression] : all) given.emplace(name, owner.valueOf(expression));
  });
}

}  // namespace regrad
