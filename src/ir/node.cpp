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

}  // namespace regrad
