#include "model/decoders/ports.hpp"

#include <algorithm>
#include <regex>

#include "onnx/lower/lower.hpp"
#include "ops/ops.hpp"

namespace regrad {
namespace {

/// Nothing for a past, or for an input of no known use.
std::optional<Role> roleByName(const TensorInfo& info, bool hasBothHalves) {
  const std::string& name = info.name;
  const bool isOfPrompt = hasBothHalves ? !mentions(name, {"decoder", "tgt"})
                                        : mentions(name, {"encoder", "src", "memory"});
  if (mentions(name, {"use_cache"})) return Role::usesPast;
  if (mentions(name, {"mask"})) return isOfPrompt ? Role::promptMask : Role::mask;
  if (isFloat(info.dtype)) {
    const bool isEncoded = isOfPrompt && !mentions(name, {"past", "cache", "embeds"});
    return isEncoded ? std::optional(Role::encoded) : std::nullopt;
  }
  if (!isInteger(info.dtype) || info.shape.size() > 3) return std::nullopt;
  if (mentions(name, {"logits_to_keep"})) return Role::rowsKept;
  if (mentions(name, {"past_seq"})) return Role::held;
  if (mentions(name, {"position"}) || name.starts_with("pos") || name.ends_with("pos"))
    return Role::positions;
  if (mentions(name, {"token_type", "segment"})) return Role::zeros;
  return isOfPrompt ? Role::prompt : Role::tokens;
}

/// By its name, or else by its place among the outputs that follow the logits.
void findPresents(std::vector<Past>& pasts, const std::vector<TensorInfo>& outputs,
                  const std::string& logits) {
  std::vector<std::string> names;
  for (const TensorInfo& info : outputs) {
    if (info.name != logits && std::ranges::count(names, info.name) == 0)
      names.push_back(info.name);
  }
  for (Past& past : pasts) {
    for (const char* part : {"past_key_values", "past"}) {
      const std::string name = std::regex_replace(past.name, std::regex(part), "present");
      if (name != past.name && std::erase(names, name) > 0) past.present = name;
    }
  }
  const size_t open = std::ranges::count(pasts, "", &Past::present);
  for (size_t i = 0; Past & past : pasts) {
    if (!past.present.empty()) continue;
    require(open == names.size(),
            "cannot fill the input '{}': it is no list of tokens, mask or positions, "
            "and no output is its next value",
            past.name);
    past.present = names[i++];
  }
}

/// The sizes of the presents after one token, with -1 for what varies. An axis that the file leaves
/// open, such as the width of a head, is static there. Nothing, if that cannot be known without a
/// feed.
std::map<std::string, Ints> sizesAfterOneToken(const onnx::File& file, const Ports& ports) {
  Graph graph;
  onnx::LowerOptions options{.randomKey = graph.standIn({DType::int64, {2}})};
  for (const TensorInfo& info : file.inputs()) {
    const auto input = std::ranges::find(ports.inputs, info.name,
                                         [](const Ports::Input& x) { return x.info.name; });
    const bool isPast = input == ports.inputs.end();
    Shape shape;
    for (const Axis& axis : info.shape) {
      const auto* size = std::get_if<int64_t>(&axis);
      shape.push_back(size != nullptr ? Dim(*size)
                      : isPast        ? graph.symbol(std::to_string(graph.size()))
                                      : 1);
    }
    const bool isOne = !isPast && (input->role == Role::mask || input->role == Role::promptMask ||
                                   input->role == Role::usesPast || input->role == Role::rowsKept);
    options.bindings[info.name] = isPast || input->role == Role::tokens
                                      ? graph.standIn({info.dtype, shape})
                                      : ops::full(graph, shape, isOne ? 1 : 0, info.dtype);
  }
  std::map<std::string, Ints> sizes;
  try {
    RuleCounts counts;
    for (const auto& [name, value] : onnx::lower(file, graph, options, counts).tensors) {
      if (std::ranges::count(ports.pasts, name, &Past::present) == 0) continue;
      for (const Dim dim : value.shape()) sizes[name].push_back(dim.isStatic() ? dim.get() : -1);
    }
  } catch (const NeedsFeed&) {  // NOLINT(bugprone-empty-catch): the names of the axes must do
  }
  return sizes;
}

/// Of the axes that are still open, one counts tokens, and any other is the batch.
void settleAxes(Past& past, const TensorInfo& info) {
  Ints open;
  for (int64_t axis = 0; axis < std::ssize(past.empty); ++axis) {
    if (past.empty[axis] < 0) open.push_back(axis);
  }
  if (open.size() > 1 && open[0] <= 1) {
    past.empty[open[0]] = 1;
    open.erase(open.begin());
  }
  require(open.size() <= 1,
          "the input '{}' is {}, and the model does not tell its size for one token", past.name,
          detail::shape_text(info));
  if (!open.empty()) past.empty[past.axis.emplace(open[0])] = 0;
}

/// A windowed cache is a buffer that starts as zeros and keeps its size, like a recurrent state.
void sizeWindowedCaches(std::vector<Past>& pasts, const onnx::File& file) {
  for (const onnx::NodeProto& node : file.graph().nodes) {
    if (node.integer("sliding_window_cache", 0) == 0) continue;
    for (Past& past : pasts) {
      if (!past.axis || std::ranges::count(node.inputs, past.name) == 0) continue;
      past.empty[*past.axis] = node.integer("local_window_size", 0);
      past.axis.reset();
    }
  }
}

void findShapes(Ports& ports, const onnx::File& file, const std::vector<TensorInfo>& infos) {
  const std::vector<Axis>& ids = ports.find(Role::tokens)->shape;
  const bool hasBatch = ids.size() == 2 && !std::holds_alternative<int64_t>(ids[0]);
  std::optional<std::map<std::string, Ints>> after;
  for (size_t i = 0; Past & past : ports.pasts) {
    const TensorInfo& info = infos[i++];
    require(info.has_rank, "the input '{}' has no declared shape, so it cannot start empty",
            past.name);
    for (const Axis& axis : info.shape) {
      const auto* size = std::get_if<int64_t>(&axis);
      const bool isBatch = hasBatch && axis == ids[0] &&
                           (std::holds_alternative<std::string>(axis) || past.empty.empty());
      past.empty.push_back(size != nullptr ? *size : isBatch ? 1 : -1);
    }
    if (std::ranges::count(past.empty, -1) > 1) {
      if (!after) after = sizesAfterOneToken(file, ports);
      const Ints& sizes = (*after)[past.present];
      for (size_t axis = 0; axis < sizes.size() && sizes.size() == past.empty.size(); ++axis) {
        if (past.empty[axis] < 0 && !past.isOfPrompt) past.empty[axis] = sizes[axis];
      }
    }
    settleAxes(past, info);
  }
}

}  // namespace

bool mentions(const std::string& name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words,
                             [&](auto word) { return name.find(word) != std::string::npos; });
}

Roles::Roles(const onnx::File& file) {
  const std::vector<TensorInfo> all = file.inputs();
  const bool hasBothHalves = std::ranges::count(all, "decoder_input_ids", &TensorInfo::name) > 0 &&
                             std::ranges::count(all, "input_ids", &TensorInfo::name) > 0;
  for (const TensorInfo& info : all) {
    require(info.kind == TensorView::Kind::tensor,
            "a generator cannot fill the input '{}', which is no tensor", info.name);
    std::optional<Role> role = roleByName(info, hasBothHalves);
    // Without names, the mask follows the tokens.
    if (role == Role::tokens && find(Role::tokens) != nullptr) {
      require(std::regex_match(info.name, std::regex(R"((onnx::\w+_|args?_?|input[_.]?)?\d+)")) &&
                  find(Role::mask) == nullptr,
              "'{}' and '{}' could both be the tokens; a generator knows a mask and positions by "
              "their names",
              find(Role::tokens)->name, info.name);
      role = Role::mask;
    }
    if (role) {
      inputs.push_back({info, *role});
    } else {
      pastInputs.push_back(info);
    }
  }
  // With no other tokens, those of "src" are the model's own.
  const bool lacksTokens = find(Role::tokens) == nullptr;
  for (auto& [info, role] : inputs) {
    if (lacksTokens && role == Role::prompt) role = Role::tokens;
    if (lacksTokens && role == Role::promptMask) role = Role::mask;
  }
  if (find(Role::tokens) == nullptr) {
    std::vector<std::string> names(all.size());
    std::ranges::transform(all, names.begin(), &TensorInfo::name);
    fail("the model takes no token ids, and so cannot generate; its inputs are {}",
         quotedList(names));
  }

  const std::vector<TensorInfo> outputs = file.outputs();
  require(!outputs.empty(), "the model has no outputs");
  const auto isLogits = [](const TensorInfo& info) { return mentions(info.name, {"logits"}); };
  const auto logits = std::ranges::find_if(outputs, isLogits);
  result = logits != outputs.end() ? logits->name : outputs[0].name;
}

std::optional<Roles> Roles::named(const onnx::File& file) {
  if (std::ranges::none_of(file.inputs(), isInteger, &TensorInfo::dtype)) return std::nullopt;
  try {
    Roles roles(file);
    const auto isCache = [](const TensorInfo& info) {
      return mentions(info.name, {"past", "cache"});
    };
    const TensorInfo* tokens = roles.find(Role::tokens);
    const bool areRows = tokens != nullptr && (!tokens->has_rank || tokens->shape.size() == 2);
    if (areRows && std::ranges::all_of(roles.pastInputs, isCache)) return roles;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is a model of something else
  }
  return std::nullopt;
}

Ports::Ports(const onnx::File& file, const onnx::File* opener) : Roles(file) {
  std::vector<TensorInfo> outputs = file.outputs();
  if (opener != nullptr) std::ranges::copy(opener->outputs(), std::back_inserter(outputs));
  const bool opens = opener != nullptr || find(Role::usesPast) != nullptr;
  for (const TensorInfo& info : pastInputs) {
    pasts.push_back({.name = info.name,
                     .present = "",
                     .dtype = info.dtype,
                     .isOfPrompt = opens && mentions(info.name, {"encoder", "cross"})});
  }
  findPresents(pasts, outputs, result);
  findShapes(*this, file, pastInputs);
  sizeWindowedCaches(pasts, file);
}

const TensorInfo* Roles::find(Role role) const {
  const auto found = std::ranges::find(inputs, role, &Input::role);
  return found != inputs.end() ? &found->info : nullptr;
}

std::optional<int64_t> Roles::fixedLength(Role role) const {
  const TensorInfo* info = find(role);
  if (info == nullptr || info->shape.empty()) return std::nullopt;
  const auto* size = std::get_if<int64_t>(&info->shape.back());
  return size != nullptr ? std::optional(*size) : std::nullopt;
}

}  // namespace regrad
