#pragma once

#include <string>
#include <vector>

#include "ir/value.hpp"

namespace regrad {

/// Computations in Graphviz's language. Each node shows its op, its types and its origin.
class DotGraph {
 public:
  void add(const Values& results, const std::vector<std::string>& names);
  std::string text() const;

 private:
  std::string body_;
  size_t nodes_ = 0;
};

}  // namespace regrad
