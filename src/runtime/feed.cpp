#include "runtime/feed.hpp"

#include <set>

#include "ops/containers.hpp"
#include "ops/elementwise.hpp"

namespace regrad {
namespace {

std::string ownSymbol(const std::string& input, size_t axis) {
  return fmt::format("{}.{}", input, axis);
}

using Kind = TensorView::Kind;

std::string_view nameOf(Kind kind) {
  constexpr std::array kNames = {"a tensor", "a sequence", "a map", "empty"};
  return kNames.at(static_cast<size_t>(kind));
}

Value addInput(Graph& graph, const InputKey& key, const FeedSignature::Input& input) {
  Values items;
  for (const FeedSignature::Input& item : input.items) {
    InputKey inner = key;
    inner.index.push_back(std::ssize(items));
    items.push_back(addInput(graph, inner, item));
  }
  if (input.kind == Kind::sequence) return ops::sequenceOf(graph, items, input.dtype);
  if (input.kind == Kind::map) {
    const bool isNumeric = isComputable(items[1].dtype()) && isComputable(input.dtype);
    return ops::mapOf(items[0], isNumeric ? ops::cast(items[1], input.dtype) : items[1]);
  }
  if (input.kind == Kind::none) return ops::none(graph);
  Type type{input.dtype, {}};
  for (const Axis& axis : input.shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    type.shape.push_back(size != nullptr ? Dim(*size) : graph.symbol(std::get<std::string>(axis)));
  }
  const Value fed = graph.input(key, type);
  return input.isNarrowed ? ops::cast(fed, DType::float32) : fed;
}

FeedSignature::Input exactly(const TensorView& given) {
  FeedSignature::Input input{given.dtype(), {}, given.kind()};
  if (given.kind() == Kind::tensor) input.shape.assign(given.shape().begin(), given.shape().end());
  for (const Tensor& item : given.items()) input.items.push_back(exactly(item));
  return input;
}

void checkFits(const TensorInfo& info, const TensorView& given, bool anyBatch, bool isNarrowed) {
  if (given.kind() == Kind::none && info.optional) return;
  require(given.kind() == info.kind, "input '{}' is {}, but {} is expected", info.name,
          nameOf(given.kind()), nameOf(info.kind));
  // A map's numbers are cast to the declared type, and members may have any shape.
  if (given.kind() == Kind::map || (given.kind() == Kind::sequence && given.items().empty()))
    return;
  if (given.dtype() != info.dtype && !isNarrowed) {
    fail("input '{}' has type {}, but {} is expected; convert it first", info.name,
         dtype_name(given.dtype()), dtype_name(info.dtype));
  }
  bool fits = given.shape().size() == info.shape.size();
  const bool fixedAtOne = !info.shape.empty() && info.shape[0] == Axis(1);  // it may be mapped
  for (size_t axis = anyBatch || fixedAtOne ? 1 : 0; fits && axis < info.shape.size(); ++axis) {
    const auto* size = std::get_if<int64_t>(&info.shape[axis]);
    fits = size == nullptr || *size == given.shape()[axis];
  }
  if (info.has_rank && given.kind() == Kind::tensor && !fits) {
    fail("input '{}' has shape {}, but {} is expected", info.name, toString(given.shape()),
         detail::shape_text(info));
  }
}

void checkNames(const FeedRules& rules, const Feed& feed) {
  std::vector<std::string> needed;
  needed.reserve(rules.required.size() + rules.targets.size());
  for (const TensorInfo& info : rules.required) needed.push_back(info.name);
  needed.insert(needed.end(), rules.targets.begin(), rules.targets.end());
  std::set<std::string_view> known(needed.begin(), needed.end()), mayLack;
  known.insert(rules.optionalTargets.begin(), rules.optionalTargets.end());
  known.insert(rules.ignored.begin(), rules.ignored.end());
  for (const TensorInfo& info : rules.optional) known.insert(info.name);
  for (const auto& [name, tensor] : feed) {
    if (known.contains(name)) continue;
    fail("'{}' is not an input; the inputs are {}{}", name, quotedList(needed),
         didYouMean(name, needed));
  }
  for (const TensorInfo& info : rules.required) {
    if (info.optional) mayLack.insert(info.name);
  }
  std::erase_if(needed, [&](const std::string& name) {
    return feed.contains(name) || mayLack.contains(name);
  });
  if (!needed.empty())
    fail("the feed lacks the input{} {}", needed.size() > 1 ? "s" : "", quotedList(needed));
}

}  // namespace

std::map<std::string, Value> FeedSignature::addTo(Graph& graph) const {
  std::map<std::string, Value> values;
  for (const auto& [name, input] : inputs) {
    values[name] = graph.within(makeOrigin("input '" + name + "'"),
                                [&] { return addInput(graph, {.name = name}, input); });
  }
  return values;
}

std::map<std::string, int64_t> FeedSignature::sizesIn(const Feed& feed) const {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, input] : inputs) {
    for (size_t axis = 0; axis < input.shape.size(); ++axis) {
      const auto* symbol = std::get_if<std::string>(&input.shape[axis]);
      if (symbol != nullptr) sizes[*symbol] = feed.at(name).shape()[axis];
    }
  }
  return sizes;
}

// Exporters give one name to axes that differ, so a name is shared only while the sizes agree.
FeedSignature FeedRules::signatureOf(const Feed& feed) const {
  checkNames(*this, feed);
  FeedSignature signature;
  std::map<std::string, int64_t> symbols;
  const auto add = [&](const std::string& name, const std::vector<Axis>& declared) {
    const TensorView& given = feed.at(name);
    FeedSignature::Input& input = signature.inputs[name] = {given.dtype(), {}};
    for (size_t axis = 0; axis < given.shape().size(); ++axis) {
      const int64_t size = given.shape()[axis];
      const Axis said = axis < declared.size() ? declared[axis] : Axis();
      std::string symbol = std::holds_alternative<std::string>(said) ? std::get<std::string>(said)
                                                                     : ownSymbol(name, axis);
      while (symbols.try_emplace(symbol, size).first->second != size) symbol += "'";
      input.shape.push_back(std::holds_alternative<int64_t>(said) ? Axis(size) : Axis(symbol));
    }
  };
  for (const std::vector<TensorInfo>* infos : {&required, &optional}) {
    for (const TensorInfo& info : *infos) {
      if (info.optional) signature.inputs[info.name] = exactly(Tensor::none());
      if (!feed.contains(info.name)) continue;
      const TensorView& given = feed.at(info.name);
      const bool isNarrowed = takesFloat64 && given.kind() == Kind::tensor &&
                              given.dtype() == DType::float64 && info.dtype == DType::float32;
      checkFits(info, given, anyBatch, isNarrowed);
      if (given.kind() == Kind::tensor) {
        add(info.name, info.shape);
        signature.inputs[info.name].isNarrowed = isNarrowed;
      } else {
        (signature.inputs[info.name] = exactly(given)).dtype = info.dtype;
      }
    }
  }
  for (const std::string& target : targets) add(target, {});
  for (const std::string& target : optionalTargets) {
    if (feed.contains(target)) add(target, {});
  }
  return signature;
}

std::optional<FeedSignature> FeedRules::declared() const {
  if (!targets.empty()) return std::nullopt;
  FeedSignature signature;
  for (const TensorInfo& info : required) {
    if (!info.has_rank || info.kind != Kind::tensor || info.optional) return std::nullopt;
    FeedSignature::Input& input = signature.inputs[info.name] = {info.dtype, info.shape};
    for (size_t axis = 0; axis < info.shape.size(); ++axis) {
      if (std::holds_alternative<std::monostate>(info.shape[axis]))
        input.shape[axis] = ownSymbol(info.name, axis);
    }
  }
  return signature;
}

int64_t rowsOf(const Feed& batch) {
  for (const auto& [name, array] : batch) {
    if (!array.shape().empty() && array.shape()[0] != 1) return array.shape()[0];
  }
  return 1;
}

bool isEmpty(const Feed& batch) {
  return std::ranges::all_of(batch, [](const auto& entry) {
    const TensorView& array = entry.second;
    return array.kind() == TensorView::Kind::tensor && !array.shape().empty() &&
           array.shape()[0] == 0;
  });
}

}  // namespace regrad
