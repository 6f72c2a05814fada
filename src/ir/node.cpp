#include "ir/node.hpp"

#include "base/error.hpp"

namespace regrad {

constinit const Origin kNoOrigin;

Shape Node::dims(size_t i, size_t parts) const {
  const size_t length = dims().size() / parts;
  return {dims().begin() + i * length, dims().begin() + (i + 1) * length};
}

bool Node::has(std::string_view name) const {
  return std::ranges::any_of(attributes(), [&](const auto& entry) { return entry.first == name; });
}

const Attribute& Node::attribute(std::string_view name) const {
  for (const auto& [key, value] : attributes()) {
    if (key == name) return value;
  }
  fail("{} has no attribute '{}'", op_->name, name);
}

InputKey InputKey::of(const Node& input) {
  return {static_cast<Kind>(input.get<int64_t>("kind")), input.text("name"), input.ints("index")};
}

std::string InputKey::describe() const {
  constexpr std::array kNames = {"fed", "state", "handed", "observed", "parameter", "stand-in"};
  std::string text = kNames.at(static_cast<size_t>(kind));
  if (!name.empty()) text += " '" + name + "'";
  return index.empty() ? text : text + " " + toString(index);
}

}  // namespace regrad
