#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/spare_memory.hpp"
#include "runtime/compiler.hpp"
#include "runtime/state_store.hpp"

namespace regrad {

/// What all traced functions of one session share: the device, the compiler and the state.
struct Runtime {
  Runtime(const std::string& device, std::optional<int> threads, const Patterns& patterns);

  /// Queues a warning, unless the session has given it before.
  void warn(const std::string& text);
  std::vector<std::string> takeWarnings();

  // New tensors are filled on all threads, since the first touch of their pages is what takes time.
  Tensor zeros(DType dtype, const Ints& shape) const;
  /// A copy with the axes in that order, of a type that is not narrower than a byte.
  Tensor transposed(const TensorView& tensor, const Ints& order) const;

  /// The key of the random numbers: the seed, and the steps or runs so far.
  std::span<int64_t> randomKey() { return state.at(kRandomKey).mutable_values<int64_t>(); }
  static constexpr const char* kRandomKey = "state:key";

  /// The most bytes that a plan's arena may take.
  std::optional<size_t> memoryLimit;
  bool profiling = false;
  std::unique_ptr<plan::Backend> backend;
  Compiler compiler;
  StateStore state;
  SpareMemory results;  ///< as much as those of one run

 private:
  std::set<std::string> warned_;
  std::vector<std::string> warnings_;
};

}  // namespace regrad
