#include "ir/text.hpp"

#include <unordered_map>

#include "base/element.hpp"
#include "ir/body.hpp"
#include "ir/graph.hpp"

namespace regrad {
namespace {

template <class List, class Show>
std::string join(const List& list, Show show) {
  std::string text;
  for (const auto& item : list) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

std::string show(int64_t value) { return std::to_string(value); }
std::string show(double value) { return fmt::format("{:g}", value); }
std::string show(const Ints& list) { return toString(list); }
std::string show(const std::string& text) { return "'" + text + "'"; }
std::string show(DType dtype) { return std::string(dtype_name(dtype)); }

std::string show(const std::shared_ptr<const Payload>& /*payload*/) { return "..."; }

std::string show(const Tensor& tensor) {
  constexpr int64_t kMostShown = 8;
  if (tensor.size() > kMostShown) return "[...]";
  const std::string text = join(sequence(0, tensor.size()), [&](int64_t i) {
    if (tensor.dtype() == DType::string)
      return show(std::string(tensor.values<std::string_view>()[i]));
    return isInteger(tensor.dtype()) ? show(elementOf<int64_t>(tensor, i))
                                     : show(elementOf<double>(tensor, i));
  });
  return tensor.shape().empty() ? text : "[" + text + "]";
}

bool isLiteral(const Node& node) { return node.is(kConstant) && node.shape().empty(); }

std::string indented(const std::string& lines) {
  std::string text;
  for (const char c : lines)
    text += (text.empty() || text.back() == '\n' ? "    " : "") + std::string{c};
  return text;
}

}  // namespace

std::string toText(const Values& results, const std::vector<std::string>& names) {
  std::unordered_map<Value, size_t> numbers;
  const auto nameOf = [&](Value value) {
    if (isLiteral(value.node())) return show(*value.constant());
    return "%" + std::to_string(numbers.try_emplace(value, numbers.size()).first->second);
  };
  const auto nameOfDim = [&](Dim dim) {
    return dim.isStatic() ? show(dim.get()) : nameOf(dim.value());
  };

  std::string text;
  for (const Node* node : nodesBehind(results, [](const Node& n) { return isLiteral(n); })) {
    text += join(node->outputs(), nameOf);
    const bool isInput = node->is(kInput);
    text += fmt::format(" = {}({})", node->op().name,
                        isInput ? InputKey::of(*node).describe() : join(node->inputs(), nameOf));
    for (const auto& [name, attribute] : node->attributes()) {
      if (isInput || std::holds_alternative<DType>(attribute)) continue;  // both show elsewhere
      const auto showValue = [](const auto& value) { return show(value); };
      text += fmt::format(" {}={}", name, std::visit(showValue, attribute));
    }
    if (!node->dims().empty() && (node->dims() != node->shape() || !isStatic(node->dims()))) {
      text += " dims=[" + join(node->dims(), nameOfDim) + "]";
    }
    text += " : " + join(node->types(), [](const Type& type) { return toString(type); });
    text += node->origin() ? "  # " + *node->origin() + "\n" : "\n";
    if (const Body* body = bodyIn(*node)) text += indented(toText(body->results, {}));
  }
  const auto showResult = [&](int64_t i) {
    return (i < std::ssize(names) ? names[i] + "=" : "") + nameOf(results[i]);
  };
  return text + "return " + join(sequence(0, std::ssize(results)), showResult) + "\n";
}

}  // namespace regrad
