#pragma once

#include <cmath>
#include <optional>

#include "base/kernel.hpp"
#include "base/scalar.hpp"

namespace regrad::kernels {

/// The epilogues that a kernel can apply in its registers: a bias, and then bounds.
template <class T>
struct Ending {
  const T* bias;  ///< from the first column on, or null
  T low, high;
};

/// What a contraction does to each block of its dense result while that is still in cache:
/// function(y + bias + residual), to the same bits as a pass of its own would give.
struct Epilogue {
  int bias = -1;                     ///< the input with a number for each column, if there is one
  int residual = -1;                 ///< the input of the result's shape
  std::optional<Scalar> function{};  ///< relu, clamp, gelu or silu
  double low = 0, high = 0;          ///< of clamp

  bool isEmpty() const { return bias < 0 && residual < 0 && !function; }
  /// Those of the kernel, whose own operands are the first two.
  int inputs() const { return 2 + (bias >= 0 ? 1 : 0) + (residual >= 0 ? 1 : 0); }
  bool isEnding() const {
    const bool bounds = function == Scalar::relu || (function == Scalar::clamp && low <= high);
    return !isEmpty() && residual < 0 && (!function || bounds);
  }
  /// The whole of it as an Ending for the columns from `column` on, if it is one.
  template <class T>
  std::optional<Ending<T>> ending(const Call& call, int64_t column) const {
    if (!isEnding()) return std::nullopt;
    const T* first = bias < 0 ? nullptr : call.in<T>(bias) + column;
    if (!function) return Ending<T>{first, -INFINITY, INFINITY};
    if (function == Scalar::relu) return Ending<T>{first, 0, INFINITY};
    return Ending<T>{first, static_cast<T>(low), static_cast<T>(high)};
  }
};

/// Applies it to `rows` by `columns` from `corner`, in output 0, whose rows have `width` elements.
template <class T>
void finish(const Epilogue& epilogue, const Call& call, T* corner, int64_t rows, int64_t columns,
            int64_t width);

/// For a kernel that cannot do that itself: a pass over the whole result afterwards.
template <class T>
Kernel thenFinish(Kernel kernel, const Epilogue& epilogue, int64_t rows, int64_t width);

}  // namespace regrad::kernels
