#include "plan/plan.hpp"

namespace regrad::plan {

Values Computation::values() const {
  Values all = results;
  for (const Update& update : updates) all.insert(all.end(), {update.input, update.next});
  return all;
}

Computation Computation::with(const Values& values) const {
  Computation other{{values.begin(), values.begin() + std::ssize(results)}};
  for (size_t i = results.size(); i < values.size(); i += 2) {
    other.updates.push_back({values[i], values[i + 1]});
  }
  return other;
}

}  // namespace regrad::plan
