#include "fit/run_record.hpp"

#include <bit>
#include <cmath>

#include "base/ints.hpp"

namespace regrad {

int64_t RunRecord::strideAt(int64_t steps) {
  constexpr int64_t kMostPoints = 512;
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(ceilDiv(steps, kMostPoints)));
}

void RunRecord::addStep(double loss) {
  if (strideAt(steps + 1) > stride()) {
    for (size_t i = 0; i < curve.size() / 2; ++i) curve[i] = curve[2 * i] + curve[2 * i + 1];
  }
  ++steps;
  ++batch;
  const bool beginsRun = (steps - 1) % stride() == 0;
  curve.resize(ceilDiv(steps, stride()));
  curve.back() = beginsRun ? loss : curve.back() + loss;
}

void RunRecord::addToHistory(Metrics metrics) {
  const auto watched = [&](const Metrics& epoch) {
    const std::string name = !monitor.empty()             ? monitor
                             : epoch.contains("val_loss") ? "val_loss"
                                                          : "loss";
    const double value = epoch.contains(name) ? epoch.at(name) : NAN;
    return std::isnan(value) ? HUGE_VAL : isBetterHigh(name) ? -value : value;
  };
  history.push_back(std::move(metrics));
  if (watched(history.back()) < watched(history[bestEpoch])) bestEpoch = history.size() - 1;
}

}  // namespace regrad
