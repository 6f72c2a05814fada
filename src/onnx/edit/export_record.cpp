#include "onnx/edit/export_record.hpp"

#include <algorithm>

#include "onnx/format/fields.hpp"
#include "onnx/format/fixed_tables.hpp"
#include "onnx/format/graph_editor.hpp"

namespace regrad::onnx {
namespace {

// The fields of metadata_props.
constexpr int kGraphProperties = 16, kNodeProperties = 9, kValueProperties = 4;

std::string propertyOf(const Message& owner, int field, std::string_view key) {
  for (const Message& entry : owner.children(field)) {
    if (entry.text(EntryField::key) == key) return entry.text(EntryField::value);
  }
  return "";
}

/// What lies between `open` and the next `close`, or the end.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t at = text.find(open);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + open.size());
  return text.substr(0, text.find(close));
}

Names splitAt(std::string_view text, char separator) {
  Names parts;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find(separator, at), text.size());
    parts.emplace_back(text.substr(at, end - at));
    at = end + 1;
  }
  return parts;
}

/// Of a list of strings as Python prints it.
Names quotedIn(std::string_view text) {
  const Names parts = splitAt(text, '\'');
  Names quoted;
  for (size_t i = 1; i < parts.size(); i += 2) quoted.push_back(parts[i]);
  return quoted;
}

ExportRecord::Source::Kind kindNamed(std::string_view name) {
  using Source = ExportRecord::Source;
  if (name == "PARAMETER") return Source::parameter;
  if (name == "BUFFER") return Source::buffer;
  return name == "CONSTANT_TENSOR" ? Source::constant : Source::unknown;
}

std::string_view moduleOf(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

/// The op of a call that is named as in layer_norm_2.
std::string_view stemOf(std::string_view name) {
  const size_t last = name.find_last_not_of("0123456789");
  return last != std::string_view::npos && name[last] == '_' ? name.substr(0, last) : name;
}

/// Whether the argument is a part of a tensor, so that its equals are other parts.
bool isPart(std::string_view argument) {
  return argument.starts_with("slice") || argument.starts_with("select") ||
         argument.starts_with("getitem");
}

}  // namespace

ExportRecord::ExportRecord(const File& file) : file_(file) {
  const Message graph = file.message().child(ModelField::graph);
  readSignature(
      propertyOf(graph, kGraphProperties, "pkg.torch.export.ExportedProgram.graph_signature"));
  for (const int field : {int{GraphField::input}, kValueInfoField}) {
    for (const Message& info : graph.children(field)) {
      const std::string name = info.text(ValueInfoField::name);
      if (!info.has(kValueProperties) || file.findInitializer(name) == nullptr) continue;
      const auto property = [&](auto key) { return propertyOf(info, kValueProperties, key); };
      const Source::Kind kind =
          kindNamed(property("pkg.torch.export.graph_signature.InputSpec.kind"));
      if (kind != Source::unknown) kinds_.emplace(name, kind);
      Names sources = quotedIn(property("pkg.onnxscript.optimizer.folded_from"));
      ingredients_.insert(sources.begin(), sources.end());
      if (!sources.empty()) folded_[name] = std::move(sources);
    }
  }
  if (exists()) readNodes(graph);
}

// A line is as in: p_fc_weight: PARAMETER target='fc.weight'
void ExportRecord::readSignature(std::string_view text) {
  for (const std::string& line : splitAt(text, '\n')) {
    const Source::Kind kind = kindNamed(between(line, ": ", " "));
    if (kind == Source::unknown) continue;
    const std::string name(between(line, "target='", "'"));
    kinds_[name] = kind;
    placeholders_[line.substr(0, line.find(':'))] = name;
    hasSignature_ = true;
  }
}

// A call is as in: %y : [num_users=1] = call_function[target=torch.ops.aten.layer_norm.default](
// args = (%x, [32], %p_norm_weight, None, 1e-05), kwargs = {})
void ExportRecord::readNodes(const Message& graph) {
  for (const Message& node : graph.children(GraphField::node)) {
    const std::string text = propertyOf(node, kNodeProperties, "pkg.torch.onnx.fx_node");
    const Names outputs = node.texts(NodeField::output);
    if (text.empty() || outputs.empty()) continue;
    Call& call = calls_[outputs[0]];
    call.target = between(text, "target=torch.ops.aten.", ".");
    const Names scopes = quotedIn(propertyOf(node, kNodeProperties, "pkg.torch.onnx.name_scopes"));
    if (scopes.size() > 1) call.module = scopes[scopes.size() - 2];
    int64_t depth = 0;
    for (const std::string& word : splitAt(between(text, "(args = (", "\n"), ' ')) {
      depth += std::ranges::count(word, '[') + std::ranges::count(word, '{');
      std::string name(between(word, "%", ","));
      name.resize(std::min(name.size(), name.find_first_of("])}")));
      const bool isArgument = depth == 0 || call.target == "cat";
      if (isArgument && (!name.empty() || word.starts_with("None"))) call.arguments.push_back(name);
      if (const auto found = placeholders_.find(name); found != placeholders_.end()) {
        call.mentions.push_back(found->second);
        mentioned_.insert(found->second);
      }
      depth -= std::ranges::count(word, ']') + std::ranges::count(word, '}');
    }
  }
}

ExportRecord::Source ExportRecord::of(const std::string& tensor) const {
  if (const auto kind = kinds_.find(tensor); kind != kinds_.end()) return {kind->second, tensor};
  const auto sources = folded_.find(tensor);
  if (sources == folded_.end() || !hasSignature_) return {Source::unknown, tensor};
  for (const Source::Kind kind : {Source::parameter, Source::buffer}) {
    for (const std::string& name : sources->second) {
      const auto found = kinds_.find(name);
      if (found != kinds_.end() && found->second == kind) return {kind, name};
    }
  }
  return {Source::constant, tensor};
}

const ExportRecord::Call* ExportRecord::callOf(const Use& use) const {
  const auto found = use.node->outputs.empty() ? calls_.end() : calls_.find(use.node->outputs[0]);
  return found == calls_.end() ? nullptr : &found->second;
}

// ATen's layers take (input, weight, bias, mean, variance), as ONNX's do. Where one is spelled
// out, a Mul has its weight and an Add its bias.
std::string ExportRecord::argumentOf(const Call& call, const Use& use) const {
  const bool isSpelledOut = call.target == "linear" || call.target.ends_with("_norm");
  size_t i = use.input;
  // A layer that the optimizer fused has the record of its last step: its scale, or its bias.
  if ((call.target == "mul" || call.target == "add") && i > 0 &&
      (use.node->op.ends_with("Normalization") || isOneOf(*use.node, {"Gemm", "Conv"}))) {
    const bool isLastOperand = i == (call.target == "mul" ? 1U : 2U);
    const auto found = std::ranges::find_if(call.arguments, [&](const std::string& argument) {
      return placeholders_.contains(argument) == isLastOperand;
    });
    if (found != call.arguments.end()) return *found;
  }
  // These take (addend, left, right).
  if (call.target == "addmm") {
    i = (i + 1) % 3;
  } else if ((call.target.starts_with("addc") || call.target == "baddbmm")) {
    i = use.node->is("Add") ? 0 : i + 1;
  }
  if (isSpelledOut && isOneOf(*use.node, {"Mul", "Add"})) i = use.node->is("Mul") ? 1 : 2;
  if (call.target.ends_with("group_norm") && use.node->is("InstanceNormalization")) return "";
  return i < call.arguments.size() ? call.arguments[i] : "";
}

bool ExportRecord::isLost(const std::string& name) const {
  return file_.findInitializer(name) == nullptr && !ingredients_.contains(name);
}

bool ExportRecord::isTraceless(const std::string& name) const {
  return isLost(name) && !mentioned_.contains(name);
}

Names ExportRecord::clonesOf(const std::string& parameter) const {
  const auto withoutNumbers = [](std::string name) {
    std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
    return name;
  };
  const std::string pattern = withoutNumbers(parameter);
  Names clones;
  for (const auto& [name, kind] : kinds_) {
    if (name == parameter ||
        (kind == Source::parameter && isTraceless(name) && withoutNumbers(name) == pattern)) {
      clones.push_back(name);
    }
  }
  std::ranges::stable_sort(clones, {}, &std::string::size);  // so that 10 comes after 9
  return clones;
}

bool ExportRecord::readsLiteral(const Use& use) const {
  const Call* call = callOf(use);
  return call != nullptr && !folded_.empty() && argumentOf(*call, use).empty();
}

std::string ExportRecord::omittedBias(const NodeProto& layer, const Uses& uses) const {
  const Call* call = callOf({&layer, 2});
  if (call == nullptr) {
    const Source weight = of(layer.inputs[1]);
    if (weight.kind != Source::parameter || !weight.name.ends_with("weight")) return "";
    const std::string bias = weight.name.substr(0, weight.name.rfind("weight")) + "bias";
    return of(bias).kind == Source::parameter && isTraceless(bias) ? bias : "";
  }
  const auto found = placeholders_.find(argumentOf(*call, {&layer, 2}));
  if (found == placeholders_.end() || of(found->second).kind != Source::parameter) return "";
  const auto addsIt = [&](const Use& next) {
    const Call* other = callOf(next);
    return next.node->is("Add") && other != nullptr && other->arguments == call->arguments;
  };
  return std::ranges::any_of(uses.of(layer.outputs[0]), addsIt) ? "" : found->second;
}

std::string ExportRecord::omittedResult(const Use& use) const {
  const Call* call = callOf(use);
  const std::string& read = use.node->inputs[use.input];
  if (call == nullptr) return "";
  const std::string meant = argumentOf(*call, use);
  return stemOf(meant) == stemOf(read) && file_.producer(meant) == nullptr ? meant : "";
}

std::map<size_t, std::string> ExportRecord::omittedTwin(const NodeProto& node,
                                                        const std::set<std::string>& taken) const {
  const Call* call = callOf({&node, 0});
  std::map<size_t, std::string> own, best;
  for (size_t i = 0; call != nullptr && i < node.inputs.size(); ++i) {
    const auto found = placeholders_.find(argumentOf(*call, {&node, i}));
    if (found != placeholders_.end() && file_.findInitializer(node.inputs[i]) != nullptr) {
      own[i] = found->second;
    }
  }
  if (own.empty() || of(own.begin()->second).kind != Source::parameter) return {};
  const std::string_view module = moduleOf(own.begin()->second);
  int64_t nearest = -1;
  for (const auto& [name, kind] : kinds_) {
    const std::string_view other = moduleOf(name);
    const int64_t common = std::ranges::mismatch(module, other).in1 - module.begin();
    if (common <= nearest) continue;
    std::map<size_t, std::string> twin;
    for (const auto& [input, parameter] : own) {
      const std::string like = std::string(other) + parameter.substr(moduleOf(parameter).size());
      if (of(like).kind == of(parameter).kind && isTraceless(like) && !taken.contains(like)) {
        twin[input] = like;
      }
    }
    if (twin.size() < own.size()) continue;
    best = std::move(twin);
    nearest = common;
  }
  return best;
}

Names ExportRecord::foldedAway(const Call& call, bool areAdded) const {
  Names all, fitting;
  for (auto entry = kinds_.lower_bound(call.module);
       entry != kinds_.end() && entry->first.starts_with(call.module); ++entry) {
    const std::string& name = entry->first;
    if (entry->second != Source::parameter || moduleOf(name) != call.module) continue;
    if (!isTraceless(name)) continue;
    all.push_back(name);
    if ((name.ends_with("bias") || name.ends_with("beta")) == areAdded) fitting.push_back(name);
  }
  return fitting.empty() ? all : fitting;
}

std::vector<ExportRecord::Source> ExportRecord::readBy(const std::string& tensor,
                                                       const std::vector<Use>& uses) const {
  Source own = of(tensor);
  // Some versions keep no record of a node that they rewrote. As many such uses as there are
  // cloned modules are one for each.
  const auto isRecorded = [&](const Use& use) { return callOf(use) != nullptr; };
  if (own.kind == Source::parameter && std::ranges::none_of(uses, isRecorded)) {
    if (const Names clones = clonesOf(own.name); clones.size() == uses.size()) {
      std::vector<Source> sources(uses.size());
      std::ranges::transform(clones, sources.begin(), [&](const auto& name) { return of(name); });
      return sources;
    }
  }
  std::map<Names, size_t> turns;  // a module that is called again reads its parameters again
  const auto sourceOf = [&](const Use& use) -> Source {
    const Call* call = callOf(use);
    if (call == nullptr) return own;
    const std::string argument = argumentOf(*call, use);
    if (const auto found = placeholders_.find(argument); found != placeholders_.end()) {
      return isLost(found->second) ? of(found->second) : own;
    }
    if (own.kind != Source::parameter || argument == tensor) return own;
    if (isPart(argument)) return {Source::parameter, argument};
    if (!argument.empty()) {
      const Names lost = foldedAway(*call, isOneOf(*use.node, {"Add", "Sub"}));
      if (!lost.empty()) return of(lost[turns[lost]++ % lost.size()]);
      if (call->module.starts_with(moduleOf(own.name))) return own;
    }
    // A constant equals a parameter only while that is fresh.
    const bool isListed =
        std::ranges::count(call->mentions, own.name) > 0 && !use.node->is("InstanceNormalization");
    if (isListed || !isUniform(file_.initializer(tensor))) return own;
    return {Source::constant, tensor + ".constant"};
  };
  std::vector<Source> sources(uses.size());
  for (size_t i = 0; i < uses.size(); ++i) sources[i] = sourceOf(uses[i]);
  return sources;
}

}  // namespace regrad::onnx
