#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <new>
#include <random>
#include <vector>

#include "base/memory.hpp"
#include "kernels/instruction_set.hpp"
#include "kernels/matmul.hpp"
#include "kernels/real.hpp"
#include "kernels/simd.hpp"
// simd.hpp comes first.
#include <hwy/targets.h>

namespace regrad::kernels {

/// What a result holds before a kernel runs, and afterwards wherever it must not write.
constexpr float kUntouched = -12345.0f;

/// With `bfloat16`, numbers that this type holds exactly, so that rounding to it adds no error.
template <class T>
std::vector<T> randomReals(int64_t count, unsigned seed, bool bfloat16) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<T> uniform(-1, 1);
  std::vector<T> values(count);
  for (T& value : values) {
    value = uniform(engine);
    if (bfloat16)
      value = std::bit_cast<float>(std::bit_cast<uint32_t>(static_cast<float>(value)) & 0xffff0000);
  }
  return values;
}

/// Sums of products in double, each with the sum of its terms' squares, which scales its rounding.
class Expected {
 public:
  explicit Expected(int64_t count) : sums_(count, kUntouched), squares_(count) {}

  int64_t size() const { return std::ssize(sums_); }
  void clear(int64_t i) { sums_[i] = 0; }
  void add(int64_t i, double a, double b) {
    sums_[i] += a * b;
    squares_[i] += a * b * a * b;
  }

  /// The tolerance is relative to the largest root sum of squares, a typical size of a result.
  template <class T>
  testing::AssertionResult matches(const std::vector<T>& actual, double tolerance) const {
    const double bound = sums_.empty() ? 0 : tolerance * std::sqrt(std::ranges::max(squares_));
    for (int64_t i = 0; i < size(); ++i) {
      if (!(std::abs(actual[i] - sums_[i]) <= bound)) {
        return testing::AssertionFailure()
               << "element " << i << " is " << actual[i] << ", not " << sums_[i] << " +- " << bound;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  std::vector<double> sums_;
  std::vector<double> squares_;
};

/// Aligned memory full of NaNs, of an exact size so that a sanitizer sees any overrun.
inline std::shared_ptr<std::byte> poisoned(size_t bytes) {
  constexpr std::align_val_t kAligned{kAlignment};
  void* memory = std::memset(operator new(bytes, kAligned), 0xff, bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* p) { operator delete(p, kAligned); }};
}

inline void runKernel(const Kernel& kernel, const std::vector<const void*>& inputs, void* output,
                      ThreadPool& pool) {
  kernel.run({inputs.data(), &output, poisoned(kernel.scratchBytes).get(), pool});
}

/// A kernel of two inputs, with its prepacked form if it has one.
struct Subject {
  std::function<Kernel(int threads)> plain;
  std::function<Prepacked(int threads)> prepacked;
};

template <class T>
bool sameBits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}

template <class T>
void checkOnThisTarget(const Subject& subject, const std::vector<T>& a, const std::vector<T>& b,
                       const Expected& expected, double tolerance) {
  std::vector<T> first;
  for (const int threads : {1, 2, 3, 7}) {
    ThreadPool pool(threads);
    std::vector<T> result(expected.size(), kUntouched);
    runKernel(subject.plain(threads), {a.data(), b.data()}, result.data(), pool);
    if (threads == 1) {
      first = result;
      ASSERT_TRUE(expected.matches(result, tolerance));
    }
    ASSERT_TRUE(sameBits(result, first)) << threads << " threads";

    if (!subject.prepacked || threads > 2) continue;
    const Prepacked prepacked = subject.prepacked(threads);
    const auto packed = poisoned(prepacked.packedBytes);
    std::ranges::fill(result, kUntouched);
    runKernel(prepacked.pack, {b.data()}, packed.get(), pool);
    runKernel(prepacked.kernel, {a.data(), packed.get()}, result.data(), pool);
    ASSERT_TRUE(sameBits(result, first)) << "prepacked, " << threads << " threads";
  }
}

/// Checks the values, and that neither threads nor prepacking change a bit, on each instruction
/// set.
template <class T>
void check(const Subject& subject, const std::vector<T>& a, const std::vector<T>& b,
           const Expected& expected, double tolerance) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    checkOnThisTarget(subject, a, b, expected, tolerance);
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// A few dozen roundings. In float64, half of them are those of what is expected.
template <class T>
constexpr double kDirectTolerance = kIsDouble<T> ? 3e-14 : 4e-6;

}  // namespace regrad::kernels
