#pragma once

#include <array>
#include <cstdint>

// The formats that keep an optimizer's state in fewer bits.
//
// An 8-bit code is a small float with 3 bits of mantissa and subnormals. A block of codes has one
// more byte, the float32 exponent field of its least normal number, which is chosen so that the
// block's greatest number just fits. Scaling by a power of two leaves the numbers on their grid
// when the scale changes, so they are not rounded anew. Each is also a bfloat16.
//
// Rounding is stochastic: an element goes to either neighbour with the chance that makes the mean
// exact. So an average still moves by steps that are far smaller than the grid.

namespace regrad {

enum class Compact {
  bfloat16,
  signed8,    ///< a sign, and 4 bits of exponent
  unsigned8,  ///< 5 bits, for squares. These are divisors, so what is above zero stays so.
};

constexpr int64_t kCompactBlock = 64;
constexpr int kCompactMantissa = 3;
/// With this field the least subnormal code is still a normal float32.
constexpr int kLeastCompactField = kCompactMantissa + 1;

/// By how many powers of two the greatest exponent of an 8-bit format exceeds the least.
constexpr int exponentSpanOf(Compact format) { return format == Compact::signed8 ? 14 : 30; }
/// The tensors that hold it: the codes, and for 8 bits the blocks' exponents.
constexpr int partsOf(Compact format) { return format == Compact::bfloat16 ? 1 : 2; }

/// A block's random number is a hash of its position plus a salt, in 32 bits:
/// x ^= x >> shift, x *= factor, for each of these.
struct HashRound {
  int shift;
  uint32_t factor;
};
constexpr std::array<HashRound, 2> kHashRounds = {{{16, 0x21f0aaad}, {15, 0x735a2d97}}};
/// Each element adds this to the number of the one before it. All are then uniform, and as this is
/// the golden ratio of 2^32, the errors of a block nearly cancel.
constexpr uint32_t kNoiseStride = 0x9E3779B9;

}  // namespace regrad
