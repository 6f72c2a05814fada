#pragma once

// Include before any Highway header. Each instruction set is one more compilation of every kernel,
// so only these are built: AVX-512, AVX2, NEON, and the portable fallback. The bit after
// HWY_NEON is NEON without AES, which Highway 1.0.3 has no name for.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_NEON << 1 | HWY_EMU128 | HWY_SCALAR))
