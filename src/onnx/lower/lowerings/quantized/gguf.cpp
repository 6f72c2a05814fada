#include "onnx/lower/lowerings/quantized/gguf.hpp"

#include "base/element.hpp"
#include "base/error.hpp"
#include "onnx/lower/onnx_node.hpp"

// Each format is the formula for element i of the block at b.

namespace regrad::onnx {
namespace {

using Block = const uint8_t*;

float half(Block b) { return loadElement<float>(DType::float16, b, 0); }
int signedByte(Block b, int i) { return loadElement<int>(DType::int8, b, i); }

/// Number i of `bits` each, where a run of `run` bytes holds its first numbers in its lowest bits,
/// the next ones above those, and so on.
int field(Block b, int i, int bits, int run) {
  const int perRun = run * 8 / bits;
  return b[i / perRun * run + i % run] >> (i % perRun / run * bits) & ((1 << bits) - 1);
}

/// Four low bits in runs of 16 bytes, after a fifth for each element.
int fiveBits(Block b, int i) { return field(b + 4, i, 4, 16) | field(b, i, 1, 1) << 4; }

/// d x scale x code - m x minimum, where 12 bytes hold eight scales and eight minima of 6 bits.
float withMinimum(Block b, int i, int code) {
  const int j = i / 32;
  const Block s = b + 4;
  const int scale = j < 4 ? s[j] & 63 : (s[j + 4] & 15) | s[j - 4] >> 6 << 4;
  const int minimum = j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | s[j] >> 6 << 4;
  return half(b) * scale * code - half(b + 2) * minimum;
}

float q2k(Block b, int i) {
  return half(b + 80) * (b[i / 16] & 15) * field(b + 16, i, 2, 32) -
         half(b + 82) * (b[i / 16] >> 4);
}

float q3k(Block b, int i) {
  const int scale = (field(b + 96, i / 16, 4, 8) | field(b + 104, i / 16, 2, 4) << 4) - 32;
  return half(b + 108) * scale * (field(b + 32, i, 2, 32) + 4 * field(b, i, 1, 32) - 4);
}

float q6k(Block b, int i) {
  const int code = (field(b, i, 4, 64) | field(b + 128, i, 2, 32) << 4) - 32;
  return half(b + 208) * signedByte(b + 192, i / 16) * code;
}

constexpr float kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                1,    13,   25,  38,  53,  69,  89,  113};

float iq4xs(Block b, int i) {
  const int scale = (field(b + 4, i / 32, 4, 1) | field(b + 2, i / 32, 2, 1) << 4) - 32;
  return half(b) * scale * kIq4Levels[field(b + 8, i, 4, 16)];
}

/// A byte is a fraction of 256, whose digits in base 3 are the codes, in runs of 32, 16 and 4.
float tq1(Block b, int i) {
  constexpr int kPowers[] = {1, 3, 9, 27, 81};
  const int first = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int run = i < 160 ? 32 : i < 240 ? 16 : 4;
  const int at = i - 5 * first;
  const int digit = (b[first + at % run] * kPowers[at / run] & 255) * 3 >> 8;
  return half(b + 52) * (digit - 1);
}

/// Twice the float4_e2m1fn of this code, with no -0.
float doubledFloat4(int code) {
  constexpr int kMagnitudes[] = {0, 1, 2, 3, 4, 6, 8, 12};
  return static_cast<float>(code < 8 ? kMagnitudes[code] : -kMagnitudes[code - 8]);
}

float nvfp4(Block b, int i) {
  const uint8_t code = b[i / 16] & 127;
  const float scale = code < 127         ? loadElement<float>(DType::float8_e4m3fn, &code, 0)
                      : b[i / 16] == 127 ? 0
                                         : 480;
  return scale / 2 * doubledFloat4(field(b + 4, i, 4, 8));
}

template <int Elements, class Formula>
constexpr GgufFormat format(std::string_view name, int64_t bytes, Formula /*formula*/) {
  return {name, Elements, bytes, [](Block b, float* values) {
            for (int i = 0; i < Elements; ++i) values[i] = Formula{}(b, i);
          }};
}

// clang-format off
constexpr GgufFormat kFormats[] = {
  format<128>("gguf:q1_0", 18, [](Block b, int i) { return field(b + 2, i, 1, 1) != 0 ? half(b) : -half(b); }),
  format<64>("gguf:q2_0", 18, [](Block b, int i) { return half(b) * (field(b + 2, i, 2, 1) - 1); }),
  format<32>("gguf:q4_0", 18, [](Block b, int i) { return half(b) * (field(b + 2, i, 4, 16) - 8); }),
  format<32>("gguf:q4_1", 20, [](Block b, int i) { return half(b) * field(b + 4, i, 4, 16) + half(b + 2); }),
  format<32>("gguf:q5_0", 22, [](Block b, int i) { return half(b) * (fiveBits(b + 2, i) - 16); }),
  format<32>("gguf:q5_1", 24, [](Block b, int i) { return half(b) * fiveBits(b + 4, i) + half(b + 2); }),
  format<32>("gguf:q8_0", 34, [](Block b, int i) { return half(b) * signedByte(b + 2, i); }),
  format<32>("gguf:q8_1", 36, [](Block b, int i) { return half(b) * signedByte(b + 4, i); }),
  format<256>("gguf:q2_k", 84, [](Block b, int i) { return q2k(b, i); }),
  format<256>("gguf:q3_k", 110, [](Block b, int i) { return q3k(b, i); }),
  format<256>("gguf:q4_k", 144, [](Block b, int i) { return withMinimum(b, i, field(b + 16, i, 4, 32)); }),
  format<256>("gguf:q5_k", 176, [](Block b, int i) {
    return withMinimum(b, i, field(b + 48, i, 4, 32) | field(b + 16, i, 1, 32) << 4); }),
  format<256>("gguf:q6_k", 210, [](Block b, int i) { return q6k(b, i); }),
  format<256>("gguf:q8_k", 292, [](Block b, int i) {
    return loadElement<float>(DType::float32, b, 0) * signedByte(b + 4, i); }),
  format<32>("gguf:iq4_nl", 18, [](Block b, int i) { return half(b) * kIq4Levels[field(b + 2, i, 4, 16)]; }),
  format<256>("gguf:iq4_xs", 136, [](Block b, int i) { return iq4xs(b, i); }),
  format<256>("gguf:tq1_0", 54, [](Block b, int i) { return tq1(b, i); }),
  format<256>("gguf:tq2_0", 66, [](Block b, int i) { return half(b + 64) * (field(b, i, 2, 32) - 1); }),
  format<32>("gguf:mxfp4", 17, [](Block b, int i) {
    return std::ldexp(1.0F, b[0] - 128) * doubledFloat4(field(b + 1, i, 4, 16)); }),
  format<64>("gguf:nvfp4", 36, [](Block b, int i) { return nvfp4(b, i); }),
};
// clang-format on

}  // namespace

const GgufFormat& ggufFormat(std::string_view name) {
  Names names;
  for (const GgufFormat& known : kFormats) {
    if (known.name == name) return known;
    names.emplace_back(known.name);
  }
  fail("the format '{}' is not supported; these are: {}", printable(name),
       quotedList(names, names.size()));
}

}  // namespace regrad::onnx
