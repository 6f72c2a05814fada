#pragma once

#include <unordered_map>

#include "session/stages.hpp"

namespace regrad::session {

/// Computes values of a graph that is still being built, under the feed at hand. That is how a
/// lowering learns which branch to take, how often to loop, or the size that decides a rank.
class Observer {
 public:
  Observer(Engine& engine, const Given& given) : engine_(engine), given_(given) {}

  /// See Graph::observer.
  Tensor operator()(Value value, const Values& context = {});

 private:
  Engine& engine_;
  Given given_;
  std::unordered_map<Value, Tensor> known_;
};

}  // namespace regrad::session
