#include "kernels/harness.hpp"

#include "kernels/simd.hpp"

#include <hwy/targets.h>

#include <cmath>

#include "base/memory.hpp"

namespace regrad::kernels {
namespace {

constexpr uint8_t kUnset = 0xff;  // NaN as a float, so that reading unset memory shows

/// Each buffer is an allocation of its exact size, for AddressSanitizer to guard.
std::vector<Bytes> runOnce(const Kernel& kernel, const Trial& trial, ThreadPool& pool) {
  std::vector<Bytes> inputs = trial.inputs;
  std::vector<const void*> in(inputs.size());
  for (size_t i = 0; i < in.size(); ++i) {
    in[i] = inputs[i].data() + (trial.origins.empty() ? 0 : trial.origins[i]);
  }
  std::vector<Bytes> outputs(trial.outputBytes.size());
  std::vector<void*> out(outputs.size());
  for (size_t i = 0; i < out.size(); ++i) {
    outputs[i] = trial.aliases.contains(i) ? std::move(inputs[trial.aliases.at(i)])
                                           : Bytes(trial.outputBytes[i], kUnset);
    out[i] = outputs[i].data();
  }
  const auto scratch = allocate(kernel.scratchBytes);
  std::fill_n(scratch.get(), kernel.scratchBytes, std::byte{kUnset});
  kernel.run({in.data(), out.data(), scratch.get(), pool});
  for (size_t i = 0; i < in.size(); ++i) {
    EXPECT_TRUE(inputs[i].empty() || inputs[i] == trial.inputs[i]) << "input " << i << " changed";
  }
  return outputs;
}

/// Confines dynamic dispatch to one instruction set while it lives.
class ChosenTarget {
 public:
  explicit ChosenTarget(int64_t target) { hwy::SetSupportedTargetsForTest(target); }
  ChosenTarget(const ChosenTarget&) = delete;
  ChosenTarget& operator=(const ChosenTarget&) = delete;
  ~ChosenTarget() { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace

int64_t randomInt(Random& random, int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, high)(random);
}

Floats randomFloats(Random& random, int64_t count, float low, float high) {
  Floats values(count);
  for (float& value : values) value = std::uniform_real_distribution<float>(low, high)(random);
  return values;
}

void checkKernel(const std::function<Kernel(int threads)>& make, const Trial& trial,
                 const std::function<void(const std::vector<Bytes>&)>& check) {
  static ThreadPool pools[] = {ThreadPool(1), ThreadPool(2), ThreadPool(3), ThreadPool(7)};
  static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const int64_t target : targets) {
    SCOPED_TRACE(hwy::TargetName(target));
    const ChosenTarget chosen(target);
    const std::vector<Bytes> outputs = runOnce(make(1), trial, pools[0]);
    check(outputs);
    for (ThreadPool& pool : std::span(pools).subspan(1)) {
      EXPECT_TRUE(runOnce(make(pool.size()), trial, pool) == outputs)
          << "other bits with " << pool.size() << " threads";
    }
  }
}

testing::AssertionResult matches(float actual, Expected expected) {
  if (actual == static_cast<float>(expected.value) ||
      (std::isnan(actual) && std::isnan(expected.value)) ||
      (std::isfinite(expected.value) && std::abs(actual - expected.value) <= expected.tolerance)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << actual << " is not within " << expected.tolerance << " of " << expected.value;
}

testing::AssertionResult matches(const Bytes& actual, std::span<const Expected> expected) {
  const Floats values = valuesOf(actual);
  if (values.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < values.size(); ++i) {
    if (auto result = matches(values[i], expected[i]); !result) return result << " at " << i;
  }
  return testing::AssertionSuccess();
}

void expectOutputs(const std::function<Kernel(int threads)>& make, Trial trial,
                   const std::vector<std::vector<Expected>>& expected) {
  for (const auto& output : expected) trial.outputBytes.push_back(4 * std::ssize(output));
  checkKernel(make, trial, [&](const std::vector<Bytes>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(matches(outputs[i], expected[i])) << " of output " << i;
    }
  });
}

}  // namespace regrad::kernels
