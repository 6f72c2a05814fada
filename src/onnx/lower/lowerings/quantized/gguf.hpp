#pragma once

#include <cstdint>
#include <string_view>

namespace regrad::onnx {

/// A layout of GGUF files, in which a block of `bytes` holds `elements` numbers.
struct GgufFormat {
  std::string_view name;
  int64_t elements;
  int64_t bytes;
  void (*decode)(const uint8_t* block, float* values);
};

/// Throws, and lists the formats, where none has this name.
const GgufFormat& ggufFormat(std::string_view name);

}  // namespace regrad::onnx
