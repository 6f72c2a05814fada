#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

// Winograd's F(4x4, 3x3) correlates a 6x6 patch d with a 3x3 filter g in 36 multiplications:
//
//   y = A' [(B' d B) * (G g G')] A,   and so   dg = G' [(B' d B) * (A dy A')] G,
//
// where ' transposes and * multiplies element by element. Summed over channels, or for dg over
// tiles, each of the 36 elements is a matrix product.

namespace regrad::kernels::convolution {

constexpr int64_t kTaps = 9;
constexpr int64_t kTileSide = 4;
constexpr int64_t kPatchSide = 6;
constexpr int64_t kPlanes = kPatchSide * kPatchSide;

template <size_t kRows, size_t kColumns>
using Coefficients = std::array<std::array<float, kColumns>, kRows>;

// The polynomials are sampled at p = 0, 1, -1, 1/2, -2 and infinity, which rounds less than the
// usual 0, +-1, +-2. With m(x) the product of x - p over the finite points, the row of each p
// holds: in B', the coefficients of m(x) / (x - p); in A, the powers of p; in G, those divided by
// m'(p).
// clang-format off
constexpr Coefficients<6, 6> kBt = {{{1, -1.5, -2,    1.5, 1,   0},
                                     {0, -1,    0.5,  2.5, 1,   0},
                                     {0,  1,   -2.5,  0.5, 1,   0},
                                     {0, -2,   -1,    2,   1,   0},
                                     {0,  0.5, -1,   -0.5, 1,   0},
                                     {0,  1,   -1.5, -2,   1.5, 1}}};
constexpr Coefficients<6, 4> kA = {{{1,  0,   0,     0},
                                    {1,  1,   1,     1},
                                    {1, -1,   1,    -1},
                                    {1,  0.5, 0.25,  0.125},
                                    {1, -2,   4,    -8},
                                    {0,  0,   0,     1}}};
constexpr Coefficients<6, 3> kG = {{{1,          0,         0},
                                    {1.f / 3,    1.f / 3,   1.f / 3},
                                    {-1.f / 3,   1.f / 3,   -1.f / 3},
                                    {-16.f / 15, -8.f / 15, -4.f / 15},
                                    {1.f / 15,   -2.f / 15, 4.f / 15},
                                    {0,          0,         1}}};
// clang-format on

enum class Transform {
  input,       ///< B' d B, 6x6 to 6x6
  filter,      ///< G g G', 3x3 to 6x6
  output,      ///< A' m A, 6x6 to 4x4
  outputGrad,  ///< A dy A', 4x4 to 6x6
  inputGrad,   ///< B m B', 6x6 to 6x6, which is added to what is there
  filterGrad,  ///< G' m G, 6x6 to 3x3
};

/// A small square whose element (i, j) is the floats from data[corner + i rowStride + j
/// columnStride].
template <class T>
struct Patch {
  static constexpr uint64_t kWhole = ~uint64_t{0};

  T* data;
  int64_t rowStride;
  int64_t columnStride;
  int64_t corner = 0;
  /// Has bit 8 i + j for each element that exists. The others read as zero and are not written.
  uint64_t present = kWhole;
};

/// Transforms each of `count` adjacent floats. On the side of the 36 planes, it reads or writes
/// whole vectors.
void transform(Transform kind, const Patch<const float>& from, const Patch<float>& to,
               int64_t count);

}  // namespace regrad::kernels::convolution
