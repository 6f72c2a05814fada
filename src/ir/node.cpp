#include "ir/node.hpp"

#include "base/error.hpp"

namespace regrad {

Shape Node::dims(size_t i, size_t parts) const {
  const size_t length = dims_.size() / parts;
  return {dims_.begin() + i * length, dims_.begin() + (i + 1) * length};
}

Values Node::outputs() const {
  Values values;
  for (int i = 0; i < std::ssize(types_); ++i) values.push_back(output(i));
  return values;
}

bool Node::has(std::string_view name) const {
  return std::ranges::any_of(attributes_, [&](const auto& entry) { return entry.first == name; });
}

const Attribute& Node::attribute(std::string_view name) const {
  for (const auto& [key, value] : attributes_) {
    if (key == name) return value;
  }
  fail("{} has no attribute '{}'", op_->name, name);
}

}  // namespace regrad
