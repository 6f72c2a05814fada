#pragma once

#include <cstdint>

namespace regrad::onnx {

/// Each trip of an unrolled loop, member of a sequence and number in a list of sizes becomes nodes
/// of the graph. A few bytes of a file can ask for any number of them, which must not fill the
/// memory.
constexpr int64_t kMostUnrolled = 1 << 18;

}  // namespace regrad::onnx
