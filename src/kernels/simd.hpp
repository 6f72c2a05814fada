#pragma once

// Include before any Highway header. Each instruction set is one more compilation of every kernel,
// so only these are built: AVX-512, AVX2, NEON, and the portable fallback.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
