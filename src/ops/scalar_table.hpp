#pragma once

#include <span>
#include <string_view>

#include "ir/graph.hpp"

namespace regrad::ops {

/// All that defines one scalar function. Unused operands are zero.
struct ScalarRow {
  template <class T>
  using Function = T (*)(T, T, T);

  Scalar function;
  std::string_view name;
  Function<double> real = nullptr;  ///< null where floats are refused
  Function<int64_t> integer = nullptr;
  Function<uint64_t> unsigned64 = nullptr;
  /// Gradients in the shape of the result, before broadcasting is undone.
  Primitive::Gradient gradient{};

  template <class T>
  Function<T> on() const {
    return std::get<Function<T>>(std::tuple(real, integer, unsigned64));
  }
};

/// In the order of Scalar.
std::span<const ScalarRow> scalarTable();

}  // namespace regrad::ops
