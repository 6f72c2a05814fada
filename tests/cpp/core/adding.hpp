#pragma once

#include "regrad/builder.hpp"

namespace regrad {

/// y = x + w, where w holds `size` times the number `size`.
inline Model adding(int64_t size) {
  const std::vector<float> w(size, static_cast<float>(size));
  Builder b;
  b.output("y", b.input("x", DType::float32, {}) + b.weight("w", {w.data(), {size}}));
  return b.build();
}

}  // namespace regrad
