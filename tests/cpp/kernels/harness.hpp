#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <limits>
#include <map>
#include <random>
#include <span>
#include <vector>

#include "base/ints.hpp"
#include "base/kernel.hpp"

namespace regrad::kernels {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr double kEpsilon = std::numeric_limits<float>::epsilon();

using Bytes = std::vector<uint8_t>;
using Floats = std::vector<float>;
using Random = std::mt19937;

template <class T>
Bytes bytesOf(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const uint8_t*>(values.data());
  return {first, first + values.size() * sizeof(T)};
}

template <class T = float>
std::vector<T> valuesOf(const Bytes& bytes) {
  const auto* first = reinterpret_cast<const T*>(bytes.data());
  const size_t count = bytes.size() / sizeof(T);
  return {first, first + count};
}

/// From `low` to `high` inclusive.
int64_t randomInt(Random& random, int64_t low, int64_t high);
Floats randomFloats(Random& random, int64_t count, float low = -1, float high = 1);

/// The buffers of a run.
struct Trial {
  std::vector<Bytes> inputs;
  Ints outputBytes;
  std::map<size_t, size_t> aliases;  ///< the input whose memory an output takes
  Ints origins;                      ///< the byte that each input points at, if not the first
};

/// On each instruction set of this machine, runs the kernel with 1, 2, 3 and 7 threads, expects
/// the same bits from all, and passes the outputs to `check`.
void checkKernel(const std::function<Kernel(int threads)>& make, const Trial& trial,
                 const std::function<void(const std::vector<Bytes>&)>& check);

/// A result in double, and how far a float may be from it.
struct Expected {
  double value;
  double tolerance = 0;
};

/// NaN matches NaN, and a value beyond the range of float matches an infinity.
testing::AssertionResult matches(float actual, Expected expected);
testing::AssertionResult matches(const Bytes& actual, std::span<const Expected> expected);

/// `checkKernel`, for float32 outputs. It sets their sizes.
void expectOutputs(const std::function<Kernel(int threads)>& make, Trial trial,
                   const std::vector<std::vector<Expected>>& expected);

}  // namespace regrad::kernels
