#pragma once

#include <unordered_map>

#include "runtime/segments.hpp"

namespace regrad {

/// Computes values of a graph that is still being built, under the feed at hand. That is how a
/// lowering learns which branch to take, how often to loop, or the size that decides a rank.
class Observer {
 public:
  Observer(Runtime& runtime, const Arguments& arguments)
      : runtime_(runtime), arguments_(arguments) {}

  /// See Graph::observer.
  Tensor operator()(Value value, const Values& context = {});

 private:
  Runtime& runtime_;
  Arguments arguments_;
  std::unordered_map<Value, Tensor> known_;
};

}  // namespace regrad
